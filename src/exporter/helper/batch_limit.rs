//! The size of a lane's batches, which shrinks when the destination finds a request too large and
//! then grows back.
//!
//! Invariant: there is no clock here; the caller supplies `now`.

use std::time::Duration;

use crate::util::clock::Time;

/// A refusal for size does not shrink later batches below this.
const MIN_BYTES: usize = 32 << 10;
/// A lowered limit doubles in this time. If the destination's limit stands, that costs one refusal.
const DOUBLING_TIME: Duration = Duration::from_secs(10);
/// It also doubles after this many deliveries, so that a backlog does not drain in small requests.
const DOUBLING_DELIVERIES: u64 = 32;

/// The most bytes in one batch.
pub(super) struct BatchLimit {
    configured: usize,
    lowered_to: usize,
    lowered_at: Time,
    deliveries_since: u64,
}

impl BatchLimit {
    pub(super) fn new(configured: usize) -> Self {
        Self { configured, lowered_to: configured, lowered_at: Time(0), deliveries_since: 0 }
    }

    pub(super) fn bytes(&self, now: Time) -> usize {
        let periods = (now - self.lowered_at).as_secs() / DOUBLING_TIME.as_secs();
        let doublings = periods + self.deliveries_since / DOUBLING_DELIVERIES;
        let factor = 1 << doublings.min(u64::from(usize::BITS) - 1);
        self.lowered_to.saturating_mul(factor).min(self.configured)
    }

    /// Notes that a request of `bytes`, which held several items, was too large.
    pub(super) fn lower(&mut self, bytes: usize, now: Time) {
        let lowered_to = (bytes / 4 * 3).max(MIN_BYTES).min(self.bytes(now));
        *self = Self { lowered_to, lowered_at: now, deliveries_since: 0, ..*self };
    }

    pub(super) fn note_delivery(&mut self) {
        self.deliveries_since += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lowered_limit_grows_back_with_time_or_with_deliveries() {
        for (seconds, deliveries, want) in [
            (9, 31, 75_000),
            (10, 0, 150_000),
            (0, 32, 150_000),
            (20, 32, 600_000),
            (86_400, 0, 4_000_000),
        ] {
            let (mut limit, start) = (BatchLimit::new(4_000_000), Time(1 << 60));
            limit.lower(100_000, start);
            (0..deliveries).for_each(|_| limit.note_delivery());
            assert_eq!(limit.bytes(start + Duration::from_secs(seconds)), want);
        }
    }
}
