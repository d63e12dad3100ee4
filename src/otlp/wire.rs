//! Reads and writes protobuf fields in place, without decoding messages into structs.
//!
//! Invariant: no input makes the reader panic or allocate.

/// Why bytes are not a protobuf message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// A field runs past the end of its message.
    #[error("a field runs past the end of its message")]
    Truncated,
    /// A varint does not fit 64 bits.
    #[error("an integer is longer than 64 bits")]
    Varint,
    /// The field number is out of range, or the wire type is one that proto3 does not have.
    #[error("a field has an impossible tag")]
    Tag,
}

/// A field's content, by wire type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Payload<'a> {
    /// An integer, boolean or enum.
    Varint(u64),
    /// A double or a fixed 64-bit integer.
    Fixed64(u64),
    /// A string, bytes, a message or a packed list.
    Bytes(&'a [u8]),
    /// A float or a fixed 32-bit integer.
    Fixed32(u32),
}

/// A field's number and content.
pub type Field<'a> = (u32, Payload<'a>);

/// A cursor over the fields of one message.
#[derive(Debug, Clone, Default)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    /// Starts at the first field of `message`.
    #[inline]
    pub fn new(message: &'a [u8]) -> Self {
        Self { rest: message }
    }

    /// The bytes that have not been read.
    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    /// Reads the next field, or `None` at the end of the message.
    #[inline(always)]
    pub fn field(&mut self) -> Result<Option<Field<'a>>, Malformed> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let tag = u32::try_from(self.varint()?).map_err(|_| Malformed::Tag)?;
        if tag < 8 {
            return Err(Malformed::Tag);
        }
        let payload = match tag & 7 {
            2 => {
                let length = usize::try_from(self.varint()?).map_err(|_| Malformed::Truncated)?;
                let (bytes, rest) =
                    self.rest.split_at_checked(length).ok_or(Malformed::Truncated)?;
                self.rest = rest;
                Payload::Bytes(bytes)
            }
            0 => Payload::Varint(self.varint()?),
            1 => Payload::Fixed64(u64::from_le_bytes(self.array()?)),
            5 => Payload::Fixed32(u32::from_le_bytes(self.array()?)),
            _ => return Err(Malformed::Tag),
        };
        Ok(Some((tag >> 3, payload)))
    }

    /// Reads the next field only if it is length-delimited and has this `number`, which is under 16.
    /// That costs a fraction of [`Reader::field`], so it is tried first where one field is likely.
    #[inline(always)]
    pub(crate) fn expect(&mut self, number: u32) -> Option<&'a [u8]> {
        let (&tag, rest) = self.rest.split_first()?;
        if number >= 16 || u32::from(tag) != number << 3 | 2 {
            return None;
        }
        let mut ahead = Self { rest };
        let length = usize::try_from(ahead.varint().ok()?).ok()?;
        let (bytes, rest) = ahead.rest.split_at_checked(length)?;
        self.rest = rest;
        Some(bytes)
    }

    /// Skips to the next length-delimited field of a validated message that has this `number`.
    #[inline(always)]
    pub(crate) fn next_of(&mut self, number: u32) -> Option<&'a [u8]> {
        self.expect(number).or_else(|| self.search(number))
    }

    fn search(&mut self, number: u32) -> Option<&'a [u8]> {
        self.find_map(|field| match field {
            (found, Payload::Bytes(bytes)) if found == number => Some(bytes),
            _ => None,
        })
    }

    /// Reads a bare varint, as found in a packed list.
    #[inline(always)]
    pub(crate) fn varint(&mut self) -> Result<u64, Malformed> {
        let (value, rest) = match *self.rest {
            [low, ref rest @ ..] if low < 0x80 => (u64::from(low), rest),
            [low, high, ref rest @ ..] if high < 0x80 => {
                (u64::from(low & 0x7f) | u64::from(high) << 7, rest)
            }
            _ => long_varint(self.rest)?,
        };
        self.rest = rest;
        Ok(value)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }
}

#[cold]
fn long_varint(bytes: &[u8]) -> Result<(u64, &[u8]), Malformed> {
    let mut value = 0;
    for (position, &byte) in bytes.iter().enumerate() {
        if position == 9 && byte > 1 {
            return Err(Malformed::Varint);
        }
        value |= u64::from(byte & 0x7f) << (7 * position);
        if byte < 0x80 {
            return Ok((value, &bytes[position + 1..]));
        }
    }
    Err(Malformed::Truncated)
}

/// Iteration is for messages that were validated: it ends at a malformed field.
impl<'a> Iterator for Reader<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        self.field().unwrap_or_else(|_| {
            self.rest = &[];
            None
        })
    }
}

