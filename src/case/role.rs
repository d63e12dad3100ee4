//! The part that a span plays in a GenAI application.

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
    /// The role of `span`, or `None` if it is not a GenAI span.
    pub fn of(span: &Span) -> Option<Self> {
        Some(match span.str("gen_ai.operation.name")? {
            "chat" | "text_completion" | "generate_content" => Self::Llm,
            "execute_tool" => Self::Tool,
            "retrieval" => Self::Retriever,
            "invoke_agent" => Self::Agent,
            _ => Self::Other,
        })
    }
}
