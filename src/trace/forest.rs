//! Links the spans of one trace id to their parents, and cuts trees out of them.

use super::{Position, Trace};
use crate::otlp::{Span, SpanId};

/// Spans with distinct ids, each linked to its parent if that is among them. Links may form cycles.
#[derive(Debug, Clone)]
pub(crate) struct Forest {
    /// Sorted by id.
    spans: Vec<Span>,
    parents: Vec<Option<u32>>,
}

/// The links that only cutting needs.
#[derive(Clone, Copy, Default)]
struct Branch {
    is_root: bool,
    first_child: Option<u32>,
    next_sibling: Option<u32>,
}

impl Forest {
    /// Of spans that share an id, the last is kept and the others go to `superseded`.
    pub(crate) fn new(mut spans: Vec<Span>, superseded: &mut Vec<Span>) -> Self {
        spans.sort_by_key(Span::id);
        spans.dedup_by(|later, kept| {
            let is_repeat = later.id() == kept.id();
            if is_repeat {
                superseded.push(std::mem::replace(kept, later.clone()));
            }
            is_repeat
        });
        let mut forest = Self { spans, parents: Vec::new() };
        forest.parents = forest
            .spans
            .iter()
            .map(|span| Some(forest.index_of(span.parent_id()?)? as u32))
            .collect();
        forest
    }

    pub(crate) fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub(crate) fn into_spans(self) -> Vec<Span> {
        self.spans
    }

    pub(crate) fn index_of(&self, id: SpanId) -> Option<usize> {
        self.spans.binary_search_by_key(&id, Span::id).ok()
    }

    pub(crate) fn parent(&self, index: usize) -> Option<&Span> {
        self.parents[index].map(|parent| &self.spans[parent as usize])
    }

    /// The trace under each of `roots`, which ends where another root begins. Spans under none go to `rest`.
    pub(crate) fn cut(self, roots: &[usize], rest: &mut Vec<Span>) -> Vec<Trace> {
        let branches = self.branches(roots);
        // With one root nearly every span is in its trace, so there is no need to grow.
        let capacity = if roots.len() == 1 { self.spans.len() } else { 0 };
        let mut spans: Vec<Option<Span>> = self.spans.into_iter().map(Some).collect();
        let traces =
            roots.iter().map(|&root| walk(root, &branches, &mut spans, capacity)).collect();
        rest.extend(spans.into_iter().flatten());
        traces
    }

    fn branches(&self, roots: &[usize]) -> Vec<Branch> {
        let mut branches = vec![Branch::default(); self.spans.len()];
        for &root in roots {
            branches[root].is_root = true;
        }
        let mut by_start: Vec<_> = self.spans.iter().map(Span::start).zip(0_u32..).collect();
        by_start.sort_unstable();
        for &(_, child) in by_start.iter().rev() {
            if let (Some(parent), false) =
                (self.parents[child as usize], branches[child as usize].is_root)
            {
                branches[child as usize].next_sibling =
                    branches[parent as usize].first_child.replace(child);
            }
        }
        branches
    }
}

/// Moves the spans under `root` into a trace, depth first and without recursion.
fn walk(root: usize, branches: &[Branch], spans: &mut [Option<Span>], capacity: usize) -> Trace {
    let mut trace = Trace {
        spans: Vec::with_capacity(capacity),
        positions: Vec::with_capacity(capacity),
        logs: Vec::new(),
        complete: true,
        expectation: Default::default(),
        model_span: Default::default(),
    };
    let mut to_visit =
        smallvec::SmallVec::<[(u32, u32, u32); 16]>::from_slice(&[(root as u32, 0, 0)]);
    while let Some((index, parent_at, depth)) = to_visit.pop() {
        let at = trace.spans.len() as u32;
        let branch = branches[index as usize];
        trace.spans.extend(spans[index as usize].take());
        trace.positions.push(Position { parent_distance: at - parent_at, depth, descendants: 0 });
        to_visit.extend(branch.next_sibling.map(|sibling| (sibling, parent_at, depth)));
        to_visit.extend(branch.first_child.map(|child| (child, at, depth + 1)));
    }
    for at in (1..trace.positions.len()).rev() {
        let Position { parent_distance, descendants, .. } = trace.positions[at];
        trace.positions[at - parent_distance as usize].descendants += descendants + 1;
    }
    trace
}
