//! Checks that bytes are an OTLP request which a strict receiver downstream will accept.
//!
//! Invariant: a body is copied only to repair it, and unknown fields survive either way.
//! Invariant: recursion is bounded by [`MAX_NESTING`].

use bytes::Bytes;

use super::schema::{self, FieldDescriptor, FieldType, Label, Message};
use super::wire::{self, Malformed, Payload, Reader};
use super::{DecodeError, Signal};

/// How deep messages may nest below a request: about 30 maps or 45 lists inside one attribute.
///
/// The protobuf libraries of Rust, C++, Java and Python refuse more than 100.
pub(crate) const MAX_NESTING: usize = 96;

/// A request that is well formed and whose strings are all UTF-8.
#[derive(Debug, Clone)]
pub(crate) struct Validated {
    /// The request in wire form.
    pub body: Bytes,
    /// How many spans, log records or data points it holds.
    pub items: usize,
    /// How many strings had bytes replaced by U+FFFD.
    pub repaired: usize,
}

/// Checks the structure, wire types and nesting of `body`, and repairs strings that are not UTF-8.
pub(crate) fn validate(signal: Signal, body: Bytes) -> Result<Validated, DecodeError> {
    let request = schema::request(signal);
    let Counts { items, bad_strings } = check_message(request, &body)?;
    if bad_strings == 0 {
        return Ok(Validated { body, items, repaired: 0 });
    }
    let mut repaired = Vec::with_capacity(body.len() + 4 * bad_strings);
    repair(request, &body, &mut repaired);
    Ok(Validated { body: repaired.into(), items, repaired: bad_strings })
}

/// What a well-formed message holds.
#[derive(Default)]
pub(super) struct Counts {
    pub items: usize,
    pub bad_strings: usize,
}

/// Checks that `bytes` are a `message`, and counts what it holds.
pub(super) fn check_message(message: &Message, bytes: &[u8]) -> Result<Counts, DecodeError> {
    let mut counts = Counts::default();
    counts.visit(message, bytes, 0)?;
    Ok(counts)
}

/// Whether `fields` of a span, or of a `message` above one, need neither repair nor refusal.
pub(super) fn is_clean(message: &Message, fields: &[u8]) -> bool {
    const SPAN_DEPTH: usize = 3;
    let mut counts = Counts::default();
    counts.visit(message, fields, SPAN_DEPTH).is_ok() && counts.bad_strings == 0
}

/// The error message for a request that exceeds [`MAX_NESTING`].
pub(super) fn too_deep() -> String {
    format!("a value is nested more than {MAX_NESTING} messages deep")
}

impl Counts {
    fn visit(&mut self, message: &Message, bytes: &[u8], depth: usize) -> Result<(), DecodeError> {
        if depth > MAX_NESTING {
            return Err(DecodeError(too_deep()));
        }
        self.items += usize::from(message.is_item);
        let mut reader = Reader::new(bytes);
        while let Some((number, payload)) = reader.field()? {
            let Some(field) = message.field(number) else { continue };
            match (field.kind, payload) {
                (FieldType::Nested(nested), Payload::Bytes(bytes)) => {
                    self.visit(nested, bytes, depth + 1)?;
                }
                (FieldType::Text, Payload::Bytes(text)) => {
                    self.bad_strings += usize::from(simdutf8::basic::from_utf8(text).is_err());
                }
                (kind, _) if kind.is_carried_by(payload) => {}
                (kind, Payload::Bytes(packed)) if field.label == Label::Repeated => {
                    unpack(kind, packed).try_for_each(|number| number.map(drop))?;
                }
                _ => return Err(wrong_wire_type(message, field)),
            }
        }
        Ok(())
    }
}

impl FieldType {
    /// Whether `payload` has the wire type of one value of this kind.
    pub(super) fn is_carried_by(self, payload: Payload<'_>) -> bool {
        match self {
            Self::Text | Self::Bytes | Self::Id | Self::Nested(_) => {
                matches!(payload, Payload::Bytes(_))
            }
            Self::Fixed64 | Self::Sfixed64 | Self::Double => matches!(payload, Payload::Fixed64(_)),
            Self::Fixed32 => matches!(payload, Payload::Fixed32(_)),
            _ => matches!(payload, Payload::Varint(_)),
        }
    }
}

