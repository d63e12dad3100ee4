//! Detects traffic that evalcol exported and is receiving again, and breaks the loop.
//!
//! Traffic carries no hop count, and evalcol may not add one. So it counts how often identical spans,
//! log records and metrics arrive. Repeats alone are only reported, because a sender may repeat itself.
//! They are dropped while this process's own scores come back too, which proves the loop.
//!
//! Invariant: only this process's own events are dropped, and items that were already acknowledged
//! [`MAX_REPEATS`] times.
//! Invariant: a log record or a metric without a time is never counted, because separate ones can be
//! identical.
//! Invariant: a span is hashed only if it was released outside any case, or while spans are looping.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::Mutex;
use prometheus::IntCounter;
use strum::VariantArray;

use crate::model::case::{self, feedback};
use crate::model::score;
use crate::otlp::{LogRecord, Request, RequestEntry, Signal, Span};
use crate::telemetry::{Telemetry, Throttle};
use crate::util::clock::Time;
use crate::util::generational::GenerationalMap;

/// An item that arrives this often is suspect. A sender's retries are usually fewer.
const MAX_REPEATS: u8 = 5;
/// At least this many items are remembered, and at most twice as many, in about 1 MiB.
const GENERATION: usize = 28_000;
/// How many recent roots are remembered. One that comes back is enough to prove a loop.
const MAX_ROOTS: usize = 1 << 14;
/// How long a sign of a loop stays valid.
const SIGN_LIFETIME: Duration = Duration::from_secs(600);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct LoopDetector {
    hasher: RandomState,
    /// For a recent root, a hash of its ids with its length in the low 16 bits.
    roots: Box<[AtomicU64]>,
    state: Mutex<LoopState>,
    /// This field and the next two are indexed by [`Signal`].
    suspected: Vec<IntCounter>,
    dropped: Vec<IntCounter>,
    log_throttles: [Throttle; 3],
    own_events: IntCounter,
}

struct LoopState {
    /// In how many requests an item arrived, by its fingerprint.
    counts: GenerationalMap<u64, u8>,
    /// This field and the next are set when this process's scores come back, on a root or as an event.
    roots_return_until: Time,
    events_return_until: Time,
    /// Until when each [`Signal`] is taken to be looping.
    looping_until: [Time; 3],
}

impl LoopState {
    fn new() -> Self {
        Self {
            counts: GenerationalMap::new(GENERATION),
            roots_return_until: Time(0),
            events_return_until: Time(0),
            looping_until: [Time(0); 3],
        }
    }

    /// Whether a loop is proven and items of `signal` are in it. Returning events prove it only for logs.
    fn may_drop(&self, signal: Signal, now: Time) -> bool {
        let is_looping = |signal: Signal| now < self.looping_until[signal as usize];
        is_looping(signal)
            && ((now < self.roots_return_until && is_looping(Signal::Traces))
                || (now < self.events_return_until && signal == Signal::Logs))
    }

    fn repeats(&self, fingerprint: u64) -> u8 {
        self.counts.get(&fingerprint).copied().unwrap_or(0)
    }

    fn add_repeat(&mut self, fingerprint: u64) -> u8 {
        let repeats = self.repeats(fingerprint).saturating_add(1);
        self.counts.insert(fingerprint, repeats);
        repeats
    }
}

impl LoopDetector {
    pub(super) fn new(telemetry: &Telemetry) -> Self {
        let by_signal = |name, help| {
            let metrics = telemetry.counters(name, help, &["signal"]);
            let of = |signal| metrics.with_label_values(&[<&str>::from(signal)]);
            Signal::VARIANTS.iter().map(of).collect()
        };
        Self {
            hasher: <_>::default(),
            roots: (0..MAX_ROOTS).map(|_| AtomicU64::new(0)).collect(),
            state: Mutex::new(LoopState::new()),
            suspected: by_signal(
                "evalcol_loop_suspected_total",
                "Spans, log records and metrics that keep coming back.",
            ),
            dropped: by_signal(
                "evalcol_loop_dropped_total",
                "Copies that were not passed on again, to end a loop.",
            ),
            log_throttles: [const { Throttle::new(LOG_INTERVAL) }; 3],
            own_events: telemetry.counter(
                "evalcol_score_events_returned_total",
                "Score events of this process that came back, and were not passed on again.",
            ),
        }
    }

