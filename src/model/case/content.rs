//! Reads attribute values as JSON, and detects content that was redacted or truncated.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::model::value;
use crate::otlp::{AnyValue, Attribute, COLLECTION_BYTES, ITEM_BYTES, Span};
use crate::util::memory::allowance::{self, TooLarge};

/// Why content is missing. When several reasons apply, the greatest variant is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Missing {
    /// It was not recorded.
    Absent,
    /// It was truncated, or is in no known format.
    Unreadable,
    /// A placeholder was recorded instead.
    Redacted,
}

/// The allowance remembers the refusal, and discards whatever is read in place of the value.
impl From<TooLarge> for Missing {
    fn from(_: TooLarge) -> Self {
        Self::Unreadable
    }
}

pub(super) type Recorded<T> = Result<T, Missing>;

/// The first of `candidates` that holds content, or else the greatest reason why none does.
pub(super) fn first<T>(candidates: impl IntoIterator<Item = Recorded<T>>) -> Recorded<T> {
    let mut worst = Missing::Absent;
    for candidate in candidates {
        match candidate {
            Ok(found) => return Ok(found),
            Err(missing) => worst = worst.max(missing),
        }
    }
    Err(worst)
}

/// `text`, unless it is a placeholder or ends in a truncation marker.
pub(super) fn intact(text: &str) -> Recorded<&str> {
    const PLACEHOLDERS: [&str; 8] = [
        "__REDACTED__",
        "[REDACTED]",
        "<REDACTED>",
        "redacted-by-litellm",
        "<elided>",
        "<not specified>",
        "<not serializable>",
        "****",
    ];
    const TRUNCATION_MARKERS: [&str; 5] =
        ["[truncated]", "<truncated>", "(truncated)", "...truncated", "size exceeding limit>"];
    // Some frameworks print their result, which adds a line break.
    let line = text.trim_end_matches('\n');
    let ends_with = |marker: &&str| {
        let tail = line.len().checked_sub(marker.len()).and_then(|start| line.get(start..));
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(marker))
    };
    if PLACEHOLDERS.iter().any(|placeholder| line.eq_ignore_ascii_case(placeholder))
        || text.starts_with("[Scrubbed due to ")
    {
        Err(Missing::Redacted)
    } else if TRUNCATION_MARKERS.iter().any(ends_with) {
        Err(Missing::Unreadable)
    } else {
        Ok(text)
    }
}

/// The SDK's limit on the length of an attribute, in characters, if the longest attribute of `span`
/// or of its events was evidently truncated.
pub(super) fn length_limit(span: &Span) -> Option<usize> {
    let of_events = || span.events().flat_map(|event| event.attributes().iter());
    limit_among(|| span.attributes().iter()).or_else(|| limit_among(of_events))
}

/// Only the longest text can show a limit. If a shorter one is unfinished JSON, the model stopped
/// there.
fn limit_among<'a, I: Iterator<Item = Attribute<'a>>>(attributes: impl Fn() -> I) -> Option<usize> {
    let texts = || attributes().filter_map(|attribute| attribute.value().as_str());
    let longest = texts().map(|text| text.chars().count()).max()?;
    let is_truncated = |text: &str| {
        let is_unfinished = || match text.starts_with("{\"") || text.starts_with("[{\"") {
            true => !is_closed(text),
            false => is_usual_limit(longest) && !text.ends_with(ENDINGS),
        };
        text.len() >= longest && is_unfinished() && text.chars().count() == longest
    };
    texts().any(is_truncated).then_some(longest)
}

/// The characters that finished text or JSON usually ends in.
const ENDINGS: [char; 12] = ['.', '!', '?', '。', '！', '？', '\n', '"', '`', ')', ']', '}'];

/// Whether people commonly choose this number as a limit. Few texts have such a length by chance.
fn is_usual_limit(length: usize) -> bool {
    length >= 256 && (length.is_power_of_two() || length.is_multiple_of(500) || length == 4095)
}

fn is_closed(json: &str) -> bool {
    !serde_json::from_str::<IgnoredAny>(json).is_err_and(|error| error.is_eof())
}

/// Reads a value that is either structured already or JSON text.
pub(super) fn json(value: Option<AnyValue<'_>>) -> Recorded<Value> {
    read(value, |text| value::parse(text).map_err(|_| Missing::Unreadable))
}

