//! Holds a request back while it and those in flight could, at their worst, pass a limit together.
//!
//! A request is charged by an estimate, which its reply may exceed many times over. Charging the
//! worst instead would turn away cases that fit, so the worst only decides how many go at once.
//!
//! Invariant: a request waits only for others that are in flight, so a lone one always goes.

use std::pin::pin;

use tokio::sync::Notify;

use super::{Budget, Spend, now};

/// Where requests wait for their turn, in order.
#[derive(Debug, Default)]
pub(super) struct Line {
    foremost: tokio::sync::Mutex<()>,
    ended: Notify,
}

/// The worst that one request in flight may spend. It is to be dropped once that is settled.
#[derive(Debug)]
pub(in crate::llm) struct Stake<'a> {
    budget: &'a Budget,
    ceiling: Spend,
}

impl Budget {
    /// Waits until a request that spends `ceiling` at most may go.
    pub(in crate::llm) async fn stake(&self, limit: Spend, ceiling: Spend) -> Stake<'_> {
        // The number of calls is never in doubt.
        let limit = Spend { calls: f64::INFINITY, ..limit };
        let _foremost = self.line.foremost.lock().await;
        loop {
            let mut ended = pin!(self.line.ended.notified());
            ended.as_mut().enable();
            {
                let mut state = self.state.lock();
                let together = state.staked + ceiling;
                if state.staked.calls == 0.0 || state.ledger.can_spend(limit, together, now()) {
                    state.staked = together;
                    return Stake { budget: self, ceiling };
                }
            }
            ended.await;
        }
    }
}

impl Drop for Stake<'_> {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        state.staked = state.staked - self.ceiling;
        self.budget.line.ended.notify_waiters();
    }
}
