//! LiteLLM, which leaves a model's tool calls out of its messages and lists them beside.

use super::genai::GenAi;
use super::{Convention, Manual, Side, Source};
use crate::case::message::Message;
use crate::case::reading::{self, Gap, Reading};
use crate::case::shape;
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
        if let Some(reply) = messages.first_mut().filter(|reply| reply.tool_calls.is_empty()) {
            let listed = reading::unflatten(span.attributes().under("gen_ai.completion."))?;
            let calls = listed.iter().filter_map(|it| shape::requested_call(&it["function_call"]));
            reply.tool_calls.extend(calls);
        }
        Ok(messages)
    }
}
