use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use prost::Message;
use protox::prost_reflect::{DescriptorPool, DynamicMessage, Value as Field};

use super::messages::{EvaluateResponse, METHOD, NamedResult, Outcome};
use super::*;
use crate::evaluator::{Engine, Resources};
use crate::model::trace::Trace;
use crate::net::limiter::TrafficSource;
use crate::service::Config;
use crate::testing::{span, trace};

type Calls = Arc<Mutex<Vec<(HeaderMap, Bytes)>>>;

/// Serves `answer`, which is told how many calls came before, on a free loopback port.
async fn serve<F: Future<Output = Response> + Send + 'static>(
    answer: impl Fn(usize) -> F + Clone + Send + Sync + 'static,
) -> (String, Calls) {
    let calls = Calls::default();
    let seen = Arc::clone(&calls);
    let router = axum::Router::new().fallback(move |headers: HeaderMap, body: Bytes| {
        let mut seen = seen.lock();
        seen.push((headers, body));
        answer(seen.len() - 1)
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, router).into_future());
    (address, calls)
}

fn load(settings: &str, entries: &str) -> Result<Arc<Engine>, ConfigError> {
    load_for(TrafficSource::Live, settings, entries)
}

fn load_for(
    traffic: TrafficSource,
    settings: &str,
    entries: &str,
) -> Result<Arc<Engine>, ConfigError> {
    let text = format!("custom_evaluators: {{Mine: {{{settings}}}}}\nevaluators: [{entries}]");
    let (config, resources) =
        (Config::parse("c.yaml", &text)?, Resources { traffic, ..Resources::default() });
    Ok(Arc::new(config.engine_and_judges(&Registry::builtin(), &resources)?.0))
}

fn answered() -> Trace {
    let root = span(1, 0).attribute("output.value", "Yes").attribute("eval.case", "first");
    trace([root, span(2, 1).attribute("secret", "hidden")])
}

async fn outcomes(engine: &Arc<Engine>) -> String {
    let trace = answered();
    let mut scoring = engine.score(&trace);
    while let Some(pending) = &mut scoring.pending
        && let Some(more) = pending.next(&trace).await
    {
        scoring.evaluations.extend(more);
    }
    let each = scoring.evaluations.iter().map(|done| match &done.result {
        Ok(score) => format!("{} {}", json!(score.value), done.explanation().unwrap_or("")),
        Err(why) => format!("{} {}", why.reason, done.explanation().unwrap_or("")),
    });
    each.map(|line| line.trim().to_owned()).collect::<Vec<_>>().join(" | ")
}

const PASS: &str = r#"{"results": [{"boolean": true}]}"#;

