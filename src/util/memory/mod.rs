//! Counts the bytes that the pipeline holds against one limit.
//!
//! Invariant: a charge is given back when it is dropped, so the count cannot drift.

pub(crate) mod allowance;
mod plan;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) use self::plan::{MemoryPlan, ResidentPlan};

/// A shared account of held bytes.
#[derive(Debug, Clone)]
pub struct Memory(Arc<MemoryAccount>);

#[derive(Debug)]
struct MemoryAccount {
    used: AtomicUsize,
    /// The part of `used` that is resident without belonging to any [`Charge`].
    uncharged: AtomicUsize,
    limit: usize,
    plan: MemoryPlan,
}

impl Memory {
    /// An account that may hold `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(MemoryAccount {
            used: AtomicUsize::new(0),
            uncharged: AtomicUsize::new(0),
            limit,
            plan: MemoryPlan::new(limit),
        }))
    }

    /// The most bytes that may be held.
    pub(crate) fn limit(&self) -> usize {
        self.0.limit
    }

    /// How the limit is divided.
    pub(crate) fn plan(&self) -> &MemoryPlan {
        &self.0.plan
    }

    /// The bytes held now.
    pub(crate) fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// Sets how many bytes are resident without being charged to anything. They count as used.
    pub(crate) fn set_uncharged(&self, bytes: usize) {
        self.0.used.fetch_add(bytes.wrapping_sub(self.0.uncharged.swap(bytes, Relaxed)), Relaxed);
    }

    /// The bytes that count as used without being charged to anything.
    pub(crate) fn uncharged(&self) -> usize {
        self.0.uncharged.load(Relaxed)
    }

    /// Counts bytes that are about to be allocated, and blocks for their [`Charge::delays`].
    pub(crate) fn reserve(&self, bytes: usize) -> Charge {
        let charge = self.charge(bytes);
        charge.delays().for_each(std::thread::sleep);
        charge
    }

    /// Counts bytes that must be held whether or not they fit.
    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        self.0.used.fetch_add(bytes, Relaxed);
        Charge { memory: self.clone(), bytes }
    }

    /// Counts bytes only if they fit.
    pub(crate) fn try_charge(&self, bytes: usize) -> Option<Charge> {
        let mut charge = self.charge(0);
        charge.try_grow(bytes).then_some(charge)
    }
}

/// Bytes counted in a [`Memory`] until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    memory: Memory,
    bytes: usize,
}

impl Charge {
    /// The account that is charged.
    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The size of the charge.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// The delays before allocating a large charge that does not fit, during which open traces are
    /// evicted. They end after half a second, because delivering this charge's data may be the only way
    /// to free memory.
    pub(crate) fn delays(&self) -> impl Iterator<Item = Duration> {
        let Self { memory, bytes } = self;
        std::iter::repeat_n(Duration::from_millis(5), 100).take_while(move |_| {
            *bytes > memory.plan().large_charge && memory.used() > memory.limit()
        })
    }

    /// Changes the charge to `bytes`, whether or not they fit.
    pub(crate) fn resize(&mut self, bytes: usize) {
        // The addition wraps around to a subtraction if the charge shrinks.
        self.memory.0.used.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }

    /// Adds `bytes` to the charge if they fit, and says whether they did.
    #[must_use]
    pub(crate) fn try_grow(&mut self, bytes: usize) -> bool {
        let MemoryAccount { used, limit, .. } = &*self.memory.0;
        let fits = used
            .fetch_update(Relaxed, Relaxed, |used| {
                used.checked_add(bytes).filter(|sum| sum <= limit)
            })
            .is_ok();
        if fits {
            self.bytes += bytes;
        }
        fits
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.0.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// A size that Linux reports for this process, by its key in proc_pid_status(5).
pub(crate) fn of_process(key: &str) -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: usize = status.split_once(key)?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_charge_that_does_not_fit_waits() {
        let memory = Memory::new(120);
        for (uncharged, bytes, waits) in [(120, 11, true), (120, 10, false), (60, 60, false)] {
            memory.set_uncharged(uncharged);
            assert_eq!(memory.charge(bytes).delays().count() > 0, waits, "{uncharged}, {bytes}");
        }
    }

    #[test]
    fn bytes_are_returned_when_a_charge_is_dropped() {
        let memory = Memory::new(10);
        let mut first = memory.try_charge(7).unwrap();
        assert!(memory.try_charge(4).is_none());
        for bytes in [20, 7] {
            first.resize(bytes);
            assert_eq!(memory.used(), bytes);
        }
        drop(first);
        assert_eq!(memory.try_charge(10).unwrap().bytes(), 10);
    }
}
