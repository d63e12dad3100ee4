//! The loop that drives one shard's assembler and scores what leaves it.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, SendError, Sender};
use tokio::sync::OwnedSemaphorePermit;

use super::senders::Wanted;
use super::{Scorer, Shared};
use crate::assembler::{Assembler, Released};
use crate::otlp::{LogRecord, Span};
use crate::util::clock::Time;
use crate::util::memory::{Charge, MemoryPlan};

/// Deadlines this close together are served by one wake-up.
const TIMER_SLACK: Duration = Duration::from_millis(10);
/// Traces leave at most this often. Scoring starts on cold caches, so one large round costs less than two small ones.
const ROUND: Duration = Duration::from_millis(35);
/// How often room is made for refused requests. What was let go the last time needs a moment to leave.
const ROOM_INTERVAL: Duration = Duration::from_millis(250);

pub(super) enum Message {
    Arrival(Arrival),
    Stop,
}

/// The way to a worker.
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
    /// Every request from before this time is ahead of this one.
    pub horizon: Time,
    pub place: Place,
}

/// A request's place in the queue, and the charge for its copies of logs.
type Place = Arc<(OwnedSemaphorePermit, Charge)>;

pub(super) struct Worker {
    assembler: Assembler,
    scorer: Scorer,
    index: usize,
    made_room_at: Time,
    next_round: Time,
}

impl Worker {
    pub(super) fn new(assembler: Assembler, scorer: Scorer, index: usize) -> Self {
        Self { assembler, scorer, index, made_room_at: Time(0), next_round: Time(0) }
    }

    pub(super) fn run(mut self, messages: &Receiver<Message>) {
        let (mut has_traffic, mut has_rested) = (false, false);
        loop {
            let message = match self.time_to_round() {
                Some(_) if has_rested => messages.recv_timeout(Duration::ZERO),
                Some(wait) => messages.recv_timeout(wait.min(ROOM_INTERVAL)),
                None => messages.recv().map_err(RecvTimeoutError::from),
            };
            let mut out = Released::default();
            let place = match message {
                Ok(Message::Arrival(arrival)) => Some(self.admit(arrival, &mut out)),
                Err(RecvTimeoutError::Timeout) => None,
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => {
                    self.release_due(self.scorer.shared.senders.horizon(), &mut out);
                    self.assembler.make_room(0, &mut out);
                    return self.ship(out);
                }
            };
            has_traffic |= place.is_some();
            // A delay of evalcol's own must not be taken for a trace's silence, so the time
            // is never past that of a request which is still to be admitted.
            let horizon = self.scorer.shared.senders.horizon();
            let is_caught_up = messages.is_empty();
            if is_caught_up && self.next_round <= horizon {
                self.release_due(horizon, &mut out);
            }
            self.relieve_pressure(&mut out);
            self.ship(out);
            // Only now do the gauges show the request's traces. Until then its place keeps a shutdown waiting.
            drop(place);
            // Waking for each request would cost more than admitting it.
            has_rested = is_caught_up && std::mem::take(&mut has_traffic);
            if has_rested && let Some(wait) = self.time_to_round() {
                thread::park_timeout(wait.min(ROUND));
            }
        }
    }

    /// How long it is until traces may leave, if any are open.
    fn time_to_round(&self) -> Option<Duration> {
        let (deadline, now) = (self.assembler.next_deadline()?, Time::now());
        Some((deadline - now).saturating_add(TIMER_SLACK).max(self.next_round - now))
    }

    fn admit(&mut self, arrival: Arrival, out: &mut Released) -> Place {
        let Arrival { spans, logs, time, horizon, place } = arrival;
        // A worker that does not catch up must let traces leave all the same.
        let due = self.assembler.next_deadline().map(|deadline| deadline.max(self.next_round));
        if due.is_some_and(|due| due + ROUND <= horizon) {
            self.release_due(horizon, out);
        }
        self.assembler.admit(spans, time, out);
        logs.into_iter().for_each(|log| self.assembler.admit_evidence(log, time, out));
        place
    }

    fn release_due(&mut self, now: Time, out: &mut Released) {
        if let Some(refused_at) = self.scorer.shared.senders.refused_at() {
            self.assembler.recover_from(refused_at);
        }
        self.assembler.release_due(now, out);
        if !out.traces.is_empty() {
            self.next_round = now + ROUND;
        }
    }

    /// Held spans go first, then the oldest open traces.
    fn relieve_pressure(&mut self, out: &mut Released) {
        let Shared { ref memory, ref holds, ref counters, ref senders, room, workers, .. } =
            *self.scorer.shared;
        let room = room.min(MemoryPlan::open_traces(memory.limit() - memory.aside()));
        if memory.used().saturating_sub(memory.aside()) > room {
            holds.release_for_room();
        }
        let own = self.assembler.held_bytes();
        let all =
            (counters.open_bytes.get() as usize + own).saturating_sub(self.scorer.published.1);
        let mut kept = own.saturating_sub(all.saturating_sub(room)).max(room / workers);
        let now = Time::now();
        if now - self.made_room_at >= ROOM_INTERVAL {
            self.made_room_at = now;
            let share = self.share_in_the_way(senders.take_wanted(self.index), all);
            kept = kept.min(own.saturating_sub((own as f64 * share).ceil() as usize));
        }
        if kept < own {
            // A little more than is needed, so that the open traces are not sorted for every request.
            self.assembler.make_room(kept / 16 * 15, out);
        }
    }

    /// The share of the `open` bytes that must go for refused requests to get in. Nothing completes
    /// while senders are refused, so otherwise these traces and those senders would wait for each other.
    fn share_in_the_way(&self, wanted: Wanted, open: usize) -> f64 {
        let Shared { memory, dispatcher, .. } = &*self.scorer.shared;
        let lack = |bytes: usize| (memory.used() + bytes).saturating_sub(memory.limit());
        let keep_disk = || {
            dispatcher.journal().is_some_and(|journal| journal.is_full_of_open_traces(wanted.disk))
        };
        if wanted.disk > 0 && keep_disk() {
            0.25
        } else if open > memory.plan().min_eviction && lack(wanted.memory) <= open {
            // Twice, since a body is refused before its whole size is known.
            lack(2 * wanted.memory) as f64 / open as f64
        } else {
            0.0
        }
    }

    pub(super) fn ship(&mut self, out: Released) {
        self.scorer.ship(out);
        self.scorer.measure([&self.assembler]);
    }
}
