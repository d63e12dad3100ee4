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
use crate::util::text::shorten_with;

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
        .add_with("SpanCount", count::SpanCount::checked)
        .example("{query: {has_role: tool}, max: 10}");
    registry
        .add::<order::SpanOrder>("SpanOrder")
        .example("{first: {name_contains: verify}, then: {name_contains: refund}}");
}

/// Most bytes of a span's name that an explanation repeats. Some libraries name a span by its SQL.
const MAX_NAME: usize = 100;

/// A failure that reads ``span `NAME` `` and goes on with `what` and `detail`.
pub(super) fn blame(span: &Span, what: &str, detail: &str) -> Reply {
    let name = shorten_with(span.name(), MAX_NAME, "...");
    let explanation = ["span `", &name, "` ", what, detail].concat();
    Score::from(false).because(explanation).blaming(span.id()).into()
}
