//! The spans, log records or metrics of a request, seen alike: every signal nests them the same way.

use super::span::time_field;
use super::wire::{self, Payload, Reader, put_field, put_message};
use super::{LogRecord, Request, Signal, Span};
use crate::util::clock::Time;

/// The fields of `Metric` that hold its points: a gauge, a sum, two histograms and a summary.
const METRIC_DATA: [u32; 5] = [5, 7, 9, 10, 11];

/// A span, a log record or a metric, as encoded, with what it was sent under.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    /// The `Resource` message.
    pub resource: &'a [u8],
    /// The `InstrumentationScope` message.
    pub scope: &'a [u8],
    pub item: &'a [u8],
}

impl<'a> Entry<'a> {
    pub(crate) fn of(span: &'a Span) -> Self {
        let origin = span.origin();
        Self {
            resource: wire::single(origin.resource_fields(), 1),
            scope: wire::single(origin.scope_fields(), 1),
            item: span.bytes(),
        }
    }

    /// Whether the item, or for a metric its first point, says when it happened.
    pub(crate) fn has_time(self, signal: Signal) -> bool {
        let time = match signal {
            Signal::Traces => time_field(self.item, 7),
            Signal::Logs => LogRecord(self.item).time(),
            Signal::Metrics => {
                let data = METRIC_DATA.iter().flat_map(|&kind| wire::repeated(self.item, kind));
                let mut points = data.flat_map(|data| wire::repeated(data, 1));
                time_field(points.next().unwrap_or_default(), 3)
            }
        };
        time != Time(0)
    }
}

impl Request {
    /// Its entries, in the order sent.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        wire::repeated(self.body(), 1).flat_map(|of_resource| {
            let resource = wire::single(of_resource, 1);
            wire::repeated(of_resource, 2).flat_map(move |of_scope| {
                let scope = wire::single(of_scope, 1);
                wire::repeated(of_scope, 2).map(move |item| Entry { resource, scope, item })
            })
        })
    }

    /// A copy that lacks the entries that are out, or `None` if none is.
    pub(crate) fn without(&self, is_out: impl FnMut(Entry<'_>) -> bool) -> Option<Self> {
        let verdicts: Vec<bool> = self.entries().map(is_out).collect();
        if !verdicts.contains(&true) {
            return None;
        }
        let mut body = Vec::new();
        copy_kept(self.body(), &[1, 2, 2], &mut verdicts.into_iter(), &mut body);
        Self::decode(self.signal(), body.into()).ok()
    }
}

/// Copies `message` without the entries, at the end of `path`, that are out. Says whether any is left.
fn copy_kept(
    message: &[u8],
    path: &[u32],
    are_out: &mut impl Iterator<Item = bool>,
    out: &mut Vec<u8>,
) -> bool {
    let Some((&leading, deeper)) = path.split_first() else {
        out.extend_from_slice(message);
        return are_out.next() != Some(true);
    };
    let mut has_any = false;
    for (number, payload) in Reader::new(message) {
        match payload {
            Payload::Bytes(child) if number == leading => {
                let before = out.len();
                if put_message(out, number, |out| copy_kept(child, deeper, are_out, out)) {
                    has_any = true;
                } else {
                    out.truncate(before);
                }
            }
            _ => put_field(out, number, payload),
        }
    }
    has_any
}
