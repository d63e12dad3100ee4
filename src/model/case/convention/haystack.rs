//! Haystack's own tracing: a span for each component of a pipeline and each step of an agent.

use serde::Deserialize;
use serde_json::Value;

use super::{Convention, Manual, Side, Source};
use crate::model::case::reading::{self, Reading};
use crate::model::case::role::Kind;
use crate::model::case::usage::Usage;
use crate::otlp::{AnyValue, Span, SpanKind};

pub(super) struct Haystack;

impl Convention for Haystack {
    fn manual(&self) -> &'static Manual {
        const OUTPUT: &[&str] = &["haystack.component.output", "haystack.agent.step.llm.output"];
        &Manual {
            name: "Haystack",
            capture: "set HAYSTACK_CONTENT_TRACING_ENABLED=true",
            input: &["haystack.pipeline.input_data", "haystack.agent.input"],
            output: OUTPUT,
            tools: &["haystack.tool.name", "haystack.agent.step.tool.input"],
            documents: &["haystack.component.output"],
            tokens: OUTPUT,
            model: OUTPUT,
            session: &[],
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        let class = || span.str("haystack.component.type").unwrap_or_default();
        Some(match operation(span)? {
            b"agent.run" => Kind::Agent,
            b"agent.step.tool" => Kind::Tool,
            b"agent.step.llm" | b"chat_generator.run" => Kind::Request,
            _ if class().ends_with("Generator") => Kind::Request,
            _ if class().ends_with("Retriever") => Kind::Retriever,
            _ if class().ends_with("Embedder") || class().ends_with("Ranker") => Kind::Aside,
            _ => Kind::Step,
        })
    }

    fn value(&self, source: Source<'_>, side: Side) -> Reading<Value> {
        reading::json_or_text(content(source.span, side))
    }

    fn tool_name<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("haystack.tool.name")
    }

    fn has_failed(&self, span: &Span) -> bool {
        span.attribute("haystack.tool.error").is_some_and(|flag| flag.to_json() == true)
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        Usage::from_json(&reply(span)?.usage)
    }

    fn model<'a>(&self, span: &'a Span) -> Option<&'a str> {
        reply(span)?.model
    }
}

#[inline]
fn operation(span: &Span) -> Option<&[u8]> {
    const PREFIX: &str = "haystack.";
    let is_its_own = span.kind() == SpanKind::Internal && span.name_starts_with(PREFIX);
    is_its_own.then(|| &span.name_bytes()[PREFIX.len()..])
}

/// Each kind of span has keys of its own, which end alike.
fn content(span: &Span, side: Side) -> Option<AnyValue<'_>> {
    operation(span)?;
    let ending = side.of(".input", ".output");
    let mut own = span.attributes().under("haystack.");
    own.find(|(key, _)| key.trim_end_matches("_data").ends_with(ending)).map(|(_, value)| value)
}

#[derive(Deserialize)]
struct Meta<'a> {
    model: Option<&'a str>,
    #[serde(default)]
    usage: Value,
}

/// What a generator says about its first reply.
fn reply(span: &Span) -> Option<Meta<'_>> {
    #[derive(Deserialize)]
    struct Output<R> {
        replies: Vec<R>,
    }
    #[derive(Deserialize)]
    struct WithMeta<M> {
        meta: M,
    }
    let output = content(span, Side::Output)?.as_str()?;
    match serde_json::from_str::<Output<WithMeta<Meta<'_>>>>(output) {
        Ok(chat) => chat.replies.into_iter().next().map(|reply| reply.meta),
        Err(_) => serde_json::from_str::<WithMeta<Vec<_>>>(output).ok()?.meta.into_iter().next(),
    }
}
