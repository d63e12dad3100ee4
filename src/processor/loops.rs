//! Notices traffic that evalcol exported and is being sent again, and ends its circulation.
//!
//! Traffic carries no hop count, and evalcol may not add one. So it counts the laps of identical
//! spans, log records and metrics. Laps alone are only reported, since a sender may repeat itself.
//! They are cut short while this process's own scores come round too, which proves the loop.
//!
//! Invariant: nothing is dropped but this process's own events, and copies of what was acknowledged [`LAPS`] times.
//! Invariant: a log record or a metric without a time makes no laps, since it cannot be told from its like.
//! Invariant: a span is hashed only if it left outside any case, or while spans are going round.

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
use crate::otlp::{Entry, LogRecord, Request, Signal, Span};
use crate::telemetry::{Telemetry, Throttle};
use crate::util::clock::Time;

/// More than a sender's retries usually come to.
const LAPS: u8 = 5;
/// How many items are remembered at least; twice as many at most, in about 1 MiB.
const GENERATION: usize = 28_000;
/// Most roots that are remembered as they came. One that comes back is enough.
const ROOTS: usize = 1 << 14;
/// How long a sign of a loop holds.
const GOING_ROUND: Duration = Duration::from_secs(600);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Loops {
    hasher: RandomState,
    /// For a recent root, a hash of its ids with its length in the low 16 bits.
    roots: Box<[AtomicU64]>,
    state: Mutex<State>,
    /// These three are by [`Signal`].
    suspected: Vec<IntCounter>,
    dropped: Vec<IntCounter>,
    logs: [Throttle; 3],
    own_events: IntCounter,
}

#[derive(Default)]
struct State {
    /// By fingerprint, in how many requests an item came.
    young: HashMap<u64, u8>,
    old: HashMap<u64, u8>,
    /// These two are set by this process's scores that come back: on a root, and as an event.
    roots_return_until: Time,
    events_return_until: Time,
    /// By [`Signal`].
    going_round_until: [Time; 3],
}

impl State {
    /// Whether a loop is proven, and items of `signal` are going round. Events speak for logs alone.
    fn may_drop(&self, signal: Signal, now: Time) -> bool {
        let goes_round = |signal: Signal| now < self.going_round_until[signal as usize];
        goes_round(signal)
            && ((now < self.roots_return_until && goes_round(Signal::Traces))
                || (now < self.events_return_until && signal == Signal::Logs))
    }

    fn laps(&self, fingerprint: u64) -> u8 {
        self.young.get(&fingerprint).or_else(|| self.old.get(&fingerprint)).map_or(0, |laps| *laps)
    }

    fn add_lap(&mut self, fingerprint: u64) -> u8 {
        if self.young.len() >= GENERATION {
            std::mem::swap(&mut self.young, &mut self.old);
            self.young.clear();
        }
        let earlier = || self.old.get(&fingerprint).map_or(0, |laps| *laps);
        let laps = self.young.entry(fingerprint).or_insert_with(earlier);
        *laps = laps.saturating_add(1);
        *laps
    }
}

impl Loops {
    pub(super) fn new(telemetry: &Telemetry) -> Self {
        let by_signal = |name, help| {
            let counters = telemetry.counters(name, help, &["signal"]);
            let of = |signal| counters.with_label_values(&[<&str>::from(signal)]);
            Signal::VARIANTS.iter().map(of).collect()
        };
        Self {
            hasher: <_>::default(),
            roots: (0..ROOTS).map(|_| AtomicU64::new(0)).collect(),
            state: Mutex::default(),
            suspected: by_signal(
                "evalcol_loop_suspected_total",
                "Spans, log records and metrics that keep coming back.",
            ),
            dropped: by_signal(
                "evalcol_loop_dropped_total",
                "Copies that were not passed on again, to end a loop.",
            ),
            logs: [const { Throttle::new(LOG_INTERVAL) }; 3],
            own_events: telemetry.counter(
                "evalcol_score_events_returned_total",
                "Score events of this process that came back, and were not passed on again.",
            ),
        }
    }

