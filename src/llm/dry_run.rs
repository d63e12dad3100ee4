//! Counts the calls that recorded traces would cause, in order to announce them and fit them to the budget.

use std::fmt;

use foldhash::HashMap;

use super::budget::{ServiceKey, Spend};
use super::cache::Key;
use super::sampler::Candidate;

#[derive(Default)]
pub(super) struct DryRun {
    evaluations: u64,
    /// Each call that a service needs, by the start of its cache key, with the lowest draw that needs it.
    calls: HashMap<(u64, ServiceKey), (f64, Spend)>,
}

impl DryRun {
    /// Counts one evaluation. It has no `estimate` if its verdict is cached.
    pub(super) fn record(&mut self, key: Key, case: Candidate, estimate: Option<Spend>) {
        self.evaluations += 1;
        let start = u64::from_le_bytes(std::array::from_fn(|index| key[index]));
        if let Some(estimate) = estimate {
            let (lowest, _) =
                self.calls.entry((start, case.service)).or_insert((case.draw, estimate));
            *lowest = lowest.min(case.draw);
        }
    }

    /// Priority sampling: takes calls in the order of their ranks while they fit in `limit`. The
    /// first rank that is left out gives the shares, so weighting by their inverses is unbiased,
    /// and the sample never overshoots.
    pub(super) fn forecast(&self, limit: Spend, is_priced: bool) -> (Forecast, Shares) {
        let mut shares = Shares::default();
        self.calls
            .keys()
            .for_each(|(_, service)| *shares.calls.entry(*service).or_default() += 1.0);
        let ranked = |(&(call, service), &(draw, estimate)): (&(u64, _), &(_, Spend))| {
            (call, shares.rank(Candidate { service, draw }), estimate)
        };
        let mut calls: Vec<_> = self.calls.iter().map(ranked).collect();
        // A call that several services need is made once, for the first of them.
        calls.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        calls.dedup_by_key(|(call, ..)| *call);
        calls.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
        let (mut needed, mut allowed) = (Spend::default(), 0.0);
        for &(_, rank, estimate) in &calls {
            needed = needed + estimate;
            if needed.is_within(limit) {
                allowed += 1.0;
            } else {
                shares.cutoff.get_or_insert(rank);
            }
        }
        let forecast = Forecast {
            evaluations: self.evaluations,
            needed,
            share: shares.calls.keys().map(|service| shares.of(*service)).fold(1.0, f64::min),
            services: shares.calls.len(),
            allowed,
            is_priced,
        };
        (forecast, shares)
    }
}

/// The share of each service's recorded cases that is judged. By default all are.
#[derive(Default)]
pub(super) struct Shares {
    /// The calls that each service needs.
    calls: HashMap<ServiceKey, f64>,
    /// The lowest rank that is left out. It is about the most calls that any one service gets.
    cutoff: Option<f64>,
}

impl Shares {
    /// If `case` is admitted, gives the probability that it had of that.
    pub(super) fn admit(&self, case: Candidate) -> Option<f64> {
        self.cutoff.is_none_or(|cutoff| self.rank(case) < cutoff).then(|| self.of(case.service))
    }

    /// About how many calls of its service come before `case`.
    fn rank(&self, case: Candidate) -> f64 {
        case.draw * self.calls_of(case.service)
    }

    fn of(&self, service: ServiceKey) -> f64 {
        self.cutoff.map_or(1.0, |cutoff| (cutoff / self.calls_of(service)).min(1.0))
    }

    fn calls_of(&self, service: ServiceKey) -> f64 {
        self.calls.get(&service).copied().unwrap_or_default()
    }
}

/// What judging some recorded traces will take.
#[derive(Debug, Default)]
pub(crate) struct Forecast {
    evaluations: u64,
    needed: Spend,
    /// The share of the busiest service's cases that the budget allows.
    share: f64,
    services: usize,
    /// The calls that the budget allows.
    allowed: f64,
    is_priced: bool,
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { evaluations, needed, share, services, allowed, is_priced } = *self;
        let Spend { calls, tokens, cost } = needed;
        let plural = |count: u64| if count == 1 { "" } else { "s" };
        write!(
            f,
            "{calls} judge call{} for {evaluations} evaluation{}",
            plural(calls as u64),
            plural(evaluations)
        )?;
        if let free @ 1.. = evaluations - calls as u64 {
            write!(f, " ({free} cached or repeated)")?;
        }
        if calls > 0.0 {
            write!(f, ", at a high estimate {tokens} tokens")?;
            if is_priced {
                write!(f, " and a cost of {cost:.2}")?;
            }
            if share < 1.0 {
                let percent = share * 100.0;
                write!(f, "; `judge.budget` allows {allowed} of them, a sample of {percent:.1}%")?;
                if services > 1 {
                    f.write_str(" for the busiest service")?;
                }
            }
        }
        Ok(())
    }
}
