//! The unit of work on a recording: everything under some trace ids.
//!
//! Invariant: within a trace id, spans and logs keep the order of the input.

use std::io;

use foldhash::HashMap;

use crate::assembler::{Released, Roots};
use crate::model::case::feedback;
use crate::otlp::{LogRecord, Request, Span, TraceId};

/// A batch ends after this many trace ids, or as soon as it has this many bytes.
const BATCH_TRACES: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

/// A span or a log record, with its trace and the place of its record in the input.
pub(super) struct Piece {
    pub trace_id: TraceId,
    pub ordinal: u64,
    pub item: Item,
}

#[derive(Clone)]
pub(super) enum Item {
    Span(Span),
    Log(LogRecord),
}

impl Piece {
    pub(super) fn span(ordinal: u64, span: Span) -> Self {
        Self { trace_id: span.trace_id(), ordinal, item: Item::Span(span) }
    }

    pub(super) fn log(ordinal: u64, log: LogRecord) -> Option<Self> {
        Some(Self { trace_id: log.trace_id()?, ordinal, item: Item::Log(log) })
    }
}

/// Whole traces. The spans of one trace id are next to each other.
#[derive(Default)]
pub(super) struct Batch {
    spans: Vec<Span>,
    /// More spans, as one export request.
    pub encoded: Vec<u8>,
    logs: HashMap<TraceId, Vec<LogRecord>>,
    last_trace: TraceId,
    traces: usize,
    bytes: usize,
}

impl Batch {
    pub(super) fn with_room_for_encoded() -> Self {
        Self { encoded: Vec::with_capacity(BATCH_BYTES / 4 * 5), ..Self::default() }
    }

    /// Makes room for something of `trace_id`; false if that belongs in the next batch.
    pub(super) fn admit(&mut self, trace_id: TraceId) -> bool {
        if trace_id != self.last_trace {
            if self.traces >= BATCH_TRACES || self.bytes + self.encoded.len() >= BATCH_BYTES {
                return false;
            }
            self.last_trace = trace_id;
            self.traces += 1;
        }
        true
    }

    /// Adds to the trace that was admitted last.
    pub(super) fn add(&mut self, item: Item) {
        match item {
            Item::Span(span) => {
                self.bytes += span.bytes().len();
                self.spans.push(span);
            }
            Item::Log(log) => {
                self.bytes += log.bytes().len();
                self.logs.entry(self.last_trace).or_default().push(log);
            }
        }
    }

    pub(super) fn if_any(self) -> Option<Self> {
        (self.traces > 0).then_some(self)
    }

    pub(super) fn assemble(mut self, roots: &Roots) -> io::Result<Released> {
        let request = Request::of_valid_spans(self.encoded.into());
        self.spans.extend(request.map_err(io::Error::other)?.spans());
        let mut departures = Released::default();
        let (events, mut seen) =
            (self.spans.extract_if(.., |span| feedback::is_event(span)), feedback::Seen::default());
        departures.feedback = events.filter(|event| seen.note(event)).collect();
        let mut spans = self.spans.into_iter();
        while let Some(id) = spans.as_slice().first().map(Span::trace_id) {
            let count = spans.as_slice().iter().take_while(|span| span.trace_id() == id).count();
            let logs = self.logs.remove(&id).unwrap_or_default();
            departures.add_recorded(spans.by_ref().take(count).collect(), logs, roots);
        }
        Ok(departures)
    }
}

/// Brings the pieces of each trace together, with the traces in the order in which they first appear.
pub(super) fn sort_in_input_order(pieces: &mut [Piece]) {
    pieces.sort_by_key(|piece| piece.ordinal);
    let mut ranks = HashMap::<TraceId, usize>::default();
    for piece in &*pieces {
        let next = ranks.len();
        ranks.entry(piece.trace_id).or_insert(next);
    }
    pieces.sort_by_cached_key(|piece| ranks[&piece.trace_id]);
}

/// Cuts sorted `pieces` into batches.
pub(super) fn batches(pieces: &[Piece]) -> impl Iterator<Item = Batch> + Send {
    let mut pieces = pieces.iter().peekable();
    std::iter::from_fn(move || {
        let mut batch = Batch::default();
        while let Some(piece) = pieces.next_if(|piece| batch.admit(piece.trace_id)) {
            batch.add(piece.item.clone());
        }
        batch.if_any()
    })
}
