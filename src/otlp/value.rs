//! Borrowed views of attributes and their values, read from validated wire bytes on demand.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::wire::{self, Payload, Reader};
use crate::util::memory::allowance;

/// Roughly the memory that a JSON list or object takes with its first item, spare capacity included.
pub(crate) const COLLECTION_BYTES: usize = 288;
/// Roughly the memory that each further item takes, and each key.
pub(crate) const ITEM_BYTES: usize = 112;

/// The text of a string field. Validation has repaired any that was not UTF-8.
#[inline]
pub(crate) fn text(bytes: &[u8]) -> &str {
    simdutf8::basic::from_utf8(bytes).unwrap_or_default()
}

/// An attribute's value or a log record's body.
#[derive(Debug, Clone, Copy)]
pub enum AnyValue<'a> {
    /// No value is set.
    Empty,
    /// Text.
    Str(&'a str),
    /// A boolean.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A double.
    Double(f64),
    /// A list.
    Array(Array<'a>),
    /// A map.
    Map(Attributes<'a>),
    /// Raw bytes.
    Bytes(&'a [u8]),
}

impl<'a> AnyValue<'a> {
    /// Views an encoded `AnyValue` message.
    #[inline]
    pub fn read(message: &'a [u8]) -> Self {
        let mut reader = Reader::new(message);
        match reader.expect(1) {
            Some(bytes) if reader.rest().is_empty() => Self::Str(text(bytes)),
            _ => Self::of_any_kind(message),
        }
    }

    fn of_any_kind(message: &'a [u8]) -> Self {
        Reader::new(message).fold(Self::Empty, |before, field| match field {
            (1, Payload::Bytes(bytes)) => Self::Str(text(bytes)),
            (2, Payload::Varint(value)) => Self::Bool(value != 0),
            (3, Payload::Varint(value)) => Self::Int(value as i64),
            (4, Payload::Fixed64(bits)) => Self::Double(f64::from_bits(bits)),
            (5, Payload::Bytes(list)) => Self::Array(Array(list)),
            (6, Payload::Bytes(list)) => Self::Map(Attributes::new(list, 1)),
            (7, Payload::Bytes(bytes)) => Self::Bytes(bytes),
            _ => before,
        })
    }

    /// The text, if this is a string.
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// The number, if this is an integer or a double.
    pub fn as_f64(self) -> Option<f64> {
        match self {
            Self::Int(integer) => Some(integer as f64),
            Self::Double(double) => Some(double),
            _ => None,
        }
    }

    /// A copy as JSON. Bytes become base64, and a double that is not finite becomes its name.
    ///
    /// Whatever does not fit in the memory of the case that is being read is left out. An evaluator
    /// that asked for it is then skipped with `too_large`.
    pub fn to_json(self) -> Value {
        let bytes = match self {
            Self::Str(text) => text.len(),
            Self::Bytes(bytes) => bytes.len() / 3 * 4,
            Self::Array(_) | Self::Map(_) => COLLECTION_BYTES,
            _ => 0,
        };
        match self {
            _ if allowance::take(bytes).is_err() => Value::Null,
            Self::Empty => Value::Null,
            Self::Str(text) => text.into(),
            Self::Bool(boolean) => boolean.into(),
            Self::Int(integer) => integer.into(),
            Self::Double(double) if double.is_finite() => double.into(),
            Self::Double(double) => double.to_string().into(),
            Self::Array(array) => {
                let fitting = array.iter().take_while(|_| allowance::take(ITEM_BYTES).is_ok());
                fitting.map(Self::to_json).collect()
            }
            Self::Map(map) => map.to_json().into(),
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        }
    }
}

/// A list of values.
#[derive(Debug, Clone, Copy)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    /// The items in order.
    pub fn iter(self) -> impl Iterator<Item = AnyValue<'a>> {
        wire::repeated(self.0, 1).map(AnyValue::read)
    }
}

/// One key with its value, which is not looked at until asked for.
#[derive(Debug, Clone, Copy)]
pub struct Attribute<'a> {
    key: &'a [u8],
    /// An `AnyValue` message.
    pub(super) value: &'a [u8],
}

impl<'a> Attribute<'a> {
    /// Views an encoded `KeyValue` message.
    #[inline(always)]
    pub fn read(message: &'a [u8]) -> Self {
        Self::plain(message).unwrap_or_else(|| Self::in_any_layout(message))
    }

    /// Views a message that is laid out as every SDK writes it: the key, the value, and no more.
    #[inline(always)]
    pub(super) fn plain(message: &'a [u8]) -> Option<Self> {
        let mut reader = Reader::new(message);
        let (key, value) = (reader.expect(1)?, reader.expect(2)?);
        reader.rest().is_empty().then_some(Self { key, value })
    }

    #[cold]
    fn in_any_layout(message: &'a [u8]) -> Self {
        let mut attribute = Self { key: &[], value: &[] };
        for field in Reader::new(message) {
            match field {
                (1, Payload::Bytes(key)) => attribute.key = key,
                (2, Payload::Bytes(value)) => attribute.value = value,
                _ => {}
            }
        }
        attribute
    }

    /// The key.
    #[inline]
    pub fn key(self) -> &'a str {
        text(self.key)
    }

    /// The key as bytes, which is cheaper to compare.
    #[inline]
    pub fn key_bytes(self) -> &'a [u8] {
        self.key
    }

    /// The value.
    #[inline]
    pub fn value(self) -> AnyValue<'a> {
        AnyValue::read(self.value)
    }
}

/// The attributes of a span, resource, event or log record, or the entries of a map.
#[derive(Debug, Clone, Copy, Default)]
pub struct Attributes<'a> {
    message: &'a [u8],
    number: u32,
}

impl<'a> Attributes<'a> {
    /// Views the `KeyValue` fields with this `number` in a validated `message`.
    #[inline]
    pub fn new(message: &'a [u8], number: u32) -> Self {
        Self { message, number }
    }

    /// Every attribute, in the order sent.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Attribute<'a>> + Clone {
        wire::repeated(self.message, self.number).map(Attribute::read)
    }

    /// The attribute with this key; the first, should a sender repeat one.
    #[inline]
    pub fn find(self, key: &str) -> Option<Attribute<'a>> {
        let mut reader = Reader::new(self.message);
        while let Some(message) = reader.next_of(self.number) {
            let attribute = Attribute::read(message);
            if attribute.key == key.as_bytes() {
                return Some(attribute);
            }
        }
        None
    }

    /// The value of `key`.
    #[inline]
    pub fn get(self, key: &str) -> Option<AnyValue<'a>> {
        self.find(key).map(Attribute::value)
    }

    /// The value of `key`, if it is a string.
    #[inline]
    pub fn str(self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    /// Each attribute whose key starts with `prefix`, with the rest of its key.
    pub fn under(self, prefix: &str) -> impl Iterator<Item = (&'a str, AnyValue<'a>)> {
        self.iter().filter_map(move |item| {
            Some((text(item.key.strip_prefix(prefix.as_bytes())?), item.value()))
        })
    }

    /// A copy as a JSON object, within the same limit as [`AnyValue::to_json`].
    pub fn to_json(self) -> serde_json::Map<String, Value> {
        self.iter()
            .take_while(|attribute| allowance::take(2 * ITEM_BYTES + attribute.key.len()).is_ok())
            .map(|attribute| (attribute.key().to_owned(), attribute.value().to_json()))
            .collect()
    }
}
