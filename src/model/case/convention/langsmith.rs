//! LangSmith's OpenTelemetry export: a run type on every span, with content in `gen_ai.prompt` and
//! `gen_ai.completion`.

use serde_json::Value;

use super::flattened::Flattened;
use super::{Convention, ConventionHelp, Side, SpanWithLogs};
use crate::model::case::content::{Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::otlp::Span;

const KIND: &str = "langsmith.span.kind";

pub(super) struct LangSmith;

impl Convention for LangSmith {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "LangSmith",
            capture: "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS",
            input: &["gen_ai.prompt"],
            output: &["gen_ai.completion"],
            documents: &["gen_ai.completion of retriever runs"],
            session: &["langsmith.metadata.session_id", "langsmith.metadata.thread_id"],
            ..ConventionHelp::NO_KEYS
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        // LangSmith gives a prompt template the operation `chat`, which must not count as a
        // request.
        span.str(KIND).map(|kind| {
            if kind == "prompt" { GenAiKind::Auxiliary } else { GenAiKind::named(kind) }
        })
    }

    /// A result that is not an object is recorded under `output`.
    fn value(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        if side == Side::Input || !source.span.has_attribute(KIND) {
            return Err(Missing::Absent);
        }
        let mut result = Flattened.value(source, side)?;
        let is_wrapped = result.as_object().is_some_and(|fields| fields.len() == 1);
        Ok(result.get_mut("output").filter(|_| is_wrapped).map(Value::take).unwrap_or(result))
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        super::session_under(span, "langsmith.metadata.")
    }
}
