//! Notices traffic that evalcol exported and is being sent again, and ends its circulation.
//!
//! Traffic carries no hop count, and evalcol may not add one. So it counts the laps of identical
//! spans, log records and metrics. Laps alone are only reported, since a sender may repeat itself.
//! They are cut short once scores have come round too, which proves the loop.
//!
//! Invariant: nothing is dropped but this process's own events, and copies of what was acknowledged [`LAPS`] times.
//! Invariant: a span is looked at only if it left outside any case, or while spans are going round.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use prometheus::IntCounter;
use strum::VariantArray;

use crate::case::{self, feedback};
use crate::clock::Time;
use crate::otlp::{Attributes, Entry, LogRecord, Request, SPAN_ATTRIBUTES, Signal, Span};
use crate::score;
use crate::telemetry::{Telemetry, Throttle};

/// More than a sender's retries usually come to.
const LAPS: u8 = 5;
/// How many items are remembered at least; twice as many at most, in about 1 MiB.
const GENERATION: usize = 28_000;
/// A signal is going round for this long after an item of it last made its laps.
const GOING_ROUND: Duration = Duration::from_secs(600);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Loops {
    hasher: foldhash::quality::RandomState,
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
    is_proven: bool,
    /// By [`Signal`].
    going_round_until: [Time; 3],
}

impl State {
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
        let signal = request.signal();
        if signal == Signal::Logs {
            request = without(request, &self.own_events, |entry| feedback::is_own(entry.scope));
        }
        let mut state = self.state.lock();
        state.is_proven |= self.own_events.get() > 0;
        if !(state.is_proven && now < state.going_round_until[signal as usize]) {
            return request;
        }
        drop(state);
        without(request, &self.dropped[signal as usize], |entry| self.has_made_laps(entry))
    }

    /// Copies of the logs in `request` that carry message content. One that is going round is left
    /// out, or its trace would never fall quiet.
    pub(super) fn evidence(&self, request: &Request) -> Vec<LogRecord> {
        if request.signal() != Signal::Logs {
            return Vec::new();
        }
        let evidence = request.entries().filter(|entry| case::is_evidence(&LogRecord(entry.item)));
        let fresh = evidence.filter(|&entry| !self.has_made_laps(entry));
        fresh.map(|entry| LogRecord(entry.item).detached()).collect()
    }

    fn has_made_laps(&self, entry: Entry<'_>) -> bool {
        let fingerprint = self.fingerprint(entry);
        self.state.lock().laps(fingerprint) >= LAPS
    }

    /// Counts a lap for the logs or metrics of a request that was taken.
    pub(super) fn note_request(&self, request: &Request, now: Time) {
        self.note(request.signal(), request.entries(), now);
    }

    /// Counts a lap for spans that leave outside any case, as each does that has been here before.
    pub(super) fn note_strays(&self, strays: &[Span], now: Time) {
        self.note(Signal::Traces, strays.iter().map(Entry::of), now);
    }

    fn note<'a>(&self, signal: Signal, entries: impl Iterator<Item = Entry<'a>>, now: Time) {
        let mut items: Vec<_> = entries.map(|it| (self.fingerprint(it), it.item)).collect();
        // Copies that travel together make one lap.
        items.sort_unstable_by_key(|&(fingerprint, _)| fingerprint);
        items.dedup_by_key(|&mut (fingerprint, _)| fingerprint);
        let mut state = self.state.lock();
        let mut is_going_round = false;
        for (fingerprint, item) in items {
            let laps = state.add_lap(fingerprint);
            if laps == LAPS {
                self.suspected[signal as usize].inc();
                state.is_proven = state.is_proven || holds_scores(signal, item);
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

    fn fingerprint(&self, entry: Entry<'_>) -> u64 {
        self.hasher.hash_one((entry.resource, entry.scope, entry.item))
    }
}

fn holds_scores(signal: Signal, item: &[u8]) -> bool {
    match signal {
        Signal::Traces => Attributes::new(item, SPAN_ATTRIBUTES).get(score::FAILED).is_some(),
        Signal::Logs => feedback::is_score(LogRecord(item)),
        Signal::Metrics => false,
    }
}

fn without(request: Request, count: &IntCounter, is_out: impl Fn(Entry<'_>) -> bool) -> Request {
    let Some(rest) = request.without(is_out) else { return request };
    count.inc_by((request.items() - rest.items()) as u64);
    rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{evidence, request, span};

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
        for sent in [evidence(1, "again"), request([span(1, 0)])] {
            let loops = Loops::new(&Telemetry::default());
            let suspected = &loops.suspected[sent.signal() as usize];
            assert_eq!((passed(&loops, &sent, 4), suspected.get()), (4, 0));
            assert_eq!((passed(&loops, &sent, 300), suspected.get()), (300, 1));
        }
    }

    #[test]
    fn scores_that_go_round_end_the_laps_of_every_signal() {
        let loops = Loops::new(&Telemetry::default());
        let scored = [span(1, 0).attribute(score::FAILED, false), span(2, 1)];
        assert_eq!(passed(&loops, &request(scored.clone()), 20), 2 * 5);
        assert_eq!(passed(&loops, &evidence(1, "again"), 20), 5);
        assert_eq!(Vec::from_iter(loops.dropped.iter().map(IntCounter::get)), [2 * 15, 15, 0]);

        let new = [span(3, 1), span(2, 1).service("other"), span(2, 1).name("changed")];
        let mixed = request(scored.into_iter().chain(new.clone()));
        assert_eq!(loops.screen(mixed, Time(1)).body(), request(new).body());
    }

    #[test]
    fn a_log_that_goes_round_stops_being_evidence() {
        let (loops, sent) = (Loops::new(&Telemetry::default()), evidence(1, "again"));
        assert_eq!((passed(&loops, &sent, 4), loops.evidence(&sent).len()), (4, 1));
        assert_eq!((passed(&loops, &sent, 1), loops.evidence(&sent).len()), (1, 0));
    }

    #[test]
    fn copies_within_a_request_and_refused_requests_are_no_laps() {
        let loops = Loops::new(&Telemetry::default());
        let copies = request(vec![span(1, 0).attribute(score::FAILED, true); 10]);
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
