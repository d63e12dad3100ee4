//! Divides an encoded request in two, for a destination that refused it.
//!
//! Invariant: each span, log record or data point is in exactly one part, under copies of its envelopes.

use std::ops::Range;

use bytes::Bytes;

use crate::otlp::Signal;
use crate::otlp::schema::{self, FieldType, Message};
use crate::otlp::wire::{Payload, Reader, put_field, put_message};

/// Two requests, each with the number of items in it.
type Parts = [(Bytes, usize); 2];

/// For each level of a request, the fields that lead to its items.
type FieldPath = &'static [&'static [u32]];

fn path(signal: Signal) -> FieldPath {
    match signal {
        Signal::Traces | Signal::Logs => &[&[1], &[2], &[2]],
        // A metric holds a gauge, a sum, one of two histograms or a summary, and that holds the points.
        Signal::Metrics => &[&[1], &[2], &[2], &[5, 7, 9, 10, 11], &[1]],
    }
}

/// The items of `request` outside `range`, and those inside it. `None` unless there are both.
pub(in crate::exporter) fn separate(
    signal: Signal,
    request: &[u8],
    range: Range<usize>,
) -> Option<Parts> {
    let total = count(request, path(signal));
    let in_second: Vec<_> = (0..total).map(|index| range.contains(&index)).collect();
    divide(signal, request, &in_second)
}

/// Separates the spans or logs whose ids, including those of links, have the right lengths from the others.
/// `None` unless there are both.
pub(in crate::exporter) fn separate_malformed(signal: Signal, request: &[u8]) -> Option<Parts> {
    let mut is_malformed = Vec::new();
    if signal != Signal::Metrics {
        let item = schema::scope_entry(signal);
        visit(request, path(signal), &mut |bytes| is_malformed.push(has_malformed_id(item, bytes)));
    }
    divide(signal, request, &is_malformed)
}

fn has_malformed_id(message: &Message, bytes: &[u8]) -> bool {
    Reader::new(bytes).any(|(number, payload)| {
        let (Some(field), Payload::Bytes(bytes)) = (message.field(number), payload) else {
            return false;
        };
        match field.kind {
            FieldType::Id => {
                ![0, if field.name == "traceId" { 16 } else { 8 }].contains(&bytes.len())
            }
            FieldType::Nested(link) if field.name == "links" => has_malformed_id(link, bytes),
            _ => false,
        }
    })
}

/// `in_second` has a flag for each item.
fn divide(signal: Signal, request: &[u8], in_second: &[bool]) -> Option<Parts> {
    (in_second.contains(&false) && in_second.contains(&true)).then(|| {
        [false, true].map(|side| {
            let mut out = Vec::new();
            copy(request, path(signal), in_second, side, &mut out);
            (out.into(), in_second.iter().filter(|&&flag| flag == side).count())
        })
    })
}

fn visit(message: &[u8], path: FieldPath, take: &mut impl FnMut(&[u8])) {
    let Some((leading, deeper)) = path.split_first() else { return take(message) };
    for field in Reader::new(message) {
        match field {
            (number, Payload::Bytes(child)) if leading.contains(&number) => {
                visit(child, deeper, take)
            }
            _ => {}
        }
    }
}

fn count(message: &[u8], path: FieldPath) -> usize {
    let mut count = 0;
    visit(message, path, &mut |_| count += 1);
    count
}

/// Copies `message` with only those of its items whose flag is `side`.
fn copy(message: &[u8], path: FieldPath, mut flags: &[bool], side: bool, out: &mut Vec<u8>) {
    let Some((leading, deeper)) = path.split_first() else { return };
    for (number, payload) in Reader::new(message) {
        let child = match payload {
            Payload::Bytes(child) if leading.contains(&number) => child,
            _ => {
                put_field(out, number, payload);
                continue;
            }
        };
        let held;
        (held, flags) = flags.split_at(count(child, deeper));
        match (held.contains(&side), held.contains(&!side)) {
            (true, false) => put_field(out, number, payload),
            (true, true) => put_message(out, number, |out| copy(child, deeper, held, side, out)),
            (false, _) => {}
        }
    }
}

/// As [`separate`], for a text of whole lines.
pub(in crate::exporter) fn separate_lines(text: &[u8], range: Range<usize>) -> Option<Parts> {
    let mut parts = [(Vec::new(), 0), (Vec::new(), 0)];
    for (index, line) in text.split_inclusive(|&byte| byte == b'\n').enumerate() {
        let (lines, count) = &mut parts[usize::from(range.contains(&index))];
        lines.extend_from_slice(line);
        *count += 1;
    }
    let has_both = parts.iter().all(|(_, count)| *count > 0);
    has_both.then(|| parts.map(|(lines, count)| (lines.into(), count)))
}
