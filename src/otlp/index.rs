//! Finds the spans of a trace request, checking their bytes in the same pass.
//!
//! The check is a fast path for ordinary requests, and reports no reason when it fails. `validate`
//! then repairs or refuses the request, and its output is indexed without the check.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use bytes::Bytes;

use super::indexed_body::{
    ByteFilter, Extent, HeaderFlags, IndexedBody, NO_ATTRIBUTES, OriginHeader, SpanHeader,
};
use super::origin::resource_attributes;
use super::validate::is_clean;
use super::wire::{self, Field, Payload, Reader};
use super::{Attribute, EVAL_PREFIX, SPAN_ATTRIBUTES, SpanId, SpanKind, Status, TraceId, schema};

/// Seeded at random, so that a sender cannot make two resources look alike.
static ORIGIN_HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);

/// The index of `body`, if it is valid as it stands.
pub(super) fn check_and_index(body: &Bytes) -> Option<IndexedBody> {
    Indexer::<true>::run(body)
}

/// The index of a `body` that has been validated. Only a malformed field gives `None`.
pub(super) fn index_validated(body: &Bytes) -> Option<IndexedBody> {
    Indexer::<false>::run(body)
}

struct Indexer<'a, const CHECK: bool> {
    body: &'a [u8],
    indexed: IndexedBody,
}

impl<'a, const CHECK: bool> Indexer<'a, CHECK> {
    fn run(body: &'a Bytes) -> Option<IndexedBody> {
        let mut indexer =
            Self { body, indexed: IndexedBody { body: body.clone(), ..IndexedBody::default() } };
        let mut reader = Reader::new(body);
        while let Some(field) = reader.field().ok()? {
            match field {
                (1, Payload::Bytes(resource_spans)) => indexer.resource_spans(resource_spans)?,
                _ => Self::require(|| false)?,
            }
        }
        indexer.indexed.headers.shrink_to_fit();
        Some(indexer.indexed)
    }

    #[inline(always)]
    fn require(holds: impl FnOnce() -> bool) -> Option<()> {
        (!CHECK || holds()).then_some(())
    }

    fn resource_spans(&mut self, message: &[u8]) -> Option<()> {
        let resource = self.envelope(message, &schema::RESOURCE_SPANS)?;
        let envelopes = &self.indexed.envelopes;
        let resource_id = ORIGIN_HASHER.hash_one(resource.within(envelopes));
        let service = resource_attributes(resource.within(envelopes))
            .str("service.name")
            .filter(|name| !name.is_empty());
        let service =
            service.map(|name| Extent::of(name.as_bytes(), envelopes)).unwrap_or_default();
        for scope_spans in wire::repeated(message, 2) {
            let scope = self.envelope(scope_spans, &schema::SCOPE_SPANS)?;
            let id = ORIGIN_HASHER.hash_one((resource_id, scope.within(&self.indexed.envelopes)));
            let origin = self.indexed.origins.len() as u32;
            self.indexed.origins.push(OriginHeader { resource, scope, service, resource_id, id });
            for span in wire::repeated(scope_spans, 2) {
                let header = SpanHeader {
                    origin,
                    message: Extent::of(span, self.body),
                    ..Self::span(span)?
                };
                self.indexed.headers.push(header);
            }
        }
        Some(())
    }

    /// Copies every field of `message` but its children, which are field 2 at both levels.
    fn envelope(&mut self, message: &[u8], kind: &'static schema::Message) -> Option<Extent> {
        let envelopes = &mut self.indexed.envelopes;
        let start = envelopes.len();
        let mut reader = Reader::new(message);
        while let Some(field) = reader.field().ok()? {
            if !matches!(field, (2, Payload::Bytes(_))) {
                wire::put_field(envelopes, field.0, field.1);
            }
        }
        Self::require(|| is_clean(kind, &envelopes[start..]))?;
        Some(Extent::of(&envelopes[start..], envelopes))
    }

    #[inline]
    fn span(message: &[u8]) -> Option<SpanHeader> {
        let mut header = SpanHeader { first_attribute: NO_ATTRIBUTES, ..SpanHeader::default() };
        let mut reader = Reader::new(message);
        loop {
            let before = reader.rest();
            let field = match reader.expect(SPAN_ATTRIBUTES) {
                Some(attribute) => (SPAN_ATTRIBUTES, Payload::Bytes(attribute)),
                None => match reader.field().ok()? {
                    Some(field) => field,
                    None => return Some(header),
                },
            };
            let encoded = &before[..before.len() - reader.rest().len()];
            match field {
                (SPAN_ATTRIBUTES, Payload::Bytes(attribute)) => {
                    let checked = if CHECK { key_of_scalar(attribute) } else { None };
                    let key = checked.or_else(|| {
                        Self::require(|| is_clean(&schema::SPAN, encoded))
                            .map(|()| Attribute::read(attribute).key_bytes())
                    })?;
                    header.keys.insert(key);
                    if key.starts_with(EVAL_PREFIX.as_bytes()) {
                        header.flags |= HeaderFlags::HAS_EVAL_ATTRIBUTES;
                    }
                    if header.first_attribute == NO_ATTRIBUTES {
                        header.first_attribute = Extent::of(encoded, message).start;
                    }
                }
                (5, Payload::Bytes(name)) => {
                    Self::require(|| is_utf8(name))?;
                    header.name = Extent::of(name, message);
                    header.name_filter = ByteFilter::of(name);
                }
                _ if read_scalar(&mut header, field) => {}
                _ => {
                    Self::require(|| is_clean(&schema::SPAN, encoded))?;
                    read_nested(&mut header, field);
                }
            }
        }
    }
}

