//! Bounds the bytes of the calls that are waiting or in flight.
//!
//! Invariant: a quota that is under its limit takes a call of any size, so no call is too large.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// What a waiting call holds beside its payload, which is mostly its future.
const OVERHEAD: usize = 4096;

/// Where the traces come from, which decides what happens when calls cannot keep up with them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum TrafficSource {
    /// Live traffic cannot wait, so its calls are shed.
    Live,
    /// Recorded traces are never shed. Their reader waits in [`ByteQuota::wait_for_capacity`].
    #[default]
    Recorded,
}

/// A count of bytes with a limit. The calls themselves wait in a [`super::Limiter`].
#[derive(Debug)]
pub(crate) struct ByteQuota {
    limit: usize,
    traffic: TrafficSource,
    used: Mutex<usize>,
    freed: Condvar,
}

/// One call's share of a [`ByteQuota`], which is given back on drop.
#[derive(Debug)]
pub(crate) struct QuotaPermit {
    quota: Arc<ByteQuota>,
    bytes: usize,
}

impl ByteQuota {
    pub(crate) fn new(limit: usize, traffic: TrafficSource) -> Arc<Self> {
        Arc::new(Self { limit, traffic, used: Mutex::new(0), freed: Condvar::new() })
    }

    /// Whether a further call must be shed.
    pub(crate) fn must_shed(&self) -> bool {
        self.traffic == TrafficSource::Live && *self.used.lock() >= self.limit
    }

    /// Counts a call with a payload of so many bytes, even past the limit.
    pub(crate) fn acquire(self: &Arc<Self>, payload: usize) -> QuotaPermit {
        let bytes = payload + OVERHEAD;
        *self.used.lock() += bytes;
        QuotaPermit { quota: Arc::clone(self), bytes }
    }

    /// Blocks the thread while the quota is used up.
    pub(crate) fn wait_for_capacity(&self) {
        self.freed.wait_while(&mut self.used.lock(), |used| *used >= self.limit);
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        *self.quota.used.lock() -= self.bytes;
        self.quota.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_quota_sheds_or_waits() {
        let quota = ByteQuota::new(100_000, TrafficSource::Live);
        assert!(!quota.must_shed());
        let oversized = quota.acquire(200_000);
        assert!(quota.must_shed());
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| {
                quota.wait_for_capacity();
                quota.must_shed()
            });
            drop(oversized);
            assert!(!waiting.join().unwrap());
        });
    }
}
