//! Reads OTLP/JSON and writes wire form as it goes, led by the schema.
//!
//! Invariant: recursion is bounded by [`MAX_NESTING`].
//! Invariant: an error names fields, and never quotes a value.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use strum::VariantArray as _;

use super::scan::{JsonError, Scanner, parse};
use crate::otlp::Signal;
use crate::otlp::schema::{self, FieldDescriptor, FieldType, Label, Message};
use crate::otlp::validate::{MAX_NESTING, too_deep};
use crate::otlp::wire::{self, Payload};

/// Converts the JSON form of `message`. Blank text is an empty message.
pub(in crate::otlp) fn read_message(message: &Message, json: &[u8]) -> Result<Vec<u8>, JsonError> {
    convert(json, |scanner, out| read_fields(scanner, message, 0, out))
}

/// Converts a request whose keys tell its signal. `{}` counts as traces; other JSON is an error.
pub(in crate::otlp) fn read_any_request(json: &[u8]) -> Result<(Signal, Vec<u8>), JsonError> {
    let (mut held, mut has_keys) = (None, false);
    let wire = convert(json, |scanner, out| {
        scanner.object(|scanner, key| {
            has_keys = true;
            let Some(signal) = signal_under(key) else { return scanner.skip_value() };
            let before = out.len();
            read_member(scanner, schema::request(signal), key, 0, out)?;
            match held {
                Some(first) if first != signal && 0 < before && before < out.len() => {
                    let problem =
                        format!("the object holds {first} and {signal}; write one for each");
                    return Err(scanner.error(problem));
                }
                _ if before == 0 => held = Some(signal),
                _ => {}
            }
            Ok(())
        })
    })?;
    if has_keys && held.is_none() {
        let problem = "the object has no `resourceSpans`, `resourceLogs` or `resourceMetrics`";
        return Err(Scanner::new(json).error(problem));
    }
    Ok((held.unwrap_or(Signal::Traces), wire))
}

/// The first signal besides `expected` that the object in `json` has a key for.
pub(super) fn other_signal(json: &[u8], expected: Signal) -> Option<Signal> {
    let mut other = None;
    let scanned = Scanner::new(json).object(|scanner, key| {
        other = other.or(signal_under(key).filter(|&signal| signal != expected));
        scanner.skip_value()
    });
    scanned.ok().and(other)
}

fn signal_under(key: &[u8]) -> Option<Signal> {
    let mut signals = Signal::VARIANTS.iter().copied();
    signals.find(|&signal| field_named(schema::request(signal), key).is_some())
}

/// What `read` writes for the one object in `json`, if there is one.
fn convert(
    json: &[u8],
    read: impl FnOnce(&mut Scanner<'_>, &mut Vec<u8>) -> Result<(), JsonError>,
) -> Result<Vec<u8>, JsonError> {
    let mut scanner = Scanner::new(json);
    let mut out = Vec::with_capacity(json.len());
    if scanner.peek().is_some() {
        read(&mut scanner, &mut out)?;
    }
    if scanner.peek().is_some() {
        return Err(scanner.error("more text follows the object"));
    }
    out.shrink_to_fit();
    Ok(out)
}

#[inline]
fn field_named<'m>(message: &'m Message, key: &[u8]) -> Option<&'m FieldDescriptor> {
    let fields = || message.fields.iter();
    fields()
        .find(|field| field.name.as_bytes() == key)
        .or_else(|| fields().find(|field| snake_case(field.name).eq(key.iter().copied())))
}

fn snake_case(camel_case: &str) -> impl Iterator<Item = u8> {
    camel_case.bytes().flat_map(|letter| {
        letter.is_ascii_uppercase().then_some(b'_').into_iter().chain([letter.to_ascii_lowercase()])
    })
}

fn read_fields(
    scanner: &mut Scanner<'_>,
    message: &Message,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), JsonError> {
    if depth > MAX_NESTING {
        return Err(scanner.error(too_deep()));
    }
    scanner.object(|scanner, key| read_member(scanner, message, key, depth, out))
}

/// Reads the value that follows `key`.
#[inline(always)]
fn read_member(
    scanner: &mut Scanner<'_>,
    message: &Message,
    key: &[u8],
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), JsonError> {
    let Some(field) = field_named(message, key) else { return scanner.skip_value() };
    let read = if scanner.eat(b"null") {
        Ok(())
    } else if field.label == Label::Repeated {
        read_list(scanner, message, field, depth, out)
    } else {
        read_value(scanner, message, field, depth, out)
    };
    read.map_err(|error| error.within(format_args!(".{}", field.name)))
}

fn read_list(
    scanner: &mut Scanner<'_>,
    message: &Message,
    field: &FieldDescriptor,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), JsonError> {
    if !field.kind.is_carried_by(Payload::Bytes(&[])) {
        return wire::put_message(out, field.number, |out| read_packed(scanner, field.kind, out));
    }
    let mut index = 0;
    scanner.list(|scanner| {
        match field.kind {
            FieldType::Nested(nested) if scanner.eat(b"null") => {
                // In an array attribute, the values after a null keep their positions.
                if std::ptr::eq(nested, &schema::ANY_VALUE) {
                    wire::put_header(out, field.number, 0);
                }
            }
            _ => read_value(scanner, message, field, depth, out)
                .map_err(|error| error.within(format_args!("[{index}]")))?,
        }
        index += 1;
        Ok(())
    })
}

