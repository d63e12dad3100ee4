use std::fs::{self, File};
use std::path::Path;

use serde_json::json;

use super::*;
use crate::model::trace::Trace;
use crate::otlp::file::Records;
use crate::otlp::wire::Payload;
use crate::otlp::{Request, json};
use crate::testing::{request, span, trace};

const MASK_ALL: &str = r"{mask: [email, phone, card, iban], patterns: ['ACC-\S+', 'Zoë']}";

fn redaction(yaml: &str) -> Redaction {
    crate::config::from_str(yaml).unwrap()
}

impl Redaction {
    /// The spans and logs of `trace`, redacted.
    fn trace<'a>(&self, trace: &'a Trace) -> Cow<'a, Trace> {
        self.0.as_ref().map_or(Cow::Borrowed(trace), |policy| {
            Cow::Owned(wire::trace(policy, trace, trace.spans()))
        })
    }
}

/// The request after redaction, as OTLP/JSON.
fn redacted(yaml: &str, signal: Signal, body: &[u8]) -> String {
    let body = redaction(yaml).request(signal, body).into_owned();
    let mut text = Vec::new();
    json::from_wire(signal, Request::decode(signal, body.into()).unwrap().body(), &mut text);
    String::from_utf8(text).unwrap()
}

#[test]
fn masks_see_through_json_and_leave_it_valid() {
    for (text, want) in [
        ("write to ann@example.com now", "write to [EMAIL] now"),
        ("ACC-1 and ACC-2:ann@example.com", "[REDACTED] and [REDACTED]"),
        (r#"{"to": "ann\u0040example.com", "n": 1.50}"#, r#"{"to": "[EMAIL]", "n": 1.50}"#),
        (r#"["hi\nZo\u00eb\ud83d\ude00\ud83d"]"#, r#"["hi\n[REDACTED]\ud83d\ude00\ud83d"]"#),
        (r#"{"a":"ACC-1","b":"x"}"#, r#"{"a":"[REDACTED]","b":"x"}"#),
        (r#"{"a":"ACC-1\"\\"}"#, r#"{"a":"[REDACTED]"}"#),
        (r#"{"card":4111111111111111}"#, r#"{"card":"[CARD]"}"#),
        (r#"{"args":"{\"card\":4111111111111111}"}"#, r#"{"args":"{\"card\":\"[CARD]\"}"}"#),
        (r#"["[\"ann\\u0040example.com\"]"]"#, r#"["[\"[EMAIL]\"]"]"#),
        (
            r#"{"phone": "4155550123", "order": "4155550123"}"#,
            r#"{"phone": "[PHONE]", "order": "4155550123"}"#,
        ),
        (r#"{"ann@example.com": true}"#, r#"{"[EMAIL]": true}"#),
        (r#"{"cut": "ann\u0040example.com and mo"#, r#"{"cut": "[EMAIL] and mo"#),
        (r"C:\users\nothing \u12", r"C:\users\nothing \u12"),
    ] {
        assert_eq!(redaction(MASK_ALL).mask(text), want);
    }
}

#[test]
fn an_explanation_hides_a_value_that_has_lost_its_context() {
    let redaction = redaction("{mask: [phone], patterns: ['^user-.*$']}");
    let masker = &redaction.0.as_ref().unwrap().masker;
    for (text, want) in [
        ("It gives out 4155550123, and 44 20 7946 0958.", "It gives out [PHONE], and [PHONE]."),
        ("span `user-7` matches", "span `[REDACTED]` matches"),
    ] {
        for key in [content::EXPLANATION, "eval.tone.explanation", "eval.tone.error"] {
            assert_eq!(masker.text(key, text), want);
        }
        assert_ne!(masker.text("output.value", text), want);
    }
    let harmless = "Order 4155550123 of 2026-01-15 10:30 scores 0.123456789, at 1500000 tokens.";
    assert_eq!(masker.text(content::EXPLANATION, harmless), harmless);
}

#[test]
fn a_message_from_a_server_is_masked_before_it_is_cut() {
    for max_bytes in 0..50 {
        let message = server_message("bad 4111111111111111 of ann@example.com", max_bytes);
        assert!("bad [CARD] of [EMAIL]".starts_with(message.trim_end_matches('…')), "{message}");
    }
}

#[test]
fn json_stays_valid_whatever_a_pattern_matches() {
    let mut random = fastrand::Rng::with_seed(5);
    let pieces = ["a", "7", "\"", "\\", "\n", "é", "😀", "{", ":", " ", "\\u0061", "[1]", "\u{1}"];
    for pattern in [".", r"\W+", r"\\", r"\d", "u0", "(?s).*", r#"".*""#] {
        let redaction = redaction(&json!({"patterns": [pattern]}).to_string());
        for _ in 0..100 {
            let text: String = (0..6).map(|_| random.choice(pieces).unwrap()).collect();
            let inner = json!({"k": text, "n": random.i32(..)}).to_string();
            let masked = redaction.mask(&json!([inner]).to_string()).into_owned();
            let [inner]: [String; 1] = serde_json::from_str(&masked).expect(&masked);
            assert!(serde_json::from_str::<Value>(&inner).expect(&masked).is_object());
        }
    }
}

/// Requests of each signal with `text` in every place that holds text.
fn requests_with(text: &str) -> [(Signal, Vec<u8>); 3] {
    let value = json!({"stringValue": text});
    let nested = json!({"kvlistValue": {"values": [
        {"key": "list", "value": {"arrayValue": {"values": [value]}}},
    ]}});
    let attributes = json!([{"key": "prompt", "value": value}, {"key": "deep", "value": nested}]);
    let span = json!({
        "name": "work", "attributes": attributes, "status": {"code": 2, "message": text},
        "events": [{"attributes": attributes}], "links": [{"attributes": attributes}],
    });
    let logs = json!([{"body": value, "attributes": attributes}, {"body": nested}]);
    let point =
        json!({"attributes": attributes, "exemplars": [{"filteredAttributes": attributes}]});
    let metric = json!({"name": "work", "sum": {"dataPoints": [point]}});
    [
        (Signal::Traces, json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})),
        (Signal::Logs, json!({"resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]})),
        (Signal::Metrics, json!({"resourceMetrics": [{"scopeMetrics": [{"metrics": [metric]}]}]})),
    ]
    .map(|(signal, body)| (signal, json::to_wire(signal, body.to_string().as_bytes()).unwrap()))
}

#[test]
fn every_place_that_holds_text_is_covered() {
    let expected = requests_with("to [EMAIL]");
    for ((signal, body), (_, masked)) in requests_with("to ann@example.com").iter().zip(expected) {
        assert_eq!(redacted(MASK_ALL, *signal, body), redacted("none", *signal, &masked));
        assert!(redacted("{}", *signal, body).contains("ann@example.com"));
        for removal in ["drop_content: true", "keep_attributes: [other]"] {
            assert!(!redacted(removal, *signal, body).contains("ann"), "{removal} in {signal}");
        }
    }
}

#[test]
fn nothing_leaks_through_names_keys_numbers_resources_or_unknown_fields() {
    let sent = span(1, 0)
        .name("mail ann@example.com")
        .service("ann@example.com")
        .attribute("ann@example.com", 1)
        .attribute("bob@example.com", 2)
        .attribute("card", 4_111_111_111_111_111_i64)
        .field(99, Payload::Bytes(b"ann@example.com"));
    let sent = trace([sent]);
    let masked = redaction(MASK_ALL).trace(&sent);
    let root = masked.root();
    assert_eq!((root.name(), root.origin().service()), ("mail [EMAIL]", "[EMAIL]"));
    assert_eq!(root.attributes().iter().count(), 2);
    assert_eq!(Value::from(root.attributes().to_json()), json!({"[EMAIL]": 1, "card": "[CARD]"}));
    assert!(!String::from_utf8_lossy(root.bytes()).contains("example"));
}

#[test]
fn dropping_content_keeps_what_describes_a_call() {
    let kept = json!({
        "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 7, "llm.token_count.prompt": 7,
        "gen_ai.response.finish_reasons": ["stop"], "gen_ai.tool.name": "search", "session.id": "s",
        "langfuse.observation.usage_details": "{\"input\": 7}", "http.response.status_code": 200,
        "http.route": "/ask", "app.tenant": "acme", "mlflow.spanType": "\"TOOL\"",
        "eval.answer.score": 0.5, "eval.answer.label": "fail", "eval.failed": true,
    });
    let changed = json!({
        "output.value": 42, "gen_ai.brand_new": "x", "app.userQuestion": "x", "app.state": "{\"a\": 1}",
        "eval.answer.explanation": "x", "eval.expected_output": "x", "eval.tone.error": "timeout: x",
        "url.full": "https://host/weather?city=x",
    });
    let all = kept.as_object().unwrap().iter().chain(changed.as_object().unwrap());
    let sent =
        trace([all.fold(span(1, 0), |span, (key, value)| span.attribute(key, value.clone()))]);
    let after = |yaml| Value::from(redaction(yaml).trace(&sent).root().attributes().to_json());

    let mut want = kept.clone();
    (want["eval.tone.error"], want["url.full"]) = ("timeout".into(), "https://host/weather".into());
    assert_eq!(after("drop_content: true"), want);
    let want = json!({
        "gen_ai.usage.input_tokens": 7, "app.tenant": "acme", "eval.tone.error": "timeout",
        "eval.answer.score": 0.5, "eval.answer.label": "fail", "eval.failed": true,
    });
    assert_eq!(after("keep_attributes: [gen_ai.usage.*, app.tenant, http]"), want);
}

#[test]
fn off_copies_nothing() {
    let body = request([span(1, 0)]);
    assert!(matches!(redaction("none").request(Signal::Traces, body.body()), Cow::Borrowed(_)));
    assert!(matches!(Redaction::default().trace(&trace([span(1, 0)])), Cow::Borrowed(_)));
}

fn strings<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    match value {
        Value::String(text) => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| strings(item, found)),
        Value::Object(map) => map.values().for_each(|item| strings(item, found)),
        _ => {}
    }
}

#[test]
fn no_question_answer_document_or_argument_of_the_corpus_survives() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/corpus");
    let (mut with_model, mut visible) = (0, 0);
    for producer in fs::read_dir(corpus).unwrap().map(|entry| entry.unwrap().path()) {
        let Ok(truth) = File::open(producer.join("truth.json.zst")) else { continue };
        let truth: Value = serde_json::from_slice(&zstd::decode_all(truth).unwrap()).unwrap();
        let mut contents = Vec::new();
        for turn in truth["traces"].as_array().unwrap() {
            let calls = ["tool_calls", "requested_tool_calls"].map(|key| turn[key].as_array());
            let arguments = calls.into_iter().flatten().flatten().map(|call| &call["arguments"]);
            let fields = ["input", "output", "documents"].map(|key| &turn[key]);
            fields.into_iter().chain(arguments).for_each(|field| strings(field, &mut contents));
        }
        // Whatever escapes a library uses, a run of ASCII letters and spaces is written as it is.
        let runs = contents
            .iter()
            .flat_map(|text| text.split(|c: char| !c.is_ascii_alphabetic() && c != ' '));
        let runs: std::collections::BTreeSet<_> =
            runs.map(str::trim).filter(|run| run.len() > 4).collect();

        let (mut before, mut after) = (String::new(), String::new());
        for file in fs::read_dir(&producer).unwrap().map(|entry| entry.unwrap().path()) {
            if file.to_string_lossy().ends_with(".jsonl.zst") {
                for record in Records::new(File::open(file).unwrap()) {
                    let (signal, body) = record.unwrap().decode().unwrap();
                    before += &String::from_utf8_lossy(&body);
                    after += &redacted("drop_content: true", signal, &body);
                }
            }
        }
        for run in runs {
            visible += usize::from(before.contains(run));
            assert!(!after.contains(run), "{} still has `{run}`", producer.display());
        }
        with_model += usize::from(after.contains("gpt-4o-mini"));
    }
    assert!(
        with_model >= 19 && visible > 200,
        "{with_model} keep a model; {visible} texts were seen"
    );
}

#[test]
fn a_judge_sees_no_secret_unless_told_to() {
    const KEY: &str = "sk-proj-4fT9xQ2mL7vB1nR8cZ5kW3yH6dJ0pA";
    let sent = trace([span(1, 0).attribute("output.value", format!("ann@example.com has {KEY}"))]);
    for (judge, want) in [
        ("", Ok("ann@example.com has [SECRET]".to_owned())),
        ("redact: {mask: [email]}", Ok("[EMAIL] has [SECRET]".to_owned())),
        ("redact: {keep_attributes: [output.*]}", Ok("ann@example.com has [SECRET]".to_owned())),
        ("redact: none", Ok(format!("ann@example.com has {KEY}"))),
        ("redact: {drop_content: true}", Err(crate::model::score::Reason::MissingInput)),
    ] {
        let yaml = format!(
            "{{judge: {{model: 'openai:m', {judge}}}, evaluators: [LLMJudge: Is polite.]}}"
        );
        let config = crate::service::Config::parse("config", &yaml).unwrap();
        let engine = config.engine(&crate::evaluator::Registry::builtin()).unwrap();
        match (crate::evaluator::testing::preview(&engine, &sent), want) {
            (Ok(prompt), Ok(text)) => assert!(prompt.contains(&text), "{judge}: {prompt}"),
            (got, want) => assert_eq!(got.map_err(|skip| skip.reason), want),
        }
    }
}

#[test]
fn a_repeated_attribute_is_redacted_the_same_way_each_time() {
    let one = |id| {
        let named =
            span(id, id - 1).attribute("ann@example.com", 1).attribute("bob@example.com", 1);
        named.attribute("to", "ann@example.com").attribute("prompt", "hi").attribute("tier", "gold")
    };
    let sent = trace([1, 2, 3].map(one));
    let redacted = redaction("{mask: [email], drop_content: true}").trace(&sent);
    for span in redacted.spans() {
        let want = json!({"[EMAIL]": 1, "to": "[EMAIL]", "tier": "gold"});
        assert_eq!(
            (span.attributes().to_json().into(), span.attributes().iter().count()),
            (want, 3)
        );
    }
}
