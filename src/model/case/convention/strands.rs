//! Strands Agents, which takes a structured answer through a tool of its own.

use super::{Convention, Manual, Side, Source, genai};
use crate::model::case::message::{Message, Speaker};
use crate::model::case::reading::{Gap, Reading};
use crate::model::case::role::Kind;
use crate::otlp::Span;

pub(super) struct Strands;

impl Convention for Strands {
    fn manual(&self) -> &'static Manual {
        &Manual { name: "Strands", ..Manual::NO_KEYS }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        let description = span.str("gen_ai.tool.description")?;
        description
            .starts_with("IMPORTANT: This StructuredOutputTool")
            .then_some(Kind::FrameworkTool)
    }

    /// A run that stops to ask a person records the printed list of its questions where its answer would be.
    fn messages(&self, source: Source<'_>, side: Side) -> Reading<Vec<Message>> {
        let text = |key| genai::anywhere(source, key)?.as_str();
        let is_interrupted = side == Side::Output
            && (source.span.str("gen_ai.provider.name").or(source.span.str("gen_ai.system"))
                == Some("strands-agents"))
            && (text("finish_reason") == Some("interrupt")
                || text("gen_ai.output.messages")
                    .is_some_and(|it| it.ends_with(r#": "interrupt"}]"#)));
        is_interrupted.then(|| vec![Message::empty(Speaker::Assistant)]).ok_or(Gap::Absent)
    }
}
