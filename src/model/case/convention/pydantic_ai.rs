//! What Pydantic AI adds to the GenAI conventions: a run's result, and tool spans that are not real
//! calls.

use serde_json::Value;

use super::{Convention, ConventionHelp, Side, SpanWithLogs, Usage};
use crate::model::case::chat_format;
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::model::case::message::{Message, Speaker};
use crate::otlp::Span;

pub(super) struct PydanticAi;

impl Convention for PydanticAi {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "Pydantic AI",
            capture: "pass InstrumentationSettings(include_content=True)",
            input: &["pydantic_ai.all_messages"],
            output: &["final_result"],
            tools: &["tool_arguments"],
            ..ConventionHelp::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        const OUTPUT_FUNCTION: &str = "running output function";
        if !span.has_attribute("gen_ai.tool.name") {
            return None;
        }
        if span.has_attribute("pydantic_ai.tool.deferral.name")
            || span.is_named(OUTPUT_FUNCTION)
            || span.str("logfire.msg").is_some_and(|message| message.starts_with(OUTPUT_FUNCTION))
        {
            return Some(GenAiKind::FrameworkTool);
        }
        span.is_named("running tool").then_some(GenAiKind::Tool)
    }

    fn is_followed_by(&self, span: &Span) -> bool {
        span.origin().scope_name() == "pydantic-ai"
    }

    fn records_every_call(&self, agent: &Span) -> bool {
        self.is_followed_by(agent) || agent.has_attribute("pydantic_ai.all_messages")
    }

    /// The run's history, as far as the question that began the run.
    fn messages(
        &self,
        SpanWithLogs { span, .. }: SpanWithLogs<'_>,
        side: Side,
    ) -> Recorded<Vec<Message>> {
        if side == Side::Output {
            return Err(Missing::Absent);
        }
        let history = content::json(span.attribute("pydantic_ai.all_messages"))?;
        let history = history.as_array().ok_or(Missing::Unreadable)?;
        let first_new = span.attribute("pydantic_ai.new_message_index").and_then(|it| it.as_f64());
        let first_new = first_new.map_or(0, |index| index as usize);
        let asked = history
            .iter()
            .enumerate()
            .take_while(|(index, message)| *index < first_new || message["role"] != "assistant");
        Ok(asked.flat_map(|(_, message)| chat_format::message(Speaker::User, message)).collect())
    }

    fn value(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        match (side, span.attribute("final_result")) {
            (Side::Input, _) => content::json_or_text(span.attribute("tool_arguments")),
            (Side::Output, None) => content::any_json_or_text(span.attribute("tool_response")),
            // A run that waits for approval or for tools elsewhere returns its requests, and no answer.
            (Side::Output, result) => match content::json_or_text(result)? {
                deferred if is_deferred(&deferred) => Err(Missing::Absent),
                answer => Ok(answer),
            },
        }
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        Usage::of(
            span.attribute("gen_ai.aggregated_usage.input_tokens"),
            span.attribute("gen_ai.aggregated_usage.output_tokens"),
        )
    }
}

fn is_deferred(result: &Value) -> bool {
    ["calls", "approvals"].iter().any(|key| result[key][0]["part_kind"] == "tool-call")
}
