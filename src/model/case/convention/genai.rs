//! The OpenTelemetry GenAI conventions: `gen_ai.*` keys on a span, a span event or a log event.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use super::genai_events::{self, GenAiEvents};
use super::{Convention, ConventionHelp, Side, SpanWithLogs, Usage};
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::model::case::message::{Message, Speaker};
use crate::model::case::{chat_format, envelope};
use crate::otlp::{AnyValue, Span};

pub(super) const DETAILS_EVENT: &str = "gen_ai.client.inference.operation.details";

pub(super) const HELP: ConventionHelp = ConventionHelp {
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
    fn help(&self) -> &'static ConventionHelp {
        &HELP
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        Some(match span.str("gen_ai.operation.name")? {
            operation if is_model_request(operation) => {
                if shows_a_request(span) {
                    GenAiKind::Request
                } else {
                    GenAiKind::Step
                }
            }
            "execute_tool" if is_handoff(span) => GenAiKind::FrameworkTool,
            "execute_tool" => GenAiKind::Tool,
            "retrieval" | "retrieve" | "vector_db_retrieve" => GenAiKind::Retriever,
            "invoke_agent" => GenAiKind::Agent,
            "embeddings" | "embedding" | "embed" | "rerank" | "create_agent" => {
                GenAiKind::Auxiliary
            }
            other if other.ends_with("_memory") => GenAiKind::Auxiliary,
            _ => GenAiKind::Step,
        })
    }

    fn is_followed_by(&self, span: &Span) -> bool {
        names_operation(span) && !GenAiEvents.is_followed_by(span)
    }

    fn records_every_call(&self, agent: &Span) -> bool {
        agent.origin().scope_name() == "opentelemetry.instrumentation.genai.openai_agents"
    }

    fn messages(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Vec<Message>> {
        if side == Side::Output {
            return read_messages(find_attribute(source, "gen_ai.output.messages"));
        }
        let mut messages = read_messages(find_attribute(source, "gen_ai.input.messages"))?;
        if messages.first().is_none_or(|first| first.role != Speaker::System)
            && let Ok(parts) =
                content::json_or_text(find_attribute(source, "gen_ai.system_instructions"))
        {
            messages.splice(..0, chat_format::parts(Speaker::System, &parts));
        }
        Ok(messages)
    }

    fn value(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        match side {
            Side::Output => content::any_json_or_text(span.attribute("gen_ai.tool.call.result")),
            Side::Input => match span.attribute("gen_ai.tool.call.arguments") {
                None => content::json_or_text(span.attribute("gen_ai.retrieval.query.text")),
                arguments => content::json_or_text(arguments),
            },
        }
    }

    fn documents(&self, source: SpanWithLogs<'_>) -> Recorded<Vec<String>> {
        // The convention requires only ids and scores. If there are no texts here, another
        // attribute may have them.
        let listed = content::json(source.span.attribute("gen_ai.retrieval.documents"))?;
        envelope::document_texts(&listed)
            .map_err(|missing| if missing == Missing::Redacted { missing } else { Missing::Absent })
    }

    fn tools(&self, source: SpanWithLogs<'_>) -> Option<Value> {
        content::json(find_attribute(source, "gen_ai.tool.definitions")).ok().or_else(|| {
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
pub(in crate::model::case) fn names_operation(span: &Span) -> bool {
    span.has_attribute("gen_ai.operation.name")
}

/// Whether a `gen_ai.operation.name` is that of a request to a model.
#[inline]
pub(in crate::model::case) fn is_model_request(operation: &str) -> bool {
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
    let has = |key| find_attribute(SpanWithLogs { span, logs: &[] }, key).is_some();
    GenAi.model(span).is_some()
        || GenAi.usage(span).is_some()
        || has("gen_ai.input.messages")
        || has("gen_ai.output.messages")
        || span.events().any(|event| genai_events::is_message(event.name()))
}

/// The kind of a span that no convention classifies, guessed from its other keys.
#[inline]
pub(super) fn implied_kind(span: &Span) -> Option<GenAiKind> {
    if span.has_attribute("gen_ai.tool.name") && span.name().starts_with("execute_tool ") {
        return Some(GenAiKind::Tool);
    }
    let model = span.str("gen_ai.request.model")?;
    let is_embedding = model.contains("embed") || span.name().contains("embed");
    Some(if is_embedding { GenAiKind::Auxiliary } else { GenAiKind::Request })
}

/// Looks for `key` on the span, then on its events, then in its log records.
#[inline(always)]
pub(super) fn find_attribute<'a>(source: SpanWithLogs<'a>, key: &str) -> Option<AnyValue<'a>> {
    source.span.attribute(key).or_else(|| {
        let events = source.span.events().map(|event| event.attributes());
        events.chain(source.logs.iter().map(|log| log.attributes())).find_map(|it| it.get(key))
    })
}

fn read_messages(value: Option<AnyValue<'_>>) -> Recorded<Vec<Message>> {
    if let Some(message) = value.and_then(AnyValue::as_str).and_then(plain_message) {
        return Ok(vec![message]);
    }
    match content::json(value)? {
        Value::Array(items) if items.is_empty() => Err(Missing::Absent),
        // An array attribute can hold only strings, so each message is JSON text of its own.
        Value::Array(items) => {
            chat_format::messages(&items.into_iter().map(content::parse_if_json).collect())
        }
        other => chat_format::messages(&other),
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
    let json = Some(json).filter(|json| crate::util::memory::allowance::fits(json.len()))?;
    let [Plain { role, parts: [part], .. }] = serde_json::from_str(json).ok()?;
    (part.r#type == "text").then_some(Message::with_text(Speaker::named(role)?, part.content))
}
