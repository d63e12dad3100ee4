//! What the workers must know of senders: who is still at the door, and who was told to retry.
//!
//! Invariant: a request that arrives and does not reach the workers counts as refused, whatever the cause.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::util::clock::Time;

pub(super) struct Senders {
    /// When each request came that has not been handed to the workers yet, oldest first.
    arriving: Mutex<Vec<Time>>,
    /// The [`Time`] of the last refusal; 0 for never.
    refused_at: AtomicU64,
    /// For each worker, what was refused since it last looked.
    wanted: Mutex<Vec<Wanted>>,
}

/// The largest requests that found no room, in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Wanted {
    pub memory: usize,
    pub disk: usize,
}

impl Senders {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            arriving: Mutex::default(),
            refused_at: AtomicU64::new(0),
            wanted: Mutex::new(vec![Wanted::default(); workers]),
        }
    }

    pub(super) fn arrive(&self) -> Arriving<'_> {
        let mut arriving = self.arriving.lock();
        let time = Time::now();
        arriving.push(time);
        Arriving { senders: self, time, is_taken: false }
    }

    /// Every request that came before this time is with the workers, so silence up to it is the senders' own.
    pub(super) fn horizon(&self) -> Time {
        self.arriving.lock().first().copied().unwrap_or_else(Time::now)
    }

    pub(super) fn note_refusal(&self, wanted: Wanted) {
        self.refused_at.fetch_max(Time::now().0, Relaxed);
        for Wanted { memory, disk } in self.wanted.lock().iter_mut() {
            (*memory, *disk) = (wanted.memory.max(*memory), wanted.disk.max(*disk));
        }
    }

    pub(super) fn refused_at(&self) -> Option<Time> {
        Some(Time(self.refused_at.load(Relaxed))).filter(|time| time.0 > 0)
    }

    pub(super) fn take_wanted(&self, worker: usize) -> Wanted {
        std::mem::take(&mut self.wanted.lock()[worker])
    }
}

/// A request on its way in. Its sender may give up waiting, and will then send it again.
pub(super) struct Arriving<'a> {
    senders: &'a Senders,
    pub time: Time,
    is_taken: bool,
}

impl Arriving<'_> {
    pub(super) fn taken(mut self) {
        self.is_taken = true;
    }
}

impl Drop for Arriving<'_> {
    fn drop(&mut self) {
        if !self.is_taken {
            self.senders.note_refusal(Wanted::default());
        }
        let mut arriving = self.senders.arriving.lock();
        if let Ok(index) = arriving.binary_search(&self.time) {
            arriving.remove(index);
        }
    }
}
