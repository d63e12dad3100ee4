//! What an exporter tells the driver: what to carry, in which form, and how to send it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::backoff::RetryOnFailure;
use super::batch::SendingQueue;
use super::counters::Item;
use crate::delivery::WhenFull;
use crate::exporter::backend::Records;
use crate::model::case::feedback;
use crate::model::score::{Evaluation, Outcome};
use crate::model::shipment::{ScoredCase, Shipment, Stage};
use crate::otlp::Signal;
use crate::otlp::compression::Compression;
use crate::otlp::response::{Encoding, ExportResponse};

/// One kind of content on its way to one place.
pub(in crate::exporter) struct Lane {
    pub content: Content,
    pub sink: Arc<dyn Sink>,
    pub overflow: WhenFull,
    pub encoding: Encoding,
    pub compression: Compression,
    pub queue: SendingQueue,
    pub retry: RetryOnFailure,
}

impl Lane {
    /// A lane to this machine: uncompressed and in order. One that carries no traffic sheds.
    pub(in crate::exporter) fn local(content: Content, sink: Arc<dyn Sink>) -> Self {
        Self {
            overflow: if content.item() == Item::Scores {
                WhenFull::DropNewest
            } else {
                WhenFull::Block
            },
            content,
            sink,
            encoding: Encoding::Proto,
            compression: Compression::None,
            queue: SendingQueue::in_order(),
            retry: RetryOnFailure::default(),
        }
    }
}

/// Appends a case to a text.
pub(in crate::exporter) type WriteCase = Arc<dyn Fn(&ScoredCase, &mut Vec<u8>) + Send + Sync>;

/// What a lane carries.
#[derive(Clone)]
pub(in crate::exporter) enum Content {
    /// Spans with their scores, or logs or metrics as they came.
    Traffic(Signal),
    /// Scores as log records: all, or those that missed their spans.
    ScoreEvents { only_late: bool },
    /// Evaluations as text.
    Text(WriteCase),
    /// Scores as a backend's own records, a line of JSON each.
    Records(Records),
}

impl Content {
    /// The kind of OTLP request that it travels in.
    pub(in crate::exporter) fn signal(&self) -> Option<Signal> {
        match *self {
            Self::Traffic(signal) => Some(signal),
            Self::ScoreEvents { .. } => Some(Signal::Logs),
            Self::Text(_) | Self::Records(_) => None,
        }
    }

    /// What it is counted in.
    pub(in crate::exporter) fn item(&self) -> Item {
        match *self {
            Self::Traffic(Signal::Traces) => Item::Spans,
            Self::Traffic(Signal::Logs) => Item::LogRecords,
            Self::Traffic(Signal::Metrics) => Item::MetricPoints,
            Self::ScoreEvents { .. } | Self::Text(_) | Self::Records(_) => Item::Scores,
        }
    }

    /// What tells it from the other contents of its exporter.
    pub(in crate::exporter) fn part(&self) -> &'static str {
        match self {
            Self::Records(records) => records.part,
            _ => self.item().into(),
        }
    }

    /// How many of its items `case` holds.
    pub(in crate::exporter) fn items_in(&self, case: &ScoredCase) -> usize {
        let is_late = case.stage == Stage::Late;
        match *self {
            Self::Traffic(Signal::Traces) if !is_late => case.trace.spans().len(),
            // The event that it came from is passed on with the logs.
            Self::ScoreEvents { .. } if is_late && feedback::is_event(case.trace.root()) => 0,
            Self::ScoreEvents { only_late } if is_late || !only_late => results(case).count(),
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

/// The evaluations that ended in a score or an error. A skip leaves no mark on traffic.
pub(in crate::exporter) fn results(case: &ScoredCase) -> impl Iterator<Item = &Evaluation> + Clone {
    case.evaluations.iter().filter(|evaluation| {
        !matches!(&evaluation.result, Err(unscored) if unscored.reason.outcome() == Outcome::Skipped)
    })
}

/// Takes encoded requests somewhere.
pub(in crate::exporter) trait Sink: Send + Sync + 'static {
    /// Makes one attempt.
    fn send(&self, body: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>>;
}

/// Why an attempt failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::exporter) struct Failure {
    pub remedy: Remedy,
    /// For the log.
    pub cause: String,
}

/// What can be done about a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::exporter) enum Remedy {
    /// Try again, after this long if the receiver said.
    Retry(Option<Duration>),
    /// Send less at a time.
    Split,
    /// Nothing: it is refused for good.
    GiveUp,
}

impl Remedy {
    pub(in crate::exporter) fn because(self, cause: impl ToString) -> Failure {
        Failure { remedy: self, cause: cause.to_string() }
    }
}
