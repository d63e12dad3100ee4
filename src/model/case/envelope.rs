//! Finds the question in an application's arguments, and the answer in what it returned.
//!
//! These values have any shape, so what the model was sent and what it said are the evidence for which
//! part is meant. Without evidence, only keys whose names leave no doubt count.

use serde_json::{Number, Value};

use super::message::{Message, Speaker};
use super::reading::{Gap, Reading, intact, opened, pick};
use super::{exchange, shape};
use crate::model::value::equal;

const QUESTION: [&str; 12] = [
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
const ANSWER: [&str; 7] =
    ["answer", "output", "response", "result", "final_output", "generation", "raw"];
/// How far into a value its question or answer may lie.
const DEPTH: usize = 6;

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

/// `prompt` gives the user's message in the first model request.
pub(super) fn question<'p>(value: Value, prompt: impl Fn() -> Option<&'p str>) -> Reading<Value> {
    if let Value::String(text) = &value {
        // An id to look up says less than the prompt that was made from it.
        let is_id = || !is_prose(text) && prompt().is_some_and(|prompt| !prompt.contains(text));
        // A chain that streams does not know its input when its span begins.
        // A graph that resumes is given none.
        let is_useless = text.is_empty() || text == "null" || is_python_object(text) || is_id();
        return if is_useless { Err(Gap::Unreadable) } else { Ok(value) };
    }
    if let Some(whole) = prompt().and_then(|prompt| json_within(prompt, &value)) {
        return Ok(whole.into());
    }
    let direct = [&value, &value["kwargs"], &value["args"][0]];
    // Messages that do not end with the user's are the history, and the question is beside them.
    let ends_in_question =
        |said: &Vec<Message>| said.last().is_some_and(|it| it.role == Speaker::User);
    let mut lists = direct.iter().filter_map(|value| shape::messages(value).ok());
    if let Some(messages) = lists.find(ends_in_question) {
        return exchange::last_words(messages).map(Value::from);
    }
    let values = within(&value);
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
    text(found.filter(|text| !is_python_object(text)).ok_or(Gap::Absent)?).map(Value::from)
}

/// The part of `prompt` that spells `value`, which was then the question and not a wrapper around it.
fn json_within<'p>(prompt: &'p str, value: &Value) -> Option<&'p str> {
    let opener = match value {
        Value::Object(fields) if !fields.is_empty() => '{',
        Value::Array(items) if !items.is_empty() => '[',
        _ => return None,
    };
    // Each attempt may read the rest of the prompt, so only a few are made.
    prompt.match_indices(opener).take(16).find_map(|(start, _)| {
        let mut values = serde_json::Deserializer::from_str(&prompt[start..]).into_iter::<Value>();
        equal(&values.next()?.ok()?, value).then(|| &prompt[start..][..values.byte_offset()])
    })
}

fn named_question(arguments: &Value) -> Option<&str> {
    QUESTION.iter().find_map(|key| arguments[key].as_str().filter(|text| !text.is_empty()))
}

