//! What the judges of one config share once they are started: their limits, their queue and their client.

use std::fmt;
use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::Resources;
use super::budget::Spend;
use super::cache::Key;
use super::executor::{Queue, Room};

pub(super) struct Session {
    pub resources: Resources,
    pub limit: Spend,
    pub client: reqwest::Client,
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
    pub evaluations: u64,
    pub needed: Spend,
    /// The start of the key of each call that is needed.
    seen: HashSet<u64>,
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
    pub(super) fn rehearse(&self, key: Key, estimate: Option<Spend>) -> bool {
        let Plan::Rehearsal(rehearsal) = &mut *self.plan.lock() else { return false };
        rehearsal.evaluations += 1;
        let start = u64::from_le_bytes(std::array::from_fn(|index| key[index]));
        if let Some(estimate) = estimate.filter(|_| rehearsal.seen.insert(start)) {
            rehearsal.needed.calls += estimate.calls;
            rehearsal.needed.tokens += estimate.tokens;
            rehearsal.needed.cost += estimate.cost;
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
    /// The share of cases whose calls fit in `limit`.
    pub(super) fn share_within(&self, limit: Spend) -> f64 {
        let shares =
            limit.each().into_iter().zip(self.needed.each()).map(|(limit, needed)| limit / needed);
        shares.fold(1.0, f64::min)
    }
}

/// What judging some recorded traces will take.
#[derive(Debug, Default)]
pub struct Forecast {
    pub(super) evaluations: u64,
    pub(super) needed: Spend,
    pub(super) share: f64,
    pub(super) is_priced: bool,
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { evaluations, needed: Spend { calls, tokens, cost }, share, is_priced } = *self;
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
                write!(
                    f,
                    "; `judge.budget` allows a sample of {:.1}%, about {:.0} calls",
                    share * 100.0,
                    share * calls
                )?;
            }
        }
        Ok(())
    }
}
