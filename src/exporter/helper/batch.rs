//! Divides shipments into parts, and groups the parts into batches of bounded size.
//!
//! Invariant: a case is one part, so it is never divided here.

use std::collections::VecDeque;
use std::ops::Range;

use super::content::Content;
use crate::delivery::ShipmentHandle;
use crate::model::score::Evaluation;
use crate::model::shipment::ScoredCase;
use crate::otlp::{Request, Signal, Span};
use crate::util::clock::Time;

/// A case, a run of unscored spans of one trace, or a request that is passed through.
struct ShipmentPart {
    shipment: ShipmentHandle,
    index: PartIndex,
    /// An estimate of its encoded size that errs high.
    bytes: usize,
    items: usize,
}

/// Where a part is in its shipment.
enum PartIndex {
    Case(usize),
    Unscored(Range<usize>),
    Passthrough(usize),
}

impl ShipmentPart {
    fn case(&self) -> Option<&ScoredCase> {
        let PartIndex::Case(index) = self.index else { return None };
        Some(&self.shipment.cases[index])
    }
}

/// The shipment and the time of a batch's oldest part.
#[derive(Clone, Copy, Default)]
pub(super) struct BatchAge {
    pub shipment: u64,
    pub queued_at: Time,
}

/// The parts that go in one request, oldest first.
pub(super) struct Batch(Vec<ShipmentPart>);

impl Batch {
    pub(super) fn cases(&self) -> impl Iterator<Item = &ScoredCase> {
        self.0.iter().filter_map(ShipmentPart::case)
    }

    pub(super) fn unscored(&self) -> impl Iterator<Item = &Span> {
        self.0.iter().flat_map(|part| match &part.index {
            PartIndex::Unscored(range) => &part.shipment.unscored[range.clone()],
            _ => &[],
        })
    }

    pub(super) fn passthrough(&self) -> impl Iterator<Item = &Request> {
        self.0.iter().filter_map(|part| match part.index {
            PartIndex::Passthrough(index) => Some(&part.shipment.passthrough[index]),
            _ => None,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|part| part.bytes).sum()
    }

    pub(super) fn items(&self) -> usize {
        self.0.iter().map(|part| part.items).sum()
    }

    pub(super) fn age(&self) -> BatchAge {
        self.0.first().map_or_else(BatchAge::default, |part| BatchAge {
            shipment: part.shipment.number(),
            queued_at: part.shipment.queued_at(),
        })
    }

    pub(super) fn newest_shipment(&self) -> u64 {
        self.0.last().map_or(0, |part| part.shipment.number())
    }

    pub(super) fn has_several_parts(&self) -> bool {
        self.0.len() > 1
    }

    /// Removes the newer half of the parts, and returns it.
    pub(super) fn split_off_half(&mut self) -> Self {
        Self(self.0.split_off(self.0.len() / 2))
    }

    /// Says that every item was delivered, set aside, or dropped and counted.
    pub(super) fn ack(self) {
        self.0.into_iter().for_each(|part| part.shipment.ack());
    }
}

/// The parts of one lane that wait for a batch.
pub(super) struct Batcher {
    content: Content,
    parts: VecDeque<ShipmentPart>,
    /// Spans with a malformed id. A Collector refuses a whole request for one, so they are sent separately.
    malformed: VecDeque<ShipmentPart>,
    bytes: usize,
}

impl Batcher {
    pub(super) fn new(content: Content) -> Self {
        Self { content, parts: VecDeque::new(), malformed: VecDeque::new(), bytes: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.malformed.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds the parts of `shipment` that this lane carries.
    pub(super) fn add(&mut self, shipment: ShipmentHandle) {
        let mut push = |index, bytes, items, is_malformed| {
            let queue = if is_malformed { &mut self.malformed } else { &mut self.parts };
            queue.push_back(ShipmentPart { shipment: shipment.share(), index, bytes, items });
            self.bytes += bytes;
        };
        let carries_spans = matches!(self.content, Content::Traffic(Signal::Traces));
        if carries_spans {
            let key = |span: &Span| (span.trace_id(), span.has_malformed_id());
            let mut start = 0;
            for run in shipment.unscored.chunk_by(|a, b| key(a) == key(b)) {
                let index = PartIndex::Unscored(start..start + run.len());
                push(index, spans_size(run), run.len(), run[0].has_malformed_id());
                start += run.len();
            }
        } else if let Content::Traffic(signal) = self.content {
            for (index, request) in shipment.passthrough.iter().enumerate() {
                if request.signal() == signal {
                    push(
                        PartIndex::Passthrough(index),
                        request.body().len(),
                        request.items(),
                        false,
                    );
                }
            }
        }
        for (index, case) in shipment.cases.iter().enumerate() {
            let items = self.content.items_in(case);
            if items > 0 {
                let spans = if carries_spans { spans_size(case.trace.spans()) } else { 0 };
                let scores: usize = case.evaluations.iter().map(score_size).sum();
                let envelopes = if carries_spans { 0 } else { items * SCORE_RECORD };
                push(PartIndex::Case(index), spans + scores + envelopes, items, false);
            }
        }
        // Each part has its own handle, so the shipment is acked when the last part is.
        shipment.ack();
    }

    /// Takes the oldest parts that fit in `limit` bytes, and at least one.
    pub(super) fn take(&mut self, limit: usize) -> Batch {
        let queue = if self.malformed.is_empty() { &mut self.parts } else { &mut self.malformed };
        let mut bytes = 0;
        let fitting = queue.iter().take_while(|part| {
            bytes += part.bytes;
            bytes <= limit
        });
        let count = fitting.count().max(1).min(queue.len());
        let batch = Batch(queue.drain(..count).collect());
        self.bytes -= batch.bytes();
        batch
    }
}

/// The ids, times and keys around a score that is a record of its own.
const SCORE_RECORD: usize = 250;

fn spans_size(spans: &[Span]) -> usize {
    const FRAMING: usize = 5;
    let envelope = spans.first().map_or(0, |span| {
        span.origin().resource_fields().len() + span.origin().scope_fields().len()
    });
    envelope + spans.iter().map(|span| span.bytes().len() + FRAMING).sum::<usize>()
}

fn score_size(evaluation: &Evaluation) -> usize {
    const ATTRIBUTES: usize = 80;
    ATTRIBUTES + 3 * evaluation.spec.name.len() + evaluation.explanation().map_or(0, str::len)
}
