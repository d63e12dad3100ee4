//! `kill -9` at random moments, under load and with a sink that fails at random.
//!
//! `EVALCOL_KILLS` sets how many, and `EVALCOL_SEED` their moments.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::RwLock;
use tempfile::TempDir;

use super::*;
use crate::support::{Evalcol, http};

const SENDERS: usize = 3;
const TRACES_PER_ROUND: usize = 6;
/// One trace of each round waits this many rounds for its root, so that it outlives its segment.
const SLOW_ROUNDS: usize = 30;
/// Senders pause while so many spans are on their way, so that no trace is released early for lack of space.
const MAX_UNDELIVERED: usize = 1500;

/// What one sender sends in a round: new leaves, and the roots of earlier ones. After `rounds` only roots are left.
fn spans_of(sender: usize, round: usize, rounds: usize) -> Vec<Span> {
    let mut spans = Vec::new();
    for slot in 0..TRACES_PER_ROUND {
        let trace = |round| ((round * SENDERS + sender) * TRACES_PER_ROUND + slot + 1) as u64;
        let mut rng = Rng::with_seed(trace(round));
        for id in (2..rng.u64(3..7)).filter(|_| round < rounds) {
            let name = if rng.u8(..6) == 0 { FORBIDDEN } else { "search" };
            spans.push(span(trace(round), id, name, rng.usize(..1200)));
        }
        let began = round.checked_sub(if slot == 0 { SLOW_ROUNDS } else { 1 });
        spans.extend(began.filter(|&began| began < rounds).map(|began| root(trace(began))));
    }
    spans
}

/// Senders that retry each request until it is acknowledged.
#[derive(Default)]
struct Load {
    /// `None` from just before a kill, so that nobody connects to a port that may be another's.
    address: RwLock<Option<SocketAddr>>,
    /// How many rounds of each sender have been acknowledged, and how many have leaves.
    acknowledged: [AtomicUsize; SENDERS],
    rounds: [AtomicUsize; SENDERS],
    spans: AtomicUsize,
}

impl Load {
    fn send(&self, sender: usize, sink: &Sink) -> Vec<Span> {
        let mut sent = Vec::new();
        for round in 0.. {
            let rounds = self.rounds[sender].load(SeqCst);
            if round >= rounds.saturating_add(SLOW_ROUNDS) {
                break;
            }
            wait_until("deliveries", || {
                self.spans.load(SeqCst) < sink.spans().len() + MAX_UNDELIVERED
            });
            let spans = spans_of(sender, round, rounds);
            let body = request(spans.clone());
            wait_for("an acknowledgement", || {
                let stream =
                    self.address.read().and_then(|address| TcpStream::connect(address).ok())?;
                http(stream, "POST /v1/traces", &body).ok().filter(|(status, _)| *status == 200)
            });
            self.spans.fetch_add(spans.len(), SeqCst);
            self.acknowledged[sender].fetch_add(1, SeqCst);
            sent.extend(spans);
        }
        sent
    }

    fn progress(&self) -> [usize; SENDERS] {
        self.acknowledged.each_ref().map(|rounds| rounds.load(SeqCst))
    }

    /// Sends while `meanwhile` runs and until the rounds are over, and gives what was acknowledged.
    fn run<T>(
        &self,
        sink: &Sink,
        rounds: [usize; SENDERS],
        meanwhile: impl FnOnce() -> T,
    ) -> (Vec<Span>, T) {
        self.end_at(rounds);
        thread::scope(|scope| {
            let senders: [_; SENDERS] =
                std::array::from_fn(|sender| scope.spawn(move || self.send(sender, sink)));
            let result = meanwhile();
            (senders.into_iter().flat_map(|sender| sender.join().unwrap()).collect(), result)
        })
    }

    fn end_at(&self, rounds: [usize; SENDERS]) {
        self.rounds.iter().zip(rounds).for_each(|(limit, rounds)| limit.store(rounds, SeqCst));
    }
}

fn start(directory: &Path, sink: &Sink, recovery: &str) -> Evalcol {
    let config = format!(
        "assembler: {{quiet: 20ms, recovery: {recovery}}}\n\
         storage: {{max_size_mib: 8}}\n\
         limits: {{workers: 2}}\n\
         exporters: {{otlp_http: {{{}}}, scores: {{path: scores.jsonl}}}}\n\
         evaluators:\n\
         - NoMatchingSpan: {{query: {{name_equals: {FORBIDDEN}}}, evaluation_name: safe}}\n\
         - SpanCount: {{query: {{name_equals: search}}, min: 2}}",
        sink.keys()
    );
    Evalcol::start(directory, &config)
}

/// The different sets of scores that each span came with.
fn scores(sink: &Sink) -> Vec<BTreeSet<String>> {
    let of =
        |span: &Span| (span.attributes.len() > 1).then(|| format!("{:?}", &span.attributes[1..]));
    sink.spans().values().map(|copies| copies.iter().filter_map(of).collect()).collect()
}

/// Stops evalcol once no trace is open, and checks that exactly `sent` was delivered.
fn finish(mut evalcol: Evalcol, sink: &Sink, sent: &[Span]) {
    wait_until("traces to be released", || evalcol.metric("evalcol_open_traces", "") == 0);
    evalcol.stop();
    assert_eq!(sink.spans().len(), sent.len(), "spans were lost or invented");
    assert_delivered(sink, sent);
}

