//! Tells when two spans record one request or call, as happens under two instrumentations.

use super::convention::{is_standard, usage};
use crate::otlp::Span;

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
    let id = earlier.str("gen_ai.response.id");
    earlier.origin().id() != later.origin().id()
        && later.start() <= earlier.end()
        && id.is_some()
        && id == later.str("gen_ai.response.id")
}
