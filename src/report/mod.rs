//! What evaluations add up to: score files, mergeable summaries, and the reports drawn from them.
//!
//! ```text
//! ScoredCase --Reporter::record--> Summary --merge--> Summary --Reporter::report--> Report --Format--> text
//! ```

mod aggregate;
mod alerts;
mod analysis;
mod attendance;
mod compare;
mod dimensions;
mod distribution;
mod example;
pub mod format;
pub mod history;
mod line;
mod model;
mod objective;
mod reporter;
pub(crate) mod statistics;
mod summary;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use aggregate::{Aggregate, Counts};
pub use alerts::{Alerts, RuleGroup};
pub use analysis::{
    Analyses, Analysis, Counted, Curve, Finding, Group, Observations, Point, PrecisionRecallCurve,
    PrecisionRecallPoint, ReportEntry, ReportEvaluator, ReportRegistry, Subject,
};
pub use attendance::{Absence, Attendance, FailedCase};
pub use compare::{Change, Comparison, Measure, Scores, Verdict};
pub use dimensions::{DimensionValues, Dimensions};
pub use distribution::Distribution;
pub use example::Example;
use jiff::Timestamp;
pub use line::ScoreLine;
pub use model::{Breakdown, BreakdownRow, Bucket, EvaluatorReport, Figures, Report, Spread};
pub use objective::{Objective, ObjectiveCheck, Objectives, Standing};
pub use reporter::Reporter;
pub use statistics::Interval;
pub use summary::Summary;

use crate::clock::Time;

/// What stands for the values of a dimension, or the labels, that there was no room for.
pub const OTHER: &str = "(other)";

/// The start of `text`, with an ellipsis if that is not all of it.
pub(crate) fn shorten(text: &str, most_bytes: usize) -> Cow<'_, str> {
    if text.len() <= most_bytes {
        return text.into();
    }
    [&text[..text.floor_char_boundary(most_bytes)], "…"].concat().into()
}

/// `time` in the form that is written as RFC 3339.
pub fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_nanosecond(time.0.into()).unwrap_or_default()
}
