//! `SpanOrder`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::blame;
use crate::evaluator::{Evaluator, Input, Reply};
use crate::model::score::{Reason, Unscored};
use crate::otlp::Span;
use crate::query::Query;

const NANOS_PER_MILLI: u64 = 1_000_000;

/// Passes if each span that matches `then` started after some other span that matches `first` had ended.
///
/// A trace in which nothing matches `then` is skipped as `filtered`. So is one in which a matching span lacks a time, as `missing_input`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SpanOrder {
    /// What must happen first.
    first: Query,
    /// What may happen only afterwards.
    then: Query,
    /// The `first` span need only have started earlier, as a parent or a concurrent call has.
    #[serde(default)]
    allow_overlap: bool,
}

impl Evaluator for SpanOrder {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let tree = input.case().tree();
        let followers = self.then.matches(tree);
        if followers.is_empty() {
            return Err(Reason::Filtered.because("no span matches `then`"));
        }
        let leaders = self.first.matches(tree);
        if !leaders.iter().chain(followers.iter()).all(|index| tree.node(index).is_timed()) {
            return Err(Reason::MissingInput.because("a span lacks a start, or an end after it"));
        }
        // A span cannot precede itself, so the runner-up stands in for the earliest.
        let earliest_but = |excluded| {
            let others = leaders.iter().filter(|&index| Some(index) != excluded);
            others.min_by_key(|&index| {
                let span = tree.node(index);
                if self.allow_overlap { span.start() } else { span.end() }
            })
        };
        let earliest = earliest_but(None);
        let is_early = |&index: &usize| {
            let leader = if earliest == Some(index) { earliest_but(earliest) } else { earliest };
            !leader.is_some_and(|leader| self.precedes(&tree.node(leader), &tree.node(index)))
        };
        let offenders = followers.iter().filter(is_early).map(|index| tree.node(index));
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
    fn precedes(&self, leader: &Span, follower: &Span) -> bool {
        let start = follower.start().0;
        if self.allow_overlap {
            return leader.start().0 < start;
        }
        // JavaScript's SDK cuts a start down to the millisecond, but not an end.
        let slack = if start.is_multiple_of(NANOS_PER_MILLI) { NANOS_PER_MILLI - 1 } else { 0 };
        leader.start().0 <= start && leader.end().0.saturating_sub(slack) <= start
    }
}

#[cfg(test)]
mod tests {
    use crate::evaluator::testing::verdict;
    use crate::otlp::wire::Payload;
    use crate::testing::{span, trace};

    #[test]
    fn every_follower_needs_a_leader_that_is_over() {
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
