//! Builds spans and traces for unit tests.

use std::sync::Arc;

use serde_json::Value;

use crate::config::{self, ConfigError};
use crate::evaluator::{Context, Engine, Registry};
use crate::model::trace::Trace;
use crate::otlp::wire::{Payload, put_bytes, put_field, put_message};
use crate::otlp::{Request, SPAN_ATTRIBUTES, Signal, Span, SpanKind, Status, log_field};

/// Builds a span. By default it is in trace 1 and service `app`, starts at `id` ms and lasts 1 ms.
#[derive(Debug, Clone)]
pub(crate) struct SpanBuilder {
    service: String,
    scope: String,
    /// The encoded protobuf fields. A later field overrides an earlier one with the same number.
    fields: Vec<u8>,
}

/// The span `id` under `parent`, where 0 is no parent.
pub(crate) fn span(id: u64, parent: u64) -> SpanBuilder {
    let builder = SpanBuilder { service: "app".into(), scope: String::new(), fields: Vec::new() }
        .field(2, Payload::Bytes(&id.to_be_bytes()));
    let builder =
        if parent == 0 { builder } else { builder.field(4, Payload::Bytes(&parent.to_be_bytes())) };
    builder.trace(1).name(&format!("span {id}")).millis(id, id + 1)
}

/// The complete trace under the first of `spans`.
pub(crate) fn trace(spans: impl IntoIterator<Item = SpanBuilder>) -> Trace {
    Trace::from_spans(request(spans).spans().collect()).unwrap()
}

/// The engine for a YAML list of built-in evaluators.
pub(crate) fn engine(evaluators: &str) -> Result<Arc<Engine>, ConfigError> {
    let entries: Vec<_> = config::from_str(evaluators)?;
    Engine::load(&entries, &[], None, &Registry::builtin(), &Context::default()).map(Arc::new)
}

/// One request with all of `spans`.
pub(crate) fn request(spans: impl IntoIterator<Item = SpanBuilder>) -> Request {
    let mut body = Vec::new();
    for span in spans {
        put_message(&mut body, 1, |out| {
            put_message(out, 1, |out| put_attribute(out, 1, "service.name", &span.service.into()));
            put_message(out, 2, |out| {
                if !span.scope.is_empty() {
                    put_message(out, 1, |out| put_bytes(out, 1, span.scope.as_bytes()));
                }
                put_bytes(out, 2, &span.fields);
            });
        });
    }
    Request::decode(Signal::Traces, body.into()).unwrap()
}

/// A request with one log record that is evidence for `trace`.
pub(crate) fn evidence(trace: u128, text: &str) -> Request {
    let (mut record, mut body) = (Vec::new(), Vec::new());
    put_value(&mut record, log_field::BODY, &text.into());
    put_bytes(&mut record, log_field::TRACE_ID, &trace.to_be_bytes());
    put_bytes(&mut record, log_field::EVENT_NAME, b"gen_ai.choice");
    put_message(&mut body, 1, |out| put_message(out, 2, |out| put_bytes(out, 2, &record)));
    Request::decode(Signal::Logs, body.into()).unwrap()
}

impl SpanBuilder {
    /// Appends any field of the `Span` message, by its protobuf number.
    pub(crate) fn field(mut self, number: u32, payload: Payload<'_>) -> Self {
        put_field(&mut self.fields, number, payload);
        self
    }

    pub(crate) fn trace(self, id: u128) -> Self {
        self.field(1, Payload::Bytes(&id.to_be_bytes()))
    }

    pub(crate) fn name(self, name: &str) -> Self {
        self.field(5, Payload::Bytes(name.as_bytes()))
    }

    pub(crate) fn kind(self, kind: SpanKind) -> Self {
        self.field(6, Payload::Varint(kind as u64))
    }

    pub(crate) fn millis(self, start: u64, end: u64) -> Self {
        self.field(7, Payload::Fixed64(start * 1_000_000))
            .field(8, Payload::Fixed64(end * 1_000_000))
    }

    pub(crate) fn status(self, status: Status) -> Self {
        self.field(15, Payload::Bytes(&[3 << 3, status as u8]))
    }

    pub(crate) fn flags(self, flags: u32) -> Self {
        self.field(16, Payload::Fixed32(flags))
    }

    pub(crate) fn service(self, service: &str) -> Self {
        Self { service: service.into(), ..self }
    }

    pub(crate) fn scope(self, scope: &str) -> Self {
        Self { scope: scope.into(), ..self }
    }

    pub(crate) fn attribute(mut self, key: &str, value: impl Into<Value>) -> Self {
        put_attribute(&mut self.fields, SPAN_ATTRIBUTES, key, &value.into());
        self
    }

    /// `attributes` is a JSON object.
    pub(crate) fn event(mut self, name: &str, attributes: Value) -> Self {
        put_message(&mut self.fields, 11, |out| {
            put_bytes(out, 2, name.as_bytes());
            attributes
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(key, value)| put_attribute(out, 3, key, value));
        });
        self
    }

    pub(crate) fn build(self) -> Span {
        request([self]).spans().next().unwrap()
    }
}

pub(crate) fn put_attribute(out: &mut Vec<u8>, number: u32, key: &str, value: &Value) {
    put_message(out, number, |out| {
        put_bytes(out, 1, key.as_bytes());
        put_value(out, 2, value);
    });
}

pub(crate) fn put_value(out: &mut Vec<u8>, number: u32, value: &Value) {
    put_message(out, number, |out| match value {
        Value::Null => {}
        Value::String(text) => put_bytes(out, 1, text.as_bytes()),
        Value::Bool(boolean) => put_field(out, 2, Payload::Varint((*boolean).into())),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => put_field(out, 3, Payload::Varint(integer as u64)),
            None => put_field(out, 4, Payload::Fixed64(number.as_f64().unwrap().to_bits())),
        },
        Value::Array(items) => {
            put_message(out, 5, |out| items.iter().for_each(|item| put_value(out, 1, item)))
        }
        Value::Object(map) => put_message(out, 6, |out| {
            map.iter().for_each(|(key, item)| put_attribute(out, 1, key, item))
        }),
    });
}
