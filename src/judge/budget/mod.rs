//! Limits what judges spend, and spreads it over the traffic.
//!
//! Invariant: every request, be it a retry, is reserved before it is queued and on disk before it is sent.
//! Invariant: limits are arguments, so that one budget serves the configs before and after a reload.

mod file;
mod ledger;
mod meter;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use self::file::LedgerFile;
use self::ledger::Ledger;
pub(crate) use self::ledger::Spend;

/// What has been spent, and how much demand there is.
#[derive(Debug, Default)]
pub(super) struct Budget(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    ledger: Ledger,
    file: Option<LedgerFile>,
    cannot_save: bool,
}

impl Budget {
    /// The budget that is kept in `directory`.
    pub(super) fn open(directory: &Path) -> io::Result<Self> {
        let (file, ledger) = LedgerFile::open(directory)?;
        Ok(Self(Mutex::new(State { ledger, file: Some(file), cannot_save: false })))
    }

    /// Offers a case, which is admitted if its `draw` is under the probability that this returns.
    pub(super) fn offer(&self, limit: Spend, draw: f64) -> f64 {
        self.0.lock().ledger.offer(limit, draw, now())
    }

    /// Sets aside the `estimate` of one request, if it fits.
    pub(super) fn reserve(self: &Arc<Self>, limit: Spend, estimate: Spend) -> Option<Reservation> {
        let fits = self.0.lock().ledger.reserve(limit, estimate, now());
        fits.then(|| Reservation { budget: Arc::clone(self), estimate, sent_at: None })
    }

    fn record(&self, change: impl FnOnce(&mut Ledger)) {
        let State { ledger, file, cannot_save } = &mut *self.0.lock();
        change(ledger);
        let error = file.as_mut().and_then(|file| file.save(ledger).err());
        if let (Some(error), false) = (&error, *cannot_save) {
            tracing::warn!(
                "cannot save the judge budget, so a restart would forget recent spend: {error}"
            );
        }
        *cannot_save = error.is_some();
    }
}

/// The budget of one request. It is given back if the request is never sent.
#[derive(Debug)]
pub(super) struct Reservation {
    budget: Arc<Budget>,
    estimate: Spend,
    sent_at: Option<f64>,
}

impl Reservation {
    /// Charges the estimate, which stands unless the request is settled.
    pub(super) fn send(&mut self) {
        let sent_at = *self.sent_at.insert(now());
        self.budget.record(|ledger| ledger.spend(self.estimate, sent_at));
    }

    /// Replaces the estimate by what the provider reported.
    pub(super) fn settle(self, actual: Spend) {
        if let Some(sent_at) = self.sent_at {
            self.budget.record(|ledger| ledger.correct(self.estimate, actual, sent_at));
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.sent_at.is_none() {
            self.budget.0.lock().ledger.release(self.estimate);
        }
    }
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
