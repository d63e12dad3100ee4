//! The signal that stops the consumers' threads.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct StopSignal {
    grace: Mutex<Option<Duration>>,
    sent: Condvar,
}

impl StopSignal {
    /// Tells the consumers to stop, and how long they may wait for deliveries. Only the first call counts.
    pub(super) fn send(&self, grace: Duration) {
        self.grace.lock().get_or_insert(grace);
        self.sent.notify_all();
    }

    /// The grace period, once the signal has been sent.
    pub(super) fn grace(&self) -> Option<Duration> {
        *self.grace.lock()
    }

    /// Blocks until the signal is sent or `timeout` has passed, and says whether it was sent.
    pub(super) fn wait(&self, timeout: Duration) -> bool {
        let mut grace = self.grace.lock();
        self.sent.wait_while_for(&mut grace, |grace| grace.is_none(), timeout);
        grace.is_some()
    }
}
