//! Turns `gen_ai.evaluation.result` log events into spans, so that they can be handled as feedback.
//!
//! Feedback arrives long after its trace was released. Each event becomes a span with the event's
//! ids, resource and attributes. That span passes through the journal, the reports and the
//! exporters like the late results of any case.
//!
//! Invariant: the same event always gives the same bytes, so a duplicate can be detected.
//! Invariant: an event that any evalcol wrote is never feedback.

use std::sync::LazyLock;

use sha2::{Digest, Sha256};

use crate::otlp::wire::{self, Payload, put_bytes, put_field, put_message};
use crate::otlp::{
    Attributes, LogRecord, Request, SCOPE_ATTRIBUTES, SPAN_ATTRIBUTES, Signal, Span, SpanId,
    TraceId, log_field,
};
use crate::util::generational::GenerationalMap;

/// The name of the event that carries a score.
pub(crate) const EVENT: &str = "gen_ai.evaluation.result";
const SCOPE: &str = "evalcol.feedback";
/// The attribute that holds the score's name.
pub(crate) const NAME: &str = "gen_ai.evaluation.name";
/// The attribute that only evalcol's events have.
pub(crate) const OUTCOME: &str = "eval.outcome";
/// The scope attribute of evalcol's events that holds [`this_process`].
pub(crate) const PROCESS: &str = "evalcol.process";

/// A random id that lets this process recognise its own events when they come back.
pub(crate) fn this_process() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        // Processes that start identically must get different ids, so the seed comes from the
        // operating system.
        format!("{:016x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()))
    });
    &ID
}

/// Whether this process wrote the events under `scope`, an `InstrumentationScope` message.
pub(crate) fn is_own(scope: &[u8]) -> bool {
    Attributes::new(scope, SCOPE_ATTRIBUTES).str(PROCESS) == Some(this_process())
}

/// Whether `log` is a score event of any evalcol.
pub(crate) fn is_score(log: LogRecord<&[u8]>) -> bool {
    log.event_name() == EVENT && log.attributes().str(OUTCOME).is_some()
}

/// The number of the span's `trace_state` field. It lists the ids that the event lacked, and that
/// were derived from its digest instead.
const TRACE_STATE: u32 = 3;
const NO_TRACE: &str = "trace=none";
const NO_SPAN: &str = "span=none";

/// A span for each event in `request` whose score has a wanted name.
pub(crate) fn events(request: &Request, is_wanted: impl Fn(&str) -> bool) -> Vec<Span> {
    let mut body = Vec::new();
    let logs: &[u8] = if request.signal() == Signal::Logs { request.body() } else { &[] };
    for resource_logs in wire::repeated(logs, 1) {
        let records = wire::repeated(resource_logs, 2).flat_map(|scope| wire::repeated(scope, 2));
        let mut records = records
            .map(LogRecord)
            .filter(|log| log.event_name() == EVENT && !is_score(*log))
            .filter(|log| log.attributes().str(NAME).is_some_and(&is_wanted))
            .peekable();
        if records.peek().is_some() {
            put_message(&mut body, 1, |out| {
                put_bytes(out, 1, wire::single(resource_logs, 1));
                put_message(out, 2, |out| {
                    put_message(out, 1, |scope| put_bytes(scope, 1, SCOPE.as_bytes()));
                    records.for_each(|log| put_message(out, 2, |out| put_span(out, log)));
                });
            });
        }
    }
    let spans = (!body.is_empty()).then(|| Request::decode(Signal::Traces, body.into()).ok());
    spans.flatten().iter().flat_map(Request::spans).collect()
}

fn put_span(out: &mut Vec<u8>, log: LogRecord<&[u8]>) {
    // An event may name only a response, or nothing at all.
    let digest = Sha256::digest(log.bytes());
    put_bytes(out, 1, log.trace_id().as_ref().map_or(&digest[..16], |id| &id.0));
    put_bytes(out, 2, log.span_id().as_ref().map_or(&digest[16..24], |id| &id.0));
    let absent =
        [log.trace_id().is_none().then_some(NO_TRACE), log.span_id().is_none().then_some(NO_SPAN)];
    put_bytes(
        out,
        TRACE_STATE,
        absent.into_iter().flatten().collect::<Vec<_>>().join(",").as_bytes(),
    );
    put_bytes(out, 5, EVENT.as_bytes());
    for start_or_end in [7, 8] {
        put_field(out, start_or_end, Payload::Fixed64(log.time().0));
    }
    wire::repeated(log.bytes(), log_field::ATTRIBUTES)
        .for_each(|attribute| put_bytes(out, SPAN_ATTRIBUTES, attribute));
}

/// Whether `span` was made by [`events`].
pub(crate) fn is_event(span: &Span) -> bool {
    span.name_bytes() == EVENT.as_bytes() && span.origin().scope_name() == SCOPE
}

/// The trace and the span that `event` itself named.
pub(crate) fn named_ids(event: &Span) -> (Option<TraceId>, Option<SpanId>) {
    let absent = wire::single(event.bytes(), TRACE_STATE).split(|&byte| byte == b',');
    let is_named = |mark: &str| absent.clone().all(|entry| entry != mark.as_bytes());
    (is_named(NO_TRACE).then(|| event.trace_id()), is_named(NO_SPAN).then(|| event.id()))
}

/// Digests of the most recent events, which show when a sender retries one.
#[derive(Debug)]
pub(crate) struct SeenEvents(GenerationalMap<[u8; 16], ()>);

impl Default for SeenEvents {
    fn default() -> Self {
        Self(GenerationalMap::new(1 << 15))
    }
}

impl SeenEvents {
    /// Remembers `event`, and returns whether it is new.
    pub(crate) fn insert(&mut self, event: &Span) -> bool {
        // Without a time, a retry looks just like a second event with the same score.
        if event.end().0 == 0 {
            return true;
        }
        let digest: [u8; 32] = Sha256::digest(event.bytes()).into();
        let key = std::array::from_fn(|index| digest[index]);
        let is_new = self.0.get(&key).is_none();
        if is_new {
            self.0.insert(key, ());
        }
        is_new
    }
}
