//! The data of a report. Every format renders it, and the JSON format is its serialized form.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::summary::ScoreEntry;
use super::{
    Aggregate, Analysis, Distribution, Example, FailedCase, Figures, OTHER, ObjectiveCheck,
    ObjectiveStatus, Summary,
};
use crate::model::score::{Reason, ScoreSpec};

/// The limit on rows in a breakdown or a list of labels. Beyond it, the last row sums the rest.
const MAX_ROWS: usize = 20;

/// The results of a set of cases.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Report {
    /// The config's `name`.
    pub name: Option<String>,
    /// How many cases there were.
    pub cases: u64,
    /// How many of them lacked spans.
    pub partial_cases: u64,
    /// The time of the first case.
    pub from: Option<Timestamp>,
    /// The time of the last case.
    pub to: Option<Timestamp>,
    /// Input that could not be read, and so is missing from every figure.
    pub problems: Vec<String>,
    /// What else the reader should know, such as spans that belong to no case.
    pub notes: Vec<String>,
    /// Each score, in the config's order.
    pub evaluators: Vec<EvaluatorReport>,
    /// Each target of each objective, compared with the observed pass rate.
    pub objectives: Vec<ObjectiveCheck>,
    /// The dataset cases that no trace matched or whose task raised. Any of them fails the run.
    #[serde(default)]
    pub failed_cases: Vec<FailedCase>,
    /// What the report evaluators found, in the config's order.
    pub analyses: Vec<Analysis>,
}

impl Report {
    /// The worst status of any objective, or `None` if there are no objectives.
    pub(crate) fn worst_status(&self) -> Option<ObjectiveStatus> {
        self.objectives.iter().map(|check| check.status).max()
    }

    /// The objectives of the score called `name`.
    pub(crate) fn objectives_of(&self, name: &str) -> impl Iterator<Item = &ObjectiveCheck> {
        self.objectives.iter().filter(move |check| check.name == name)
    }

    /// The target of the score called `name`, if a single target covers all its services.
    pub(crate) fn single_target(&self, name: &str) -> Option<f64> {
        let is_sole = self.objectives_of(name).all(|check| check.service.is_none());
        self.objectives_of(name).next().filter(|_| is_sole).map(|check| check.target)
    }
}

/// The results of one score.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct EvaluatorReport {
    /// Its name and meaning.
    #[serde(flatten)]
    pub spec: ScoreSpec,
    /// Its numbers over all cases.
    #[serde(flatten)]
    pub figures: Figures,
    /// Whether every result is `true` or `false`, so that the pass rate says all there is.
    pub boolean: bool,
    /// Why evaluations gave no result, the most common reason first.
    pub unscored: IndexMap<Reason, u64>,
    /// How the scores are spread.
    pub distribution: Option<DistributionReport>,
    /// How often each label was given, the most common first.
    pub labels: IndexMap<String, u64>,
    /// Its numbers by each dimension that some case has.
    pub breakdown: Vec<Breakdown>,
    /// The first failures.
    pub failures: Vec<Example>,
    /// The first errors.
    pub errors: Vec<Example>,
}

/// One score by the values of one dimension.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Breakdown {
    /// The dimension.
    pub dimension: String,
    /// A row for each value, the most common first.
    pub rows: Vec<BreakdownRow>,
}

/// The cases with one value of a dimension.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct BreakdownRow {
    /// The value; `None` for cases that have none, and `(other)` for the rarer values together.
    pub value: Option<String>,
    /// Their numbers.
    #[serde(flatten)]
    pub figures: Figures,
}

/// The quantiles and the histogram of a score.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct DistributionReport {
    pub min: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
    /// One bucket for each distinct score if there are few, and otherwise buckets of equal width.
    pub buckets: Vec<Bucket>,
}

/// The scores from `low` up to `high`. Only the last bucket includes `high`. If the two are equal,
/// the bucket holds that one score.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize)]
pub(crate) struct Bucket {
    pub low: f64,
    pub high: f64,
    /// Their weighted share of all scores.
    pub share: f64,
}

