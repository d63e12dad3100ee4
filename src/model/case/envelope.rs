//! Unwraps an application's own values: the question in its arguments, the answer in what it
//! returned, and the texts in a retriever's result.
//!
//! These values can have any structure, so they are compared with the model's prompt and reply to
//! find the part that is meant. Without a prompt or a reply, only keys with unambiguous names
//! count.

use serde_json::value::RawValue;
use serde_json::{Number, Value};

use super::chat_format;
use super::content::{Missing, Recorded, intact, parse_if_json, pick};
use super::message::{Message, Speaker, last_answer, last_user_text};
use crate::model::value::{equal, parse};
use crate::util::memory::allowance::Scope;

/// The keys under which applications pass the question, the likeliest first.
const QUESTION_KEYS: [&str; 12] = [
    "question",
    "query",
    "user_input",
    "user_message",
    "user_msg",
    "user_query",
    "user_prompt",
    "query_str",
    "input",
    "message",
    "prompt",
    "task",
];
/// The keys under which applications return the answer, the likeliest first.
const ANSWER_KEYS: [&str; 7] =
    ["answer", "output", "response", "result", "final_output", "generation", "raw"];
/// How many levels of a value are searched for its question or answer.
const MAX_DEPTH: usize = 6;

/// A function's arguments without the `{args, kwargs}` around them, where that loses nothing.
pub(super) fn arguments(mut call: Value) -> Value {
    const KEYS: [&str; 4] = ["args", "kwargs", "self", "sanitize_inputs_outputs"];
    let is_call = call.as_object().is_some_and(|it| it.keys().all(|key| KEYS.contains(&&**key)));
    let unnamed = call["args"].as_array().map_or(0, Vec::len);
    match call["kwargs"].as_object().filter(|_| is_call).map(|named| (unnamed, named.len())) {
        Some((0, _)) => call["kwargs"].take(),
        Some((1, 0)) => call["args"][0].take(),
        _ => call,
    }
}

/// The question in an application's arguments. `prompt` gives the user's message in the first model
/// request.
pub(super) fn question<'p>(value: Value, prompt: impl Fn() -> Option<&'p str>) -> Recorded<Value> {
    if let Value::String(text) = &value {
        // If the argument is only an id, the prompt that was built from it is the better question.
        let is_id = || !is_prose(text) && prompt().is_some_and(|prompt| !prompt.contains(text));
        // A streaming chain records an empty input, and a resumed graph records `null`.
        let is_useless = text.is_empty() || text == "null" || is_python_object(text) || is_id();
        return if is_useless { Err(Missing::Unreadable) } else { Ok(value) };
    }
    if let Some(whole) = prompt().and_then(|prompt| json_within(prompt, &value)) {
        return Ok(whole.into());
    }
    let direct = [&value, &value["kwargs"], &value["args"][0]];
    // Messages that do not end with the user's are the history, and the question is beside them.
    let ends_in_question =
        |messages: &Vec<Message>| messages.last().is_some_and(|it| it.role == Speaker::User);
    let mut lists = direct.iter().filter_map(|value| chat_format::messages(value).ok());
    if let Some(messages) = lists.find(ends_in_question) {
        return last_user_text(messages).map(Value::from);
    }
    let values = nested_values(&value);
    let texts = || values.iter().filter_map(|value| value.as_str()).filter(|text| !text.is_empty());
    let named_directly = direct.into_iter().find_map(named_question);
    let found = match prompt() {
        Some(prompt) if texts().any(|text| text == prompt) => Some(prompt),
        _ if named_directly.is_some() => named_directly,
        // Each search reads the prompt, so only a few are made.
        Some(prompt) => {
            let named = values.iter().copied().filter_map(named_question);
            let prose = texts().filter(|text| is_prose(text));
            named
                .take(8)
                .find(|text| prompt.contains(text))
                .or_else(|| only(prose.take(16).filter(|text| prompt.contains(text))))
        }
        None => std::iter::successors(Some(&value), |outer| only(outer.as_object()?.values()))
            .find_map(|inner| named_question(inner).or(inner.as_str()))
            .filter(|text| !text.is_empty()),
    };
    intact(found.filter(|text| !is_python_object(text)).ok_or(Missing::Absent)?).map(Value::from)
}

