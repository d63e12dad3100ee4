//! Calls one outside service as fast as it can bear, and no faster.
//!
//! Nothing here knows what is being called: an attempt is any future that ends in a result or a
//! [`Failure`], and that enforces its own timeout.
//!
//! Invariant: [`Limiter::run`] makes at most `1 + max_retries` attempts.
//! Invariant: the decisions are made by state machines that are given the time; only this file sleeps.

mod breaker;
mod concurrency;
mod pool;
mod quota;
mod state;

use std::pin::pin;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

pub(crate) use self::pool::LimiterPool;
pub(crate) use self::quota::{ByteQuota, TrafficSource};
use self::state::{Admission, Attempt, LimiterState};
use super::credentials::Credentials;
use super::retry::{Failure, Fault};
use crate::util::clock::{Time, timeout_at};

/// How hard a service may be pushed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Policy {
    /// Attempts in flight at the start.
    pub initial_concurrency: usize,
    /// Attempts in flight at most.
    pub max_concurrency: usize,
    /// Further attempts after a transient failure.
    pub max_retries: u32,
}

/// Adaptive concurrency, retries and a circuit breaker around one service.
pub(crate) struct Limiter {
    name: String,
    policy: Policy,
    state: Mutex<LimiterState>,
    changed: Notify,
    /// First attempts queue on this lock, so that a change of the state wakes only one of them.
    waiters: tokio::sync::Mutex<()>,
}

impl Limiter {
    fn new(name: impl Into<String>, policy: Policy) -> Self {
        Self {
            name: name.into(),
            policy,
            state: Mutex::new(LimiterState::new(policy)),
            changed: Notify::new(),
            waiters: tokio::sync::Mutex::new(()),
        }
    }

    /// As [`Self::run`], for attempts that send `credentials`. When those are rotated, the breaker
    /// closes, and a call that was denied meanwhile is made once more.
    pub(crate) async fn run_with<T, F>(
        &self,
        credentials: &Credentials,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut may_repeat = true;
        loop {
            let rotations = credentials.rotations();
            if credentials.take_rotation() {
                self.state.lock().close_breaker();
                self.changed.notify_waiters();
            }
            let result = self.run(&mut attempt).await;
            let is_denied = result.as_ref().is_err_and(|failure| failure.fault == Fault::Denied);
            if !(is_denied
                && std::mem::take(&mut may_repeat)
                && credentials.rotations() > rotations)
            {
                return result;
            }
        }
    }

    /// Runs `attempt` once the concurrency limit allows, and again after a transient failure.
    async fn run<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut permit = {
            let _first_in_line = self.waiters.lock().await;
            self.acquire().await?
        };
        let mut retries = 0;
        loop {
            let result = attempt().await;
            permit.release(result.as_ref().err());
            let Err(failure) = result else { return result };
            match failure
                .delay(retries, fastrand::f64())
                .filter(|_| retries < self.policy.max_retries)
            {
                Some(delay) => sleep(delay).await,
                None => return Err(failure),
            }
            retries += 1;
            permit = self.acquire().await.map_err(|_| failure)?;
        }
    }

    /// Attempts that may be in flight now; none while the breaker is open.
    pub(crate) fn concurrency(&self) -> usize {
        self.state.lock().concurrency()
    }

    async fn acquire(&self) -> Result<Permit<'_>, Failure> {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let admission = self.state.lock().acquire(Time::now());
            match admission {
                Admission::Go(attempt) => {
                    return Ok(Permit { limiter: self, attempt: Some(attempt) });
                }
                Admission::Refuse(failure) => return Err(failure),
                Admission::Wait(Some(until)) => _ = timeout_at(until, changed).await,
                Admission::Wait(None) => changed.await,
            }
        }
    }
}

/// One attempt's share of the concurrency limit. It is given back even if the attempt is cancelled.
struct Permit<'a> {
    limiter: &'a Limiter,
    attempt: Option<Attempt>,
}

