//! Stops calls to a service that keeps failing, and probes it until it recovers.
//!
//! Calls wait through the first rest, so that a blip costs no result. Once a probe has failed too
//! they are refused at once, so that a dead service builds no backlog.

use std::time::{Duration, Instant};

const FAILURES_TO_OPEN: u32 = 10;
const FIRST_REST: Duration = Duration::from_secs(5);
const MAX_REST: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) enum Breaker {
    Closed { failures: u32 },
    Open { until: Instant, rest: Duration, probing: bool, refusing: bool },
}

/// What may become of a call.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Ruling {
    Call,
    Probe,
    /// Until this time, or else until the probe ends.
    Wait(Option<Instant>),
    Refuse,
}

impl Breaker {
    pub(super) const CLOSED: Self = Self::Closed { failures: 0 };

    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    pub(super) fn rule(&self, now: Instant) -> Ruling {
        match *self {
            Self::Closed { .. } => Ruling::Call,
            Self::Open { until, probing: false, .. } if now >= until => Ruling::Probe,
            Self::Open { refusing: true, .. } => Ruling::Refuse,
            Self::Open { until, probing, .. } => Ruling::Wait((!probing).then_some(until)),
        }
    }

    pub(super) fn set_probing(&mut self, under_way: bool) {
        if let Self::Open { probing, .. } = self {
            *probing = under_way;
        }
    }

    /// Counts a failure; `lasting` if waiting will not mend it.
    pub(super) fn fail(&mut self, was_probe: bool, lasting: bool, now: Instant) {
        let open =
            |rest, refusing| Self::Open { until: now + rest, rest, probing: false, refusing };
        match *self {
            Self::Closed { failures } if failures + 1 < FAILURES_TO_OPEN => {
                *self = Self::Closed { failures: failures + 1 };
            }
            Self::Closed { .. } => *self = open(FIRST_REST, lasting),
            Self::Open { rest, .. } if was_probe => *self = open(MAX_REST.min(rest * 2), true),
            Self::Open { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tripped(lasting: bool, now: Instant) -> Breaker {
        let mut breaker = Breaker::CLOSED;
        for _ in 0..FAILURES_TO_OPEN {
            assert_eq!(breaker.rule(now), Ruling::Call);
            breaker.fail(false, lasting, now);
        }
        breaker
    }

    #[test]
    fn calls_wait_for_the_first_probe_and_are_refused_after_it() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut breaker = tripped(false, start);
        assert_eq!(breaker.rule(at(4)), Ruling::Wait(Some(at(5))));
        assert_eq!(breaker.rule(at(5)), Ruling::Probe);
        breaker.set_probing(true);
        assert_eq!(breaker.rule(at(5)), Ruling::Wait(None));
        breaker.fail(true, false, at(6));
        assert_eq!(breaker.rule(at(15)), Ruling::Refuse);
        assert_eq!(breaker.rule(at(16)), Ruling::Probe);
    }

    #[test]
    fn nobody_waits_for_a_bill_to_be_paid() {
        let now = Instant::now();
        assert_eq!(tripped(true, now).rule(now), Ruling::Refuse);
    }
}
