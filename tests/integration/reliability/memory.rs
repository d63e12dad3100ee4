//! The memory limit holds while evalcol scores and is scraped, and is shared fairly.
#![cfg(target_os = "linux")]

use std::{fs, thread};

use opentelemetry_proto::tonic::resource::v1::Resource;
use tempfile::TempDir;

use super::*;
use crate::support::{CommandOutput, Evalcol, Loopback};

const MIB: usize = 1 << 20;
/// This leaves room for the code of a debug build, which is some 50 MiB.
const LIMIT_MIB: usize = 200;

fn config(sink: &Sink, evaluators: &str, more: &str) -> String {
    format!(
        "evaluators: [{evaluators}]\nexporters: {{otlp_http: {{{}}}}}\n\
         limits: {{memory_mib: {LIMIT_MIB}, workers: 8}}\n{more}",
        sink.keys()
    )
}

fn attribute(key: &str, text: &str) -> KeyValue {
    let value = Some(AnyValue { value: Some(Value::StringValue(text.into())) });
    KeyValue { key: key.into(), value, ..KeyValue::default() }
}

/// A root whose output is `json`.
fn answering(trace: u64, json: &str) -> Span {
    let attributes =
        vec![attribute("output.value", json), attribute("output.mime_type", "application/json")];
    Span { attributes, ..root(trace) }
}

/// A list of about `bytes` that takes some forty times as much once it is parsed.
fn rows(bytes: usize) -> String {
    let row = r#"{"id":12345,"name":"widget","tags":[1]},"#;
    format!(r#"[{}"jane@example.com"]"#, row.repeat(bytes / row.len()))
}

fn request_of(service: &str, spans: impl IntoIterator<Item = Span>) -> Vec<u8> {
    let attributes = vec![attribute("service.name", service)];
    let resource = Some(Resource { attributes, ..<_>::default() });
    let scope_spans = vec![ScopeSpans { spans: spans.into_iter().collect(), ..<_>::default() }];
    TracesData { resource_spans: vec![ResourceSpans { resource, scope_spans, ..<_>::default() }] }
        .encode_to_vec()
}

fn send(evalcol: &Evalcol, request: &[u8]) {
    wait_until("free memory", || evalcol.export(request) == 200);
}

fn many_evaluators() -> String {
    (0..200).map(|n| format!("{{Contains: {{value: {n}, evaluation_name: has_{n}}}}},")).collect()
}

#[track_caller]
fn assert_stayed_within_limit(evalcol: &Evalcol) {
    let peak = evalcol.peak_resident_bytes() / MIB;
    assert!(peak < LIMIT_MIB, "the peak was {peak} MiB");
}

#[test]
fn a_large_output_is_read_in_parts_or_skipped_and_eval_agrees() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let judge = Loopback::serve(async || http::StatusCode::BAD_REQUEST);
    let evaluators = "IsJson, NoPii, {Contains: jane@example.com}, {IsInstance: list}, {LLMJudge: It is polite.}";
    let config = config(
        &sink,
        evaluators,
        "assembler: {quiet: 1ms, recovery: 0s}\njudge: {model: 'openai:gpt-5.2'}",
    );
    let environment = format!("export OPENAI_API_KEY=key OPENAI_BASE_URL={}", judge.url);
    let evalcol = Evalcol::start_after(&environment, directory.path(), &config);
    let sent = [answering(1, &rows(8 * MIB))];
    send(&evalcol, &request(sent.clone()));
    assert_delivered(&sink, &sent);
    let verdicts = ["IsJson", "NoPii", "Contains"].map(|name| verdict(&sink, 1, name).unwrap());
    assert_eq!(verdicts, ["pass", "fail", "pass"]);
    assert_eq!(evalcol.metric("evalcol_unscored_total", "too_large"), 2);
    assert_stayed_within_limit(&evalcol);

    // The default limit would allow this much, so a skip shows that `eval` applies the config's.
    fs::write(directory.path().join("traces.pb"), request([answering(1, &rows(MIB))])).unwrap();
    let limited =
        format!("evaluators: [{{IsInstance: list}}]\nlimits: {{memory_mib: {LIMIT_MIB}}}");
    fs::write(directory.path().join("eval.yaml"), limited).unwrap();
    let arguments = ["eval", "--config", "eval.yaml", "traces.pb"];
    let (_, report) =
        CommandOutput::run(crate::support::evalcol(directory.path()).args(arguments)).together();
    assert!(report.contains("too_large"), "{report}");
}

