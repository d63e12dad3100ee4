//! `eval --export` through any exporter.

use std::net::TcpListener;

use super::*;
use crate::support::Sink;

#[test]
fn everything_in_the_input_leaves_once_and_is_scored_afresh() {
    let (mut orphan, mut unusable) = (root(2, "good"), root(0, "good"));
    (orphan["parentSpanId"], orphan["name"]) = (json!("00000000000000ff"), json!("orphan"));
    unusable["name"] = json!("unusable");
    let recording = spans([root(1, "good"), orphan, unusable]) + &spans([root(1, "good")]);
    let job = Job::new(&(recording + &thumbs(json!({}), "ann")));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("{{endpoint: '{}'}}", taken.local_addr().unwrap());
    let config =
        format!("{RIGHT}\nexporters: {{file: {{path: out}}, prometheus: {port}, report: {port}}}");
    assert_eq!(job.run("eval in.jsonl", &config, &[]).0, 0);
    assert!(!job.0.path().join("out").exists());

    let output = job.export(&config);
    assert!(
        output.contains("file sent 3 of 3 spans") && output.contains("1 of 1 log records"),
        "{output}"
    );
    fs::rename(job.0.path().join("out"), job.0.path().join("in.jsonl")).unwrap();
    assert!(job.read("in.jsonl").contains("\"pass\""));
    job.export(&config.replace("good", "other"));
    let out = job.read("out");
    for (text, times) in [
        ("\"agent", 1),
        ("orphan", 1),
        ("unusable", 1),
        ("thumbs", 1),
        ("eval.right.label", 1),
        ("eval.failed", 1),
        ("\"fail\"", 1),
        ("\"pass\"", 0),
    ] {
        assert_eq!(out.matches(text).count(), times, "{text} in {out}");
    }
}

#[test]
fn an_input_far_larger_than_the_queues_waits_for_slow_destinations() {
    let answer = "x".repeat(100_000);
    let job = Job::new(&(1..=150).map(|trace| spans([root(trace, &answer)])).collect::<String>());
    let (sink, server) = (Sink::start(), Server::start());
    sink.fail(30);
    server.state().script = [(503, Value::Null)].into();
    let slow = format!(
        "endpoint: '{}', retry_on_failure: {{initial_interval: 1s}}, sending_queue: {{num_consumers: 1}}",
        server.url
    );
    job.export(&format!(
        "{RIGHT}\nlimits: {{memory_mib: 64}}\n\
         exporters: {{otlp_http: {{{}}}, langfuse: {{{slow}, {LANGFUSE_KEYS}}}, scores: {{path: out}}}}",
        sink.keys()
    ));
    assert_eq!(
        [sink.spans().len(), server.named("right").len(), job.read("out").lines().count()],
        [150; 3]
    );
}

#[test]
fn what_cannot_be_exported_ends_in_an_error() {
    let (job, server) = (Job::new(&spans([root(1, "good")])), Server::start());
    server.state().down = vec!["/v1/traces"];
    let url = &server.url;
    let brief = "retry_on_failure: {initial_interval: 10ms, max_elapsed_time: 50ms}";
    for (exporters, text) in [
        (
            format!("otlp_http: {{endpoint: '{url}', {brief}}}"),
            "spans (retries_exhausted): HTTP 503",
        ),
        (
            format!("phoenix: {{endpoint: '{url}/wrong', {brief}}}"),
            "scores (retries_exhausted): HTTP 404 Not Found; check the endpoint",
        ),
        ("prometheus: ".into(), "needs an exporter that sends"),
        ("file: {path: ./in.jsonl, append: false}".into(), "would overwrite the input"),
    ] {
        let (status, output) = job.try_export(&format!("{RIGHT}\nexporters: {{{exporters}}}"));
        assert!(status == 2 && output.contains(text), "{output}");
    }
    let (status, output) =
        job.run("eval --export in.jsonl --scores -", "exporters: {debug: }", &[]);
    assert!(status == 2 && output.contains("stdout too"), "{output}");
}

#[test]
fn a_token_that_a_server_repeats_is_not_shown() {
    let (job, server) = (Job::new(&spans([root(1, "good")])), Server::start());
    server.state().script = [(400, json!({"message": "who is hunter2?"}))].into();
    let keys = format!("{}, headers: {{authorization: Bearer hunter2}}", server.keys());
    let (_, output) = job.try_export(&format!("exporters: {{otlp_http: {{{keys}}}}}"));
    assert!(output.contains("who is [redacted]?") && !output.contains("hunter2"), "{output}");
}
