//! What the judges of one config share once they are started: their limits and their queue.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Resources;
use super::budget::Spend;
use super::cache::Key;
use crate::net::limiter::{Queue, Room};

pub(super) struct Session {
    pub resources: Resources,
    pub limit: Spend,
    pub queue: Arc<Queue>,
    pub plan: Mutex<Plan>,
}

/// Recorded traces are not paced: their number is known, so all get the same chance.
pub(super) enum Plan {
    Rehearsal(Box<Rehearsal>),
    Share(f64),
}

#[derive(Default)]
pub(super) struct Rehearsal {
    evaluations: u64,
    /// By the start of its key, each call that is needed, with the lowest draw that needs it.
    calls: HashMap<u64, (f64, Spend)>,
}

impl Session {
    /// The probability with which a case is admitted now, if one with this `draw` is.
    pub(super) fn admit(&self, draw: f64) -> Option<f64> {
        let probability = if self.resources.is_live {
            let probability = self.resources.budget.offer(self.limit, draw);
            self.resources.metrics.probability.set(probability);
            probability
        } else if let Plan::Share(share) = *self.plan.lock() {
            share
        } else {
            1.0
        };
        (draw < probability).then_some(probability)
    }

    /// In a rehearsal, notes what a call would spend (nothing if it is cached) and returns true.
    pub(super) fn rehearse(&self, key: Key, draw: f64, estimate: Option<Spend>) -> bool {
        let Plan::Rehearsal(rehearsal) = &mut *self.plan.lock() else { return false };
        rehearsal.evaluations += 1;
        let start = u64::from_le_bytes(std::array::from_fn(|index| key[index]));
        if let Some(estimate) = estimate {
            let (lowest, _) = rehearsal.calls.entry(start).or_insert((draw, estimate));
            *lowest = lowest.min(draw);
        }
        true
    }

    pub(super) fn take_room(&self, bytes: usize) -> Option<Room> {
        if self.resources.is_live {
            self.queue.try_take(bytes)
        } else {
            Some(self.queue.take(bytes))
        }
    }
}

impl Rehearsal {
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
