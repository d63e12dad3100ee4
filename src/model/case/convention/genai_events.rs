//! The GenAI conventions up to version 1.36: an event for each message, on the span or as a log record.

use serde_json::Value;

use super::{Convention, Manual, Side, Source, genai};
use crate::model::case::message::{Message, Speaker};
use crate::model::case::reading::{self, Gap, Reading};
use crate::model::case::shape;
use crate::otlp::{AnyValue, Attributes, Span};

pub(super) struct GenAiEvents;

impl Convention for GenAiEvents {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "GenAI events",
            capture: "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true, and export logs \
                      to evalcol as well as spans",
            input: &["gen_ai.user.message"],
            output: &["gen_ai.choice"],
            tools: &["gen_ai.tool.name", "gen_ai.tool.message", "gen_ai.choice"],
            ..genai::MANUAL
        }
    }

    /// `gen_ai.system` was renamed in the version that replaced these events.
    fn is_followed_by(&self, span: &Span) -> bool {
        span.has_attribute("gen_ai.system")
            && super::is_standard(span)
            && !span.has_attribute("gen_ai.provider.name")
    }

    fn messages(&self, source: Source<'_>, side: Side) -> Reading<Vec<Message>> {
        // The choice of a step in a loop is one turn of the model, not what the run returned.
        let chooser = (side == Side::Output).then(|| super::kind(source.span)).flatten();
        if chooser == Some(super::Kind::Step) {
            return Err(Gap::Absent);
        }
        let mut messages = Vec::new();
        for event in events(source) {
            let Some(speaker) = speaker(event.name, side) else { continue };
            match event.message(chooser == Some(super::Kind::Agent)) {
                Ok(message) => messages.extend(shape::message(speaker, &message)),
                Err(gap) => messages.push(Message { gap: Some(gap), ..Message::empty(speaker) }),
            }
        }
        // With content off, a message keeps its role and loses its text.
        for message in messages.iter_mut().filter(|message| message.is_blank()) {
            message.gap = (message.role != Speaker::User).then_some(Gap::Redacted);
        }
        if messages.is_empty() { Err(Gap::Absent) } else { Ok(messages) }
    }

    /// On a tool's span, the tool message holds the arguments and the choice holds the result.
    fn value(&self, source: Source<'_>, side: Side) -> Reading<Value> {
        if !source.span.has_attribute("gen_ai.tool.name") {
            return Err(Gap::Absent);
        }
        let (name, key) = side.of(("gen_ai.tool.message", "content"), ("gen_ai.choice", "message"));
        let event = events(source).find(|event| event.name == name).ok_or(Gap::Absent)?;
        reading::json_or_text(event.attributes.get(key))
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
fn events(Source { span, logs }: Source<'_>) -> impl Iterator<Item = Event<'_>> {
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
    /// The message's fields, which are the body or else the attributes. An agent's result
    /// `is_printed`, so a list there is the answer and not its parts.
    fn message(&self, is_printed: bool) -> Reading<Value> {
        let content = match reading::json_or_text(Some(self.body)) {
            Ok(mut body) if body.is_object() => {
                // A choice wraps its message; Gemini's content is a message of its own.
                let inner = ["message", "content"].into_iter().find(|key| {
                    body[key].is_object() && (*key == "message" || body[key]["parts"].is_array())
                });
                return Ok(inner.map(|key| body[key].take()).unwrap_or(body));
            }
            Err(Gap::Absent) => {
                let text = self.attributes.get("content").or(self.attributes.get("message"));
                match reading::json_or_text(text).map_err(|gap| gap.max(Gap::Unreadable))? {
                    parts if !is_printed && shape::is_parts(&parts) => parts,
                    _ => text.map(AnyValue::to_json).unwrap_or_default(),
                }
            }
            text => text?,
        };
        Ok(Value::from_iter([("content", content)]))
    }
}