    /// `request` without this process's own events, and without the repeated items of a proven loop.
    pub(super) fn drop_looped(&self, mut request: Request, now: Time) -> Request {
        let (signal, items) = (request.signal(), request.items());
        if signal == Signal::Logs {
            let mut is_own = cached_by_address(feedback::is_own);
            request = without(request, &self.own_events, |entry| is_own(entry.scope));
        }
        let mut state = self.state.lock();
        if request.items() < items {
            state.events_return_until = now + SIGN_LIFETIME;
        }
        if !state.may_drop(signal, now) {
            return request;
        }
        drop(state);
        without(request, &self.dropped[signal as usize], self.is_repeated())
    }

    /// Copies of the log records in `request` that carry message content. A looping record is left out,
    /// or its trace would never fall quiet.
    pub(super) fn evidence(&self, request: &Request) -> Vec<LogRecord> {
        if request.signal() != Signal::Logs {
            return Vec::new();
        }
        let evidence = request.entries().filter(|entry| case::is_evidence(&LogRecord(entry.item)));
        let mut is_repeated = self.is_repeated();
        let fresh = evidence.filter(|&entry| !is_repeated(entry));
        fresh.map(|entry| LogRecord(entry.item).detached()).collect()
    }

    /// A predicate for the entries of one request: whether an entry has arrived [`MAX_REPEATS`] times.
    fn is_repeated(&self) -> impl FnMut(RequestEntry<'_>) -> bool {
        let mut fingerprint = self.fingerprints();
        move |entry| {
            let fingerprint = fingerprint(entry);
            self.state.lock().repeats(fingerprint) >= MAX_REPEATS
        }
    }

    /// Counts the log records or metrics of an accepted request.
    pub(super) fn note_request(&self, request: &Request, now: Time) {
        let signal = request.signal();
        self.note(signal, request.entries().filter(|entry| entry.has_time(signal)), now);
    }

    /// Remembers the root of a case as it arrived, before this process adds scores to it.
    pub(super) fn note_root(&self, root: &Span) {
        let (slot, signature) = self.slot_of(root);
        slot.store(signature, Relaxed);
    }

    /// Counts spans that were released outside any case. Every span that has been here before is one of
    /// those.
    pub(super) fn note_unscored(&self, unscored: &[Span], now: Time) {
        if unscored.iter().any(|span| self.was_scored_here(span)) {
            self.state.lock().roots_return_until = now + SIGN_LIFETIME;
        }
        self.note(Signal::Traces, unscored.iter().map(RequestEntry::of), now);
    }

    /// Whether `span` is a recent root that has scores and has changed since. A root that an earlier
    /// hop retries also has scores, but has not changed.
    fn was_scored_here(&self, span: &Span) -> bool {
        span.has_eval_attributes() && span.has_attribute(score::FAILED) && {
            let (slot, signature) = self.slot_of(span);
            matches!(slot.load(Relaxed) ^ signature, 1..=0xffff)
        }
    }

    fn slot_of(&self, root: &Span) -> (&AtomicU64, u64) {
        let ids = self.hasher.hash_one((root.trace_id().number(), root.id().number()));
        (&self.roots[ids as usize % MAX_ROOTS], ids & !0xffff | root.bytes().len() as u64 & 0xffff)
    }

