//! LiteLLM, which leaves a model's tool calls out of its messages and lists them beside.

use super::genai::GenAi;
use super::{Convention, Manual, Side, Source};
use crate::model::case::message::Message;
use crate::model::case::reading::{self, Gap, Reading};
use crate::model::case::shape;
use crate::otlp::Span;

pub(super) struct LiteLlm;

impl Convention for LiteLlm {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "LiteLLM",
            capture: "set turn_off_message_logging to false",
            tools: &["gen_ai.completion.*.function_call.*"],
            ..Manual::NO_KEYS
        }
    }

    fn is_followed_by(&self, span: &Span) -> bool {
        span.has_attribute("litellm.call_id")
    }

    fn messages(&self, source: Source<'_>, side: Side) -> Reading<Vec<Message>> {
        let span = source.span;
        if side == Side::Input || !span.has_attribute("gen_ai.completion.0.function_call.name") {
            return Err(Gap::Absent);
        }
        let mut messages = GenAi.messages(source, side)?;
        let has_calls = messages.iter().any(|reply| !reply.tool_calls.is_empty());
        let is_stale = is_borrowed(span) && super::ended_in_call(span) == Some(false);
        if let Some(reply) = messages.first_mut().filter(|_| !has_calls && !is_stale) {
            let listed = reading::unflatten(span.attributes().under("gen_ai.completion."))?;
            let calls = listed.iter().filter_map(|it| shape::requested_call(&it["function_call"]));
            reply.tool_calls.extend(calls);
        }
        Ok(messages)
    }

    /// Nothing shows whether the error or the reply came last.
    fn misreports_reply(&self, span: &Span) -> bool {
        is_borrowed(span) && span.has_attribute("error.type")
    }
}

/// Whether this is the application's span, on which each request overwrites the keys of the one before.
pub(in crate::model::case) fn is_borrowed(span: &Span) -> bool {
    LiteLlm.is_followed_by(span)
        && !span.is_named("litellm_request")
        && span.origin().scope_name() != "litellm"
}
