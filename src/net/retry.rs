//! The ways an attempt fails, and how long to wait before the next.

use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// A call fails rather than wait longer than this for a service that asks for patience.
pub(super) const MAX_WAIT: Duration = Duration::from_secs(120);
/// Not even the service itself can suspend calls for longer.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// What a failed attempt says about the service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Fault {
    /// It wants fewer calls.
    Throttled,
    /// It did not answer in time.
    Timeout,
    /// It is unreachable or broken.
    Unavailable,
    /// It serves no call until a person acts: a bad key, an unpaid bill, a wrong address.
    Denied,
    /// It is well, but will not take this call.
    Rejected,
    /// It is well, and may take this call in another form.
    Unsupported,
    /// Nothing: the attempt never reached it.
    Unsent,
}

impl Fault {
    /// This fault with its particulars, which must hold no secret.
    pub(crate) fn because(self, message: impl Into<String>) -> Failure {
        Failure { fault: self, message: message.into(), retry_after: None }
    }
}

/// A failed attempt.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub fault: Fault,
    pub message: String,
    /// How long the service asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl Failure {
    /// The wait before another attempt, if one is worth making. `jitter` is random, from 0 to 1.
    pub(super) fn delay(&self, retries: u32, jitter: f64) -> Option<Duration> {
        if !matches!(self.fault, Fault::Throttled | Fault::Timeout | Fault::Unavailable) {
            return None;
        }
        let backoff = (FIRST_BACKOFF * (1 << retries.min(16))).min(MAX_BACKOFF);
        match self.retry_after {
            Some(asked) if asked > MAX_WAIT => None,
            Some(asked) => Some(asked + backoff.mul_f64(jitter / 4.0)),
            None => Some(backoff.mul_f64(0.5 + jitter / 2.0)),
        }
    }

    /// How long every call to the service must wait.
    pub(super) fn pause(&self) -> Option<Duration> {
        self.retry_after.map(|asked| asked.min(MAX_RETRY_AFTER))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_with_jitter_unless_the_service_names_one() {
        for (asked, retries, jitter, want) in [
            (None, 0, 0.0, Some(250)),
            (None, 0, 1.0, Some(500)),
            (None, 2, 1.0, Some(2000)),
            (None, 99, 1.0, Some(8000)),
            (Some(30), 0, 0.0, Some(30_000)),
            (Some(600), 0, 0.0, None),
        ] {
            let failure = Failure {
                retry_after: asked.map(Duration::from_secs),
                ..Fault::Throttled.because("")
            };
            assert_eq!(failure.delay(retries, jitter).map(|delay| delay.as_millis()), want);
        }
    }
}