fn read_packed(
    scanner: &mut Scanner<'_>,
    kind: FieldType,
    out: &mut Vec<u8>,
) -> Result<(), JsonError> {
    scanner.list(|scanner| {
        match encode_number(kind, &scanner.number()?) {
            Some(Payload::Varint(value)) => wire::put_varint(out, value),
            Some(Payload::Fixed64(value)) => out.extend_from_slice(&value.to_le_bytes()),
            _ => return Err(bad_number(scanner, kind)),
        }
        Ok(())
    })
}

#[inline]
fn read_value(
    scanner: &mut Scanner<'_>,
    message: &Message,
    field: &FieldDescriptor,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), JsonError> {
    let number = field.number;
    match field.kind {
        FieldType::Nested(nested) => {
            wire::put_message(out, number, |out| read_fields(scanner, nested, depth + 1, out))
        }
        FieldType::Text => wire::put_message(out, number, |out| scanner.string_into(out)),
        FieldType::Id => wire::put_message(out, number, |out| read_id(scanner, out)),
        FieldType::Bytes => {
            let bytes = base64(&scanner.string()?).ok_or_else(|| scanner.expected("base64"))?;
            wire::put_bytes(out, number, &bytes);
            Ok(())
        }
        FieldType::Bool => {
            let value = scanner.eat(b"true");
            if !value && !scanner.eat(b"false") {
                return Err(scanner.expected("`true` or `false`"));
            }
            wire::put_field(out, number, Payload::Varint(value.into()));
            Ok(())
        }
        _ => read_number(scanner, message, field, out),
    }
}

/// An id of the wrong length is kept, as it is in protobuf: its span travels on unscored.
fn read_id(scanner: &mut Scanner<'_>, out: &mut Vec<u8>) -> Result<(), JsonError> {
    let text = scanner.string()?;
    let digit = |digit: u8| char::from(digit).to_digit(16);
    let (pairs, odd) = text.strip_prefix(b"0x").unwrap_or(&text).as_chunks();
    let decoded = pairs.iter().try_for_each(|&[high, low]| {
        out.push((digit(high)? << 4 | digit(low)?) as u8);
        Some(())
    });
    if decoded.is_some() && odd.is_empty() {
        return Ok(());
    }
    Err(scanner.error(match base64(&text).map(|id| id.len()) {
        Some(8 | 16) => {
            "the id is base64, as stock protobuf JSON printers write it, but OTLP/JSON ids are \
             hex; send hex ids or protobuf"
        }
        _ => "expected hex: 32 digits for a trace id, 16 for a span id",
    }))
}

fn base64(text: &[u8]) -> Option<Vec<u8>> {
    STANDARD_PAD_INDIFFERENT.decode(text).or_else(|_| URL_SAFE_PAD_INDIFFERENT.decode(text)).ok()
}

fn read_number(
    scanner: &mut Scanner<'_>,
    message: &Message,
    field: &FieldDescriptor,
    out: &mut Vec<u8>,
) -> Result<(), JsonError> {
    let spelling = scanner.number()?;
    // JavaScript calls every whole number an integer, even 1e21. The oneof's double can hold it.
    let as_double = || {
        let mut choices = message.fields.iter().filter(|other| other.label == Label::Oneof);
        let double = choices.find(|other| matches!(other.kind, FieldType::Double))?;
        let fits = field.label == Label::Oneof;
        fits.then_some((double.number, encode_number(FieldType::Double, &spelling)?))
    };
    let exact = encode_number(field.kind, &spelling).map(|payload| (field.number, payload));
    let (number, payload) =
        exact.or_else(as_double).ok_or_else(|| bad_number(scanner, field.kind))?;
    wire::put_field(out, number, payload);
    Ok(())
}

fn bad_number(scanner: &Scanner<'_>, kind: FieldType) -> JsonError {
    scanner.error(match kind {
        FieldType::Double => "expected a number".to_owned(),
        FieldType::Enum(names) => format!("expected an integer, or a name like {}", names[1]),
        _ => "expected a whole number within the field's range".to_owned(),
    })
}

fn encode_number(kind: FieldType, spelling: &[u8]) -> Option<Payload<'static>> {
    let signed = |value: i32| Payload::Varint(i64::from(value).cast_unsigned());
    Some(match kind {
        FieldType::Double => Payload::Fixed64(parse::<f64>(spelling)?.to_bits()),
        FieldType::Enum(names) => signed(integer(spelling).or_else(|| {
            names.iter().position(|name| name.as_bytes() == spelling)?.try_into().ok()
        })?),
        FieldType::Int32 => signed(integer(spelling)?),
        FieldType::Uint32 => Payload::Varint(integer::<u32>(spelling)?.into()),
        FieldType::Sint32 => {
            let value: i32 = integer(spelling)?;
            Payload::Varint(((value << 1) ^ (value >> 31)).cast_unsigned().into())
        }
        FieldType::Int64 => Payload::Varint(integer::<i64>(spelling)?.cast_unsigned()),
        FieldType::Uint64 => Payload::Varint(integer(spelling)?),
        FieldType::Fixed32 => Payload::Fixed32(integer(spelling)?),
        FieldType::Fixed64 => Payload::Fixed64(integer(spelling)?),
        FieldType::Sfixed64 => Payload::Fixed64(integer::<i64>(spelling)?.cast_unsigned()),
        FieldType::Text
        | FieldType::Bytes
        | FieldType::Id
        | FieldType::Bool
        | FieldType::Nested(_) => return None,
    })
}

/// A whole number in any spelling: `17`, `17.0` or `1.7e1`.
fn integer<T: std::str::FromStr + TryFrom<i128>>(spelling: &[u8]) -> Option<T> {
    parse(spelling).or_else(|| {
        let value = parse::<f64>(spelling).filter(|value| value.fract() == 0.0)?;
        T::try_from(value as i128).ok()
    })
}
