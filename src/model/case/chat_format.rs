//! Reads chat messages in any library's format, whichever attribute they were found in.
//!
//! Libraries record the bodies of provider APIs and the objects of frameworks as they are, so the
//! same formats turn up in every convention: GenAI parts, OpenAI chat and Responses, Anthropic,
//! Gemini, Bedrock, Vercel, LangChain, LlamaIndex and Haystack.
//!
//! Invariant: a value in an unknown format gives no messages at all, never some of them.

use serde_json::Value;

use super::content::{self, Missing, Recorded, parse_if_json, pick, pick_text};
use super::message::{Message, RequestedCall, Speaker};
use crate::model::value::text;

const CONTENT_KEYS: [&str; 5] = ["parts", "content", "contents", "blocks", "_content"];
const CALL_ID_KEYS: [&str; 6] =
    ["tool_call_id", "call_id", "toolCallId", "tool_use_id", "toolUseId", "id"];

/// The messages in a message, a list of them, or a request or response body.
pub(super) fn messages(value: &Value) -> Recorded<Vec<Message>> {
    let mut found = Vec::new();
    collect(value, &mut found)
        .filter(|()| !found.is_empty())
        .map(|()| found)
        .ok_or(Missing::Unreadable)
}

/// The messages in a value that is known to be one message from `speaker`, unless it names another.
pub(super) fn message(speaker: Speaker, value: &Value) -> Vec<Message> {
    let mut found = Vec::new();
    push_message(speaker_of(value).unwrap_or(speaker), value, &mut found);
    found
}

/// The messages in text or a list of parts.
pub(super) fn parts(speaker: Speaker, content: &Value) -> Vec<Message> {
    let mut found = Vec::new();
    MessageBuilder::new(speaker, &mut found).content(content).finish();
    found
}

fn collect(value: &Value, found: &mut Vec<Message>) -> Option<()> {
    match value {
        Value::Array(items) => match items.as_slice() {
            [Value::String(role), content] => found.extend(parts(Speaker::named(role)?, content)),
            [] => return None,
            _ => return items.iter().try_for_each(|item| collect(item, found)),
        },
        Value::Object(_) => return collect_object(value, found),
        _ => return None,
    }
    Some(())
}

fn collect_object(value: &Value, found: &mut Vec<Message>) -> Option<()> {
    if let Some(fields) = value.get("lc").and(value.get("kwargs")) {
        match value["id"].as_array()?.last()?.as_str().and_then(Speaker::named) {
            Some(speaker) => push_message(speaker, fields, found),
            None => collect(fields, found)?,
        }
        return Some(());
    }
    if let Some(speaker) = speaker_of(value) {
        let fields = value.get("data").filter(|data| data.is_object()).unwrap_or(value);
        let is_named_by_role = pick(value, &["role", "_role"]).is_some();
        let has_content = CONTENT_KEYS.iter().any(|key| fields.get(key).is_some());
        let is_bare = || value.as_object().is_some_and(|object| object.len() == 1);
        let has_other =
            || pick(value, &["tool_calls", "tool_call_id", "function_call", "refusal"]).is_some();
        if has_content || is_named_by_role && (is_bare() || has_other()) {
            push_message(speaker, fields, found);
            return Some(());
        }
    }
    // The GenAI conventions allow roles of an application's own, such as the names of its agents.
    if value["role"].is_string() && value["parts"].is_array() {
        push_message(Speaker::Assistant, value, found);
        return Some(());
    }
    match value["type"].as_str() {
        Some("function_call" | "function_call_output" | "custom_tool_call") => {
            MessageBuilder::new(Speaker::Assistant, found).content(value).finish();
        }
        Some(item)
            if item == "reasoning" || item.ends_with("_call") || item.starts_with("mcp_") => {}
        _ => collect_body(value, found)?,
    }
    Some(())
}

fn collect_body(body: &Value, found: &mut Vec<Message>) -> Option<()> {
    if let Some(choices) = pick(body, &["choices", "candidates", "generations", "replies"]) {
        let start = found.len();
        automatic_calls(body).iter().try_for_each(|message| collect(message, found))?;
        let end = found.len();
        let choice = choices.get(0).map(|first| first.get(0).unwrap_or(first))?;
        if choice["message"].is_object() || choice["text"].is_null() {
            collect(choice, found)?;
            if let (earlier, [reply]) = found[start..].split_at_mut(end - start) {
                remove_repeated(earlier, reply);
            }
            return Some(());
        }
        pick(choice, &["finish_reason", "generation_info", "type"])?;
        found.extend(parts(Speaker::Assistant, &choice["text"]));
        return Some(());
    }
    const INSTRUCTIONS: [&str; 4] =
        ["system", "instructions", "system_instruction", "systemInstruction"];
    if let Some(output) = pick(body, &["output", "message", "content", "new_message"])
        && !output.is_string()
    {
        return collect(output, found);
    }
    let instructions = pick(body, &INSTRUCTIONS).or_else(|| pick(&body["config"], &INSTRUCTIONS));
    if let Some(instructions) = instructions {
        found.extend(parts(Speaker::System, instructions.get("parts").unwrap_or(instructions)));
    }
    match pick(body, &["messages", "contents", "input", "prompt"])? {
        Value::String(prompt)
            if pick(body, &["model", "messages", "tools"]).or(instructions).is_some() =>
        {
            found.push(Message::with_text(Speaker::User, prompt));
            Some(())
        }
        messages => collect(messages, found),
    }
}

