//! Tracks the requests that have arrived but have not reached the workers, and those that were refused.
//!
//! Invariant: a request that arrives and does not reach the workers counts as refused, whatever the cause.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::util::clock::Time;

pub(super) struct InFlightRequests {
    /// The arrival time of each request that is in flight, oldest first.
    arrivals: Mutex<Vec<Time>>,
    /// The [`Time`] of the last refusal; 0 for never.
    refused_at: AtomicU64,
    /// For each worker, what was refused since that worker last checked.
    shortfalls: Mutex<Vec<Shortfall>>,
}

/// The sizes in bytes of the largest requests that were refused for lack of memory and of disk.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Shortfall {
    pub memory: usize,
    pub disk: usize,
}

impl InFlightRequests {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            arrivals: Mutex::default(),
            refused_at: AtomicU64::new(0),
            shortfalls: Mutex::new(vec![Shortfall::default(); workers]),
        }
    }

    pub(super) fn begin(&self) -> InFlightRequest<'_> {
        let mut arrivals = self.arrivals.lock();
        let time = Time::now();
        arrivals.push(time);
        InFlightRequest { requests: self, arrived_at: time, is_accepted: false }
    }

    /// Every request that arrived before this time has reached the workers. So if a trace was silent up
    /// to this time, its senders really sent nothing.
    pub(super) fn watermark(&self) -> Time {
        self.arrivals.lock().first().copied().unwrap_or_else(Time::now)
    }

    pub(super) fn note_refusal(&self, shortfall: Shortfall) {
        self.refused_at.fetch_max(Time::now().0, Relaxed);
        for Shortfall { memory, disk } in self.shortfalls.lock().iter_mut() {
            (*memory, *disk) = (shortfall.memory.max(*memory), shortfall.disk.max(*disk));
        }
    }

    pub(super) fn refused_at(&self) -> Option<Time> {
        Some(Time(self.refused_at.load(Relaxed))).filter(|time| time.0 > 0)
    }

    pub(super) fn take_shortfall(&self, worker: usize) -> Shortfall {
        std::mem::take(&mut self.shortfalls.lock()[worker])
    }
}

/// A request on its way to the workers. Dropping it counts as a refusal, because its sender will retry.
pub(super) struct InFlightRequest<'a> {
    requests: &'a InFlightRequests,
    pub arrived_at: Time,
    is_accepted: bool,
}

impl InFlightRequest<'_> {
    pub(super) fn accept(mut self) {
        self.is_accepted = true;
    }
}

impl Drop for InFlightRequest<'_> {
    fn drop(&mut self) {
        if !self.is_accepted {
            self.requests.note_refusal(Shortfall::default());
        }
        let mut arrivals = self.requests.arrivals.lock();
        if let Ok(index) = arrivals.binary_search(&self.arrived_at) {
            arrivals.remove(index);
        }
    }
}