/// `reply` gives the answer of the final model request.
pub(super) fn answer<'r>(
    value: Value,
    reply: impl Fn() -> Option<&'r Value>,
    is_complete: bool,
) -> Reading<Value> {
    match &value {
        Value::Null => return Err(Gap::Absent),
        Value::String(text) if is_python_object(text) => return Err(Gap::Unreadable),
        Value::Array(_) | Value::Object(_) => {}
        // A number or a boolean may be recorded as its text, and only the model's reply shows that.
        Value::String(text) => {
            let scalar = serde_json::from_str::<Number>(text)
                .map(Value::from)
                .ok()
                .or_else(|| text.parse().ok().map(Value::Bool));
            let typed =
                scalar.filter(|scalar| reply().is_some_and(|reply| is_read_from(scalar, reply)));
            return Ok(typed.unwrap_or_else(|| opened(value)));
        }
        _ => return Ok(value),
    }
    if let Some(structured) = pick(&value, &["structured_response", "structuredResponse"]) {
        return Ok(structured.clone());
    }
    // The event with which Google's ADK ends a run that failed.
    if value["error_code"].is_string() && value["invocation_id"].is_string() {
        return Err(Gap::Absent);
    }
    let reply = reply();
    if reply.is_some_and(|reply| is_read_from(&value, reply)) {
        return Ok(value);
    }
    if let Some(reply) = reply.filter(|reply| is_streamed(reply, &value)) {
        return Ok(reply.clone());
    }
    if let Ok(messages) = shape::messages(&value) {
        return exchange::last_answer(messages);
    }
    let has_machinery = || within(&value).into_iter().any(is_machinery);
    // An object that stands for a stream is returned before its text is written.
    let named = ANSWER.iter().find_map(|key| value[key].as_str());
    let named = named.filter(|text| !text.is_empty() || !has_machinery());
    let is_reply = |part: &&Value| match (part, reply) {
        (Value::String(part), Some(Value::String(reply))) => part.trim() == reply.trim(),
        (part, reply) => reply.is_some_and(|reply| equal(reply, &opened((*part).clone()))),
    };
    match (named, reply) {
        // A model that writes text is wrapped by the application; one that writes JSON chose the keys.
        (Some(named), Some(Value::String(_))) => Ok(opened(text(named)?.into())),
        (_, Some(reply)) if within(&value).iter().any(is_reply) => Ok(reply.clone()),
        (None, _) | (_, Some(_)) if has_machinery() => Err(Gap::Unreadable),
        // Only the request, which is missing, could tell which of the two this is.
        (Some(_), None) if !is_complete => Err(Gap::Absent),
        _ => Ok(value),
    }
}

/// Whether `value` lists the pieces in which a generator passed `reply` on.
fn is_streamed(reply: &Value, value: &Value) -> bool {
    let pieces = value.as_array().filter(|pieces| pieces.len() > 1);
    let joined = pieces.and_then(|it| it.iter().map(Value::as_str).collect::<Option<String>>());
    joined.is_some_and(|joined| equal(reply, &opened(joined.into())))
}

/// Whether `value` is the model's structured reply, as it is or as a framework parsed it.
fn is_read_from(value: &Value, reply: &Value) -> bool {
    let Some(said) = reply.as_str() else {
        // An output tool takes an object, so any other type comes under this key.
        return equal(reply, value)
            || reply.get("response").is_some_and(|inner| equal(inner, value));
    };
    let fenced = said.split("```").nth(1).map(|block| block.trim_start_matches("json"));
    fenced.and_then(|block| serde_json::from_str::<Value>(block).ok()).is_some_and(|written| {
        // Parsing may have added defaults.
        let is_kept = |(key, field): (&String, &Value)| equal(field, &value[key]);
        match &written {
            Value::Object(fields) => !fields.is_empty() && fields.iter().all(is_kept),
            list => list.is_array() && equal(list, value),
        }
    })
}

/// Whether a value that holds this is a framework's: a stream's chunks, a graph's updates, its objects.
fn is_machinery(part: &Value) -> bool {
    let has_both = |one, other| part.get(one).and(part.get(other)).is_some();
    part.as_str().is_some_and(is_python_object)
        || has_both("delta", "index")
        || has_both("update", "goto")
}

/// Whether `text` is more than a name or a code, which a prompt might contain by chance.
fn is_prose(text: &str) -> bool {
    text.contains([' ', '?']) || !text.is_ascii()
}

fn text(text: &str) -> Reading<String> {
    intact(text).map(str::to_owned)
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// `value` and what it holds, the shallowest first.
fn within(value: &Value) -> Vec<&Value> {
    let (mut values, mut start) = (vec![value], 0);
    for _ in 0..DEPTH {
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
            // Words after the closing bracket make it a sentence about code. With none, it was cut.
            && (fields.trim_end().ends_with(')') || text.matches('(').count() > text.matches(')').count())
            && (fields == ")"
                || fields.split_once('=').is_some_and(|(field, _)| is_name(field.trim_start())))
    });
    is_constructor
        || text == "<generator object>"
        || text.starts_with('<') && text.ends_with('>') && text.contains(" at 0x")
}
