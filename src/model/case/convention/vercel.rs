//! The Vercel AI SDK's own keys, `ai.*`, which version 7 mostly replaced by the GenAI conventions.

use serde_json::Value;

use super::{Convention, ConventionHelp, Side, SpanWithLogs, Usage};
use crate::model::case::chat_format;
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::model::case::message::{Message, Speaker};
use crate::otlp::{AnyValue, Span};

pub(super) struct Vercel;

impl Convention for Vercel {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "the Vercel AI SDK",
            capture: "set recordInputs and recordOutputs to true in the call's telemetry options",
            input: &["ai.prompt", "ai.prompt.messages"],
            output: &["ai.response.text", "ai.response.object"],
            tools: &["ai.toolCall.name", "ai.toolCall.args", "ai.prompt.tools"],
            tokens: &["ai.usage.inputTokens", "ai.usage.outputTokens"],
            model: &["ai.model.id"],
            session: &["ai.telemetry.metadata.sessionId", "ai.settings.context.sessionId"],
            ..ConventionHelp::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        Some(match span.str("ai.operationId")? {
            "ai.toolCall" => GenAiKind::Tool,
            id if id.ends_with(".doGenerate") || id.ends_with(".doStream") => GenAiKind::Request,
            id if id.ends_with("Text") || id.ends_with("Object") => GenAiKind::Agent,
            _ => GenAiKind::Auxiliary,
        })
    }

    fn is_followed_by(&self, span: &Span) -> bool {
        matches!(span.origin().scope_name(), "ai" | "gen_ai") || self.kind(span).is_some()
    }

    /// A call that waits for approval has no span, because it did not run.
    fn records_every_call(&self, agent: &Span) -> bool {
        let waits = |reply: &str| reply.contains(r#""type":"tool_approval_request""#);
        self.is_followed_by(agent) && agent.str("gen_ai.output.messages").is_some_and(waits)
    }

    fn messages(
        &self,
        SpanWithLogs { span, .. }: SpanWithLogs<'_>,
        side: Side,
    ) -> Recorded<Vec<Message>> {
        if !span.has_attribute("ai.operationId") {
            return Err(Missing::Absent);
        }
        if side == Side::Input {
            let prompt = span.attribute("ai.prompt.messages").or(span.attribute("ai.prompt"));
            let prompt = content::json(prompt)?;
            let Some(question) = prompt["prompt"].as_str() else {
                return chat_format::messages(&prompt);
            };
            let system =
                prompt["system"].as_str().map(|it| Message::with_text(Speaker::System, it));
            return Ok(system
                .into_iter()
                .chain([Message::with_text(Speaker::User, question)])
                .collect());
        }
        let mut reply = Message::empty(Speaker::Assistant);
        match content::json(span.attribute("ai.response.object")) {
            Ok(Value::String(choice)) => reply.add_text(Some(choice)),
            Ok(object) => reply.add_text(Some(object.to_string())),
            Err(Missing::Absent) => {
                span.str("ai.response.text")
                    .into_iter()
                    .for_each(|text| reply.add_text(Some(text)));
            }
            Err(missing) => return Err(missing),
        }
        match content::json(span.attribute("ai.response.toolCalls")) {
            Ok(Value::Array(calls)) => {
                reply.tool_calls.extend(calls.iter().filter_map(chat_format::requested_call));
            }
            Ok(_) | Err(Missing::Absent) => {}
            Err(missing) => return Err(missing),
        }
        if reply.is_blank() {
            Err(Missing::Absent)
        } else {
            Ok(super::mark_truncated(span, vec![reply]))
        }
    }

    fn value(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        let either = |key, other| span.attribute(key).or_else(|| span.attribute(other));
        content::json(match side {
            Side::Input => either("ai.toolCall.args", "ai.toolCall.input"),
            Side::Output => either("ai.toolCall.result", "ai.toolCall.output"),
        })
    }

    fn tools(&self, source: SpanWithLogs<'_>) -> Option<Value> {
        source.span.attribute("ai.prompt.tools").map(AnyValue::to_json)
    }

    fn tool_name<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("ai.toolCall.name")
    }

    fn tool_call_id<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("ai.toolCall.id")
    }

    fn finish_reason<'a>(&self, span: &'a Span) -> Option<AnyValue<'a>> {
        span.attribute("ai.response.finishReason")
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        let either = |now, before| span.attribute(now).or_else(|| span.attribute(before));
        Usage::of(
            either("ai.usage.inputTokens", "ai.usage.promptTokens"),
            either("ai.usage.outputTokens", "ai.usage.completionTokens"),
        )
    }

    fn model<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("ai.model.id")
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        super::session_under(span, "ai.telemetry.metadata.")
            .or_else(|| super::session_under(span, "ai.settings.context."))
    }
}
