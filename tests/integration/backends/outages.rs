//! A backend that is down under `run`: its scores wait, and never at the cost of traffic.

use evalcol::otlp::{Signal, json};

use super::*;
use crate::support::{Evalcol, Sink, wait_until};

const MIB: usize = 1 << 20;

/// Sends a trace of about `bytes`, and waits until `sink` has it.
fn send(evalcol: &Evalcol, sink: &Sink, trace: u64, bytes: usize) {
    let line = spans([root(trace, &"x".repeat(bytes))]);
    let request = json::to_wire(Signal::Traces, line.as_bytes()).unwrap();
    wait_until("the request to be taken", || evalcol.export(&request) == 200);
    wait_until("the span to arrive", || sink.spans().len() as u64 == trace);
}

fn start(directory: &TempDir, sink: &Sink, server: &Server, journal_mib: usize) -> Evalcol {
    server.state().down = vec!["/api/public/scores"];
    let config = format!(
        "{RIGHT}\nassembler: {{quiet: 1ms, recovery: 0s}}\nlimits: {{memory_mib: 64}}\n\
         storage: {{max_size_mib: {journal_mib}}}\n\
         exporters: {{otlp_http: {{{}}}, langfuse: {{{}, {LANGFUSE_KEYS}}}}}",
        sink.keys(),
        server.keys()
    );
    Evalcol::start(directory.path(), &config)
}

#[test]
fn more_scores_than_memory_holds_wait_in_the_journal() {
    let (directory, sink, server) = (TempDir::new().unwrap(), Sink::start(), Server::start());
    let evalcol = start(&directory, &sink, &server, 64);
    (1..=10).for_each(|trace| send(&evalcol, &sink, trace, MIB));
    server.state().down.clear();
    wait_until("every score", || server.named("right").len() == 10);
    assert!(evalcol.metric("evalcol_spans_replayed_total", "") > 0);
}

#[test]
fn the_oldest_scores_are_dropped_for_traffic_and_counted() {
    let (directory, sink, server) = (TempDir::new().unwrap(), Sink::start(), Server::start());
    let evalcol = start(&directory, &sink, &server, 4);
    (1..=20).for_each(|trace| send(&evalcol, &sink, trace, MIB / 4));
    evalcol.logged("reason=no_room");
    server.state().down.clear();
    let count = |fate| evalcol.metric(&format!("evalcol_scores_{fate}_total"), "langfuse");
    wait_until("every score to be counted", || count("exported") + count("dropped") == 20);
    assert!(count("dropped") > 0 && count("exported") > 0);
    assert!(server.named("right").iter().all(|score| score["traceId"] != trace_id(1)));
}

#[test]
fn annotations_follow_their_spans_into_phoenix() {
    let (directory, server) = (TempDir::new().unwrap(), Server::start());
    server.state().down = vec!["/v1/traces"];
    let keys = server.keys();
    let config = format!(
        "{RIGHT}\nassembler: {{quiet: 1ms}}\nexporters: {{phoenix: {{{keys}}}, otlp_http: {{{keys}, signals: [traces]}}}}"
    );
    let evalcol = Evalcol::start(directory.path(), &config);
    let request = json::to_wire(Signal::Traces, spans([root(1, "good")]).as_bytes()).unwrap();
    assert_eq!(evalcol.export(&request), 200);
    wait_until("some retries", || server.state().calls.len() > 5);
    assert!(server.state().calls.iter().all(|call| call == "/v1/traces"));
    server.state().down.clear();
    wait_until("the annotation", || server.named("right").len() == 1);
}
