//! Aggregates evaluations into score files, mergeable summaries and reports.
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
mod model;
mod objective;
mod reporter;
mod score_line;
pub(crate) mod statistics;
mod summary;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

use aggregate::Aggregate;
pub(crate) use aggregate::{Counts, Figures};
pub(crate) use alerts::Alerts;
pub(crate) use analysis::{Analyses, ReportEntry, ReportRegistry};
pub use analysis::{
    Analysis, Counted, Curve, Finding, Group, Observations, Point, PrecisionRecallCurve,
    PrecisionRecallPoint, ReportEvaluator, Subject,
};
pub(crate) use compare::{Change, Comparison, Conclusion, Measure, ScoreFile};
pub(crate) use coverage::{DatasetCoverage, FailedCase};
pub(crate) use dimensions::Dimensions;
pub use distribution::Distribution;
pub(crate) use example::Example;
pub(crate) use model::{Bucket, EvaluatorReport, Report};
pub(crate) use objective::{ObjectiveCheck, ObjectiveStatus, Objectives};
pub(crate) use reporter::CurrentReporter;
pub use reporter::Reporter;
pub(crate) use score_line::ScoreLine;
pub(crate) use statistics::Interval;
pub(crate) use summary::Summary;

use crate::util::clock::Time;

/// Replaces the dimension values and labels that are beyond a limit on distinct ones.
pub(crate) const OTHER: &str = "(other)";

/// Converts `time` to a type that serializes as RFC 3339.
pub(crate) fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_nanosecond(time.0.into()).unwrap_or_default()
}
