//! Outages and full disks: what is queued, what is refused, and how it ends.

use std::thread::sleep;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::support::Evalcol;

const MIB: usize = 1 << 20;

/// Sends `make(1)`, `make(2)` and so on until one is refused, and returns the accepted spans.
/// Each is sent once the assembler has released the one before.
fn fill(evalcol: &Evalcol, make: impl Fn(u64) -> Span) -> Vec<Span> {
    let is_accepted = |span: &Span| {
        let released = || {
            evalcol.metric("evalcol_cases_total", "")
                + evalcol.metric("evalcol_spans_unscored_total", "")
        };
        wait_until("spans to be released", || {
            released() == evalcol.metric("evalcol_spans_received_total", "")
        });
        let status = evalcol.export(&request([span.clone()]));
        assert!([200, 503].contains(&status), "{status}");
        status == 200
    };
    let taken: Vec<_> = (1..500).map(make).take_while(is_accepted).collect();
    assert!(taken.len() < 499, "nothing was refused");
    taken
}

fn assert_unready(evalcol: &Evalcol, cause: &str) {
    let (status, page) = evalcol.get("/readyz");
    assert!(status == 503 && page.contains(cause), "{page}");
    assert_eq!(evalcol.get("/healthz").0, 200);
}

#[test]
fn an_outage_queues_on_disk_then_applies_backpressure_and_delays_no_other_exporter() {
    let (directory, dead, alive, scores) =
        (TempDir::new().unwrap(), Sink::down(), Sink::start(), Sink::down());
    let config = format!(
        "{EVALUATORS}\nassembler: {{quiet: 1ms, recovery: 0s}}\nlimits: {{memory_mib: 64}}\nstorage: {{max_size_mib: 40}}\n\
         exporters: {{otlp_http/dead: {{{}}}, otlp_http/alive: {{{}}}, otlp_http/scores: {{{}, signals: [], score_events: all}}}}",
        dead.keys(),
        alive.keys(),
        scores.keys()
    );
    let evalcol = Evalcol::start(directory.path(), &config);
    let mut sent = fill(&evalcol, |trace| span(trace, ROOT, "answer", MIB));
    assert!(
        (32..40).contains(&sent.len()),
        "more than memory holds, less than the disk: {}",
        sent.len()
    );
    assert_unready(&evalcol, "storage.max_size_mib");
    assert_delivered(&alive, &sent);
    assert!(evalcol.metric("evalcol_scores_shed_total", "otlp_http/scores") > 0);

    dead.fail(0);
    wait_until("readiness", || evalcol.get("/readyz").0 == 200);
    assert_eq!(evalcol.export(&request([root(1000)])), 200);
    sent.push(root(1000));
    assert_delivered(&dead, &sent);
    assert_eq!(verdict(&dead, 30, "safe").unwrap(), "pass");
    assert!(evalcol.metric("evalcol_spans_replayed_total", "") > 20);
    assert_eq!(evalcol.metric("evalcol_spans_dropped_total", ""), 0);
}

/// No file may pass 1 MiB (or 2, where the shell's blocks are of 1 KiB), so writes fail midway as on a full disk.
#[test]
fn a_full_disk_refuses_senders_and_loses_nothing() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::down());
    let config = config(&sink, "assembler: {quiet: 1ms, recovery: 0s}");
    let start = || Evalcol::start_after("trap '' XFSZ; ulimit -f 2048", directory.path(), &config);
    let full = start();
    let mut sent = fill(&full, |trace| span(trace, ROOT, "answer", 150_000));
    assert_unready(&full, "cannot be written");
    assert!(full.metric("evalcol_journal_errors_total", "") > 0);
    full.logged("cannot write the journal");
    drop(full);

    let evalcol = start();
    sent.extend(fill(&evalcol, |trace| span(100 + trace, ROOT, "answer", 150_000)));
    sink.fail(0);
    sent.push(span(1000, ROOT, "answer", 150_000));
    wait_until("free space", || evalcol.export(&request(sent.last().cloned())) == 200);
    assert_delivered(&sink, &sent);
    assert_eq!(
        (evalcol.get("/readyz").0, evalcol.metric("evalcol_journal_damaged_total", "")),
        (200, 0)
    );
}

#[test]
fn leaves_that_were_refused_are_in_the_verdict_of_a_root_that_was_taken() {
    for (limit, queued_mib, large) in [
        ("limits: {memory_mib: 64}\nstorage: none", 15, 13 * MIB + MIB / 2),
        ("storage: {max_size_mib: 16}", 12, 3 * MIB),
    ] {
        let (directory, sink) = (TempDir::new().unwrap(), Sink::down());
        let config = config(&sink, &format!("assembler: {{quiet: 1ms, recovery: 3s}}\n{limit}"));
        let evalcol = Evalcol::start(directory.path(), &config);
        // Spans with no trace id are never open, so they only queue.
        for id in 1..=queued_mib {
            assert_eq!(evalcol.export(&request([span(0, id, "filler", MIB)])), 200, "{limit}");
        }
        let leaves = request([leaf(1), span(0, 99, "filler", large)]);
        assert_eq!(evalcol.export(&leaves), 503, "{limit}");
        wait_until("the root", || evalcol.export(&request([root(1)])) == 200);
        for _ in 0..3 {
            sleep(Duration::from_millis(100));
            assert_eq!(evalcol.export(&leaves), 503, "{limit}");
        }
        sink.fail(0);
        wait_until("free space", || evalcol.export(&leaves) == 200);
        assert_eq!(verdict(&sink, 1, "safe").as_deref(), Some("fail"), "{limit}");
    }
}

#[test]
fn rootless_traces_never_keep_out_a_large_request() {
    for (limit, each, large) in [
        ("limits: {memory_mib: 64}", MIB, 13 * MIB),
        ("storage: {max_size_mib: 32}", MIB, 20 * MIB),
    ] {
        let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
        let evalcol = Evalcol::start(
            directory.path(),
            &config(&sink, &format!("assembler: {{quiet: 1m}}\n{limit}")),
        );
        let send = |span| {
            let body = request([span]);
            wait_until("free space", || evalcol.export(&body) == 200);
        };
        (1..=17).for_each(|trace| send(span(trace, 2, "search", each)));
        send(span(100, 2, "search", large));
        assert!(evalcol.metric("evalcol_receiver_requests_total", "busy") > 0, "{limit}");
    }
}