impl EvaluatorReport {
    pub(super) fn new(evaluator: &ScoreEntry, summary: &Summary, dimensions: &[String]) -> Self {
        let name = &evaluator.spec.name;
        let total = summary.total(name);
        let mut unscored: IndexMap<_, _> = total.unscored.clone().into_iter().collect();
        unscored.sort_by(|_, a, _, b| b.cmp(a));
        let labels = total.labels.iter().map(|(label, &count)| (Some(label.as_str()), count));
        let labels = most_common(labels, |&count| count, |sum, count| *sum += count);
        let breakdown = |dimension: &String| {
            let parts = summary.breakdown(name, dimension);
            let rows = most_common(parts, |part| part.counts.total(), Aggregate::merge);
            let rows: Vec<_> = rows
                .map(|(value, part)| BreakdownRow { value, figures: Figures::of(&part) })
                .collect();
            let is_known = rows.iter().any(|row| row.value.is_some());
            is_known.then(|| Breakdown { dimension: dimension.clone(), rows })
        };
        Self {
            spec: (*evaluator.spec).clone(),
            figures: Figures::of(&total),
            boolean: total.is_boolean(),
            unscored,
            distribution: DistributionReport::of(&total.scores()),
            labels: labels.filter_map(|(label, count)| Some((label?, count))).collect(),
            breakdown: dimensions.iter().filter_map(breakdown).collect(),
            failures: evaluator.failures.clone(),
            errors: evaluator.errors.clone(),
        }
    }

    /// The breakdowns that say more than the totals, since they have several rows.
    pub(super) fn multi_row_breakdowns(&self) -> impl Iterator<Item = &Breakdown> {
        self.breakdown.iter().filter(|breakdown| breakdown.rows.len() > 1)
    }
}

/// Sorts `rows` from the largest down, and merges those beyond [`MAX_ROWS`] into the last.
fn most_common<'a, T: Default>(
    rows: impl IntoIterator<Item = (Option<&'a str>, T)>,
    size: impl Fn(&T) -> u64,
    merge: impl Fn(&mut T, &T),
) -> impl Iterator<Item = (Option<String>, T)> {
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|(value, row)| (*value == Some(OTHER), std::cmp::Reverse(size(row)), *value));
    if rows.len() > MAX_ROWS {
        let mut rest = T::default();
        rows.drain(MAX_ROWS - 1..).for_each(|(_, row)| merge(&mut rest, &row));
        rows.push((Some(OTHER), rest));
    }
    rows.into_iter().map(|(value, row)| (value.map(String::from), row))
}

impl DistributionReport {
    fn of(scores: &Distribution) -> Option<Self> {
        const MAX_DISTINCT_SCORES: usize = 12;
        let ((min, max), total) = (scores.range()?, scores.weight());
        let width = round_step(max / 15.0 - min / 15.0);
        let buckets = if scores.iter().len() <= MAX_DISTINCT_SCORES || !width.is_normal() {
            let point = |(score, weight)| Bucket { low: score, high: score, share: weight / total };
            scores.iter().map(point).collect()
        } else {
            // The epsilons absorb rounding errors: 0.3 must not fall in the bucket that ends at 3 *
            // 0.1.
            let first = (min / width + 1e-9).floor();
            let count = ((max / width - 1e-9).ceil() - first).clamp(1.0, 17.0) as usize;
            let edge = |index: usize| trim_float_error((first + index as f64) * width);
            let share_under = |index| match index {
                0 => 0.0,
                _ if index == count => 1.0,
                _ => scores.weight_under(edge(index)) / total,
            };
            let bucket = |index| Bucket {
                low: edge(index),
                high: edge(index + 1),
                share: share_under(index + 1) - share_under(index),
            };
            (0..count).map(bucket).collect()
        };
        let [p50, p90, p99] = [0.5, 0.9, 0.99].map(|share| scores.quantile(share).unwrap_or(max));
        Some(Self { min, p50, p90, p99, max, buckets })
    }
}

/// The smallest of 1, 2 or 5 times a power of ten that is at least `step`.
pub(super) fn round_step(step: f64) -> f64 {
    let power = 10_f64.powf(step.log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    steps.find(|round| *round >= step * (1.0 - 1e-9)).unwrap_or(10.0 * power)
}

/// Rounds away the error that multiplication leaves in the last digits.
fn trim_float_error(number: f64) -> f64 {
    format!("{number:.14e}").parse().unwrap_or(number)
}
