//! Traffic is safe: the real binary through kills, outages, full disks, stops and reloads.

mod backlogs;
mod chaos;
mod kills;
mod lifecycle;
mod memory;
mod pressure;
mod refusals;
mod restarts;
mod tls;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value::Value};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, TracesData};
use prost::Message;

use crate::support::{Sink, wait_for, wait_until};

const ROOT: u64 = 1;
/// A leaf with this name fails its trace, so a verdict without it is seen to be wrong.
const FORBIDDEN: &str = "delete_database";
const EVALUATORS: &str = "evaluators: [{NoMatchingSpan: {query: {name_equals: delete_database}, evaluation_name: safe}}]";

/// The number in the environment variable `name`, or `default`.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// A config that exports to `sink`, with `more` keys.
fn config(sink: &Sink, more: &str) -> String {
    format!("{EVALUATORS}\nexporters: {{otlp_http: {{{}}}}}\n{more}", sink.keys())
}

/// A span under [`ROOT`], unless it is that span, with about `bytes` of text.
fn span(trace: u64, id: u64, name: &str, bytes: usize) -> Span {
    let text = Value::StringValue(format!("{trace:>13}.{id:<2}").repeat(bytes / 16));
    let value = Some(AnyValue { value: Some(text) });
    Span {
        trace_id: u128::from(trace).to_be_bytes().into(),
        span_id: id.to_be_bytes().into(),
        parent_span_id: if id == ROOT { Vec::new() } else { ROOT.to_be_bytes().into() },
        name: name.into(),
        start_time_unix_nano: id,
        end_time_unix_nano: 100,
        attributes: vec![KeyValue { key: "text".into(), value, ..KeyValue::default() }],
        ..Span::default()
    }
}

fn root(trace: u64) -> Span {
    span(trace, ROOT, "answer", 16)
}

fn leaf(trace: u64) -> Span {
    span(trace, 2, FORBIDDEN, 16)
}

fn request(spans: impl IntoIterator<Item = Span>) -> Vec<u8> {
    let scope_spans = vec![ScopeSpans { spans: spans.into_iter().collect(), ..<_>::default() }];
    TracesData { resource_spans: vec![ResourceSpans { scope_spans, ..<_>::default() }] }
        .encode_to_vec()
}

fn key(span: &Span) -> (Vec<u8>, Vec<u8>) {
    (span.trace_id.clone(), span.span_id.clone())
}

/// Waits for the root of `trace`, and gives its label from the evaluator `name`.
#[track_caller]
fn verdict(sink: &Sink, trace: u64, name: &str) -> Option<String> {
    let copies = wait_for("a root", || sink.spans().get(&key(&root(trace))).cloned());
    let label = copies[0].attributes.iter().find(|one| one.key == format!("eval.{name}.label"))?;
    let Some(Value::StringValue(label)) = label.value.clone()?.value else { return None };
    Some(label)
}

/// Waits for all that was `sent`, and checks that only scores were added and nothing else came.
#[track_caller]
fn assert_delivered(sink: &Sink, sent: &[Span]) {
    wait_until("every span", || sink.spans().len() >= sent.len());
    let mut arrived = sink.spans().clone();
    for span in sent {
        for mut copy in arrived.remove(&key(span)).expect("a span is lost") {
            copy.attributes.retain(|attribute| !attribute.key.starts_with("eval."));
            assert!(copy == *span, "{:?} has changed", key(span));
        }
    }
    assert_eq!(arrived.len(), 0, "spans were invented");
}
