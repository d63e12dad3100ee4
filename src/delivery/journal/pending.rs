//! The cases whose spans have been shipped while a result is still out, or while they were unfinished.
//!
//! Invariant: a case's progress is written in the same record as the evaluations that it lists. So
//! after a restart, each evaluation either lies in a shipment or is still to be made; never both.

use foldhash::HashMap;
use prost::Message;

use super::Journal;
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
    /// Whether the case was unfinished at a stop. Its spans are then assembled again, and not listed.
    #[prost(bool, tag = "8")]
    pub unfinished: bool,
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
        self.unfinished || !self.spans.is_empty()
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
        Some(self.case_of(trace))
    }

    /// Lists the `spans` and `logs` of `trace` that are kept.
    fn list(&mut self, trace: &Trace, spans: &[Span], logs: &[LogRecord]) {
        self.spans = spans.iter().map(|span| span.id().number()).collect();
        self.evidence = trace.logs.iter().map(evidence_key).collect();
        self.partial =
            !trace.complete || (spans.len(), logs.len()) != (trace.spans().len(), trace.logs.len());
    }

    fn case_of(&self, trace: Trace) -> PendingCase {
        let shipped = self.shipped.iter().map(|score| ShippedScore {
            name: score.name.clone(),
            span_id: score.span_id.into(),
            passed: score.passed,
            weight: score.weight,
        });
        PendingCase { trace, shipped: shipped.collect() }
    }
}

#[derive(Debug)]
struct KeptCase {
    progress: Progress,
    serials: Vec<u64>,
    /// The journal keeps a log record for as long as something holds it.
    _logs: Vec<LogRecord>,
    /// The footprint of its spans and logs, or that of its progress if it is unfinished.
    bytes: usize,
    _charge: Charge,
}

/// What the journal keeps in order to ask for the outstanding results again after a restart.
#[derive(Debug, Default)]
pub(super) struct PendingCases {
    cases: HashMap<CaseKey, KeptCase>,
    bytes: usize,
    /// The bytes of the unfinished cases, which are not among `bytes`.
    pub unfinished_bytes: usize,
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
            (Keep::Unfinished, Stage::Pending, None) => {
                progress.unfinished = true;
                self.insert(progress.clone(), &[], &[], memory);
                (trace.spans().len(), Some(progress))
            }
            // The trace has been assembled again. It is kept whole, as it was while it was open.
            (Keep::Yes, Stage::Late, Some(kept)) if kept.progress.unfinished => {
                progress.shipped.append(&mut kept.progress.shipped);
                progress.list(trace, trace.spans(), &trace.logs);
                self.remove(&key);
                self.insert(progress.clone(), trace.spans(), &trace.logs, memory);
                (shipment.unscored.len(), Some(progress))
            }
            (Keep::Yes, Stage::Pending, None) => {
                let fits = self.bytes + trace.footprint() <= max_bytes;
                let (spans, logs) = match fits {
                    true => (trace.spans(), &trace.logs[..]),
                    false => (&trace.spans()[..1], &[][..]),
                };
                progress.list(trace, spans, logs);
                self.insert(progress.clone(), spans, logs, memory);
                (spans.len(), Some(progress))
            }
            (Keep::Yes | Keep::Unfinished, Stage::Late, Some(kept)) => {
                kept.progress.add(progress.clone());
                (0, Some(progress))
            }
            (Keep::NoLonger, _, Some(kept)) => {
                serials.append(&mut kept.serials);
                if kept.progress.unfinished {
                    serials.extend(trace.spans().iter().map(Span::serial));
                }
                self.remove(&key);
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
        let overhead = size_of::<KeptCase>() + 2 * progress.encoded_len() + log_bytes;
        let (total, bytes) = match progress.unfinished {
            true => (&mut self.unfinished_bytes, overhead),
            false => {
                (&mut self.bytes, log_bytes + spans.iter().map(Span::footprint).sum::<usize>())
            }
        };
        *total += bytes;
        let kept = KeptCase {
            serials: spans.iter().map(Span::serial).collect(),
            _logs: logs.to_vec(),
            bytes,
            _charge: memory.charge(overhead),
            progress,
        };
        self.cases.insert(kept.progress.key(), kept);
    }

    fn remove(&mut self, key: &CaseKey) {
        let Some(kept) = self.cases.remove(key) else { return };
        match kept.progress.unfinished {
            true => self.unfinished_bytes -= kept.bytes,
            false => self.bytes -= kept.bytes,
        }
    }

    /// The progress of the unfinished case that has this `root`.
    pub(super) fn unfinished(&self, root: &Span) -> Option<&Progress> {
        let kept = self.cases.get(&(root.trace_id(), root.id()))?;
        kept.progress.unfinished.then_some(&kept.progress)
    }

    /// All that is known of a case.
    pub(super) fn progress(&self, key: &CaseKey) -> Option<Progress> {
        self.cases.get(key).map(|kept| kept.progress.clone())
    }
}

impl Journal {
    /// Whether `trace` may get some scores at a stop and the rest after it. That happens once to a
    /// case, and only while the memory for noting those scores lasts.
    pub(crate) fn may_score_unfinished(&self, trace: &Trace) -> bool {
        let pending = &self.writer.lock().index.pending;
        !trace.root().is_sent
            && !pending.cases.contains_key(&(trace.id(), trace.root().id()))
            && pending.unfinished_bytes < self.memory.plan().recovered_cases
    }

    /// Whether any case that got scores at a stop is still to get the rest.
    pub(crate) fn has_unfinished_cases(&self) -> bool {
        self.writer.lock().index.pending.unfinished_bytes > 0
    }

    /// Takes the cases that got scores at a stop out of the `released` ones.
    pub(crate) fn extract_unfinished(&self, released: &mut Vec<Trace>) -> Vec<PendingCase> {
        let pending = &self.writer.lock().index.pending;
        let traces = released.extract_if(.., |trace| pending.unfinished(trace.root()).is_some());
        traces.filter_map(|it| Some(pending.unfinished(it.root())?.case_of(it))).collect()
    }

    /// Forgets each unfinished case whose root is among `spans`, which leave in no case of their own.
    /// No record is needed, because the next start ignores a case whose root no longer waits.
    pub(crate) fn forget_unfinished<'a>(&self, spans: impl Iterator<Item = &'a Span>) {
        let index = &mut self.writer.lock().index;
        for span in spans {
            let Some(progress) = index.pending.unfinished(span) else { continue };
            let done = Progress { done: true, ..progress.clone() };
            index.pending.remove(&done.key());
            index.note_progress(&done, 0);
        }
    }
}
