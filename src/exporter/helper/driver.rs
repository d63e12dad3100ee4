//! Drives one lane: takes parcels, batches, encodes, sends, retries, splits and settles.
//!
//! Invariant: a parcel is taken only when there is room to send, so a backlog stays in the outbox.
//! Invariant: a batch is settled only after each of its items was counted as exported or dropped.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use super::backoff::Backoff;
use super::batch::{Batch, Batcher, Unit};
use super::counters::{DropReason, LaneMetrics};
use super::lane::{Content, Failure, Lane, Remedy};
use super::ordering::{Age, Precedence};
use crate::delivery::{Outbox, Progress};
use crate::exporter::backfill;
use crate::exporter::encode::{self, SpanEncoder};
use crate::otlp::compression::Compression;
use crate::otlp::response::Encoding;
use crate::otlp::{Signal, json};
use crate::redact::Redaction;
use crate::util::memory::Memory;

/// Refusals for size do not shrink later batches below this.
const SMALLEST_LIMIT: usize = 32 << 10;

/// A lane, and all else that its driver works with.
pub(in crate::exporter) struct Assignment {
    pub lane: Lane,
    pub redaction: Redaction,
    pub outbox: Outbox,
    pub tally: Arc<LaneMetrics>,
    pub precedence: Precedence,
    /// Whether somebody waits for the end, so that retries may not go on for ever.
    pub is_backfill: bool,
}

impl Assignment {
    /// For a lane that minds no other.
    pub(in crate::exporter) fn new(
        lane: Lane,
        redaction: Redaction,
        outbox: Outbox,
        tally: Arc<LaneMetrics>,
    ) -> Self {
        Self { lane, redaction, outbox, tally, precedence: <_>::default(), is_backfill: false }
    }
}

/// Runs until the outbox ends and everything from it is settled.
pub(in crate::exporter) async fn run(assignment: Assignment, memory: Memory) {
    let Assignment { lane, redaction, mut outbox, tally, precedence, is_backfill } = assignment;
    let (content, queue) = (&lane.content.clone(), lane.queue);
    let plan = *memory.plan();
    let room = Arc::new(Semaphore::new(plan.lane_in_flight));
    let limit = AtomicUsize::new(queue.batch.max_size());
    let courier = Arc::new(Courier {
        lane,
        redaction,
        tally,
        precedence,
        progress: outbox.progress(),
        is_backfill,
        memory,
        limit,
        spans: Mutex::default(),
    });
    let (mut batcher, mut sending) = (Batcher::default(), JoinSet::new());
    loop {
        while sending.try_join_next().is_some() {}
        if sending.len() >= queue.num_consumers.get().into() {
            sending.join_next().await;
        }
        if batcher.is_empty() {
            let Some(parcel) = outbox.next().await else { break };
            batcher.add(parcel, content);
        }
        let deadline = Instant::now() + queue.batch.flush_timeout.0;
        while batcher.bytes() < queue.batch.min_size().min(courier.limit.load(Relaxed))
            && let Ok(Some(parcel)) = timeout_at(deadline, outbox.next()).await
        {
            batcher.add(parcel, content);
        }
        if batcher.is_empty() {
            continue;
        }
        let batch = batcher.cut(courier.limit.load(Relaxed));
        let share = batch.bytes().min(plan.request_in_flight) as u32;
        let Ok(place) = Arc::clone(&room).acquire_many_owned(share).await else { break };
        let courier = Arc::clone(&courier);
        sending.spawn(async move {
            courier.deliver(batch).await;
            drop(place);
        });
    }
    while sending.join_next().await.is_some() {}
}

struct Courier {
    lane: Lane,
    redaction: Redaction,
    tally: Arc<LaneMetrics>,
    precedence: Precedence,
    progress: Progress,
    is_backfill: bool,
    memory: Memory,
    /// The size of batches, lowered when the receiver finds one too large.
    limit: AtomicUsize,
    spans: Mutex<SpanEncoder>,
}

