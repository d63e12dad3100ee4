//! What changed between two sets of scores, and whether it is more than chance.
//!
//! Invariant: the intervals hold jointly with 95% confidence (Bonferroni's correction). However
//! many scores there are, equal populations are called a regression under 5% of the time.
//! Invariant: every case is used, and those that both sides have count as pairs.

mod difference;
mod score_file;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use self::difference::{mean_difference, normal_quantile, rate_difference};
pub(crate) use self::score_file::ScoreFile;
use super::aggregate::Means;
use super::statistics::Moments;
use super::{Counts, Interval, Summary};
use crate::model::score::Direction;

/// How a candidate's scores differ from a baseline's.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Comparison {
    /// The size of the regression that was to be ruled out.
    pub tolerance: f64,
    /// How many lines of the score files could not be read, and so are missing from every figure.
    pub bad_lines: u64,
    /// Each score that either side has.
    pub changes: Vec<Change>,
}

/// How one score differs.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Change {
    /// The score's name.
    pub name: String,
    /// What is compared.
    pub measure: Measure,
    /// Its value in the baseline.
    pub baseline: Option<f64>,
    /// Its value in the candidate.
    pub candidate: Option<f64>,
    /// How many evaluations gave a result in the baseline and in the candidate.
    pub scored: [u64; 2],
    /// How many cases have a result on both sides.
    pub paired: u64,
    /// The candidate's value minus the baseline's.
    pub change: Option<f64>,
    /// The interval of that change, widened for the number of scores.
    pub interval: Option<Interval>,
    /// What the change means.
    pub verdict: Conclusion,
}

/// What is compared of a score.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Measure {
    /// The pass rate, wherever there are verdicts.
    PassRate,
    /// The mean score.
    Mean,
}

/// What a change means, ordered from least to most severe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Conclusion {
    /// The score is new, neutral or only a label, or both sides skipped it.
    NotJudged,
    /// It is better by more than chance.
    Improved,
    /// A regression as large as the tolerance is ruled out.
    Steady,
    /// There is too little data to rule out a regression as large as the tolerance.
    Inconclusive,
    /// It is worse by more than chance.
    Regressed,
}

/// One score in the baseline or in the candidate.
#[derive(Debug, Clone, Copy, Default)]
struct Side {
    direction: Direction,
    counts: Counts,
    means: Means,
}

impl Side {
    fn moments(&self, measure: Measure) -> &Moments {
        match measure {
            Measure::PassRate => &self.means.verdict,
            Measure::Mean => &self.means.score,
        }
    }
}

/// One score in the baseline and in the candidate, in that order.
struct Pair<'a> {
    name: &'a str,
    sides: [Side; 2],
    /// How many cases both sides have, and the covariance of the two means that they cause.
    paired: (u64, f64),
}

impl Comparison {
    /// The size of regression to rule out, unless the user gives another.
    pub(crate) const TOLERANCE: f64 = 0.05;

    /// Reads a tolerance as a user wrote it.
    pub(crate) fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
        let share = text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0);
        share.ok_or("a tolerance is above 0 and at most 1; write 0.05 for 5 points")
    }

    /// Compares two summaries of different cases, such as a stable version's and a canary's.
    pub(crate) fn of_summaries(baseline: &Summary, candidate: &Summary, tolerance: f64) -> Self {
        let new = candidate.evaluators.keys().filter(|it| !baseline.evaluators.contains_key(*it));
        let pair = |name| {
            let side = |summary: &Summary| {
                let total = summary.total(name);
                let direction = summary.evaluators.get(name).map(|it| it.spec.direction);
                Side {
                    direction: direction.unwrap_or_default(),
                    counts: total.counts,
                    means: total.means,
                }
            };
            Pair { name, sides: [baseline, candidate].map(side), paired: (0, 0.0) }
        };
        let names = baseline.evaluators.keys().chain(new).map(String::as_str);
        Self::of_pairs(&names.map(pair).collect::<Vec<_>>(), tolerance)
    }

    fn of_pairs(pairs: &[Pair<'_>], tolerance: f64) -> Self {
        let tested =
            pairs.iter().filter(|pair| pair.is_judged() && pair.change().is_some()).count();
        let z = normal_quantile(0.025 / tested.max(1) as f64);
        let changes = pairs.iter().map(|pair| pair.judge(z, tolerance)).collect();
        Self { tolerance, bad_lines: 0, changes }
    }

    /// The most severe verdict. If no score could be judged, the comparison is inconclusive.
    pub(crate) fn verdict(&self) -> Conclusion {
        let verdicts = self.changes.iter().map(|change| change.verdict);
        verdicts
            .max()
            .filter(|&worst| worst != Conclusion::NotJudged)
            .unwrap_or(Conclusion::Inconclusive)
    }
}

impl Pair<'_> {
    fn measure(&self) -> Measure {
        let [baseline, candidate] = self.sides.map(|side| side.counts);
        let only_measures = |counts: Counts| counts.measured > 0 && counts.pass + counts.fail == 0;
        if only_measures(baseline) || only_measures(candidate) {
            Measure::Mean
        } else {
            Measure::PassRate
        }
    }

    fn moments(&self) -> [&Moments; 2] {
        self.sides.each_ref().map(|side| side.moments(self.measure()))
    }

    fn change(&self) -> Option<f64> {
        let [baseline, candidate] = self.moments();
        Some(candidate.mean()? - baseline.mean()?)
    }

    /// Whether the score could have regressed. That includes a score that only gave errors, and one
    /// that the candidate lacks.
    fn is_judged(&self) -> bool {
        let [baseline, candidate] = self.sides;
        let has_data = self.moments().iter().any(|side| side.mean().is_some());
        let has_errors = baseline.counts.error + candidate.counts.error > 0;
        baseline.counts.total() > 0
            && baseline.direction != Direction::Neutral
            && (has_data || (has_errors && baseline.counts.measured == 0))
    }

    fn judge(&self, z: f64, tolerance: f64) -> Change {
        let (measure, moments, (paired, covariance)) =
            (self.measure(), self.moments(), self.paired);
        let [baseline, candidate] = moments.map(Moments::mean);
        let interval = match measure {
            Measure::PassRate => rate_difference(moments, covariance, z),
            Measure::Mean => mean_difference(moments, covariance, z),
        };
        let lower_is_better =
            measure == Measure::Mean && self.sides[0].direction == Direction::Minimize;
        let gain = interval
            .map(|it| if lower_is_better { (-it.high, -it.low) } else { (it.low, it.high) });
        let tolerated = tolerance * baseline.map_or(1.0, |mean| mean.abs().max(1.0));
        let verdict = match gain {
            _ if !self.is_judged() => Conclusion::NotJudged,
            Some((_, high)) if high < 0.0 => Conclusion::Regressed,
            Some((low, _)) if low > 0.0 => Conclusion::Improved,
            Some((low, _)) if low > -tolerated => Conclusion::Steady,
            _ => Conclusion::Inconclusive,
        };
        Change {
            name: self.name.to_owned(),
            measure,
            baseline,
            candidate,
            scored: self.sides.map(|side| side.counts.scored()),
            paired,
            change: self.change(),
            interval,
            verdict,
        }
    }
}
