//! Writes OTLP requests in wire form.

mod attributes;
mod events;
mod spans;
mod split;

use bytes::Bytes;
pub(super) use events::score_events;
pub(super) use spans::SpanEncoder;
pub(super) use split::{separate, separate_lines, separate_malformed};

use crate::otlp::Request;
use crate::otlp::wire::{Payload, bytes_field_len, put_bytes, put_field, put_header};

/// Makes one request of several. Protobuf merges messages that follow each other.
pub(super) fn join<'a>(requests: impl Iterator<Item = &'a Request>) -> Bytes {
    match &requests.map(Request::body).collect::<Vec<_>>()[..] {
        [only] => Bytes::clone(only),
        bodies => bodies.iter().map(|body| &body[..]).collect::<Vec<_>>().concat().into(),
    }
}

/// The value of an attribute that evalcol adds.
#[derive(Clone, Copy)]
enum Value<'a> {
    Text(&'a str),
    Bool(bool),
    Double(f64),
}

/// Appends a `KeyValue` as field `number`. The value's own bytes come last.
fn put_attribute(out: &mut Vec<u8>, number: u32, key: &str, value: Value<'_>) {
    let (field, payload, length) = match value {
        Value::Text(text) => (1, Payload::Bytes(text.as_bytes()), bytes_field_len(1, text.len())),
        Value::Bool(boolean) => (2, Payload::Varint(boolean.into()), 2),
        Value::Double(double) => (4, Payload::Fixed64(double.to_bits()), 9),
    };
    put_header(out, number, bytes_field_len(1, key.len()) + bytes_field_len(2, length));
    put_bytes(out, 1, key.as_bytes());
    put_header(out, 2, length);
    put_field(out, field, payload);
}
