//! The part that a span plays in a GenAI application.

use super::convention;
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
            Kind::Request => Self::Llm,
            // As in Pydantic Evals, a span that only names the operation is not counted, but it plays the part.
            Kind::Step
                if span.str("gen_ai.operation.name").is_some_and(convention::asks_a_model) =>
            {
                Self::Llm
            }
            Kind::Tool => Self::Tool,
            Kind::Retriever => Self::Retriever,
            Kind::Agent => Self::Agent,
            Kind::Step | Kind::Aside | Kind::FrameworkTool => Self::Other,
        })
    }
}

/// A role, with the distinctions that finding the case needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Request,
    Tool,
    /// Recorded like a tool call, but none of the application's tools ran: a handoff, say.
    FrameworkTool,
    Retriever,
    Agent,
    /// A chain, workflow or step, whose input and output may be the case's.
    Step,
    /// Work that never holds the question or the answer: an embedding, a guardrail, an evaluator.
    Aside,
}

impl Kind {
    /// The kind for a word that several conventions use in this sense.
    pub(super) fn named(word: &str) -> Self {
        const WORDS: [(&str, Kind); 12] = [
            ("llm", Kind::Request),
            ("chat_model", Kind::Request),
            ("generation", Kind::Request),
            ("tool", Kind::Tool),
            ("retriever", Kind::Retriever),
            ("agent", Kind::Agent),
            ("embedding", Kind::Aside),
            ("reranker", Kind::Aside),
            ("guardrail", Kind::Aside),
            ("evaluator", Kind::Aside),
            ("memory", Kind::Aside),
            ("handoff", Kind::FrameworkTool),
        ];
        let known = WORDS.iter().find(|(known, _)| word.eq_ignore_ascii_case(known));
        known.map_or(Self::Step, |&(_, kind)| kind)
    }
}
