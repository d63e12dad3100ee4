//! Report evaluators: analyses over many cases, such as a confusion matrix.
//!
//! A report evaluator keeps no state. It records each case in [`Observations`], and computes its
//! [`Analysis`] from them. Observations can be merged and serialized, and their size is bounded, so
//! the same code works on a live time window and on a file.

mod agreement;
mod analyses;
mod confusion;
mod curves;
mod formula;
mod observations;
mod output;
mod registry;
#[cfg(test)]
mod tests;

pub(crate) use analyses::Analyses;
pub(super) use observations::ObservationsByKey;
pub use observations::{Counted, Group, Observations};
pub use output::{Analysis, Curve, Finding, Point, PrecisionRecallCurve, PrecisionRecallPoint};
pub(crate) use registry::{ReportEntry, ReportRegistry};

use crate::model::case::Case;
use crate::model::score::{Evaluation, Score};

/// An analysis over the cases of a report.
///
/// ```
/// use evalcol::report::{Analysis, Observations, ReportEvaluator, Subject};
///
/// /// The most spans that any case has.
/// struct LargestTrace;
///
/// impl ReportEvaluator for LargestTrace {
///     fn observe(&self, subject: &Subject<'_>, seen: &mut Observations) {
///         if let Some(mut group) = seen.count(&[]) {
///             group.measure(subject.case().tree().spans().len() as f64, subject.weight());
///         }
///     }
///
///     fn analyse(&self, seen: &Observations) -> Vec<Analysis> {
///         let max = seen.get(&[]).and_then(|group| group.values.range()).map(|(_, max)| max);
///         vec![Analysis::scalar("Largest trace", max)]
///     }
/// }
/// ```
pub trait ReportEvaluator: Send + Sync + 'static {
    /// The scores that it reads. A case is observed once all of them are in, however late that is.
    fn scores(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Records what it needs of one case.
    fn observe(&self, subject: &Subject<'_>, seen: &mut Observations);

    /// What the observations of all cases show.
    fn analyse(&self, seen: &Observations) -> Vec<Analysis>;
}

/// A case with the scores that a report evaluator reads.
///
/// If the first of them has the scope `span`, there is a subject for each evaluated span.
#[derive(Debug)]
pub struct Subject<'a> {
    case: &'a Case<'a>,
    evaluations: &'a [&'a Evaluation],
}

impl<'a> Subject<'a> {
    /// The case of the root.
    pub fn case(&self) -> &'a Case<'a> {
        self.case
    }

    /// The evaluation called `name`, which must be among [`ReportEvaluator::scores`].
    pub fn evaluation(&self, name: &str) -> Option<&'a Evaluation> {
        self.evaluations.iter().copied().find(|evaluation| evaluation.spec.name == name)
    }

    /// The result of that evaluation, unless it was skipped or ended in an error.
    pub fn score(&self, name: &str) -> Option<&'a Score> {
        self.evaluation(name)?.result.as_ref().ok()
    }

    /// How many cases this one stands for. A case that is in a small sample is in every larger one
    /// too, so this is the largest weight of its evaluations.
    pub fn weight(&self) -> f64 {
        self.evaluations.iter().map(|evaluation| evaluation.weight).fold(1.0, f64::max)
    }
}
