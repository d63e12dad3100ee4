//! Finds the cases that look whole but may lack spans. Those spans were lost before this instance read
//! the partition, or were written elsewhere while a topic changed.
//!
//! A root starts before any span of its trace is written, so a root that started after the last loss
//! cannot be affected. This is the only use of a sender's clock, and it can only withhold a verdict.

use std::time::Duration;

use super::bloom_filter::BloomFilter;
use super::splits::Splits;
use crate::assembler::{ArrivalWindow, AssemblerConfig};
use crate::model::trace::Trace;
use crate::util::clock::Time;

/// Spans that were released, or never read, before their roots arrived.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Losses {
    /// The traces that were released as partial.
    pub traces: BloomFilter<768>,
    /// When their last span arrived.
    pub until: Time,
    /// Records up to this time were never read, so any trace may lack spans.
    pub unread_until: Time,
}

impl Losses {
    pub(super) fn add_all(&mut self, other: &Self) {
        self.traces.add_all(&other.traces);
        self.until = self.until.max(other.until);
        self.unread_until = self.unread_until.max(other.unread_until);
    }

    fn forget_before(&mut self, time: Time) {
        if Time(0) < self.until && self.until < time {
            *self = Self { unread_until: self.unread_until, ..Self::default() };
        }
    }
}

pub(super) struct GapTracker {
    /// The losses of earlier owners.
    pub inherited: Losses,
    /// This owner's losses. They are only for the next owner, because the assembler remembers them exactly.
    own: Losses,
    pub splits: Splits,
    /// How far a sender's clock may be ahead.
    skew: Duration,
    longest_trace: Duration,
}

impl GapTracker {
    pub(super) fn new(inherited: Losses, splits: Splits, config: &AssemblerConfig) -> Self {
        let (skew, longest_trace) = (config.quiet.0, config.max_hold.0);
        Self { inherited, own: Losses::default(), splits, skew, longest_trace }
    }

    pub(super) fn note_loss(&mut self, window: &ArrivalWindow) {
        self.own.traces.insert(window.id);
        self.own.until = self.own.until.max(window.last_arrival);
    }

    /// Whether a `trace` that is released `now` may lack spans.
    pub(super) fn may_be_incomplete(&self, trace: &Trace, now: Time) -> bool {
        let (Losses { traces, until, unread_until }, start) =
            (&self.inherited, trace.root().start());
        self.splits
            .iter()
            .any(|split| split.start <= now + self.skew && start < split.end + self.skew)
            || (start < *until + self.skew && traces.may_contain(trace.id()))
            || (start < *unread_until && *unread_until - start < self.longest_trace)
    }

    /// The losses that the next owner must know of at `now`.
    pub(super) fn losses_to_commit(&mut self, now: Time) -> Losses {
        self.inherited.forget_before(now.earlier_by(self.longest_trace));
        self.own.forget_before(now.earlier_by(self.longest_trace));
        self.splits.forget_before(now.earlier_by(self.longest_trace).earlier_by(self.skew));
        let mut all = self.inherited.clone();
        all.add_all(&self.own);
        all
    }
}