/// The key of an attribute that is valid and laid out as nearly all are: a key, then one scalar.
#[inline(always)]
fn key_of_scalar(message: &[u8]) -> Option<&[u8]> {
    let attribute = Attribute::plain(message)?;
    let (key, mut value) = (attribute.key_bytes(), Reader::new(attribute.value));
    let is_valid = match value.expect(1) {
        Some(text) => is_short_ascii(message) || (is_utf8(key) && is_utf8(text)),
        None => {
            matches!(
                value.field(),
                Ok(Some((2 | 3, Payload::Varint(_)) | (4, Payload::Fixed64(_))))
            ) && is_utf8(key)
        }
    };
    (is_valid && value.rest().is_empty()).then_some(key)
}

/// Records a field that needs no check beyond its wire type, and says whether `field` is one.
#[inline(always)]
fn read_scalar(header: &mut SpanHeader, field: Field<'_>) -> bool {
    fn id<T: Default>(id: Option<T>, bytes: &[u8], flags: &mut HeaderFlags) -> T {
        if id.is_none() && !bytes.is_empty() {
            *flags |= HeaderFlags::HAS_MALFORMED_ID;
        }
        id.unwrap_or_default()
    }
    let flags = &mut header.flags;
    match field {
        (1, Payload::Bytes(bytes)) => {
            header.trace_id = id(TraceId::from_slice(bytes), bytes, flags)
        }
        (2, Payload::Bytes(bytes)) => header.span_id = id(SpanId::from_slice(bytes), bytes, flags),
        (4, Payload::Bytes(bytes)) => {
            header.parent_id = id(SpanId::from_slice(bytes), bytes, flags)
        }
        (6, Payload::Varint(kind)) => {
            header.kind = SpanKind::from_repr(kind as usize).unwrap_or_default()
        }
        (7, Payload::Fixed64(nanos)) => header.start = nanos,
        (8, Payload::Fixed64(nanos)) => header.end = nanos,
        (16, Payload::Fixed32(bits)) => {
            flags.set(HeaderFlags::KNOWS_IF_PARENT_IS_REMOTE, bits & 0x100 != 0);
            flags.set(HeaderFlags::HAS_REMOTE_PARENT, bits & 0x200 != 0);
        }
        (10 | 12 | 14, Payload::Varint(_)) | (15, Payload::Bytes([])) => {}
        _ => return false,
    }
    true
}

fn read_nested(header: &mut SpanHeader, field: Field<'_>) {
    match field {
        (11, _) => header.flags |= HeaderFlags::HAS_EVENTS,
        (15, Payload::Bytes(status)) => {
            for field in Reader::new(status) {
                if let (3, Payload::Varint(code)) = field {
                    header.status = Status::from_repr(code as usize).unwrap_or_default();
                }
            }
        }
        _ => {}
    }
}

#[inline(always)]
fn is_utf8(bytes: &[u8]) -> bool {
    is_short_ascii(bytes) || simdutf8::basic::from_utf8(bytes).is_ok()
}

/// Most strings are short and ASCII, which is quicker to see than to set up a full check.
/// `is_ascii` reads the last 31 bytes one at a time; this reads them as words, the last one overlapping.
#[inline(always)]
fn is_short_ascii(bytes: &[u8]) -> bool {
    match bytes.last_chunk() {
        None => bytes.is_ascii(),
        Some(_) if bytes.len() > 128 => false,
        Some(&last) => {
            let words = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
            let any = words.fold(u64::from_ne_bytes(last), |any, word| any | word);
            any & 0x8080_8080_8080_8080 == 0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_byte_is_seen_anywhere_in_text_of_any_length() {
        for length in 0..140 {
            assert!(is_utf8(&vec![b'a'; length]));
            for at in 0..length {
                let mut text = vec![b'a'; length];
                text[at] = 0x80;
                assert!(!is_utf8(&text), "byte {at} of {length}");
            }
        }
    }
}
