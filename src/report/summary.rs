//! The input of a report, in a form that can be merged and serialized, and whose size is bounded.
//!
//! Invariant: each evaluation is counted in exactly one segment, so totals are right whatever overflows.
//! Invariant: a summary names its evaluators and dimensions, so summaries of different configs merge.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::aggregate::CaseSums;
use super::analysis::ObservationsByKey;
use super::{Aggregate, Example, Figures, OTHER};
use crate::model::case::Case;
use crate::model::score::{Outcome, ScoreSpec};
use crate::model::shipment::{ScoredCase, Stage};
use crate::redact::SECRETS_AND_CARDS;
use crate::util::clock::Time;

/// Further values of a dimension count as [`OTHER`].
const MAX_VALUES: usize = 256;
/// Beyond this many segments, a new combination of values has its most varied dimension counted as
/// [`OTHER`].
const MAX_SEGMENTS: usize = 512;
/// Each dimension that is counted as [`OTHER`] raises the limit on segments by this much.
const EXTRA_SEGMENTS_PER_DIMENSION: usize = 128;
pub(super) const MAX_EXAMPLES: usize = 10;

/// For each column, the index of a value, or [`UNSET`] or [`OVERFLOW`].
type SegmentKey = SmallVec<[u16; 8]>;
const UNSET: u16 = u16::MAX;
const OVERFLOW: u16 = u16::MAX - 1;

/// The aggregated evaluations of a set of cases. A [`Reporter`](super::Reporter) creates and fills
/// it.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Summary {
    /// The values seen of each dimension. `service` is always the first.
    columns: IndexMap<String, IndexSet<String, RandomState>, RandomState>,
    pub(super) evaluators: IndexMap<String, ScoreEntry, RandomState>,
    #[serde(with = "indexmap::map::serde_seq")]
    segments: IndexMap<Box<[u16]>, Segment, RandomState>,
    /// The times of the first and the last case, in nanoseconds.
    period: Option<(u64, u64)>,
    pub(crate) observations: ObservationsByKey,
}

/// A score's spec, with its first failures and errors.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct ScoreEntry {
    pub spec: &'static ScoreSpec,
    pub failures: Vec<Example>,
    pub errors: Vec<Example>,
    /// How many failures and errors an earlier summary holds already. See [`Summary::prepare_merge_into`].
    #[serde(skip)]
    earlier: (usize, usize),
}

/// The cases that share a value for every dimension.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
struct Segment {
    cases: u64,
    partial_cases: u64,
    /// Indexed like the summary's `evaluators`. Empty aggregates at the end are left out.
    aggregates: Vec<Aggregate>,
}

impl Segment {
    fn aggregate(&mut self, evaluator: usize) -> &mut Aggregate {
        if self.aggregates.len() <= evaluator {
            self.aggregates.resize_with(evaluator + 1, Aggregate::default);
        }
        &mut self.aggregates[evaluator]
    }
}

impl Summary {
    /// An empty summary. The given `services` are reserved, so they are never counted as [`OTHER`].
    pub(super) fn new<'a>(
        specs: &[&'static ScoreSpec],
        dimensions: &[String],
        services: impl Iterator<Item = &'a str>,
    ) -> Self {
        let mut summary = Self {
            columns: IndexMap::default(),
            evaluators: IndexMap::default(),
            segments: IndexMap::default(),
            period: None,
            observations: IndexMap::default(),
        };
        summary.columns.insert("service".into(), services.map(String::from).collect());
        for name in dimensions {
            summary.columns.entry(name.clone()).or_default();
        }
        for spec in specs {
            summary.score_index(spec, usize::MAX);
        }
        summary
    }

    /// Prepares this summary to be merged into `whole`: it collects only the examples that `whole`
    /// still lacks.
    pub(crate) fn prepare_merge_into(&mut self, whole: &Self) {
        for (guess, theirs) in whole.evaluators.values().enumerate() {
            let index = self.score_index(theirs.spec, guess);
            self.evaluators[index].earlier = (theirs.failures.len(), theirs.errors.len());
        }
    }

