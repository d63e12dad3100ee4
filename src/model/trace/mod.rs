//! A root span with its tree, and the views through which evaluators walk it.
//!
//! Invariant: spans are stored parent first, children by start time and then id, so that every
//! subtree is a slice and every walk is a loop.

mod forest;
mod tree;

use std::sync::{Arc, OnceLock};

use serde_json::Value;

pub(crate) use forest::Forest;
pub use tree::{Node, Tree};

use crate::otlp::{LogRecord, Span, SpanId, TraceId};

/// JavaScript's SDK rounds the start of a span down to a whole millisecond, but not the end.
pub(crate) const JS_CLOCK_STEP_NANOS: u64 = 1_000_000;

/// Where a span sits among the spans stored around it.
#[derive(Debug, Clone, Copy)]
struct Position {
    /// How far back the parent is.
    parent_distance: u32,
    depth: u32,
    descendants: u32,
}

/// One root with its descendants: the spans of one case.
#[derive(Debug, Clone)]
pub struct Trace {
    spans: Vec<Span>,
    positions: Vec<Position>,
    /// Log records that carry message content for these spans, ordered by span id and then by time.
    pub logs: Vec<LogRecord>,
    /// False if spans of the trace are known to be missing.
    pub(crate) complete: bool,
    expectation: OnceLock<Arc<Expectation>>,
    /// A cache of the index of the first span that may name the model. `None` means that there is
    /// no such span.
    pub(crate) model_span: OnceLock<Option<u32>>,
}

/// What a dataset says about one of its cases.
#[derive(Debug)]
pub(crate) struct Expectation {
    /// The case's index in the dataset.
    pub index: usize,
    /// The case's name.
    pub name: Arc<str>,
    /// The answer that is wanted.
    pub expected_output: Option<Value>,
    /// The case's metadata.
    pub metadata: Option<Value>,
}

impl Trace {
    /// The complete trace of spans that form one tree under the first of them.
    ///
    /// Spans that do not descend from it are left out, and no spans give `None`.
    pub fn from_spans(spans: Vec<Span>) -> Option<Self> {
        let root_id = spans.first()?.id();
        let forest = Forest::new(spans, &mut Vec::new());
        let root = forest.index_of(root_id)?;
        forest.cut(&[root], &mut Vec::new()).pop()
    }

    /// The trace id.
    pub fn id(&self) -> TraceId {
        self.root().trace_id()
    }

    /// The root span.
    pub fn root(&self) -> &Span {
        &self.spans[0]
    }

    /// Every span, parents before their children.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The tree under the root.
    pub fn tree(&self) -> Tree<'_> {
        Tree { spans: &self.spans, positions: &self.positions, first: 0 }
    }

    /// The dataset's case that this is a run of, once an engine has found it.
    pub(crate) fn expectation(&self) -> Option<&Expectation> {
        self.expectation.get().map(Arc::as_ref)
    }

    /// Marks this as a run of a dataset's case, so that reports read the same case as evaluators did.
    pub(crate) fn set_expectation(&self, expectation: &Arc<Expectation>) {
        self.expectation.get_or_init(|| Arc::clone(expectation));
    }

    /// The log records that were written during one span.
    pub fn logs_of(&self, span: SpanId) -> &[LogRecord] {
        let from = &self.logs[self.logs.partition_point(|log| log.span_id() < Some(span))..];
        &from[..from.partition_point(|log| log.span_id() == Some(span))]
    }

    /// How many bytes of memory this trace holds.
    pub(crate) fn footprint(&self) -> usize {
        self.spans
            .iter()
            .map(Span::footprint)
            .chain(self.logs.iter().map(LogRecord::footprint))
            .sum()
    }

    /// Copies the spans out of their requests, for a trace that will be held for long.
    pub(crate) fn detach(&mut self) {
        Span::detach(&mut self.spans);
    }

    /// A partial trace with only the root, copied so that it does not keep its request in memory.
    pub(crate) fn root_alone(&self) -> Self {
        let positions = vec![Position { descendants: 0, ..self.positions[0] }];
        let mut alone = Self {
            spans: vec![self.root().clone()],
            positions,
            logs: Vec::new(),
            complete: false,
            expectation: self.expectation.clone(),
            model_span: OnceLock::new(),
        };
        alone.detach();
        alone
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{span, trace};

    #[test]
    fn a_tree_is_walked_by_start_time_and_a_subtree_stands_alone() {
        let trace = trace([
            span(1, 0),
            span(2, 1).millis(9, 10),
            span(3, 1),
            span(4, 3),
            span(5, 4),
            span(7, 6),
        ]);
        let ids = |nodes: &mut dyn Iterator<Item = super::Node<'_>>| {
            nodes.map(|node| node.id().number()).collect::<Vec<_>>()
        };
        let tree = trace.tree();
        assert_eq!(ids(&mut tree.nodes()), [1, 3, 4, 5, 2]);
        assert_eq!(ids(&mut tree.root().children()), [3, 2]);
        assert_eq!(ids(&mut tree.node(3).ancestors()), [4, 3, 1]);
        let subtree = tree.node(1).subtree();
        assert_eq!(ids(&mut subtree.root().descendants()), [4, 5]);
        assert_eq!(ids(&mut subtree.node(2).ancestors()), [4, 3]);
        assert_eq!(subtree.node(2).depth(), 2);
    }
}
