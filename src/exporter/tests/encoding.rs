//! What the encoders write, read back by the validator and by prost.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;

use super::*;
use crate::exporter::encode::{SpanEncoder, score_events, separate};
use crate::model::score::{Reason, ScoreValue};
use crate::otlp::Span;
use crate::otlp::wire::Payload;

fn encode(cases: &[ScoredCase]) -> Request {
    let (body, _) = SpanEncoder::default().encode([].iter(), cases.iter(), usize::MAX).remove(0);
    ExportTraceServiceRequest::decode(&body[..]).unwrap();
    Request::decode(Signal::Traces, body).unwrap()
}

#[test]
fn spans_past_the_limit_go_on_in_another_request() {
    let sent = (1..=10).map(|id| span(id, 0).attribute("text", "x".repeat(1000)));
    let sent = Vec::from_iter(crate::testing::request(sent).spans());
    for (limit, want) in [(usize::MAX, vec![10]), (4500, vec![4, 4, 2]), (1, vec![1; 10])] {
        let (mut counts, mut came) = (Vec::new(), Vec::new());
        for (body, count) in SpanEncoder::default().encode(sent.iter(), [].iter(), limit) {
            assert!(body.len() <= limit || count == 1);
            counts.push(count);
            came.extend(Request::decode(Signal::Traces, body).unwrap().spans());
        }
        assert_eq!(counts, want, "{limit}");
        assert!(came.iter().map(Span::bytes).eq(sent.iter().map(Span::bytes)));
        assert!(came.iter().all(|span| span.origin().service() == "app"));
    }
}

fn attributes(span: Span) -> Value {
    let map = span.attributes().to_json();
    assert_eq!(map.len(), span.attributes().iter().count(), "a key appears twice");
    map.into()
}

fn root_with(attributes: &Value) -> SpanBuilder {
    let pairs = attributes.as_object().unwrap().iter();
    pairs.fold(span(1, 0), |span, (key, value)| span.attribute(key, value.clone()))
}

#[test]
fn each_result_takes_its_form() {
    let long = "é".repeat(9000);
    for (result, mut want) in [
        (Ok(true.into()), json!({"eval.a.score": 1.0, "eval.a.label": "pass"})),
        (
            Ok(Score::from(false).because(long.clone())),
            json!({"eval.a.score": 0.0, "eval.a.label": "fail", "eval.a.explanation": long}),
        ),
        (Ok(0.25.into()), json!({"eval.a.score": 0.25})),
        (Ok(ScoreValue::Label("calm".into()).into()), json!({"eval.a.label": "calm"})),
        (Err(Reason::Timeout.into()), json!({"eval.a.error": "timeout"})),
        (
            Err(Reason::JudgeError.because("refused")),
            json!({"eval.a.error": "judge_error: refused"}),
        ),
    ] {
        want["eval.failed"] = (want["eval.a.label"] == "fail").into();
        let sent = encode(&[case([span(1, 0)], [evaluation("a", 1, result)])]);
        assert_eq!(attributes(sent.spans().next().unwrap()), want);
    }
}

#[test]
fn spans_keep_their_bytes_and_skips_leave_no_mark() {
    let spans = || [span(1, 0).field(99, Payload::Bytes(b"new")), span(2, 1)];
    let skipped = case(spans(), [evaluation("a", 1, Err(Reason::Filtered.into()))]);
    let scored = case(spans(), [evaluation("a", 1, Ok(true.into()))]);
    let sent: Vec<_> = encode(&[skipped.clone(), scored]).spans().collect();
    let [root, child] = skipped.trace.spans() else { unreachable!() };
    assert_eq!(
        [sent[0].bytes(), sent[1].bytes(), sent[3].bytes()],
        [root, child, child].map(Span::bytes)
    );
    assert!(sent[2].bytes().strip_prefix(root.bytes()).is_some_and(|added| !added.is_empty()));
}

#[test]
fn a_span_gets_its_own_scores_and_the_root_sums_them_up() {
    let evaluations = [evaluation("a", 3, Ok(false.into())), evaluation("a", 2, Ok(0.5.into()))];
    let scored = case([span(1, 0), span(2, 1), span(3, 1), span(4, 1)], evaluations);
    let sent = encode(&[ScoredCase { stage: Stage::Pending, ..scored }]);
    let want = [
        json!({"eval.failed": true, "eval.pending": true}),
        json!({"eval.a.score": 0.5}),
        json!({"eval.a.score": 0.0, "eval.a.label": "fail"}),
        json!({}),
    ];
    assert_eq!(sent.spans().map(attributes).collect::<Vec<_>>(), want);
}

#[test]
fn upstream_scores_are_replaced_only_where_redone() {
    let ours = json!({"eval.a.score": 1.0, "eval.a.label": "pass"});
    for (why, upstream, others, failed) in [
        (
            "redone",
            json!({"eval.a.label": "fail", "eval.a.explanation": "old", "eval.a.error": "x"}),
            json!({}),
            false,
        ),
        (
            "another failed",
            json!({"eval.a.label": "fail"}),
            json!({"eval.a.b.label": "fail"}),
            true,
        ),
        ("another passed", json!({"eval.a.label": "fail"}), json!({"eval.b.label": "pass"}), false),
        (
            "a class may fail",
            json!({}),
            json!({"eval.b.label": "rude", "eval.metadata.a": 1}),
            true,
        ),
        ("no known cause", json!({}), json!({}), true),
    ] {
        let merged = |base: &Value, failed: bool| {
            let mut map = base.as_object().unwrap().clone();
            map.extend(others.as_object().unwrap().clone());
            map.insert("eval.failed".into(), failed.into());
            Value::from(map)
        };
        let root = root_with(&merged(&upstream, true)).field(99, Payload::Bytes(b"unknown"));
        let sent = encode(&[case([root], [evaluation("a", 1, Ok(true.into()))])]);
        let root = sent.spans().next().unwrap();
        assert_eq!(crate::otlp::wire::single(root.bytes(), 99), b"unknown");
        assert_eq!(attributes(root), merged(&ours, failed), "{why}");
    }
}

