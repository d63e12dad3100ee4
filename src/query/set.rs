//! A set of the spans of one tree, by index.

use smallvec::{SmallVec, smallvec};

use crate::model::trace::Tree;

/// A bit set with one bit for each span. Trees of up to 128 spans need no allocation.
#[derive(Debug, PartialEq, Eq)]
pub struct SpanSet(SmallVec<[u64; 2]>);

/// A derived `Clone` would copy word by word, which is slower.
impl Clone for SpanSet {
    #[inline]
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl SpanSet {
    /// An empty set for a tree that has this many `spans`.
    #[inline]
    pub fn none(spans: usize) -> Self {
        Self(smallvec![0; spans.div_ceil(64)])
    }

    /// Every node of `tree`.
    #[inline]
    pub fn all(tree: Tree<'_>) -> Self {
        let spans = tree.spans().len();
        let mut words: SmallVec<_> = smallvec![u64::MAX; spans.div_ceil(64)];
        if let Some(last) = words.last_mut() {
            *last >>= spans.wrapping_neg() % 64;
        }
        words[0] &= !u64::from(tree.is_framed());
        Self(words)
    }

    /// Whether the span at `index` is in the set.
    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        self.0[index / 64] >> (index % 64) & 1 == 1
    }

    /// Whether no span is in the set.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    /// How many spans are in the set.
    pub fn len(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The lowest index.
    #[inline]
    pub fn first(&self) -> Option<usize> {
        let at = self.0.iter().position(|&word| word != 0)?;
        Some(at * 64 + self.0[at].trailing_zeros() as usize)
    }

    /// The indexes, ascending.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(at, &word)| bits(word).map(move |bit| at * 64 + bit))
    }

    /// Removes the spans of `other`.
    #[inline]
    pub fn subtract(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= !other);
    }

    #[inline]
    pub(super) fn intersect(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= other);
    }

    #[inline]
    pub(super) fn insert(&mut self, index: usize) {
        self.0[index / 64] |= 1 << (index % 64);
    }

    #[inline]
    pub(super) fn retain(&mut self, mut keep: impl FnMut(usize) -> bool) {
        for (at, word) in self.0.iter_mut().enumerate() {
            *word = bits(*word).fold(0, |kept, bit| kept | u64::from(keep(at * 64 + bit)) << bit);
        }
    }
}

#[inline]
fn bits(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(lowest)
    })
}
