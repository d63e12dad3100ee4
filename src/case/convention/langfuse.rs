//! The Langfuse SDKs: `langfuse.observation.*`, whose values are in the application's own shape.

use serde_json::Value;

use super::{Convention, Manual, Side, Source};
use crate::case::envelope;
use crate::case::reading::{self, Reading};
use crate::case::role::Kind;
use crate::case::usage::Usage;
use crate::otlp::{AnyValue, Span};

pub(super) struct Langfuse;

impl Convention for Langfuse {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "Langfuse",
            capture: "set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true, and leave \
                      capture_input and capture_output on",
            input: &["langfuse.observation.input", "langfuse.trace.input"],
            output: &["langfuse.observation.output", "langfuse.trace.output"],
            tools: &["observations of type tool"],
            documents: &["the output of observations of type retriever"],
            tokens: &["langfuse.observation.usage_details"],
            model: &["langfuse.observation.model.name"],
            session: &["session.id", "langfuse.session.id"],
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        span.str("langfuse.observation.type").map(Kind::named)
    }

    fn value(&self, Source { span, .. }: Source<'_>, side: Side) -> Reading<Value> {
        let either = |own, trace| span.attribute(own).or_else(|| span.attribute(trace));
        match side {
            Side::Input => {
                reading::json_or_text(either("langfuse.observation.input", "langfuse.trace.input"))
                    .map(envelope::arguments)
            }
            Side::Output => reading::json_or_text(either(
                "langfuse.observation.output",
                "langfuse.trace.output",
            )),
        }
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        let details = reading::json(span.attribute("langfuse.observation.usage_details")).ok()?;
        // In Langfuse's own names each token is in one bucket: `input`, `input_cache_read` and so on.
        let buckets = |side: &str| {
            details.get(side)?;
            let counts = details.as_object()?.iter().filter(|(key, _)| key.starts_with(side));
            Some(counts.filter_map(|(_, count)| count.as_u64()).fold(0, u64::saturating_add))
        };
        let Usage { input, output } = Usage::from_json(&details)?;
        Some(Usage { input: buckets("input").or(input), output: buckets("output").or(output) })
    }

    fn model<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("langfuse.observation.model.name")
    }

    fn session_id(&self, span: &Span) -> Option<Value> {
        span.attribute("langfuse.session.id").map(AnyValue::to_json)
    }
}
