//! Encodes a batch and sends it, with retries. A request that is refused is split if that can help.
//!
//! Invariant: a batch is acked only after each of its items was counted as exported or dropped.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::batch::{Batch, BatchAge};
use super::content::Content;
use super::counters::{DropReason, LaneMetrics};
use super::lane::Lane;
use super::ordering::LaneOrdering;
use crate::delivery::OutboxMonitor;
use crate::exporter::encode::{self, SpanEncoder};
use crate::net::retry::{Failure, Fault};
use crate::otlp::compression::Compression;
use crate::otlp::response::Encoding;
use crate::otlp::{Signal, json};
use crate::redact::Redaction;
use crate::util::clock::Time;
use crate::util::memory::Memory;
use crate::util::panic::contain;

/// A refusal for size does not shrink later batches below this.
const MIN_BATCH_LIMIT: usize = 32 << 10;

/// Sends the batches of one lane, several at a time.
pub(super) struct BatchSender {
    pub lane: Lane,
    pub redaction: Redaction,
    pub metrics: Arc<LaneMetrics>,
    pub ordering: LaneOrdering,
    pub outbox: OutboxMonitor,
    /// Whether a person waits for the export to end, so that retries must end too.
    pub is_backfill: bool,
    pub memory: Memory,
    /// It is lowered when the destination finds a request too large.
    pub max_batch_bytes: AtomicUsize,
    pub span_encoder: Mutex<SpanEncoder>,
}

impl BatchSender {
    pub(super) fn max_batch_bytes(&self) -> usize {
        self.max_batch_bytes.load(Relaxed)
    }

