//! LangSmith's OpenTelemetry export: a run type on every span, with content in `gen_ai.prompt` and
//! `gen_ai.completion`.

use serde_json::Value;

use super::flattened::Flattened;
use super::{Convention, Manual, Side, Source};
use crate::model::case::reading::{Gap, Reading};
use crate::model::case::role::Kind;
use crate::otlp::Span;

const KIND: &str = "langsmith.span.kind";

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
        // It gives a prompt template the operation `chat`.
        span.str(KIND).map(|kind| if kind == "prompt" { Kind::Aside } else { Kind::named(kind) })
    }

    /// A result that is not an object is recorded under `output`.
    fn value(&self, source: Source<'_>, side: Side) -> Reading<Value> {
        if side == Side::Input || !source.span.has_attribute(KIND) {
            return Err(Gap::Absent);
        }
        let mut result = Flattened.value(source, side)?;
        let is_wrapped = result.as_object().is_some_and(|fields| fields.len() == 1);
        Ok(result.get_mut("output").filter(|_| is_wrapped).map(Value::take).unwrap_or(result))
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        super::session_under(span, "langsmith.metadata.")
    }
}
