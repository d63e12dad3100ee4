//! Tracks one kind of spend over a sliding window, and paces it.
//!
//! A budget that stops when it is used up judges only the start of each hour. This one compares
//! recent demand with the highest even rate that the window still allows. The ratio is the share of
//! all cases that can be judged, and it is divided so that the busiest services are thinned first.
//!
//! Invariant: no I/O and no clock here; the caller supplies `now`, in seconds since the epoch.
//! Invariant: the probability depends on the past alone, so weighting by its inverse is unbiased.

use super::demand::{Demand, ServiceKey};

/// A window is counted in this many slots. One more is kept, since the oldest is partly inside.
const SLOTS: usize = 60;
/// Demand is averaged over this share of the window.
const DEMAND_WINDOW: f64 = 1.0 / 6.0;
/// The pace is planned for a window longer by this share, which keeps a reserve for surges and retries.
const SLACK: f64 = 0.1;
/// Fewer recent cases than this show no rate. They are all judged while half of the limit is left.
const MIN_CASES: f64 = 16.0;
/// Quiet services together may spend this share of the limit, whatever the pace.
const QUIET_SHARE: f64 = 0.5;
/// They leave this share of the reserve, so that every case keeps a chance.
const KEPT_RESERVE: f64 = 0.25;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct SpendWindow {
    window: f64,
    now: f64,
    /// Spend by slot, the current one first.
    slots: [f64; SLOTS + 1],
    /// What is reserved for calls that have not been sent.
    reserved: f64,
    /// Cases offered, cases admitted, and what those spent, all fading with age.
    offered: f64,
    admitted: f64,
    spent: f64,
    /// How `offered` divides among services. Only the proportions are used, so they need not be stored.
    recent_demand: Demand,
    /// The cases of each service, fading over the whole window.
    window_demand: Demand,
}

impl SpendWindow {
    pub(super) fn new(window: f64) -> Self {
        Self {
            window,
            now: 0.0,
            slots: [0.0; SLOTS + 1],
            reserved: 0.0,
            offered: 0.0,
            admitted: 0.0,
            spent: 0.0,
            recent_demand: Demand::default(),
            window_demand: Demand::default(),
        }
    }

    pub(super) fn advance(&mut self, now: f64) {
        if now <= self.now {
            // A clock that was set back neither frees the budget nor freezes it.
            if self.age(now) > 1 {
                self.now = now;
            }
            return;
        }
        let before = std::mem::replace(&mut self.now, now);
        let passed = self.age(before).min(self.slots.len());
        self.slots.rotate_right(passed);
        self.slots[..passed].fill(0.0);
        let fade = ((before - now) / (self.window * DEMAND_WINDOW)).exp();
        self.offered *= fade;
        self.admitted *= fade;
        self.spent *= fade;
        self.recent_demand.fade(fade);
        self.window_demand.fade(fade.powf(DEMAND_WINDOW));
    }

    /// What may still be spent now.
    pub(super) fn left(&self, limit: f64) -> f64 {
        self.unspent(limit) - self.reserved
    }

    /// What has not been spent, including what is reserved.
    pub(super) fn unspent(&self, limit: f64) -> f64 {
        limit - self.slots.iter().sum::<f64>()
    }

    /// Counts a case of `service`, and gives the probability with which it can be judged.
    pub(super) fn offer(&mut self, limit: f64, service: ServiceKey) -> f64 {
        self.recent_demand.offer(service);
        self.window_demand.offer(service);
        let probability = if limit.is_finite() { self.probability(limit, service) } else { 1.0 };
        self.offered += 1.0;
        probability
    }

    /// Counts the case that was last offered as admitted.
    pub(super) fn admit(&mut self) {
        self.admitted += 1.0;
    }

    fn probability(&self, limit: f64, service: ServiceKey) -> f64 {
        let left = self.left(limit);
        if left <= 0.0 {
            return 0.0;
        }
        if self.offered < MIN_CASES && left > limit / 2.0 {
            return 1.0;
        }
        // Old spend leaves the window slot by slot; the pace must fit at each of those moments.
        let (mut available, mut pace) = (left, f64::INFINITY);
        for (slots_ahead, leaving) in self.slots.iter().rev().enumerate() {
            pace = pace.min(available / (slots_ahead as f64 / SLOTS as f64 + SLACK));
            available += leaving;
        }
        // Inside the reserve the pace falls faster than the reserve does, so it does not run out.
        let reserve = limit * SLACK / (1.0 + SLACK);
        let allowance = pace * DEMAND_WINDOW * (left / reserve).min(1.0);
        let per_case = self.spent / self.admitted;
        let demand = self.offered * per_case;
        // A busy service's burst lowers the pace for a whole window. Quiet services did not cause
        // that, so they are held only to their share of the limit.
        let is_exempt = || {
            left - per_case > reserve * KEPT_RESERVE
                && self.window_demand.is_quiet(service, limit * QUIET_SHARE / per_case)
        };
        if demand > allowance && !is_exempt() {
            self.recent_demand.fair_share(service, allowance / demand)
        } else {
            1.0
        }
    }

    /// Reserves `amount`, or releases it if it is negative.
    pub(super) fn reserve(&mut self, amount: f64) {
        self.reserved = (self.reserved + amount).max(0.0);
        self.spent = (self.spent + amount).max(0.0);
    }

    /// Adds to, or corrects, the spend at the time `at`.
    pub(super) fn charge(&mut self, amount: f64, at: f64) {
        let age = self.age(at);
        if let Some(slot) = self.slots.get_mut(age) {
            *slot = (*slot + amount).max(0.0);
            self.spent = (self.spent + amount).max(0.0);
        }
    }

    /// Everything that outlives the process, in the order of the file.
    pub(super) fn stored_numbers(&mut self) -> impl Iterator<Item = &mut f64> {
        [&mut self.now, &mut self.offered, &mut self.admitted, &mut self.spent]
            .into_iter()
            .chain(&mut self.slots)
    }

    /// How many slots ago `at` was.
    fn age(&self, at: f64) -> usize {
        let slot = |time: f64| (time * SLOTS as f64 / self.window) as usize;
        slot(self.now).saturating_sub(slot(at))
    }
}