#[test]
fn every_acknowledged_span_is_delivered_with_the_undisturbed_verdict() {
    let (kills, seed) = (setting("EVALCOL_KILLS", 4), setting("EVALCOL_SEED", 1));
    let (directory, sink, load) = (TempDir::new().unwrap(), Sink::down(), Load::default());
    let (mut rng, mut reassembled, mut replayed) = (Rng::with_seed(seed), 0, 0);
    let mut restart = || {
        let evalcol = start(directory.path(), &sink, "50ms");
        let (before, address) = (load.progress(), evalcol.receiver());
        *load.address.write() = Some(address);
        // A second answer shows that the retry of the request that was cut off has been taken.
        wait_until("senders", || {
            load.progress().iter().zip(before).all(|(&now, then)| now > then + 1)
        });
        reassembled += evalcol.logged("waiting_spans=").parse::<usize>().unwrap();
        replayed += evalcol.metric("evalcol_spans_replayed_total", "");
        assert_eq!(evalcol.metric("evalcol_journal_damaged_total", ""), 0);
        evalcol
    };
    let (sent, (last, rounds)) = load.run(&sink, [usize::MAX; SENDERS], || {
        for kill in 0..kills {
            let evalcol = restart();
            if kill == 0 {
                wait_until("a backlog", || evalcol.metric("evalcol_export_retries_total", "") > 0);
            }
            sleep(Duration::from_micros(rng.u64(..200_000)));
            *load.address.write() = None;
            drop(evalcol);
            sink.fail(rng.u8(..50));
            if kill % 3 == 1 {
                let _killed_as_it_starts = start(directory.path(), &sink, "1h");
                sleep(Duration::from_micros(rng.u64(..100_000)));
            }
        }
        let last = restart();
        // Held, so that no sender passes its last round while that is being set.
        let _paused = load.address.write();
        let rounds = load.progress().map(|rounds| rounds + 3);
        load.end_at(rounds);
        (last, rounds)
    });
    sink.fail(0);
    finish(last, &sink, &sent);
    println!(
        "{kills} kills, {} spans: {replayed} replayed, {reassembled} of them assembled again",
        sent.len()
    );
    assert!(0 < reassembled && reassembled < replayed, "{reassembled} of {replayed}");

    // A case that was scored a second time would have lines with two times.
    let mut times = BTreeMap::new();
    let lines = std::fs::read_to_string(directory.path().join("scores.jsonl")).unwrap();
    for line in
        lines.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
    {
        let first = times.entry(line["trace_id"].to_string()).or_insert(line["time"].clone());
        assert_eq!(*first, line["time"], "{line}");
    }
    assert!(times.len() > TRACES_PER_ROUND);

    let (directory, steady, load) = (TempDir::new().unwrap(), Sink::start(), Load::default());
    let undisturbed = start(directory.path(), &steady, "50ms");
    *load.address.write() = Some(undisturbed.receiver());
    load.run(&steady, rounds, || ());
    finish(undisturbed, &steady, &sent);
    let (disturbed, wanted) = (scores(&sink), scores(&steady));
    disturbed.iter().zip(&wanted).for_each(|(got, want)| assert_eq!(got, want));
    let scored = wanted.iter().filter(|scores| !scores.is_empty()).count();
    assert_eq!(scored, rounds.iter().sum::<usize>() * TRACES_PER_ROUND);
}

#[test]
fn a_recorded_case_is_delivered_after_a_kill_without_being_counted_again() {
    for sync in ["interval", "always"] {
        let (directory, sink) = (TempDir::new().unwrap(), Sink::down());
        let config =
            config(&sink, &format!("assembler: {{quiet: 1ms}}\nstorage: {{sync: {sync}}}"));
        let first = Evalcol::start(directory.path(), &config);
        assert_eq!(first.export(&request([leaf(1), root(1)])), 200);
        wait_until("a verdict", || first.metric("evalcol_evaluations_total", "") == 1);
        drop(first);
        sink.fail(0);
        let second = Evalcol::start(directory.path(), &config);
        assert_eq!(verdict(&sink, 1, "safe").unwrap(), "fail");
        assert_eq!(second.metric("evalcol_spans_replayed_total", ""), 2);
        assert_eq!(second.metric("evalcol_cases_total", ""), 0);
        assert_eq!(second.metric("evalcol_evaluations_total", ""), 0);
    }
}

#[test]
fn after_a_kill_a_root_waits_for_the_leaves_that_are_being_retried() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let start = |assembler| {
        Evalcol::start(directory.path(), &config(&sink, &format!("assembler: {assembler}")))
    };
    assert_eq!(start("{quiet: 1m}").export(&request([root(1)])), 200);
    let recovering = start("{quiet: 1ms, recovery: 20m}");
    recovering.receiver();
    sleep(Duration::from_millis(200));
    assert_eq!(recovering.export(&request([leaf(1)])), 200);
    drop(recovering);
    let _recovered = start("{quiet: 1ms, recovery: 0s}");
    assert_eq!(verdict(&sink, 1, "safe").unwrap(), "fail");
}
