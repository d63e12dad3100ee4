//! Divides an encoded request in two, for a receiver that finds it too large.
//!
//! Invariant: each span, log record or data point is in exactly one half, under copies of its envelopes.

use std::ops::Range;

use bytes::Bytes;

use crate::otlp::Signal;
use crate::otlp::wire::{Payload, Reader, put_field, put_message};

/// For each level of a request, the fields that lead to its items.
type Path = &'static [&'static [u32]];

fn path(signal: Signal) -> Path {
    match signal {
        Signal::Traces | Signal::Logs => &[&[1], &[2], &[2]],
        // A metric holds a gauge, a sum, one of two histograms or a summary, and that holds the points.
        Signal::Metrics => &[&[1], &[2], &[2], &[5, 7, 9, 10, 11], &[1]],
    }
}

/// The halves of `request` with the number of items in each, or `None` if it has fewer than two.
pub(in crate::exporter) fn halve(signal: Signal, request: &[u8]) -> Option<[(Bytes, usize); 2]> {
    let total = count(request, path(signal));
    (total > 1).then(|| {
        [0..total / 2, total / 2..total].map(|wanted| {
            let mut out = Vec::new();
            copy(request, path(signal), &wanted, &mut 0, &mut out);
            (out.into(), wanted.len())
        })
    })
}

fn count(message: &[u8], path: Path) -> usize {
    let Some((leading, deeper)) = path.split_first() else { return 1 };
    let within = |field| match field {
        (number, Payload::Bytes(child)) if leading.contains(&number) => count(child, deeper),
        _ => 0,
    };
    Reader::new(message).map(within).sum()
}

/// Copies `message` with only the `wanted` items; `seen` counts the items before it.
fn copy(message: &[u8], path: Path, wanted: &Range<usize>, seen: &mut usize, out: &mut Vec<u8>) {
    let Some((leading, deeper)) = path.split_first() else { return };
    for (number, payload) in Reader::new(message) {
        let child = match payload {
            Payload::Bytes(child) if leading.contains(&number) => child,
            _ => {
                put_field(out, number, payload);
                continue;
            }
        };
        let held = *seen..*seen + count(child, deeper);
        if wanted.start <= held.start && held.end <= wanted.end {
            put_field(out, number, payload);
        } else if wanted.start < held.end && held.start < wanted.end {
            put_message(out, number, |out| copy(child, deeper, wanted, seen, out));
        }
        *seen = held.end;
    }
}
