//! Evaluators that ask about the span tree.
//!
//! Invariant: a pass has no explanation; a failure quotes only the config and span names.

mod all_match;
mod count;
mod has_matching;
mod no_matching;
mod order;

pub(super) use all_match::AllSpansMatch;
pub(super) use count::SpanCount;
pub(super) use has_matching::HasMatchingSpan;
pub(super) use no_matching::NoMatchingSpan;
pub(super) use order::SpanOrder;

use super::Reply;
use crate::otlp::Span;
use crate::score::Score;
use crate::text::shorten_with;

/// Most bytes of a span's name that an explanation repeats. Some libraries name a span by its SQL.
const LONGEST_NAME: usize = 100;

/// A failure that reads ``span `NAME` `` and goes on with `what` and `detail`.
pub(super) fn blame(span: &Span, what: &str, detail: &str) -> Reply {
    let name = shorten_with(span.name(), LONGEST_NAME, "...");
    let explanation = ["span `", &name, "` ", what, detail].concat();
    Score::from(false).because(explanation).blaming(span.id()).into()
}