    fn note<'a>(&self, signal: Signal, entries: impl Iterator<Item = RequestEntry<'a>>, now: Time) {
        let mut fingerprints: Vec<_> = entries.map(self.fingerprints()).collect();
        // Copies within one request count once.
        fingerprints.sort_unstable();
        fingerprints.dedup();
        let mut state = self.state.lock();
        let mut is_looping = false;
        for fingerprint in fingerprints {
            let repeats = state.add_repeat(fingerprint);
            if repeats == MAX_REPEATS {
                self.suspected[signal as usize].inc();
            }
            is_looping |= repeats >= MAX_REPEATS;
        }
        if is_looping {
            state.looping_until[signal as usize] = now + SIGN_LIFETIME;
            drop(state);
            if self.log_throttles[signal as usize].allows(now) {
                tracing::error!(
                    "the same {signal} have arrived {MAX_REPEATS} times, so evalcol's exports probably lead \
                     back to it; give the Collector a second receiver for what evalcol sends, in \
                     pipelines that do not export to evalcol"
                );
            }
        }
    }

    /// A hash function for entries. They must all stay allocated while it is in use.
    fn fingerprints(&self) -> impl FnMut(RequestEntry<'_>) -> u64 {
        let mut shared = cached_by_address(|bytes| self.hasher.hash_one(bytes));
        move |entry| self.hasher.hash_one((shared(entry.resource), shared(entry.scope), entry.item))
    }
}

/// Caches `read` by the address of its argument, because many items may share one resource or scope.
fn cached_by_address<T: Copy>(read: impl Fn(&[u8]) -> T) -> impl FnMut(&[u8]) -> T {
    let mut known = HashMap::default();
    move |bytes| *known.entry((bytes.as_ptr().addr(), bytes.len())).or_insert_with(|| read(bytes))
}

