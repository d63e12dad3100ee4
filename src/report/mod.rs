//! What evaluations add up to: score files, mergeable summaries, and the reports drawn from them.
//!
//! ```text
//! ScoredCase --Reporter::record--> Summary --merge--> Summary --Reporter::report--> Report --Format--> text
//! ```

mod aggregate;
mod alerts;
mod analysis;
mod compare;
mod coverage;
mod dimensions;
mod distribution;
mod example;
pub(crate) mod format;
mod line;
mod model;
mod objective;
mod reporter;
pub(crate) mod statistics;
mod summary;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

pub(crate) use aggregate::{Aggregate, Counts};
pub(crate) use alerts::Alerts;
pub(crate) use analysis::{Analyses, ReportEntry, ReportRegistry};
pub use analysis::{
    Analysis, Counted, Curve, Finding, Group, Observations, Point, PrecisionRecallCurve,
    PrecisionRecallPoint, ReportEvaluator, Subject,
};
pub(crate) use compare::{Change, Comparison, Measure, Scores, Verdict};
pub(crate) use coverage::{DatasetCoverage, FailedCase};
pub(crate) use dimensions::Dimensions;
pub use distribution::Distribution;
pub(crate) use example::Example;
use jiff::Timestamp;
pub(crate) use line::ScoreLine;
pub(crate) use model::{Bucket, EvaluatorReport, Figures, Report};
pub(crate) use objective::{ObjectiveCheck, ObjectiveStatus, Objectives};
pub(crate) use reporter::CurrentReporter;
pub use reporter::Reporter;
pub(crate) use statistics::Interval;
pub(crate) use summary::Summary;

use crate::util::clock::Time;

/// What stands for the values of a dimension, or the labels, that there was no room for.
pub(crate) const OTHER: &str = "(other)";

/// `time` in the form that is written as RFC 3339.
pub(crate) fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_nanosecond(time.0.into()).unwrap_or_default()
}
