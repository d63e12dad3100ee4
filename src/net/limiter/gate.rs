//! Decides whether an attempt may start, and learns from how it ends.
//!
//! Invariant: no I/O and no clock here; the caller supplies `now`.

use std::time::{Duration, Instant};

use super::Policy;
use super::breaker::{Breaker, Ruling};
use super::concurrency::Concurrency;
use crate::net::retry::{Failure, Fault, MAX_WAIT};

/// The pause when even one call at a time is too many and the service does not say for how long.
const BREATHER: Duration = Duration::from_secs(1);

pub(super) struct Gate {
    concurrency: Concurrency,
    breaker: Breaker,
    paused_until: Option<Instant>,
    last_failure: String,
}

pub(super) enum Admission {
    Go(Pass),
    /// Until this time, or until an attempt ends.
    Wait(Option<Instant>),
    Refuse(Failure),
}

/// What the gate must remember of an attempt in flight.
pub(super) struct Pass {
    started: Instant,
    cuts: u64,
    is_probe: bool,
}

impl Gate {
    pub(super) fn new(policy: Policy) -> Self {
        Self {
            concurrency: Concurrency::new(policy.initial_concurrency, policy.max_concurrency),
            breaker: Breaker::CLOSED,
            paused_until: None,
            last_failure: String::new(),
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.breaker.is_open()
    }

    pub(super) fn concurrency(&self) -> usize {
        if self.is_open() { 0 } else { self.concurrency.limit() }
    }

    pub(super) fn enter(&mut self, now: Instant) -> Admission {
        let ruling = match (self.breaker.rule(now), self.paused_until.filter(|until| *until > now))
        {
            (Ruling::Refuse, _) => Ruling::Refuse,
            (_, Some(until)) if until - now > MAX_WAIT => Ruling::Refuse,
            (_, Some(until)) => Ruling::Wait(Some(until)),
            (ruling, None) => ruling,
        };
        match ruling {
            Ruling::Wait(until) => Admission::Wait(until),
            Ruling::Refuse => Admission::Refuse(
                Fault::Unsent.because(format!("calls are suspended after: {}", self.last_failure)),
            ),
            Ruling::Call | Ruling::Probe => {
                let Some(cuts) = self.concurrency.start() else { return Admission::Wait(None) };
                self.breaker.set_probing(true);
                Admission::Go(Pass { started: now, cuts, is_probe: ruling == Ruling::Probe })
            }
        }
    }

    pub(super) fn leave(&mut self, pass: Pass, failure: Option<&Failure>, now: Instant) {
        self.concurrency.end();
        if pass.is_probe {
            self.breaker.set_probing(false);
        }
        let Some(failure) = failure else {
            self.concurrency.answered(now - pass.started);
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
            // Being told to slow down is no sign of illness while there is speed to give up.
            Fault::Throttled if self.concurrency.limit() > 1 && !pass.is_probe => {}
            Fault::Throttled => {
                pause = pause.or(Some(BREATHER));
                self.breaker.fail(pass.is_probe, false, now);
            }
            fault => self.breaker.fail(pass.is_probe, fault == Fault::Denied, now),
        }
        if matches!(failure.fault, Fault::Throttled | Fault::Timeout) {
            self.concurrency.pushed_back(pass.cuts);
        }
        self.paused_until = self.paused_until.max(pause.map(|pause| now + pause));
        self.last_failure.clone_from(&failure.message);
    }
}