    /// `request` without this process's own events, and without what has made its laps in a proven loop.
    pub(super) fn screen(&self, mut request: Request, now: Time) -> Request {
        let (signal, items) = (request.signal(), request.items());
        if signal == Signal::Logs {
            let mut is_own = once_each(feedback::is_own);
            request = without(request, &self.own_events, |entry| is_own(entry.scope));
        }
        let mut state = self.state.lock();
        if request.items() < items {
            state.events_return_until = now + GOING_ROUND;
        }
        if !state.may_drop(signal, now) {
            return request;
        }
        drop(state);
        without(request, &self.dropped[signal as usize], self.has_made_laps())
    }

    /// Copies of the logs in `request` that carry message content. One that is going round is left
    /// out, or its trace would never fall quiet.
    pub(super) fn evidence(&self, request: &Request) -> Vec<LogRecord> {
        if request.signal() != Signal::Logs {
            return Vec::new();
        }
        let evidence = request.entries().filter(|entry| case::is_evidence(&LogRecord(entry.item)));
        let mut has_made_laps = self.has_made_laps();
        let fresh = evidence.filter(|&entry| !has_made_laps(entry));
        fresh.map(|entry| LogRecord(entry.item).detached()).collect()
    }

    /// The test for the entries of one request.
    fn has_made_laps(&self) -> impl FnMut(Entry<'_>) -> bool {
        let mut fingerprint = self.fingerprints();
        move |entry| {
            let fingerprint = fingerprint(entry);
            self.state.lock().laps(fingerprint) >= LAPS
        }
    }

    /// Counts a lap for the logs or metrics of a request that was taken.
    pub(super) fn note_request(&self, request: &Request, now: Time) {
        let signal = request.signal();
        self.note(signal, request.entries().filter(|entry| entry.has_time(signal)), now);
    }

    /// Remembers the root of a case as it came, before any score of this process is on it.
    pub(super) fn note_root(&self, root: &Span) {
        let (slot, mark) = self.place_of(root);
        slot.store(mark, Relaxed);
    }

    /// Counts a lap for spans that leave outside any case, as each does that has been here before.
    pub(super) fn note_strays(&self, strays: &[Span], now: Time) {
        if strays.iter().any(|span| self.was_scored_here(span)) {
            self.state.lock().roots_return_until = now + GOING_ROUND;
        }
        self.note(Signal::Traces, strays.iter().map(Entry::of), now);
    }

    /// Whether `span` is a recent root that has scores and has changed. An earlier hop's retry has not.
    fn was_scored_here(&self, span: &Span) -> bool {
        span.has_eval_attributes() && span.has_attribute(score::FAILED) && {
            let (slot, mark) = self.place_of(span);
            matches!(slot.load(Relaxed) ^ mark, 1..=0xffff)
        }
    }

    fn place_of(&self, root: &Span) -> (&AtomicU64, u64) {
        let ids = self.hasher.hash_one((root.trace_id().number(), root.id().number()));
        (&self.roots[ids as usize % ROOTS], ids & !0xffff | root.bytes().len() as u64 & 0xffff)
    }

    fn note<'a>(&self, signal: Signal, entries: impl Iterator<Item = Entry<'a>>, now: Time) {
        let mut fingerprints: Vec<_> = entries.map(self.fingerprints()).collect();
        // Copies that travel together make one lap.
        fingerprints.sort_unstable();
        fingerprints.dedup();
        let mut state = self.state.lock();
        let mut is_going_round = false;
        for fingerprint in fingerprints {
            let laps = state.add_lap(fingerprint);
            if laps == LAPS {
                self.suspected[signal as usize].inc();
            }
            is_going_round |= laps >= LAPS;
        }
        if is_going_round {
            state.going_round_until[signal as usize] = now + GOING_ROUND;
            drop(state);
            if self.logs[signal as usize].allows(now) {
                tracing::error!(
                    "the same {signal} have arrived {LAPS} times, so evalcol's exports probably lead \
                     back to it; give the Collector a second receiver for what evalcol sends, in \
                     pipelines that do not export to evalcol"
                );
            }
        }
    }

    /// Hashes entries that are all alive together.
    fn fingerprints(&self) -> impl FnMut(Entry<'_>) -> u64 {
        let mut shared = once_each(|bytes| self.hasher.hash_one(bytes));
        move |entry| self.hasher.hash_one((shared(entry.resource), shared(entry.scope), entry.item))
    }
}

