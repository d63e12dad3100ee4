//! Decides which cases are judged when the budget does not cover them all.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::Gauge;

use super::budget::{Budget, Limit, ServiceKey, Spend};
use super::cache::Key;
use super::dry_run::{DryRun, Forecast, Shares};

/// What the sampler knows of a case.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub service: ServiceKey,
    pub draw: f64,
}

/// One sampler serves all the judges of a config.
pub(super) enum Sampler {
    /// Live traffic has no end, so the budget paces it.
    Paced { budget: Arc<Budget>, limit: Limit, probability: Gauge },
    /// The number of recorded traces is known, so all those of a service get the same chance.
    Planned(Mutex<Phase>),
}

pub(super) enum Phase {
    /// Every case is admitted, and its call is counted instead of sent.
    DryRun(DryRun),
    /// These shares of the cases are admitted.
    Shares(Shares),
}

impl Sampler {
    /// If `case` is admitted, gives the probability that it had of that.
    pub(super) fn admit(&self, case: Candidate) -> Option<f64> {
        match self {
            Self::Paced { budget, limit, probability: gauge } => {
                let probability = budget.offer(limit.current(), case.service, case.draw);
                gauge.set(probability);
                (case.draw < probability).then_some(probability)
            }
            Self::Planned(phase) => match &*phase.lock() {
                Phase::DryRun(_) => Some(1.0),
                Phase::Shares(shares) => shares.admit(case),
            },
        }
    }

    /// During a dry run, counts a call and returns true. The caller must then not send it.
    pub(super) fn count_in_dry_run(
        &self,
        key: Key,
        case: Candidate,
        estimate: Option<Spend>,
    ) -> bool {
        let Self::Planned(phase) = self else { return false };
        let Phase::DryRun(dry_run) = &mut *phase.lock() else { return false };
        dry_run.record(key, case, estimate);
        true
    }

    pub(super) fn begin_dry_run(&self) {
        if let Self::Planned(phase) = self {
            *phase.lock() = Phase::DryRun(DryRun::default());
        }
    }

    /// From now on, admits the shares of the counted cases that fit in `limit`.
    pub(super) fn end_dry_run(&self, limit: Spend, is_priced: bool) -> Option<Forecast> {
        let Self::Planned(phase) = self else { return None };
        let mut phase = phase.lock();
        let Phase::DryRun(dry_run) = &*phase else { return None };
        let (forecast, shares) = dry_run.forecast(limit, is_priced);
        *phase = Phase::Shares(shares);
        Some(forecast)
    }
}
