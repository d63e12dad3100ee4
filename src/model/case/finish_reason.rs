//! Why the model stopped writing, in one vocabulary for every provider.

use super::{Case, convention};
use crate::model::value::text;

/// Why the model ended a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum FinishReason {
    /// It had finished.
    Stop,
    /// It asked for a tool.
    ToolCall,
    /// It ran into a limit on tokens.
    Length,
    /// The provider withheld some or all of it.
    ContentFilter,
}

/// The words of the GenAI conventions, OpenAI, Anthropic, Gemini, Bedrock and Vercel.
const WORDS: [(FinishReason, &str); 4] = [
    (FinishReason::Stop, "stop end_turn stop_sequence completed"),
    (FinishReason::ToolCall, "tool_call tool_calls tool_use function_call"),
    (FinishReason::Length, "length max_tokens max_output_tokens model_context_window_exceeded"),
    (
        FinishReason::ContentFilter,
        "content_filter content_filtered guardrail_intervened refusal safety recitation blocklist \
         prohibited_content spii",
    ),
];

impl FinishReason {
    /// The first known reason in `text`. The text may be a JSON list, or an enum value such as
    /// `FinishReason.STOP`.
    pub(crate) fn named(text: &str) -> Option<Self> {
        let mut words = text.split(|it: char| !it.is_ascii_alphabetic() && !"_-".contains(it));
        words.find_map(|word| {
            let word = word.to_ascii_lowercase().replace('-', "_");
            let has_word = |(_, known): &&(_, &str)| known.split(' ').any(|it| it == word);
            WORDS.iter().find(has_word).map(|&(reason, _)| reason)
        })
    }
}

/// The finish reason of the final request's first choice.
pub(super) fn reason(case: &Case<'_>) -> Option<FinishReason> {
    let request = case.complete_outline()?.final_request(case.tree)?;
    request.spans().rev().find_map(|index| {
        let recorded = convention::finish_reason(case.tree.node(index).span())?;
        FinishReason::named(&text(&recorded.to_json()))
    })
}
