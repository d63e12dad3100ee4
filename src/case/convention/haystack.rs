//! Haystack's own tracing: a span for each component of a pipeline, known by its class.

use serde_json::Value;

use super::{Convention, Manual, Side, Source};
use crate::case::reading::{self, Reading};
use crate::case::role::Kind;
use crate::case::usage::Usage;
use crate::otlp::Span;

pub(super) struct Haystack;

impl Convention for Haystack {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "Haystack",
            capture: "set HAYSTACK_CONTENT_TRACING_ENABLED=true",
            input: &["haystack.pipeline.input_data", "haystack.component.input"],
            output: &["haystack.component.output"],
            documents: &["haystack.component.output"],
            tokens: &["haystack.component.output"],
            ..Manual::NO_KEYS
        }
    }

    fn kind(&self, span: &Span) -> Option<Kind> {
        if !span.name_bytes().starts_with(b"haystack.") {
            return None;
        }
        Some(match (span.name(), span.str("haystack.component.type").unwrap_or_default()) {
            ("haystack.agent.run", _) => Kind::Agent,
            (_, class) if class.ends_with("Generator") => Kind::Request,
            (_, class) if class.ends_with("Retriever") => Kind::Retriever,
            (_, class) if class.ends_with("Embedder") || class.ends_with("Ranker") => Kind::Aside,
            _ => Kind::Step,
        })
    }

    fn value(&self, Source { span, .. }: Source<'_>, side: Side) -> Reading<Value> {
        let keys = side.of(
            ["haystack.component.input", "haystack.agent.input", "haystack.pipeline.input_data"],
            ["haystack.component.output", "haystack.agent.output", "haystack.pipeline.output_data"],
        );
        reading::json(keys.into_iter().find_map(|key| span.attribute(key)))
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        let output = reading::json(span.attribute("haystack.component.output")).ok()?;
        let places = ["/replies/0/meta/usage", "/meta/0/usage"];
        Usage::from_json(places.into_iter().find_map(|place| output.pointer(place))?)
    }
}
