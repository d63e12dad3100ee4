//! Binary recordings: the Collector's length-prefixed records, and bare protobuf requests.
//!
//! Invariant: reading stops where the framing is lost, since nothing marks the next record.

use std::io::Read as _;

use super::{Input, MAX_RECORD_BYTES, Position, Record, RecordError, RecordLayout, read_up_to};
use crate::otlp::validate::check_message;
use crate::otlp::wire::{self, Reader};
use crate::otlp::{Signal, schema};

const TRUNCATED: &str = "the file ends in the middle of this record";

/// Reads what precedes a record's content. Returns those of the bytes read that are part
/// of the record, and how many more follow.
type ReadHeader = fn(&mut Input<'_>) -> Result<(Vec<u8>, u64), &'static str>;

/// Records that each start with their length.
pub(super) struct Framed<'a> {
    input: Option<Input<'a>>,
    read_header: ReadHeader,
    count: u64,
}

impl<'a> Framed<'a> {
    /// The Collector's layout: four big-endian bytes of length, then the content.
    pub(super) fn length_prefixed(input: Input<'a>) -> Self {
        let read_header: ReadHeader = |input| {
            let prefix = read_up_to(input, 4).try_into().map_err(|_| TRUNCATED)?;
            Ok((Vec::new(), u32::from_be_bytes(prefix).into()))
        };
        Self { input: Some(input), read_header, count: 0 }
    }

    /// One request, or several joined. Each resource is a request by itself, and so a record.
    pub(super) fn request(input: Input<'a>) -> Self {
        let read_header: ReadHeader = |input| {
            let mut header = read_up_to(input, 1);
            if header != b"\n" {
                return Err("not an OTLP protobuf request");
            }
            for byte in input.bytes().flatten().take(10) {
                header.push(byte);
                if byte < 0x80 {
                    break;
                }
            }
            let length = Reader::new(&header[1..]).varint().map_err(|_| TRUNCATED)?;
            Ok((header, length))
        };
        Self { input: Some(input), read_header, count: 0 }
    }

    fn read_record(&self, input: &mut Input<'_>) -> Result<Record, RecordError> {
        let position = self.current_position();
        let fail = |problem| RecordError::new(position, problem);
        let (start, length) = (self.read_header)(input).map_err(fail)?;
        if length > MAX_RECORD_BYTES as u64 {
            return Err(RecordError::too_large(position));
        }
        let mut bytes = vec![0; start.len() + length as usize];
        start.as_slice().chain(input).read_exact(&mut bytes).map_err(|_| fail(TRUNCATED))?;
        Ok(Record { position, bytes: bytes.into() })
    }
}

impl Iterator for Framed<'_> {
    type Item = Result<Record, RecordError>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut input = self.input.take()?;
        input.fill_buf().ok()?.first()?;
        self.count += 1;
        let record = self.read_record(&mut input);
        self.input = record.is_ok().then_some(input);
        Some(record)
    }
}

impl RecordLayout for Framed<'_> {
    fn current_position(&self) -> Position {
        Position::Record(self.count.max(1))
    }
}

/// Which signal a protobuf request holds.
///
/// The three signals have the same envelopes, so the first entry decides. Its wire types nearly
/// always fit only one of span, log record and metric.
pub(super) fn signal_of(request: &[u8]) -> Signal {
    use Signal::{Logs, Metrics, Traces};
    let scopes = wire::repeated(request, 1).flat_map(|resource| wire::repeated(resource, 2));
    let mut entries = scopes.flat_map(|scope| wire::repeated(scope, 2));
    let Some(entry) = entries.find(|entry| !entry.is_empty()) else { return Traces };
    let has_trace_id = wire::single(entry, 1).len() == 16;
    let likeliest_first =
        if has_trace_id { [Traces, Metrics, Logs] } else { [Logs, Metrics, Traces] };
    let fits = likeliest_first.into_iter().filter_map(|signal| {
        Some((signal, check_message(schema::scope_entry(signal), entry).ok()?.bad_strings))
    });
    fits.min_by_key(|&(_, bad_strings)| bad_strings).map_or(Traces, |(signal, _)| signal)
}
