//! Encodes a batch and sends it. A failure that is about the destination is retried. One that is
//! about the data is narrowed down to the items at fault, which are set aside.
//!
//! Invariant: a batch is acked only after each of its items was counted as exported, as set aside
//! or as dropped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::attempt_history::AttemptHistory;
use super::batch::Batch;
use super::batch_limit::BatchLimit;
use super::content::Content;
use super::counters::{DropReason, LaneMetrics, shown};
use super::lane::Lane;
use super::ordering::LaneOrdering;
use super::request::{Request, redact};
use crate::delivery::OutboxMonitor;
use crate::exporter::encode::{self, SpanEncoder};
use crate::exporter::set_aside::{Header, SetAside};
use crate::net::retry::{Failure, Fault};
use crate::otlp::Signal;
use crate::redact::Redaction;
use crate::util::clock::Time;
use crate::util::memory::{Charge, Memory};
use crate::util::panic::contain;

/// A request fails at least this often before other data is tried, or before it is set aside.
const MIN_FAILURES: u32 = 3;
/// A rate limit refuses a request for at least this long before it is set aside. A limit on bytes
/// lets small requests pass while a large one waits for a lull, or never fits.
const MIN_THROTTLED: Duration = Duration::from_secs(300);
/// The wait between attempts to set a request aside on a disk that cannot be written.
const STORAGE_RETRY: Duration = Duration::from_secs(1);

/// Sends the batches of one lane, several at a time.
pub(super) struct BatchSender {
    pub lane: Lane,
    pub redaction: Redaction,
    pub metrics: Arc<LaneMetrics>,
    pub ordering: LaneOrdering,
    pub outbox: OutboxMonitor,
    /// Without storage there is none, and refused data is dropped.
    pub set_aside: Option<Arc<SetAside>>,
    /// Whether a person waits for the export to end, so that retries must end too.
    pub is_backfill: bool,
    pub memory: Memory,
    pub batch_limit: Mutex<BatchLimit>,
    pub history: Mutex<AttemptHistory>,
    /// Notified when a single item keeps failing, and only another batch can show whether it is at fault.
    pub needs_probe: Notify,
    pub span_encoder: Mutex<SpanEncoder>,
}

/// The delivery of one batch.
struct Delivery {
    /// The requests that are still to be sent, the next one first.
    pending: VecDeque<Request>,
    /// The parts that no pending request holds. They are acked at the end.
    parts: Vec<Batch>,
    charge: Charge,
    /// The waits so far, which set the length of the next one.
    retries: u32,
    /// When the first failure came since any of the batch was last delivered.
    failing_since: Option<Time>,
}

impl Delivery {
    /// Removes the first request, whose items have been counted.
    fn finish_first(&mut self) {
        self.parts.extend(self.pending.pop_front().and_then(|request| request.batch));
    }

    /// Puts the `pieces` of the first request in its place.
    fn replace_first(&mut self, pieces: Vec<Request>) {
        let suspicion = self.pending[0].suspicion;
        self.finish_first();
        for mut piece in pieces.into_iter().rev() {
            piece.suspicion = suspicion;
            self.pending.push_front(piece);
        }
    }
}

impl BatchSender {
    pub(super) fn max_batch_bytes(&self) -> usize {
        self.batch_limit.lock().bytes(Time::now())
    }

    /// Sends and acks `batch`, unless it is dropped to make room for live traffic.
    pub(super) async fn deliver(&self, batch: Batch) {
        self.ordering.wait_for_spans(&batch).await;
        let (age, charge) = (batch.age(), self.memory.charge(batch.bytes()));
        for delay in charge.delays() {
            sleep(delay).await;
        }
        let mut parts = Vec::new();
        let pending = self.requests(batch, &mut parts).into();
        let mut delivery = Delivery { pending, parts, charge, retries: 0, failing_since: None };
        tokio::select! {
            biased;
            () = self.ordering.wait_until_space_needed(age) => {
                let cause = "they waited until live traffic needed their room";
                let items = delivery.pending.iter().map(|request| request.items).sum();
                self.metrics.dropped(items, DropReason::NoRoom, cause);
            }
            () = self.send_all(&mut delivery) => {}
        }
        let unsent = delivery.pending.into_iter().filter_map(|request| request.batch);
        delivery.parts.into_iter().chain(unsent).for_each(Batch::ack);
    }

    /// A request stays in `pending` until it is counted, so this may be cancelled at any await.
    async fn send_all(&self, delivery: &mut Delivery) {
        loop {
            let waiting: usize = delivery.pending.iter().skip(1).map(Request::bytes).sum();
            let Some(request) = delivery.pending.front_mut() else { return };
            match self.attempt(request, &mut delivery.charge, waiting).await {
                Ok(()) => {
                    (delivery.retries, delivery.failing_since) = (0, None);
                    delivery.finish_first();
                }
                Err(failure) if failure.fault.is_about_the_request() => {
                    self.handle_refusal(delivery, &failure).await;
                }
                Err(failure) => self.handle_failure(delivery, &failure).await,
            }
        }
    }

