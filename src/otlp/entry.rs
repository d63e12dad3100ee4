//! The spans, log records or metrics of a request, in one view. Every signal nests them the same way.

use super::span::time_field;
use super::wire::{self, Payload, Reader, put_field, put_message};
use super::{LogRecord, Request, Signal, Span};
use crate::util::clock::Time;

/// The fields of `Metric` that hold its points: a gauge, a sum, two histograms and a summary.
const METRIC_DATA: [u32; 5] = [5, 7, 9, 10, 11];

/// A span, a log record or a metric, as encoded, with its resource and scope.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RequestEntry<'a> {
    /// The `Resource` message.
    pub resource: &'a [u8],
    /// The `InstrumentationScope` message.
    pub scope: &'a [u8],
    pub item: &'a [u8],
}

impl<'a> RequestEntry<'a> {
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
    pub(crate) fn entries(&self) -> impl Iterator<Item = RequestEntry<'_>> {
        wire::repeated(self.body(), 1).flat_map(|of_resource| {
            let resource = wire::single(of_resource, 1);
            wire::repeated(of_resource, 2).flat_map(move |of_scope| {
                let scope = wire::single(of_scope, 1);
                wire::repeated(of_scope, 2).map(move |item| RequestEntry { resource, scope, item })
            })
        })
    }

    /// A copy without the entries that `should_drop` picks, or `None` if it picks none.
    pub(crate) fn without(
        &self,
        should_drop: impl FnMut(RequestEntry<'_>) -> bool,
    ) -> Option<Self> {
        let drops: Vec<bool> = self.entries().map(should_drop).collect();
        if !drops.contains(&true) {
            return None;
        }
        let mut body = Vec::new();
        copy_kept(self.body(), &[1, 2, 2], &mut drops.into_iter(), &mut body);
        Self::decode(self.signal(), body.into()).ok()
    }
}

/// Copies `message`, except the entries for which `drops` yields true. Returns whether any entry is left.
///
/// `path` is the field numbers that lead from `message` to its entries.
fn copy_kept(
    message: &[u8],
    path: &[u32],
    drops: &mut impl Iterator<Item = bool>,
    out: &mut Vec<u8>,
) -> bool {
    let Some((&leading, deeper)) = path.split_first() else {
        out.extend_from_slice(message);
        return drops.next() != Some(true);
    };
    let mut has_any = false;
    for (number, payload) in Reader::new(message) {
        match payload {
            Payload::Bytes(child) if number == leading => {
                let before = out.len();
                if put_message(out, number, |out| copy_kept(child, deeper, drops, out)) {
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
