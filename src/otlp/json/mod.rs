//! OTLP/JSON to wire form and back, with no tree in between.
//!
//! Reading takes what real senders write, which is more than the specification asks: snake_case
//! keys, enum names, quoted numbers, `null` for unset, either base64 alphabet, a byte-order mark.
//! Writing follows the Collector: hex ids, 64-bit integers as strings, defaults left out.

mod read;
mod scan;
#[cfg(test)]
mod tests;
mod write;

use super::{DecodeError, Signal, schema};

pub(super) use read::{read_any_request, read_message};
pub(crate) use scan::string_end;
pub(super) use write::write_message;

/// Converts an OTLP/JSON export request to wire form.
///
/// Broken text (invalid UTF-8, half a surrogate pair) comes out as invalid UTF-8, so that
/// validation, which every request passes next, repairs and counts it as it does for protobuf.
pub fn to_wire(signal: Signal, json: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let wire = read_message(schema::request(signal), json)?;
    // Unknown keys are ignored, but accepting a request that was sent to another signal's path would hide its loss.
    if wire.is_empty()
        && let Some(found) = read::other_signal(json, signal)
    {
        return Err(DecodeError(format!("the request holds {found}, not {signal}")));
    }
    Ok(wire)
}

/// Appends a validated export request to `out` as one line of OTLP/JSON, without the line break.
///
/// Unknown fields have no name, so they are left out.
pub fn from_wire(signal: Signal, wire: &[u8], out: &mut Vec<u8>) {
    write_message(schema::request(signal), wire, out);
}
