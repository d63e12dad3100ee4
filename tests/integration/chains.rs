//! One evalcol behind another, and one whose exports lead back to it.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::{fs, io, thread};

use evalcol::otlp::Signal;
use serde_json::json;

use crate::support::{Evalcol, wait_until};

const FAST: &str = "MaxDuration: {seconds: 1s, evaluation_name: fast}";

/// Sends a trace of two spans that takes this many seconds.
fn send_trace(to: &Evalcol, seconds: u64) {
    let (id, end) = (format!("{:032x}", seconds + 1), (seconds * 1_000_000_000 + 1).to_string());
    let spans = json!([
        {"traceId": id, "spanId": "0000000000000001", "startTimeUnixNano": "1", "endTimeUnixNano": end},
        {"traceId": id, "spanId": "0000000000000002", "parentSpanId": "0000000000000001"},
    ]);
    to.export_json(Signal::Traces, &json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}));
}

/// How often `text` is in what the `file` exporter wrote.
fn written(directory: &Path, text: &str) -> usize {
    fs::read_to_string(directory.join("out.jsonl")).unwrap().matches(text).count()
}

#[test]
fn a_gateway_adds_to_a_sidecars_scores_and_passes_its_events_on() {
    let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut gateway = Evalcol::start(
        second.path(),
        "assembler: {quiet: 10ms}\nfeedback: [brief]\n\
         exporters: {file: {path: out.jsonl}, scores: {path: scores.jsonl}}\n\
         evaluators: [MaxDuration: {seconds: 1h, evaluation_name: fast},\n  \
           MaxDuration: {seconds: 1h, evaluation_name: then, requires: [fast]}]",
    );
    let sidecar = Evalcol::start(
        first.path(),
        &format!(
            "assembler: {{quiet: 10ms}}\n\
             evaluators: [{FAST}, MaxDuration: {{seconds: 1h, evaluation_name: brief}}]\n\
             exporters: {{otlp_http: {{endpoint: 'http://{}', score_events: all}}}}",
            gateway.receiver()
        ),
    );
    send_trace(&sidecar, 0);
    send_trace(&sidecar, 2);
    wait_until("both traces and four events", || {
        gateway.metric("evalcol_spans_exported_total", "") == 4
            && gateway.metric("evalcol_log_records_exported_total", "") == 4
    });
    let count = |labels| gateway.metric("evalcol_evaluations_total", labels);
    assert_eq!([count(""), count("\"then\""), count("\"pass\"")], [2, 2, 1]);
    assert_eq!(gateway.metric("evalcol_unscored_total", "requirement_failed"), 1);
    assert_eq!(gateway.metric("evalcol_scores_inherited_total", ""), 2);
    gateway.stop();

    let scores = fs::read_to_string(second.path().join("scores.jsonl")).unwrap();
    assert_eq!(scores.lines().count(), 2);
    for (text, times) in [
        (r#""eval.fast.label","value":{"stringValue":"fail"}"#, 1),
        (r#""eval.fast.label""#, 2),
        (r#""eval.then.label""#, 1),
        (r#""eval.failed","value":{"boolValue":true}"#, 1),
        (r#""eval.failed""#, 2),
        ("gen_ai.evaluation.result", 4),
    ] {
        assert_eq!(written(second.path(), text), times, "{text}");
    }
}

/// Joins each connection to `listener` with one to `address`, for as long as the tests run.
fn relay(listener: TcpListener, address: SocketAddr) {
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(address) else { return };
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || {
                    _ = io::copy(&mut from, &mut to);
                    _ = to.shutdown(Shutdown::Both);
                });
            }
        }
    });
}

#[test]
fn a_loop_is_reported_and_ends_for_every_signal() {
    let directory = tempfile::tempdir().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let evalcol = Evalcol::start(
        directory.path(),
        &format!(
            "assembler: {{quiet: 10ms}}\nevaluators: [{FAST}]\n\
             exporters: {{otlp_http: {{endpoint: 'http://{}', score_events: all}}}}",
            listener.local_addr().unwrap()
        ),
    );
    relay(listener, evalcol.receiver());
    send_trace(&evalcol, 2);
    let logs = json!([{"scopeLogs": [{"logRecords": [{"timeUnixNano": "1"}]}]}]);
    evalcol.export_json(Signal::Logs, &json!({"resourceLogs": logs}));
    let gauge =
        json!({"name": "load", "gauge": {"dataPoints": [{"timeUnixNano": "1", "asInt": "1"}]}});
    let metrics = json!([{"scopeMetrics": [{"metrics": [gauge]}]}]);
    evalcol.export_json(Signal::Metrics, &json!({"resourceMetrics": metrics}));

    // Only one copy of each is ever under way, so none is left once that is dropped.
    wait_until("each item to be dropped", || {
        let dropped = |signal| evalcol.metric("evalcol_loop_dropped_total", signal);
        ["traces", "logs", "metrics"].map(dropped) == [2, 1, 1]
            && evalcol.metric("evalcol_score_events_returned_total", "") == 1
    });
    assert_eq!(evalcol.metric("evalcol_evaluations_total", ""), 1);
    assert_eq!(evalcol.metric("evalcol_loop_suspected_total", ""), 4);
    evalcol.logged("the same traces have arrived 5 times");
}
