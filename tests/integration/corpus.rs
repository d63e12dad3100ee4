//! Cases from the traffic of real instrumentation libraries, against what their applications really did.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use evalcol::evaluator::Registry;
use evalcol::internals::ClientTls;
use evalcol::service::{Config, Service};
use serde_json::{Value, json};

use crate::support::{self, CommandOutput, decompress, root};

const EVALUATORS: &str = "
evaluators:
  - Contains: {value: a}
  - ToolCorrectness: [get_weather, convert_temperature]
  - TrajectoryMatch: [get_stock_price, get_stock_price]
  - ArgumentCorrectness: {tool_name: get_weather, expected_arguments: {city: Paris}}
  - ToolArgumentsValid
  - NoToolLoop
  - MaxToolCalls: 1
  - MaxModelRequests: 2
  - MaxTokens: 500
";

fn producers() -> Vec<PathBuf> {
    let corpus = root().join("tests/data/corpus");
    let entries = fs::read_dir(corpus).unwrap().map(|entry| entry.unwrap().path());
    let producers: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(producers.len() >= 20);
    producers
}

fn traffic(producer: &Path) -> PathBuf {
    producer.join("traffic.jsonl.zst")
}

fn unpack(path: &Path) -> String {
    String::from_utf8(decompress(path)).unwrap()
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

fn evalcol(arguments: &str, inputs: &[PathBuf], directory: &Path) -> String {
    let run =
        CommandOutput::run(support::evalcol(directory).args(arguments.split(' ')).args(inputs));
    assert_eq!(run.status, 0, "{}", run.stderr);
    run.stdout
}

/// The one case of each trace, by trace id.
fn cases(input: PathBuf) -> BTreeMap<String, Value> {
    let mut cases = BTreeMap::new();
    for case in evalcol("inspect --json", &[input], Path::new(".")).lines().map(parse) {
        let id = case["trace_id"].as_str().unwrap().to_owned();
        assert_eq!(cases.insert(id, case), None);
    }
    cases
}

#[test]
fn every_case_is_what_really_happened() {
    const PLAIN: [&str; 7] = [
        "input",
        "output",
        "documents",
        "model_requests",
        "input_tokens",
        "output_tokens",
        "session_id",
    ];
    for producer in producers() {
        let cases = cases(traffic(&producer));
        let truths = parse(&unpack(&producer.join("truth.json.zst")));
        for truth in truths["traces"].as_array().unwrap() {
            let case = &cases[truth["trace_id"].as_str().unwrap()];
            let place = format!("{} {}", truths["producer"], truth["file"]);
            assert_eq!(case["complete"], true, "{place}");
            for field in PLAIN.into_iter().filter(|field| truth.get(field).is_some()) {
                assert_eq!(case[field], truth[field], "{place} {field}");
            }
            if let Some(model) = truth.get("model") {
                let names = [Some(model), truth.get("response_model")];
                assert!(names.contains(&Some(&case["model"])), "{place}: {}", case["model"]);
            }
            if let Some(want) = truth.get("tool_calls").or(truth.get("requested_tool_calls")) {
                assert_eq!(calls_like(case, truth, want), *want, "{place}");
            }
            if case["input"].is_string()
                && !case["output"].is_null()
                && truth["conversation"] != false
            {
                let last = case["conversation"].as_array().and_then(|all| all.last());
                assert_eq!(last.map(|it| &it["role"]), Some(&json!("assistant")), "{place}");
            }
        }
    }
}

/// The case's calls of the application's tools, with the keys that `want` states.
fn calls_like(case: &Value, truth: &Value, want: &Value) -> Value {
    let frameworks = truth["framework_tool_calls"].as_array().cloned().unwrap_or_default();
    let calls = case["tool_calls"].as_array().unwrap().iter();
    let calls = calls.filter(|call| !frameworks.contains(&call["name"])).enumerate();
    let like = |(index, call): (usize, &Value)| match want[index].as_object() {
        Some(stated) => stated.keys().map(|key| (key, call[key].clone())).collect(),
        None => call.clone(),
    };
    calls.map(like).collect()
}

#[test]
fn the_bodies_that_exporters_sent_give_the_same_cases() {
    let with_bodies: Vec<_> =
        producers().into_iter().filter(|it| it.join("bodies.json.zst").exists()).collect();
    assert_eq!(with_bodies.len(), 5);
    for producer in with_bodies {
        let directory = tempfile::tempdir().unwrap();
        for (name, body) in parse(&unpack(&producer.join("bodies.json.zst"))).as_object().unwrap() {
            let body = BASE64_STANDARD.decode(body.as_str().unwrap()).unwrap();
            fs::write(directory.path().join(name), body).unwrap();
        }
        assert_eq!(cases(directory.path().to_owned()), cases(traffic(&producer)), "{producer:?}");
    }
}

/// The whole lines of a score file, without their times.
fn scores(path: &Path) -> Vec<String> {
    let written = fs::read(path).unwrap_or_default();
    let lines = written.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    let timeless = lines.map(|line| {
        let mut score: Value = serde_json::from_slice(line).unwrap();
        score["time"].take();
        score.to_string()
    });
    let mut scores: Vec<_> = timeless.collect();
    scores.sort();
    scores
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn live_traffic_gets_the_scores_that_its_recording_gets() {
    let directory = tempfile::tempdir().unwrap();
    let live = directory.path().join("live.jsonl");
    let recordings: Vec<_> = producers().iter().map(|producer| traffic(producer)).collect();
    let config = format!(
        "receivers: {{otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:0'}}}}}}}}\n\
         assembler: {{quiet: 5s}}\nstorage: none\nexporters: {{scores: {{path: {}}}}}{EVALUATORS}",
        json!(live)
    );
    let config = Config::parse("config", &config).unwrap();
    let service = Service::start(config, &Registry::builtin()).await.unwrap();
    let tls = ClientTls::default().client_config().unwrap();
    let client =
        reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build().unwrap();
    for recording in &recordings {
        for request in unpack(recording).lines() {
            let signal = if request[..20].contains("resourceLogs") { "logs" } else { "traces" };
            let post =
                client.post(format!("http://{}/v1/{signal}", service.http_address().unwrap()));
            let post = post.header("content-type", "application/json").body(request.to_owned());
            post.send().await.unwrap().error_for_status().unwrap();
        }
    }

    fs::write(directory.path().join("config.yaml"), EVALUATORS).unwrap();
    evalcol("eval --config config.yaml --scores recorded.jsonl", &recordings, directory.path());
    let recorded = scores(&directory.path().join("recorded.jsonl"));
    for outcome in ["pass", "fail", "measured", "skipped"] {
        assert!(recorded.iter().any(|score| parse(score)["outcome"] == outcome), "{outcome}");
    }
    let deadline = Instant::now() + Duration::from_secs(120);
    while scores(&live).len() < recorded.len() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    service.stop(std::future::pending()).await;
    let live = scores(&live);
    assert_eq!(live.iter().zip(&recorded).find(|(live, recorded)| live != recorded), None);
    assert_eq!(live.len(), recorded.len());
}
