//! LiteLLM, which records a model's tool calls in separate attributes instead of in its messages.

use super::genai::GenAi;
use super::{Convention, ConventionHelp, Side, SpanWithLogs};
use crate::model::case::chat_format;
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::message::Message;
use crate::otlp::Span;

pub(super) struct LiteLlm;

impl Convention for LiteLlm {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "LiteLLM",
            capture: "set turn_off_message_logging to false",
            tools: &["gen_ai.completion.*.function_call.*"],
            ..ConventionHelp::NO_KEYS
        }
    }

    fn is_followed_by(&self, span: &Span) -> bool {
        span.has_attribute("litellm.call_id")
    }

    fn messages(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Vec<Message>> {
        let span = source.span;
        if side == Side::Input || !span.has_attribute("gen_ai.completion.0.function_call.name") {
            return Err(Missing::Absent);
        }
        let mut messages = GenAi.messages(source, side)?;
        let has_calls = messages.iter().any(|reply| !reply.tool_calls.is_empty());
        let is_stale = is_reused_by_litellm(span) && super::ended_in_call(span) == Some(false);
        if let Some(reply) = messages.first_mut().filter(|_| !has_calls && !is_stale) {
            let listed = content::unflatten(span.attributes().under("gen_ai.completion."))?;
            let calls =
                listed.iter().filter_map(|it| chat_format::requested_call(&it["function_call"]));
            reply.tool_calls.extend(calls);
        }
        Ok(messages)
    }

    /// Nothing shows whether the error or the reply came last.
    fn misreports_reply(&self, span: &Span) -> bool {
        is_reused_by_litellm(span) && span.has_attribute("error.type")
    }
}

/// Whether LiteLLM wrote on the application's own span. Each request then overwrites the keys of
/// the one before.
pub(in crate::model::case) fn is_reused_by_litellm(span: &Span) -> bool {
    LiteLlm.is_followed_by(span)
        && !span.is_named("litellm_request")
        && span.origin().scope_name() != "litellm"
}