/// The part of `prompt` that is `value` written as JSON. If there is one, all of `value` is the
/// question.
fn json_within<'p>(prompt: &'p str, value: &Value) -> Option<&'p str> {
    let opener = match value {
        Value::Object(fields) if !fields.is_empty() => '{',
        Value::Array(items) if !items.is_empty() => '[',
        _ => return None,
    };
    // Each attempt may read the rest of the prompt, so only a few are made.
    prompt.match_indices(opener).take(16).find_map(|(start, _)| {
        let mut values = serde_json::Deserializer::from_str(&prompt[start..]).into_iter();
        let (json, _scope): (&RawValue, _) = (values.next()?.ok()?, Scope::temporary());
        equal(&parse(json.get()).ok()?, value).then(|| json.get())
    })
}

fn named_question(arguments: &Value) -> Option<&str> {
    QUESTION_KEYS.iter().find_map(|key| arguments[key].as_str().filter(|text| !text.is_empty()))
}

/// The answer in what an application returned. `reply` gives the answer of the final model request.
pub(super) fn answer<'r>(
    value: Value,
    reply: impl Fn() -> Option<&'r Value>,
    is_complete: bool,
) -> Recorded<Value> {
    match &value {
        Value::Null => return Err(Missing::Absent),
        Value::String(text) if is_python_object(text) => return Err(Missing::Unreadable),
        Value::Array(_) | Value::Object(_) => {}
        // A number or a boolean may be recorded as its text, and only the model's reply shows that.
        Value::String(text) => {
            let scalar = serde_json::from_str::<Number>(text)
                .map(Value::from)
                .ok()
                .or_else(|| text.parse().ok().map(Value::Bool));
            let typed =
                scalar.filter(|scalar| reply().is_some_and(|reply| is_parsed_reply(scalar, reply)));
            return Ok(typed.unwrap_or_else(|| parse_if_json(value)));
        }
        _ => return Ok(value),
    }
    if let Some(structured) = pick(&value, &["structured_response", "structuredResponse"]) {
        return Ok(structured.clone());
    }
    // Google's ADK ends a failed run with this event.
    if value["error_code"].is_string() && value["invocation_id"].is_string() {
        return Err(Missing::Absent);
    }
    let reply = reply();
    if reply.is_some_and(|reply| is_parsed_reply(&value, reply)) {
        return Ok(value);
    }
    if let Some(reply) = reply.filter(|reply| is_streamed(reply, &value)) {
        return Ok(reply.clone());
    }
    if let Ok(messages) = chat_format::messages(&value) {
        return last_answer(messages);
    }
    let has_internals = || nested_values(&value).into_iter().any(is_framework_internal);
    // An object that stands for a stream is returned before its text is written.
    let named = ANSWER_KEYS.iter().find_map(|key| value[key].as_str());
    let named = named.filter(|text| !text.is_empty() || !has_internals());
    let is_reply = |part: &&Value| match (part, reply) {
        (Value::String(part), Some(Value::String(reply))) => part.trim() == reply.trim(),
        (part, reply) => reply.is_some_and(|reply| equal(reply, &parse_if_json((*part).clone()))),
    };
    match (named, reply) {
        // If the model wrote text, the application added the object around it. If the model wrote
        // JSON, the object is part of the answer.
        (Some(named), Some(Value::String(_))) => Ok(parse_if_json(intact(named)?.into())),
        (_, Some(reply)) if nested_values(&value).iter().any(is_reply) => Ok(reply.clone()),
        (None, _) | (_, Some(_)) if has_internals() => Err(Missing::Unreadable),
        // Only the missing request could show whether the object is a wrapper or the answer.
        (Some(_), None) if !is_complete => Err(Missing::Absent),
        _ => Ok(value),
    }
}

