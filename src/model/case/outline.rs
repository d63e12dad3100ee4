//! Which spans of a tree are model requests, tool calls and retrievals, found in one pass.
//!
//! Invariant: a request or a call that several instrumentations recorded appears once.
//! Invariant: no message is parsed here, and the work is linear in the tree.

use smallvec::{SmallVec, smallvec};

use super::kind::GenAiKind;
use super::{convention, duplicates};
use crate::model::trace::{Node, Tree};

/// The GenAI spans of a case, by their index in its tree.
#[derive(Debug, Default)]
pub(super) struct Outline {
    /// One entry for each span. It is empty if no span is a GenAI span.
    infos: SmallVec<[SpanInfo; 16]>,
    /// The model requests, by start time.
    pub requests: SmallVec<[Operation; 4]>,
    /// The tool calls, by start time.
    pub calls: SmallVec<[Operation; 4]>,
}

/// What the outline knows about one span.
#[derive(Debug, Clone, Copy, Default)]
struct SpanInfo {
    kind: Option<GenAiKind>,
    /// Whether the span is nested in a tool, a retriever or a guardrail, so that it does not talk
    /// to the user.
    is_nested: bool,
    /// The nearest GenAI ancestor that is not a plain step.
    container: Option<u32>,
    /// Whether the span already belongs to an operation.
    is_assigned: bool,
}

/// One model request or tool call.
#[derive(Debug)]
pub(super) struct Operation {
    /// Every span that records it, innermost first.
    spans: SmallVec<[u32; 4]>,
}

impl Operation {
    /// The span that represents the operation: the innermost, or the deepest of siblings.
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
            if kind.is_some() && outline.infos.is_empty() {
                outline.infos = smallvec![SpanInfo::default(); count];
            }
            if !outline.infos.is_empty() {
                let mut info = outline.classify(node, kind);
                // An agent that ends while another still runs is that one's guardrail.
                if kind == Some(GenAiKind::Agent)
                    && !info.is_nested
                    && convention::is_unparented_agent(&node)
                {
                    info.is_nested = Some(node.end()) < running_until;
                    running_until = running_until.max(Some(node.end()));
                }
                outline.infos[node.index()] = info;
            }
        }
        // Inner spans go first, so that a span around several requests is not counted as another.
        for node in (0..outline.infos.len()).rev().map(|index| tree.node(index)) {
            match outline.infos[node.index()] {
                SpanInfo { is_assigned: true, .. } => {}
                SpanInfo { kind: Some(GenAiKind::Request), .. } => {
                    let request = outline.claim_operation(tree, node);
                    outline.requests.push(request);
                }
                SpanInfo { kind: Some(GenAiKind::Tool), .. } => {
                    let call = outline.claim_operation(tree, node);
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

    fn classify(&self, node: Node<'_>, kind: Option<GenAiKind>) -> SpanInfo {
        let Some(parent) = node.parent() else { return SpanInfo { kind, ..SpanInfo::default() } };
        let above = self.infos[parent.index()];
        let is_helper = matches!(
            above.kind,
            Some(GenAiKind::Tool | GenAiKind::Retriever | GenAiKind::Auxiliary)
        );
        let container = match above.kind {
            None | Some(GenAiKind::Step) => above.container,
            Some(_) => Some(parent.index() as u32),
        };
        let is_nested = above.is_nested || is_helper && parent.index() > 0;
        SpanInfo { kind, is_nested, container, is_assigned: false }
    }

    /// The operation of `inner`, with the spans around it that record the same thing.
    fn claim_operation<'a>(&mut self, tree: Tree<'a>, mut inner: Node<'a>) -> Operation {
        let mut spans = smallvec![inner.index() as u32];
        let kind = self.kind(inner.index());
        while let Some(index) = self.infos[inner.index()].container {
            let (outer, info) = (tree.node(index as usize), &mut self.infos[index as usize]);
            let same_tool = || convention::tool_name(&outer) == convention::tool_name(&inner);
            if info.kind != kind
                || info.is_assigned
                || kind == Some(GenAiKind::Tool) && !same_tool()
                || !duplicates::may_be_duplicate(&outer, &inner)
            {
                break;
            }
            info.is_assigned = true;
            spans.push(index);
            inner = outer;
        }
        Operation { spans }
    }

    /// Merges requests that were recorded by two spans, of which neither is inside the other.
    fn join_siblings(&mut self, tree: Tree<'_>) {
        /// How many requests may start while one is streaming.
        const MAX_CONCURRENT: usize = 32;
        let ends_stream =
            |request: &Operation| duplicates::is_stream_end(&tree.node(request.span()));
        let first = tree.node(self.requests.first().map_or(0, Operation::span)).span().origin();
        let has_other_origin =
            |request: &Operation| tree.node(request.span()).origin().id() != first.id();
        if !self.requests.iter().any(|request| has_other_origin(request) || ends_stream(request)) {
            return;
        }
        for request in std::mem::take(&mut self.requests) {
            let span = tree.node(request.span());
            let earlier = self.requests.iter_mut().rev().take(MAX_CONCURRENT).find(|earlier| {
                // Parallel requests may look alike, so each takes at most one span from each
                // instrumentation.
                let is_alike =
                    |at| tree.node(at).origin().scope_name() == span.origin().scope_name();
                let has_one = || earlier.spans().rev().skip(1).take(MAX_CONCURRENT).any(is_alike);
                duplicates::is_same_request(&tree.node(earlier.span()), &span)
                    && (ends_stream(&request) || !has_one())
            });
            match earlier {
                // The deeper span is the framework's. It represents the request, because its
                // ancestors show which agent or tool made it.
                Some(earlier)
                    if ends_stream(&request)
                        || span.depth() > tree.node(earlier.span()).depth() =>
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
        !self
            .requests
            .iter()
            .any(|request| duplicates::covers_several_requests(tree.node(request.span())))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.infos.is_empty()
    }

    pub(super) fn kind(&self, index: usize) -> Option<GenAiKind> {
        self.infos.get(index)?.kind
    }

    /// The spans of one kind, parents first.
    pub(super) fn all(&self, kind: GenAiKind) -> impl Iterator<Item = usize> {
        (0..self.infos.len()).filter(move |&index| self.infos[index].kind == Some(kind))
    }

    /// Whether the span is part of the exchange with the user.
    pub(super) fn is_top_level(&self, index: usize) -> bool {
        !self.infos[index].is_nested
    }

    /// The requests that are not a sub-agent's or a guardrail's, by start time.
    pub(super) fn top_level_requests(&self) -> impl Iterator<Item = &Operation> {
        self.requests.iter().filter(|request| self.is_top_level(request.span()))
    }

    /// The top-level request that ended last.
    pub(super) fn final_request(&self, tree: Tree<'_>) -> Option<&Operation> {
        self.top_level_requests().max_by_key(|request| tree.node(request.span()).end())
    }
}
