//! Feeds cases to report evaluators.
//!
//! Invariant: each report evaluator observes a case once, when the last score that it reads
//! arrives. This holds whether the case arrives whole, or as a pending part followed by late parts.

use std::collections::VecDeque;

use foldhash::HashMap;
use indexmap::IndexSet;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Analysis, Observations, ObservationsByKey, ReportEvaluator, Subject};
use crate::model::case::Case;
use crate::model::score::{Evaluation, Score, Unscored};
use crate::model::shipment::{ScoredCase, Stage};
use crate::otlp::{SpanId, TraceId};

/// The limit on scores that wait for the late scores of their case. Beyond it, the oldest are
/// evicted.
const MAX_EARLY_SCORES: usize = 50_000;

/// A config's report evaluators.
#[derive(Default)]
pub(crate) struct Analyses {
    all: Vec<LoadedEvaluator>,
    early_scores: Mutex<EarlyScores>,
}

struct LoadedEvaluator {
    /// The key of its observations in a summary.
    key: String,
    /// The scores that it reads, each once.
    scores: Vec<String>,
    evaluator: Box<dyn ReportEvaluator>,
}

impl Analyses {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Adds a report evaluator. Stored observations are used only by one that has the same `key`.
    pub(super) fn add(&mut self, mut key: String, evaluator: Box<dyn ReportEvaluator>) {
        while self.all.iter().any(|other| other.key == key) {
            key.push('+');
        }
        let distinct: IndexSet<_> = evaluator.scores().into_iter().collect();
        let scores = distinct.into_iter().map(String::from).collect();
        self.all.push(LoadedEvaluator { key, scores, evaluator });
    }

    /// Lets each report evaluator record this part of a case in `observations`.
    pub(crate) fn observe(
        &self,
        scored: &ScoredCase,
        case: &Case<'_>,
        observations: &mut ObservationsByKey,
    ) {
        let earlier = self.exchange_early_scores(scored);
        for loaded in &self.all {
            if !observations.contains_key(&loaded.key) {
                observations.insert(loaded.key.clone(), Observations::default());
            }
            let seen = &mut observations[&loaded.key];
            loaded.for_each_complete_row(scored, &earlier, |evaluations| {
                loaded.evaluator.observe(&Subject { case, evaluations }, seen);
            });
        }
    }

    /// Returns the scores from the earlier parts of this case, and stores this part's for later
    /// ones.
    fn exchange_early_scores(&self, scored: &ScoredCase) -> Vec<Evaluation> {
        let multi_score = || self.all.iter().filter(|loaded| loaded.scores.len() > 1);
        if scored.stage == Stage::Final || multi_score().next().is_none() {
            return Vec::new();
        }
        let is_read = |it: &&Evaluation| multi_score().any(|by| by.scores.contains(&it.spec.name));
        let kept = scored.evaluations.iter().filter(is_read).map(without_text).collect();
        let id = (scored.trace.id(), scored.trace.root().id());
        self.early_scores.lock().exchange(id, kept)
    }

    /// The analyses of all report evaluators, or only of those that read `score`.
    pub(crate) fn analyse(
        &self,
        observations: &ObservationsByKey,
        score: Option<&str>,
    ) -> Vec<Analysis> {
        let empty = Observations::default();
        let analyse = |loaded: &LoadedEvaluator| {
            let seen = observations.get(&loaded.key).unwrap_or(&empty);
            loaded.evaluator.analyse(seen).into_iter().map(|found| found.noting(seen.caveat()))
        };
        let reads =
            |it: &&LoadedEvaluator| score.is_none_or(|name| it.scores.iter().any(|it| it == name));
        self.all.iter().filter(reads).flat_map(analyse).collect()
    }
}

impl LoadedEvaluator {
    /// Calls `observe` with each row that `scored` completes. A row has one evaluation of every
    /// score that this evaluator reads. There is one for each span that has the first score, and
    /// the other scores come from the same span or else from the root.
    fn for_each_complete_row(
        &self,
        scored: &ScoredCase,
        earlier: &[Evaluation],
        mut observe: impl FnMut(&[&Evaluation]),
    ) {
        let Some((first, others)) = self.scores.split_first() else {
            if scored.stage != Stage::Late {
                observe(&[]);
            }
            return;
        };
        let all = earlier.iter().map(|it| (it, false));
        let all = all.chain(scored.evaluations.iter().map(|it| (it, true)));
        let by_span: HashMap<(usize, SpanId), _> = all
            .clone()
            .filter_map(|found| {
                let index = others.iter().position(|name| *name == found.0.spec.name)?;
                Some(((index, found.0.span_id), found))
            })
            .collect();
        let root = scored.trace.root().id();
        for anchor in all.filter(|(evaluation, _)| evaluation.spec.name == *first) {
            let find = |index| {
                by_span.get(&(index, anchor.0.span_id)).or_else(|| by_span.get(&(index, root)))
            };
            let row = std::iter::once(&anchor).chain((0..others.len()).map_while(find));
            let evaluations: SmallVec<[_; 4]> = row.clone().map(|&(it, _)| it).collect();
            if evaluations.len() == self.scores.len() && row.clone().any(|&(_, is_new)| is_new) {
                observe(&evaluations);
            }
        }
    }
}

fn without_text(evaluation: &Evaluation) -> Evaluation {
    let result = match &evaluation.result {
        Ok(score) => Ok(Score { rank: score.rank, ..score.value.clone().into() }),
        Err(unscored) => Err(Unscored::from(unscored.reason)),
    };
    Evaluation { result, ..*evaluation }
}

/// The scores of cases that have late parts still to come.
#[derive(Default)]
struct EarlyScores {
    by_case: HashMap<(TraceId, SpanId), Vec<Evaluation>>,
    oldest_first: VecDeque<(TraceId, SpanId)>,
    count: usize,
}

impl EarlyScores {
    fn exchange(&mut self, id: (TraceId, SpanId), new: Vec<Evaluation>) -> Vec<Evaluation> {
        let earlier = self.by_case.get(&id).cloned().unwrap_or_default();
        if !new.is_empty() {
            if earlier.is_empty() {
                self.oldest_first.push_back(id);
            }
            self.count += new.len();
            self.by_case.entry(id).or_default().extend(new);
        }
        while self.count > MAX_EARLY_SCORES
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.count -= self.by_case.remove(&oldest).map_or(0, |evicted| evicted.len());
        }
        earlier
    }
}
