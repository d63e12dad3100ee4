//! Cuts parcels into units, and gathers units into batches of bounded size.
//!
//! Invariant: a case is one unit, so it is never divided here.
//! Invariant: a parcel is settled only if every one of its units was.

use std::collections::VecDeque;
use std::num::NonZeroU8;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::lane::Content;
use crate::config::{Duration, Located};
use crate::delivery::ShipmentHandle;
use crate::model::score::Evaluation;
use crate::model::shipment::ScoredCase;
use crate::otlp::{Request, Signal, Span};

/// Under the 4 MiB that a gRPC server takes by default.
const MAX_SIZE: usize = 4_000_000;
const MIN_SIZE: usize = 250_000;

/// How requests are made up and how many are sent at once.
#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(in crate::exporter) struct SendingQueue {
    /// Most requests in flight for each signal. With 1 they arrive in order.
    pub num_consumers: NonZeroU8,
    /// The size of requests.
    pub batch: Batching,
    /// Must be true: spans wait for their trace, so a sender cannot be given the destination's answer.
    #[serde(skip_serializing)]
    enabled: Option<bool>,
    /// Not used, and a warning says so: `storage.max_size_mib` and `limits.memory_mib` bound the queue.
    #[serde(skip_serializing, deserialize_with = "unused_size")]
    queue_size: Option<u64>,
}

/// Nearly every Collector config has one, and a count of requests would only cut short what the journal can bridge.
fn unused_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let Located { value, location } = Located::deserialize(deserializer)?;
    tracing::warn!("{location} is not used: `storage.max_size_mib` bounds the queue, in bytes");
    Ok(value)
}

impl Default for SendingQueue {
    fn default() -> Self {
        let num_consumers = const { NonZeroU8::new(10).unwrap() };
        Self { num_consumers, batch: Batching::default(), enabled: None, queue_size: None }
    }
}

impl SendingQueue {
    pub(in crate::exporter) fn check(&self) -> Result<(), String> {
        if self.enabled == Some(false) {
            return Err(
                "`sending_queue` cannot be turned off, because spans wait for their trace; \
                        remove `enabled: false`, and for requests in order set `num_consumers: 1`"
                    .into(),
            );
        }
        self.batch.check()
    }

    pub(in crate::exporter) fn in_order() -> Self {
        Self { num_consumers: NonZeroU8::MIN, ..Self::default() }
    }

    /// This, for a receiver that takes no request of more than `bytes`.
    pub(in crate::exporter) fn within(mut self, bytes: usize) -> Self {
        self.batch.max_size = Some(self.batch.max_size().min(bytes));
        self
    }
}

/// The size of requests, in bytes before compression.
#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(in crate::exporter) struct Batching {
    /// Longest wait for a request to reach `min_size`.
    pub flush_timeout: Duration,
    /// A request of this size goes at once. By default 250000.
    min_size: Option<usize>,
    /// A request is larger only if a single span or record is. By default 4000000; 0 is no limit.
    max_size: Option<usize>,
    /// Must be `bytes` if a size is given, because the Collector would count items otherwise.
    sizer: Option<Sizer>,
}

#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Sizer {
    Bytes,
}

impl Default for Batching {
    fn default() -> Self {
        let flush_timeout = Duration(std::time::Duration::from_millis(10));
        Self { flush_timeout, min_size: None, max_size: None, sizer: None }
    }
}

impl Batching {
    fn check(&self) -> Result<(), String> {
        if self.sizer.is_none() && self.min_size.or(self.max_size).is_some() {
            return Err("batches are measured in bytes; give the sizes in bytes and add \
                        `sizer: bytes` to `sending_queue.batch`"
                .into());
        }
        Ok(())
    }

    pub(in crate::exporter) fn max_size(&self) -> usize {
        match self.max_size {
            Some(0) => usize::MAX,
            size => size.unwrap_or(MAX_SIZE),
        }
    }

    pub(in crate::exporter) fn min_size(&self) -> usize {
        self.min_size.unwrap_or(MIN_SIZE).min(self.max_size())
    }
}

/// A parcel that its units share.
struct Receipt {
    parcel: ShipmentHandle,
    unsettled: AtomicUsize,
}

enum Part {
    Case(usize),
    Unscored(Range<usize>),
    Request(usize),
}

/// The smallest part of a parcel that travels by itself, unless it is too large.
pub(in crate::exporter) struct Unit {
    receipt: Arc<Receipt>,
    part: Part,
    /// An estimate of its encoded size that errs high.
    bytes: usize,
    items: usize,
}

