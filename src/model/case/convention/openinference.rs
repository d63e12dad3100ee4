//! OpenInference: a kind on every span, flattened messages, and `input.value` and `output.value`.

use serde_json::Value;

use super::{Convention, ConventionHelp, Side, SpanWithLogs, Usage, flattened};
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::model::case::message::{Message, Speaker};
use crate::model::case::{chat_format, envelope};
use crate::model::value::parse;
use crate::otlp::{AnyValue, Span};
use crate::util::memory::allowance;

const KIND: &str = "openinference.span.kind";
/// The scope of the instrumentation of Google's Gen AI SDK.
pub(super) const GOOGLE_SCOPE: &str = "openinference.instrumentation.google_genai";

pub(super) struct OpenInference;

impl Convention for OpenInference {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "OpenInference",
            capture: "unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other \
                      OPENINFERENCE_HIDE_* variables",
            input: &["input.value", "llm.input_messages.*"],
            output: &["output.value", "llm.output_messages.*"],
            tools: &["tool.name", "llm.output_messages.*.tool_calls.*", "llm.tools.*"],
            documents: &["retrieval.documents.*.document.content"],
            tokens: &["llm.token_count.prompt", "llm.token_count.completion"],
            model: &["llm.model_name"],
            session: &["session.id"],
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        Some(match GenAiKind::named(span.str(KIND)?) {
            GenAiKind::Tool
                if !span.has_attribute("tool.name") && span.name().starts_with("handoff") =>
            {
                GenAiKind::FrameworkTool
            }
            GenAiKind::Tool if span.is_named("FinalAnswerTool") => GenAiKind::FrameworkTool,
            GenAiKind::Tool
                if is_function_tool(span) && span.str("tool.name") == Some("handoff") =>
            {
                GenAiKind::FrameworkTool
            }
            // LlamaIndex marks every method of a model as a request, even one that only builds a
            // request or reads a stream.
            GenAiKind::Request
                if span.name().contains("._prepare_")
                    || span.name_starts_with("StreamingAgentChatResponse.") =>
            {
                GenAiKind::Auxiliary
            }
            kind => kind,
        })
    }

    fn messages(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Vec<Message>> {
        // Chains have these keys too, but only for the first message of their state.
        if self.kind(source.span) != Some(GenAiKind::Request) {
            return Err(Missing::Absent);
        }
        let from_body = || self.value(source, side).and_then(|body| chat_format::messages(&body));
        if (source.span.has_dropped_attributes()
            || side == Side::Output && made_automatic_calls(source.span))
            && let Ok(whole) = from_body()
        {
            return Ok(whole);
        }
        match flattened::messages(
            source.span,
            ["llm.input_messages.", "llm.output_messages."],
            side,
        ) {
            Err(Missing::Absent) => completion(source.span, side),
            // The body was truncated, but the calls have attributes of their own.
            Ok(reply) if side == Side::Output && made_automatic_calls(source.span) => {
                let listed = source.span.attributes().under("message.tool_calls.");
                let listed = content::unflatten(listed).unwrap_or_default();
                let tool_calls = listed.iter().filter_map(chat_format::requested_call).collect();
                let calling = Message { tool_calls, ..Message::empty(Speaker::Assistant) };
                Ok([calling, Message::empty(Speaker::Tool)].into_iter().chain(reply).collect())
            }
            Ok(reply) if side == Side::Output && may_be_incomplete(&reply) => {
                from_body().or(Ok(reply))
            }
            messages => messages,
        }
    }

    fn value(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        let (key, mime_key) =
            side.select(("input.value", "input.mime_type"), ("output.value", "output.mime_type"));
        let value = span.has_attribute(KIND).then(|| span.attribute(key)).flatten();
        // Some instrumentations leave the MIME type out, or state JSON for any text.
        let value = match content::by_mime_type(span, value.ok_or(Missing::Absent)?, mime_key) {
            Ok(Value::String(_)) if span.str(mime_key).is_none() => content::json_or_text(value),
            Err(Missing::Unreadable)
                if !value.and_then(AnyValue::as_str).is_some_and(opens_json) =>
            {
                content::json_or_text(value)
            }
            typed => typed,
        };
        if side == Side::Output {
            return value;
        }
        let mut arguments = envelope::arguments(value?);
        if let Some(named) = arguments.as_object_mut().filter(|_| is_function_tool(span)) {
            // The framework adds its own context to what the model asked for.
            named.retain(|_, it| {
                !it.as_str().is_some_and(|it| it.starts_with("<workflows.context."))
            });
        }
        Ok(arguments)
    }

    fn documents(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>) -> Recorded<Vec<String>> {
        let listed = content::unflatten(span.attributes().under("retrieval.documents."))?;
        if span.has_dropped_attributes() {
            return envelope::document_texts(
                &self.value(SpanWithLogs { span, logs: &[] }, Side::Output)?,
            );
        }
        let (texts, limit) =
            (envelope::document_texts(&listed.into())?, content::length_limit(span));
        let is_truncated = texts.iter().any(|text| Some(text.chars().count()) == limit);
        if is_truncated { Err(Missing::Unreadable) } else { Ok(texts) }
    }

    fn tools(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>) -> Option<Value> {
        if !span.has_attribute(KIND) {
            return None;
        }
        if let Some(schema) = span.str("tool.parameters") {
            return Some(super::definition(span, span.str("tool.description"), schema));
        }
        let listed = content::unflatten(span.attributes().under("llm.tools.")).ok();
        listed.map(Value::from).or_else(|| Some(parameters(span)?.get_mut("tools")?.take()))
    }

    fn tool_name<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("tool.name")
    }

    fn tool_call_id<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("tool.id").or_else(|| span.str("tool_call.id"))
    }

    fn finish_reason<'a>(&self, span: &'a Span) -> Option<AnyValue<'a>> {
        span.attribute("llm.finish_reason")
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        Usage::of(
            span.attribute("llm.token_count.prompt"),
            span.attribute("llm.token_count.completion"),
        )
        .or_else(|| {
            // A long history pushes the counts past the SDK's limit on attributes, but not the body.
            let body = span.has_dropped_attributes().then_some(SpanWithLogs { span, logs: &[] })?;
            let usage = &self.value(body, Side::Output).ok()?["usage"];
            // Only a provider that gives a total counts cached tokens as input.
            usage.get("total_tokens").and(Usage::from_json(usage))
        })
    }

    fn model<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("llm.request.model_name").or_else(|| span.str("llm.model_name"))
    }
}

