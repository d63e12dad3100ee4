//! Tells the cases that look whole but may lack spans: lost before this instance read their partition,
//! or written elsewhere while a topic changed.
//!
//! A root starts before any span of its trace is written, so one that started after the last loss is
//! beyond doubt. This is the only use of a sender's clock, and it can only withhold a verdict.

use std::time::Duration;

use super::filter::Filter;
use super::splits::Splits;
use crate::assembler::{ArrivalWindow, AssemblerConfig};
use crate::model::trace::Trace;
use crate::util::clock::Time;

/// Spans that went by without their roots.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Losses {
    /// The traces that left unfinished.
    pub traces: Filter<768>,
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

pub(super) struct Doubts {
    /// Of earlier owners.
    pub inherited: Losses,
    /// For the next owner. The assembler remembers these exactly.
    own: Losses,
    pub splits: Splits,
    /// How far a sender's clock may be ahead.
    skew: Duration,
    longest_trace: Duration,
}

impl Doubts {
    pub(super) fn new(inherited: Losses, splits: Splits, config: &AssemblerConfig) -> Self {
        let (skew, longest_trace) = (config.quiet.0, config.max_hold.0);
        Self { inherited, own: Losses::default(), splits, skew, longest_trace }
    }

    pub(super) fn note_loss(&mut self, stay: &ArrivalWindow) {
        self.own.traces.insert(stay.id);
        self.own.until = self.own.until.max(stay.last_arrival);
    }

    /// Whether a `trace` that leaves `now` is in doubt.
    pub(super) fn cover(&self, trace: &Trace, now: Time) -> bool {
        let (Losses { traces, until, unread_until }, start) =
            (&self.inherited, trace.root().start());
        self.splits
            .iter()
            .any(|split| split.start <= now + self.skew && start < split.end + self.skew)
            || (start < *until + self.skew && traces.may_contain(trace.id()))
            || (start < *unread_until && *unread_until - start < self.longest_trace)
    }

    /// What the next owner must know at `now`.
    pub(super) fn bequest(&mut self, now: Time) -> Losses {
        self.inherited.forget_before(now.earlier_by(self.longest_trace));
        self.own.forget_before(now.earlier_by(self.longest_trace));
        self.splits.forget_before(now.earlier_by(self.longest_trace).earlier_by(self.skew));
        let mut all = self.inherited.clone();
        all.add_all(&self.own);
        all
    }
}
