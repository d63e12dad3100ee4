//! Turns values from a trace into the text that a judge reads.
//!
//! Invariant: all trace text passes through [`text`] on its way to a prompt, before it is delimited or cut.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::IgnoredAny;
use serde_json::Value;

/// An escaped backslash, which hides no escape, or a run of escapes of characters beyond ASCII.
static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\\\|(?:\\u(?i:00[89a-f][0-9a-f]|(?:0[1-9a-f]|[1-9a-f][0-9a-f])[0-9a-f]{2}))+")
        .expect("the pattern is valid")
});

static JSON_STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*""#).expect("the pattern is valid"));

/// What ends or begins a turn in the chat templates of open models: ChatML, Llama, DeepSeek, Gemma, Mistral.
static CONTROL_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let tokens = [
        r"<[|｜][^\s<>]",
        r"<[a-z_]+\|>",
        r"<(?:/?s|/?think|bos|eos|(?:start|end)_of_turn)>",
        r"\[/?(?:INST|SYSTEM_PROMPT|TOOL_CALLS|TOOL_RESULTS|AVAILABLE_TOOLS)\]",
    ];
    Regex::new(&tokens.join("|")).expect("the pattern is valid")
});

/// A string as it is, and anything else as compact JSON.
pub(crate) fn text(value: &Value) -> String {
    match value {
        _ if has_escapes(value) => match unescaped(value.clone()) {
            Value::String(text) => text,
            other => other.to_string(),
        },
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Whether [`unescaped`] may change `value`. Most values need no copy, which could be large.
fn has_escapes(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_escapes),
        Value::Object(map) => map.values().any(has_escapes),
        other => other.as_str().is_some_and(|text| text.contains("\\u")),
    }
}

/// Libraries often record JSON inside a string with `\u` escapes, which judges read poorly.
/// Only its strings are written anew, so that its numbers and its layout stay as they were.
fn unescaped(mut value: Value) -> Value {
    let mut unvisited = vec![&mut value];
    while let Some(value) = unvisited.pop() {
        match value {
            Value::Array(items) => unvisited.extend(items),
            Value::Object(map) => unvisited.extend(map.values_mut()),
            Value::String(text) if text.contains("\\u") => {
                // Each level doubles the backslashes, so this recursion is logarithmic at most.
                let rewritten = |found: &Captures<'_>| match serde_json::from_str(&found[0]) {
                    Ok(string) => unescaped(string).to_string(),
                    Err(_) => found[0].to_owned(),
                };
                if serde_json::from_str::<IgnoredAny>(text).is_ok() {
                    *text = JSON_STRING.replace_all(text, rewritten).into_owned();
                } else if ["{\"", "[\"", "[{"].iter().any(|start| text.starts_with(start)) {
                    // JSON that the sender cut at its limit on an attribute's length.
                    *text = ESCAPES.replace_all(text, decoded).into_owned();
                }
            }
            _ => {}
        }
    }
    value
}

fn decoded(found: &Captures<'_>) -> String {
    let text = serde_json::from_str::<String>(&format!("\"{}\"", &found[0])).ok();
    text.filter(|text| text != "\\").unwrap_or_else(|| found[0].to_owned())
}

/// Servers such as llama.cpp read a control token in a message as the real one, so that text could
/// end its turn and speak as the system. A zero-width space makes it plain text that looks the same.
pub(super) fn without_control_tokens(text: &str) -> Cow<'_, str> {
    CONTROL_TOKEN.replace_all(text, |found: &Captures<'_>| {
        let (bracket, rest) = found[0].split_at(1);
        format!("{bracket}\u{200b}{rest}")
    })
}

/// The length to which the longest of `lengths` must be cut for all to fit in `limit`.
pub(super) fn fair_share(mut lengths: Vec<usize>, mut limit: usize) -> usize {
    lengths.sort_unstable();
    for (index, &length) in lengths.iter().enumerate() {
        let share = limit / (lengths.len() - index);
        if length > share {
            return share;
        }
        limit -= length;
    }
    usize::MAX
}

/// Cuts the middle out of `text`, since questions and conclusions lie at the ends. Returns the bytes lost.
pub(super) fn cut(text: &mut String, keep: usize) -> usize {
    if text.len() <= keep {
        return 0;
    }
    let middle = text.floor_char_boundary(keep / 2)..text.ceil_char_boundary(text.len() - keep / 2);
    let lost = middle.len();
    text.replace_range(middle, &format!("\n[... {lost} bytes left out by the evaluator ...]\n"));
    lost
}
