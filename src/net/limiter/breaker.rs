//! Stops calls to a service that keeps failing, and probes it until it recovers.
//!
//! Calls wait through the first cooldown, so that a blip costs no result. Once a probe has failed too
//! they are refused at once, so that a dead service builds no backlog.

use std::time::Duration;

use crate::util::clock::Time;

const FAILURES_TO_OPEN: u32 = 10;
const FIRST_COOLDOWN: Duration = Duration::from_secs(5);
const MAX_COOLDOWN: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub(super) enum Breaker {
    Closed { failures: u32 },
    Open { until: Time, cooldown: Duration, probing: bool, refusing: bool },
}

/// What may become of a call.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum BreakerDecision {
    Call,
    Probe,
    /// The call waits until this time, or else until the probe ends.
    Wait(Option<Time>),
    Refuse,
}

impl Breaker {
    pub(super) const CLOSED: Self = Self::Closed { failures: 0 };

    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }

    pub(super) fn decide(&self, now: Time) -> BreakerDecision {
        match *self {
            Self::Closed { .. } => BreakerDecision::Call,
            Self::Open { until, probing: false, .. } if now >= until => BreakerDecision::Probe,
            Self::Open { refusing: true, .. } => BreakerDecision::Refuse,
            Self::Open { until, probing, .. } => BreakerDecision::Wait((!probing).then_some(until)),
        }
    }

    pub(super) fn set_probing(&mut self, under_way: bool) {
        if let Self::Open { probing, .. } = self {
            *probing = under_way;
        }
    }

    /// Counts a failure. A permanent one is one that waiting will not mend.
    pub(super) fn fail(&mut self, was_probe: bool, is_permanent: bool, now: Time) {
        let open = |cooldown, refusing| Self::Open {
            until: now + cooldown,
            cooldown,
            probing: false,
            refusing,
        };
        match *self {
            Self::Closed { failures } if failures + 1 < FAILURES_TO_OPEN => {
                *self = Self::Closed { failures: failures + 1 };
            }
            Self::Closed { .. } => *self = open(FIRST_COOLDOWN, is_permanent),
            Self::Open { cooldown, .. } if was_probe => {
                *self = open(MAX_COOLDOWN.min(cooldown * 2), true)
            }
            Self::Open { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tripped(is_permanent: bool, now: Time) -> Breaker {
        let mut breaker = Breaker::CLOSED;
        for _ in 0..FAILURES_TO_OPEN {
            assert_eq!(breaker.decide(now), BreakerDecision::Call);
            breaker.fail(false, is_permanent, now);
        }
        breaker
    }

    #[test]
    fn calls_wait_for_the_first_probe_and_are_refused_after_it() {
        let start = Time::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut breaker = tripped(false, start);
        assert_eq!(breaker.decide(at(4)), BreakerDecision::Wait(Some(at(5))));
        assert_eq!(breaker.decide(at(5)), BreakerDecision::Probe);
        breaker.set_probing(true);
        assert_eq!(breaker.decide(at(5)), BreakerDecision::Wait(None));
        breaker.fail(true, false, at(6));
        assert_eq!(breaker.decide(at(15)), BreakerDecision::Refuse);
        assert_eq!(breaker.decide(at(16)), BreakerDecision::Probe);
    }

    #[test]
    fn calls_are_refused_at_once_after_permanent_failures() {
        let now = Time::now();
        assert_eq!(tripped(true, now).decide(now), BreakerDecision::Refuse);
    }
}