#[tokio::test]
async fn an_answer_becomes_scores_skips_or_errors() {
    let several = "results: [a, b]";
    for (settings, results, want) in [
        ("", r#"[{"boolean": false, "reason": "No.", "label": null}]"#, "false No."),
        ("", r#"[{"name": "any", "number": 2}]"#, "2.0"),
        ("", r#"[{"label": "calm"}]"#, "\"calm\""),
        ("", "[]", "missing_input the server gave no result"),
        ("", "[{}]", "evaluator_error the answer is not an EvaluateResponse: a result needs"),
        ("", r#"[{"boolean": true, "error": "x"}]"#, "evaluator_error the answer is not"),
        ("", r#"[{"boolean": "true"}]"#, "evaluator_error the answer is not"),
        (
            "",
            r#"[{"name": "a", "number": 1}, {"name": "b", "number": 2}]"#,
            r#"evaluator_error the server's results are ["a", "b"]; list them"#,
        ),
        (
            several,
            r#"[{"name": "b", "error": "x"}, {"name": "a", "number": 1}]"#,
            "1.0 | evaluator_error x",
        ),
        (several, r#"[{"name": "a", "boolean": true}]"#, "true | missing_input"),
        (several, r#"[{"skip": "why"}]"#, "missing_input why | missing_input why"),
        (several, r#"[{"boolean": true}]"#, "evaluator_error"),
    ] {
        let body = format!(r#"{{"results": {results}}}"#);
        let (address, calls) =
            serve(move |_| std::future::ready(body.clone().into_response())).await;
        let engine = load(&format!("endpoint: 'http://{address}', {settings}"), "Mine").unwrap();
        let got = outcomes(&engine).await;
        assert!(got.starts_with(want), "{results}: {got}");
        assert_eq!(calls.lock().len(), 1, "{results}");
    }
}

#[tokio::test]
async fn a_request_holds_what_the_config_names_and_no_more() {
    let (address, calls) = serve(async |_| PASS.into_response()).await;
    let endpoint = format!("endpoint: 'http://{address}', headers: {{x-key: k}}");
    for (settings, entry, pointer, want) in [
        ("", "Mine: 50", "/arguments", json!([50])),
        ("", "Mine: null", "/arguments", json!([null])),
        ("", "Mine", "/arguments", json!({})),
        ("", "Mine: [1.0]", "/arguments", json!([[1.0]])),
        ("", "Mine: {threshold: 0.5, sample: 1}", "/arguments", json!({"threshold": 0.5})),
        ("arguments: {a: 1, b: 1}", "Mine: {b: 2}", "/arguments", json!({"a": 1, "b": 2})),
        ("", "Mine", "/evaluator", json!("Mine")),
        ("", "Mine", "/case_name", json!("first")),
        (
            "",
            "Mine",
            "/case",
            json!({"output": "Yes", "raw_output": "Yes", "metadata": {}, "duration": 0.001}),
        ),
        ("", "Mine", "/spans", Value::Null),
        ("fields: [output]", "Mine", "/case", json!({"output": "Yes"})),
        ("fields: []", "Mine: {input_mapping: {text: output}}", "/inputs", json!({"text": "Yes"})),
        (
            "spans: true",
            "Mine",
            "/spans/resourceSpans/0/scopeSpans/0/spans/1/name",
            json!("span 2"),
        ),
    ] {
        assert_eq!(
            outcomes(&load(&format!("{endpoint}, {settings}"), entry).unwrap()).await,
            "true"
        );
        let (headers, body) = calls.lock().pop().unwrap();
        let request: Value = serde_json::from_slice(&body).unwrap();
        assert_eq!(request.pointer(pointer).unwrap_or_default(), &want, "{settings} {entry}");
        assert_eq!(headers["x-key"], "k");
    }
    let engine = load(&format!("{endpoint}, fields: [input]"), "Mine").unwrap();
    assert_eq!(outcomes(&engine).await, "missing_input the trace has no input");
    assert!(calls.lock().is_empty());
}

#[tokio::test]
async fn fields_and_spans_are_redacted_and_the_dataset_still_applies() {
    let (address, calls) = serve(async |_| PASS.into_response()).await;
    let settings =
        format!("endpoint: 'http://{address}', spans: true, redact: {{patterns: [Yes]}}");
    // `load` closes the last list.
    let engine = load(&settings, "Mine]\ncases: [{name: first, expected_output: Yes sir}").unwrap();
    assert_eq!(outcomes(&engine).await, "true");
    let body = String::from_utf8(calls.lock()[0].1.to_vec()).unwrap();
    assert!(
        !body.contains("Yes") && body.contains(r#""expected_output":"[REDACTED] sir""#),
        "{body}"
    );
}

#[tokio::test]
async fn only_a_transient_failure_is_retried() {
    for (status, want, attempts) in [
        (503, "true", 2),
        (429, "true", 2),
        (500, "evaluator_error HTTP 500 Internal Server Error", 1),
        (401, "evaluator_error HTTP 401 Unauthorized", 1),
    ] {
        let refusal = (StatusCode::from_u16(status).unwrap(), [("retry-after", "0")]);
        let answer =
            move |call| if call == 0 { refusal.into_response() } else { PASS.into_response() };
        let (address, calls) = serve(move |call| std::future::ready(answer(call))).await;
        let engine = load(&format!("endpoint: 'http://{address}'"), "Mine").unwrap();
        assert_eq!((&*outcomes(&engine).await, calls.lock().len()), (want, attempts));
    }
    let (address, _) = serve(|_| std::future::pending()).await;
    let engine =
        load(&format!("endpoint: 'http://{address}', timeout: 20ms, max_retries: 0"), "Mine");
    assert_eq!(outcomes(&engine.unwrap()).await, "timeout no answer within 20ms");
}

#[tokio::test]
async fn uses_of_one_server_share_its_concurrency() {
    let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let shared = Arc::clone(&counts);
    let (address, _) = serve(move |_| {
        let counts = Arc::clone(&shared);
        async move {
            let [busy, peak] = &*counts;
            peak.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            busy.fetch_sub(1, SeqCst);
            PASS.into_response()
        }
    })
    .await;
    let engine =
        load(&format!("endpoint: 'http://{address}', max_concurrency: 2"), &"Mine, ".repeat(8));
    assert_eq!(outcomes(&engine.unwrap()).await, ["true"; 8].join(" | "));
    assert!(counts[1].load(SeqCst) <= 2);
}

#[test]
fn a_full_queue_sheds_live_traffic_only() {
    let large = trace([span(1, 0).attribute("output.value", "x".repeat(1 << 20))]);
    let settings = "endpoint: 'http://127.0.0.1:1', queue_mib: 1";
    let engine = load_for(TrafficSource::Live, settings, "Mine").unwrap();
    let (first, second) = (engine.score(&large), engine.score(&large));
    assert_eq!(second.evaluations[0].result.as_ref().unwrap_err().reason, Reason::Overload);
    drop(first);
    let engine = load_for(TrafficSource::Recorded, settings, "Mine").unwrap();
    assert!([engine.score(&large), engine.score(&large)].iter().all(|it| it.pending.is_some()));
}

#[tokio::test]
async fn grpc_is_framed_and_its_status_is_read() {
    let (address, calls) = serve(async |call| {
        let results =
            vec![NamedResult { outcome: Some(Outcome::Boolean(false)), ..NamedResult::default() }];
        let message = EvaluateResponse { results }.encode_to_vec();
        let body = [&[0, 0, 0, 0, message.len() as u8][..], &message].concat();
        ([("grpc-status", ["14", "0", "3"][call])], Body::from(body)).into_response()
    })
    .await;
    let engine =
        load(&format!("endpoint: '{address}', tls: {{insecure: true}}"), "Mine: 50").unwrap();
    assert_eq!(outcomes(&engine).await, "false");
    assert_eq!(outcomes(&engine).await, "evaluator_error gRPC InvalidArgument:");
    let request = EvaluateRequest::decode(&calls.lock()[0].1[5..]).unwrap();
    assert_eq!((&*request.evaluator, &*request.arguments), ("Mine", "[50]"));
}

#[tokio::test]
async fn a_token_that_the_server_repeats_stays_off_the_span() {
    let refusal = [("grpc-status", "3"), ("grpc-message", "not hunter2")];
    let (address, _) = serve(move |_| async move { refusal.into_response() }).await;
    let keys = "tls: {insecure: true}, headers: {authorization: Bearer hunter2}";
    let engine = load(&format!("endpoint: '{address}', {keys}"), "Mine").unwrap();
    assert_eq!(outcomes(&engine).await, "evaluator_error gRPC InvalidArgument: not [redacted]");
}

#[test]
fn a_mistake_is_named_at_the_start() {
    for (settings, entry, want) in [
        (
            "endpoint: localhost",
            "Equals: 1",
            "c.yaml:1: custom_evaluators.Mine.endpoint: expected a URL",
        ),
        ("endpoint: 'localhost:1', fields: [outptu]", "Mine", "did you mean `output`?"),
        ("endpoint: 'localhost:1', arguments: {a: 1}", "Mine: 1", "name this one too"),
        ("endpoint: 'localhost:1'", "Mien", "did you mean `Mine`?"),
    ] {
        let error = load(settings, entry).err().unwrap().to_string();
        assert!(error.contains(want), "{error}");
    }
}

fn schema() -> DescriptorPool {
    let mut compiler =
        protox::Compiler::new([concat!(env!("CARGO_MANIFEST_DIR"), "/proto")]).unwrap();
    compiler.open_file("evalcol/v1/evaluator.proto").unwrap().descriptor_pool()
}

#[test]
fn the_request_is_that_of_the_proto_file() {
    let method = schema().services().next().unwrap().methods().next().unwrap();
    assert_eq!(format!("/{}/{}", method.parent_service().full_name(), method.name()), METHOD);
    // Each field holds its own name, as JSON where that is needed.
    let request = EvaluateRequest {
        evaluator: "evaluator".into(),
        arguments: "\"arguments\"".into(),
        case: "\"case\"".into(),
        inputs: "\"inputs\"".into(),
        case_name: "case_name".into(),
        trace_id: "trace_id".into(),
        span_id: "span_id".into(),
        spans: Some(Vec::new()),
    };
    let read = DynamicMessage::decode(method.input(), &*request.encode_to_vec()).unwrap();
    let json: Map<_, _> = serde_json::from_slice(&request.to_json()).unwrap();
    assert_eq!((read.unknown_fields().count(), json.len()), (0, method.input().fields().len()));
    for field in method.input().fields() {
        assert!(read.has_field(&field) && json.contains_key(field.name()), "{}", field.name());
        if let Some(text) = read.get_field(&field).as_str() {
            assert_eq!(
                [text.trim_matches('"'), json[field.name()].as_str().unwrap()],
                [field.name(); 2]
            );
        }
    }
}

#[test]
fn the_response_is_that_of_the_proto_file() {
    let message = |name| schema().get_message_by_name(name).unwrap();
    let response = message("evalcol.v1.EvaluateResponse");
    let kind = response.get_field_by_name("results").unwrap().kind().as_message().unwrap().clone();
    assert_eq!((response.fields().len(), kind.fields().len()), (1, 7));
    for field in kind.oneofs().next().unwrap().fields() {
        let (value, json) = match field.default_value() {
            Field::Bool(_) => (Field::Bool(false), json!(false)),
            Field::F64(_) => (Field::F64(0.5), json!(0.5)),
            _ => (Field::String("text".into()), json!("text")),
        };
        let (mut whole, mut result) =
            (DynamicMessage::new(response.clone()), DynamicMessage::new(kind.clone()));
        result.set_field(&field, value);
        result.set_field_by_name("name", Field::String("n".into()));
        result.set_field_by_name("reason", Field::String("r".into()));
        whole.set_field_by_name("results", Field::List(vec![Field::Message(result)]));
        let json = json!({"results": [{field.name(): json, "name": "n", "reason": "r"}]});
        let from_json: EvaluateResponse = serde_json::from_value(json).unwrap();
        assert_eq!(EvaluateResponse::decode(&*whole.encode_to_vec()).unwrap(), from_json);
    }
}
