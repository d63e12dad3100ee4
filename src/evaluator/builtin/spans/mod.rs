//! Evaluators that ask about the span tree.
//!
//! Invariant: a pass has no explanation; a failure quotes only the config and span names.

mod all_match;
mod count;
mod has_matching;
mod no_matching;
mod order;

use crate::evaluator::{Registry, Reply};
use crate::model::score::Score;
use crate::otlp::Span;
use crate::util::text::quotable;

pub(super) fn register(registry: &mut Registry) {
    registry
        .add::<has_matching::HasMatchingSpan>("HasMatchingSpan")
        .example("{query: {name_contains: lookup_order}}");
    registry
        .add::<no_matching::NoMatchingSpan>("NoMatchingSpan")
        .example("{query: {has_status: error}}");
    registry
        .add::<all_match::AllSpansMatch>("AllSpansMatch")
        .example("{where: {has_role: tool}, query: {max_duration: 2s}}");
    registry
        .add_with("SpanCount", count::SpanCount::validated)
        .example("{query: {has_role: tool}, max: 10}");
    registry
        .add::<order::SpanOrder>("SpanOrder")
        .example("{first: {name_contains: verify}, then: {name_contains: refund}}");
}

/// A failure whose explanation is ``span `NAME` ``, followed by `what` and `detail`. The span's id
/// stands in for a very long name, such as the SQL by which some libraries name a span.
pub(super) fn blame(span: &Span, what: &str, detail: &str) -> Reply {
    let explanation = match quotable(span.name()) {
        Some(name) => ["span `", name, "` ", what, detail].concat(),
        None => format!("span {} {what}{detail}", span.id()),
    };
    Score::from(false).because(explanation).blaming(span.id()).into()
}