/// The messages with the calls that Google's SDK made before this response, and with their results.
pub(super) fn automatic_calls(response: &Value) -> &[Value] {
    let history = response["automatic_function_calling_history"].as_array();
    let history = history.map_or(&[][..], Vec::as_slice);
    let is_tool_use =
        |part| matches!(MessagePart::of(part), MessagePart::Call(_) | MessagePart::Result(_));
    let mut parts = history.iter().map(|message| message["parts"].as_array());
    let question = parts.rposition(|parts| parts.is_none_or(|it| !it.iter().any(is_tool_use)));
    &history[question.map_or(0, |at| at + 1)..]
}

/// Removes the earlier turns from the start of `reply`. They are repeated there when the chunks of
/// a stream were joined into one reply.
fn remove_repeated(earlier: &[Message], reply: &mut Message) {
    let turns = || earlier.iter().filter(|message| message.role == Speaker::Assistant);
    let calls = || turns().flat_map(|message| &message.tool_calls);
    let count = calls().count();
    if count > 0 && calls().eq(reply.tool_calls.iter().take(count)) {
        reply.tool_calls.drain(..count);
        let before: String = turns().filter_map(|message| message.content.as_deref()).collect();
        reply.content = reply
            .content
            .take()
            .map(|all| all.strip_prefix(&before).map(str::to_owned).unwrap_or(all));
    }
}

fn speaker_of(message: &Value) -> Option<Speaker> {
    Speaker::named(pick_text(message, &["role", "_role", "type"])?)
}

fn push_message(speaker: Speaker, fields: &Value, found: &mut Vec<Message>) {
    let mut builder = MessageBuilder::new(speaker, found);
    let listed = [&fields["tool_calls"], &fields["additional_kwargs"]["tool_calls"]];
    let listed = listed.into_iter().filter_map(Value::as_array).find(|calls| !calls.is_empty());
    builder.has_listed_calls = listed.is_some();
    if speaker == Speaker::Tool {
        builder.message.tool_call_id = pick_text(fields, &CALL_ID_KEYS).map(str::to_owned);
    }
    match pick(fields, &CONTENT_KEYS).or_else(|| pick(fields, &["refusal"])) {
        Some(result) if speaker == Speaker::Tool && !holds_results(result) => {
            builder.message.add_text(Some(result_text(result)));
        }
        Some(content) => builder = builder.content(content),
        None => {}
    }
    let calls = listed.into_iter().flatten().chain(pick(fields, &["function_call"]));
    builder.message.tool_calls.extend(calls.filter_map(requested_call));
    builder.finish();
}

/// Builds one recorded message, which becomes several where tool results interrupt it.
struct MessageBuilder<'f> {
    message: Message,
    /// Whether the message lists its calls beside its parts. Calls among the parts are then
    /// duplicates.
    has_listed_calls: bool,
    found: &'f mut Vec<Message>,
    found_before: usize,
}

impl<'f> MessageBuilder<'f> {
    fn new(speaker: Speaker, found: &'f mut Vec<Message>) -> Self {
        let found_before = found.len();
        Self { message: Message::empty(speaker), has_listed_calls: false, found, found_before }
    }

    fn content(mut self, content: &Value) -> Self {
        match content {
            Value::Array(parts) => parts.iter().for_each(|part| self.part(part)),
            part => self.part(part),
        }
        self
    }

    fn part(&mut self, part: &Value) {
        let part = part.get("message_content").unwrap_or(part);
        match MessagePart::of(part) {
            MessagePart::Text(text) => self.message.add_text(text),
            MessagePart::Call(call) if !self.has_listed_calls => {
                self.message.tool_calls.extend(requested_call(call));
            }
            MessagePart::Result(result) => {
                let next = Message::empty(self.message.role);
                let before = std::mem::replace(&mut self.message, next);
                let id = pick_text(result, &CALL_ID_KEYS).or(result["origin"]["id"].as_str());
                let mut message = Message::empty(Speaker::Tool);
                message.tool_call_id = id.map(str::to_owned).or(before.tool_call_id.clone());
                let content = pick(result, &["response", "result", "output", "content"]);
                message.add_text(content.map(result_text));
                self.found.extend((!before.is_blank()).then_some(before));
                self.found.push(message);
            }
            MessagePart::Call(_) | MessagePart::Other => {}
        }
    }

