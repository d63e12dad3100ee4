//! Borrowed views of a span tree.

use std::ops::Deref;

use super::Position;
use crate::otlp::Span;

/// A span with everything below it.
///
/// In a case of an experiment, the top span is only a frame around the task's spans:
/// [`Tree::nodes`] leaves it out, and its children have depth 0 and no parent.
#[derive(Debug, Clone, Copy)]
pub struct Tree<'a> {
    pub(super) spans: &'a [Span],
    pub(super) positions: &'a [Position],
    /// The index of the first node: 1 if the top span is only a frame, else 0.
    pub(super) first: usize,
}

impl<'a> Tree<'a> {
    /// The top of this tree, which has depth 0 and no parent here.
    #[inline]
    pub fn root(self) -> Node<'a> {
        self.node(0)
    }

    /// Every span, parents before their children and siblings by start time.
    #[inline]
    pub fn spans(self) -> &'a [Span] {
        self.spans
    }

    /// The span at `index` of [`Tree::spans`]; using it panics if there is none.
    #[inline]
    pub fn node(self, index: usize) -> Node<'a> {
        Node { tree: self, index }
    }

    /// Every span with its place in the tree, in the order of [`Tree::spans`].
    #[inline]
    pub fn nodes(self) -> impl DoubleEndedIterator<Item = Node<'a>> + ExactSizeIterator + Clone {
        (self.first..self.spans.len()).map(move |index| self.node(index))
    }

    /// Whether the top span only frames the others.
    #[inline]
    pub(crate) fn is_framed(self) -> bool {
        self.first > 0
    }
}

/// A span at its place in a [`Tree`]. It dereferences to the [`Span`].
#[derive(Debug, Clone, Copy)]
pub struct Node<'a> {
    tree: Tree<'a>,
    index: usize,
}

impl<'a> Node<'a> {
    /// The span, borrowed for as long as the tree.
    #[inline]
    pub fn span(self) -> &'a Span {
        &self.tree.spans[self.index]
    }

    /// The span's index in [`Tree::spans`].
    #[inline]
    pub fn index(self) -> usize {
        self.index
    }

    /// How many ancestors the span has in this tree.
    #[inline]
    pub fn depth(self) -> usize {
        let below_top = self.tree.positions[self.index].depth - self.tree.positions[0].depth;
        (below_top as usize).saturating_sub(self.tree.first)
    }

    /// How many spans are below this one.
    #[inline]
    pub fn descendant_count(self) -> usize {
        self.tree.positions[self.index].descendants as usize
    }

    /// The parent, except at the top of the tree.
    #[inline]
    pub fn parent(self) -> Option<Self> {
        let distance = self.tree.positions[self.index].parent_distance as usize;
        (self.index > 0 && self.index - distance >= self.tree.first)
            .then(|| self.tree.node(self.index - distance))
    }

    /// The parent, its parent, and so on up to the root.
    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(self.parent(), |node| node.parent())
    }

    /// The direct children, by start time.
    pub fn children(self) -> impl Iterator<Item = Self> {
        let at = move |index| (index < self.past_descendants()).then(|| self.tree.node(index));
        std::iter::successors(at(self.index + 1), move |child| at(child.past_descendants()))
    }

    /// Everything below this span, parents before their children.
    pub fn descendants(self) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator {
        (self.index + 1..self.past_descendants()).map(move |index| self.tree.node(index))
    }

    /// Whether `other`, of the same tree, is below this span.
    #[inline]
    pub fn is_ancestor_of(self, other: Self) -> bool {
        self.index < other.index && other.index < self.past_descendants()
    }

    /// The tree that has this span as its root.
    #[inline]
    pub fn subtree(self) -> Tree<'a> {
        let range = self.index..self.past_descendants();
        Tree {
            spans: &self.tree.spans[range.clone()],
            positions: &self.tree.positions[range],
            first: 0,
        }
    }

    /// The tree of this span's descendants, with the span itself only as a frame.
    pub(crate) fn contents(self) -> Tree<'a> {
        Tree { first: 1, ..self.subtree() }
    }

    #[inline]
    fn past_descendants(self) -> usize {
        self.index + 1 + self.descendant_count()
    }
}

impl Deref for Node<'_> {
    type Target = Span;

    #[inline]
    fn deref(&self) -> &Span {
        self.span()
    }
}
