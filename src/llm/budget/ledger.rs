//! The three limits of a budget, taken together.
//!
//! Invariant: no I/O and no clock here; the caller supplies `now`.
//! Invariant: nothing is reserved or sent that would take any window over its limit.

use super::demand::ServiceKey;
use super::window::SpendWindow;

const HOUR: f64 = 3600.0;

/// An amount of each thing that a budget limits.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Spend {
    pub calls: f64,
    pub tokens: f64,
    pub cost: f64,
}

impl Spend {
    /// The limit of a budget that has none.
    pub(crate) const UNLIMITED: Self =
        Self { calls: f64::INFINITY, tokens: f64::INFINITY, cost: f64::INFINITY };

    pub(crate) fn each(self) -> [f64; 3] {
        [self.calls, self.tokens, self.cost]
    }

    pub(crate) fn is_within(self, limit: Self) -> bool {
        self.each().into_iter().zip(limit.each()).all(|(amount, limit)| amount <= limit)
    }
}

impl std::ops::Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            tokens: self.tokens + other.tokens,
            cost: self.cost + other.cost,
        }
    }
}

impl std::ops::Sub for Spend {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + Self { calls: -other.calls, tokens: -other.tokens, cost: -other.cost }
    }
}

/// Calls and tokens of the last hour, and cost of the last day.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct SpendLedger([SpendWindow; 3]);

impl Default for SpendLedger {
    fn default() -> Self {
        Self([SpendWindow::new(HOUR), SpendWindow::new(HOUR), SpendWindow::new(24.0 * HOUR)])
    }
}

impl SpendLedger {
    /// Offers a case, which is admitted if its `draw` is under the probability that this returns.
    pub(super) fn offer(&mut self, limit: Spend, service: ServiceKey, draw: f64, now: f64) -> f64 {
        self.advance(now);
        let each = self.with(limit).map(|(window, limit)| window.offer(limit, service));
        let probability = each.fold(1.0, f64::min);
        if draw < probability {
            self.0.iter_mut().for_each(SpendWindow::admit);
        }
        probability
    }

    /// Sets `amount` aside for a call, if it fits.
    pub(super) fn reserve(&mut self, limit: Spend, amount: Spend, now: f64) -> bool {
        self.advance(now);
        let fits = self.fits(limit, amount, SpendWindow::left);
        if fits {
            self.with(amount).for_each(|(window, amount)| window.reserve(amount));
        }
        fits
    }

    /// Gives back what was set aside.
    pub(super) fn release(&mut self, amount: Spend) {
        self.with(amount).for_each(|(window, amount)| window.reserve(-amount));
    }

    /// Whether `amount` fits beside what was sent. Reservations do not count against it.
    pub(super) fn can_spend(&mut self, limit: Spend, amount: Spend, now: f64) -> bool {
        self.advance(now);
        self.fits(limit, amount, SpendWindow::unspent)
    }

    /// Charges a call that is about to be sent, if it fits.
    pub(super) fn spend(&mut self, limit: Spend, amount: Spend, now: f64) -> bool {
        let fits = self.can_spend(limit, amount, now);
        if fits {
            self.with(amount).for_each(|(window, amount)| window.charge(amount, now));
        }
        fits
    }

    /// Replaces the estimate of a call that was sent at the time `at`.
    pub(super) fn correct(&mut self, estimate: Spend, actual: Spend, at: f64) {
        self.with(actual - estimate).for_each(|(window, excess)| window.charge(excess, at));
    }

    pub(super) fn stored_numbers(&mut self) -> impl Iterator<Item = &mut f64> {
        self.0.iter_mut().flat_map(SpendWindow::stored_numbers)
    }

    fn fits(&self, limit: Spend, amount: Spend, available: fn(&SpendWindow, f64) -> f64) -> bool {
        (0..3).all(|kind| amount.each()[kind] <= available(&self.0[kind], limit.each()[kind]))
    }

    fn advance(&mut self, now: f64) {
        self.0.iter_mut().for_each(|window| window.advance(now));
    }

    fn with(&mut self, amount: Spend) -> impl Iterator<Item = (&mut SpendWindow, f64)> {
        self.0.iter_mut().zip(amount.each())
    }
}