/// The numbers of a packed list. OTLP packs only varints and 64-bit values.
pub(super) fn unpack(
    kind: FieldType,
    mut packed: &[u8],
) -> impl Iterator<Item = Result<Payload<'static>, Malformed>> {
    std::iter::from_fn(move || {
        // `packed` is restored only on success, so that the list ends after an error.
        let bytes = std::mem::take(&mut packed);
        if bytes.is_empty() {
            return None;
        }
        let next = if kind.is_carried_by(Payload::Fixed64(0)) {
            let split = bytes.split_first_chunk().ok_or(Malformed::Truncated);
            split.map(|(first, rest)| (Payload::Fixed64(u64::from_le_bytes(*first)), rest))
        } else {
            let mut reader = Reader::new(bytes);
            reader.varint().map(|value| (Payload::Varint(value), reader.rest()))
        };
        Some(next.map(|(payload, rest)| {
            packed = rest;
            payload
        }))
    })
}

#[cold]
fn wrong_wire_type(message: &Message, field: &FieldDescriptor) -> DecodeError {
    let (message, field) = (message.name, field.name);
    DecodeError(format!("not valid OTLP protobuf: {message}.{field} has the wrong wire type"))
}

/// Copies a checked message, with its strings made UTF-8.
fn repair(message: &Message, bytes: &[u8], out: &mut Vec<u8>) {
    for (number, payload) in Reader::new(bytes) {
        match (message.field(number).map(|field| field.kind), payload) {
            (Some(FieldType::Nested(nested)), Payload::Bytes(bytes)) => {
                wire::put_message(out, number, |out| repair(nested, bytes, out));
            }
            (Some(FieldType::Text), Payload::Bytes(text)) => {
                wire::put_bytes(out, number, String::from_utf8_lossy(text).as_bytes());
            }
            _ => wire::put_field(out, number, payload),
        }
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry_proto::tonic::trace::v1::TracesData;
    use prost::Message as _;

    use super::*;

    /// `content` inside one length-delimited field for each of `path`, outermost first.
    fn nest(path: &[u32], content: &[u8]) -> Vec<u8> {
        path.iter().rfold(content.to_vec(), |inner, &number| {
            let mut out = Vec::new();
            wire::put_bytes(&mut out, number, &inner);
            out
        })
    }

    #[test]
    fn a_clean_body_is_not_copied() {
        let body = Bytes::from(nest(&[1, 2, 2, 5], "café".as_bytes()).repeat(3));
        let validated = validate(Signal::Traces, body.clone()).unwrap();
        assert_eq!((validated.items, validated.repaired), (3, 0));
        assert_eq!(validated.body.as_ptr(), body.as_ptr());
    }

    #[test]
    fn only_bad_strings_change() {
        let request = |name: &[u8]| {
            let span = [nest(&[1], b"\xff"), nest(&[5], name), nest(&[99], b"\xfe")].concat();
            nest(&[1, 2, 2], &span)
        };
        let validated = validate(Signal::Traces, request(b"caf\xc3").into()).unwrap();
        assert_eq!(validated.body, request("caf\u{fffd}".as_bytes()));
        assert_eq!((validated.items, validated.repaired), (1, 1));
    }

    #[test]
    fn damage_is_named() {
        for (signal, body, want) in [
            (Signal::Traces, nest(&[1, 2, 2, 7], b"x"), "Span.startTimeUnixNano has the wrong"),
            (Signal::Logs, nest(&[1, 2, 2], &[0x28, 1]), "LogRecord.body has the wrong"),
            (Signal::Traces, nest(&[1, 2, 2, 9], &[0x0a, 9]), "runs past the end"),
            (Signal::Metrics, nest(&[1, 2, 2, 9, 1, 6], &[0; 9]), "runs past the end"),
            (Signal::Metrics, nest(&[1, 2, 2, 10, 1, 8, 2], &[1, 0x80]), "runs past the end"),
        ] {
            let error = validate(signal, body.into()).unwrap_err().0;
            assert!(error.contains(want), "{error}");
        }
    }

    #[test]
    fn the_deepest_accepted_request_is_one_that_prost_reads() {
        let request = |depth: usize| {
            let lists = [5, 1].into_iter().cycle();
            nest(&[1, 2, 2, 9, 2].into_iter().chain(lists).take(depth).collect::<Vec<_>>(), &[])
        };
        let deepest = validate(Signal::Traces, request(MAX_NESTING).into()).unwrap();
        TracesData::decode(deepest.body).unwrap();
        let error = validate(Signal::Traces, request(MAX_NESTING + 1).into()).unwrap_err();
        assert_eq!(error.0, too_deep());
    }
}
