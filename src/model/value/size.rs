//! How much memory a JSON value takes, and the parser that asks for that much first.

use serde::de::{Error, IgnoredAny};
use serde_json::Value;

use crate::otlp::json::string_end;
use crate::otlp::{COLLECTION_BYTES, ITEM_BYTES};
use crate::util::memory::allowance;

/// Parses recorded text, unless the value would not fit in the case's [`allowance`].
pub(crate) fn parse(text: &str) -> serde_json::Result<Value> {
    let bytes = match text.trim_start().as_bytes().first() {
        Some(b'{' | b'[' | b'"') => text.len() + structure_bytes(text),
        _ => 0,
    };
    if !allowance::fits(bytes) {
        // Text that is not JSON is not too large, and its caller may have another use for it.
        serde_json::from_str::<IgnoredAny>(text)?;
    }
    allowance::take(bytes).map_err(|_| Error::custom("the value is too large"))?;
    serde_json::from_str(text)
}

/// Roughly what the lists and objects of `json` take once it is parsed, without their text.
pub(crate) fn structure_bytes(json: &str) -> usize {
    let (mut rest, mut bytes) = (json.as_bytes(), 0);
    while let Some((first, after)) = rest.split_first() {
        rest = after;
        match first {
            b'"' => rest = string_end(rest).unwrap_or_default(),
            b'{' | b'[' => bytes += COLLECTION_BYTES,
            b',' | b':' => bytes += ITEM_BYTES,
            _ => {}
        }
    }
    bytes
}

/// Roughly the memory that `value` takes.
pub(crate) fn footprint(value: &Value) -> usize {
    sum(value, &|value| match value {
        Value::Array(items) => items.capacity() * size_of::<Value>(),
        Value::Object(entries) => COLLECTION_BYTES + entries.len() * ITEM_BYTES * 3 / 2,
        _ => 0,
    })
}

/// Roughly the length of `value` as text.
pub(crate) fn text_bytes(value: &Value) -> usize {
    sum(value, &|_| 8)
}

/// The bytes of all keys and strings in `value`, and what `overhead` gives for each of its parts.
fn sum(value: &Value, overhead: &impl Fn(&Value) -> usize) -> usize {
    overhead(value)
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(|item| sum(item, overhead)).sum(),
            Value::Object(entries) => {
                entries.iter().map(|(key, item)| key.len() + sum(item, overhead)).sum()
            }
            _ => 0,
        }
}
