//! Reads one span, in whichever attribute convention it is written. To add a convention, add a file
//! and a line in `register!`.
//!
//! Libraries mix conventions on one span, so each lookup tries every convention in turn.
//!
//! Invariant: a convention reads one span and its logs, and knows nothing of the tree.

mod flattened;
mod genai;
mod genai_events;
mod google_adk;
mod haystack;
mod langfuse;
mod langsmith;
mod litellm;
mod mlflow;
mod openinference;
mod pydantic_ai;
mod spring_ai;
mod strands;
mod traceloop;
mod usage;
mod vercel;

use serde_json::{Value, json};

pub(super) use genai::{is_model_request, names_operation};
pub(super) use litellm::is_reused_by_litellm;
pub(super) use openinference::made_automatic_calls;
pub(super) use traceloop::{is_langchain_js, is_responses_api_js, is_unparented_agent};
pub(super) use usage::Usage;

use super::content::{self, Missing, Recorded};
use super::kind::GenAiKind;
use super::message::{Message, Speaker};
use crate::model::trace::Tree;
use crate::model::value::text;
use crate::otlp::{AnyValue, LogRecord, Request, Span, Status};
use crate::util::memory::allowance::Scope;

macro_rules! register {
    ($($convention:path,)*) => {
        const CONVENTIONS: &[&dyn Convention] = &[$(&$convention),*];

        /// The most specific kind that any convention gives `span`.
        ///
        /// It runs on every span, so each convention is called directly and its keys become constants.
        pub(super) fn kind(span: &Span) -> Option<GenAiKind> {
            let mut fallback = None;
            $(match $convention.kind(span) {
                None => {}
                Some(GenAiKind::Step) => fallback = Some(GenAiKind::Step),
                specific => return specific,
            })*
            fallback.or_else(|| genai::implied_kind(span))
        }

        pub(super) fn misreports_reply(span: &Span) -> bool {
            $($convention.misreports_reply(span))||*
        }

        pub(super) fn has_failed(span: &Span) -> bool {
            span.status() == Status::Error $(|| $convention.has_failed(span))*
        }
    };
}

// Where two conventions answer, the earlier wins, so those that refine another come first.
register! {
    pydantic_ai::PydanticAi,
    strands::Strands,
    google_adk::GoogleAdk,
    spring_ai::SpringAi,
    openinference::OpenInference,
    traceloop::Traceloop,
    vercel::Vercel,
    langfuse::Langfuse,
    mlflow::Mlflow,
    langsmith::LangSmith,
    haystack::Haystack,
    litellm::LiteLlm,
    genai::GenAi,
    genai_events::GenAiEvents,
    flattened::Flattened,
}

/// The keys of one convention. Every method answers only for spans that have those keys.
trait Convention {
    /// What `explain` says about this convention.
    fn help(&self) -> &'static ConventionHelp;

    /// The kind of the span. This runs on every span, so it must reject most of them as cheaply as
    /// a key lookup does.
    fn kind(&self, _: &Span) -> Option<GenAiKind> {
        None
    }

    /// Whether the span is written in this convention, for explanations.
    fn is_followed_by(&self, span: &Span) -> bool {
        self.kind(span).is_some()
    }

    /// Whether this agent's framework records a span for every tool call.
    fn records_every_call(&self, _: &Span) -> bool {
        false
    }

    /// What was sent to a model or an agent, or what came back.
    fn messages(&self, _: SpanWithLogs<'_>, _: Side) -> Recorded<Vec<Message>> {
        Err(Missing::Absent)
    }

    /// Whether the reply that the span records is incomplete, or belongs to an earlier request.
    fn misreports_reply(&self, _: &Span) -> bool {
        false
    }

    /// Whether a tool's span records a failure other than by its status.
    fn has_failed(&self, _: &Span) -> bool {
        false
    }

    /// The arguments or the result of a function or tool, without the convention's envelope.
    fn value(&self, _: SpanWithLogs<'_>, _: Side) -> Recorded<Value> {
        Err(Missing::Absent)
    }

    /// A retriever's texts, where they are not simply its result.
    fn documents(&self, _: SpanWithLogs<'_>) -> Recorded<Vec<String>> {
        Err(Missing::Absent)
    }

    /// Definitions of tools, in any API's format.
    fn tools(&self, _: SpanWithLogs<'_>) -> Option<Value> {
        None
    }

