//! Why an attempt failed, and how long to wait before the next one. Exporters, judges and remote
//! evaluators share this.
//!
//! Invariant: there is no clock and no randomness here; the caller supplies both.

use std::time::Duration;

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::config;

/// The backoff of calls to judges and remote evaluators: 250 to 500 ms, doubling up to 4 to 8 s.
const CALL_BACKOFF: Backoff = Backoff {
    initial: Duration::from_millis(375),
    multiplier: 2.0,
    max: Duration::from_secs(6),
    spread: 1.0 / 3.0,
};
/// A call fails if the service asks it to wait for longer than this.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(120);
/// The longest that one answer can suspend all calls to a service.
const MAX_PAUSE: Duration = Duration::from_secs(3600);
/// The longest `Retry-After` that an exporter honours.
const MAX_EXPORT_WAIT: Duration = Duration::from_secs(600);
/// Keeps an interval of zero from turning an outage into a busy loop.
const MIN_WAIT: Duration = Duration::from_millis(1);

/// Why an attempt failed. The first four are about the service, and the next two about the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Fault {
    /// The service wants fewer requests.
    Throttled,
    /// The service did not answer in time.
    Timeout,
    /// The service is unreachable or broken, and is expected to recover.
    Unavailable,
    /// The service refuses every request until a person acts, as for a bad key or a wrong address.
    Denied,
    /// The service is healthy, but will not accept this request.
    Rejected,
    /// The service is healthy, and may accept this request in another form: in smaller parts for an
    /// exporter, or with other options for a judge.
    Unsupported,
    /// The attempt never reached the service.
    Unsent,
}

impl Fault {
    /// The meaning of an HTTP answer that is no delivery. Only the statuses that OTLP calls retryable are transient.
    pub(crate) fn of_otlp_status(status: StatusCode) -> Self {
        match status.as_u16() {
            429 => Self::Throttled,
            502..=504 => Self::Unavailable,
            413 => Self::Unsupported,
            // The last few are about an address or a setting, and so are not about the data either.
            ..=399 | 401..=408 | 500.. | 410 | 415 | 421 | 426 | 431 => Self::Denied,
            _ => Self::Rejected,
        }
    }

    /// Whether the same request may succeed later with no change by anyone.
    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::Throttled | Self::Timeout | Self::Unavailable)
    }

    /// Whether the service is healthy, and only this request is at fault.
    pub(crate) fn is_about_the_request(self) -> bool {
        matches!(self, Self::Rejected | Self::Unsupported)
    }

    /// A failure with this fault. The message must hold no secret.
    pub(crate) fn because(self, message: impl Into<String>) -> Failure {
        Failure { fault: self, message: message.into(), retry_after: None, is_unimplemented: false }
    }
}

/// A failed attempt.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub fault: Fault,
    pub message: String,
    /// How long the service asked its client to wait.
    pub retry_after: Option<Duration>,
    /// Whether the service said that it has no such path or method.
    pub is_unimplemented: bool,
}

impl Failure {
    /// Adds what the HTTP status of the answer says beyond the fault.
    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { is_unimplemented: matches!(status.as_u16(), 404 | 405), ..self }
    }

    /// Adds the wait that the service asked for, if the fault is transient.
    pub(crate) fn with_retry_after(self, wait: Option<Duration>) -> Self {
        Self { retry_after: wait.filter(|_| self.fault.is_transient()), ..self }
    }

    /// The wait before a call is made again, or `None` to give up. `jitter` is random, from 0 to 1.
    pub(super) fn delay(&self, retries: u32, jitter: f64) -> Option<Duration> {
        (self.fault.is_transient() && self.retry_after.is_none_or(|asked| asked <= MAX_WAIT))
            .then(|| CALL_BACKOFF.delay(retries, self.retry_after, jitter))
    }

    /// How long every call to the service must wait.
    pub(super) fn pause(&self) -> Option<Duration> {
        self.retry_after.map(|asked| asked.min(MAX_PAUSE))
    }
}

/// Exponential backoff with jitter.
struct Backoff {
    initial: Duration,
    multiplier: f64,
    max: Duration,
    /// Each wait is made longer or shorter by up to this share of itself.
    spread: f64,
}

impl Backoff {
    fn delay(&self, retries: u32, retry_after: Option<Duration>, jitter: f64) -> Duration {
        let growth = self.multiplier.powf(retries.into()).min(f64::MAX);
        let interval = Duration::try_from_secs_f64(self.initial.as_secs_f64() * growth);
        let interval = interval.unwrap_or(self.max).min(self.max);
        let wait = match retry_after {
            // Clients must not come back sooner than asked, nor all at the same instant.
            Some(asked) => asked + interval.min(asked / 2).mul_f64(self.spread * jitter),
            None => interval.mul_f64(1.0 + self.spread * (2.0 * jitter - 1.0)),
        };
        wait.max(MIN_WAIT)
    }
}

