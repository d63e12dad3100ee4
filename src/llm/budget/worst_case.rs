//! Holds a request back while it and those in flight could, in the worst case, pass a limit together.
//!
//! A request is charged by an estimate, which its reply may exceed many times over. Charging the
//! worst case instead would skip cases that fit, so the worst case only limits how many go at once.
//!
//! Invariant: a request waits only for others that are in flight, so a lone one always goes.

use std::pin::pin;

use tokio::sync::Notify;

use super::{Budget, Spend, now};

/// The requests that wait for a [`WorstCasePermit`].
#[derive(Debug, Default)]
pub(super) struct Waiters {
    /// Requests queue on this lock, so that they go in order.
    first_in_line: tokio::sync::Mutex<()>,
    released: Notify,
}

/// Counts the worst case of one request in flight. Drop it once the request's charge is settled.
#[derive(Debug)]
pub(in crate::llm) struct WorstCasePermit<'a> {
    budget: &'a Budget,
    worst_case: Spend,
}

impl Budget {
    /// Waits until a request that may spend up to `worst_case` can go.
    pub(in crate::llm) async fn acquire(
        &self,
        limit: Spend,
        worst_case: Spend,
    ) -> WorstCasePermit<'_> {
        // The number of calls is never in doubt.
        let limit = Spend { calls: f64::INFINITY, ..limit };
        let _first_in_line = self.waiters.first_in_line.lock().await;
        loop {
            let mut released = pin!(self.waiters.released.notified());
            released.as_mut().enable();
            {
                let mut state = self.state.lock();
                let together = state.in_flight + worst_case;
                if state.in_flight.calls == 0.0 || state.ledger.can_spend(limit, together, now()) {
                    state.in_flight = together;
                    return WorstCasePermit { budget: self, worst_case };
                }
            }
            released.await;
        }
    }
}

impl Drop for WorstCasePermit<'_> {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.in_flight = state.in_flight - self.worst_case;
        self.budget.waiters.released.notify_waiters();
    }
}
