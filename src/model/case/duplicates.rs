//! Detects when two spans record the same request or call, as happens under two instrumentations.
//! It also detects when one span records several requests.

use super::convention::{
    is_reused_by_litellm, kind, made_automatic_calls, model, names_operation, usage,
};
use super::kind::GenAiKind;
use crate::model::trace::{JS_CLOCK_STEP_NANOS, Node};
use crate::otlp::{Span, Status};

/// Whether `inner` may record the same request or call as `outer`, the span around it.
///
/// Each layer of a library and each instrumentation may add a span. But an instrumentation that
/// names its operations writes exactly one span for each.
pub(super) fn may_be_duplicate(outer: &Span, inner: &Span) -> bool {
    let is_named = |span: &Span| names_operation(span) || span.has_attribute("gen_ai.tool.name");
    outer.origin().scope_name() != inner.origin().scope_name()
        || !(is_named(outer) && is_named(inner))
}

/// Whether the span only reports the end of a streamed request, as Logfire's do.
pub(super) fn is_stream_end(span: &Span) -> bool {
    span.start() == span.end() && span.str("logfire.span_type") == Some("log")
}

/// Whether two request spans, neither inside the other, record one request.
pub(super) fn is_same_request(earlier: &Span, later: &Span) -> bool {
    if is_stream_end(later) {
        return earlier.parent_id() == later.parent_id() && usage(earlier).is_none();
    }
    if later.start() > earlier.end() || earlier.origin().id() == later.origin().id() {
        return false;
    }
    match [earlier, later].map(|span| span.str("gen_ai.response.id")) {
        [Some(one), Some(other)] => one == other,
        _ => {
            (are_nested_in_time(earlier, later) || have_same_usage(earlier, later))
                && agree_on_request(earlier, later)
        }
    }
}

fn are_nested_in_time(earlier: &Span, later: &Span) -> bool {
    later.end().0 <= earlier.end().0.saturating_add(JS_CLOCK_STEP_NANOS)
        || later.start().0 <= earlier.start().0.saturating_add(JS_CLOCK_STEP_NANOS)
}

/// Callbacks that run in the background shift a span's times. Then only the token counts identify
/// the request.
fn have_same_usage(one: &Span, other: &Span) -> bool {
    let spent = |span| usage(span).and_then(|usage| usage.input.zip(usage.output));
    spent(one).is_some_and(|tokens| spent(other) == Some(tokens))
}

/// Whether spans of two instrumentations agree on all that they say of a request.
///
/// A framework's callbacks set no context, so the span of the SDK that it calls is not their child.
fn agree_on_request(one: &Span, other: &Span) -> bool {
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
pub(super) fn covers_several_requests(request: Node<'_>) -> bool {
    if is_overwritten(request) {
        return true;
    }
    request.origin().scope_name().ends_with(".google_genai")
        && (made_automatic_calls(&request)
            || request.children().any(|it| kind(&it) == Some(GenAiKind::Tool)))
}

/// Whether LiteLLM may have written several requests on one span. Each that succeeds adds a child.
pub(super) fn is_overwritten(request: Node<'_>) -> bool {
    let written = || request.children().filter(|it| it.is_named("raw_gen_ai_request")).count();
    is_reused_by_litellm(&request) && (request.has_attribute("error.type") || written() != 1)
}