impl Permit<'_> {
    fn release(&mut self, failure: Option<&Failure>) {
        let Some(attempt) = self.attempt.take() else { return };
        let Limiter { name, state, changed, .. } = self.limiter;
        let (was_open, is_open) = {
            let mut state = state.lock();
            let was_open = state.is_open();
            state.release(attempt, failure, Time::now());
            (was_open, state.is_open())
        };
        changed.notify_waiters();
        match (was_open, is_open, failure) {
            (false, true, Some(failure)) => {
                tracing::warn!("calls to {name} are suspended: {failure}")
            }
            (true, false, _) => tracing::info!("{name} answers again"),
            _ => {}
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.release(Some(&Fault::Unsent.because("")));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use futures_util::future::join_all;

    use super::*;

    fn limiter(max_concurrency: usize) -> Limiter {
        Limiter::new(
            "test",
            Policy {
                initial_concurrency: max_concurrency.min(16),
                max_concurrency,
                max_retries: 3,
            },
        )
    }

    #[tokio::test(start_paused = true)]
    async fn only_transient_failures_are_retried() {
        use Fault::*;
        for (fault, want) in [
            (Throttled, 4),
            (Timeout, 4),
            (Unavailable, 4),
            (Denied, 1),
            (Rejected, 1),
            (Unsent, 1),
        ] {
            let attempts = Cell::new(0);
            let attempt = || async {
                attempts.set(attempts.get() + 1);
                Err::<(), _>(fault.because("no"))
            };
            assert_eq!(limiter(8).run(attempt).await.unwrap_err().fault, fault);
            assert_eq!(attempts.get(), want, "{fault:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_holds_back_every_call() {
        let (limiter, start, first) = (limiter(8), Time::now(), Cell::new(true));
        let attempt = || async {
            if first.replace(false) {
                Err(Failure {
                    retry_after: Some(Duration::from_secs(7)),
                    ..Fault::Throttled.because("")
                })
            } else {
                Ok((Time::now() - start).as_secs())
            }
        };
        let (retried, other) = tokio::join!(limiter.run(attempt), limiter.run(attempt));
        assert_eq!((retried.unwrap(), other.unwrap()), (7, 7));
    }

    #[tokio::test(start_paused = true)]
    async fn a_service_with_an_unknown_limit_is_kept_busy_and_no_call_fails() {
        for (allowed, calls, least_use) in [(256, 8000, 0.85), (40, 2000, 0.7), (2, 200, 0.5)] {
            let (limiter, start, busy) = (limiter(256), Time::now(), Cell::new(0));
            let attempt = || async {
                if busy.get() == allowed {
                    return Err(Fault::Throttled.because(""));
                }
                busy.set(busy.get() + 1);
                sleep(Duration::from_millis(200)).await;
                busy.set(busy.get() - 1);
                Ok(())
            };
            // Retries are jittered by the thread's generator.
            fastrand::seed(1);
            let results = join_all((0..calls).map(|_| limiter.run(attempt))).await;
            assert!(results.iter().all(Result::is_ok), "{allowed} at once");
            let used =
                f64::from(calls) * 0.2 / f64::from(allowed) / (Time::now() - start).as_secs_f64();
            assert!(used > least_use, "{allowed} at once: {used}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_service_is_left_alone_until_it_recovers() {
        let (limiter, attempts, alive) = (limiter(8), Cell::new(0), Cell::new(false));
        let attempt = || async {
            attempts.set(attempts.get() + 1);
            if alive.get() { Ok(()) } else { Err(Fault::Unavailable.because("HTTP 500")) }
        };
        let results = join_all((0..1000).map(|_| limiter.run(attempt))).await;
        assert!(
            results.iter().all(|result| result.as_ref().unwrap_err().message.contains("HTTP 500"))
        );
        assert!(attempts.get() < 20, "{} attempts", attempts.get());

        alive.set(true);
        sleep(Duration::from_secs(60)).await;
        assert!(limiter.run(attempt).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_attempt_gives_its_permit_back() {
        let limiter = limiter(1);
        let hung = limiter.run(std::future::pending::<Result<(), Failure>>);
        assert!(tokio::time::timeout(Duration::from_secs(1), hung).await.is_err());
        assert!(limiter.run(|| async { Ok(()) }).await.is_ok());
    }
}
