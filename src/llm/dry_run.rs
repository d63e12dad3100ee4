//! Counts the calls that recorded traces would cause, in order to announce them and fit them to the budget.

use std::fmt;

use foldhash::HashMap;

use super::budget::Spend;
use super::cache::Key;

#[derive(Default)]
pub(super) struct DryRun {
    evaluations: u64,
    /// Each call that is needed, by the start of its cache key, with the lowest draw that needs it.
    calls: HashMap<u64, (f64, Spend)>,
}

impl DryRun {
    /// Counts one evaluation. It has no `estimate` if its verdict is cached.
    pub(super) fn record(&mut self, key: Key, draw: f64, estimate: Option<Spend>) {
        self.evaluations += 1;
        let start = u64::from_le_bytes(std::array::from_fn(|index| key[index]));
        if let Some(estimate) = estimate {
            let (lowest, _) = self.calls.entry(start).or_insert((draw, estimate));
            *lowest = lowest.min(draw);
        }
    }

    /// Takes calls in the order of their draws while they fit in `limit`. The first draw that is
    /// left out is the share: weighting by its inverse is unbiased, and the sample never overshoots.
    pub(super) fn forecast(&self, limit: Spend, is_priced: bool) -> Forecast {
        let mut calls: Vec<_> = self.calls.values().copied().collect();
        calls.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let (mut needed, mut share) = (Spend::default(), 1.0_f64);
        for &(draw, estimate) in &calls {
            needed = needed + estimate;
            if !needed.is_within(limit) {
                share = share.min(draw);
            }
        }
        let allowed = calls.partition_point(|(draw, _)| *draw < share) as f64;
        Forecast { evaluations: self.evaluations, needed, share, allowed, is_priced }
    }
}

/// What judging some recorded traces will take.
#[derive(Debug, Default)]
pub(crate) struct Forecast {
    evaluations: u64,
    needed: Spend,
    /// The share of cases that the budget allows.
    pub(super) share: f64,
    /// The calls of that share.
    allowed: f64,
    is_priced: bool,
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { evaluations, needed: Spend { calls, tokens, cost }, share, allowed, is_priced } =
            *self;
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
            }
        }
        Ok(())
    }
}
