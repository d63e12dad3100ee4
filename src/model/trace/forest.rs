//! Links the spans of one trace id to their parents, and cuts trees out of them.

use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

use super::{Position, Trace};
use crate::otlp::{Span, SpanId};

/// One item for each span. Most traces need no allocation for it.
type PerSpan<T> = SmallVec<[T; 16]>;

/// Spans with distinct ids, each linked to its parent if that is among them. Links may form cycles.
#[derive(Debug, Clone)]
pub(crate) struct Forest {
    spans: Vec<Span>,
    /// Each span's id and index, sorted.
    by_id: PerSpan<(u64, u32)>,
    parents: PerSpan<Option<u32>>,
}

/// A span's links to its children and siblings, which only [`Forest::cut`] needs.
#[derive(Clone, Copy, Default)]
struct ChildLinks {
    is_root: bool,
    first_child: Option<u32>,
    next_sibling: Option<u32>,
}

impl Forest {
    /// Links `spans`. If several share an id, the last is kept and the others go to `superseded`.
    pub(crate) fn new(mut spans: Vec<Span>, superseded: &mut Vec<Span>) -> Self {
        let mut by_id: PerSpan<_> = spans.iter().map(|span| span.id().number()).zip(0..).collect();
        by_id.sort_unstable_by_key(|&(id, _)| id);
        if by_id.array_windows().any(|[left, right]| left.0 == right.0) {
            let last: HashMap<_, _> = spans.iter().map(Span::id).zip(1_usize..).collect();
            let mut seen = 0;
            superseded.extend(spans.extract_if(.., |span| {
                seen += 1;
                last[&span.id()] != seen
            }));
            return Self::new(spans, superseded);
        }
        let parent_of = |span: &Span| index_of(&by_id, span.parent_id()?);
        Self { parents: spans.iter().map(parent_of).collect(), spans, by_id }
    }

    pub(crate) fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub(crate) fn into_spans(self) -> Vec<Span> {
        self.spans
    }

    pub(crate) fn index_of(&self, id: SpanId) -> Option<usize> {
        index_of(&self.by_id, id).map(|index| index as usize)
    }

    pub(crate) fn parent(&self, index: usize) -> Option<&Span> {
        self.parents[index].map(|parent| &self.spans[parent as usize])
    }

    /// Builds the trace under each of `roots`. A trace ends where another root begins. Spans under
    /// no root go to `rest`.
    pub(crate) fn cut(self, roots: &[usize], rest: &mut Vec<Span>) -> SmallVec<[Trace; 1]> {
        let child_links = self.child_links(roots);
        let mut list = self.spans;
        let mut spans: PerSpan<_> = list.drain(..).map(Some).collect();
        // With one root, nearly every span ends up in its trace, so that trace reuses the
        // allocation.
        let mut list = Some(list).filter(|_| roots.len() == 1);
        let mut walk =
            |&root| walk(root, &child_links, &mut spans, list.take().unwrap_or_default());
        let traces = roots.iter().map(&mut walk).collect();
        rest.extend(spans.into_iter().flatten());
        traces
    }

    fn child_links(&self, roots: &[usize]) -> PerSpan<ChildLinks> {
        let mut child_links: PerSpan<_> = smallvec![ChildLinks::default(); self.spans.len()];
        for &root in roots {
            child_links[root].is_root = true;
        }
        let started = |&(_, index): &(u64, u32)| (self.spans[index as usize].start(), index);
        let mut by_start: PerSpan<_> = self.by_id.iter().map(started).collect();
        // The sort is stable, so ties stay in the order of their ids.
        by_start.sort_by_key(|&(start, _)| start);
        for &(_, child) in by_start.iter().rev() {
            if let (Some(parent), false) =
                (self.parents[child as usize], child_links[child as usize].is_root)
            {
                child_links[child as usize].next_sibling =
                    child_links[parent as usize].first_child.replace(child);
            }
        }
        child_links
    }
}

fn index_of(by_id: &[(u64, u32)], id: SpanId) -> Option<u32> {
    by_id.binary_search_by_key(&id.number(), |&(id, _)| id).ok().map(|at| by_id[at].1)
}

/// Moves the spans under `root` into a trace, depth first and without recursion.
fn walk(
    root: usize,
    child_links: &[ChildLinks],
    spans: &mut [Option<Span>],
    list: Vec<Span>,
) -> Trace {
    let mut trace = Trace {
        positions: Vec::with_capacity(list.capacity()),
        spans: list,
        logs: Vec::new(),
        complete: true,
        expectation: Default::default(),
        model_span: Default::default(),
    };
    let mut to_visit = PerSpan::from_slice(&[(root as u32, 0, 0_u32)]);
    while let Some((index, parent_at, depth)) = to_visit.pop() {
        let at = trace.spans.len() as u32;
        let links = child_links[index as usize];
        trace.spans.extend(spans[index as usize].take());
        trace.positions.push(Position { parent_distance: at - parent_at, depth, descendants: 0 });
        to_visit.extend(links.next_sibling.map(|sibling| (sibling, parent_at, depth)));
        to_visit.extend(links.first_child.map(|child| (child, at, depth + 1)));
    }
    for at in (1..trace.positions.len()).rev() {
        let Position { parent_distance, descendants, .. } = trace.positions[at];
        trace.positions[at - parent_distance as usize].descendants += descendants + 1;
    }
    trace
}
