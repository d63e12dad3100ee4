//! The `report` exporter, feedback and Prometheus dimensions, through the real binary.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use evalcol::otlp::{Signal, json::to_wire};
use serde_json::{Value, json};

use crate::support::{CommandOutput, Evalcol, evalcol, http, wait_for, wait_until};

fn config(report: &str, more: &str) -> String {
    format!(
        "assembler: {{quiet: 20ms, recovery: 0s}}\n\
         feedback: [thumbs]\n\
         {more}\n\
         exporters:\n  report: {{endpoint: '127.0.0.1:0', {report}}}\n"
    )
}

const POLITE: &str = "evaluators: [Contains: {value: please, evaluation_name: polite}]";

fn attributes(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, text)| json!({"key": key, "value": {"stringValue": text}})).collect()
}

fn trace(id: u32, version: &str, answer: &str) -> Value {
    let resource = attributes(&[("service.name", "bot"), ("service.version", version)]);
    let span = json!({
        "traceId": format!("{id:032x}"), "spanId": "0000000000000001", "name": "run",
        "attributes": attributes(&[("output.value", answer)]),
    });
    json!({"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"spans": [span]}]}]})
}

fn feedback(id: u32, name: &str, label: &str) -> Value {
    let facts = [
        ("gen_ai.evaluation.name", name),
        ("gen_ai.evaluation.score.label", label),
        ("gen_ai.evaluation.explanation", "it was rude"),
    ];
    let log = json!({
        "traceId": format!("{id:032x}"), "spanId": "0000000000000001", "timeUnixNano": "5",
        "eventName": "gen_ai.evaluation.result", "attributes": attributes(&facts),
    });
    let resource = json!({"attributes": attributes(&[("service.name", "bot")])});
    json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": [log]}]}]})
}

fn send(evalcol: &Evalcol, request: &Value) {
    let (signal, path) = match request.get("resourceLogs") {
        Some(_) => (Signal::Logs, "POST /v1/logs"),
        None => (Signal::Traces, "POST /v1/traces"),
    };
    let wire = to_wire(signal, request.to_string().as_bytes()).unwrap();
    assert_eq!(http(TcpStream::connect(evalcol.receiver()).unwrap(), path, &wire).unwrap().0, 200);
}

fn get(evalcol: &Evalcol, path: &str) -> (u16, String) {
    let stream = TcpStream::connect(evalcol.address("exporter=report")).unwrap();
    let (status, response) = http(stream, &format!("GET {path}"), &[]).unwrap();
    (status, response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

/// The report, once it has `cases`.
fn report(evalcol: &Evalcol, query: &str, cases: u64) -> Value {
    let report = wait_for("cases in the report", || {
        let report: Value =
            serde_json::from_str(&get(evalcol, &format!("/api/report{query}")).1).ok()?;
        (report["cases"].as_u64()? >= cases).then_some(report)
    });
    assert_eq!(report["cases"], cases);
    report
}

fn command(directory: &Path, config: &str, arguments: &[&str]) -> (Option<i32>, String) {
    fs::write(directory.join("c.yaml"), config).unwrap();
    let (status, output) =
        CommandOutput::run(evalcol(directory).args(arguments).args(["--config", "c.yaml"]))
            .together();
    (Some(status), output)
}

#[test]
fn the_history_counts_each_case_once_through_a_kill_a_stop_and_a_reload() {
    let directory = tempfile::tempdir().unwrap();
    let start = || Evalcol::start(directory.path(), &config("path: now.json", POLITE));
    let evalcol = start();
    send(&evalcol, &trace(1, "old", "please"));
    report(&evalcol, "", 1);
    // This one is buffered and not yet written.
    send(&evalcol, &trace(2, "new", "no"));
    wait_until("the score", || evalcol.metric("evalcol_evaluations_total", "fail") == 1);
    drop(evalcol);

    let mut evalcol = start();
    send(&evalcol, &trace(3, "new", "please"));
    evalcol.stop();
    let file: Value =
        serde_json::from_slice(&fs::read(directory.path().join("now.json")).unwrap()).unwrap();
    assert_eq!(file["cases"], 3);

    let evalcol = start();
    let polite = &report(&evalcol, "?where.version=new", 2)["evaluators"][0];
    assert_eq!(
        (&polite["pass_rate"], &polite["failures"][0]["output"]),
        (&json!(0.5), &json!("no"))
    );
    let more = "evaluators: [Equals: x]\nobjectives: {Equals: 1.0}\ndimensions: [x]\n\
                report_evaluators: [ConfusionMatrixEvaluator: {expected_from: output}]";
    fs::write(directory.path().join("config.yaml"), config("path: now.json", more)).unwrap();
    evalcol.signal("HUP");
    evalcol.logged("reloaded");
    send(&evalcol, &trace(4, "new", "x"));
    let all = report(&evalcol, "?range=7d", 4);
    assert_eq!(all["objectives"][0]["status"], "met");
    assert_eq!(all["analyses"][0]["matrix"], json!([[1]]));
    assert_eq!(all["evaluators"][2]["counts"]["pass"], 2, "the removed evaluator keeps its past");
    assert!(get(&evalcol, "/compare?tolerance=0.2").1.contains("a drop of 20 points"));
    for (path, status) in [
        ("/?range=x", 400),
        ("/api/report?where.x=1", 400),
        ("/api/report?version=new", 400),
        ("/evaluator?name=x", 404),
    ] {
        assert_eq!(get(&evalcol, path).0, status, "{path}");
    }
}

#[test]
fn a_config_that_is_no_file_is_not_read_again() {
    let directory = tempfile::tempdir().unwrap();
    let evalcol = Evalcol::start_after("ln -sf /dev/null config.yaml", directory.path(), "");
    evalcol.logged("ready");
    evalcol.signal("HUP");
    assert!(evalcol.logged("reload rejected").contains("config.yaml is not a file"));
}

#[test]
fn nothing_redacted_is_stored_or_shown() {
    let directory = tempfile::tempdir().unwrap();
    let more = format!("{POLITE}\nstorage: {{directory: state}}");
    let mut evalcol = Evalcol::start(directory.path(), &config("redact: {mask: [email]}", &more));
    send(&evalcol, &trace(1, "bo@example.com", "write to ann@example.com"));
    report(&evalcol, "", 1);
    let page = get(&evalcol, &format!("/trace?id={:032x}", 1)).1;
    assert!(page.contains("write to") && !page.contains("@example.com"), "{page}");
    evalcol.stop();
    let database =
        rusqlite::Connection::open(directory.path().join("state/report.sqlite")).unwrap();
    let mut bodies =
        database.prepare("SELECT body FROM traces UNION SELECT body FROM summaries").unwrap();
    let unpack =
        |body: Vec<u8>| String::from_utf8_lossy(&zstd::decode_all(&body[..]).unwrap()).into_owned();
    let stored: String =
        bodies.query_map([], |row| row.get(0)).unwrap().flatten().map(unpack).collect();
    assert!(stored.contains("write to") && !stored.contains("@example.com"), "{stored}");
}

#[test]
fn a_config_that_would_leak_or_clash_is_refused_when_it_loads() {
    let directory = tempfile::tempdir().unwrap();
    for (exporter, want) in [
        ("report: {endpoint: '0.0.0.0:9465'}", "needs a token"),
        ("report: {endpoint: ':9465'}", "needs a token"),
        ("report: {endpoint: 'page.test:9465'}", "needs a token"),
        ("report: {endpoint: '[::]:9465', auth: {bearer_tokens: ['']}}", "missing or empty"),
        ("report: {endpoint: '[::]:9465', auth: {bearer_tokens: [t]}}", "is valid"),
        ("report: {endpoint: '[::1]:9465'}", "is valid"),
        ("report: {path: report.pdf}", "must end in"),
        ("report: {interval: 0s}", "`interval` must be longer"),
        ("prometheus: {dimensions: [a.b, a_b]}", "the label `a_b`"),
    ] {
        let (status, output) =
            command(directory.path(), &format!("exporters: {{{exporter}}}"), &["validate"]);
        assert!(output.contains(want), "{exporter}: {output}");
        assert_eq!(status, Some(if want == "is valid" { 0 } else { 2 }));
    }
}

#[test]
fn feedback_is_scored_once_and_its_event_is_passed_on_as_it_came() {
    let directory = tempfile::tempdir().unwrap();
    let config =
        config("", POLITE) + "  file: {path: out, score_events: all}\n  scores: {path: scores}";
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    let mut evalcol = Evalcol::start(directory.path(), &config);
    send(&evalcol, &feedback(1, "thumbs", "thumbs_down"));
    send(&evalcol, &feedback(1, "unlisted", "thumbs_down"));
    assert_eq!(evalcol.metric("evalcol_evaluations_total{evaluator=\"thumbs\"", "fail"), 1);
    evalcol.stop();
    assert_eq!(read("out").matches("gen_ai.evaluation.result").count(), 2);
    assert_eq!(read("scores").matches(r#""kind":"human""#).count(), 1);

    // The sender tries again after a kill, as if it had had no answer.
    send(&Evalcol::start(directory.path(), &config), &feedback(2, "thumbs", "thumbs_up"));
    let evalcol = Evalcol::start(directory.path(), &config);
    send(&evalcol, &feedback(2, "thumbs", "thumbs_up"));
    send(&evalcol, &trace(1, "1", "go away"));
    let thumbs = &report(&evalcol, "", 1)["evaluators"][1];
    assert_eq!((&thumbs["kind"], &thumbs["pass_rate"]), (&json!("human"), &json!(0.5)));
    let page = get(&evalcol, &format!("/trace?id={:032x}", 1)).1;
    assert!(page.contains("go away") && page.contains("it was rude"));
}

#[test]
fn eval_scores_feedback_too() {
    let directory = tempfile::tempdir().unwrap();
    let down = feedback(1, "thumbs", "thumbs_down");
    let lines = [
        trace(1, "1", "please"),
        down.clone(),
        down,
        feedback(9, "thumbs", "up"),
        feedback(1, "x", "up"),
    ];
    fs::write(directory.path().join("in.jsonl"), lines.map(|line| format!("{line}\n")).concat())
        .unwrap();
    let config = format!("{POLITE}\nfeedback: [thumbs]\nobjectives: {{thumbs: 0.9}}");
    let (status, output) =
        command(directory.path(), &config, &["eval", "in.jsonl", "--report", "r.json"]);
    assert_eq!(status, Some(1), "{output}");
    let report: Value =
        serde_json::from_slice(&fs::read(directory.path().join("r.json")).unwrap()).unwrap();
    assert_eq!((&report["cases"], &report["partial_cases"]), (&json!(1), &json!(0)));
    let counts = &report["evaluators"][1]["counts"];
    assert_eq!((&counts["pass"], &counts["fail"]), (&json!(1), &json!(1)));
}

#[test]
fn prometheus_dimensions_are_capped_and_keep_totals_right() {
    let directory = tempfile::tempdir().unwrap();
    let config = config("", &format!("{POLITE}\nstorage: none"))
        + "  prometheus: {dimensions: [service, service.version], max_combinations: 2}";
    let evalcol = Evalcol::start(directory.path(), &config);
    let failed = |labels: &str| {
        evalcol.metric("evalcol_evaluations_total", &format!("{labels},outcome=\"fail\""))
    };
    for (count, version) in (1..).zip(["1", "2", "3", "4", "1"]) {
        send(&evalcol, &trace(count, version, "no"));
        wait_until("the score", || failed("") == count as usize);
    }
    let by_version = ["1", "2", "3", "_other"]
        .map(|it| failed(&format!("service=\"bot\",service_version=\"{it}\"")));
    assert_eq!(by_version, [2, 1, 0, 2]);
    report(&evalcol, "", 5);
}
