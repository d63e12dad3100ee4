//! The share of the span partitions that this process reads, which is its share of a shared judge budget.
//!
//! Invariant: only a new assignment changes the share. Calls that are queued during a rebalance or a
//! stop therefore keep their budget.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus::Gauge;

use crate::llm::BudgetShare;

/// Span partitions, counted for one member of a group.
#[derive(Debug, Clone, Copy)]
pub(super) struct SpanPartitions {
    /// Those that are assigned to the member.
    pub assigned: usize,
    /// Those of all the topics that it subscribes to.
    pub total: usize,
}

pub(super) struct PartitionShare {
    /// By the index of the receiver, and then of the member.
    counts: Mutex<BTreeMap<usize, BTreeMap<usize, SpanPartitions>>>,
    budget: BudgetShare,
    gauge: Gauge,
}

impl PartitionShare {
    pub(super) fn new(budget: BudgetShare, gauge: Gauge) -> Self {
        Self { counts: Mutex::default(), budget, gauge }
    }

    /// Records the latest assignment of one member.
    pub(super) fn record(&self, receiver: usize, member: usize, partitions: SpanPartitions) {
        let mut counts = self.counts.lock();
        counts.entry(receiver).or_default().insert(member, partitions);
        let (mut assigned, mut total) = (0, 0);
        for members in counts.values() {
            assigned += members.values().map(|it| it.assigned).sum::<usize>();
            total += members.values().map(|it| it.total).max().unwrap_or_default();
        }
        // A partition that moves between two members of this process is briefly counted twice.
        let share = assigned.min(total) as f64 / total.max(1) as f64;
        self.budget.set(share);
        self.gauge.set(share);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_share_adds_up_over_members_and_receivers() {
        let share = PartitionShare::new(<_>::default(), Gauge::new("share", "Share.").unwrap());
        for (case, receiver, member, assigned, total, want) in [
            ("no topic yet", 0, 0, 0, 0, 0.0),
            ("one member", 0, 0, 2, 8, 0.25),
            ("a second member", 0, 1, 2, 8, 0.5),
            ("it takes all, before the first has heard", 0, 1, 8, 8, 1.0),
            ("the first has heard", 0, 0, 0, 8, 1.0),
            ("a second receiver", 1, 0, 4, 8, 0.75),
        ] {
            share.record(receiver, member, SpanPartitions { assigned, total });
            assert_eq!(share.gauge.get(), want, "{case}");
        }
    }
}
