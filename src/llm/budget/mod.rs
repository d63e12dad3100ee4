//! Limits what judges spend, and spreads it over the traffic.
//!
//! Invariant: every request, including a retry, is reserved before it is queued. It is checked
//! again and written to disk before it is sent.
//! Invariant: limits are arguments, so that one budget serves the configs before and after a reload.

mod demand;
mod file;
mod ledger;
mod limit;
#[cfg(test)]
mod tests;
mod window;
mod worst_case;

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

pub(super) use self::demand::ServiceKey;
use self::file::LedgerFile;
pub(crate) use self::ledger::Spend;
use self::ledger::SpendLedger;
pub(crate) use self::limit::BudgetShare;
pub(super) use self::limit::Limit;
use self::worst_case::Waiters;
use crate::util::clock::Time;

/// What has been spent, and how much demand there is.
#[derive(Debug, Default)]
pub(super) struct Budget {
    state: Mutex<State>,
    waiters: Waiters,
}

#[derive(Debug, Default)]
struct State {
    ledger: SpendLedger,
    /// The most that the requests in flight may spend.
    in_flight: Spend,
    file: Option<LedgerFile>,
    cannot_save: bool,
}

impl Budget {
    /// The budget that is kept in `directory`.
    pub(super) fn open(directory: &Path) -> io::Result<Self> {
        let (file, ledger) = LedgerFile::open(directory)?;
        let state = State { ledger, file: Some(file), ..State::default() };
        Ok(Self { state: Mutex::new(state), waiters: Waiters::default() })
    }

    /// Offers a case, which is admitted if its `draw` is under the probability that this returns.
    pub(super) fn offer(&self, limit: Spend, service: ServiceKey, draw: f64) -> f64 {
        self.state.lock().ledger.offer(limit, service, draw, now())
    }

    /// Sets aside the `estimate` of one request, if it fits.
    pub(super) fn reserve(self: &Arc<Self>, limit: Spend, estimate: Spend) -> Option<Reservation> {
        let fits = self.state.lock().ledger.reserve(limit, estimate, now());
        fits.then(|| Reservation { budget: Arc::clone(self), limit, estimate })
    }

    fn record<T>(&self, change: impl FnOnce(&mut SpendLedger) -> T) -> T {
        let State { ledger, file, cannot_save, .. } = &mut *self.state.lock();
        let result = change(ledger);
        let error = file.as_mut().and_then(|file| file.save(ledger).err());
        if let (Some(error), false) = (&error, *cannot_save) {
            tracing::warn!(
                "cannot save the judge budget, so a restart would forget recent spend: {error}"
            );
        }
        *cannot_save = error.is_some();
        result
    }
}

/// The budget of one request that waits. It is given back when this is dropped.
#[derive(Debug)]
pub(super) struct Reservation {
    budget: Arc<Budget>,
    limit: Spend,
    estimate: Spend,
}

impl Reservation {
    /// Charges the latest `estimate`, unless replies that came during the wait have left too little.
    pub(super) fn charge(mut self, estimate: Spend) -> Option<PendingSpend> {
        let (reserved, sent_at) = (std::mem::take(&mut self.estimate), now());
        let fits = self.budget.record(|ledger| {
            ledger.release(reserved);
            ledger.spend(self.limit, estimate, sent_at)
        });
        fits.then(|| PendingSpend { budget: Arc::clone(&self.budget), estimate, sent_at })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.state.lock().ledger.release(self.estimate);
    }
}

/// The estimate of a request that was sent, which stands unless it is settled.
#[derive(Debug)]
pub(super) struct PendingSpend {
    budget: Arc<Budget>,
    estimate: Spend,
    sent_at: f64,
}

impl PendingSpend {
    /// Replaces the estimate by what the provider reported.
    pub(super) fn settle(self, actual: Spend) {
        self.budget.record(|ledger| ledger.correct(self.estimate, actual, self.sent_at));
    }
}

/// Seconds since the Unix epoch, as the ledger's file holds them.
fn now() -> f64 {
    (Time::now() - Time(0)).as_secs_f64()
}
