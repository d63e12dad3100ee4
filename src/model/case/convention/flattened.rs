//! The first GenAI conventions, as OpenLLMetry and others wrote them: `gen_ai.prompt.N.content` and
//! `gen_ai.completion.N.content`, or the two without an index.

use serde_json::{Value, json};

use super::{Convention, ConventionHelp, Side, SpanWithLogs, genai};
use crate::model::case::chat_format;
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::model::case::message::{Message, Speaker};
use crate::otlp::{AnyValue, Span};

pub(super) struct Flattened;

impl Convention for Flattened {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "early GenAI",
            capture: "with OpenLLMetry, set TRACELOOP_TRACE_CONTENT=true",
            input: &["gen_ai.prompt.*.content", "gen_ai.prompt"],
            output: &["gen_ai.completion.*.content", "gen_ai.completion"],
            tools: &["gen_ai.completion.*.tool_calls.*", "llm.request.functions.*"],
            tokens: &["gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"],
            model: &["gen_ai.request.model"],
            ..ConventionHelp::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        let is_text = |kind: &str| {
            // The last three are LiteLLM's names for the providers' other APIs.
            ["chat", "completion", "responses", "anthropic_messages", "generate_content"]
                .iter()
                .any(|word| kind.contains(word))
        };
        match span.str("llm.request.type")? {
            kind if is_text(kind) => Some(GenAiKind::Request),
            kind if kind.contains("embed") || kind.contains("rerank") => Some(GenAiKind::Auxiliary),
            _ => None,
        }
    }

    fn messages(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Vec<Message>> {
        messages(source.span, ["gen_ai.prompt.", "gen_ai.completion."], side)
    }

    fn value(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        let key = side.select("gen_ai.prompt", "gen_ai.completion");
        content::json_or_text(genai::find_attribute(source, key))
    }

    fn tools(&self, source: SpanWithLogs<'_>) -> Option<Value> {
        let listed = content::unflatten(source.span.attributes().under("llm.request.functions."));
        listed.ok().map(Value::from)
    }

    fn finish_reason<'a>(&self, span: &'a Span) -> Option<AnyValue<'a>> {
        span.attribute("gen_ai.completion.0.finish_reason")
    }
}

/// The messages that are spread over the keys under one of `prefixes`, the input's and the output's.
pub(super) fn messages(span: &Span, prefixes: [&str; 2], side: Side) -> Recorded<Vec<Message>> {
    let [input, output] = prefixes;
    let items = content::unflatten(span.attributes().under(side.select(input, output)))?;
    let mut messages = Vec::new();
    if side == Side::Input && span.has_dropped_attributes() {
        // At its limit an SDK drops either the oldest attributes or the newest. The output is
        // written last, so if it is present, the end of the input is too.
        span.attributes().under(output).next().ok_or(Missing::Unreadable)?;
        messages.push(Message {
            missing: Some(Missing::Unreadable),
            ..Message::empty(Speaker::System)
        });
    }
    for mut item in items {
        let mut item = item.get_mut("message").map(Value::take).unwrap_or(item);
        if let Some(parts) = item["content"].as_str().and_then(typed_parts) {
            item["content"] = parts;
        }
        // The prompt of a completion has no role, and some instrumentations call it `user`.
        if item["user"].is_string() && item["content"].is_null() {
            item["content"] = item["user"].take();
        }
        // OpenInference uses these keys for `function_call`, which came before `tool_calls`.
        if item["function_call_name"].is_string() {
            let (name, arguments) =
                (&item["function_call_name"], &item["function_call_arguments_json"]);
            item["function_call"] = json!({"name": name, "arguments": arguments});
        }
        messages.extend(chat_format::message(side.speaker(), &item));
    }
    Ok(super::mark_truncated(span, messages))
}

/// Content that is not plain text is written as the JSON of the provider's list of parts.
fn typed_parts(content: &str) -> Option<Value> {
    const TYPES: [&str; 9] = [
        "text",
        "input_text",
        "output_text",
        "image",
        "image_url",
        "input_image",
        "thinking",
        "tool_use",
        "tool_result",
    ];
    let parts = content.starts_with("[{").then(|| crate::model::value::parse(content))?.ok()?;
    let is_typed = |part: &Value| TYPES.iter().any(|kind| part["type"] == *kind);
    parts.as_array()?.iter().all(is_typed).then_some(parts)
}
