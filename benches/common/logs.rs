//! Message content as log records, as the GenAI conventions had it up to version 1.36.

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, KeyValueList, any_value::Value};
use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::trace::v1::Span;

use super::spans::{attribute, int, text};

/// Takes the messages off `span`. Those of a model request become its log records.
pub fn take_from(span: &mut Span) -> Vec<LogRecord> {
    for provider in span.attributes.iter_mut().filter(|pair| pair.key == "gen_ai.provider.name") {
        provider.key = "gen_ai.system".into();
    }
    let [input, output] = ["input", "output"].map(|side| take_messages(span, side));
    if !span.name.starts_with("chat") {
        return Vec::new();
    }
    let record = |event_name, body| LogRecord {
        observed_time_unix_nano: span.start_time_unix_nano,
        event_name,
        body: Some(AnyValue { value: Some(map(body)) }),
        attributes: vec![text("gen_ai.system", "openai")],
        trace_id: span.trace_id.clone(),
        span_id: span.span_id.clone(),
        ..Default::default()
    };
    let asked = input.into_iter().map(|(role, content)| {
        record(format!("gen_ai.{role}.message"), vec![text("content", content)])
    });
    let answered = output.into_iter().map(|(role, content)| {
        let message = attribute("message", map(vec![text("role", role), text("content", content)]));
        record(
            "gen_ai.choice".into(),
            vec![int("index", 0), text("finish_reason", "stop"), message],
        )
    });
    asked.chain(answered).collect()
}

fn map(values: Vec<KeyValue>) -> Value {
    Value::KvlistValue(KeyValueList { values })
}

/// The role and text of each message.
fn take_messages(span: &mut Span, side: &str) -> Vec<(String, String)> {
    let key = format!("gen_ai.{side}.messages");
    let taken = span.attributes.extract_if(.., |pair| pair.key == key).next();
    let Some(Value::StringValue(json)) = taken.and_then(|pair| pair.value?.value) else {
        return Vec::new();
    };
    let messages: Vec<serde_json::Value> = serde_json::from_str(&json).expect("a list of messages");
    let string = |value: &serde_json::Value| value.as_str().expect("text").to_owned();
    messages
        .iter()
        .map(|said| (string(&said["role"]), string(&said["parts"][0]["content"])))
        .collect()
}
