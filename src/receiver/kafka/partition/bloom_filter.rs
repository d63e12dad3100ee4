//! A set of trace ids that fits beside a committed offset, however many it holds.
//!
//! Invariant: an id that was inserted is always found. The fuller it is, the more others are too.
//! Invariant: the bits are stored, so the way they are picked never changes.

use crate::otlp::TraceId;
use crate::util::splitmix::{GAMMA, finalise};

/// A Bloom filter of `BYTES` bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct BloomFilter<const BYTES: usize>(Box<[u8; BYTES]>);

impl<const BYTES: usize> Default for BloomFilter<BYTES> {
    fn default() -> Self {
        Self(Box::new([0; BYTES]))
    }
}

impl<const BYTES: usize> BloomFilter<BYTES> {
    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(|bits| Self(Box::new(bits)))
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &*self.0
    }

    pub(super) fn insert(&mut self, id: TraceId) {
        Self::bits(id).for_each(|(byte, bit)| self.0[byte] |= bit);
    }

    pub(super) fn may_contain(&self, id: TraceId) -> bool {
        Self::bits(id).all(|(byte, bit)| self.0[byte] & bit != 0)
    }

    pub(super) fn add_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.as_bytes()).for_each(|(own, other)| *own |= other);
    }

    fn bits(id: TraceId) -> impl Iterator<Item = (usize, u8)> {
        let mix = |word: u64| finalise(word.wrapping_add(GAMMA));
        let hash = mix(mix((id.number() >> 64) as u64) ^ id.number() as u64);
        [0, 16, 32, 48].into_iter().map(move |shift| {
            let position = usize::from((hash >> shift) as u16) % (BYTES * 8);
            (position / 8, 1 << (position % 8))
        })
    }
}