/// Spares `read` a resource or scope that it has seen at the same address, since any number of items may share one.
fn once_each<T: Copy>(read: impl Fn(&[u8]) -> T) -> impl FnMut(&[u8]) -> T {
    let mut known = HashMap::default();
    move |bytes| *known.entry((bytes.as_ptr().addr(), bytes.len())).or_insert_with(|| read(bytes))
}

fn without(request: Request, count: &IntCounter, is_out: impl FnMut(Entry<'_>) -> bool) -> Request {
    let Some(rest) = request.without(is_out) else { return request };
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

    /// After a case with this root has left.
    fn after(root: SpanBuilder) -> Loops {
        let loops = Loops::new(&Telemetry::default());
        loops.note_root(&root.build());
        loops
    }

    /// How many of `times` copies of `sent` are passed on, one a second.
    fn passed(loops: &Loops, sent: &Request, times: u64) -> usize {
        let lap = |second| {
            let now = Time(0) + Duration::from_secs(second);
            let taken = loops.screen(sent.clone(), now);
            match taken.signal() {
                Signal::Traces => loops.note_strays(&Vec::from_iter(taken.spans()), now),
                _ => loops.note_request(&taken, now),
            }
            taken.items()
        };
        (0..times).map(lap).sum()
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
    fn scores_that_go_round_end_the_laps_of_every_signal() {
        let loops = after(span(1, 0));
        let scored = [scored_root(), span(2, 1)];
        assert_eq!(passed(&loops, &request(scored.clone()), 20), 2 * 5);
        assert_eq!([log("", 1), metric(1)].map(|sent| passed(&loops, &sent, 20)), [5, 5]);
        assert_eq!(Vec::from_iter(loops.dropped.iter().map(IntCounter::get)), [2 * 15, 15, 15]);

        let new = [span(3, 1), span(2, 1).service("other"), span(2, 1).name("changed")];
        let mixed = request(scored.into_iter().chain(new.clone()));
        assert_eq!(loops.screen(mixed, Time(1)).body(), request(new).body());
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
    fn events_that_come_back_end_the_laps_of_logs_alone() {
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
        let later = Time(0) + 2 * GOING_ROUND;
        (0..LAPS).for_each(|_| loops.note_request(&metric(1), later));
        assert_eq!(loops.screen(metric(1), later).items(), 1);
    }

    #[test]
    fn what_items_share_is_read_once() {
        let (bytes, reads) = ([1, 2, 3], std::cell::Cell::new(0));
        let mut sum = once_each(|bytes| {
            reads.update(|reads| reads + 1);
            bytes.iter().sum::<u8>()
        });
        let sums = [&bytes[..], &bytes[..2], &bytes[..], &bytes[1..]].map(&mut sum);
        assert_eq!((sums, reads.get()), ([6, 3, 6, 5], 3));
    }

    #[test]
    fn a_log_that_goes_round_stops_being_evidence() {
        let (loops, sent) = (Loops::new(&Telemetry::default()), log("", 1));
        assert_eq!((passed(&loops, &sent, 4), loops.evidence(&sent).len()), (4, 1));
        assert_eq!((passed(&loops, &sent, 1), loops.evidence(&sent).len()), (1, 0));
    }

    #[test]
    fn copies_within_a_request_and_refused_requests_are_no_laps() {
        let loops = after(span(1, 0));
        let copies = request(vec![scored_root(); 10]);
        for _refused in 0..10 {
            assert_eq!(loops.screen(copies.clone(), Time(1)).items(), 10);
        }
        assert_eq!(passed(&loops, &copies, 5), 50);
    }

    #[test]
    fn what_is_remembered_is_bounded() {
        let mut state = State::default();
        for fingerprint in 1..=3 * GENERATION as u64 {
            state.add_lap(fingerprint);
            if fingerprint % 20_000 == 0 {
                state.add_lap(0);
            }
        }
        assert_eq!((state.laps(0), state.laps(1)), (4, 0));
        assert!(state.young.len() + state.old.len() <= 2 * GENERATION);
    }
}