    /// A message with no text is kept, so that an earlier message is not mistaken for the last one.
    fn finish(self) {
        if !self.message.is_blank() || self.found.len() == self.found_before {
            self.found.push(self.message);
        }
    }
}

enum MessagePart<'v> {
    Text(Option<&'v str>),
    Call(&'v Value),
    Result(&'v Value),
    /// Reasoning, media, or the work of a provider's own tools.
    Other,
}

impl<'v> MessagePart<'v> {
    fn of(part: &'v Value) -> Self {
        const CALL: [&str; 4] = ["toolUse", "functionCall", "function_call", "tool_call"];
        const RESULT: [&str; 4] =
            ["toolResult", "functionResponse", "function_response", "tool_call_result"];
        if let Some(text) = part.as_str() {
            return Self::Text(Some(text));
        }
        match pick_text(part, &["type", "block_type"]) {
            Some("text" | "input_text" | "output_text" | "refusal") => {
                Self::Text(pick_text(part, &["content", "text", "refusal"]))
            }
            Some("tool_call" | "tool_use" | "tool-call" | "function_call" | "custom_tool_call") => {
                Self::Call(part)
            }
            Some("tool_call_response" | "tool_result" | "tool-result" | "function_call_output") => {
                Self::Result(part)
            }
            Some(_) => Self::Other,
            None if part["thought"] == true => Self::Other,
            None => pick(part, &CALL)
                .map(Self::Call)
                .or_else(|| pick(part, &RESULT).map(Self::Result))
                .or_else(|| part["text"].as_str().map(|text| Self::Text(Some(text))))
                .unwrap_or(Self::Other),
        }
    }
}

/// Whether `content` is a list of message parts, rather than a JSON list that is itself the
/// message.
pub(super) fn is_parts(content: &Value) -> bool {
    let is_known = |part: &Value| match (part.as_object(), MessagePart::of(part)) {
        (None, _) | (_, MessagePart::Other) => false,
        // An extracted entity such as `{"text": "Oslo", "label": "CITY"}` is not a part.
        (Some(fields), MessagePart::Text(_)) if pick(part, &["type", "block_type"]).is_none() => {
            fields.values().filter(|field| !field.is_null()).count() == 1
        }
        _ => true,
    };
    content.as_array().is_some_and(|parts| parts.is_empty() || parts.iter().any(is_known))
}

fn holds_results(content: &Value) -> bool {
    let is_result = |part| matches!(MessagePart::of(part), MessagePart::Result(_));
    content.as_array().is_some_and(|parts| parts.iter().any(is_result))
}

/// A tool's result without the text parts or the typed wrapper that an API wants around it.
pub(super) fn tool_result(result: &Value) -> Value {
    let is_text_part = |part: &Value| {
        let typed = part["type"] == "text";
        let bare = part.as_object().is_some_and(|fields| fields.len() == 1);
        (typed || bare) && matches!(MessagePart::of(part), MessagePart::Text(Some(_)))
    };
    let wrapper = result["type"].as_str().map(|kind| kind.trim_start_matches("error-"));
    match result {
        Value::Array(items) if !items.is_empty() && items.iter().all(is_text_part) => {
            parts(Speaker::Tool, result).pop().and_then(|message| message.content).into()
        }
        _ if matches!(wrapper, Some("text" | "json")) && !result["value"].is_null() => {
            result["value"].clone()
        }
        // LlamaIndex's `ToolOutput`.
        _ if result["tool_name"].is_string() && !result["raw_output"].is_null() => {
            result["raw_output"].clone()
        }
        _ => result.clone(),
    }
}

fn result_text(result: &Value) -> String {
    text(&tool_result(result)).into_owned()
}

/// Reads a tool call in any API's format.
pub(super) fn requested_call(call: &Value) -> Option<RequestedCall> {
    let call = call.get("tool_call").unwrap_or(call);
    let function = call.get("function").filter(|function| function.is_object()).unwrap_or(call);
    let arguments = pick(function, &["arguments", "args", "input", "tool_kwargs"])
        .filter(|arguments| arguments.as_str().is_none_or(|text| content::intact(text).is_ok()));
    Some(RequestedCall {
        id: pick_text(call, &CALL_ID_KEYS).map(str::to_owned),
        name: pick_text(function, &["name", "toolName", "tool_name"])?.to_owned(),
        arguments: arguments.map(|arguments| match arguments.as_str() {
            // Several providers send an empty string for a tool without parameters.
            Some("") => Value::Object(serde_json::Map::new()),
            _ => parse_if_json(arguments.clone()),
        }),
    })
}
