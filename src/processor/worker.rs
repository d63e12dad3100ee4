//! The loop that drives one shard's assembler and scores what leaves it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use tokio::sync::OwnedSemaphorePermit;

use super::Shared;
use crate::assembler::{Assembler, Departures};
use crate::clock::Time;
use crate::delivery::{ScoredCase, Shipment, Stage};
use crate::evaluator::Scoring;
use crate::otlp::{LogRecord, Span};

/// Deadlines this close together are served by one wake-up.
const TIMER_SLACK: Duration = Duration::from_millis(10);

pub(super) enum Message {
    Arrival(Arrival),
    Stop,
}

/// One shard's part of a request.
pub(super) struct Arrival {
    pub spans: Vec<Span>,
    pub logs: Vec<LogRecord>,
    pub time: Time,
    pub _place: Arc<OwnedSemaphorePermit>,
}

pub(super) struct Worker {
    assembler: Assembler,
    shared: Arc<Shared>,
    workers: usize,
    /// This shard's part of the gauges.
    published: (usize, usize),
}

impl Worker {
    pub fn new(assembler: Assembler, shared: Arc<Shared>, workers: usize) -> Self {
        Self { assembler, shared, workers, published: (0, 0) }
    }

    pub fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let message = match self.assembler.next_deadline() {
                Some(deadline) => messages.recv_timeout(deadline + TIMER_SLACK - Time::now()),
                None => messages.recv().map_err(RecvTimeoutError::from),
            };
            let mut out = Departures::default();
            match message {
                // A worker that has fallen behind must not take its own delay for a trace's silence,
                // so the time is the request's until the queue is empty.
                Ok(Message::Arrival(Arrival { spans, logs, time, _place })) => {
                    self.release_due(time, &mut out);
                    self.assembler.admit(spans, time, &mut out);
                    logs.into_iter()
                        .for_each(|log| self.assembler.admit_evidence(log, time, &mut out));
                    self.relieve_pressure(&mut out);
                    self.ship(out);
                }
                Err(RecvTimeoutError::Timeout) => {
                    let now = Time::now();
                    if messages.is_empty() {
                        self.release_due(now, &mut out);
                        self.ship(out);
                    }
                }
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => {
                    self.release_due(Time::now(), &mut out);
                    self.assembler.make_room(0, &mut out);
                    return self.ship(out);
                }
            }
        }
    }

    fn release_due(&mut self, now: Time, out: &mut Departures) {
        if let refused_at @ 1.. = self.shared.refused_at.load(Relaxed) {
            self.assembler.recover_from(Time(refused_at));
        }
        self.assembler.release_due(now, out);
    }

    /// Held spans go first, then the oldest open traces.
    fn relieve_pressure(&mut self, out: &mut Departures) {
        let Shared { ref memory, ref holds, ref counters, room, .. } = *self.shared;
        if memory.used() <= room {
            return;
        }
        holds.release_for_room();
        let own = self.assembler.held_bytes();
        let all = (counters.open_bytes.get() as usize + own).saturating_sub(self.published.1);
        if all > room && own > room / self.workers {
            // A little more than is needed, so that the open traces are not sorted for every request.
            self.assembler
                .make_room(own.saturating_sub(all - room).max(room / self.workers) / 16 * 15, out);
        }
    }

    pub fn ship(&mut self, out: Departures) {
        let Shared { rules, dispatcher, holds, counters, .. } = &*self.shared;
        if let (Some(journal), false) = (dispatcher.journal(), out.lost.is_empty()) {
            journal.record_lost(&out.lost);
        }
        if !(out.traces.is_empty() && out.strays.is_empty()) {
            counters.count_departures(&out);
            let (rules, time) = (rules.read().clone(), Time::now());
            let mut cases = Vec::with_capacity(out.traces.len());
            for trace in out.traces {
                let Scoring { name, evaluations, pending } = rules.engine.score(&trace);
                let case = ScoredCase { trace, name, evaluations, stage: Stage::Final, time };
                match pending {
                    None => cases.push(case),
                    Some(pending) => holds.hold(case, pending, rules.hold),
                }
            }
            dispatcher.ship(Shipment { unscored: out.strays, cases, passthrough: Vec::new() });
        }
        let current = (self.assembler.open_traces(), self.assembler.held_bytes());
        let before = std::mem::replace(&mut self.published, current);
        counters.open_traces.add(current.0 as i64 - before.0 as i64);
        counters.open_bytes.add(current.1 as i64 - before.1 as i64);
    }
}
