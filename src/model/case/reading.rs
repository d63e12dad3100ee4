//! Turns attribute values into JSON, telling content from what is left when it was withheld.

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::otlp::{AnyValue, Attribute, Span};

/// Why there is nothing to read. A later variant is the more telling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gap {
    /// It was not recorded.
    Absent,
    /// It was cut short, or is in no known shape.
    Unreadable,
    /// Something was recorded in its place.
    Redacted,
}

pub(super) type Reading<T> = Result<T, Gap>;

/// The first of `readings` that holds something, or else the most telling gap.
pub(super) fn first<T>(readings: impl IntoIterator<Item = Reading<T>>) -> Reading<T> {
    let mut worst = Gap::Absent;
    for reading in readings {
        match reading {
            Ok(found) => return Ok(found),
            Err(gap) => worst = worst.max(gap),
        }
    }
    Err(worst)
}

/// `text`, unless it is a placeholder or ends in a note that it was cut.
pub(super) fn intact(text: &str) -> Reading<&str> {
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
    const CUT_NOTES: [&str; 5] =
        ["[truncated]", "<truncated>", "(truncated)", "...truncated", "size exceeding limit>"];
    // Some frameworks print their result, which adds a line break.
    let line = text.trim_end_matches('\n');
    let ends_with = |note: &&str| {
        let tail = line.len().checked_sub(note.len()).and_then(|start| line.get(start..));
        tail.is_some_and(|tail| tail.eq_ignore_ascii_case(note))
    };
    if PLACEHOLDERS.iter().any(|placeholder| line.eq_ignore_ascii_case(placeholder))
        || text.starts_with("[Scrubbed due to ")
    {
        Err(Gap::Redacted)
    } else if CUT_NOTES.iter().any(ends_with) {
        Err(Gap::Unreadable)
    } else {
        Ok(text)
    }
}

/// The length in characters at which the SDK cut `span`'s attributes or its events', if the longest shows it.
pub(super) fn length_limit(span: &Span) -> Option<usize> {
    let of_events = || span.events().flat_map(|event| event.attributes().iter());
    limit_among(|| span.attributes().iter()).or_else(|| limit_among(of_events))
}

/// JSON that ends early beside a longer text was not cut by a limit: the model stopped there.
fn limit_among<'a, I: Iterator<Item = Attribute<'a>>>(attributes: impl Fn() -> I) -> Option<usize> {
    let texts = || attributes().filter_map(|attribute| attribute.value().as_str());
    let longest = texts().map(|text| text.chars().count()).max()?;
    let is_cut = |text: &str| {
        let breaks_off = || match text.starts_with("{\"") || text.starts_with("[{\"") {
            true => !is_closed(text),
            false => is_usual_limit(longest) && !text.ends_with(ENDINGS),
        };
        text.len() >= longest && breaks_off() && text.chars().count() == longest
    };
    texts().any(is_cut).then_some(longest)
}

/// What finished text and JSON end in.
const ENDINGS: [char; 12] = ['.', '!', '?', '。', '！', '？', '\n', '"', '`', ')', ']', '}'];

/// Whether people choose this number for a limit. Few texts have such a length by chance.
fn is_usual_limit(length: usize) -> bool {
    length >= 256 && (length.is_power_of_two() || length.is_multiple_of(500) || length == 4095)
}

fn is_closed(json: &str) -> bool {
    !serde_json::from_str::<IgnoredAny>(json).is_err_and(|error| error.is_eof())
}

/// A value that is structured already, or else JSON text.
pub(super) fn json(value: Option<AnyValue<'_>>) -> Reading<Value> {
    read(value, |text| serde_json::from_str(text).map_err(|_| Gap::Unreadable))
}

/// A value whose text is a JSON object or array if it looks like one, and otherwise just text.
pub(super) fn json_or_text(value: Option<AnyValue<'_>>) -> Reading<Value> {
    read(value, |text| match structure(text) {
        Some(Ok(value)) => Ok(value),
        Some(Err(error)) if error.is_eof() => Err(Gap::Unreadable),
        _ => Ok(text.into()),
    })
}

/// Like [`json_or_text`], where numbers and quoted strings are JSON too.
pub(super) fn any_json_or_text(value: Option<AnyValue<'_>>) -> Reading<Value> {
    json(value).or_else(|gap| if gap == Gap::Redacted { Err(gap) } else { json_or_text(value) })
}

fn read(value: Option<AnyValue<'_>>, parse: impl Fn(&str) -> Reading<Value>) -> Reading<Value> {
    let value = match value {
        None | Some(AnyValue::Empty) => return Err(Gap::Absent),
        Some(AnyValue::Str(text)) => parse(intact(text)?)?,
        Some(AnyValue::Bytes(bytes)) => parse(str::from_utf8(bytes).or(Err(Gap::Unreadable))?)?,
        Some(structured) => structured.to_json(),
    };
    value.as_str().map(intact).transpose()?;
    Ok(value)
}

fn structure(text: &str) -> Option<serde_json::Result<Value>> {
    text.trim_start().starts_with(['{', '[']).then(|| serde_json::from_str(text))
}

/// The object or array that a string holds as JSON; anything else as it is.
pub(super) fn opened(value: Value) -> Value {
    value.as_str().and_then(structure).and_then(Result::ok).unwrap_or(value)
}

/// The first of `keys` that `object` has, and not as null.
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
) -> Reading<Vec<Value>> {
    const DEEPEST: usize = 10;
    let mut tree = Value::Null;
    for (key, value) in entries.filter(|(key, _)| key.starts_with(|c: char| c.is_ascii_digit())) {
        let leaf = key.splitn(DEEPEST, '.').fold(&mut tree, |node, segment| {
            if !node.is_object() {
                *node = Map::new().into();
            }
            &mut node[segment]
        });
        *leaf = value.to_json();
    }
    match with_lists(tree) {
        Value::Array(items) => Ok(items),
        _ => Err(Gap::Absent),
    }
}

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