/// Whether `value` is the list of chunks in which a generator streamed `reply`.
fn is_streamed(reply: &Value, value: &Value) -> bool {
    let pieces = value.as_array().filter(|pieces| pieces.len() > 1);
    let joined = pieces.and_then(|it| it.iter().map(Value::as_str).collect::<Option<String>>());
    joined.is_some_and(|joined| equal(reply, &parse_if_json(joined.into())))
}

/// Whether `value` is the model's structured reply, as it is or as a framework parsed it.
fn is_parsed_reply(value: &Value, reply: &Value) -> bool {
    let Some(text) = reply.as_str() else {
        // An output tool takes an object, so any other type comes under this key.
        return equal(reply, value)
            || reply.get("response").is_some_and(|inner| equal(inner, value));
    };
    let fenced = text.split("```").nth(1).map(|block| block.trim_start_matches("json"));
    fenced.and_then(|block| parse(block).ok()).is_some_and(|written| {
        // Parsing may have added defaults.
        let is_kept = |(key, field): (&String, &Value)| equal(field, &value[key]);
        match &written {
            Value::Object(fields) => !fields.is_empty() && fields.iter().all(is_kept),
            list => list.is_array() && equal(list, value),
        }
    })
}

/// Whether `part` belongs to a framework's internals: a stream's chunk, a graph's update or a
/// printed object.
fn is_framework_internal(part: &Value) -> bool {
    let has_both = |one, other| part.get(one).and(part.get(other)).is_some();
    part.as_str().is_some_and(is_python_object)
        || has_both("delta", "index")
        || has_both("update", "goto")
}

/// Whether `text` is more than a name or a code, which a prompt might contain by chance.
fn is_prose(text: &str) -> bool {
    text.contains([' ', '?']) || !text.is_ascii()
}

/// The one item of `items`, if there is exactly one.
fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// `value` and everything nested in it, breadth first.
fn nested_values(value: &Value) -> Vec<&Value> {
    let (mut values, mut start) = (vec![value], 0);
    for _ in 0..MAX_DEPTH {
        let end = values.len();
        for index in start..end {
            match values[index] {
                Value::Array(items) => values.extend(items),
                Value::Object(fields) => values.extend(fields.values()),
                _ => {}
            }
        }
        start = end;
    }
    values
}

/// Whether this is how Python prints an object that a library could not serialise.
pub(super) fn is_python_object(text: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let is_constructor = text.split_once('(').is_some_and(|(class, fields)| {
        class.starts_with(|c: char| c.is_ascii_uppercase())
            && is_name(class)
            // Text that goes on after the closing bracket is a sentence about code. Text with no
            // closing bracket is an object that was truncated.
            && (fields.trim_end().ends_with(')') || text.matches('(').count() > text.matches(')').count())
            && (fields == ")"
                || fields.split_once('=').is_some_and(|(field, _)| is_name(field.trim_start())))
    });
    is_constructor
        || text == "<generator object>"
        || text.starts_with('<') && text.ends_with('>') && text.contains(" at 0x")
}

/// The texts in a list of documents, in the format of any framework or vector store.
pub(super) fn document_texts(value: &Value) -> Recorded<Vec<String>> {
    const LISTS: [&str; 7] =
        ["documents", "docs", "results", "matches", "nodes", "hits", "passages"];
    match pick(value, &LISTS).unwrap_or(value) {
        Value::Array(items) => match items.as_slice() {
            // Chroma answers each query with a list of its own.
            [only @ Value::Array(_)] if only[0].is_string() => document_texts(only),
            _ => items.iter().map(document_text).collect(),
        },
        document => Ok(vec![document_text(document)?]),
    }
}

fn document_text(document: &Value) -> Recorded<String> {
    const TEXT: [&str; 13] = [
        "page_content",
        "pageContent",
        "content",
        "text",
        "document",
        "chunk",
        "passage",
        "body",
        "snippet",
        "node",
        "kwargs",
        "payload",
        "metadata",
    ];
    match document {
        Value::String(text) => intact(text).map(str::to_owned),
        // A document with its score.
        Value::Array(pair) => document_text(pair.first().ok_or(Missing::Unreadable)?),
        _ => document_text(pick(document, &TEXT).ok_or(Missing::Unreadable)?),
    }
}