    /// Whether nothing has been recorded.
    pub(crate) fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    /// Adds a case whose dimensions have `values`. Returns the lowest [`Aggregate::count_similar`]
    /// of its evaluations.
    pub(super) fn add(
        &mut self,
        scored: &ScoredCase,
        case: &Case<'_>,
        values: &[(&str, &str)],
        max_examples: usize,
    ) -> u64 {
        let service = case.root().origin().service();
        let segment = self.segment(|column| match column {
            "service" => Some(service),
            _ => values.iter().find(|(name, _)| *name == column).map(|&(_, value)| value),
        });
        self.widen_period((scored.time.0, scored.time.0));
        if scored.stage != Stage::Late {
            self.segments[segment].cases += 1;
            self.segments[segment].partial_cases += u64::from(!case.is_complete());
        }
        let mut case_sums: SmallVec<[CaseSums; 32]> =
            smallvec![CaseSums::default(); self.evaluators.len()];
        let (mut next, mut rarest) = (0, u64::MAX);
        for evaluation in &scored.evaluations {
            let (index, outcome) = (self.score_index(evaluation.spec, next), evaluation.outcome());
            next = index + 1;
            if case_sums.len() < next {
                case_sums.resize(next, CaseSums::default());
            }
            let aggregate = self.segments[segment].aggregate(index);
            aggregate.add(evaluation, outcome, &mut case_sums[index]);
            rarest = rarest.min(aggregate.count_similar(evaluation, outcome));
            let ScoreEntry { failures, errors, earlier, .. } = &mut self.evaluators[index];
            let (examples, earlier) = match outcome {
                Outcome::Fail => (failures, earlier.0),
                Outcome::Error => (errors, earlier.1),
                _ => continue,
            };
            if earlier + examples.len() < max_examples {
                examples.push(Example::new(scored, case, evaluation, values, &SECRETS_AND_CARDS));
            }
        }
        rarest
    }

    /// Adds the cases of `other`, ignoring the dimensions that this summary does not have.
    pub(crate) fn merge(&mut self, other: &Self) {
        let mut indexes = Vec::with_capacity(other.evaluators.len());
        for (guess, theirs) in other.evaluators.values().enumerate() {
            let index = self.score_index(theirs.spec, guess);
            let ours = &mut self.evaluators[index];
            for (ours, theirs) in
                [(&mut ours.failures, &theirs.failures), (&mut ours.errors, &theirs.errors)]
            {
                ours.extend(theirs.iter().take(MAX_EXAMPLES.saturating_sub(ours.len())).cloned());
            }
            indexes.push(index);
        }
        for (key, theirs) in &other.segments {
            let segment = self.segment(|column| other.value(key, column));
            let ours = &mut self.segments[segment];
            ours.cases += theirs.cases;
            ours.partial_cases += theirs.partial_cases;
            for (&index, aggregate) in indexes.iter().zip(&theirs.aggregates) {
                ours.aggregate(index).merge(aggregate);
            }
        }
        other.period.into_iter().for_each(|period| self.widen_period(period));
        for (key, observations) in &other.observations {
            self.observations.entry(key.clone()).or_default().merge(observations);
        }
    }

    /// Keeps only the cases whose `dimension` has `value`. Observations are not stored by
    /// dimension, so they are cleared.
    pub(crate) fn retain(&mut self, dimension: &str, value: Option<&str>) {
        let mut segments = std::mem::take(&mut self.segments);
        segments.retain(|key, _| self.value(key, dimension) == value);
        self.segments = segments;
        self.observations.clear();
        for ScoreEntry { failures, errors, .. } in self.evaluators.values_mut() {
            for examples in [failures, errors] {
                examples.retain(|example| example.dimension(dimension) == value);
            }
        }
    }

    /// Every example of a failure or an error.
    #[cfg(test)]
    pub(super) fn examples(&self) -> impl Iterator<Item = &Example> {
        self.evaluators
            .values()
            .flat_map(|evaluator| evaluator.failures.iter().chain(&evaluator.errors))
    }

    /// How many cases there are, and how many of them are partial.
    pub(crate) fn cases(&self) -> (u64, u64) {
        let segments = self.segments.values();
        segments.fold((0, 0), |(all, partial), it| (all + it.cases, partial + it.partial_cases))
    }

    /// How many cases have each value of `dimension`.
    pub(crate) fn cases_by(&self, dimension: &str) -> IndexMap<Option<&str>, u64> {
        let mut counts = IndexMap::new();
        for (key, segment) in &self.segments {
            *counts.entry(self.value(key, dimension)).or_default() += segment.cases;
        }
        counts
    }

