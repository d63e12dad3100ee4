//! `SpanOrder`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::blame;
use crate::evaluator::{Evaluator, Input, Reply};
use crate::model::score::{Reason, Unscored};
use crate::model::trace::JS_CLOCK_STEP_NANOS;
use crate::otlp::Span;
use crate::query::Query;

/// Passes if each span that matches `then` started after some other span that matches `first` had ended.
///
/// A trace in which nothing matches `then` is skipped as `filtered`. A trace in which a matching span lacks a time is skipped as `missing_input`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SpanOrder {
    /// What must happen first.
    first: Query,
    /// What may happen only afterwards.
    then: Query,
    /// If true, the `first` span only has to start earlier, so it may be a parent or a concurrent call.
    #[serde(default)]
    allow_overlap: bool,
}

impl Evaluator for SpanOrder {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let tree = input.case().tree();
        let successors = self.then.matches(tree);
        if successors.is_empty() {
            return Err(Reason::Filtered.because("no span matches `then`"));
        }
        let predecessors = self.first.matches(tree);
        if !predecessors.iter().chain(successors.iter()).all(|index| tree.node(index).is_timed()) {
            return Err(Reason::MissingInput.because("a span lacks a start, or an end after it"));
        }
        // A span cannot precede itself, so the earliest span is compared with the second earliest.
        let earliest_except = |excluded| {
            let others = predecessors.iter().filter(|&index| Some(index) != excluded);
            others.min_by_key(|&index| {
                let span = tree.node(index);
                if self.allow_overlap { span.start() } else { span.end() }
            })
        };
        let earliest = earliest_except(None);
        let is_early = |&index: &usize| {
            let predecessor =
                if earliest == Some(index) { earliest_except(earliest) } else { earliest };
            !predecessor.is_some_and(|predecessor| {
                self.precedes(&tree.node(predecessor), &tree.node(index))
            })
        };
        let offenders = successors.iter().filter(is_early).map(|index| tree.node(index));
        let Some(offender) = offenders.min_by_key(|span| span.start()) else {
            return Ok(true.into());
        };
        let what = match earliest {
            None => "ran, but no span matches ",
            Some(_) if self.allow_overlap => "started no later than every span that matches ",
            Some(_) => "started before the end of every span that matches ",
        };
        Ok(blame(&offender, what, self.first.text()))
    }
}

impl SpanOrder {
    fn precedes(&self, predecessor: &Span, successor: &Span) -> bool {
        let start = successor.start().0;
        if self.allow_overlap {
            return predecessor.start().0 < start;
        }
        // A start on a whole millisecond may have been rounded down.
        let slack =
            if start.is_multiple_of(JS_CLOCK_STEP_NANOS) { JS_CLOCK_STEP_NANOS - 1 } else { 0 };
        predecessor.start().0 <= start && predecessor.end().0.saturating_sub(slack) <= start
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::verdict;
    use crate::otlp::wire::Payload;
    use crate::testing::{span, trace};

    #[test]
    fn every_then_span_needs_a_first_span_that_has_ended() {
        for (case, micros, overlap, want) in [
            ("in order", vec![("a", 1, 2), ("b", 3, 4), ("a", 5, 6)], false, "pass"),
            ("back to back", vec![("a", 1, 2), ("b", 2, 4)], false, "pass"),
            (
                "reversed",
                vec![("b", 1, 2), ("a", 3, 4), ("b", 5, 6)],
                false,
                "fail 2: span `b` started",
            ),
            ("overlapping", vec![("a", 1, 3), ("b", 2, 4)], false, "fail 3"),
            ("overlap allowed", vec![("a", 1, 3), ("b", 2, 4)], true, "pass"),
            ("at once", vec![("a", 1, 3), ("b", 1, 4)], true, "fail 3"),
            ("a coarse start", vec![("a", 1000, 2600), ("b", 2000, 4000)], false, "pass"),
            ("past its slack", vec![("a", 1000, 3000), ("b", 2000, 4000)], false, "fail 3"),
            ("only itself", vec![("ab", 1, 1)], false, "fail 2"),
            ("no leader", vec![("b", 1, 2)], false, "fail 2: span `b` ran, but no span matches"),
            ("never ended", vec![("a", 1, 0), ("b", 3, 4)], false, "missing_input"),
            ("no follower", vec![("a", 1, 2)], false, "filtered"),
        ] {
            let children = micros.iter().zip(2..).map(|(&(name, start, end), id)| {
                let child = span(id, 1).name(name).field(7, Payload::Fixed64(start * 1000));
                child.field(8, Payload::Fixed64(end * 1000))
            });
            let trace = trace([span(1, 0).name("root")].into_iter().chain(children));
            let queries = "first: {name_contains: a}, then: {name_contains: b}";
            let got =
                verdict(&format!("SpanOrder: {{{queries}, allow_overlap: {overlap}}}"), &trace);
            assert!(got.starts_with(want), "{case}: {got}");
        }
    }
}
