//! The real binary opens what version 0.1.0 stored, and nothing in it is lost.
//!
//! `tests/data/released/README.md` says what each fixture holds. Where stored data would have
//! expired by now, a test first moves its timestamps to the present.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use axum::Json;
use axum::http::Uri;
use evalcol::otlp::Signal;
use parking_lot::Mutex;
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    CommandOutput, Evalcol, Loopback, decompress_directory, evalcol, http, json_values, read_json,
    root, wait_for, wait_until,
};

const EVALUATORS: &str = include_str!("../data/released/evaluators.yaml");

/// Decompresses all the fixtures into a new directory, which is also the storage directory.
fn fixtures() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    decompress_directory(&root().join("tests/data/released/0.1.0"), directory.path());
    directory
}

/// Like [`fixtures`], for a test that must not receive the journal's traffic.
fn fixtures_without_the_journal() -> TempDir {
    let directory = fixtures();
    fs::remove_dir_all(directory.path().join("journal")).unwrap();
    directory
}

/// The config of the recording, with a judge at `judge_url` that has this `budget`.
fn config(judge_url: &str, budget: &str, more: &str) -> String {
    format!(
        "{EVALUATORS}\n\
         assembler: {{quiet: 20ms, recovery: 0s}}\n\
         storage: {{directory: .}}\n\
         judge: {{model: 'mock:judge', providers: {{mock: {{base_url: '{judge_url}'}}}}, \
             prices: {{'mock:judge': {{input: 10, output: 10}}}}, \
             cache: {{directory: .}}, budget: {budget}}}\n\
         {more}"
    )
}

/// A server that keeps the JSON that it is sent. As a judge, it finds every reply friendly.
struct Mock {
    requests: Arc<Mutex<Vec<(Uri, Value)>>>,
    server: Loopback,
}

impl Mock {
    fn start() -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let received = Arc::clone(&requests);
        let server = Loopback::serve(move |uri: Uri, Json(body): Json<Value>| {
            let verdict = json!({"explanation": "It is.", "label": "friendly"}).to_string();
            let choice = json!({"finish_reason": "stop", "message": {"content": verdict}});
            let is_judge = uri.path().starts_with("/judge");
            received.lock().push((uri, body));
            std::future::ready(Json(if is_judge {
                json!({"choices": [choice]})
            } else {
                json!({})
            }))
        });
        Self { requests, server }
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.server.url)
    }

    fn bodies(&self, path: &str) -> Vec<Value> {
        let requests = self.requests.lock();
        let matching = requests.iter().filter(|(uri, _)| uri.path().starts_with(path));
        matching.map(|(_, body)| body.clone()).collect()
    }
}

