//! Rate-limits a recurring log message.

use std::time::Duration;

use parking_lot::Mutex;

use crate::util::clock::Time;

/// Allows a message immediately, and after that at most once in each interval.
pub(crate) struct Throttle {
    interval: Duration,
    silent_until: Mutex<Time>,
}

impl Throttle {
    pub(crate) const fn new(interval: Duration) -> Self {
        Self { interval, silent_until: Mutex::new(Time(0)) }
    }

    /// Whether to log at `now`. Returning `true` starts the next interval.
    pub(crate) fn allows(&self, now: Time) -> bool {
        let mut silent_until = self.silent_until.lock();
        let is_due = now >= *silent_until;
        if is_due {
            *silent_until = now + self.interval;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_allowed_immediately_and_then_once_per_interval() {
        let throttle = Throttle::new(Duration::from_secs(10));
        let logged = (100..125).filter(|second| throttle.allows(Time(second * 1_000_000_000)));
        assert_eq!(logged.collect::<Vec<_>>(), [100, 110, 120]);
    }
}
