//! The storage behind [`Span`](super::Span): a request's bytes and an index into them.
//!
//! Invariant: the bytes and the index never change once built, and every range in the index is in bounds.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;

use super::{SpanId, SpanKind, Status, TraceId};
use crate::util::memory::Charge;

/// A range of bytes. Requests are far smaller than 4 GiB, and the index is half the size this way.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Extent {
    pub start: u32,
    pub end: u32,
}

impl Extent {
    /// Where `part`, a subslice of `whole`, lies in it.
    #[inline]
    pub(super) fn of(part: &[u8], whole: &[u8]) -> Self {
        let start = part.as_ptr().addr() - whole.as_ptr().addr();
        Self { start: start as u32, end: (start + part.len()) as u32 }
    }

    /// Appends to `buffer` with `write`, and says where the new bytes are.
    pub(super) fn appended(buffer: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let start = buffer.len() as u32;
        write(buffer);
        Self { start, end: buffer.len() as u32 }
    }

    #[inline]
    pub(super) fn within(self, whole: &[u8]) -> &[u8] {
        &whole[self.start as usize..self.end as usize]
    }
}

/// A Bloom filter of a span's attribute keys. It answers most lookups of absent keys without reading the span.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct KeyFilter([u64; 2]);

impl KeyFilter {
    /// Uses only a key's length and ends, so that it folds to a constant for a literal.
    #[inline(always)]
    fn bits(key: &[u8]) -> [u64; 2] {
        let ends = match (key.first_chunk(), key.last_chunk()) {
            (Some(first), Some(last)) => {
                u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
            }
            _ => 0,
        };
        let hash = (ends ^ key.len() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bit = |shift: u32| 1_u64 << (hash >> shift & 63);
        [bit(58) | bit(52), bit(46) | bit(40)]
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, key: &[u8]) {
        let [low, high] = Self::bits(key);
        self.0 = [self.0[0] | low, self.0[1] | high];
    }

    #[inline(always)]
    pub(super) fn may_contain(self, key: &[u8]) -> bool {
        let [low, high] = Self::bits(key);
        (!self.0[0] & low) | (!self.0[1] & high) == 0
    }
}

/// The set of the bytes in a text, modulo 32. It rules out most searches of a span's name without reading the name.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ByteFilter(u32);

impl ByteFilter {
    #[inline]
    pub(crate) fn of(text: &[u8]) -> Self {
        Self(text.iter().fold(0, |letters, byte| letters | 1 << (byte % 32)))
    }

    #[inline(always)]
    pub(super) fn contains_all(self, part: Self) -> bool {
        part.0 & !self.0 == 0
    }
}

/// An offset past the end of every span, so that slicing from it finds no attributes.
pub(super) const NO_ATTRIBUTES: u32 = u32::MAX;

/// The fields of a span that assembly and most queries need.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct SpanHeader {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub parent_id: SpanId,
    pub start: u64,
    pub end: u64,
    pub keys: KeyFilter,
    /// The span's message, within the body.
    pub message: Extent,
    /// The span's name, within the message.
    pub name: Extent,
    pub name_filter: ByteFilter,
    /// Where the attributes begin within the message, or [`NO_ATTRIBUTES`].
    pub first_attribute: u32,
    pub origin: u32,
    pub kind: SpanKind,
    pub status: Status,
    pub flags: HeaderFlags,
}

// Every span in memory has a header, so its size must not grow unnoticed.
const _: () = assert!(size_of::<SpanHeader>() == 96);

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, Default)]
    pub(super) struct HeaderFlags: u8 {
        const KNOWS_IF_PARENT_IS_REMOTE = 1;
        const HAS_REMOTE_PARENT = 1 << 1;
        const HAS_EVENTS = 1 << 2;
        const HAS_EVAL_ATTRIBUTES = 1 << 3;
        const HAS_MALFORMED_ID = 1 << 4;
    }
}

/// A resource and scope that some spans share, as ranges of [`IndexedBody::envelopes`].
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct OriginHeader {
    /// Every field of `ResourceSpans` but its scopes.
    pub resource: Extent,
    /// Every field of `ScopeSpans` but its spans.
    pub scope: Extent,
    pub service: Extent,
    pub resource_id: u64,
    pub id: u64,
}

#[derive(Debug, Default)]
pub(super) struct IndexedBody {
    pub body: Bytes,
    pub headers: Vec<SpanHeader>,
    /// Copies of the resource and scope fields, without the spans between them.
    pub envelopes: Vec<u8>,
    pub origins: Vec<OriginHeader>,
    pub charge: OnceLock<Charge>,
    /// The serial of a request's first item; see [`Span::serial`](super::Span::serial).
    pub first_serial: AtomicU64,
    /// Each span's serial, if this holds copies of spans rather than a request.
    pub copied_serials: Vec<u64>,
}

impl IndexedBody {
    /// The bytes that this keeps allocated.
    pub(super) fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.body.len()
            + self.envelopes.capacity()
            + self.headers.capacity() * size_of::<SpanHeader>()
            + self.origins.capacity() * size_of::<OriginHeader>()
    }
}
