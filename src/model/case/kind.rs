//! The kinds of GenAI span that conventions tell apart.

/// A finer version of [`Role`](super::Role), with the distinctions needed to find a case's fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum GenAiKind {
    Request,
    Tool,
    /// A framework's own action, such as a handoff, that is recorded like a tool call.
    FrameworkTool,
    Retriever,
    Agent,
    /// A chain, workflow or step, whose input and output may be the case's.
    Step,
    /// Work that never holds the question or the answer: an embedding, a guardrail, an evaluator.
    Auxiliary,
}

impl GenAiKind {
    /// The kind for a word that several conventions use in this sense.
    pub(super) fn named(word: &str) -> Self {
        const WORDS: [(&str, GenAiKind); 12] = [
            ("llm", GenAiKind::Request),
            ("chat_model", GenAiKind::Request),
            ("generation", GenAiKind::Request),
            ("tool", GenAiKind::Tool),
            ("retriever", GenAiKind::Retriever),
            ("agent", GenAiKind::Agent),
            ("embedding", GenAiKind::Auxiliary),
            ("reranker", GenAiKind::Auxiliary),
            ("guardrail", GenAiKind::Auxiliary),
            ("evaluator", GenAiKind::Auxiliary),
            ("memory", GenAiKind::Auxiliary),
            ("handoff", GenAiKind::FrameworkTool),
        ];
        let known = WORDS.iter().find(|(known, _)| word.eq_ignore_ascii_case(known));
        known.map_or(Self::Step, |&(_, kind)| kind)
    }
}
