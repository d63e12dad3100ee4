//! Haystack's own tracing: a span for each component of a pipeline and each step of an agent.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Convention, ConventionHelp, Side, SpanWithLogs, Usage};
use crate::model::case::content::{self, Recorded};
use crate::model::case::kind::GenAiKind;
use crate::otlp::{AnyValue, Span, SpanKind};

pub(super) struct Haystack;

impl Convention for Haystack {
    fn help(&self) -> &'static ConventionHelp {
        const OUTPUT: &[&str] = &["haystack.component.output", "haystack.agent.step.llm.output"];
        &ConventionHelp {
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
    fn kind(&self, span: &Span) -> Option<GenAiKind> {
        let class = || span.str("haystack.component.type").unwrap_or_default();
        Some(match operation(span)? {
            b"agent.run" => GenAiKind::Agent,
            b"agent.step.tool" => GenAiKind::Tool,
            b"agent.step.llm" | b"chat_generator.run" => GenAiKind::Request,
            _ if class().ends_with("Generator") => GenAiKind::Request,
            _ if class().ends_with("Retriever") => GenAiKind::Retriever,
            _ if class().ends_with("Embedder") || class().ends_with("Ranker") => {
                GenAiKind::Auxiliary
            }
            _ => GenAiKind::Step,
        })
    }

    fn value(&self, source: SpanWithLogs<'_>, side: Side) -> Recorded<Value> {
        content::json_or_text(content(source.span, side))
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

/// The input or output. Each kind of span has its own keys for them, but the suffixes are the same.
fn content(span: &Span, side: Side) -> Option<AnyValue<'_>> {
    operation(span)?;
    let ending = side.select(".input", ".output");
    let mut own = span.attributes().under("haystack.");
    own.find(|(key, _)| key.trim_end_matches("_data").ends_with(ending)).map(|(_, value)| value)
}

#[derive(Deserialize)]
struct Meta<'a> {
    model: Option<&'a str>,
    #[serde(default, deserialize_with = "within_allowance")]
    usage: Value,
}

fn within_allowance<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    let json = <&serde_json::value::RawValue>::deserialize(deserializer)?;
    Ok(crate::model::value::parse(json.get()).unwrap_or_default())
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
