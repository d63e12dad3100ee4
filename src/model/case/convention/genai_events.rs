//! The GenAI conventions up to version 1.36: an event for each message, on the span or as a log record.

use serde_json::Value;

use super::{Convention, ConventionHelp, Side, SpanWithLogs, genai};
use crate::model::case::chat_format;
use crate::model::case::content::{self, Missing, Recorded};
use crate::model::case::message::{Message, Speaker};
use crate::otlp::{AnyValue, Attributes, Span};

pub(super) struct GenAiEvents;

impl Convention for GenAiEvents {
    fn help(&self) -> &'static ConventionHelp {
        &ConventionHelp {
            name: "GenAI events",
            capture: "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true, and export logs \
                      to evalcol as well as spans",
            input: &["gen_ai.user.message"],
            output: &["gen_ai.choice"],
            tools: &["gen_ai.tool.name", "gen_ai.tool.message", "gen_ai.choice"],
            ..genai::HELP
        }
    }

    /// `gen_ai.system` was renamed in the version that replaced these events.
    fn is_followed_by(&self, span: &Span) -> bool {
        span.has_attribute("gen_ai.system")
            && super::names_operation(span)
            && !span.has_attribute("gen_ai.provider.name")
    }

    fn messages(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Vec<Message>> {
        // The choice of a step in a loop is one turn of the model, not what the run returned.
        let kind = (side == Side::Output).then(|| super::kind(source.span)).flatten();
        if kind == Some(super::GenAiKind::Step) {
            return Err(Missing::Absent);
        }
        let mut messages = Vec::new();
        for event in events(source) {
            let Some(speaker) = speaker(event.name, side) else { continue };
            match event.message(kind == Some(super::GenAiKind::Agent)) {
                Ok(message) => messages.extend(chat_format::message(speaker, &message)),
                Err(missing) => {
                    messages.push(Message { missing: Some(missing), ..Message::empty(speaker) })
                }
            }
        }
        // With content off, a message keeps its role and loses its text.
        for message in messages.iter_mut().filter(|message| message.is_blank()) {
            message.missing = (message.role != Speaker::User).then_some(Missing::Redacted);
        }
        if messages.is_empty() { Err(Missing::Absent) } else { Ok(messages) }
    }

    /// On a tool's span, the tool message holds the arguments and the choice holds the result.
    fn value(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        if !source.span.has_attribute("gen_ai.tool.name") {
            return Err(Missing::Absent);
        }
        let (name, key) =
            side.select(("gen_ai.tool.message", "content"), ("gen_ai.choice", "message"));
        let event = events(source).find(|event| event.name == name).ok_or(Missing::Absent)?;
        content::json_or_text(event.attributes.get(key))
    }
}

/// Whether an event of this name holds a message.
pub(super) fn is_message(name: &str) -> bool {
    speaker(name, Side::Input).or(speaker(name, Side::Output)).is_some()
}

fn speaker(event: &str, side: Side) -> Option<Speaker> {
    match side {
        Side::Output => (event == "gen_ai.choice").then_some(Speaker::Assistant),
        Side::Input => Speaker::named(event.strip_prefix("gen_ai.")?.strip_suffix(".message")?),
    }
}

struct Event<'a> {
    name: &'a str,
    attributes: Attributes<'a>,
    body: AnyValue<'a>,
}

/// The span's own events or, if it has no message among them, its logs.
fn events(SpanWithLogs { span, logs }: SpanWithLogs<'_>) -> impl Iterator<Item = Event<'_>> {
    let own = span.events().map(|event| Event {
        name: event.name(),
        attributes: event.attributes(),
        body: event.attributes().get("gen_ai.event.content").unwrap_or(AnyValue::Empty),
    });
    let logs = if span.events().any(|event| is_message(event.name())) { &[] } else { logs };
    own.chain(logs.iter().map(|log| Event {
        name: log.event_name(),
        attributes: log.attributes(),
        body: log.body(),
    }))
}

impl Event<'_> {
    /// The message's fields, from the body or else from the attributes.
    ///
    /// `is_printed` is true for an agent's printed result. A list there is the answer itself, not a
    /// list of message parts.
    fn message(&self, is_printed: bool) -> Recorded<Value> {
        let content = match content::json_or_text(Some(self.body)) {
            Ok(mut body) if body.is_object() => {
                // A choice wraps its message; Gemini's content is a message of its own.
                let inner = ["message", "content"].into_iter().find(|key| {
                    body[key].is_object() && (*key == "message" || body[key]["parts"].is_array())
                });
                return Ok(inner.map(|key| body[key].take()).unwrap_or(body));
            }
            Err(Missing::Absent) => {
                let text = self.attributes.get("content").or(self.attributes.get("message"));
                match content::json_or_text(text)
                    .map_err(|missing| missing.max(Missing::Unreadable))?
                {
                    parts if !is_printed && chat_format::is_parts(&parts) => parts,
                    _ => text.map(AnyValue::to_json).unwrap_or_default(),
                }
            }
            text => text?,
        };
        Ok(Value::from_iter([("content", content)]))
    }
}
