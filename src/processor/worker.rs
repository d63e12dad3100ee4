//! The loop that drives one shard's assembler and scores the traces that it releases.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, SendError, Sender};
use tokio::sync::OwnedSemaphorePermit;

use super::in_flight::Shortfall;
use super::pressure::Pressure;
use super::scorer::Scorer;
use super::shared::Shared;
use crate::assembler::{Assembler, Released};
use crate::otlp::{LogRecord, Span};
use crate::util::clock::Time;
use crate::util::memory::Charge;

/// Deadlines this close together are served by one wake-up.
const TIMER_SLACK: Duration = Duration::from_millis(10);
/// Traces are released at most this often. Scoring starts on cold caches, so one large round costs less
/// than two small ones.
const ROUND: Duration = Duration::from_millis(35);
/// How often traces may be evicted for refused requests. The last eviction needs a moment to free its
/// memory.
const REFUSAL_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub(super) enum Message {
    Arrival(Arrival),
    Stop,
}

/// The sending end of a worker's queue.
pub(super) struct Inbox {
    pub messages: Sender<Message>,
    pub worker: Thread,
}

impl Inbox {
    /// A message that is not urgent may wait for the worker's next round.
    pub(super) fn send(&self, message: Message, is_urgent: bool) -> Result<(), SendError<()>> {
        self.messages.send(message).or(Err(SendError(())))?;
        if is_urgent {
            self.worker.unpark();
        }
        Ok(())
    }
}

/// One shard's part of a request.
pub(super) struct Arrival {
    pub spans: Vec<Span>,
    pub logs: Vec<LogRecord>,
    pub time: Time,
    /// Every request that arrived before this time is ahead of this one in the queue.
    pub watermark: Time,
    pub permit: RequestPermit,
}

/// A request's permit to be queued, and the charge for its copies of log records.
type RequestPermit = Arc<(OwnedSemaphorePermit, Charge)>;

pub(super) struct Worker {
    assembler: Assembler,
    scorer: Scorer,
    index: usize,
    refusals_checked_at: Time,
    next_round: Time,
}

impl Worker {
    pub(super) fn new(assembler: Assembler, scorer: Scorer, index: usize) -> Self {
        Self { assembler, scorer, index, refusals_checked_at: Time(0), next_round: Time(0) }
    }

    pub(super) fn run(mut self, messages: &Receiver<Message>) {
        let (mut has_traffic, mut should_park) = (false, false);
        loop {
            let message = match self.time_until_next_round() {
                Some(_) if should_park => messages.recv_timeout(Duration::ZERO),
                Some(wait) => messages.recv_timeout(wait.min(REFUSAL_CHECK_INTERVAL)),
                None => messages.recv().map_err(RecvTimeoutError::from),
            };
            let mut out = Released::default();
            let permit = match message {
                Ok(Message::Arrival(arrival)) => Some(self.admit(arrival, &mut out)),
                Err(RecvTimeoutError::Timeout) => None,
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => {
                    self.release_due(self.scorer.shared.in_flight.watermark(), &mut out);
                    self.scorer.forward_unfinished(&mut self.assembler, &mut out);
                    return self.score_and_ship(out);
                }
            };
            has_traffic |= permit.is_some();
            // Deadlines are judged at the watermark, not at the present time. Otherwise a request that
            // is delayed inside evalcol would look like silence in its traces.
            let watermark = self.scorer.shared.in_flight.watermark();
            let is_caught_up = messages.is_empty();
            if is_caught_up && self.next_round <= watermark {
                self.release_due(watermark, &mut out);
            }
            self.relieve_pressure(&mut out);
            self.score_and_ship(out);
            // The gauges now show the request's traces. Until here, its permit kept a shutdown waiting.
            drop(permit);
            // Waking for each request would cost more than admitting it.
            should_park = is_caught_up && std::mem::take(&mut has_traffic);
            if should_park && let Some(wait) = self.time_until_next_round() {
                thread::park_timeout(wait.min(ROUND));
            }
        }
    }

    /// How long it is until traces may be released, if any are open.
    fn time_until_next_round(&self) -> Option<Duration> {
        let (deadline, now) = (self.assembler.next_deadline()?, Time::now());
        Some((deadline - now).saturating_add(TIMER_SLACK).max(self.next_round - now))
    }

    fn admit(&mut self, arrival: Arrival, out: &mut Released) -> RequestPermit {
        let Arrival { spans, logs, time, watermark, permit } = arrival;
        // A worker that never empties its queue must still release traces.
        let due = self.assembler.next_deadline().map(|deadline| deadline.max(self.next_round));
        if due.is_some_and(|due| due + ROUND <= watermark) {
            self.release_due(watermark, out);
        }
        self.assembler.admit(spans, time, out);
        logs.into_iter().for_each(|log| self.assembler.admit_content_log(log, time, out));
        permit
    }

    fn release_due(&mut self, now: Time, out: &mut Released) {
        if let Some(refused_at) = self.scorer.shared.in_flight.refused_at() {
            self.assembler.wait_for_retries_after(refused_at);
        }
        self.assembler.release_due(now, out);
        if !out.traces.is_empty() {
            self.next_round = now + ROUND;
        }
    }

    /// Evicts the oldest open traces if they exceed their limit, or if they keep requests out.
    fn relieve_pressure(&mut self, out: &mut Released) {
        self.scorer.report_usage([&self.assembler]);
        let Shared { max_open_bytes, workers, .. } = *self.scorer.shared;
        let pressures = [Some(Pressure::Limit { max_open_bytes, workers }), self.take_refusals()];
        let relieve = |pressure| self.scorer.relieve(pressure, &self.assembler);
        if let Some(max_bytes) = pressures.into_iter().flatten().filter_map(relieve).min() {
            self.assembler.evict_to(max_bytes, out);
        }
    }

    /// The pressure from the requests that were refused since the last check, if a check is due.
    fn take_refusals(&mut self) -> Option<Pressure> {
        let now = Time::now();
        if now - self.refusals_checked_at < REFUSAL_CHECK_INTERVAL {
            return None;
        }
        self.refusals_checked_at = now;
        let Shared { in_flight, dispatcher, .. } = &*self.scorer.shared;
        let Shortfall { memory, disk } = in_flight.take_shortfall(self.index);
        let is_journal_full = disk > 0
            && dispatcher.journal().is_some_and(|journal| journal.is_full_of_open_traces(disk));
        Some(if is_journal_full { Pressure::JournalFull } else { Pressure::RequestRefused(memory) })
    }

    pub(super) fn score_and_ship(&mut self, out: Released) {
        self.scorer.score_and_ship(out);
        self.scorer.report_usage([&self.assembler]);
    }
}
