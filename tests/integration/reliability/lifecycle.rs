//! Starting, stopping and reloading.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, thread};

use tempfile::TempDir;

use super::*;
use crate::support::Evalcol;

#[test]
fn sigterm_receives_while_traces_are_open_and_forwards_the_rest_unscored() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let config = config(&sink, "assembler: {quiet: 4m}\nshutdown_timeout: 10m");
    let mut evalcol = Evalcol::start(directory.path(), &config);
    assert_eq!(evalcol.export(&request([leaf(1), leaf(2)])), 200);
    wait_until("readiness", || evalcol.get("/readyz").0 == 200);
    evalcol.signal("TERM");
    wait_until("unreadiness", || evalcol.get("/readyz").1.contains("shutting down"));
    assert_eq!(evalcol.export(&request([root(1)])), 200);
    // The second signal skips every wait, that for the sink too.
    evalcol.stop();
    let next = Evalcol::start(directory.path(), &config);
    assert_eq!(next.logged("waiting_spans="), "3");
    assert_delivered(&sink, &[leaf(1), leaf(2), root(1)]);
    assert_eq!(verdict(&sink, 1, "safe"), None);
}

#[test]
fn sigterm_scores_what_is_whole_and_delivers_everything_before_the_exit() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let config = config(&sink, "assembler: {quiet: 200ms, recovery: 0s}\nshutdown_timeout: 10m");
    let mut first = Evalcol::start(directory.path(), &config);
    let sent = [leaf(1), root(1), leaf(2)];
    assert_eq!(first.export(&request(sent.clone())), 200);
    first.stop();
    assert_eq!(sink.spans().len(), sent.len(), "all is delivered before the exit");
    assert_eq!(verdict(&sink, 1, "safe").unwrap(), "fail");

    let second = Evalcol::start(directory.path(), &config);
    assert_eq!(second.export(&request([root(2), root(3)])), 200);
    assert_eq!([2, 3].map(|trace| verdict(&sink, trace, "safe").unwrap()), ["fail", "pass"]);
    assert_eq!(second.metric("evalcol_spans_replayed_total", ""), 0);
}

#[test]
fn after_a_clean_restart_a_root_waits_for_the_leaves_that_found_the_port_closed() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let start = |recovery| {
        let assembler = format!("assembler: {{quiet: 1ms, recovery: {recovery}}}");
        Evalcol::start(directory.path(), &config(&sink, &assembler))
    };
    let mut first = start("20m");
    assert_eq!(first.export(&request([root(1)])), 200);
    assert_eq!(verdict(&sink, 1, "safe").unwrap(), "pass", "a first start does not wait");
    first.stop();

    let second = start("20m");
    assert_eq!(second.export(&request([root(2)])), 200);
    thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(second.export(&request([leaf(2)])), 200);
    drop(second);
    let _recovered = start("0s");
    assert_eq!(verdict(&sink, 2, "safe").unwrap(), "fail");
}

#[test]
fn sigterm_with_the_sink_down_leaves_the_rest_to_the_next_start() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::down());
    let config = config(&sink, "assembler: {quiet: 1ms}\nshutdown_timeout: 300ms");
    let mut first = Evalcol::start(directory.path(), &config);
    let sent = [leaf(1), root(1), leaf(2)];
    assert_eq!(first.export(&request(sent.clone())), 200);
    wait_until("a verdict", || first.metric("evalcol_evaluations_total", "") == 1);
    first.stop();
    first.logged("stays in the journal");
    sink.fail(0);
    let _second = Evalcol::start(directory.path(), &config);
    assert_delivered(&sink, &sent);
    assert_eq!(verdict(&sink, 1, "safe").unwrap(), "fail");
}

#[test]
fn sighup_under_load_loses_no_span_and_resets_no_counter() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let first = config(&sink, "assembler: {quiet: 1ms}");
    let evalcol = Evalcol::start(directory.path(), &first);
    let evaluations = |name| evalcol.metric("evalcol_evaluations_total", name);
    let is_done = AtomicBool::new(false);
    let reload = |config: String, result, count| {
        fs::write(directory.path().join("config.yaml"), config).unwrap();
        evalcol.signal("HUP");
        wait_until(result, || evalcol.metric("evalcol_config_reloads_total", result) == count);
    };
    let sent: Vec<Span> = thread::scope(|scope| {
        let load = scope.spawn(|| {
            let traces = (1..20_000).take_while(|_| !is_done.load(SeqCst));
            let traces = traces.map(|trace| [leaf(trace), root(trace)]);
            traces
                .inspect(|spans| assert_eq!(evalcol.export(&request(spans.clone())), 200))
                .flatten()
                .collect()
        });
        wait_until("scores", || evaluations("\"safe\"") > 5);
        reload(first.replace("safe}}]", "safe}}, {MaxDuration: 1s}]"), "applied", 1);
        wait_until("the new evaluator", || evaluations("MaxDuration") > 5);
        reload(first.replace("NoMatchingSpan", "NoMatchingSpam"), "rejected", 1);
        evalcol.logged("NoMatchingSpam");
        assert_eq!(evalcol.metric("evalcol_config_last_reload_successful", ""), 0);
        let before = evaluations("MaxDuration");
        wait_until("the old config to run on", || evaluations("MaxDuration") > before + 5);
        is_done.store(true, SeqCst);
        load.join().unwrap()
    });
    assert_delivered(&sink, &sent);
    assert_eq!(evaluations("\"safe\""), sent.len() / 2);
    assert_eq!(evalcol.metric("evalcol_spans_received_total", ""), sent.len());
    assert!(sink.spans().values().all(|copies| copies.len() == 1));
}

#[test]
fn storage_that_is_in_use_or_cannot_be_written_stops_the_start() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let first = Evalcol::start(directory.path(), &config(&sink, "assembler: {quiet: 1ms}"));
    first.receiver();
    for (storage, message) in [
        ("{}", "is in use by another evalcol process"),
        ("{directory: config.yaml/below}", "storage: cannot use config.yaml/below"),
    ] {
        let mut second = Evalcol::start(directory.path(), &format!("storage: {storage}"));
        assert_eq!(second.exit(), Some(2));
        second.logged(message);
    }
    assert_eq!(first.export(&request([root(1)])), 200);
    assert_eq!(verdict(&sink, 1, "safe").unwrap(), "pass");
}
