//! Spring AI, which follows the GenAI conventions for model requests and has its own keys for the rest.

use serde_json::Value;

use super::{Convention, ConventionHelp, Side, SpanWithLogs};
use crate::model::case::content::{self, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::otlp::{AnyValue, Span};

pub(super) struct SpringAi;

impl Convention for SpringAi {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "Spring AI",
            capture: "set spring.ai.tools.observations.include-content=true, and add an \
                      ObservationFilter that sets gen_ai.prompt and gen_ai.completion",
            tools: &["spring.ai.tool.definition.name", "spring.ai.tool.call.arguments"],
            documents: &["db.vector.query.response.documents"],
            session: &["spring.ai.chat.client.conversation.id"],
            ..ConventionHelp::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        Some(match span.str("spring.ai.kind")? {
            "tool_call" => GenAiKind::Tool,
            "chat_client" => GenAiKind::Agent,
            "vector_store" if span.str("db.operation.name") == Some("query") => {
                GenAiKind::Retriever
            }
            "vector_store" => GenAiKind::Auxiliary,
            _ => GenAiKind::Step,
        })
    }

    /// Model requests have no `spring.ai.*` key, so they are recognised by their scope.
    fn is_followed_by(&self, span: &Span) -> bool {
        self.kind(span).is_some()
            || super::names_operation(span)
                && span.origin().scope_name().starts_with("org.springframework")
    }

    fn value(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        let either = |tool, search| span.attribute(tool).or_else(|| span.attribute(search));
        match side {
            Side::Input => content::json_or_text(either(
                "spring.ai.tool.call.arguments",
                "db.vector.query.content",
            )),
            Side::Output => content::any_json_or_text(either(
                "spring.ai.tool.call.result",
                "db.vector.query.response.documents",
            )),
        }
    }

    fn tools(&self, SpanWithLogs { span, .. }: SpanWithLogs<'_>) -> Option<Value> {
        let schema = span.str("spring.ai.tool.definition.schema")?;
        Some(super::definition(span, span.str("spring.ai.tool.definition.description"), schema))
    }

    fn tool_name<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("spring.ai.tool.definition.name")
    }

    fn tool_call_id<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("spring.ai.tool.call.id").filter(|id| !id.is_empty())
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        span.attribute("spring.ai.chat.client.conversation.id").map(AnyValue::to_json)
    }
}
