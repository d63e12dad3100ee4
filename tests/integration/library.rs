//! The library, used as examples/custom_evaluator.rs uses it.

#[allow(dead_code)] // Its `main` listens on the standard ports.
#[path = "../../examples/custom_evaluator.rs"]
mod example;

use std::net::TcpStream;
use std::time::Duration;

use evalcol::otlp::{Signal, json::to_wire};
use evalcol::report::{Analysis, Observations, ReportEvaluator, Subject};
use evalcol::service::{Config, Service};
use serde_json::{Value, json};

use crate::support::{http, wait_until};

#[tokio::test(flavor = "multi_thread")]
async fn a_rust_evaluator_scores_spans_on_their_way_through() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("spans.jsonl");
    let config = format!(
        "{}  file: {{path: {path:?}}}
receivers: {{otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:0'}}}}}}}}
assembler: {{quiet: 10ms}}",
        example::CONFIG
    );
    let config = Config::parse("test", &config).unwrap();
    let service = Service::start(config, &example::registry()).await.unwrap();

    let trace = "1".repeat(32);
    let tool = json!([{"key": "openinference.span.kind", "value": {"stringValue": "TOOL"}}]);
    let spans = json!([
        {"traceId": trace, "spanId": "a".repeat(16), "startTimeUnixNano": 1_000_000, "endTimeUnixNano": 2_000_000},
        {"traceId": trace, "spanId": "b".repeat(16), "startTimeUnixNano": 1_100_000, "endTimeUnixNano": 1_900_000,
         "parentSpanId": "a".repeat(16), "attributes": tool},
    ]);
    let tls = evalcol::internals::ClientTls::default().client_config().unwrap();
    let client =
        reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().build().unwrap();
    let request = client.post(format!("http://{}/v1/traces", service.http_address().unwrap()));
    let body = json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]});
    assert!(request.json(&body).send().await.unwrap().status().is_success());
    let arrival = async {
        while !std::fs::read_to_string(&path).is_ok_and(|text| text.ends_with('\n')) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), arrival).await.unwrap();
    service.stop(std::future::pending()).await;

    let written: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let spans = written["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
    let root = spans.iter().find(|span| span["spanId"] == "a".repeat(16)).unwrap();
    for (key, text) in [("label", "fail"), ("explanation", "tools took 80% of the time")] {
        let attribute =
            json!({"key": format!("eval.ToolTime.{key}"), "value": {"stringValue": text}});
        assert!(root["attributes"].as_array().unwrap().contains(&attribute), "{root}");
    }
}

/// Panics on a case whose root is named `bug`.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Buggy {}

impl ReportEvaluator for Buggy {
    fn observe(&self, subject: &Subject<'_>, _: &mut Observations) {
        assert_ne!(subject.case().tree().root().name(), "bug");
    }

    fn analyse(&self, _: &Observations) -> Vec<Analysis> {
        Vec::new()
    }
}

#[test]
fn a_panic_in_a_report_evaluator_costs_only_that_case() {
    let config = "evaluators: [MaxDuration: 1s]
report_evaluators: [Buggy]
storage: none
assembler: {quiet: 1ms}
receivers: {otlp: {protocols: {http: {endpoint: '127.0.0.1:0'}}}}
exporters: {report: {endpoint: '127.0.0.1:0'}, prometheus: {endpoint: '127.0.0.1:0'}}";
    let mut registry = example::registry();
    registry.add_report::<Buggy>("Buggy");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let config = Config::parse("test", config).unwrap();
    let service = runtime.block_on(Service::start(config, &registry)).unwrap();
    let get = |exporter: &str, path: &str| {
        let mut addresses = service.exporter_addresses().iter();
        let (_, address) = addresses.find(|(id, _)| id.as_str() == exporter).unwrap();
        http(TcpStream::connect(address).unwrap(), &format!("GET {path}"), &[]).unwrap().1
    };
    for (digit, name, counted) in [
        (
            "1",
            "bug",
            r#"evalcol_scores_dropped_total{exporter="report",reason="internal_error"} 1"#,
        ),
        ("2", "fine", r#"evalcol_scores_exported_total{exporter="report"} 1"#),
    ] {
        let span = json!({"traceId": digit.repeat(32), "spanId": digit.repeat(16), "name": name});
        let request = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]});
        let body = to_wire(Signal::Traces, request.to_string().as_bytes()).unwrap();
        let receiver = TcpStream::connect(service.http_address().unwrap()).unwrap();
        assert_eq!(http(receiver, "POST /v1/traces", &body).unwrap().0, 200);
        wait_until(counted, || {
            get("report", "/api/report");
            get("prometheus", "/metrics").contains(counted)
        });
    }
    runtime.block_on(service.stop(std::future::pending()));
}

/// Counts cases.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct CaseCount {}

impl ReportEvaluator for CaseCount {
    fn observe(&self, _: &Subject<'_>, seen: &mut Observations) {
        seen.count(&[]);
    }

    fn analyse(&self, _: &Observations) -> Vec<Analysis> {
        Vec::new()
    }
}

#[tokio::test]
async fn a_config_can_name_a_rust_report_evaluator() {
    let config = "{report_evaluators: [CaseCount], storage: none, receivers: {otlp: {protocols: {http: {endpoint: '127.0.0.1:0'}}}}}";
    let (config, mut registry) = (|| Config::parse("test", config).unwrap(), example::registry());
    let error = Service::start(config(), &registry).await.err().unwrap().to_string();
    assert!(error.contains("unknown report evaluator `CaseCount`"), "{error}");
    registry.add_report::<CaseCount>("CaseCount");
    Service::start(config(), &registry).await.unwrap().stop(std::future::pending()).await;
}