    /// When the first and the last case were scored.
    pub(crate) fn period(&self) -> Option<(Time, Time)> {
        self.period.map(|(first, last)| (Time(first), Time(last)))
    }

    /// All evaluations of the score called `name`.
    pub(crate) fn total(&self, name: &str) -> Aggregate {
        let mut total = Aggregate::default();
        self.parts(name).for_each(|(_, part)| total.merge(part));
        total
    }

    /// The evaluations of the score called `name`, for each value of `dimension`.
    pub(crate) fn breakdown(
        &self,
        name: &str,
        dimension: &str,
    ) -> IndexMap<Option<&str>, Aggregate> {
        let mut totals = IndexMap::<_, Aggregate>::new();
        for (key, part) in self.parts(name) {
            totals.entry(self.value(key, dimension)).or_default().merge(part);
        }
        totals
    }

    /// The figures of the score called `name` for each value of `dimension`. Without a dimension,
    /// the total is under `None`.
    ///
    /// This skips merging distributions, which would be too slow for a trend of many steps.
    pub(crate) fn figures(
        &self,
        name: &str,
        dimension: Option<&str>,
    ) -> IndexMap<Option<&str>, Figures> {
        let mut totals = IndexMap::<_, Aggregate>::new();
        for (key, part) in self.parts(name) {
            let value = dimension.and_then(|dimension| self.value(key, dimension));
            totals.entry(value).or_default().merge_figures(part);
        }
        totals.into_iter().map(|(value, total)| (value, Figures::of(&total))).collect()
    }

    fn parts(&self, name: &str) -> impl Iterator<Item = (&[u16], &Aggregate)> {
        let index = self.evaluators.get_index_of(name);
        let parts = self.segments.iter();
        parts
            .filter_map(move |(key, segment)| Some((&**key, segment.aggregates.get(index?)?)))
            .filter(|(_, part)| part.counts.total() > 0)
    }

    fn value(&self, key: &[u16], column: &str) -> Option<&str> {
        let (position, _, values) = self.columns.get_full(column)?;
        match *key.get(position)? {
            UNSET => None,
            index => Some(values.get_index(index.into()).map_or(OTHER, String::as_str)),
        }
    }

    /// The index of the segment for a case that has `value` in each column.
    fn segment<'a>(&mut self, value: impl Fn(&str) -> Option<&'a str>) -> usize {
        let intern = |(column, known): (&String, &mut IndexSet<String, RandomState>)| {
            let Some(value) = value(column) else { return UNSET };
            match known.get_index_of(value) {
                Some(index) => index as u16,
                None if value == OTHER || known.len() >= MAX_VALUES => OVERFLOW,
                None => known.insert_full(value.to_owned()).0 as u16,
            }
        };
        let mut key: SegmentKey = self.columns.iter_mut().map(intern).collect();
        let mut max_segments = MAX_SEGMENTS;
        loop {
            if let Some(index) = self.segments.get_index_of(key.as_slice()) {
                return index;
            }
            let remaining = (1..key.len()).filter(|&column| key[column] != OVERFLOW);
            match remaining.max_by_key(|&column| self.columns[column].len()) {
                Some(most_varied) if self.segments.len() >= max_segments => {
                    key[most_varied] = OVERFLOW
                }
                _ => return self.segments.insert_full(key[..].into(), Segment::default()).0,
            }
            max_segments += EXTRA_SEGMENTS_PER_DIMENSION;
        }
    }

    /// The index of `spec` in `evaluators`, where it is added if it is new. Evaluations mostly come
    /// in the config's order, so trying `guess` first saves hashing the name.
    fn score_index(&mut self, spec: &'static ScoreSpec, guess: usize) -> usize {
        if self.evaluators.get_index(guess).is_some_and(|(_, known)| std::ptr::eq(known.spec, spec))
        {
            return guess;
        }
        self.evaluators.get_index_of(&spec.name).unwrap_or_else(|| {
            let new =
                ScoreEntry { spec, failures: Vec::new(), errors: Vec::new(), earlier: (0, 0) };
            self.evaluators.insert_full(spec.name.clone(), new).0
        })
    }

    fn widen_period(&mut self, (from, to): (u64, u64)) {
        let (first, last) = self.period.unwrap_or((from, to));
        self.period = Some((first.min(from), last.max(to)));
    }
}
