//! Finds the roots and the gaps among the spans of one trace id.

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{Roots, UnscoredReason};
use crate::model::case::experiment;
use crate::model::trace::{Forest, Trace};
use crate::otlp::{LogRecord, Span};
use crate::query::Query;

impl Roots {
    /// Whether `span` begins a case, judged by itself and by whether its parent is known to share its resource.
    pub(super) fn begin_at(&self, span: &Span, parent_is_local: bool) -> bool {
        match self {
            Self::Local => {
                span.parent_id().is_none() || (span.claims_remote_parent() && !parent_is_local)
            }
            Self::Global => span.parent_id().is_none(),
            Self::Matching(query) => Trace::from_spans(vec![span.clone()])
                .is_some_and(|alone| query.matches_any(alone.tree())),
        }
    }
}

type Indexes = SmallVec<[usize; 2]>;

/// The spans of one trace id, with the roots among them.
pub(super) struct Topology {
    forest: Forest,
    /// The indexes of the roots, in ascending order.
    roots: Indexes,
    /// Whether a span that is not a root lacks its parent.
    pub has_gap: bool,
    /// Why the spans under no root are in no case.
    pub unscored_reason: UnscoredReason,
}

impl Topology {
    /// Earlier copies of a span that was sent twice go to `repeats`.
    pub(super) fn of(spans: Vec<Span>, rule: &Roots, repeats: &mut Vec<Span>) -> Self {
        let forest = Forest::new(spans, repeats);
        let spans = || forest.spans().iter().enumerate();
        let is_experiment =
            spans().any(|(_, span)| experiment::is_case(span) || experiment::is_harness(span));
        let roots: Indexes = match rule {
            Roots::Matching(query) => matching(&forest, query),
            _ if is_experiment => {
                spans().filter(|(_, span)| experiment::is_case(span)).map(|(at, _)| at).collect()
            }
            _ => {
                let is_root = |&(index, span): &(usize, &Span)| {
                    let parent = forest.parent(index).map(|parent| parent.origin().resource_id());
                    rule.begin_at(span, parent == Some(span.origin().resource_id()))
                };
                spans().filter(is_root).map(|(index, _)| index).collect()
            }
        };
        // Under a query or in an experiment, an entry span may not be a root. Its missing parent is
        // still no gap.
        let is_entry = |span: &Span| match rule {
            Roots::Matching(_) => span.claims_remote_parent(),
            _ => is_experiment && (span.claims_remote_parent() || experiment::is_harness(span)),
        };
        let has_gap = spans().any(|(index, span)| {
            span.parent_id().is_some()
                && forest.parent(index).is_none()
                && roots.binary_search(&index).is_err()
                && !is_entry(span)
        });
        let unscored_reason = if is_experiment && !has_gap {
            UnscoredReason::Harness
        } else {
            UnscoredReason::Rootless
        };
        Self { forest, roots, has_gap, unscored_reason }
    }

    /// Whether there are spans, and nothing is seen to be missing.
    pub(super) fn is_whole(&self) -> bool {
        !self.has_gap && !self.forest.spans().is_empty()
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = &Span> {
        self.roots.iter().map(|&root| &self.forest.spans()[root])
    }

    pub(super) fn into_spans(self) -> Vec<Span> {
        self.forest.into_spans()
    }

    /// Builds a trace for each root, in order of start time. Spans under no root go to `unscored`, and
    /// logs that belong to no trace stay in `logs`.
    pub(super) fn cut(
        mut self,
        complete: bool,
        logs: &mut Vec<LogRecord>,
        unscored: &mut Vec<Span>,
    ) -> SmallVec<[Trace; 1]> {
        let spans = self.forest.spans();
        self.roots.sort_by_key(|&root| (spans[root].start(), spans[root].id()));
        let mut traces = self.forest.cut(&self.roots, unscored);
        for trace in &mut traces {
            trace.complete = complete;
        }
        if !logs.is_empty() {
            attach_logs(logs, &mut traces);
        }
        traces
    }
}

fn matching(forest: &Forest, query: &Query) -> Indexes {
    let tops: Vec<usize> =
        (0..forest.spans().len()).filter(|&index| forest.parent(index).is_none()).collect();
    let mut roots = Indexes::new();
    for top in forest.clone().cut(&tops, &mut Vec::new()) {
        roots.extend(
            query
                .matches(top.tree())
                .iter()
                .filter_map(|index| forest.index_of(top.spans()[index].id())),
        );
    }
    roots.sort_unstable();
    roots
}

/// Gives each log record to the trace that has its span, and drops duplicates.
fn attach_logs(logs: &mut Vec<LogRecord>, traces: &mut [Trace]) {
    let owners: HashMap<_, _> = traces
        .iter()
        .enumerate()
        .flat_map(|(at, trace)| trace.spans().iter().map(move |span| (span.id(), at)))
        .collect();
    let mut seen = HashSet::with_capacity_and_hasher(logs.len(), Default::default());
    let is_first: Vec<bool> = logs.iter().map(|log| seen.insert(log)).collect();
    for (log, _) in std::mem::take(logs).into_iter().zip(is_first).filter(|(_, is_first)| *is_first)
    {
        let owner = match log.span_id() {
            Some(span) => owners.get(&span).copied(),
            None => (traces.len() == 1).then_some(0),
        };
        match owner {
            Some(owner) => traces[owner].logs.push(log),
            None => logs.push(log),
        }
    }
    for trace in traces {
        trace.logs.sort_by_cached_key(|log| (log.span_id(), log.time()));
    }
}
