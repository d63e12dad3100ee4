//! The Vercel AI SDK's own keys, `ai.*`, which version 7 mostly replaced by the GenAI conventions.

use serde_json::Value;

use super::{Convention, Manual, Side, Source};
use crate::model::case::message::{Message, Speaker};
use crate::model::case::reading::{self, Gap, Reading};
use crate::model::case::role::Kind;
use crate::model::case::shape;
use crate::model::case::usage::Usage;
use crate::otlp::{AnyValue, Span};

pub(super) struct Vercel;

impl Convention for Vercel {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "the Vercel AI SDK",
            capture: "set recordInputs and recordOutputs to true in the call's telemetry options",
            input: &["ai.prompt", "ai.prompt.messages"],
            output: &["ai.response.text", "ai.response.object"],
            tools: &["ai.toolCall.name", "ai.toolCall.args", "ai.prompt.tools"],
            tokens: &["ai.usage.inputTokens", "ai.usage.outputTokens"],
            model: &["ai.model.id"],
            session: &["ai.telemetry.metadata.sessionId", "ai.settings.context.sessionId"],
            ..Manual::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        Some(match span.str("ai.operationId")? {
            "ai.toolCall" => Kind::Tool,
            id if id.ends_with(".doGenerate") || id.ends_with(".doStream") => Kind::Request,
            id if id.ends_with("Text") || id.ends_with("Object") => Kind::Agent,
            _ => Kind::Aside,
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

    fn messages(&self, Source { span, .. }: Source<'_>, side: Side) -> Reading<Vec<Message>> {
        if !span.has_attribute("ai.operationId") {
            return Err(Gap::Absent);
        }
        if side == Side::Input {
            let prompt = span.attribute("ai.prompt.messages").or(span.attribute("ai.prompt"));
            let prompt = reading::json(prompt)?;
            let Some(question) = prompt["prompt"].as_str() else { return shape::messages(&prompt) };
            let system = prompt["system"].as_str().map(|it| Message::saying(Speaker::System, it));
            return Ok(system
                .into_iter()
                .chain([Message::saying(Speaker::User, question)])
                .collect());
        }
        let mut reply = Message::empty(Speaker::Assistant);
        match reading::json(span.attribute("ai.response.object")) {
            Ok(Value::String(choice)) => reply.add_text(Some(choice)),
            Ok(object) => reply.add_text(Some(object.to_string())),
            Err(Gap::Absent) => {
                span.str("ai.response.text")
                    .into_iter()
                    .for_each(|text| reply.add_text(Some(text)));
            }
            Err(gap) => return Err(gap),
        }
        match reading::json(span.attribute("ai.response.toolCalls")) {
            Ok(Value::Array(calls)) => {
                reply.tool_calls.extend(calls.iter().filter_map(shape::requested_call));
            }
            Ok(_) | Err(Gap::Absent) => {}
            Err(gap) => return Err(gap),
        }
        if reply.is_blank() {
            Err(Gap::Absent)
        } else {
            Ok(super::with_cuts_marked(span, vec![reply]))
        }
    }

    fn value(&self, Source { span, .. }: Source<'_>, side: Side) -> Reading<Value> {
        let either = |key, other| span.attribute(key).or_else(|| span.attribute(other));
        reading::json(match side {
            Side::Input => either("ai.toolCall.args", "ai.toolCall.input"),
            Side::Output => either("ai.toolCall.result", "ai.toolCall.output"),
        })
    }

    fn tools(&self, source: Source<'_>) -> Option<Value> {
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
