//! The part that a span plays in a GenAI application.

use super::convention;
use super::kind::GenAiKind;
use crate::otlp::Span;

/// What a GenAI span does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// A request to a model.
    Llm,
    /// A call of a tool.
    Tool,
    /// A search for documents.
    Retriever,
    /// A run of an agent.
    Agent,
    /// Any other GenAI work, such as an embedding or a chain.
    Other,
}

impl Role {
    /// The role of `span` in any convention, or `None` if it is not a GenAI span.
    pub fn of(span: &Span) -> Option<Self> {
        Some(match convention::kind(span)? {
            GenAiKind::Request => Self::Llm,
            // A span that names only the operation has this role, although it is not counted as a
            // request. Pydantic Evals does not count it either.
            GenAiKind::Step
                if span.str("gen_ai.operation.name").is_some_and(convention::is_model_request) =>
            {
                Self::Llm
            }
            GenAiKind::Tool => Self::Tool,
            GenAiKind::Retriever => Self::Retriever,
            GenAiKind::Agent => Self::Agent,
            GenAiKind::Step | GenAiKind::Auxiliary | GenAiKind::FrameworkTool => Self::Other,
        })
    }
}
