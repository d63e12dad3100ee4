//! The unit of work on a recording: all the spans and logs of some traces.
//!
//! Invariant: within a trace id, spans and logs keep the order of the input.

use std::io;

use foldhash::HashMap;

use crate::assembler::{Released, Roots};
use crate::model::case::feedback;
use crate::otlp::{LogRecord, Request, Span, TraceId};

/// A batch ends after this many trace ids, or as soon as it has this many bytes.
const MAX_BATCH_TRACES: usize = 256;
const MAX_BATCH_BYTES: usize = 1 << 20;

/// A span or a log record, with its trace id and the ordinal of its record in the input.
pub(super) struct TraceItem {
    pub trace_id: TraceId,
    pub ordinal: u64,
    pub content: SpanOrLog,
}

#[derive(Clone)]
pub(super) enum SpanOrLog {
    Span(Span),
    Log(LogRecord),
}

impl TraceItem {
    pub(super) fn span(ordinal: u64, span: Span) -> Self {
        Self { trace_id: span.trace_id(), ordinal, content: SpanOrLog::Span(span) }
    }

    pub(super) fn log(ordinal: u64, log: LogRecord) -> Option<Self> {
        Some(Self { trace_id: log.trace_id()?, ordinal, content: SpanOrLog::Log(log) })
    }
}

/// Whole traces. The spans of one trace id are next to each other.
#[derive(Default)]
pub(super) struct TraceBatch {
    spans: Vec<Span>,
    /// The spans that were read back from a spill file, as one encoded export request.
    pub encoded: Vec<u8>,
    logs: HashMap<TraceId, Vec<LogRecord>>,
    last_trace: TraceId,
    traces: usize,
    bytes: usize,
}

impl TraceBatch {
    pub(super) fn with_encoded_capacity() -> Self {
        Self { encoded: Vec::with_capacity(MAX_BATCH_BYTES / 4 * 5), ..Self::default() }
    }

    /// Starts or continues the trace `trace_id`. Returns false if the trace belongs in the next batch.
    pub(super) fn enter_trace(&mut self, trace_id: TraceId) -> bool {
        if trace_id != self.last_trace {
            if self.traces >= MAX_BATCH_TRACES || self.bytes + self.encoded.len() >= MAX_BATCH_BYTES
            {
                return false;
            }
            self.last_trace = trace_id;
            self.traces += 1;
        }
        true
    }

    /// Adds `item` to the trace that was entered last.
    pub(super) fn add(&mut self, item: SpanOrLog) {
        match item {
            SpanOrLog::Span(span) => {
                self.bytes += span.bytes().len();
                self.spans.push(span);
            }
            SpanOrLog::Log(log) => {
                self.bytes += log.bytes().len();
                self.logs.entry(self.last_trace).or_default().push(log);
            }
        }
    }

    pub(super) fn non_empty(self) -> Option<Self> {
        (self.traces > 0).then_some(self)
    }

    pub(super) fn assemble(mut self, roots: &Roots) -> io::Result<Released> {
        let request = Request::of_valid_spans(self.encoded.into());
        self.spans.extend(request.map_err(io::Error::other)?.spans());
        let mut released = Released::default();
        let (events, mut seen) = (
            self.spans.extract_if(.., |span| feedback::is_event(span)),
            feedback::SeenEvents::default(),
        );
        released.feedback = events.filter(|event| seen.insert(event)).collect();
        let mut spans = self.spans.into_iter();
        while let Some(id) = spans.as_slice().first().map(Span::trace_id) {
            let count = spans.as_slice().iter().take_while(|span| span.trace_id() == id).count();
            let logs = self.logs.remove(&id).unwrap_or_default();
            released.add_recorded(spans.by_ref().take(count).collect(), logs, roots);
        }
        Ok(released)
    }
}

/// Brings the items of each trace together, with the traces in the order in which they first appear.
pub(super) fn sort_in_input_order(items: &mut [TraceItem]) {
    items.sort_by_key(|item| item.ordinal);
    let mut ranks = HashMap::<TraceId, usize>::default();
    for item in &*items {
        let next = ranks.len();
        ranks.entry(item.trace_id).or_insert(next);
    }
    items.sort_by_cached_key(|item| ranks[&item.trace_id]);
}

/// Cuts sorted `items` into batches.
pub(super) fn batches(items: &[TraceItem]) -> impl Iterator<Item = TraceBatch> + Send {
    let mut items = items.iter().peekable();
    std::iter::from_fn(move || {
        let mut batch = TraceBatch::default();
        while let Some(item) = items.next_if(|item| batch.enter_trace(item.trace_id)) {
            batch.add(item.content.clone());
        }
        batch.non_empty()
    })
}
