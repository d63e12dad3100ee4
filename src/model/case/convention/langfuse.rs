//! The Langfuse SDKs: `langfuse.observation.*`, whose values are in the application's own shape.

use serde_json::{Value, json};

use super::{Convention, ConventionHelp, Side, SpanWithLogs, Usage};
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::model::case::message::{Message, Speaker};
use crate::model::case::{chat_format, envelope};
use crate::otlp::{AnyValue, Span};

pub(super) struct Langfuse;

impl Convention for Langfuse {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "Langfuse",
            capture: "set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true, and leave \
                      capture_input and capture_output on",
            input: &["langfuse.observation.input", "langfuse.trace.input"],
            output: &["langfuse.observation.output", "langfuse.trace.output"],
            tools: &["observations of type tool"],
            documents: &["the output of observations of type retriever"],
            tokens: &["langfuse.observation.usage_details"],
            model: &["langfuse.observation.model.name"],
            session: &["session.id", "langfuse.session.id"],
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        span.str("langfuse.observation.type").map(GenAiKind::named)
    }

    /// A streamed reply is recorded as bare text. If it is JSON but not a message, the model wrote
    /// that JSON.
    fn messages(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Vec<Message>> {
        let is_streamed = source.span.has_attribute("langfuse.observation.completion_start_time");
        if side == Side::Input || !is_streamed || !source.span.is_named("OpenAI-generation") {
            return Err(Missing::Absent);
        }
        let written = self.value(source, side).ok().filter(|it| it.is_object() || it.is_array());
        let written = written.ok_or(Missing::Absent)?;
        // The Responses API's items are kept whole, even those with no message.
        let first = written.get(0).unwrap_or(&written);
        if first["id"].is_string() && first["type"].is_string() {
            return Err(Missing::Absent);
        }
        let as_text = |_| Ok(vec![Message::with_text(Speaker::Assistant, written.to_string())]);
        chat_format::messages(&written).or_else(as_text)
    }

    fn value(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        let either = |own, trace| span.attribute(own).or_else(|| span.attribute(trace));
        match side {
            Side::Input => {
                content::json_or_text(either("langfuse.observation.input", "langfuse.trace.input"))
                    .map(envelope::arguments)
                    .map(separate_tools)
            }
            Side::Output => content::json_or_text(either(
                "langfuse.observation.output",
                "langfuse.trace.output",
            )),
        }
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        let details = content::json(span.attribute("langfuse.observation.usage_details")).ok()?;
        // In Langfuse's own names each token is in one bucket: `input`, `input_cache_read` and so on.
        let buckets = |side: &str| {
            details.get(side)?;
            let counts = details.as_object()?.iter().filter(|(key, _)| key.starts_with(side));
            Some(counts.filter_map(|(_, count)| count.as_u64()).fold(0, u64::saturating_add))
        };
        let Usage { input, output } = Usage::from_json(&details)?;
        Some(Usage { input: buckets("input").or(input), output: buckets("output").or(output) })
    }

    fn model<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("langfuse.observation.model.name")
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        span.attribute("langfuse.session.id").map(AnyValue::to_json)
    }
}

/// Separates tool definitions from messages. The handler for LangChain appends each definition to
/// the prompt as a tool message.
fn separate_tools(mut input: Value) -> Value {
    let is_definition = |message: &Value| {
        let definition = message["content"].get("function").unwrap_or(&message["content"]);
        let has_schema = content::pick(definition, &["parameters", "input_schema"]).is_some();
        message["role"] == "tool" && message["tool_call_id"].is_null() && has_schema
    };
    let Some(messages) = input.as_array_mut().filter(|it| it.last().is_some_and(is_definition))
    else {
        return input;
    };
    let count = messages.iter().rposition(|it| !is_definition(it)).map_or(0, |last| last + 1);
    let tools: Vec<_> = messages.drain(count..).map(|mut it| it["content"].take()).collect();
    json!({"messages": input, "tools": tools})
}