/// How a request is sent again after a failure that is not about its data.
#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RetryOnFailure {
    /// If false, a request that fails once is dropped and counted. Refused data is still set aside.
    enabled: bool,
    /// The wait after the first failure.
    initial_interval: config::Duration,
    /// Each wait is this many times the one before; at least 1.
    multiplier: f64,
    /// Each wait is made longer or shorter by up to this share of itself, from 0 to 1.
    randomization_factor: f64,
    /// The wait stops growing here.
    max_interval: config::Duration,
    /// A request is dropped and counted once it has failed for this long. Zero is never.
    max_elapsed_time: config::Duration,
}

impl Default for RetryOnFailure {
    fn default() -> Self {
        Self {
            enabled: true,
            initial_interval: config::Duration::from_secs(5),
            multiplier: 1.5,
            randomization_factor: 0.5,
            max_interval: config::Duration::from_secs(30),
            max_elapsed_time: config::Duration::default(),
        }
    }
}

impl RetryOnFailure {
    pub(crate) fn check(&self) -> Result<(), String> {
        if !(1.0..=1000.0).contains(&self.multiplier) {
            return Err("`retry_on_failure.multiplier` must be from 1 to 1000".into());
        }
        if !(0.0..=1.0).contains(&self.randomization_factor) {
            return Err("`retry_on_failure.randomization_factor` must be from 0 to 1".into());
        }
        Ok(())
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// Whether the user limited how long a request may go on failing.
    pub(crate) fn expires(&self) -> bool {
        !self.max_elapsed_time.0.is_zero()
    }

    /// The wait before a request is exported again, or `None` to give up.
    ///
    /// `elapsed` is the time since the first attempt, and `jitter` is random, from 0 to 1.
    pub(crate) fn delay(
        &self,
        failure: &Failure,
        retries: u32,
        elapsed: Duration,
        jitter: f64,
    ) -> Option<Duration> {
        let backoff = Backoff {
            initial: self.initial_interval.0,
            multiplier: self.multiplier,
            max: self.max_interval.0,
            spread: self.randomization_factor,
        };
        // An exporter may retry for ever, so it does not follow a request to come back at once.
        let asked = failure.retry_after.filter(|asked| !asked.is_zero());
        let wait = backoff.delay(retries, asked.map(|asked| asked.min(MAX_EXPORT_WAIT)), jitter);
        let has_expired = self.expires() && elapsed + wait > self.max_elapsed_time.0;
        (self.enabled && !has_expired).then_some(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn throttled(seconds: Option<f64>) -> Failure {
        Fault::Throttled.because("").with_retry_after(seconds.map(Duration::from_secs_f64))
    }

    #[test]
    fn the_delay_of_a_call_doubles_with_jitter_unless_the_service_names_one() {
        for (asked, retries, jitter, want) in [
            (None, 0, 0.0, Some(250)),
            (None, 0, 1.0, Some(500)),
            (None, 2, 1.0, Some(2000)),
            (None, 99, 1.0, Some(8000)),
            (None, u32::MAX, 1.0, Some(8000)),
            (Some(30.0), 0, 0.0, Some(30_000)),
            (Some(30.0), 0, 1.0, Some(30_125)),
            (Some(600.0), 0, 0.0, None),
        ] {
            let delay = throttled(asked).delay(retries, jitter);
            assert_eq!(delay.map(|delay| delay.as_millis()), want);
        }
    }

    #[test]
    fn an_exporter_follows_its_policy_and_the_destination() {
        let doubling = &[5.0, 10.0, 20.0, 30.0, 30.0][..];
        for (case, policy, asked, jitter, want) in [
            ("grows to a ceiling", "{multiplier: 2}", None, 0.5, doubling),
            ("shortest jitter", "{multiplier: 1}", None, 0.0, &[2.5; 5]),
            ("longest jitter", "{multiplier: 1}", None, 1.0, &[7.5; 5]),
            ("a hint is a floor", "{}", Some(2.0), 0.0, &[2.0; 5]),
            ("a hint has jitter", "{}", Some(2.0), 1.0, &[2.5; 5]),
            ("a hint of zero is none", "{multiplier: 1}", Some(0.0), 0.5, &[5.0; 5]),
            ("an absurd hint", "{}", Some(1e12), 0.0, &[600.0; 5]),
            ("expires", "{multiplier: 2, max_elapsed_time: 20s}", None, 0.5, &[5.0, 10.0]),
            ("off", "{enabled: false}", None, 0.5, &[]),
        ] {
            let policy: RetryOnFailure = config::from_str(policy).unwrap();
            let mut elapsed = Duration::ZERO;
            let waits = (0..5).map_while(|retries| {
                let wait = policy.delay(&throttled(asked), retries, elapsed, jitter)?;
                elapsed += wait;
                Some(wait.as_secs_f64())
            });
            assert_eq!(Vec::from_iter(waits), want, "{case}");
        }
    }

    #[test]
    fn an_exporter_never_gives_up_by_default() {
        let year = Duration::from_secs(365 * 86_400);
        assert!(RetryOnFailure::default().delay(&throttled(None), 0, year, 0.5).is_some());
    }
}