#[test]
fn workers_take_turns_with_values_that_only_just_fit() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let config =
        config(&sink, "{Expression: 'size(output) > 0'}", "assembler: {quiet: 1ms, recovery: 0s}");
    let evalcol = Evalcol::start(directory.path(), &config);
    let sent: Vec<_> = (1..=32).map(|trace| answering(trace, &rows(MIB / 3))).collect();
    send(&evalcol, &request(sent.clone()));
    assert_delivered(&sink, &sent);
    assert_eq!(evalcol.metric("evalcol_evaluations_total", "pass"), sent.len());
    assert_stayed_within_limit(&evalcol);
}

#[test]
fn a_restart_releases_many_traces_to_many_evaluators() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    // One worker releases everything in one burst.
    let start = |more| {
        let config = config(&sink, &many_evaluators(), more).replace("workers: 8", "workers: 1");
        Evalcol::start(directory.path(), &config)
    };
    let killed = start("assembler: {quiet: 4m}");
    // The roots have no output, so their evaluations are skips and the sink holds little.
    let sent: Vec<_> = (1..=10_000).map(root).collect();
    send(&killed, &request(sent.clone()));
    drop(killed);
    let evalcol = start("assembler: {quiet: 1ms, recovery: 0s}");
    assert_delivered(&sink, &sent);
    assert_eq!(evalcol.metric("evalcol_evaluations_total", ""), 200 * sent.len());
    assert_stayed_within_limit(&evalcol);
}

#[test]
fn with_no_journal_a_burst_in_an_outage_gives_up_scores_and_keeps_spans() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::down());
    let config = config(&sink, &many_evaluators(), "assembler: {quiet: 1ms}\nstorage: none");
    let evalcol = Evalcol::start(directory.path(), &config);
    let sent: Vec<_> = (1..=10_000).map(root).collect();
    send(&evalcol, &request(sent.clone()));
    wait_until("the scores", || {
        evalcol.metric("evalcol_evaluations_total", "") == 200 * sent.len()
    });
    assert!(evalcol.metric("evalcol_scores_shed_total", "otlp_http") > 0);
    sink.fail(0);
    assert_delivered(&sink, &sent);
    assert_stayed_within_limit(&evalcol);
}

#[test]
fn scrapes_at_once_hold_no_copy_of_the_series() {
    let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
    let config = config(&sink, &many_evaluators(), "assembler: {quiet: 1ms, recovery: 0s}");
    let evalcol = Evalcol::start(directory.path(), &config);
    (1..=80).for_each(|n| send(&evalcol, &request_of(&format!("service-{n}"), [root(n)])));
    wait_until("every root", || sink.spans().len() == 80);
    thread::scope(|scrapers| {
        for _ in 0..3 {
            scrapers.spawn(|| assert!(evalcol.get("/metrics").1.lines().count() > 640_000));
        }
    });
    assert_stayed_within_limit(&evalcol);
}

#[test]
fn the_service_that_holds_the_most_gives_way_first() {
    // In the second row each trace is so large that most workers hold only the quiet service.
    for (limit, flooding_traces) in [("", 120), ("storage: {max_size_mib: 64}", 2)] {
        let (directory, sink) = (TempDir::new().unwrap(), Sink::start());
        let more = format!("assembler: {{quiet: 1s, recovery: 0s}}\n{limit}");
        let evalcol = Evalcol::start(directory.path(), &config(&sink, "{MaxDuration: 1h}", &more));
        send(&evalcol, &request_of("quiet", (1..=20).map(leaf)));
        for n in 0..120 {
            let orphan = span(1000 + n % flooding_traces, 2 + n, "search", MIB);
            send(&evalcol, &request_of("busy", [orphan]));
        }
        wait_until("an eviction", || evalcol.metric("evalcol_spans_unscored_total", "") > 0);
        send(&evalcol, &request_of("quiet", (1..=20).map(root)));
        wait_until("the cases", || evalcol.metric("evalcol_cases_total", "") == 20);
        assert_eq!(evalcol.metric("evalcol_cases_total", "partial"), 0, "{limit}");
    }
}
