//! Decides which cases are judged when the budget does not cover them all.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::Gauge;

use super::budget::{Budget, Limit, Spend};
use super::cache::Key;
use super::dry_run::{DryRun, Forecast};

/// One sampler serves all the judges of a config.
pub(super) enum Sampler {
    /// Live traffic has no end, so the budget paces it.
    Paced { budget: Arc<Budget>, limit: Limit, probability: Gauge },
    /// The number of recorded traces is known, so they all get the same chance.
    Uniform(Mutex<Phase>),
}

pub(super) enum Phase {
    /// Every case is admitted, and its call is counted instead of sent.
    DryRun(DryRun),
    /// This share of the cases is admitted.
    Share(f64),
}

impl Sampler {
    /// If a case with this `draw` is admitted, gives the probability that it had of that.
    pub(super) fn admit(&self, draw: f64) -> Option<f64> {
        let probability = match self {
            Self::Paced { budget, limit, probability: gauge } => {
                let probability = budget.offer(limit.current(), draw);
                gauge.set(probability);
                probability
            }
            Self::Uniform(phase) => match *phase.lock() {
                Phase::DryRun(_) => 1.0,
                Phase::Share(share) => share,
            },
        };
        (draw < probability).then_some(probability)
    }

    /// During a dry run, counts a call and returns true. The caller must then not send it.
    pub(super) fn count_in_dry_run(&self, key: Key, draw: f64, estimate: Option<Spend>) -> bool {
        let Self::Uniform(phase) = self else { return false };
        let Phase::DryRun(dry_run) = &mut *phase.lock() else { return false };
        dry_run.record(key, draw, estimate);
        true
    }

    pub(super) fn begin_dry_run(&self) {
        if let Self::Uniform(phase) = self {
            *phase.lock() = Phase::DryRun(DryRun::default());
        }
    }

    /// From now on, admits the share of the counted cases that fits in `limit`.
    pub(super) fn end_dry_run(&self, limit: Spend, is_priced: bool) -> Option<Forecast> {
        let Self::Uniform(phase) = self else { return None };
        let mut phase = phase.lock();
        let Phase::DryRun(dry_run) = &*phase else { return None };
        let forecast = dry_run.forecast(limit, is_priced);
        *phase = Phase::Share(forecast.share);
        Some(forecast)
    }
}
