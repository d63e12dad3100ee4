//! Writes validated wire form as OTLP/JSON.
//!
//! Invariant: no key appears twice in an object, however the wire form spreads or repeats a field.
//! Scores are appended after a span's last field, so its attributes do come in two runs.

use std::iter;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use crate::otlp::schema::{FieldDescriptor, FieldType, Label, Message};
use crate::otlp::validate::unpack;
use crate::otlp::wire::{Payload, Reader};

/// Appends the JSON form of `bytes`, a validated `message`.
pub(in crate::otlp) fn write_message(message: &Message, bytes: &[u8], out: &mut Vec<u8>) {
    let occurrences = FieldOccurrences::of(message, bytes);
    let mut written = 0_u32;
    out.push(b'{');
    let mut reader = Reader::new(bytes);
    while let Some((number, first)) = reader.next() {
        let Some(field) = message.field(number) else { continue };
        let displaced =
            field.label == Label::Oneof && reader.rest().len() > occurrences.after_oneof;
        if displaced || written & 1 << number != 0 {
            continue;
        }
        written |= 1 << number;
        let later = if occurrences.recurring & 1 << number == 0 { &[] } else { reader.rest() };
        let later = Reader::new(later).filter(|&(found, _)| found == number);
        write_field(field, iter::once(first).chain(later.map(|(_, payload)| payload)), out);
    }
    close(b'}', out);
}

/// What must be known of a message before its first field is written.
struct FieldOccurrences {
    /// A bit for each field number that occurs more than once.
    recurring: u32,
    /// How many bytes follow the field that decides the oneof.
    after_oneof: usize,
}

impl FieldOccurrences {
    fn of(message: &Message, bytes: &[u8]) -> Self {
        let mut occurrences = Self { recurring: 0, after_oneof: 0 };
        let (mut seen, mut chosen) = (0_u32, 0);
        let mut reader = Reader::new(bytes);
        while let Some((number, _)) = reader.next() {
            let Some(field) = message.field(number) else { continue };
            occurrences.recurring |= seen & 1 << number;
            seen |= 1 << number;
            if field.label == Label::Oneof && number != chosen {
                (chosen, occurrences.after_oneof) = (number, reader.rest().len());
            }
        }
        occurrences
    }
}

/// Writes `"key":value,` from every occurrence of a field, or nothing for a default.
fn write_field<'a>(
    field: &FieldDescriptor,
    occurrences: impl Iterator<Item = Payload<'a>>,
    out: &mut Vec<u8>,
) {
    let start = out.len();
    out.push(b'"');
    out.extend_from_slice(field.name.as_bytes());
    out.extend_from_slice(b"\":");
    if field.label == Label::Repeated {
        out.push(b'[');
        for payload in occurrences {
            match payload {
                Payload::Bytes(packed) if !field.kind.is_carried_by(payload) => {
                    let numbers = unpack(field.kind, packed).flatten();
                    numbers.for_each(|number| write_value(field.kind, number, out));
                }
                _ => write_value(field.kind, payload, out),
            }
        }
        if out.ends_with(b"[") {
            return out.truncate(start);
        }
        close(b']', out);
        out.push(b',');
    } else if let FieldType::Nested(_) = field.kind {
        // Protobuf merges the occurrences of a message, which is the same as joining their bytes.
        let parts = occurrences.filter_map(|payload| match payload {
            Payload::Bytes(bytes) => Some(std::borrow::Cow::Borrowed(bytes)),
            _ => None,
        });
        let merged = parts.reduce(|mut merged, part| {
            merged.to_mut().extend_from_slice(&part);
            merged
        });
        write_value(field.kind, Payload::Bytes(&merged.unwrap_or_default()), out);
    } else {
        match occurrences.last().filter(|&last| field.label != Label::Plain || !is_zero(last)) {
            Some(last) => write_value(field.kind, last, out),
            None => out.truncate(start),
        }
    }
}

fn is_zero(payload: Payload<'_>) -> bool {
    use Payload::{Bytes, Fixed32, Fixed64, Varint};
    matches!(payload, Varint(0) | Fixed64(0) | Fixed32(0) | Bytes([]))
}

/// Ends an object or a list, in place of the comma after its last entry.
fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// Writes `value,`.
fn write_value(kind: FieldType, payload: Payload<'_>, out: &mut Vec<u8>) {
    let (bytes, bits) = match payload {
        Payload::Bytes(bytes) => (bytes, 0),
        Payload::Varint(bits) | Payload::Fixed64(bits) => (&[][..], bits),
        Payload::Fixed32(bits) => (&[][..], bits.into()),
    };
    match kind {
        FieldType::Nested(nested) => write_message(nested, bytes, out),
        FieldType::Text => match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => put(text, out),
            Err(_) => put(&String::from_utf8_lossy(bytes), out),
        },
        FieldType::Bytes => put(&STANDARD.encode(bytes), out),
        FieldType::Id => quoted(out, |out| {
            let digit = |value: u8| b"0123456789abcdef"[usize::from(value)];
            out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
        }),
        FieldType::Bool => put(&(bits != 0), out),
        FieldType::Enum(_) | FieldType::Int32 => put(&(bits as i32), out),
        FieldType::Uint32 | FieldType::Fixed32 => put(&(bits as u32), out),
        FieldType::Sint32 => put(&((bits as u32 >> 1).cast_signed() ^ -(bits as i32 & 1)), out),
        FieldType::Int64 | FieldType::Sfixed64 => quoted(out, |out| put(&bits.cast_signed(), out)),
        FieldType::Uint64 | FieldType::Fixed64 => quoted(out, |out| put(&bits, out)),
        FieldType::Double => match f64::from_bits(bits) {
            f64::INFINITY => put("Infinity", out),
            f64::NEG_INFINITY => put("-Infinity", out),
            value if value.is_nan() => put("NaN", out),
            value => put(&value, out),
        },
    }
    out.push(b',');
}

fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

fn put(scalar: &(impl serde::Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, scalar).expect("a scalar can always be written to memory");
}