impl Courier {
    /// Sends `batch`, dividing it between units where that can help.
    async fn deliver(&self, batch: Batch) {
        self.precedence.follow_spans(&batch).await;
        let (age, mut batches) = (Age::of(&batch), vec![batch]);
        'batches: while let Some(mut batch) = batches.pop() {
            let mut reserved = self.memory.charge(batch.bytes());
            for pause in reserved.pauses() {
                sleep(pause).await;
            }
            let mut requests = self.encode(&batch);
            requests.reverse();
            while let Some((body, items)) = requests.pop() {
                reserved.resize(requests.iter().map(|(body, _)| body.len()).sum());
                let Err(failure) = self.send(&body, items, age).await else { continue };
                // Logs and metrics are not inspected, so one sender's bad request may have cost the others'.
                let may_help = failure.remedy == Remedy::Split || batch.0[0].request().is_some();
                if may_help && batch.0.len() > 1 {
                    let second_half = Batch(batch.0.split_off(batch.0.len() / 2));
                    batches.extend([second_half, batch]);
                    continue 'batches;
                }
                self.salvage(body, items, age, failure).await;
            }
            batch.settle();
        }
    }

    /// Sends what can be saved of a request that was refused, and counts the rest.
    async fn salvage(&self, body: Bytes, items: usize, age: Age, failure: Failure) {
        let mut pieces = self.divide(body, items, &failure);
        while let Some((body, items)) = pieces.pop() {
            if let Err(failure) = self.send(&body, items, age).await {
                pieces.extend(self.divide(body, items, &failure));
            }
        }
    }

    /// The parts of a refused request, last first. If dividing cannot help, it is counted and there are none.
    fn divide(&self, body: Bytes, items: usize, failure: &Failure) -> Vec<(Bytes, usize)> {
        let signal = self.lane.content.signal();
        let (parts, reason) = match failure.remedy {
            Remedy::Split if matches!(self.lane.content, Content::Records(_)) => {
                (encode::halve_lines(&body), DropReason::TooLarge)
            }
            Remedy::Split => (signal.and_then(|it| encode::halve(it, &body)), DropReason::TooLarge),
            _ => (signal.and_then(|it| encode::separate_malformed(it, &body)), DropReason::Refused),
        };
        if parts.is_none() {
            self.tally.dropped(items, reason, &failure.cause);
        }
        parts.into_iter().flatten().rev().collect()
    }

    /// Sends one request, unless it has to give way. `Ok` means that its items are counted; an error is never `Retry`.
    async fn send(&self, body: &Bytes, items: usize, age: Age) -> Result<(), Failure> {
        tokio::select! {
            biased;
            () = self.precedence.is_in_the_way(age) => {
                let cause = "they waited until the journal was nearly full (storage.max_size_mib)";
                self.tally.dropped(items, DropReason::NoRoom, cause);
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
        let (mut backoff, began) = (Backoff::new(self.lane.retry), Instant::now());
        loop {
            let failure = match self.lane.sink.send(packed.clone()).await {
                Ok(response) => {
                    self.tally.answered(items, &response);
                    self.progress.note_delivery();
                    return Ok(());
                }
                Err(failure) => failure,
            };
            let Remedy::Retry(hint) = failure.remedy else {
                if failure.remedy == Remedy::Split && is_divisible {
                    self.limit.fetch_min((body.len() / 4 * 3).max(SMALLEST_LIMIT), Relaxed);
                }
                return Err(failure);
            };
            let wait = backoff.next(began.elapsed(), hint, fastrand::f64());
            let Some(wait) = wait.filter(|_| began.elapsed() < self.patience()) else {
                self.tally.dropped(items, DropReason::RetriesExhausted, &failure.cause);
                return Ok(());
            };
            self.tally.retrying(wait, &failure.cause);
            sleep(wait).await;
        }
    }

    /// How long a request may fail where the retry policy sets no limit.
    fn patience(&self) -> Duration {
        if self.is_backfill && !self.lane.retry.expires() {
            return backfill::patience(&self.tally);
        }
        Duration::MAX
    }

    /// The request for `batch`, with how many items it has. Only a case that is too large by itself gives several.
    fn encode(&self, batch: &Batch) -> Vec<(Bytes, usize)> {
        let units = &batch.0;
        let cases = units.iter().filter_map(Unit::case);
        let body = match &self.lane.content {
            Content::Traffic(Signal::Traces) => {
                let limit = if units.len() == 1 { self.limit.load(Relaxed) } else { usize::MAX };
                return self.spans.lock().encode(
                    units.iter().flat_map(Unit::unscored),
                    cases,
                    limit,
                );
            }
            Content::Traffic(_) => encode::join(units.iter().filter_map(Unit::request)),
            Content::ScoreEvents { .. } => encode::score_events(cases).into(),
            Content::Text(write) => {
                let mut text = Vec::new();
                cases.for_each(|case| write(&self.redaction.case(case), &mut text));
                text.into()
            }
            Content::Records(records) => records.write(cases, &self.redaction).into(),
        };
        vec![(body, batch.items())]
    }

    /// Redacts `body`, puts it in the lane's encoding and compresses it, unless it comes to more than `limit` bytes.
    async fn pack(&self, mut body: Bytes, limit: usize) -> Result<Bytes, Failure> {
        let Lane { encoding, compression, .. } = self.lane;
        let signal = self.lane.content.signal();
        let within_limit = move |body: Bytes| {
            (body.len() <= limit).then_some(body).ok_or_else(|| Remedy::Split.because("too large"))
        };
        if (encoding, compression) == (Encoding::Proto, Compression::None)
            && self.redaction.is_off()
        {
            return within_limit(body);
        }
        let redaction = self.redaction.clone();
        // Milliseconds of work, which must not keep receivers waiting.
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
            match compression.compress(&body).map_err(|error| Remedy::GiveUp.because(error))? {
                Cow::Owned(compressed) => Ok(compressed.into()),
                Cow::Borrowed(_) => Ok(body.clone()),
            }
        });
        match packing.await {
            Ok(packed) => packed,
            // The runtime is stopping. That is no refusal, so nothing may be settled.
            Err(error) if error.is_cancelled() => std::future::pending().await,
            Err(error) => Err(Remedy::GiveUp.because(error)),
        }
    }
}
