//! The cases whose spans have been shipped while a result is still out.
//!
//! Invariant: a case's progress is written in the same record as the evaluations that it lists. So
//! after a restart, each evaluation either lies in a shipment or is still to be made; never both.

use foldhash::HashMap;
use prost::Message;

use super::record::evidence_key;
use crate::model::score::Outcome;
use crate::model::shipment::{Keep, PendingCase, ScoredCase, Shipment, ShippedScore, Stage};
use crate::model::trace::Trace;
use crate::otlp::{LogRecord, Span, SpanId, TraceId};
use crate::util::memory::{Charge, Memory};

/// A case's trace id, and the id of its root.
pub(super) type CaseKey = (TraceId, SpanId);

/// How far the scoring of a case has come. If it lists no spans, it adds to the record before it.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Progress {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(fixed64, tag = "2")]
    root_id: u64,
    /// The ids of the spans that are kept, the root's first.
    #[prost(fixed64, repeated, tag = "3")]
    spans: Vec<u64>,
    /// The [`evidence_key`] of each of the case's log records.
    #[prost(fixed64, repeated, tag = "4")]
    pub evidence: Vec<u64>,
    #[prost(bool, tag = "5")]
    partial: bool,
    #[prost(message, repeated, tag = "6")]
    shipped: Vec<StoredScore>,
    /// Whether the last result has been shipped.
    #[prost(bool, tag = "7")]
    pub done: bool,
}

#[derive(Clone, PartialEq, Message)]
struct StoredScore {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(fixed64, tag = "2")]
    span_id: u64,
    #[prost(bool, tag = "3")]
    passed: bool,
    #[prost(double, tag = "4")]
    weight: f64,
}

impl Progress {
    /// The evaluations of `case`, as an addition to the record before.
    fn of(case: &ScoredCase) -> Self {
        let shipped = case.evaluations.iter().map(|evaluation| StoredScore {
            name: evaluation.spec.name.clone(),
            span_id: evaluation.span_id.number(),
            passed: evaluation.outcome() == Outcome::Pass,
            weight: evaluation.weight,
        });
        Self {
            trace_id: case.trace.id().0.into(),
            root_id: case.trace.root().id().number(),
            shipped: shipped.collect(),
            ..Self::default()
        }
    }

    pub(super) fn key(&self) -> CaseKey {
        (TraceId::from_slice(&self.trace_id).unwrap_or_default(), self.root_id.into())
    }

    /// Whether it holds all that is known of its case, and so replaces any record before it.
    pub(super) fn stands_alone(&self) -> bool {
        !self.spans.is_empty()
    }

    pub(super) fn add(&mut self, later: Self) {
        self.shipped.extend(later.shipped);
    }

    /// Rebuilds the case from its `logs` and from the spans that it removes from `sent`. The case is
    /// partial if any of them is missing.
    pub(super) fn restore(
        &self,
        sent: &mut HashMap<(TraceId, SpanId), Span>,
        logs: Vec<LogRecord>,
    ) -> Option<PendingCase> {
        let key @ (trace_id, _) = self.key();
        sent.get(&key)?;
        let spans = self.spans.iter().filter_map(|&id| sent.remove(&(trace_id, id.into())));
        let mut trace = Trace::from_spans(spans.collect())?;
        trace.complete = !self.partial
            && (trace.spans().len(), logs.len()) == (self.spans.len(), self.evidence.len());
        trace.logs = logs;
        let shipped = self.shipped.iter().map(|score| ShippedScore {
            name: score.name.clone(),
            span_id: score.span_id.into(),
            passed: score.passed,
            weight: score.weight,
        });
        Some(PendingCase { trace, shipped: shipped.collect() })
    }
}

#[derive(Debug)]
struct KeptCase {
    progress: Progress,
    serials: Vec<u64>,
    /// The journal keeps a log record for as long as something holds it.
    _logs: Vec<LogRecord>,
    /// The footprint of its spans and logs.
    bytes: usize,
    _charge: Charge,
}

/// What the journal keeps in order to ask for the outstanding results again after a restart.
#[derive(Debug, Default)]
pub(super) struct PendingCases {
    cases: HashMap<CaseKey, KeptCase>,
    bytes: usize,
}

impl PendingCases {
    /// Notes what `shipment` means for its case. Returns how many of its first items are to be kept,
    /// and the progress to record with it. Spans that are no longer needed are appended to `serials`.
    ///
    /// Past `max_bytes` in all, only the root of a case is kept, so that a slow judge cannot fill the
    /// journal.
    pub(super) fn track(
        &mut self,
        shipment: &Shipment,
        serials: &mut Vec<u64>,
        max_bytes: usize,
        memory: &Memory,
    ) -> (usize, Option<Progress>) {
        let case = match (shipment.keep, shipment.cases.first()) {
            (Keep::No, _) => return (0, None),
            (_, None) => return (shipment.unscored.len(), None),
            (_, Some(case)) => case,
        };
        let (mut progress, trace) = (Progress::of(case), &case.trace);
        let key = progress.key();
        match (shipment.keep, case.stage, self.cases.get_mut(&key)) {
            (Keep::Yes, Stage::Pending, None) => {
                let fits = self.bytes + trace.footprint() <= max_bytes;
                let (spans, logs) = match fits {
                    true => (trace.spans(), &trace.logs[..]),
                    false => (&trace.spans()[..1], &[][..]),
                };
                progress.spans = spans.iter().map(|span| span.id().number()).collect();
                progress.evidence = trace.logs.iter().map(evidence_key).collect();
                progress.partial = !trace.complete
                    || (spans.len(), logs.len()) != (trace.spans().len(), trace.logs.len());
                self.insert(progress.clone(), spans, logs, memory);
                (spans.len(), Some(progress))
            }
            (Keep::Yes, Stage::Late, Some(kept)) => {
                kept.progress.add(progress.clone());
                (0, Some(progress))
            }
            (Keep::NoLonger, _, Some(kept)) => {
                serials.append(&mut kept.serials);
                self.bytes -= kept.bytes;
                self.cases.remove(&key);
                (0, Some(Progress { done: true, shipped: Vec::new(), ..progress }))
            }
            // A case that was sent twice is kept once.
            _ => (0, None),
        }
    }

    pub(super) fn insert(
        &mut self,
        progress: Progress,
        spans: &[Span],
        logs: &[LogRecord],
        memory: &Memory,
    ) {
        let log_bytes: usize = logs.iter().map(LogRecord::footprint).sum();
        let bytes = log_bytes + spans.iter().map(Span::footprint).sum::<usize>();
        self.bytes += bytes;
        let kept = KeptCase {
            serials: spans.iter().map(Span::serial).collect(),
            _logs: logs.to_vec(),
            bytes,
            _charge: memory.charge(size_of::<KeptCase>() + 2 * progress.encoded_len() + log_bytes),
            progress,
        };
        self.cases.insert(kept.progress.key(), kept);
    }

    /// All that is known of a case.
    pub(super) fn progress(&self, key: &CaseKey) -> Option<Progress> {
        self.cases.get(key).map(|kept| kept.progress.clone())
    }
}