/// Each length-delimited field of a validated `message` that has this `number`.
#[inline]
pub fn repeated(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> + Clone {
    let mut reader = Reader::new(message);
    std::iter::from_fn(move || reader.next_of(number))
}

/// The length-delimited field `number` of a validated `message`; empty if absent, as in proto3.
#[inline]
pub fn single(message: &[u8], number: u32) -> &[u8] {
    repeated(message, number).last().unwrap_or_default()
}

/// How many bytes `value` takes as a varint.
#[inline]
pub(crate) const fn varint_len(value: u64) -> usize {
    (value | 1).ilog2() as usize / 7 + 1
}

/// How many bytes a length-delimited field takes, with its tag and length.
#[inline]
pub(crate) const fn bytes_field_len(number: u32, length: usize) -> usize {
    varint_len((number as u64) << 3) + varint_len(length as u64) + length
}

/// Appends a bare varint.
#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn put_tag(out: &mut Vec<u8>, number: u32, wire_type: u8) {
    put_varint(out, u64::from(number) << 3 | u64::from(wire_type));
}

/// Appends the tag and length of a length-delimited field, whose content the caller appends next.
#[inline]
pub fn put_header(out: &mut Vec<u8>, number: u32, length: usize) {
    put_tag(out, number, 2);
    put_varint(out, length as u64);
}

/// Appends a string, bytes or an encoded message.
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_header(out, number, bytes.len());
    out.extend_from_slice(bytes);
}

/// Appends a field of any wire type.
#[inline]
pub fn put_field(out: &mut Vec<u8>, number: u32, payload: Payload<'_>) {
    match payload {
        Payload::Bytes(bytes) => put_bytes(out, number, bytes),
        Payload::Varint(value) => {
            put_tag(out, number, 0);
            put_varint(out, value);
        }
        Payload::Fixed64(value) => {
            put_tag(out, number, 1);
            out.extend_from_slice(&value.to_le_bytes());
        }
        Payload::Fixed32(value) => {
            put_tag(out, number, 5);
            out.extend_from_slice(&value.to_le_bytes());
        }
    }
}

/// Appends a message whose length is not known until `write` has appended its fields.
///
/// Content of 128 bytes or more is moved once, so use [`put_header`] where the length is known.
#[inline]
pub fn put_message<T>(out: &mut Vec<u8>, number: u32, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    put_header(out, number, 0);
    let start = out.len();
    let written = write(out);
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
    } else {
        widen_length(out, start, length);
    }
    written
}

fn widen_length(out: &mut Vec<u8>, start: usize, length: usize) {
    let extra = varint_len(length as u64) - 1;
    out.resize(out.len() + extra, 0);
    out.copy_within(start..start + length, start + extra);
    prost::encoding::encode_varint(length as u64, &mut &mut out[start - 1..start + extra]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_back() {
        let text = [b'x'; 20_000];
        let mut fields = vec![(3, Payload::Fixed64(u64::MAX)), (16, Payload::Fixed32(0x300))];
        fields.extend(
            [0, 127, 128, 16_383, 16_384, u64::MAX].map(|value| (1, Payload::Varint(value))),
        );
        fields.extend(
            [0, 127, 128, 20_000].map(|length| (536_870_911, Payload::Bytes(&text[..length]))),
        );
        for (number, payload) in fields {
            let mut out = Vec::new();
            put_message(&mut out, 2, |out| put_field(out, number, payload));
            assert_eq!(Reader::new(single(&out, 2)).collect::<Vec<_>>(), [(number, payload)]);
            assert_eq!(out.len(), bytes_field_len(2, single(&out, 2).len()));
        }
    }

    #[test]
    fn a_field_is_found_however_its_tag_is_written() {
        let (short, padded, other) = ([0x0a, 1, b'a'], [0x8a, 0, 1, b'b'], [0x08, 1, 0x12, 0]);
        let message = [&short[..], &other, &padded, &short, &[0x0a, 9]].concat();
        assert_eq!(Vec::from_iter(repeated(&message, 1)), [b"a", b"b", b"a"]);
        assert_eq!(repeated(&[0x8a, 1, 1, b'c'], 17).collect::<Vec<_>>(), [b"c"]);
    }

    #[test]
    fn damage_is_named() {
        for (case, bytes, want) in [
            ("length past the end", &[0x0a, 0x05, 0x00][..], Malformed::Truncated),
            ("cut varint", &[0x08, 0x80], Malformed::Truncated),
            ("cut double", &[0x09, 0x00], Malformed::Truncated),
            ("field zero", &[0x00, 0x00], Malformed::Tag),
            ("group", &[0x0b], Malformed::Tag),
            (
                "65 bits",
                &[0x08, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x02],
                Malformed::Varint,
            ),
        ] {
            assert_eq!(Reader::new(bytes).field(), Err(want), "{case}");
        }
    }
}
