//! What Phoenix and Langfuse are sent, and what their replies lead to.

use super::*;

/// A boolean, a number under a reserved name, a skip and an error, and feedback with a label.
const EVERY_KIND: &str = "
feedback: [thumbs]
evaluators:
- Equals: {value: good, evaluation_name: right}
- Expression: {expression: 'double(size(output))', threshold: 5, evaluation_name: note}
- EqualsExpected
- Expression: {expression: '1 / (size(output) - 3) > 0', evaluation_name: broken}
";

/// A trace, and feedback on its root from two people, on the trace, and on nothing.
fn one_trace() -> Job {
    let on_root = json!({"traceId": trace_id(1), "spanId": ROOT});
    let feedback = [
        thumbs(on_root.clone(), "ann"),
        thumbs(on_root, "bob"),
        thumbs(json!({"traceId": trace_id(1)}), "cy"),
        thumbs(json!({}), "di"),
    ];
    Job::new(&(spans([root(1, "bad")]) + &feedback.concat()))
}

#[test]
fn phoenix_gets_one_queued_annotation_for_each_score_however_often_it_is_sent() {
    let (job, server) = (one_trace(), Server::start());
    let config = format!("{EVERY_KIND}exporters: {{phoenix: }}");
    let variables = [("PHOENIX_COLLECTOR_ENDPOINT", &*server.url), ("PHOENIX_API_KEY", "word")];
    for _ in 0..2 {
        let (status, output) = job.run("eval --export in.jsonl", &config, &variables);
        assert!(status == 0 && output.contains("exporter phoenix sent 5 of 5 scores"), "{output}");
        assert_eq!(server.state().records.len(), 5);
    }
    assert_eq!(server.state().authorization, "Bearer word");
    assert!(server.state().calls.iter().all(|call| call.ends_with("_annotations")));
    let want = json!({
        "span_id": ROOT, "name": "eval.note", "annotator_kind": "CODE", "identifier": "evalcol",
        "result": {"label": "fail", "score": 3.0, "explanation": null},
        "metadata": {"outcome": "fail", "direction": "maximize", "threshold": 5.0},
    });
    assert_eq!(server.named("eval.note"), [want]);
    let about = |it: &Value| {
        json!([it["annotator_kind"], it["result"]["label"], it["span_id"], it["trace_id"]])
    };
    let (on_root, on_trace) =
        (json!(["HUMAN", "down", ROOT, null]), json!(["HUMAN", "down", null, trace_id(1)]));
    let feedback: Vec<_> = server.named("thumbs").iter().map(about).collect();
    assert_eq!(feedback, [on_root.clone(), on_root, on_trace]);
}

#[test]
fn langfuse_of_any_age_gets_one_typed_score_for_each_however_often_it_is_sent() {
    for is_older in [false, true] {
        let (job, server) = (one_trace(), Server::start());
        server.state().is_older = is_older;
        let config = format!("{EVERY_KIND}exporters: {{langfuse: }}");
        let variables = [
            ("LANGFUSE_BASE_URL", &*server.url),
            ("LANGFUSE_PUBLIC_KEY", "pk"),
            ("LANGFUSE_SECRET_KEY", "sk"),
            ("LANGFUSE_TRACING_ENVIRONMENT", "usual"),
        ];
        for _ in 0..2 {
            let (status, output) = job.run("eval --export in.jsonl", &config, &variables);
            assert!(
                status == 0 && output.contains("exporter langfuse sent 5 of 5 scores"),
                "{output}"
            );
            assert_eq!(server.state().records.len(), 5);
        }
        assert_eq!(server.state().authorization, "Basic cGs6c2s=");
        for (name, want) in [
            ("right", json!(["BOOLEAN", 0, "1970-01-01T00:00:02.500Z", "prod"])),
            ("note", json!(["NUMERIC", 3.0, "1970-01-01T00:00:02.500Z", "prod"])),
            ("thumbs", json!(["CATEGORICAL", "down", "1970-01-01T00:00:09.000Z", "usual"])),
        ] {
            let it = &server.named(name)[0];
            assert_eq!(
                json!([it["dataType"], it["value"], it["timestamp"], it["environment"]]),
                want
            );
            assert_eq!(
                (&it["traceId"], &it["metadata"]["outcome"]),
                (&json!(trace_id(1)), &json!("fail"))
            );
        }
        let on_root =
            server.state().records.values().filter(|it| it["observationId"] == ROOT).count();
        assert_eq!(on_root, 4);
    }
}

#[test]
fn at_trace_level_each_case_keeps_its_scores_and_other_spans_keep_theirs() {
    let other = |id: &str, parent: &str| {
        let mut span = root(1, "good");
        (span["spanId"], span["parentSpanId"]) = (json!(id), json!(parent));
        span["name"] = json!(if parent.is_empty() { "agent" } else { "step" });
        span
    };
    let job = Job::new(&spans([
        root(1, "bad"),
        other("00000000000000bb", ""),
        other("00000000000000cc", ROOT),
    ]));
    let step = "{MaxDuration: {seconds: 9s, scope: span, when: {name_equals: step}, evaluation_name: quick}}";
    let evaluators = RIGHT.replace(']', &format!(", {step}]"));
    for (kind, span) in
        [("phoenix: {", "span_id"), (&*format!("langfuse: {{{LANGFUSE_KEYS},"), "observationId")]
    {
        let server = Server::start();
        job.export(&format!(
            "{evaluators}\nexporters: {{{kind} level: trace, {}}}}}",
            server.keys()
        ));
        let spans = |name| Value::from_iter(server.named(name).iter().map(|it| it[span].clone()));
        assert_eq!(
            [spans("right"), spans("quick")],
            [json!([null, null]), json!(["00000000000000cc"])]
        );
    }
}