#[test]
fn a_failure_that_came_without_the_flag_still_fails_the_case() {
    for (came_with, failed) in [
        (json!({"eval.b.label": "fail"}), true),
        (json!({"eval.b.label": "rude"}), false),
        (json!({"eval.a.label": "fail"}), false),
        (json!({"eval.b.label": "fail", "eval.failed": false}), false),
    ] {
        let sent = encode(&[case([root_with(&came_with)], [evaluation("a", 1, Ok(true.into()))])]);
        assert_eq!(attributes(sent.spans().next().unwrap())["eval.failed"], failed, "{came_with}");
    }
}

#[test]
fn the_root_sums_up_both_hops() {
    let none = json!({});
    let (fine, failed) = (json!({"eval.failed": false}), json!({"eval.failed": true}));
    let waiting = json!({"eval.failed": false, "eval.pending": true});
    for (why, root, below, passes, stage, want) in [
        ("both pass", &fine, &none, true, Stage::Final, &fine),
        ("the first failed", &failed, &none, true, Stage::Final, &failed),
        ("the second failed", &fine, &none, false, Stage::Final, &failed),
        ("the first waits", &waiting, &none, true, Stage::Final, &waiting),
        ("the second waits", &fine, &none, true, Stage::Pending, &waiting),
        ("both wait", &waiting, &none, true, Stage::Pending, &waiting),
        ("a service below failed", &fine, &failed, true, Stage::Final, &failed),
        ("a service below waits", &none, &waiting, true, Stage::Final, &waiting),
    ] {
        let child = root_with(below).field(2, Payload::Bytes(&2_u64.to_be_bytes()));
        let child = child.field(4, Payload::Bytes(&1_u64.to_be_bytes()));
        let scored = case([root_with(root), child], [evaluation("a", 1, Ok(passes.into()))]);
        let mut sent = attributes(encode(&[ScoredCase { stage, ..scored }]).span(0).unwrap());
        sent.as_object_mut().unwrap().retain(|key, _| !key.starts_with("eval.a."));
        assert_eq!(&sent, want, "{why}");
    }
}

#[test]
fn each_resource_is_written_once() {
    let of = |id, service| case([span(1, 0).trace(id).service(service)], []);
    let sent = encode(&[of(1, "a"), of(2, "b"), of(3, "a")]);
    let spans =
        sent.spans().map(|span| (span.origin().service().to_owned(), span.trace_id().number()));
    assert_eq!(spans.collect::<Vec<_>>(), [("a".into(), 1), ("a".into(), 3), ("b".into(), 2)]);
    assert_eq!(as_json(&sent)["resourceSpans"].as_array().unwrap().len(), 2);
}

#[test]
fn an_event_names_its_span_and_resource() {
    let child = span(2, 1).service("model").attribute("gen_ai.response.id", "r1");
    let evaluations = [
        evaluation("a", 2, Ok(Score::from(false).because("rude"))),
        evaluation("b", 1, Err(Reason::Budget.into())),
        evaluation("c", 1, Err(Reason::Timeout.into())),
    ];
    let body = score_events([case([span(1, 0), child], evaluations)].iter());
    let sent = Request::decode(Signal::Logs, body.into()).unwrap();
    let events = sent.log_records().map(|(resource, record)| {
        assert_eq!((record.event_name(), record.time()), ("gen_ai.evaluation.result", Time(7)));
        let ids = (record.trace_id().unwrap().number(), record.span_id().unwrap().number());
        json!([resource.str("service.name"), ids, record.attributes().to_json()])
    });
    let failure = json!({
        "gen_ai.evaluation.name": "a", "gen_ai.evaluation.score.value": 0.0,
        "gen_ai.evaluation.score.label": "fail", "gen_ai.evaluation.explanation": "rude",
        "gen_ai.response.id": "r1", "eval.outcome": "fail",
    });
    let error =
        json!({"gen_ai.evaluation.name": "c", "error.type": "timeout", "eval.outcome": "error"});
    assert_eq!(
        events.collect::<Vec<_>>(),
        [json!(["model", [1, 2], failure]), json!(["app", [1, 1], error])]
    );
}

#[test]
fn halves_are_the_requests_that_their_items_would_make() {
    for signal in [Signal::Logs, Signal::Metrics] {
        let body = |texts: &[&str]| passthrough(signal, texts).passthrough[0].body().clone();
        let want = [(body(&["a"]), 1), (body(&["b", "c"]), 2)];
        assert_eq!(separate(signal, &body(&["a", "b", "c"]), 1..3), Some(want));
        assert_eq!(separate(signal, &body(&["a"]), 0..1), None);
    }
}
