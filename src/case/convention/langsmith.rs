//! LangSmith's OpenTelemetry export: a run type on every span, with content in `gen_ai.prompt` and
//! `gen_ai.completion`.

use serde_json::Value;

use super::{Convention, Manual};
use crate::case::role::Kind;
use crate::otlp::Span;

pub(super) struct LangSmith;

impl Convention for LangSmith {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "LangSmith",
            capture: "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS",
            input: &["gen_ai.prompt"],
            output: &["gen_ai.completion"],
            documents: &["gen_ai.completion of retriever runs"],
            session: &["langsmith.metadata.session_id", "langsmith.metadata.thread_id"],
            ..Manual::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        span.str("langsmith.span.kind").map(Kind::named)
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        super::session_under(span, "langsmith.metadata.")
    }
}
