//! Fields that an application states outright, in attributes of the root.

use serde_json::Value;

use crate::otlp::{AnyValue, Span};

pub(super) fn input(root: &Span) -> Option<Value> {
    read(root, "input.value", "input.mime_type")
}

pub(super) fn output(root: &Span) -> Option<Value> {
    read(root, "output.value", "output.mime_type")
}

pub(super) fn expected_output(root: &Span) -> Option<Value> {
    read(root, "eval.expected_output", "eval.expected_output.mime_type")
}

pub(super) fn metadata(root: &Span) -> Value {
    root.attributes().under("eval.metadata.").map(|(key, value)| (key, value.to_json())).collect()
}

/// Text is parsed only if its MIME type says JSON. If it then is not, it was cut short and counts as missing.
#[inline]
fn read(root: &Span, key: &str, mime_key: &str) -> Option<Value> {
    match root.attribute(key)? {
        AnyValue::Str(text) if root.str(mime_key) == Some("application/json") => {
            serde_json::from_str(text).ok()
        }
        value => Some(value.to_json()),
    }
}