    fn tool_name<'a>(&self, _: &'a Span) -> Option<&'a str> {
        None
    }

    fn tool_call_id<'a>(&self, _: &'a Span) -> Option<&'a str> {
        None
    }

    fn finish_reason<'a>(&self, _: &'a Span) -> Option<AnyValue<'a>> {
        None
    }

    fn usage(&self, _: &Span) -> Option<Usage> {
        None
    }

    fn model<'a>(&self, _: &'a Span) -> Option<&'a str> {
        None
    }

    fn session_id(&self, _: &Span) -> Option<Value> {
        None
    }
}

/// What `explain` tells people about a convention.
#[derive(Debug)]
pub(super) struct ConventionHelp {
    pub name: &'static str,
    /// How to turn content capture on.
    pub capture: &'static str,
    pub input: &'static [&'static str],
    pub output: &'static [&'static str],
    pub tools: &'static [&'static str],
    pub documents: &'static [&'static str],
    pub tokens: &'static [&'static str],
    pub model: &'static [&'static str],
    pub session: &'static [&'static str],
}

impl ConventionHelp {
    const NO_KEYS: Self = Self {
        name: "",
        capture: "",
        input: &[],
        output: &[],
        tools: &[],
        documents: &[],
        tokens: &[],
        model: &[],
        session: &[],
    };
}

/// What went into a span's work, or what came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Input,
    Output,
}

impl Side {
    /// Who speaks on this side of a model request.
    pub(super) fn speaker(self) -> Speaker {
        self.select(Speaker::User, Speaker::Assistant)
    }

    /// Whichever of the two values belongs to this side.
    #[inline(always)]
    fn select<T>(self, input: T, output: T) -> T {
        if self == Self::Input { input } else { output }
    }
}

/// A span with the log records that were written during it.
#[derive(Debug, Clone, Copy)]
pub(super) struct SpanWithLogs<'a> {
    pub span: &'a Span,
    pub logs: &'a [LogRecord],
}

#[cfg(test)]
thread_local! {
    /// How often this thread has asked for content.
    pub(super) static CONTENT_READS: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

impl SpanWithLogs<'_> {
    pub(super) fn messages(self, side: Side) -> Recorded<Vec<Message>> {
        self.content(|convention| convention.messages(self, side))
    }

    pub(super) fn value(self, side: Side) -> Recorded<Value> {
        self.content(|convention| convention.value(self, side))
    }

    pub(super) fn documents(self) -> Recorded<Vec<String>> {
        self.content(|convention| convention.documents(self))
    }

    /// The definitions of the tools that the span records, in any API's format.
    pub(super) fn tools(self) -> Option<Value> {
        let tools = self.content(|convention| convention.tools(self).ok_or(Missing::Absent));
        tools.ok().or_else(|| {
            if kind(self.span) != Some(GenAiKind::Request) {
                return None;
            }
            Some(self.value(Side::Input).ok()?.get_mut("tools")?.take())
        })
    }

    fn content<T>(self, read: impl Fn(&dyn Convention) -> Recorded<T>) -> Recorded<T> {
        #[cfg(test)]
        CONTENT_READS.set(CONTENT_READS.get() + 1);
        content::first(CONVENTIONS.iter().copied().map(read))
    }
}

/// The name of the tool. Conventions that have no key for it use the span's name.
pub(super) fn tool_name(span: &Span) -> &str {
    let named = CONVENTIONS.iter().find_map(|convention| convention.tool_name(span));
    named.unwrap_or_else(|| {
        span.name().trim_start_matches("execute_tool ").trim_end_matches(".__call__")
    })
}

pub(super) fn records_every_call(agent: &Span) -> bool {
    CONVENTIONS.iter().any(|convention| convention.records_every_call(agent))
}

pub(super) fn tool_call_id(span: &Span) -> Option<&str> {
    CONVENTIONS.iter().find_map(|convention| convention.tool_call_id(span))
}

pub(super) fn finish_reason(span: &Span) -> Option<AnyValue<'_>> {
    CONVENTIONS.iter().find_map(|convention| convention.finish_reason(span))
}

