//! The OpenTelemetry GenAI conventions: `gen_ai.*` keys on a span, a span event or a log event.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use super::genai_events::{self, GenAiEvents};
use super::{Convention, Manual, Side, Source};
use crate::model::case::message::{Message, Speaker};
use crate::model::case::reading::{self, Gap, Reading};
use crate::model::case::role::Kind;
use crate::model::case::usage::Usage;
use crate::model::case::{documents, shape};
use crate::otlp::{AnyValue, Span};

pub(super) const DETAILS_EVENT: &str = "gen_ai.client.inference.operation.details";

pub(super) const MANUAL: Manual = Manual {
    name: "OpenTelemetry GenAI",
    capture: "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
    input: &["gen_ai.input.messages"],
    output: &["gen_ai.output.messages"],
    tools: &["gen_ai.tool.name", "gen_ai.tool.call.arguments", "gen_ai.tool.definitions"],
    documents: &["gen_ai.retrieval.documents"],
    tokens: &["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"],
    model: &["gen_ai.request.model", "gen_ai.response.model"],
    session: &["session.id", "gen_ai.conversation.id"],
};

pub(super) struct GenAi;

impl Convention for GenAi {
    fn manual(&self) -> &'static Manual {
        &MANUAL
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        Some(match span.str("gen_ai.operation.name")? {
            operation if asks_a_model(operation) => {
                if shows_a_request(span) {
                    Kind::Request
                } else {
                    Kind::Step
                }
            }
            "execute_tool" if is_handoff(span) => Kind::FrameworkTool,
            "execute_tool" => Kind::Tool,
            "retrieval" | "retrieve" | "vector_db_retrieve" => Kind::Retriever,
            "invoke_agent" => Kind::Agent,
            "embeddings" | "embedding" | "embed" | "rerank" | "create_agent" => Kind::Aside,
            other if other.ends_with("_memory") => Kind::Aside,
            _ => Kind::Step,
        })
    }

    fn is_followed_by(&self, span: &Span) -> bool {
        is_standard(span) && !GenAiEvents.is_followed_by(span)
    }

    fn records_every_call(&self, agent: &Span) -> bool {
        agent.origin().scope_name() == "opentelemetry.instrumentation.genai.openai_agents"
    }

    fn messages(&self, source: Source<'_>, side: Side) -> Reading<Vec<Message>> {
        if side == Side::Output {
            return read_messages(anywhere(source, "gen_ai.output.messages"));
        }
        let mut messages = read_messages(anywhere(source, "gen_ai.input.messages"))?;
        if messages.first().is_none_or(|first| first.role != Speaker::System)
            && let Ok(parts) = reading::json_or_text(anywhere(source, "gen_ai.system_instructions"))
        {
            messages.splice(..0, shape::parts(Speaker::System, &parts));
        }
        Ok(messages)
    }

    fn value(&self, Source { span, .. }: Source<'_>, side: Side) -> Reading<Value> {
        match side {
            Side::Output => reading::any_json_or_text(span.attribute("gen_ai.tool.call.result")),
            Side::Input => match span.attribute("gen_ai.tool.call.arguments") {
                None => reading::json_or_text(span.attribute("gen_ai.retrieval.query.text")),
                arguments => reading::json_or_text(arguments),
            },
        }
    }

    fn documents(&self, source: Source<'_>) -> Reading<Vec<String>> {
        // The convention defines ids and scores only, and then another attribute may have the texts.
        let listed = reading::json(source.span.attribute("gen_ai.retrieval.documents"))?;
        documents::texts(&listed)
            .map_err(|gap| if gap == Gap::Redacted { gap } else { Gap::Absent })
    }

    fn tools(&self, source: Source<'_>) -> Option<Value> {
        reading::json(anywhere(source, "gen_ai.tool.definitions")).ok().or_else(|| {
            let schema = source.span.str("gen_ai.tool.json_schema")?;
            Some(super::definition(source.span, source.span.str("gen_ai.tool.description"), schema))
        })
    }

    fn tool_name<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("gen_ai.tool.name")
    }

    fn tool_call_id<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("gen_ai.tool.call.id")
    }

    fn finish_reason<'a>(&self, span: &'a Span) -> Option<AnyValue<'a>> {
        span.attribute("gen_ai.response.finish_reasons")
            .or_else(|| span.attribute("gen_ai.response.finish_reason"))
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        let either = |now, before| span.attribute(now).or_else(|| span.attribute(before));
        Usage::of(
            either("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
            either("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        )
    }

    fn model<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("gen_ai.request.model").or_else(|| span.str("gen_ai.response.model"))
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        span.attribute("gen_ai.conversation.id").map(AnyValue::to_json)
    }
}

