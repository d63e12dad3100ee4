//! The counts, means and distribution of one score's evaluations.
//!
//! Invariant: merging two aggregates gives what adding all their evaluations to one would.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::statistics::{CaseSum, Interval, Moments, Z_95};
use super::{Distribution, OTHER};
use crate::model::score::{Evaluation, Outcome, Reason, ScoreValue};
use crate::util::text::shorten;

const MAX_BINS: usize = 256;
const MAX_LABELS: usize = 256;
const MAX_LABEL_BYTES: usize = 128;

/// How many evaluations ended in each outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Counts {
    pub pass: u64,
    pub fail: u64,
    pub measured: u64,
    pub skipped: u64,
    pub error: u64,
}

impl Counts {
    /// How many evaluations gave a result.
    pub(crate) fn scored(&self) -> u64 {
        self.pass + self.fail + self.measured
    }

    pub(crate) fn total(&self) -> u64 {
        self.scored() + self.skipped + self.error
    }

    pub(super) fn add(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Pass => &mut self.pass,
            Outcome::Fail => &mut self.fail,
            Outcome::Measured => &mut self.measured,
            Outcome::Skipped => &mut self.skipped,
            Outcome::Error => &mut self.error,
        } += 1;
    }

    fn merge(&mut self, other: &Self) {
        self.pass += other.pass;
        self.fail += other.fail;
        self.measured += other.measured;
        self.skipped += other.skipped;
        self.error += other.error;
    }
}

/// What one case has added to an evaluator's [`Means`] so far.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct CaseSums {
    pub verdict: CaseSum,
    pub score: CaseSum,
}

/// An evaluator's weighted pass rate and mean score.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Means {
    pub verdict: Moments,
    pub score: Moments,
}

impl Means {
    pub(super) fn add(
        &mut self,
        case: &mut CaseSums,
        outcome: Outcome,
        score: Option<f64>,
        weight: f64,
    ) {
        if matches!(outcome, Outcome::Pass | Outcome::Fail) {
            self.verdict.add(&mut case.verdict, (outcome == Outcome::Pass).into(), weight);
        }
        if let Some(score) = score {
            self.score.add(&mut case.score, score, weight);
        }
    }
}

/// The evaluations of one evaluator on some cases.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Aggregate {
    pub(super) counts: Counts,
    pub(super) means: Means,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) unscored: BTreeMap<Reason, u64>,
    /// The summed weights of `false` and `true`. Most results are booleans, so they bypass
    /// `numbers`.
    pub(super) booleans: [f64; 2],
    #[serde(skip_serializing_if = "is_empty")]
    numbers: Distribution,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) labels: BTreeMap<String, u64>,
}

fn is_empty(numbers: &Distribution) -> bool {
    numbers.range().is_none()
}

impl Aggregate {
    pub(super) fn add(&mut self, evaluation: &Evaluation, outcome: Outcome, case: &mut CaseSums) {
        self.counts.add(outcome);
        let score = match &evaluation.result {
            Ok(score) => score,
            Err(unscored) => return *self.unscored.entry(unscored.reason).or_default() += 1,
        };
        self.means.add(case, outcome, score.number(), evaluation.weight);
        match &score.value {
            ScoreValue::Bool(boolean) => {
                return self.booleans[usize::from(*boolean)] += evaluation.weight;
            }
            ScoreValue::Label(label) => self.add_label(&shorten(label, MAX_LABEL_BYTES), 1),
            ScoreValue::Number(_) => {}
        }
        if let Some(number) = score.number() {
            self.numbers.add(number, evaluation.weight, MAX_BINS);
        }
    }

    /// How many evaluations so far resemble `evaluation`: the failures if it failed, and otherwise
    /// those that are unscored for the same reason.
    ///
    /// Returns `u64::MAX`, meaning "not rare", for a result that did not fail and for every skip
    /// but the first with its reason.
    pub(super) fn count_similar(&self, evaluation: &Evaluation, outcome: Outcome) -> u64 {
        let Err(unscored) = &evaluation.result else {
            return if outcome == Outcome::Fail { self.counts.fail } else { u64::MAX };
        };
        let count = self.unscored.get(&unscored.reason).copied().unwrap_or_default();
        if outcome == Outcome::Skipped && count > 1 { u64::MAX } else { count }
    }

    fn add_label(&mut self, label: &str, count: u64) {
        if let Some(total) = self.labels.get_mut(label) {
            return *total += count;
        }
        let label = if self.labels.len() < MAX_LABELS { label } else { OTHER };
        *self.labels.entry(label.to_owned()).or_default() += count;
    }

    /// Adds only what [`Figures`] are computed from.
    pub(super) fn merge_figures(&mut self, other: &Self) {
        self.counts.merge(&other.counts);
        self.means.verdict.merge(&other.means.verdict);
        self.means.score.merge(&other.means.score);
    }

    /// Adds the evaluations of other cases.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.merge_figures(other);
        for (&reason, count) in &other.unscored {
            *self.unscored.entry(reason).or_default() += count;
        }
        self.booleans = [0, 1].map(|index| self.booleans[index] + other.booleans[index]);
        self.numbers.merge(&other.numbers, MAX_BINS);
        other.labels.iter().for_each(|(label, &count)| self.add_label(label, count));
    }

    /// Every score as a number.
    pub(super) fn scores(&self) -> Distribution {
        let mut scores = self.numbers.clone();
        scores.add(0.0, self.booleans[0], MAX_BINS);
        scores.add(1.0, self.booleans[1], MAX_BINS);
        scores
    }

    /// Whether every result is `true` or `false`.
    pub(super) fn is_boolean(&self) -> bool {
        is_empty(&self.numbers) && self.labels.is_empty()
    }
}

/// The main numbers of a set of evaluations. Rates and means weight each evaluation by the inverse
/// of its sampling probability.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Figures {
    /// How many ended in each outcome.
    pub counts: Counts,
    /// The share that gave a result.
    pub scored_share: Option<f64>,
    /// Passes divided by the sum of passes and failures.
    pub pass_rate: Option<f64>,
    /// The 95% interval of the pass rate.
    pub interval: Option<Interval>,
    /// The mean score.
    pub mean: Option<f64>,
}

impl Figures {
    /// The figures of `aggregate`.
    pub(crate) fn of(aggregate: &Aggregate) -> Self {
        let Aggregate { counts, means, .. } = *aggregate;
        Self {
            counts,
            scored_share: (counts.total() > 0)
                .then(|| counts.scored() as f64 / counts.total() as f64),
            pass_rate: means.verdict.mean(),
            interval: means.verdict.rate_interval(Z_95),
            mean: means.score.mean(),
        }
    }
}