/// Parses text that looks like a JSON object or array, and keeps any other text as it is.
pub(super) fn json_or_text(value: Option<AnyValue<'_>>) -> Recorded<Value> {
    read(value, |text| {
        match text.trim_start().starts_with(['{', '[']).then(|| value::parse(text)) {
            Some(Ok(value)) => Ok(value),
            Some(Err(error)) if error.is_eof() => Err(Missing::Unreadable),
            _ => copy(text),
        }
    })
}

/// Recorded text as a value.
pub(super) fn copy(text: &str) -> Recorded<Value> {
    allowance::take(text.len())?;
    Ok(text.into())
}

/// Like [`json_or_text`], but also parses JSON scalars such as numbers and quoted strings.
pub(super) fn any_json_or_text(value: Option<AnyValue<'_>>) -> Recorded<Value> {
    json(value).or_else(|missing| {
        if missing == Missing::Redacted { Err(missing) } else { json_or_text(value) }
    })
}

/// Parses text only if the attribute `mime_key` says that it is JSON. Such text that does not parse
/// was truncated, and counts as missing.
pub(super) fn by_mime_type(span: &Span, value: AnyValue<'_>, mime_key: &str) -> Recorded<Value> {
    match value {
        AnyValue::Str(_) if span.str(mime_key) == Some("application/json") => json(Some(value)),
        AnyValue::Str(text) => copy(intact(text)?),
        value => Ok(value.to_json()),
    }
}

fn read(value: Option<AnyValue<'_>>, parse: impl Fn(&str) -> Recorded<Value>) -> Recorded<Value> {
    let value = match value {
        None | Some(AnyValue::Empty) => return Err(Missing::Absent),
        Some(AnyValue::Str(text)) => parse(intact(text)?)?,
        Some(AnyValue::Bytes(bytes)) => parse(str::from_utf8(bytes).or(Err(Missing::Unreadable))?)?,
        Some(structured) => structured.to_json(),
    };
    value.as_str().map(intact).transpose()?;
    Ok(value)
}

/// Parses a string that holds a JSON object or array, and returns any other value as it is.
pub(super) fn parse_if_json(value: Value) -> Value {
    value::parse_embedded(&value).unwrap_or(value)
}

/// The value of the first of `keys` that `object` has, skipping nulls.
pub(super) fn pick<'v>(object: &'v Value, keys: &[&str]) -> Option<&'v Value> {
    keys.iter().find_map(|key| object.get(key).filter(|value| !value.is_null()))
}

/// Like [`pick`], for text.
pub(super) fn pick_text<'v>(object: &'v Value, keys: &[&str]) -> Option<&'v str> {
    keys.iter().find_map(|key| object.get(key)?.as_str())
}

/// The list that keys such as `0.message.role` were flattened from.
pub(super) fn unflatten<'a>(
    entries: impl Iterator<Item = (&'a str, AnyValue<'a>)>,
) -> Recorded<Vec<Value>> {
    const MAX_DEPTH: usize = 10;
    let mut tree = Value::Null;
    for (key, value) in entries.filter(|(key, _)| key.starts_with(|c: char| c.is_ascii_digit())) {
        let mut leaf = &mut tree;
        allowance::take(ITEM_BYTES + key.len())?;
        for segment in key.splitn(MAX_DEPTH, '.') {
            if !leaf.is_object() {
                allowance::take(COLLECTION_BYTES + ITEM_BYTES)?;
                *leaf = Map::new().into();
            }
            leaf = &mut leaf[segment];
        }
        *leaf = value.to_json();
    }
    match with_lists(tree) {
        Value::Array(items) => Ok(items),
        _ => Err(Missing::Absent),
    }
}

/// Turns each object whose keys are all indexes into a list.
fn with_lists(value: Value) -> Value {
    let Value::Object(object) = value else { return value };
    let indexes: Option<Vec<u64>> = object.keys().map(|key| key.parse().ok()).collect();
    match indexes.filter(|indexes| !indexes.is_empty()) {
        Some(indexes) => {
            let mut items: Vec<_> = indexes.into_iter().zip(object.into_values()).collect();
            items.sort_by_key(|&(index, _)| index);
            items.into_iter().map(|(_, item)| with_lists(item)).collect()
        }
        None => object.into_iter().map(|(key, item)| (key, with_lists(item))).collect(),
    }
}
