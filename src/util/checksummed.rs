//! A protobuf message after its length and its CRC-32, for a file that is rewritten in place.
//!
//! Both numbers take four bytes and are big-endian. The journal's checkpoint is stored in this form,
//! so it must not change.

use bytes::Buf;
use prost::Message;

/// The length, the checksum and the bytes of `message`.
pub(crate) fn encode(message: &impl Message) -> Vec<u8> {
    let body = message.encode_to_vec();
    let header = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_be_bytes);
    [header.as_flattened(), &body].concat()
}

/// The message at the start of `bytes`, or `None` if it is damaged. The rest of a longer, earlier
/// message may follow it.
pub(crate) fn decode<M: Message + Default>(mut bytes: &[u8]) -> Option<M> {
    let (length, checksum) = (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
    let body = bytes.get(..length as usize).filter(|body| crc32fast::hash(body) == checksum)?;
    M::decode(body).ok()
}