/// Whether the span names its operation, as the convention requires.
pub(in crate::model::case) fn is_standard(span: &Span) -> bool {
    span.has_attribute("gen_ai.operation.name")
}

/// Whether a `gen_ai.operation.name` is that of a request to a model.
#[inline]
pub(in crate::model::case) fn asks_a_model(operation: &str) -> bool {
    matches!(
        operation,
        "chat"
            | "text_completion"
            | "generate_content"
            | "chat.completions"
            | "chat.streaming_completions"
            | "text.completions"
            | "completion"
    )
}

/// LlamaIndex hands over to another agent with a tool of its own.
#[inline]
fn is_handoff(call: &Span) -> bool {
    call.is_named("execute_tool handoff") && call.origin().scope_name().ends_with(".llama_index")
}

/// Whether the span does more than name an operation: it has a model, usage or a message.
fn shows_a_request(span: &Span) -> bool {
    let has = |key| anywhere(Source { span, logs: &[] }, key).is_some();
    GenAi.model(span).is_some()
        || GenAi.usage(span).is_some()
        || has("gen_ai.input.messages")
        || has("gen_ai.output.messages")
        || span.events().any(|event| genai_events::is_message(event.name()))
}

/// The kind of a span that no convention names.
#[inline]
pub(super) fn implied_kind(span: &Span) -> Option<Kind> {
    if span.has_attribute("gen_ai.tool.name") && span.name().starts_with("execute_tool ") {
        return Some(Kind::Tool);
    }
    let model = span.str("gen_ai.request.model")?;
    let is_embedding = model.contains("embed") || span.name().contains("embed");
    Some(if is_embedding { Kind::Aside } else { Kind::Request })
}

/// Content is on the span, on a span event or in a log event, under the same key.
#[inline(always)]
pub(super) fn anywhere<'a>(source: Source<'a>, key: &str) -> Option<AnyValue<'a>> {
    source.span.attribute(key).or_else(|| {
        let events = source.span.events().map(|event| event.attributes());
        events.chain(source.logs.iter().map(|log| log.attributes())).find_map(|it| it.get(key))
    })
}

fn read_messages(value: Option<AnyValue<'_>>) -> Reading<Vec<Message>> {
    if let Some(message) = value.and_then(AnyValue::as_str).and_then(plain_message) {
        return Ok(vec![message]);
    }
    match reading::json(value)? {
        Value::Array(items) if items.is_empty() => Err(Gap::Absent),
        // An array attribute can hold only strings, so each message is JSON text of its own.
        Value::Array(items) => shape::messages(&items.into_iter().map(reading::opened).collect()),
        other => shape::messages(&other),
    }
}

/// Reads the usual answer, one message of one text part, without building a JSON tree.
fn plain_message(json: &str) -> Option<Message> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Plain<'a> {
        role: &'a str,
        #[serde(borrow)]
        parts: [Text<'a>; 1],
        #[serde(rename = "finish_reason")]
        _finish_reason: Option<&'a str>,
    }
    #[derive(Deserialize)]
    struct Text<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        content: Cow<'a, str>,
    }
    let [Plain { role, parts: [part], .. }] = serde_json::from_str(json).ok()?;
    (part.r#type == "text").then_some(Message::saying(Speaker::named(role)?, part.content))
}