fn without(
    request: Request,
    count: &IntCounter,
    is_dropped: impl FnMut(RequestEntry<'_>) -> bool,
) -> Request {
    let Some(rest) = request.without(is_dropped) else { return request };
    count.inc_by((request.items() - rest.items()) as u64);
    rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::otlp::json;
    use crate::testing::{SpanBuilder, request, span};

    fn from_json(signal: Signal, text: &str) -> Request {
        Request::decode(signal, json::to_wire(signal, text.as_bytes()).unwrap().into()).unwrap()
    }

    fn log(scope: &str, time: u64) -> Request {
        let record = format!(
            r#"{{"observedTimeUnixNano": {time}, "eventName": "gen_ai.choice", "traceId": "{:032x}"}}"#,
            1
        );
        let logs = format!(r#"{{"scope": {{{scope}}}, "logRecords": [{record}]}}"#);
        from_json(Signal::Logs, &format!(r#"{{"resourceLogs": [{{"scopeLogs": [{logs}]}}]}}"#))
    }

    fn metric(time: u64) -> Request {
        let sum =
            format!(r#"{{"sum": {{"dataPoints": [{{"timeUnixNano": {time}, "asInt": 1}}]}}}}"#);
        let resource = format!(r#"{{"scopeMetrics": [{{"metrics": [{sum}]}}]}}"#);
        from_json(Signal::Metrics, &format!(r#"{{"resourceMetrics": [{resource}]}}"#))
    }

    fn scored_root() -> SpanBuilder {
        span(1, 0).attribute(score::FAILED, false)
    }

    /// A detector that has seen a case with this root.
    fn after(root: SpanBuilder) -> LoopDetector {
        let loops = LoopDetector::new(&Telemetry::default());
        loops.note_root(&root.build());
        loops
    }

    /// How many of `times` copies of `sent` are passed on, one a second.
    fn passed(loops: &LoopDetector, sent: &Request, times: u64) -> usize {
        let send = |second| {
            let now = Time(0) + Duration::from_secs(second);
            let taken = loops.drop_looped(sent.clone(), now);
            match taken.signal() {
                Signal::Traces => loops.note_unscored(&Vec::from_iter(taken.spans()), now),
                _ => loops.note_request(&taken, now),
            }
            taken.items()
        };
        (0..times).map(send).sum()
    }

    #[test]
    fn a_sender_that_repeats_itself_is_reported_and_loses_nothing() {
        for sent in [log("", 1), metric(1), request([span(1, 0)])] {
            let loops = after(span(1, 0));
            let suspected = &loops.suspected[sent.signal() as usize];
            assert_eq!((passed(&loops, &sent, 4), suspected.get()), (4, 0));
            assert_eq!((passed(&loops, &sent, 300), suspected.get()), (300, 1));
        }
    }

    #[test]
    fn scores_that_come_back_break_the_loop_of_every_signal() {
        let loops = after(span(1, 0));
        let scored = [scored_root(), span(2, 1)];
        assert_eq!(passed(&loops, &request(scored.clone()), 20), 2 * 5);
        assert_eq!([log("", 1), metric(1)].map(|sent| passed(&loops, &sent, 20)), [5, 5]);
        assert_eq!(Vec::from_iter(loops.dropped.iter().map(IntCounter::get)), [2 * 15, 15, 15]);

        let new = [span(3, 1), span(2, 1).service("other"), span(2, 1).name("changed")];
        let mixed = request(scored.into_iter().chain(new.clone()));
        assert_eq!(loops.drop_looped(mixed, Time(1)).body(), request(new).body());
    }

    #[test]
    fn what_has_no_time_is_neither_reported_nor_dropped_even_in_a_loop() {
        let loops = after(span(1, 0));
        assert_eq!(passed(&loops, &request([scored_root()]), 20), 5);
        assert_eq!([log("", 0), metric(0)].map(|sent| passed(&loops, &sent, 20)), [20, 20]);
        assert_eq!(Vec::from_iter(loops.suspected.iter().map(IntCounter::get)), [1, 0, 0]);
    }

    #[test]
    fn an_earlier_hop_that_retries_scored_spans_proves_nothing() {
        let loops = after(scored_root());
        let sent = [request([scored_root()]), log("", 1), metric(1)];
        assert_eq!(sent.map(|sent| passed(&loops, &sent, 20)), [20; 3]);
    }

    #[test]
    fn events_that_come_back_break_the_loop_of_logs_alone() {
        let loops = after(span(1, 0));
        let (key, process) = (feedback::PROCESS, feedback::this_process());
        let own = format!(
            r#""attributes": [{{"key": "{key}", "value": {{"stringValue": "{process}"}}}}]"#
        );
        let sent = [log(&own, 1), log("", 1), metric(1), request([span(1, 0)])];
        assert_eq!(sent.map(|sent| passed(&loops, &sent, 20)), [0, 5, 20, 20]);
    }

    #[test]
    fn a_loop_that_was_mended_is_forgotten() {
        let loops = after(span(1, 0));
        assert_eq!(passed(&loops, &request([scored_root()]), 20), 5);
        let later = Time(0) + 2 * SIGN_LIFETIME;
        (0..MAX_REPEATS).for_each(|_| loops.note_request(&metric(1), later));
        assert_eq!(loops.drop_looped(metric(1), later).items(), 1);
    }

    #[test]
    fn what_items_share_is_read_once() {
        let (bytes, reads) = ([1, 2, 3], std::cell::Cell::new(0));
        let mut sum = cached_by_address(|bytes| {
            reads.update(|reads| reads + 1);
            bytes.iter().sum::<u8>()
        });
        let sums = [&bytes[..], &bytes[..2], &bytes[..], &bytes[1..]].map(&mut sum);
        assert_eq!((sums, reads.get()), ([6, 3, 6, 5], 3));
    }

    #[test]
    fn a_looping_log_stops_being_evidence() {
        let (loops, sent) = (LoopDetector::new(&Telemetry::default()), log("", 1));
        assert_eq!((passed(&loops, &sent, 4), loops.evidence(&sent).len()), (4, 1));
        assert_eq!((passed(&loops, &sent, 1), loops.evidence(&sent).len()), (1, 0));
    }

    #[test]
    fn copies_within_a_request_and_refused_requests_are_not_repeats() {
        let loops = after(span(1, 0));
        let copies = request(vec![scored_root(); 10]);
        for _refused in 0..10 {
            assert_eq!(loops.drop_looped(copies.clone(), Time(1)).items(), 10);
        }
        assert_eq!(passed(&loops, &copies, 5), 50);
    }

    #[test]
    fn what_is_remembered_is_bounded() {
        let mut state = LoopState::new();
        for fingerprint in 1..=3 * GENERATION as u64 {
            state.add_repeat(fingerprint);
            if fingerprint % 20_000 == 0 {
                state.add_repeat(0);
            }
        }
        assert_eq!((state.repeats(0), state.repeats(1)), (4, 0));
        assert!(state.counts.len() <= 2 * GENERATION);
    }
}
