//! When to try again.
//!
//! Invariant: no clock and no randomness here; the caller supplies both.

use std::time;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::config::Duration;

/// A receiver cannot stop a lane for longer than this with one answer.
const MAX_HINT: time::Duration = time::Duration::from_secs(600);

/// Keeps an interval of zero from turning an outage into a busy loop.
const MIN_WAIT: time::Duration = time::Duration::from_millis(1);

/// How a request that failed for a passing reason is sent again.
#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(in crate::exporter) struct RetryOnFailure {
    /// If false, a request that fails once is dropped and counted.
    enabled: bool,
    /// The wait after the first failure.
    initial_interval: Duration,
    /// Each wait is this many times the one before; at least 1.
    multiplier: f64,
    /// Each wait is made longer or shorter by up to this share of itself, from 0 to 1.
    randomization_factor: f64,
    /// The wait stops growing here.
    max_interval: Duration,
    /// A request is dropped and counted once it has failed for this long. Zero is never.
    max_elapsed_time: Duration,
}

impl Default for RetryOnFailure {
    fn default() -> Self {
        Self {
            enabled: true,
            initial_interval: Duration::from_secs(5),
            multiplier: 1.5,
            randomization_factor: 0.5,
            max_interval: Duration::from_secs(30),
            max_elapsed_time: Duration::default(),
        }
    }
}

impl RetryOnFailure {
    /// Whether the user said how long a request may go on failing.
    pub(in crate::exporter) fn expires(&self) -> bool {
        !self.max_elapsed_time.0.is_zero()
    }

    pub(in crate::exporter) fn check(&self) -> Result<(), String> {
        if !(1.0..=1000.0).contains(&self.multiplier) {
            return Err("`retry_on_failure.multiplier` must be from 1 to 1000".into());
        }
        if !(0.0..=1.0).contains(&self.randomization_factor) {
            return Err("`retry_on_failure.randomization_factor` must be from 0 to 1".into());
        }
        Ok(())
    }
}

/// The waits between the attempts at one request.
#[derive(Debug)]
pub(in crate::exporter) struct Backoff {
    policy: RetryOnFailure,
    interval: time::Duration,
}

impl Backoff {
    pub(in crate::exporter) fn new(policy: RetryOnFailure) -> Self {
        Self { policy, interval: policy.initial_interval.0.min(policy.max_interval.0) }
    }

    /// The wait before the next attempt, or `None` to give up.
    ///
    /// `elapsed` is the time since the first attempt, `hint` the receiver's wish, and `chance` from 0 to 1.
    pub(in crate::exporter) fn next(
        &mut self,
        elapsed: time::Duration,
        hint: Option<time::Duration>,
        chance: f64,
    ) -> Option<time::Duration> {
        let RetryOnFailure { enabled, multiplier, randomization_factor: spread, .. } = self.policy;
        let wait = match hint.filter(|hint| !hint.is_zero()) {
            // Never sooner than asked, and not all at the same instant.
            Some(hint) => hint.min(MAX_HINT).mul_f64(1.0 + spread * chance / 2.0),
            None => self.interval.mul_f64(1.0 + spread * (2.0 * chance - 1.0)),
        };
        self.interval = self.interval.mul_f64(multiplier).min(self.policy.max_interval.0);
        let limit = self.policy.max_elapsed_time.0;
        (enabled && (limit.is_zero() || elapsed + wait <= limit)).then(|| wait.max(MIN_WAIT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_follow_the_policy_and_the_receiver() {
        let seconds = time::Duration::from_secs_f64;
        for (case, policy, hint, chance, want) in [
            (
                "grows to a ceiling",
                "{multiplier: 2}",
                None,
                0.5,
                &[5.0, 10.0, 20.0, 30.0, 30.0][..],
            ),
            ("shortest jitter", "{multiplier: 1}", None, 0.0, &[2.5; 5]),
            ("longest jitter", "{multiplier: 1}", None, 1.0, &[7.5; 5]),
            ("a hint is a floor", "{}", Some(2.0), 0.0, &[2.0; 5]),
            ("a hint of zero is none", "{multiplier: 1}", Some(0.0), 0.5, &[5.0; 5]),
            ("an absurd hint", "{}", Some(1e12), 0.0, &[600.0; 5]),
            ("expires", "{multiplier: 2, max_elapsed_time: 20s}", None, 0.5, &[5.0, 10.0]),
            ("off", "{enabled: false}", None, 0.5, &[]),
        ] {
            let mut backoff = Backoff::new(crate::config::from_str(policy).unwrap());
            let mut elapsed = time::Duration::ZERO;
            let waits = std::iter::from_fn(|| {
                backoff.next(elapsed, hint.map(seconds), chance).inspect(|wait| elapsed += *wait)
            });
            let waits: Vec<_> = waits.take(5).map(|wait| wait.as_secs_f64()).collect();
            assert_eq!(waits, want, "{case}");
        }
    }

    #[test]
    fn retries_never_expire_by_default() {
        let year = time::Duration::from_secs(365 * 86_400);
        assert!(Backoff::new(RetryOnFailure::default()).next(year, None, 0.5).is_some());
    }
}
