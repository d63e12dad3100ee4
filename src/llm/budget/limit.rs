//! The limits that apply to this instance, which may be a share of those of a consumer group.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Spend;

/// This instance's share of a shared budget, from 0 to 1. The Kafka receiver sets it.
#[derive(Debug, Clone, Default)]
pub(crate) struct BudgetShare(Arc<Mutex<f64>>);

impl BudgetShare {
    #[cfg(any(test, feature = "kafka"))]
    pub(crate) fn set(&self, share: f64) {
        *self.0.lock() = share;
    }
}

/// The limits of one config.
#[derive(Debug, Clone)]
pub(in crate::llm) struct Limit {
    /// The limits as they were written.
    pub whole: Spend,
    /// Present if other instances spend from the same limits.
    pub share: Option<BudgetShare>,
}

impl Limit {
    /// The most that this instance may spend at present.
    pub(in crate::llm) fn current(&self) -> Spend {
        let share = self.share.as_ref().map_or(1.0, |share| *share.0.lock());
        let [calls, tokens, cost] =
            self.whole.each().map(|limit| if limit.is_finite() { limit * share } else { limit });
        Spend { calls, tokens, cost }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_limit_follows_the_share_and_an_absent_one_stays_absent() {
        let (whole, share) = (Spend { calls: 80.0, cost: 2.0, ..Spend::UNLIMITED }, <_>::default());
        let limit = Limit { whole, share: Some(BudgetShare::clone(&share)) };
        for (part, calls, cost) in [(0.25, 20.0, 0.5), (0.0, 0.0, 0.0), (1.0, 80.0, 2.0)] {
            share.set(part);
            assert_eq!(limit.current(), Spend { calls, cost, ..Spend::UNLIMITED });
        }
        assert_eq!(Limit { whole, share: None }.current(), whole);
    }
}
