//! OpenInference: a kind on every span, flattened messages, and `input.value` and `output.value`.

use serde_json::Value;

use super::{Convention, Manual, Side, Source, flattened};
use crate::model::case::message::{Message, Speaker};
use crate::model::case::reading::{self, Gap, Reading};
use crate::model::case::role::Kind;
use crate::model::case::usage::Usage;
use crate::model::case::{documents, envelope, shape, stated};
use crate::otlp::{AnyValue, Span};

const KIND: &str = "openinference.span.kind";
/// The scope of the instrumentation of Google's Gen AI SDK.
pub(super) const GOOGLE: &str = "openinference.instrumentation.google_genai";

pub(super) struct OpenInference;

impl Convention for OpenInference {
    fn manual(&self) -> &'static Manual {
        &Manual {
            name: "OpenInference",
            capture: "unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other \
                      OPENINFERENCE_HIDE_* variables",
            input: &["input.value", "llm.input_messages.*"],
            output: &["output.value", "llm.output_messages.*"],
            tools: &["tool.name", "llm.output_messages.*.tool_calls.*", "llm.tools.*"],
            documents: &["retrieval.documents.*.document.content"],
            tokens: &["llm.token_count.prompt", "llm.token_count.completion"],
            model: &["llm.model_name"],
            session: &["session.id"],
        }
    }

    #[inline]
    fn kind(&self, span: &Span) -> Option<Kind> {
        Some(match Kind::named(span.str(KIND)?) {
            Kind::Tool
                if !span.has_attribute("tool.name") && span.name().starts_with("handoff") =>
            {
                Kind::FrameworkTool
            }
            Kind::Tool if span.is_named("FinalAnswerTool") => Kind::FrameworkTool,
            Kind::Tool if is_function_tool(span) && span.str("tool.name") == Some("handoff") => {
                Kind::FrameworkTool
            }
            // LlamaIndex marks every method of a model, even those that only build a request,
            // and whatever reads a model's stream.
            Kind::Request
                if span.name().contains("._prepare_")
                    || span.name_starts_with("StreamingAgentChatResponse.") =>
            {
                Kind::Aside
            }
            kind => kind,
        })
    }

    fn messages(&self, source: Source<'_>, side: Side) -> Reading<Vec<Message>> {
        // Chains have these keys too, but only for the first message of their state.
        if self.kind(source.span) != Some(Kind::Request) {
            return Err(Gap::Absent);
        }
        let from_body = || self.value(source, side).and_then(|body| shape::messages(&body));
        if (source.span.has_dropped_attributes()
            || side == Side::Output && ran_functions(source.span))
            && let Ok(whole) = from_body()
        {
            return Ok(whole);
        }
        match flattened::messages(
            source.span,
            ["llm.input_messages.", "llm.output_messages."],
            side,
        ) {
            Err(Gap::Absent) => completion(source.span, side),
            // The body was cut, but the calls have attributes of their own.
            Ok(reply) if side == Side::Output && ran_functions(source.span) => {
                let listed = source.span.attributes().under("message.tool_calls.");
                let listed = reading::unflatten(listed).unwrap_or_default();
                let tool_calls = listed.iter().filter_map(shape::requested_call).collect();
                let calling = Message { tool_calls, ..Message::empty(Speaker::Assistant) };
                Ok([calling, Message::empty(Speaker::Tool)].into_iter().chain(reply).collect())
            }
            Ok(reply) if side == Side::Output && leaves_out(&reply) => from_body().or(Ok(reply)),
            messages => messages,
        }
    }

    fn value(&self, Source { span, .. }: Source<'_>, side: Side) -> Reading<Value> {
        let (key, mime_key) =
            side.of(("input.value", "input.mime_type"), ("output.value", "output.mime_type"));
        let value = span.has_attribute(KIND).then(|| span.attribute(key)).flatten();
        // Some instrumentations leave the MIME type out, or state JSON for any text.
        let value = match stated::typed(span, value.ok_or(Gap::Absent)?, mime_key) {
            Ok(Value::String(_)) if span.str(mime_key).is_none() => reading::json_or_text(value),
            Err(Gap::Unreadable) if !value.and_then(AnyValue::as_str).is_some_and(opens_json) => {
                reading::json_or_text(value)
            }
            typed => typed,
        };
        if side == Side::Output {
            return value;
        }
        let mut arguments = envelope::arguments(value?);
        if let Some(named) = arguments.as_object_mut().filter(|_| is_function_tool(span)) {
            // The framework adds its own context to what the model asked for.
            named.retain(|_, it| {
                !it.as_str().is_some_and(|it| it.starts_with("<workflows.context."))
            });
        }
        Ok(arguments)
    }

    fn documents(&self, Source { span, .. }: Source<'_>) -> Reading<Vec<String>> {
        let listed = reading::unflatten(span.attributes().under("retrieval.documents."))?;
        if span.has_dropped_attributes() {
            return documents::texts(&self.value(Source { span, logs: &[] }, Side::Output)?);
        }
        let (texts, limit) = (documents::texts(&listed.into())?, reading::length_limit(span));
        let is_cut = texts.iter().any(|text| Some(text.chars().count()) == limit);
        if is_cut { Err(Gap::Unreadable) } else { Ok(texts) }
    }

    fn tools(&self, Source { span, .. }: Source<'_>) -> Option<Value> {
        if !span.has_attribute(KIND) {
            return None;
        }
        if let Some(schema) = span.str("tool.parameters") {
            return Some(super::definition(span, span.str("tool.description"), schema));
        }
        let listed = reading::unflatten(span.attributes().under("llm.tools.")).ok();
        listed.map(Value::from).or_else(|| Some(parameters(span)?.get_mut("tools")?.take()))
    }

    fn tool_name<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("tool.name")
    }

    fn tool_call_id<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("tool.id").or_else(|| span.str("tool_call.id"))
    }

    fn finish_reason<'a>(&self, span: &'a Span) -> Option<AnyValue<'a>> {
        span.attribute("llm.finish_reason")
    }

    fn usage(&self, span: &Span) -> Option<Usage> {
        Usage::of(
            span.attribute("llm.token_count.prompt"),
            span.attribute("llm.token_count.completion"),
        )
        .or_else(|| {
            // A long history pushes the counts past the SDK's limit on attributes, but not the body.
            let body = span.has_dropped_attributes().then_some(Source { span, logs: &[] })?;
            let usage = &self.value(body, Side::Output).ok()?["usage"];
            // Only a provider that gives a total counts cached tokens as input.
            usage.get("total_tokens").and(Usage::from_json(usage))
        })
    }

    fn model<'a>(&self, span: &'a Span) -> Option<&'a str> {
        span.str("llm.request.model_name").or_else(|| span.str("llm.model_name"))
    }
}

