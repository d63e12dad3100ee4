//! Bounds the bytes of the calls that are waiting or in flight.
//!
//! Invariant: a queue under its limit takes a call of any size, so that no call is too large.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// What a waiting call holds beside its payload: its future, and its place in the line.
const OVERHEAD: usize = 4096;

/// A count of bytes with a limit. The calls themselves wait in an [`super::Executor`].
#[derive(Debug)]
pub(crate) struct Queue {
    limit: usize,
    used: Mutex<usize>,
    freed: Condvar,
}

/// One call's share of a [`Queue`], until it is dropped.
#[derive(Debug)]
pub(crate) struct Room {
    queue: Arc<Queue>,
    bytes: usize,
}

impl Queue {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: Mutex::new(0), freed: Condvar::new() })
    }

    /// Takes room for a payload, if there is any.
    pub(crate) fn try_take(self: &Arc<Self>, payload: usize) -> Option<Room> {
        let has_room = *self.used.lock() < self.limit;
        has_room.then(|| self.take(payload))
    }

    /// Takes room even past the limit, for callers that hold back with [`Self::wait_for_room`].
    pub(crate) fn take(self: &Arc<Self>, payload: usize) -> Room {
        let bytes = payload + OVERHEAD;
        *self.used.lock() += bytes;
        Room { queue: Arc::clone(self), bytes }
    }

    /// Blocks the thread while the queue is full.
    pub(crate) fn wait_for_room(&self) {
        self.freed.wait_while(&mut self.used.lock(), |used| *used >= self.limit);
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        *self.queue.used.lock() -= self.bytes;
        self.queue.freed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_refuses_or_waits() {
        let queue = Queue::new(100_000);
        let oversized = queue.try_take(200_000).unwrap();
        assert!(queue.try_take(1).is_none());
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| {
                queue.wait_for_room();
                queue.try_take(1)
            });
            drop(oversized);
            assert!(waiting.join().unwrap().is_some());
        });
    }
}
