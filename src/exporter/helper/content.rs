//! The kinds of content that a lane can carry, and which of them a shipment holds.

use std::sync::Arc;

use super::counters::Item;
use crate::model::case::feedback;
use crate::model::shipment::{ScoredCase, Shipment, Stage};
use crate::otlp::Signal;
use crate::redact::Redaction;

/// Writes scores as a backend's own records, one line of JSON for each.
pub(in crate::exporter) trait RecordWriter: Send + Sync {
    /// The name that tells this lane from the exporter's others.
    fn lane_name(&self) -> &'static str;

    /// How many records `case` makes.
    fn count(&self, case: &ScoredCase) -> usize;

    /// Appends the records of `case` to `lines`.
    fn write(&self, case: &ScoredCase, redaction: &Redaction, lines: &mut Vec<u8>);
}

/// Appends a case to a text, after redaction.
pub(in crate::exporter) type WriteCase =
    Arc<dyn Fn(&ScoredCase, &Redaction, &mut Vec<u8>) + Send + Sync>;

/// What a lane carries.
#[derive(Clone)]
pub(in crate::exporter) enum Content {
    /// Spans with their scores, or logs or metrics as they came.
    Traffic(Signal),
    /// Scores as log records: all of them, or only those that came after their spans were exported.
    ScoreEvents { only_late: bool },
    /// Evaluations as text.
    Text(WriteCase),
    /// Scores as a backend's own records.
    Records(Arc<dyn RecordWriter>),
}

impl Content {
    /// The kind of OTLP request that it travels in.
    pub(super) fn signal(&self) -> Option<Signal> {
        match *self {
            Self::Traffic(signal) => Some(signal),
            Self::ScoreEvents { .. } => Some(Signal::Logs),
            Self::Text(_) | Self::Records(_) => None,
        }
    }

    /// The kind of item that it is counted in.
    pub(in crate::exporter) fn item(&self) -> Item {
        match *self {
            Self::Traffic(Signal::Traces) => Item::Spans,
            Self::Traffic(Signal::Logs) => Item::LogRecords,
            Self::Traffic(Signal::Metrics) => Item::MetricPoints,
            Self::ScoreEvents { .. } | Self::Text(_) | Self::Records(_) => Item::Scores,
        }
    }

    /// The name that tells its lane from the exporter's others. The journal stores it in the cursor's name.
    pub(in crate::exporter) fn lane_name(&self) -> &'static str {
        match self {
            Self::Records(records) => records.lane_name(),
            _ => self.item().into(),
        }
    }

    /// How many of its items `case` holds.
    pub(in crate::exporter) fn items_in(&self, case: &ScoredCase) -> usize {
        let is_late = case.stage == Stage::Late;
        match *self {
            Self::Traffic(Signal::Traces) => case.unsent_spans().count(),
            // Feedback came as an event, which is already passed on with the logs.
            Self::ScoreEvents { .. } if is_late && feedback::is_event(case.trace.root()) => 0,
            Self::ScoreEvents { only_late } if !only_late || case.has_late_results() => {
                case.results().count()
            }
            Self::Text(_) => case.evaluations.len(),
            Self::Records(ref records) => records.count(case),
            _ => 0,
        }
    }

    /// Whether `shipment` holds any of it.
    pub(in crate::exporter) fn is_in(&self, shipment: &Shipment) -> bool {
        match *self {
            Self::Traffic(Signal::Traces) if !shipment.unscored.is_empty() => true,
            Self::Traffic(signal @ (Signal::Logs | Signal::Metrics)) => {
                shipment.passthrough.iter().any(|request| request.signal() == signal)
            }
            _ => shipment.cases.iter().any(|case| self.items_in(case) > 0),
        }
    }
}
