//! Which spans of a tree are model requests, tool calls and retrievals, found in one pass.
//!
//! Invariant: a request or a call that several instrumentations recorded appears once.
//! Invariant: no message is parsed here, and the work is linear in the tree.

use smallvec::{SmallVec, smallvec};

use super::role::Kind;
use super::{convention, repeats};
use crate::model::trace::{Node, Tree};

/// The GenAI spans of a case, by their index in its tree.
#[derive(Debug, Default)]
pub(super) struct Outline {
    /// One for each span, or none if no span is a GenAI span.
    places: SmallVec<[Place; 16]>,
    /// By start time.
    pub requests: SmallVec<[Operation; 4]>,
    /// By start time.
    pub calls: SmallVec<[Operation; 4]>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Place {
    kind: Option<Kind>,
    /// Whether the span serves a tool, a retriever or a guardrail instead of talking to the user.
    is_inner: bool,
    /// The nearest span above that is more than a step.
    within: Option<u32>,
    /// Whether an operation has this span already.
    is_taken: bool,
}

/// One request or call.
#[derive(Debug)]
pub(super) struct Operation {
    /// Every span that records it, innermost first.
    spans: SmallVec<[u32; 4]>,
}

impl Operation {
    /// The span that stands for it.
    pub(super) fn span(&self) -> usize {
        self.spans[0] as usize
    }

    /// Every span that records it, outermost first.
    pub(super) fn spans(&self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        self.spans.iter().rev().map(|&index| index as usize)
    }
}

impl Outline {
    /// The outline of the first `count` spans of `tree`.
    pub(super) fn of(tree: Tree<'_>, count: usize) -> Self {
        let mut outline = Self::default();
        let mut running_until = None;
        for node in tree.nodes().take_while(|node| node.index() < count) {
            let kind = convention::kind(&node);
            if kind.is_some() && outline.places.is_empty() {
                outline.places = smallvec![Place::default(); count];
            }
            if !outline.places.is_empty() {
                let mut place = outline.place(node, kind);
                // An agent that ends while another still runs is that one's guardrail.
                if kind == Some(Kind::Agent)
                    && !place.is_inner
                    && repeats::is_unparented_agent(&node)
                {
                    place.is_inner = Some(node.end()) < running_until;
                    running_until = running_until.max(Some(node.end()));
                }
                outline.places[node.index()] = place;
            }
        }
        // From the inside out, so that a span around several requests is not one itself.
        for node in (0..outline.places.len()).rev().map(|index| tree.node(index)) {
            match outline.places[node.index()] {
                Place { is_taken: true, .. } => {}
                Place { kind: Some(Kind::Request), .. } => {
                    let request = outline.take(tree, node);
                    outline.requests.push(request);
                }
                Place { kind: Some(Kind::Tool), .. } => {
                    let call = outline.take(tree, node);
                    outline.calls.push(call);
                }
                _ => {}
            }
        }
        for operations in [&mut outline.requests, &mut outline.calls] {
            operations.sort_unstable_by_key(|operation| {
                let span = tree.node(operation.span());
                (span.start(), span.id().number())
            });
        }
        outline.join_siblings(tree);
        outline
    }

    fn place(&self, node: Node<'_>, kind: Option<Kind>) -> Place {
        let Some(parent) = node.parent() else { return Place { kind, ..Place::default() } };
        let above = self.places[parent.index()];
        let serves = matches!(above.kind, Some(Kind::Tool | Kind::Retriever | Kind::Aside));
        let within = match above.kind {
            None | Some(Kind::Step) => above.within,
            Some(_) => Some(parent.index() as u32),
        };
        let is_inner = above.is_inner || serves && parent.index() > 0;
        Place { kind, is_inner, within, is_taken: false }
    }

    /// The operation of `inner`, with the spans around it that record the same thing.
    fn take<'a>(&mut self, tree: Tree<'a>, mut inner: Node<'a>) -> Operation {
        let mut spans = smallvec![inner.index() as u32];
        let kind = self.kind(inner.index());
        while let Some(index) = self.places[inner.index()].within {
            let (outer, place) = (tree.node(index as usize), &mut self.places[index as usize]);
            let same_tool = || convention::tool_name(&outer) == convention::tool_name(&inner);
            if place.kind != kind
                || place.is_taken
                || kind == Some(Kind::Tool) && !same_tool()
                || !repeats::may_repeat(&outer, &inner)
            {
                break;
            }
            place.is_taken = true;
            spans.push(index);
            inner = outer;
        }
        Operation { spans }
    }

    /// Joins requests whose second span lies beside the first instead of inside it.
    fn join_siblings(&mut self, tree: Tree<'_>) {
        /// How many requests may start while one is streaming.
        const CONCURRENT: usize = 32;
        let second = |request: &Operation| repeats::is_second_span(&tree.node(request.span()));
        let first = tree.node(self.requests.first().map_or(0, Operation::span)).span().origin();
        let is_foreign =
            |request: &Operation| tree.node(request.span()).origin().id() != first.id();
        if !self.requests.iter().any(|request| is_foreign(request) || second(request)) {
            return;
        }
        for request in std::mem::take(&mut self.requests) {
            let span = tree.node(request.span());
            let earlier = self.requests.iter_mut().rev().take(CONCURRENT).find(|earlier| {
                // Requests in parallel may look alike, so each takes one span of an instrumentation.
                let is_alike =
                    |at| tree.node(at).origin().scope_name() == span.origin().scope_name();
                let has_one = || earlier.spans().rev().skip(1).take(CONCURRENT).any(is_alike);
                repeats::is_same_request(&tree.node(earlier.span()), &span)
                    && (second(&request) || !has_one())
            });
            match earlier {
                // The span that lies deeper is the framework's, which knows its place in the run.
                Some(earlier)
                    if second(&request) || span.depth() > tree.node(earlier.span()).depth() =>
                {
                    earlier.spans.insert_from_slice(0, &request.spans)
                }
                Some(earlier) => earlier.spans.extend(request.spans),
                None => self.requests.push(request),
            }
        }
    }

    /// Whether each request that was made has a span.
    pub(super) fn has_every_request(&self, tree: Tree<'_>) -> bool {
        !self.requests.iter().any(|request| repeats::hides_requests(tree.node(request.span())))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub(super) fn kind(&self, index: usize) -> Option<Kind> {
        self.places.get(index)?.kind
    }

    /// The spans of one kind, parents first.
    pub(super) fn all(&self, kind: Kind) -> impl Iterator<Item = usize> {
        (0..self.places.len()).filter(move |&index| self.places[index].kind == Some(kind))
    }

    /// Whether the span is part of the exchange with the user.
    pub(super) fn is_outer(&self, index: usize) -> bool {
        !self.places[index].is_inner
    }

    /// The requests that are not a sub-agent's or a guardrail's, by start time.
    pub(super) fn outer_requests(&self) -> impl Iterator<Item = &Operation> {
        self.requests.iter().filter(|request| self.is_outer(request.span()))
    }

    /// The outer request that ended last.
    pub(super) fn final_request(&self, tree: Tree<'_>) -> Option<&Operation> {
        self.outer_requests().max_by_key(|request| tree.node(request.span()).end())
    }
}