/// Asserts that `actual` is `expected`, except that its objects may have gained keys.
#[track_caller]
fn assert_includes(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, expected) in expected {
                let actual = actual.get(key).unwrap_or_else(|| panic!("{path}.{key} is missing"));
                assert_includes(actual, expected, &format!("{path}.{key}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_includes(actual, expected, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "at {path}"),
    }
}

/// The spans and log records of OTLP `requests`, each with its resource and the name of its scope.
/// They are sorted, so that it does not matter how they were batched.
fn items(requests: &[Value]) -> Vec<Value> {
    fn list<'a>(parent: &'a Value, keys: [&'a str; 2]) -> impl Iterator<Item = &'a Value> {
        keys.into_iter().filter_map(|key| parent[key].as_array()).flatten()
    }
    let mut items = Vec::new();
    for resource in requests.iter().flat_map(|it| list(it, ["resourceSpans", "resourceLogs"])) {
        for scope in list(resource, ["scopeSpans", "scopeLogs"]) {
            for mut item in list(scope, ["spans", "logRecords"]).cloned() {
                item["resource"] = resource["resource"].clone();
                item["scope"] = scope["scope"]["name"].clone();
                items.push(item);
            }
        }
    }
    items.sort_by_key(Value::to_string);
    items
}

/// Sends the root span of `trace`, with one attribute.
fn send_root(evalcol: &Evalcol, trace: u32, attribute: (&str, &str)) {
    let root = json!({
        "traceId": format!("{trace:032x}"), "spanId": "0000000000000001", "name": "answer",
        "attributes": [{"key": attribute.0, "value": {"stringValue": attribute.1}}],
    });
    let request = json!({"resourceSpans": [{"scopeSpans": [{"spans": [root]}]}]});
    evalcol.export_json(Signal::Traces, &request);
}

#[test]
fn a_journal_delivers_its_backlog_and_completes_its_unfinished_trace() {
    let (directory, mock) = (fixtures(), Mock::start());
    let exporter = |name| {
        let url = mock.url(&format!("/{name}"));
        format!(
            "otlp_http/{name}: {{endpoint: '{url}', encoding: json, compression: none, score_events: all}}"
        )
    };
    let exporters = format!("exporters: {{{}, {}}}", exporter("up"), exporter("down"));
    let config = config(&mock.url("/judge"), "none", &exporters);
    let mut evalcol = Evalcol::start(directory.path(), &config);

    // The exporter that was down gets all that the other one got during the recording.
    let backlog = items(&read_json(&directory.path().join("delivered.jsonl")));
    wait_until("the backlog", || items(&mock.bodies("/down")).len() >= backlog.len());
    assert_eq!(items(&mock.bodies("/down")), backlog);

    // The stored log record gives this root its output, and the stored child makes it unsafe.
    send_root(&evalcol, 4, ("gen_ai.operation.name", "chat"));
    wait_until("the judge's verdict", || json!(mock.bodies("/up")).to_string().contains("It is."));
    evalcol.stop();
    let new = items(&mock.bodies("/up"));
    assert!(new.iter().all(|item| !backlog.contains(item)), "something was delivered twice");
    let span = |name: &str| new.iter().find(|item| item["name"] == name).unwrap();
    assert_eq!(span("delete_database")["endTimeUnixNano"], "1000000004000000000");
    for (key, label) in [("eval.polite.label", "pass"), ("eval.safe.label", "fail")] {
        let attributes = span("answer")["attributes"].as_array().unwrap();
        let expected = json!({"key": key, "value": {"stringValue": label}});
        assert!(attributes.contains(&expected), "{expected} is not in {attributes:?}");
    }
    assert_eq!(items(&mock.bodies("/down")).len(), backlog.len() + new.len());
}

#[test]
fn a_history_shows_the_same_report_and_traces() {
    let (directory, mock) = (fixtures_without_the_journal(), Mock::start());
    // A move by whole days keeps each summary aligned with its width.
    let move_to_yesterday = "
        CREATE TEMP TABLE shift AS SELECT ((unixepoch() - max(time)) / 86400 - 1) * 86400 FROM traces;
        UPDATE summaries SET start = start + (SELECT * FROM shift);
        UPDATE traces SET time = time + (SELECT * FROM shift);
        UPDATE samples SET time = time + (SELECT * FROM shift);";
    let path = directory.path().join("report.sqlite");
    Connection::open(path).unwrap().execute_batch(move_to_yesterday).unwrap();
    let exporters = "exporters: {report: {endpoint: '127.0.0.1:0'}}";
    let evalcol = Evalcol::start(directory.path(), &config(&mock.url("/judge"), "none", exporters));
    let get = |path: &str| {
        let stream = TcpStream::connect(evalcol.address("exporter=report")).unwrap();
        let (status, response) = http(stream, &format!("GET {path}"), &[]).unwrap();
        assert_eq!(status, 200, "{path}");
        response.split_once("\r\n\r\n").unwrap().1.to_owned()
    };

    let mut expected = read_json(&directory.path().join("report.json")).remove(0);
    expected["window"] = json!({"step_seconds": expected["window"]["step_seconds"]});
    for steps in expected["trends"].as_object_mut().unwrap().values_mut() {
        steps[0].as_object_mut().unwrap().remove("start");
    }
    assert_includes(&json_values(&get("/api/report?range=7d"))[0], &expected, "report");

    let refunds = &json_values(&get("/api/report?range=7d&where.topic=refunds"))[0];
    assert_eq!(refunds["cases"], 1);
    for (trace, texts) in [
        (
            2,
            &["Où est-il ?", "Go away.", "delete_database", "It reads as rude.", "It was rude."][..],
        ),
        (3, &["Your number, please?", "divides by zero", "missing_input"]),
    ] {
        let page = get(&format!("/trace?id={trace:032x}"));
        for text in texts {
            assert!(page.contains(text), "trace {trace} lacks {text:?}: {page}");
        }
    }
}

/// Sets the clock of each of the budget's three meters to the present, and renews the checksum.
fn move_budget_to_now(path: &Path) {
    const MAGIC_BYTES: usize = 8;
    let mut bytes = fs::read(path).unwrap();
    let (body, checksum) = bytes.split_last_chunk_mut().unwrap();
    let meters = &mut body[MAGIC_BYTES..];
    let (meter_bytes, now) = (meters.len() / 3, UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
    for meter in meters.chunks_mut(meter_bytes) {
        meter[..8].copy_from_slice(&now.to_le_bytes());
    }
    *checksum = crc32fast::hash(body).to_le_bytes();
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_judge_budget_remembers_its_calls_tokens_and_cost() {
    // The recording spent 3 calls, 300,000 tokens and a cost of 3. While over half of a limit is
    // left, a case is judged for certain.
    for (budget, is_used_up) in [
        ("{calls_per_hour: 3}", true),
        ("{tokens_per_hour: 300000}", true),
        ("{cost_per_day: 3}", true),
        ("{calls_per_hour: 7, tokens_per_hour: 600001, cost_per_day: 6.01}", false),
    ] {
        let (directory, mock) = (fixtures_without_the_journal(), Mock::start());
        move_budget_to_now(&directory.path().join("judge-budget"));
        let config = config(&mock.url("/judge"), budget, "exporters: {scores: {path: new.jsonl}}");
        let evalcol = Evalcol::start(directory.path(), &config);
        send_root(&evalcol, 5, ("output.value", "Hello."));
        let tone = wait_for("the judge's score", || {
            let lines = fs::read_to_string(directory.path().join("new.jsonl")).unwrap();
            let mut scores = lines.lines().filter_map(|it| serde_json::from_str::<Value>(it).ok());
            scores.find(|score| score["name"] == "tone")
        });
        let expected = if is_used_up { (Some("budget"), 0) } else { (None, 1) };
        assert_eq!((tone["reason"].as_str(), mock.bodies("/judge").len()), expected, "{budget}");
    }
}

#[test]
fn cached_verdicts_give_the_same_scores_with_no_call_to_the_judge() {
    let directory = fixtures();
    let move_to_now =
        "UPDATE verdicts SET made = made + unixepoch() - (SELECT max(made) FROM verdicts)";
    let path = directory.path().join("verdicts-v1.sqlite");
    assert_eq!(Connection::open(path).unwrap().execute(move_to_now, []), Ok(3));
    // The judge's address is part of each key, so the config names the one that was recorded.
    // The budget is too small for any call, so even a cache miss sends nothing there.
    let judge_url = fs::read_to_string(directory.path().join("judge-url")).unwrap();
    let config = config(&judge_url, "{tokens_per_hour: 1}", "");
    fs::write(directory.path().join("config.yaml"), config).unwrap();
    let arguments = "eval --config config.yaml traces.jsonl --scores -".split(' ');
    let ran = CommandOutput::run(evalcol(&directory).args(arguments));
    assert!(ran.stderr.contains("0 calls, 3 from the cache"), "{}", ran.stderr);
    let expected = read_json(&directory.path().join("scores.jsonl"));
    assert_includes(&json_values(&ran.stdout).into(), &expected.into(), "scores");
}

#[test]
fn a_score_file_gives_the_same_comparison() {
    let directory = fixtures();
    let arguments = "compare scores.jsonl scores.jsonl --report -".split(' ');
    let ran = CommandOutput::run(evalcol(&directory).args(arguments));
    assert_eq!(ran.status, 3, "three cases are too little data: {}", ran.stderr);
    let expected = read_json(&directory.path().join("comparison.json"));
    assert_includes(&json_values(&ran.stdout).into(), &expected.into(), "comparison");
}
