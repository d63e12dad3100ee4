//! Report evaluators: analyses over many cases, such as a confusion matrix.
//!
//! A report evaluator keeps no state. It puts each case into [`Observations`], which merge, serialize
//! and stay bounded, and it draws its [`Analysis`] from them. That is why it works on a live window as
//! it does on a file.

mod agreement;
mod confusion;
mod curves;
mod custom;
mod observations;
mod output;
mod registry;
mod running;
#[cfg(test)]
mod tests;

pub use observations::{Counted, Group, Observations};
pub use output::{Analysis, Curve, Finding, Point, PrecisionRecallCurve, PrecisionRecallPoint};
pub(crate) use registry::{ReportEntry, ReportRegistry};
pub(crate) use running::Analyses;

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
///         let most = seen.get(&[]).and_then(|group| group.values.range()).map(|(_, most)| most);
///         vec![Analysis::scalar("Largest trace", most)]
///     }
/// }
/// ```
pub trait ReportEvaluator: Send + Sync + 'static {
    /// The scores that it reads. A case is observed once all of them are in, however late that is.
    fn scores(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Notes what it needs of one case.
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

    /// Its result, unless it was skipped or broke.
    pub fn score(&self, name: &str) -> Option<&'a Score> {
        self.evaluation(name)?.result.as_ref().ok()
    }

    /// How many cases this one stands for. Samples nest, so the rarest of its scores decides.
    pub fn weight(&self) -> f64 {
        self.evaluations.iter().map(|evaluation| evaluation.weight).fold(1.0, f64::max)
    }
}
