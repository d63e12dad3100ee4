//! Strands Agents, which takes a structured answer through a tool of its own.

use super::{Convention, ConventionHelp, Side, SpanWithLogs, genai};
use crate::model::case::content::{Missing, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::model::case::message::{Message, Speaker};
use crate::otlp::Span;

pub(super) struct Strands;

impl Convention for Strands {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp { name: "Strands", ..ConventionHelp::NO_KEYS }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        let description = span.str("gen_ai.tool.description")?;
        description
            .starts_with("IMPORTANT: This StructuredOutputTool")
            .then_some(GenAiKind::FrameworkTool)
    }

    /// A run that stops to ask a person records its questions in place of an answer. This gives a
    /// blank reply instead.
    fn messages(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Vec<Message>> {
        let text = |key| genai::find_attribute(source, key)?.as_str();
        let is_interrupted = side == Side::Output
            && (source.span.str("gen_ai.provider.name").or(source.span.str("gen_ai.system"))
                == Some("strands-agents"))
            && (text("finish_reason") == Some("interrupt")
                || text("gen_ai.output.messages")
                    .is_some_and(|it| it.ends_with(r#": "interrupt"}]"#)));
        is_interrupted.then(|| vec![Message::empty(Speaker::Assistant)]).ok_or(Missing::Absent)
    }
}