#[test]
fn replies_decide_what_is_sent_again_and_what_is_reported() {
    let job = Job::new(&spans([root(1, "good"), root(2, "good")]));
    let partly = json!({"accepted": 1, "rejected": 1, "errors": [{"message": "bad value"}]});
    let event = |status| json!({"successes": [], "errors": [{"id": "a", "status": status, "message": "no"}]});
    let (nothing, echo) =
        (Value::Null, json!("who is sk-lf-hunter2 (cGstbGYtMTpzay1sZi1odW50ZXIy)?"));
    for (script, calls, status, text) in [
        (vec![(500, nothing.clone()), (429, nothing.clone())], 3, 0, "sent 2 of 2"),
        (vec![(413, nothing.clone())], 3, 0, "sent 2 of 2"),
        (vec![(207, partly)], 1, 2, "sent 1 of 2 scores (rejected): bad value"),
        (vec![(207, nothing.clone())], 2, 0, "a body that is not Langfuse's"),
        (vec![(401, echo)], 2, 0, "check the key: \\\"who is [redacted] ([redacted])?"),
        (
            vec![(400, json!("first cause")); 6],
            6,
            2,
            "(refused): HTTP 400 Bad Request: \"first cause",
        ),
        (
            vec![(400, nothing.clone()), (207, event(400))],
            2,
            2,
            "sent 1 of 2 scores (rejected): no",
        ),
        (vec![(400, nothing.clone()), (207, event(500))], 3, 0, "sent 2 of 2"),
    ] {
        let server = Server::start();
        server.state().script = script.into();
        let config =
            format!("{RIGHT}\nexporters: {{langfuse: {{{}, {LANGFUSE_KEYS}}}}}", server.keys());
        let (ended, output) = job.try_export(&config);
        assert!(output.contains(text) && !output.contains("hunter2"), "{output}");
        assert_eq!((ended, server.state().calls.len()), (status, calls), "{output}");
    }
}

#[test]
fn no_request_is_larger_than_langfuse_takes() {
    let long = |trace| {
        let line = thumbs(
            json!({"traceId": trace_id(trace)}),
            &"\u{1}".repeat(if trace == 1 { 200_000 } else { 50_000 }),
        );
        line.replace("user.id", "gen_ai.evaluation.explanation")
    };
    let (job, server) = (
        Job::new(&(spans([root(1, "")]) + &(1..=4).map(long).collect::<String>())),
        Server::start(),
    );
    job.export(&format!(
        "feedback: [thumbs]\nexporters: {{langfuse: {{{}, {LANGFUSE_KEYS}}}}}",
        server.keys()
    ));
    let comments = server
        .named("thumbs")
        .into_iter()
        .map(|it| it["comment"].as_str().unwrap().chars().count());
    assert_eq!(comments.sum::<usize>(), 100_001 + 3 * 50_000);
}

#[test]
fn validate_names_the_backends_and_a_missing_key() {
    let config = "exporters: {phoenix: {api_key: hunter2}, langfuse: {endpoint: 'http://a:hunter2@localhost:9'}}";
    let (status, output) = Job::new("").run("validate", config, &[]);
    for text in [
        "http://localhost:6006/ (exporter phoenix)\n    receives scores and feedback",
        "http://localhost:9/ (exporter langfuse)",
        "LANGFUSE_SECRET_KEY",
    ] {
        assert!(status == 0 && output.contains(text) && !output.contains("hunter2"), "{output}");
    }
    let (status, output) = Job::new("").try_export(config);
    assert!(status == 2 && output.contains("LANGFUSE_SECRET_KEY"), "{output}");
}

#[test]
fn scores_hide_what_the_spans_to_the_same_server_hide() {
    let feedback = thumbs(json!({"traceId": trace_id(1)}), "ask ann@example.com")
        .replace("user.id", "gen_ai.evaluation.explanation");
    let job = Job::new(&(spans([root(1, "good")]) + &feedback));
    for backend in ["phoenix: {".into(), format!("langfuse: {{{LANGFUSE_KEYS},")] {
        for (is_same_server, own, want) in [
            (true, "", "ask [EMAIL]"),
            (true, "redact: none,", "ask ann@example.com"),
            (false, "redact: none,", "ask ann@example.com"),
            (false, "redact: {patterns: [ask]},", "] ann@example.com"),
        ] {
            let [server, other] = [(); 2].map(|()| Server::start());
            let for_spans = if is_same_server { &server } else { &other }.keys();
            job.export(&format!(
                "feedback: [thumbs]\nexporters: {{{backend} {own} {}}},\n  \
                 otlp_http: {{{for_spans}, signals: [traces], redact: {{mask: [email]}}}}}}",
                server.keys()
            ));
            let record = server.named("thumbs")[0].to_string();
            assert!(record.contains(want), "{record}");
        }
    }
}
