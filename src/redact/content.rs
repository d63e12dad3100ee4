//! Separates the attributes that may hold message content from those that only describe a call.
//!
//! Libraries add keys with every release, so this goes by the words in a key and the shape of its
//! value, not by a list of keys.
//!
//! Invariant: in a GenAI library's namespace, text is content unless it is known not to be.

use std::sync::LazyLock;

use foldhash::HashSet;
use smallvec::SmallVec;

use crate::otlp::AnyValue;

/// Longer text is treated as content.
const MAX_LABEL_BYTES: usize = 256;

type Words = LazyLock<HashSet<&'static [u8]>>;

/// Words that mark content wherever they stand in a key. A final `s` is ignored in all these lists.
static CONTENT: Words = LazyLock::new(|| {
    set_of(
        "answer arg argument body chunk completion content doc document embedding \
    explanation history input instruction kwarg message msg output payload prompt query question \
    reasoning reply result retrieval stacktrace statement text thinking thought transcript value",
    )
});

/// Words that mark content at the end of a key.
static CONTENT_AT_END: Words =
    LazyLock::new(|| set_of("context data error param parameter request response return"));

/// Words that make a number a measure of content rather than content.
static MEASURES: Words = LazyLock::new(|| {
    set_of("byte cost count duration latency length ms second size time token usage")
});

/// If a key has one of these words, a JSON value that holds only numbers is not content.
static USAGE_WORDS: Words = LazyLock::new(|| set_of("usage cost"));

/// The first words of the keys that GenAI libraries write.
static NAMESPACES: Words = LazyLock::new(|| {
    set_of(
        "agent ai anthropic autogen crewai db embedding eval gcp gen graph \
    guardrail haystack langchain langfuse langsmith litellm llm logfire mcp mlflow openai \
    openinference openlit pydantic reranker spring tool traceloop",
    )
});

/// The last words of the keys in those namespaces whose text only names or classifies.
static LABELS: Words = LazyLock::new(|| {
    set_of(
        "fingerprint format id kind level model name namespace operation provider \
    reason role status system tier time timestamp type version",
    )
});

/// Whether `key` is one of evalcol's own results, other than an explanation.
pub(super) fn is_score(key: &str) -> bool {
    if let Some(rest) = key.strip_prefix("eval.").filter(|rest| !rest.starts_with("metadata.")) {
        return matches!(rest, "failed" | "pending" | "outcome")
            || [".score", ".label", ".error"].iter().any(|field| rest.ends_with(field));
    }
    let event_field = key.strip_prefix("gen_ai.evaluation.");
    key == "error.type" || matches!(event_field, Some("name" | "score.value" | "score.label"))
}

/// The key of an explanation in a score event.
pub(super) const EXPLANATION: &str = "gen_ai.evaluation.explanation";

/// Whether `key` holds the explanation of a score, or the details of an evaluator's error.
pub(super) fn is_explanation(key: &str) -> bool {
    let is_field = || key.ends_with(".explanation") || key.ends_with(".error");
    key == EXPLANATION || (key.starts_with("eval.") && is_field())
}

/// Whether the query of this attribute's URL can hold a question or a tool's arguments.
pub(super) fn is_url(key: &str) -> bool {
    matches!(key, "url.full" | "http.url" | "http.target")
}

/// Whether an attribute may hold a message, a document, or a tool's arguments or result.
pub(super) fn is_content(key: &str, value: AnyValue<'_>) -> bool {
    if is_url(key) || key.ends_with(".mime_type") || key == "gen_ai.output.type" {
        return false;
    }
    let words = words(key);
    let any_of = |list| words.iter().any(|word| is_among(word, list));
    let ends_in = |list| words.last().is_some_and(|word| is_among(word, list));
    let key_means_content = any_of(&CONTENT) || ends_in(&CONTENT_AT_END);
    match value {
        AnyValue::Empty => false,
        AnyValue::Int(_) | AnyValue::Double(_) | AnyValue::Bool(_) => {
            key_means_content && !any_of(&MEASURES)
        }
        _ if any_of(&USAGE_WORDS) && is_json_of_numbers(value) => false,
        _ if key_means_content || !is_label(value) => true,
        _ => words.first().is_some_and(|word| is_among(word, &NAMESPACES)) && !ends_in(&LABELS),
    }
}

/// Splits `key` at punctuation and at camel-case boundaries.
fn words(key: &str) -> SmallVec<[&[u8]; 8]> {
    let parts = key.as_bytes().split(|byte| !byte.is_ascii_alphabetic());
    let continues = |a: &u8, b: &u8| !(a.is_ascii_lowercase() && b.is_ascii_uppercase());
    parts.flat_map(|part| part.chunk_by(continues)).collect()
}

fn set_of(words: &'static str) -> HashSet<&'static [u8]> {
    words.split(' ').map(str::as_bytes).collect()
}

fn is_among(word: &[u8], known: &Words) -> bool {
    let lowercase: SmallVec<[u8; 32]> = word.iter().map(u8::to_ascii_lowercase).collect();
    known.contains(&lowercase[..])
        || word.ends_with(b"s") && known.contains(&lowercase[..word.len() - 1])
}

/// Whether `value` is a number, a boolean or short text that is not JSON, or a list of those.
fn is_label(value: AnyValue<'_>) -> bool {
    match value {
        AnyValue::Str(text) => {
            text.len() <= MAX_LABEL_BYTES && !text.trim_start().starts_with(['{', '['])
        }
        AnyValue::Array(items) => items.iter().all(is_label),
        AnyValue::Map(_) | AnyValue::Bytes(_) => false,
        _ => true,
    }
}

/// Some libraries record token counts as one JSON object.
fn is_json_of_numbers(value: AnyValue<'_>) -> bool {
    fn has_text(value: &serde_json::Value) -> bool {
        let fields = value.as_object().into_iter().flat_map(|map| map.values());
        value.is_string() || fields.chain(value.as_array().into_iter().flatten()).any(has_text)
    }
    /// Counts are never this long, and longer text could take much memory to parse.
    const MAX_BYTES: usize = 16 << 10;
    let text = value.as_str().filter(|text| text.len() <= MAX_BYTES);
    let json = text.and_then(|text| serde_json::from_str(text).ok());
    json.is_some_and(|json| !has_text(&json))
}