    /// Sends and acks `batch`. If it is refused, it is split between its parts where that can help.
    pub(super) async fn deliver(&self, batch: Batch) {
        self.ordering.spans_sent(&batch).await;
        let (age, mut batches) = (batch.age(), vec![batch]);
        'batches: while let Some(mut batch) = batches.pop() {
            let mut reserved = self.memory.charge(batch.bytes());
            for delay in reserved.delays() {
                sleep(delay).await;
            }
            let Some(mut requests) = contain(|| self.encode(&batch)) else {
                // The encoder's caches may be half written.
                *self.span_encoder.lock() = SpanEncoder::default();
                if batch.has_several_parts() {
                    let second_half = batch.split_off_half();
                    batches.extend([second_half, batch]);
                } else {
                    self.metrics.dropped(
                        batch.items(),
                        DropReason::InternalError,
                        "encoding panicked",
                    );
                    batch.ack();
                }
                continue;
            };
            requests.reverse();
            while let Some((body, items)) = requests.pop() {
                reserved.resize(requests.iter().map(|(body, _)| body.len()).sum());
                let Err(failure) = self.send(&body, items, age).await else { continue };
                // Logs and metrics are not inspected, so one bad request may have spoilt the batch.
                let may_help = is_too_large(&failure) || batch.passthrough().next().is_some();
                if may_help && batch.has_several_parts() {
                    let second_half = batch.split_off_half();
                    batches.extend([second_half, batch]);
                    continue 'batches;
                }
                self.salvage(body, items, age, failure).await;
            }
            batch.ack();
        }
    }

    /// Splits a refused request until the destination accepts the pieces, and counts the rest as dropped.
    async fn salvage(&self, body: Bytes, items: usize, age: BatchAge, failure: Failure) {
        let mut pieces = self.divide(body, items, &failure);
        while let Some((body, items)) = pieces.pop() {
            if let Err(failure) = self.send(&body, items, age).await {
                pieces.extend(self.divide(body, items, &failure));
            }
        }
    }

    /// The pieces of a refused request, last first. If splitting cannot help, it is counted as dropped.
    fn divide(&self, body: Bytes, items: usize, failure: &Failure) -> Vec<(Bytes, usize)> {
        let signal = self.lane.content.signal();
        let (parts, reason) = if !is_too_large(failure) {
            (signal.and_then(|it| encode::separate_malformed(it, &body)), DropReason::Refused)
        } else if let Content::Records(_) = self.lane.content {
            (encode::halve_lines(&body), DropReason::TooLarge)
        } else {
            (signal.and_then(|it| encode::halve(it, &body)), DropReason::TooLarge)
        };
        if parts.is_none() {
            self.metrics.dropped(items, reason, &failure.message);
        }
        parts.into_iter().flatten().rev().collect()
    }

    /// Sends one request, unless it is dropped to free journal space. `Ok` means that its items
    /// were counted. An error is never transient.
    async fn send(&self, body: &Bytes, items: usize, age: BatchAge) -> Result<(), Failure> {
        tokio::select! {
            biased;
            () = self.ordering.space_needed(age) => {
                let cause = "they waited until the journal was nearly full (storage.max_size_mib)";
                self.metrics.dropped(items, DropReason::NoRoom, cause);
                Ok(())
            }
            sent = self.send_and_retry(body, items) => sent,
        }
    }

    async fn send_and_retry(&self, body: &Bytes, items: usize) -> Result<(), Failure> {
        let Lane { content, queue, .. } = &self.lane;
        let is_divisible = items > 1;
        let limit = match content {
            Content::Text(_) => usize::MAX,
            _ if is_divisible => queue.batch.max_size(),
            _ => usize::MAX,
        };
        let packed = self.pack(body.clone(), limit).await?;
        let copies = if packed.as_ptr() == body.as_ptr() { 0 } else { packed.len() };
        let _charge = self.memory.charge(body.len() + copies);
        let (mut retries, began) = (0_u32, Time::now());
        loop {
            let failure = match self.lane.sink.send(packed.clone()).await {
                Ok(response) => {
                    self.metrics.answered(items, &response);
                    self.outbox.note_delivery();
                    return Ok(());
                }
                Err(failure) => failure,
            };
            if !failure.fault.is_transient() {
                if is_too_large(&failure) && is_divisible {
                    let limit = (body.len() / 4 * 3).max(MIN_BATCH_LIMIT);
                    self.max_batch_bytes.fetch_min(limit, Relaxed);
                }
                return Err(failure);
            }
            let elapsed = Time::now() - began;
            let wait = self.lane.retry.delay(&failure, retries, elapsed, fastrand::f64());
            let Some(wait) = wait.filter(|_| elapsed < self.retry_timeout()) else {
                self.metrics.dropped(items, DropReason::RetriesExhausted, &failure.message);
                return Ok(());
            };
            self.metrics.retrying(wait, &failure.message);
            sleep(wait).await;
            retries = retries.saturating_add(1);
        }
    }

    /// How long a request may go on failing if `retry_on_failure` sets no limit.
    fn retry_timeout(&self) -> Duration {
        if !self.is_backfill || self.lane.retry.expires() {
            return Duration::MAX;
        }
        // A destination that has accepted something is more likely to be busy than absent.
        Duration::from_secs(if self.metrics.exported() == 0 { 20 } else { 300 })
    }

    /// The requests for `batch`, each with its number of items. Only an oversized case makes several.
    fn encode(&self, batch: &Batch) -> Vec<(Bytes, usize)> {
        let (cases, mut out) = (batch.cases(), Vec::new());
        match &self.lane.content {
            Content::Traffic(Signal::Traces) => {
                let limit =
                    if batch.has_several_parts() { usize::MAX } else { self.max_batch_bytes() };
                return self.span_encoder.lock().encode(batch.unscored(), cases, limit);
            }
            Content::Traffic(_) => return vec![(encode::join(batch.passthrough()), batch.items())],
            Content::ScoreEvents { .. } => out = encode::score_events(cases),
            Content::Text(write) => {
                cases.for_each(|case| write(&self.redaction.case(case), &mut out));
            }
            Content::Records(records) => {
                cases.for_each(|case| records.write(case, &self.redaction, &mut out));
            }
        }
        vec![(out.into(), batch.items())]
    }

    /// Redacts `body`, puts it in the lane's encoding and compresses it, unless it comes to more than `limit` bytes.
    async fn pack(&self, mut body: Bytes, limit: usize) -> Result<Bytes, Failure> {
        let Lane { encoding, compression, .. } = self.lane;
        let signal = self.lane.content.signal();
        let within_limit = move |body: Bytes| {
            (body.len() <= limit)
                .then_some(body)
                .ok_or_else(|| Fault::Unsupported.because("too large"))
        };
        if (encoding, compression) == (Encoding::Proto, Compression::None)
            && self.redaction.is_off()
        {
            return within_limit(body);
        }
        let redaction = self.redaction.clone();
        // This takes milliseconds, so it must not block the threads that serve receivers.
        let packing = tokio::task::spawn_blocking(move || {
            if let Some(Cow::Owned(redacted)) =
                signal.map(|signal| redaction.request(signal, &body))
            {
                body = redacted.into();
            }
            if let (Encoding::Json, Some(signal)) = (encoding, signal) {
                let mut text = Vec::with_capacity(2 * body.len());
                json::from_wire(signal, &body, &mut text);
                body = text.into();
            }
            let body = within_limit(body)?;
            match compression
                .compress(&body)
                .map_err(|error| Fault::Rejected.because(error.to_string()))?
            {
                Cow::Owned(compressed) => Ok(compressed.into()),
                Cow::Borrowed(_) => Ok(body.clone()),
            }
        });
        match packing.await {
            Ok(packed) => packed,
            // The runtime is stopping. That is not a refusal, so nothing may be acked.
            Err(error) if error.is_cancelled() => std::future::pending().await,
            Err(error) => Err(Fault::Rejected.because(error.to_string())),
        }
    }
}

fn is_too_large(failure: &Failure) -> bool {
    failure.fault == Fault::Unsupported
}
