//! Decides whether an attempt may start, and learns from how it ends.
//!
//! Invariant: no I/O and no clock here; the caller supplies `now`.

use std::time::Duration;

use super::Policy;
use super::breaker::{Breaker, BreakerDecision};
use super::concurrency::AdaptiveConcurrency;
use crate::net::retry::{Failure, Fault, MAX_WAIT};
use crate::util::clock::Time;

/// The pause when even one call at a time is too many and the service does not say for how long.
const DEFAULT_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct LimiterState {
    concurrency: AdaptiveConcurrency,
    breaker: Breaker,
    paused_until: Option<Time>,
    last_failure: String,
}

pub(super) enum Admission {
    Go(Attempt),
    /// The attempt waits until this time, or until another one ends.
    Wait(Option<Time>),
    Refuse(Failure),
}

/// An attempt in flight.
pub(super) struct Attempt {
    started: Time,
    cuts: u64,
    is_probe: bool,
}

impl LimiterState {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            concurrency: AdaptiveConcurrency::new(
                policy.initial_concurrency,
                policy.max_concurrency,
            ),
            breaker: Breaker::CLOSED,
            paused_until: None,
            last_failure: String::new(),
        }
    }

    /// Copies the breaker and the pause of `other`. A probe in flight stays with `other`.
    pub(super) fn inherit_suspension(&mut self, other: &Self) {
        self.breaker = other.breaker;
        self.breaker.set_probing(false);
        self.paused_until = other.paused_until;
        self.last_failure.clone_from(&other.last_failure);
    }

    pub(super) fn close_breaker(&mut self) {
        self.breaker = Breaker::CLOSED;
    }

    pub(super) fn is_open(&self) -> bool {
        self.breaker.is_open()
    }

    pub(super) fn concurrency(&self) -> usize {
        if self.is_open() { 0 } else { self.concurrency.limit() }
    }

    pub(super) fn acquire(&mut self, now: Time) -> Admission {
        let decision =
            match (self.breaker.decide(now), self.paused_until.filter(|until| *until > now)) {
                (BreakerDecision::Refuse, _) => BreakerDecision::Refuse,
                (_, Some(until)) if until - now > MAX_WAIT => BreakerDecision::Refuse,
                (_, Some(until)) => BreakerDecision::Wait(Some(until)),
                (decision, None) => decision,
            };
        match decision {
            BreakerDecision::Wait(until) => Admission::Wait(until),
            BreakerDecision::Refuse => Admission::Refuse(
                Fault::Unsent.because(format!("calls are suspended after: {}", self.last_failure)),
            ),
            BreakerDecision::Call | BreakerDecision::Probe => {
                let Some(cuts) = self.concurrency.start() else { return Admission::Wait(None) };
                self.breaker.set_probing(true);
                Admission::Go(Attempt {
                    started: now,
                    cuts,
                    is_probe: decision == BreakerDecision::Probe,
                })
            }
        }
    }

    pub(super) fn release(&mut self, attempt: Attempt, failure: Option<&Failure>, now: Time) {
        self.concurrency.end();
        if attempt.is_probe {
            self.breaker.set_probing(false);
        }
        let Some(failure) = failure else {
            self.concurrency.answered(now - attempt.started);
            self.breaker = Breaker::CLOSED;
            return;
        };
        let mut pause = failure.pause();
        match failure.fault {
            Fault::Unsent => return,
            Fault::Rejected | Fault::Unsupported => {
                self.breaker = Breaker::CLOSED;
                return;
            }
            // Throttling counts against the breaker only once the concurrency cannot be cut further.
            Fault::Throttled if self.concurrency.limit() > 1 && !attempt.is_probe => {}
            Fault::Throttled => {
                pause = pause.or(Some(DEFAULT_PAUSE));
                self.breaker.fail(attempt.is_probe, false, now);
            }
            fault => self.breaker.fail(attempt.is_probe, fault == Fault::Denied, now),
        }
        if matches!(failure.fault, Fault::Throttled | Fault::Timeout) {
            self.concurrency.pushed_back(attempt.cuts);
        }
        self.paused_until = self.paused_until.max(pause.map(|pause| now + pause));
        self.last_failure.clone_from(&failure.message);
    }
}
