//! Spring AI, which follows the GenAI conventions for model requests and has its own keys for the rest.

use serde_json::Value;

use super::{Convention, Manual, Side, Source};
use crate::model::case::reading::{self, Reading};
use crate::model::case::role::Kind;
use crate::otlp::{AnyValue, Span};

pub(super) struct SpringAi;

impl Convention for SpringAi {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "Spring AI",
            capture: "set spring.ai.tools.observations.include-content=true, and add an \
                      ObservationFilter that sets gen_ai.prompt and gen_ai.completion",
            tools: &["spring.ai.tool.definition.name", "spring.ai.tool.call.arguments"],
            documents: &["db.vector.query.response.documents"],
            session: &["spring.ai.chat.client.conversation.id"],
            ..Manual::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        Some(match span.str("spring.ai.kind")? {
            "tool_call" => Kind::Tool,
            "chat_client" => Kind::Agent,
            "vector_store" if span.str("db.operation.name") == Some("query") => Kind::Retriever,
            "vector_store" => Kind::Aside,
            _ => Kind::Step,
        })
    }

    /// Its model requests have no key of its own.
    fn is_followed_by(&self, span: &Span) -> bool {
        self.kind(span).is_some()
            || super::is_standard(span)
                && span.origin().scope_name().starts_with("org.springframework")
    }

    fn value(&self, Source { span, .. }: Source<'_>, side: Side) -> Reading<Value> {
        let either = |tool, search| span.attribute(tool).or_else(|| span.attribute(search));
        match side {
            Side::Input => reading::json_or_text(either(
                "spring.ai.tool.call.arguments",
                "db.vector.query.content",
            )),
            Side::Output => reading::any_json_or_text(either(
                "spring.ai.tool.call.result",
                "db.vector.query.response.documents",
            )),
        }
    }

    fn tools(&self, Source { span, .. }: Source<'_>) -> Option<Value> {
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
