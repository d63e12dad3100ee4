//! Strands Agents, which takes a structured answer through a tool of its own.

use super::{Convention, Manual};
use crate::case::role::Kind;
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
}