/// Whether Google's SDK called functions between requests, all within this span.
pub(in crate::model::case) fn made_automatic_calls(span: &Span) -> bool {
    if span.origin().scope_name() != GOOGLE_SCOPE {
        return false;
    }
    match span.str("output.value").filter(|body| opens_json(body)) {
        Some(body) if body.contains("\"function_response\"") => {
            let has_none =
                || parse(body).is_ok_and(|it| chat_format::automatic_calls(&it).is_empty());
            allowance::attempt(has_none) != Ok(true)
        }
        _ => span.has_attribute("message.tool_calls.0.tool_call.function.name"),
    }
}

/// Whether the response body may hold more than the attributes, which omit a refusal and empty
/// arguments.
fn may_be_incomplete(reply: &[Message]) -> bool {
    reply.iter().all(Message::is_blank)
        || reply.iter().flat_map(|message| &message.tool_calls).any(|call| call.arguments.is_none())
}

/// The prompt or the first choice of a request that completes text, which has no messages.
fn completion(span: &Span, side: Side) -> Recorded<Vec<Message>> {
    let key = side.select("llm.prompts.0.prompt.text", "llm.choices.0.completion.text");
    let listed = || {
        let prompts = span.attribute("llm.prompts").filter(|_| side == Side::Input)?.to_json();
        prompts[0].as_str().map(str::to_owned)
    };
    let text = span.str(key).map(str::to_owned).or_else(listed);
    let message = Message::with_text(side.speaker(), text.ok_or(Missing::Absent)?);
    Ok(super::mark_truncated(span, vec![message]))
}

/// Whether the span is a call of one of LlamaIndex's tools.
fn is_function_tool(span: &Span) -> bool {
    span.name_starts_with("FunctionTool.")
}

fn opens_json(text: &str) -> bool {
    text.starts_with(['{', '[', '"'])
}

fn parameters(span: &Span) -> Option<Value> {
    content::json(span.attribute("llm.invocation_parameters")).ok()
}