/// Whether the model stopped in order to call a tool, if the span says why it stopped.
pub(super) fn ended_in_call(span: &Span) -> Option<bool> {
    let reason = text(&finish_reason(span)?.to_json()).to_ascii_lowercase();
    let has_called = reason.contains("tool") || reason.contains("function_call");
    // Gemini, and OpenInference on the Responses API, report `stop` even after a tool call.
    let is_ambiguous = || {
        span.str("gen_ai.operation.name") == Some("generate_content")
            || span.origin().scope_name() == openinference::GOOGLE_SCOPE
            || span.is_named("Response")
    };
    (has_called || !is_ambiguous()).then_some(has_called)
}

pub(super) fn usage(span: &Span) -> Option<Usage> {
    let _scope = Scope::temporary();
    CONVENTIONS.iter().find_map(|convention| convention.usage(span))
}

pub(super) fn model(span: &Span) -> Option<&str> {
    CONVENTIONS.iter().find_map(|it| it.model(span).filter(|name| !name.is_empty()))
}

/// The application's `session.id` comes first, since some frameworks make up an id of their own.
pub(super) fn session_id(span: &Span) -> Option<String> {
    let general = span.attribute("session.id").map(AnyValue::to_json);
    let own = CONVENTIONS.iter().filter_map(|convention| convention.session_id(span));
    let ids = general.into_iter().chain(own).filter(|id| !id.is_null());
    // MLflow writes even this as JSON.
    ids.map(|id| text(&id).trim_matches('"').to_owned())
        .find(|id| !id.is_empty() && content::intact(id).is_ok())
}

/// The session's id among the free-form keys that an application set under `prefix`.
fn session_under(span: &Span, prefix: &str) -> Option<Value> {
    let names = ["sessionid", "conversationid", "threadid", "chatid"];
    let ids = span.attributes().under(prefix).filter_map(|(key, id)| {
        let key = key.replace(['_', '-', '.'], "");
        Some((names.iter().position(|name| key.eq_ignore_ascii_case(name))?, id))
    });
    ids.min_by_key(|&(rank, _)| rank).map(|(_, id)| id.to_json())
}

/// The definition of the tool that `span` is a call of.
fn definition(span: &Span, description: Option<&str>, schema: &str) -> Value {
    json!({"name": tool_name(span), "description": description, "parameters": schema})
}

/// Marks text that is exactly as long as the SDK's limit as truncated. This is for messages whose
/// text is an attribute of its own, which has no syntax to show truncation.
pub(super) fn mark_truncated(span: &Span, mut messages: Vec<Message>) -> Vec<Message> {
    let Some(limit) = content::length_limit(span) else { return messages };
    let is_truncated = |text: Option<&str>| text.is_some_and(|text| text.chars().count() == limit);
    for message in &mut messages {
        if is_truncated(message.content.as_deref()) {
            message.missing = Some(Missing::Unreadable);
        }
        for call in &mut message.tool_calls {
            call.arguments.take_if(|arguments| is_truncated(arguments.as_str()));
        }
    }
    messages
}

/// The conventions that the spans of `tree` are written in.
pub(super) fn followed_by(tree: Tree<'_>) -> impl Iterator<Item = &'static ConventionHelp> {
    let is_followed = move |it: &&dyn Convention| tree.spans().iter().any(|s| it.is_followed_by(s));
    CONVENTIONS.iter().copied().filter(is_followed).map(Convention::help)
}

/// The conventions whose settings turn content capture on. For each span, that is the most specific
/// one that it follows.
pub(super) fn capture_settings_for(tree: Tree<'_>) -> Vec<&'static ConventionHelp> {
    let mut is_needed = [false; CONVENTIONS.len()];
    for span in tree.spans() {
        let has_setting =
            |it: &&dyn Convention| !it.help().capture.is_empty() && it.is_followed_by(span);
        if let Some(index) = CONVENTIONS.iter().position(has_setting) {
            is_needed[index] = true;
        }
    }
    CONVENTIONS
        .iter()
        .copied()
        .zip(is_needed)
        .filter(|&(_, is_needed)| is_needed)
        .map(|(it, _)| it.help())
        .collect()
}

/// Whether a log record carries message content, and so must be kept with its trace.
pub fn is_evidence(record: &LogRecord<&[u8]>) -> bool {
    let name = record.event_name();
    name == genai::DETAILS_EVENT || genai_events::is_message(name)
}

/// Copies of the log records of `request` that are evidence.
pub(crate) fn evidence_in(request: &Request) -> impl Iterator<Item = LogRecord> {
    request.log_records().map(|(_, log)| log).filter(is_evidence).map(|log| log.detached())
}