/// Whether Google's SDK called functions between requests, all within this span.
pub(in crate::model::case) fn ran_functions(span: &Span) -> bool {
    if span.origin().scope_name() != GOOGLE {
        return false;
    }
    match span.str("output.value").filter(|body| opens_json(body)) {
        Some(body) if body.contains("\"function_response\"") => {
            serde_json::from_str(body).map_or(true, |body| !shape::functions_run(&body).is_empty())
        }
        _ => span.has_attribute("message.tool_calls.0.tool_call.function.name"),
    }
}

/// Whether the body may say more: a refusal and the arguments `{}` get no attribute.
fn leaves_out(reply: &[Message]) -> bool {
    reply.iter().all(Message::is_blank)
        || reply.iter().flat_map(|said| &said.tool_calls).any(|call| call.arguments.is_none())
}

/// The prompt or the first choice of a request that completes text, which has no messages.
fn completion(span: &Span, side: Side) -> Reading<Vec<Message>> {
    let key = side.of("llm.prompts.0.prompt.text", "llm.choices.0.completion.text");
    let listed = || {
        let prompts = span.attribute("llm.prompts").filter(|_| side == Side::Input)?.to_json();
        prompts[0].as_str().map(str::to_owned)
    };
    let text = span.str(key).map(str::to_owned).or_else(listed);
    let said = Message::saying(side.speaker(), text.ok_or(Gap::Absent)?);
    Ok(super::with_cuts_marked(span, vec![said]))
}

/// Whether the span is a call of one of LlamaIndex's tools.
fn is_function_tool(span: &Span) -> bool {
    span.name_starts_with("FunctionTool.")
}

fn opens_json(text: &str) -> bool {
    text.starts_with(['{', '[', '"'])
}

fn parameters(span: &Span) -> Option<Value> {
    reading::json(span.attribute("llm.invocation_parameters")).ok()
}