    /// Sends `request` once. `Ok` means that its items were counted. `charge` is made to cover the
    /// request and `other_bytes`.
    async fn attempt(
        &self,
        request: &mut Request,
        charge: &mut Charge,
        other_bytes: usize,
    ) -> Result<(), Failure> {
        let packed = request.pack(&self.lane, &self.redaction).await?;
        charge.resize(request.bytes() + other_bytes);
        let response = self.lane.sink.send(packed).await.inspect_err(|failure| {
            if failure.fault == Fault::Unsupported && request.items > 1 {
                self.batch_limit.lock().lower(request.body.len(), Time::now());
            }
        })?;
        self.history.lock().note_delivery(request.failures > 0);
        self.batch_limit.lock().note_delivery();
        self.outbox.note_delivery();
        // A partial success does not say which items were rejected, unless all were.
        if response.rejected >= request.items.max(1) as u64 {
            self.set_aside(request, DropReason::Rejected, &response.message).await;
        } else {
            self.metrics.answered(request.items, &response);
        }
        Ok(())
    }

    /// The destination will not take the first request as it is. It is split, or else set aside.
    async fn handle_refusal(&self, delivery: &mut Delivery, failure: &Failure) {
        let is_too_large = failure.fault == Fault::Unsupported;
        if !is_too_large
            && let Some(pieces) = delivery.pending[0].separate_malformed(&self.lane.content)
        {
            return delivery.replace_first(pieces.into());
        }
        let may_help = is_too_large || self.history.lock().note_refusal();
        if !(may_help && self.split_first(delivery)) {
            let reason = if is_too_large { DropReason::TooLarge } else { DropReason::Refused };
            self.set_aside(&delivery.pending[0], reason, &failure.message).await;
            delivery.finish_first();
        }
    }

    /// The first request failed for what seems to be the destination's fault. It is tried again,
    /// unless it keeps failing while others succeed.
    async fn handle_failure(&self, delivery: &mut Delivery, failure: &Failure) {
        let now = Time::now();
        self.outbox.note_failure();
        if failure.is_unimplemented && self.lane.may_be_unsupported() {
            self.outbox.note_unsupported();
        }
        let elapsed = now - *delivery.failing_since.get_or_insert(now);
        let request = &mut delivery.pending[0];
        request.failures = request.failures.saturating_add(1);
        // A destination that names a time to come back expects to take the request then.
        let failed_alone = failure.retry_after.is_none()
            && self.history.lock().note_failure(&mut request.suspicion);
        let Request { items, failures, suspicion, .. } = *request;
        let is_denied = failure.fault == Fault::Denied;
        if failed_alone && is_denied {
            // The destination is up and has not asked for less traffic.
            delivery.retries = 0;
        }
        let wait = match self.delay(failure, delivery.retries, elapsed) {
            Ok(wait) => wait,
            Err(reason) => {
                self.metrics.dropped(items, reason, &failure.message);
                return delivery.finish_first();
            }
        };
        let is_suspect = failed_alone && self.history.lock().suspects(suspicion);
        if is_suspect && self.split_first(delivery) {
            return;
        }
        let may_blame = match failure.fault {
            Fault::Denied => true,
            Fault::Throttled => elapsed >= MIN_THROTTLED,
            // A busy destination may have just run out of room, so older evidence is not enough then.
            _ => failed_alone,
        };
        let is_blamed =
            failures >= MIN_FAILURES && may_blame && self.history.lock().blames(suspicion);
        if is_blamed && items == 1 {
            self.set_aside(&delivery.pending[0], DropReason::KeepsFailing, &failure.message).await;
            return delivery.finish_first();
        }
        self.metrics.retrying(wait, &failure.message);
        let wants_probe = self.may_probe(failure)
            && (suspicion.is_raised() || failures.is_multiple_of(MIN_FAILURES));
        if wants_probe && self.probe(delivery).await {
            return;
        }
        if suspicion.is_raised() || wants_probe {
            // The other pieces must not wait behind one that may never be taken.
            delivery.pending.rotate_left(1);
        }
        if delivery.pending[0].failures > 0 {
            sleep(wait).await;
            delivery.retries = delivery.retries.saturating_add(1);
        }
    }

    /// A probe is one more request, and may overtake others. So none is sent to a destination that
    /// asks for fewer, or during an ordinary outage if requests must arrive in order.
    fn may_probe(&self, failure: &Failure) -> bool {
        match failure.fault {
            Fault::Denied => true,
            Fault::Throttled => false,
            _ => failure.retry_after.is_none() && self.lane.queue.num_consumers.get() > 1,
        }
    }

