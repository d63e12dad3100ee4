//! Fields that an application states outright, in attributes of the root.

use serde_json::Value;

use super::convention::Side;
use super::experiment;
use super::reading::{self, Reading};
use crate::otlp::{AnyValue, Span};

/// `None` if nothing is stated. On an OpenInference span these keys hold a library's envelope instead.
pub(super) fn value(root: &Span, side: Side) -> Option<Reading<Value>> {
    if experiment::is_case(root) {
        return Some(experiment::value(
            root,
            if side == Side::Input { "inputs" } else { "output" },
        ));
    }
    let value = match side {
        Side::Input => root.attribute("input.value").map(|value| (value, "input.mime_type")),
        Side::Output => root.attribute("output.value").map(|value| (value, "output.mime_type")),
    };
    let (value, mime_key) = value.filter(|_| !root.has_attribute("openinference.span.kind"))?;
    Some(typed(root, value, mime_key))
}

pub(super) fn expected_output(root: &Span) -> Option<Value> {
    if experiment::is_case(root) {
        return experiment::value(root, "expected_output").ok().filter(|value| !value.is_null());
    }
    typed(root, root.attribute("eval.expected_output")?, "eval.expected_output.mime_type").ok()
}

pub(super) fn metadata(root: &Span) -> Value {
    if experiment::is_case(root)
        && let Some(metadata) = experiment::value(root, "metadata").ok().filter(|it| !it.is_null())
    {
        return metadata;
    }
    root.attributes().under("eval.metadata.").map(|(key, value)| (key, value.to_json())).collect()
}

/// Text is parsed only if its MIME type says JSON. If it then is not, it was cut short and counts as missing.
pub(super) fn typed(span: &Span, value: AnyValue<'_>, mime_key: &str) -> Reading<Value> {
    match value {
        AnyValue::Str(_) if span.str(mime_key) == Some("application/json") => {
            reading::json(Some(value))
        }
        AnyValue::Str(text) => reading::intact(text).map(Value::from),
        value => Ok(value.to_json()),
    }
}
