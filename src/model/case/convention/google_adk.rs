//! Google's Agent Development Kit, which keeps content under `gcp.vertex.agent.*`.

use serde_json::{Value, json};

use super::{Convention, ConventionHelp, Side, SpanWithLogs};
use crate::model::case::chat_format;
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::model::case::message::Message;
use crate::otlp::{AnyValue, Span};

const EVENT_ID: &str = "gcp.vertex.agent.event_id";
const THOUGHT_TOKENS: &str = "gen_ai.usage.reasoning.output_tokens";

pub(super) struct GoogleAdk;

impl Convention for GoogleAdk {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "Google ADK",
            capture: "set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
            input: &["gcp.vertex.agent.llm_request"],
            output: &["gcp.vertex.agent.llm_response"],
            tools: &["gcp.vertex.agent.tool_call_args"],
            session: &["gcp.vertex.agent.session_id"],
            ..ConventionHelp::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        if !span.has_attribute(EVENT_ID) {
            return None;
        }
        // Parallel calls get one more span, which sums them up.
        let is_own = matches!(
            span.str("gen_ai.tool.name")?,
            "(merged tools)" | "transfer_to_agent" | "set_model_response"
        );
        Some(if is_own { GenAiKind::FrameworkTool } else { GenAiKind::Tool })
    }

    fn is_followed_by(&self, span: &Span) -> bool {
        span.has_attribute("gcp.vertex.agent.llm_request")
    }

    /// Version 2 records the model's thoughts as text parts, just like its answer.
    fn messages(
        &self,
        SpanWithLogs { span, .. }: SpanWithLogs<'_>,
        side: Side,
    ) -> Recorded<Vec<Message>> {
        if side == Side::Input
            || !span.has_attribute(EVENT_ID)
            || !span.has_attribute(THOUGHT_TOKENS)
        {
            return Err(Missing::Absent);
        }
        let replies = content::json(span.attribute("gen_ai.output.messages"))?;
        let mut messages = chat_format::messages(&replies)?;
        let parts = replies[0]["parts"].as_array().into_iter().flatten();
        if parts.filter(|part| part["type"] == "text").count() > 1 {
            messages[0].missing = Some(Missing::Unreadable);
        }
        Ok(messages)
    }

    fn value(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        if side == Side::Input && has_no_arguments(span) {
            return Ok(json!({}));
        }
        let Some(arguments) = span.attribute("gcp.vertex.agent.tool_call_args") else {
            return unless_blank(match side {
                Side::Input => span.attribute("gcp.vertex.agent.llm_request"),
                Side::Output => span.attribute("gcp.vertex.agent.llm_response"),
            });
        };
        let result = span.attribute("gcp.vertex.agent.tool_response");
        match side {
            // If there is a result, content capture is on, so `{}` really means no arguments.
            Side::Input if unless_blank(result).is_ok() => content::json(Some(arguments)),
            Side::Input => unless_blank(Some(arguments)),
            Side::Output => unless_blank(result),
        }
    }

    fn tools(&self, source: SpanWithLogs<'_>) -> Option<Value> {
        let mut request =
            unless_blank(source.span.attribute("gcp.vertex.agent.llm_request")).ok()?;
        Some(request.pointer_mut("/config/tools")?.take())
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        span.attribute("gcp.vertex.agent.session_id").map(AnyValue::to_json)
    }
}

/// OpenInference records the result of a tool without parameters, but not its empty arguments.
fn has_no_arguments(span: &Span) -> bool {
    let arguments =
        ["input.value", "gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args"];
    [EVENT_ID, "tool.name", "output.value"].iter().all(|key| span.has_attribute(key))
        && !arguments.iter().any(|key| span.has_attribute(key))
        && !span.has_dropped_attributes()
}

/// With content capture off, every value is `{}`.
fn unless_blank(value: Option<AnyValue<'_>>) -> Recorded<Value> {
    if value.and_then(AnyValue::as_str) == Some("{}") {
        Err(Missing::Absent)
    } else {
        content::json(value)
    }
}