    /// Finds out whether the destination takes other data, by sending one item of the first request
    /// alone. Returns whether it did, and then the request no longer holds that item.
    async fn probe(&self, delivery: &mut Delivery) -> bool {
        let request = &delivery.pending[0];
        let index = fastrand::usize(..request.items.max(1));
        let Some([mut rest, mut item]) = request.separate(&self.lane.content, index..index + 1)
        else {
            self.needs_probe.notify_waiters();
            return false;
        };
        // If the rest is taken too, its failures show how unreliable the destination is.
        rest.failures = request.failures;
        let mut charge = self.memory.charge(rest.bytes());
        let is_taken = self.attempt(&mut item, &mut charge, rest.bytes()).await.is_ok();
        if is_taken {
            delivery.replace_first(vec![rest]);
            delivery.failing_since = None;
        }
        is_taken
    }

    /// Halves the first request, between cases if it has several. Returns false for a single item.
    fn split_first(&self, delivery: &mut Delivery) -> bool {
        let request = &mut delivery.pending[0];
        let pieces = match request.batch.take() {
            Some(batch) => self.requests_of_halves(batch, &mut delivery.parts),
            None => match request.halves(&self.lane.content) {
                Some(halves) => halves.into(),
                None => return false,
            },
        };
        delivery.replace_first(pieces);
        true
    }

    /// The wait before the next attempt, or the reason for which the request is given up.
    fn delay(
        &self,
        failure: &Failure,
        retries: u32,
        elapsed: Duration,
    ) -> Result<Duration, DropReason> {
        let Lane { retry, content, .. } = &self.lane;
        // Scores as text are denied only by a closed pipe, whose reader has seen enough.
        let follows_otlp = !retry.is_enabled() || matches!(content, Content::Text(_));
        if follows_otlp && !failure.fault.is_transient() {
            return Err(DropReason::Refused);
        }
        let wait = retry.delay(failure, retries, elapsed, fastrand::f64());
        wait.filter(|_| elapsed < self.retry_timeout()).ok_or(DropReason::RetriesExhausted)
    }

    /// How long a request may go on failing if `retry_on_failure` sets no limit.
    fn retry_timeout(&self) -> Duration {
        if !self.is_backfill || self.lane.retry.expires() {
            return Duration::MAX;
        }
        // A destination that has accepted something is more likely to be busy than absent.
        Duration::from_secs(if self.metrics.exported() == 0 { 20 } else { 300 })
    }

    /// Stores `request` as it would have been sent, and counts it. It waits while the disk fails.
    async fn set_aside(&self, request: &Request, reason: DropReason, cause: &str) {
        let Some(store) = &self.set_aside else {
            return self.metrics.dropped(request.items, reason, cause);
        };
        let header = Header {
            exporter: self.metrics.exporter.to_string(),
            lane: self.lane.content.lane_name().into(),
            item: self.metrics.item,
            count: request.items,
            reason: reason.to_string(),
            cause: shown(cause, &self.redaction),
        };
        let (items, cause) = (request.items, &header.cause);
        loop {
            let (store, header, body) = (Arc::clone(store), header.clone(), request.body.clone());
            let (content, redaction) = (self.lane.content.clone(), self.redaction.clone());
            let write = move || store.add(&header, &redact(body, &content, &redaction));
            match tokio::task::spawn_blocking(write).await {
                Ok(Ok(true)) => return self.metrics.set_aside(items, reason, cause),
                Ok(Ok(false)) => {
                    return self.metrics.dropped(items, DropReason::SetAsideFull, cause);
                }
                Ok(Err(error)) => {
                    let cause = format!("they were refused, and cannot be set aside: {error}");
                    self.metrics.retrying(STORAGE_RETRY, &cause);
                    sleep(STORAGE_RETRY).await;
                }
                // The runtime is stopping, so nothing may be acked.
                Err(error) if error.is_cancelled() => std::future::pending().await,
                Err(_) => return self.metrics.dropped(items, DropReason::InternalError, cause),
            }
        }
    }

    /// The requests for `batch`. A batch with several parts goes with its request, to be split
    /// between them, and any other is added to `parts`.
    fn requests(&self, batch: Batch, parts: &mut Vec<Batch>) -> Vec<Request> {
        let Some(bodies) = contain(|| self.encode(&batch)) else {
            // The encoder's caches may be half written.
            *self.span_encoder.lock() = SpanEncoder::default();
            if batch.has_several_parts() {
                return self.requests_of_halves(batch, parts);
            }
            self.metrics.dropped(batch.items(), DropReason::InternalError, "encoding panicked");
            batch.ack();
            return Vec::new();
        };
        let mut requests = Vec::from_iter(bodies.into_iter().map(Request::new));
        match &mut requests[..] {
            [only] if batch.has_several_parts() => only.batch = Some(batch),
            _ => parts.push(batch),
        }
        requests
    }

    fn requests_of_halves(&self, mut batch: Batch, parts: &mut Vec<Batch>) -> Vec<Request> {
        let second = batch.split_off_half();
        [batch, second].into_iter().flat_map(|half| self.requests(half, parts)).collect()
    }

    /// The bodies for `batch`, each with its number of items. Only an oversized case makes several.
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
                cases.for_each(|case| write(case, &self.redaction, &mut out));
            }
            Content::Records(records) => {
                cases.for_each(|case| records.write(case, &self.redaction, &mut out));
            }
        }
        vec![(out.into(), batch.items())]
    }
}
