//! OpenLLMetry's spans for workflows, tasks, agents and tools: `traceloop.*`.

use serde_json::Value;

use super::genai::GenAi;
use super::{Convention, ConventionHelp, Side, SpanWithLogs};
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::model::case::message::Message;
use crate::model::case::{chat_format, envelope};
use crate::otlp::Span;

/// The scopes of two of its instrumentations for JavaScript.
const LANGCHAIN_JS: &str = "@traceloop/instrumentation-langchain";
const OPENAI_JS: &str = "@traceloop/instrumentation-openai";

pub(super) struct Traceloop;

impl Convention for Traceloop {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "OpenLLMetry",
            capture: "set TRACELOOP_TRACE_CONTENT=true",
            input: &["traceloop.entity.input"],
            output: &["traceloop.entity.output"],
            tools: &["traceloop.entity.name", "traceloop.entity.input"],
            documents: &["traceloop.entity.output"],
            session: &["traceloop.association.properties.session_id"],
            ..ConventionHelp::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        span.str("traceloop.span.kind").map(GenAiKind::named)
    }

    fn is_followed_by(&self, span: &Span) -> bool {
        let keys = ["traceloop.span.kind", "traceloop.workflow.name", "gen_ai.is_streaming"];
        keys.iter().any(|key| span.has_attribute(key))
    }

    /// The list of items sent to the Responses API is recorded as the text of one message.
    fn messages(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Vec<Message>> {
        if side == Side::Output || !is_responses_api_js(source.span) {
            return Err(Missing::Absent);
        }
        let mut messages = GenAi.messages(source, side)?;
        let text = messages.last().and_then(|last| last.content.as_deref()).unwrap_or_default();
        if let Ok(items) = chat_format::messages(&content::parse_if_json(text.into())) {
            messages.pop();
            messages.extend(items);
        }
        Ok(messages)
    }

    /// When a reply calls tools, only the text before the calls is recorded.
    fn misreports_reply(&self, span: &Span) -> bool {
        is_langchain_js(span) && super::ended_in_call(span) == Some(true)
    }

    fn value(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        let mut value = content::json(match side {
            Side::Input => span.attribute("traceloop.entity.input"),
            Side::Output => span.attribute("traceloop.entity.output"),
        })?;
        if is_langchain_js(span)
            && value["args"][0].is_string()
            && span.name_starts_with("execute_tool ")
        {
            return Ok(content::parse_if_json(value["args"][0].take()));
        }
        // LangChain's callbacks put the value beside the settings of the run.
        if value["kwargs"].is_object() && content::pick(&value, &["args", "lc"]).is_none() {
            let keys: &[&str] =
                side.select(&["inputs", "input_str", "query"], &["outputs", "output", "documents"]);
            // A chain that streams learns its input only as it runs, and reports it with its output.
            if side == Side::Input && value["inputs"]["input"] == "" {
                let mut end =
                    content::json(span.attribute("traceloop.entity.output")).unwrap_or_default();
                if let Some(inputs) = end.pointer_mut("/kwargs/inputs") {
                    return Ok(inputs.take());
                }
            }
            let key = keys.iter().find(|key| !value[key].is_null());
            return key.map(|key| value[key].take()).ok_or(Missing::Absent);
        }
        Ok(if side == Side::Input { envelope::arguments(value) } else { value })
    }

    fn tool_name<'a>(&self, span: &'a Span) -> Option<&'a str> {
        let entity = span.str("traceloop.entity.name")?;
        Some(span.str("gen_ai.tool.name").unwrap_or(entity))
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        super::session_under(span, "traceloop.association.properties.")
    }
}

/// Whether the span is from LangChain for JavaScript. Its spans do not nest, and they name a tool
/// by its class.
pub(in crate::model::case) fn is_langchain_js(span: &Span) -> bool {
    span.origin().scope_name() == LANGCHAIN_JS
}

/// Whether the span is from the Responses API in JavaScript. It records neither tool calls nor a
/// streamed reply.
pub(in crate::model::case) fn is_responses_api_js(span: &Span) -> bool {
    span.origin().scope_name() == OPENAI_JS
        && span.str("gen_ai.response.id").is_none_or(|id| id.starts_with("resp_"))
}

/// Whether this is an agent that OpenLLMetry puts directly under the workflow, even if another
/// agent started it.
pub(in crate::model::case) fn is_unparented_agent(agent: &Span) -> bool {
    agent.origin().scope_name() == "opentelemetry.instrumentation.openai_agents"
}
