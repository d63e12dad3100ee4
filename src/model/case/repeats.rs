//! Tells when two spans record one request or call, as happens under two instrumentations, and when
//! one span records several.

use super::convention::{is_borrowed, is_standard, kind, model, ran_functions, usage};
use super::role::Kind;
use crate::model::trace::Node;
use crate::otlp::{Span, Status};

/// Whether `inner` may record the same request or call as `outer`, the span around it.
///
/// Layers and instrumentations each add a span, but one that names its operations has one for each.
pub(super) fn may_repeat(outer: &Span, inner: &Span) -> bool {
    let is_named = |span: &Span| is_standard(span) || span.has_attribute("gen_ai.tool.name");
    outer.origin().scope_name() != inner.origin().scope_name()
        || !(is_named(outer) && is_named(inner))
}

/// Whether the span only reports the end of a streamed request, as Logfire's do.
pub(super) fn is_second_span(span: &Span) -> bool {
    span.start() == span.end() && span.str("logfire.span_type") == Some("log")
}

/// Whether two request spans, neither inside the other, record one request.
pub(super) fn is_same_request(earlier: &Span, later: &Span) -> bool {
    if is_second_span(later) {
        return earlier.parent_id() == later.parent_id() && usage(earlier).is_none();
    }
    if later.start() > earlier.end() || earlier.origin().id() == later.origin().id() {
        return false;
    }
    match [earlier, later].map(|span| span.str("gen_ai.response.id")) {
        [Some(one), Some(other)] => one == other,
        _ => {
            (are_nested_in_time(earlier, later) || spent_alike(earlier, later))
                && is_twin(earlier, later)
        }
    }
}

/// How far off a time may be, in nanoseconds: JavaScript starts a span at a whole millisecond.
pub(super) const CLOCK_STEP: u64 = 1_000_000;

fn are_nested_in_time(earlier: &Span, later: &Span) -> bool {
    later.end().0 <= earlier.end().0.saturating_add(CLOCK_STEP)
        || later.start().0 <= earlier.start().0.saturating_add(CLOCK_STEP)
}

/// Callbacks that run in the background shift a span, and then only the tokens show the request.
fn spent_alike(one: &Span, other: &Span) -> bool {
    let spent = |span| usage(span).and_then(|usage| usage.input.zip(usage.output));
    spent(one).is_some_and(|tokens| spent(other) == Some(tokens))
}

/// Whether spans of two instrumentations agree on all that they say of a request.
///
/// A framework's callbacks set no context, so the span of the SDK that it calls is not their child.
fn is_twin(one: &Span, other: &Span) -> bool {
    let written = |span| usage(span).and_then(|usage| usage.output);
    // One may give the name that was asked for, and the other the dated name that answered.
    let is_one_model = |(one, other): (&str, &str)| one.contains(other) || other.contains(one);
    one.origin().scope_name() != other.origin().scope_name()
        && (one.status() == Status::Error) == (other.status() == Status::Error)
        && model(one).zip(model(other)).is_none_or(is_one_model)
        && written(one).zip(written(other)).is_none_or(|(one, other)| one == other)
}

/// Whether the span covers a loop of requests and reports only the last, as when Google's SDK
/// calls functions itself.
pub(super) fn hides_requests(request: Node<'_>) -> bool {
    if is_overwritten(request) {
        return true;
    }
    request.origin().scope_name().ends_with(".google_genai")
        && (ran_functions(&request) || request.children().any(|it| kind(&it) == Some(Kind::Tool)))
}

/// Whether LiteLLM may have written several requests on one span. Each that succeeds adds a child.
pub(super) fn is_overwritten(request: Node<'_>) -> bool {
    let written = || request.children().filter(|it| it.is_named("raw_gen_ai_request")).count();
    is_borrowed(&request) && (request.has_attribute("error.type") || written() != 1)
}

/// Whether the span is of an agent that OpenLLMetry puts under the workflow, whoever started it.
pub(super) fn is_unparented_agent(agent: &Span) -> bool {
    agent.origin().scope_name() == "opentelemetry.instrumentation.openai_agents"
}