impl Unit {
    /// The number of the shipment that it is part of.
    pub(in crate::exporter) fn shipment(&self) -> u64 {
        self.receipt.parcel.number()
    }

    pub(in crate::exporter) fn case(&self) -> Option<&ScoredCase> {
        let Part::Case(index) = self.part else { return None };
        Some(&self.receipt.parcel.cases[index])
    }

    pub(in crate::exporter) fn unscored(&self) -> &[Span] {
        let Part::Unscored(range) = &self.part else { return &[] };
        &self.receipt.parcel.unscored[range.clone()]
    }

    pub(in crate::exporter) fn request(&self) -> Option<&Request> {
        let Part::Request(index) = self.part else { return None };
        Some(&self.receipt.parcel.passthrough[index])
    }

    fn settle(self) {
        // Relaxed is enough: the `Arc` orders this before whoever is left with the receipt.
        self.receipt.unsettled.fetch_sub(1, Ordering::Relaxed);
        if let Some(Receipt { parcel, unsettled }) = Arc::into_inner(self.receipt)
            && unsettled.into_inner() == 0
        {
            parcel.ack();
        }
    }
}

/// The units of one request.
pub(in crate::exporter) struct Batch(pub Vec<Unit>);

impl Batch {
    pub(in crate::exporter) fn bytes(&self) -> usize {
        self.0.iter().map(|unit| unit.bytes).sum()
    }

    pub(in crate::exporter) fn items(&self) -> usize {
        self.0.iter().map(|unit| unit.items).sum()
    }

    /// Says that all of it was delivered, or refused for good and counted.
    pub(in crate::exporter) fn settle(self) {
        self.0.into_iter().for_each(Unit::settle);
    }
}

/// Units that wait for a batch.
#[derive(Default)]
pub(in crate::exporter) struct Batcher {
    units: VecDeque<Unit>,
    /// Spans with a malformed id. A Collector refuses a whole request for one, so they travel apart.
    suspects: VecDeque<Unit>,
    bytes: usize,
}

impl Batcher {
    pub(in crate::exporter) fn is_empty(&self) -> bool {
        self.units.is_empty() && self.suspects.is_empty()
    }

    pub(in crate::exporter) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds what `parcel` holds of `content`.
    pub(in crate::exporter) fn add(&mut self, parcel: ShipmentHandle, content: &Content) {
        let receipt = Arc::new(Receipt { parcel, unsettled: AtomicUsize::new(0) });
        let mut count = 0;
        let mut push = |part, bytes, items, is_suspect| {
            let queue = if is_suspect { &mut self.suspects } else { &mut self.units };
            queue.push_back(Unit { receipt: Arc::clone(&receipt), part, bytes, items });
            self.bytes += bytes;
            count += 1;
        };
        let parcel = &receipt.parcel;
        let carries_spans = matches!(content, Content::Traffic(Signal::Traces));
        if carries_spans {
            let key = |span: &Span| (span.trace_id(), span.has_malformed_id());
            let mut start = 0;
            for run in parcel.unscored.chunk_by(|a, b| key(a) == key(b)) {
                let part = Part::Unscored(start..start + run.len());
                push(part, spans_size(run), run.len(), run[0].has_malformed_id());
                start += run.len();
            }
        } else if let Content::Traffic(signal) = *content {
            for (index, request) in parcel.passthrough.iter().enumerate() {
                if request.signal() == signal {
                    push(Part::Request(index), request.body().len(), request.items(), false);
                }
            }
        }
        for (index, case) in parcel.cases.iter().enumerate() {
            let items = content.items_in(case);
            if items > 0 {
                let spans = if carries_spans { spans_size(case.trace.spans()) } else { 0 };
                let scores: usize = case.evaluations.iter().map(score_size).sum();
                let envelopes = if carries_spans { 0 } else { items * SCORE_RECORD };
                push(Part::Case(index), spans + scores + envelopes, items, false);
            }
        }
        receipt.unsettled.store(count, Ordering::Relaxed);
        if let Some(nothing_to_send) = Arc::into_inner(receipt) {
            nothing_to_send.parcel.ack();
        }
    }

    /// Takes the oldest units that fit in `limit` bytes, and at least one.
    pub(in crate::exporter) fn cut(&mut self, limit: usize) -> Batch {
        let queue = if self.suspects.is_empty() { &mut self.units } else { &mut self.suspects };
        let mut bytes = 0;
        let fitting = queue.iter().take_while(|unit| {
            bytes += unit.bytes;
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
