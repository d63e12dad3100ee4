//! Calls one outside service as fast as it can bear, and no faster.
//!
//! Nothing here knows what is being called: an attempt is any future that ends in a result or a
//! [`Failure`], and that enforces its own timeout.
//!
//! Invariant: [`Executor::run`] makes at most `1 + max_retries` attempts.
//! Invariant: the decisions are made by state machines that are given the time; only this file sleeps.

mod breaker;
mod concurrency;
mod gate;
mod queue;

use std::pin::pin;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use self::gate::{Admission, Gate, Pass};
pub(crate) use self::queue::{Queue, Room};
use super::retry::{Failure, Fault};

/// How hard a service may be pushed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    /// Attempts in flight at the start.
    pub initial_concurrency: usize,
    /// Attempts in flight at most.
    pub max_concurrency: usize,
    /// Further attempts after a failure that may pass.
    pub max_retries: u32,
}

/// Adaptive concurrency, retries and a circuit breaker around one service.
pub(crate) struct Executor {
    name: String,
    max_retries: u32,
    gate: Mutex<Gate>,
    changed: Notify,
    /// First attempts line up here, so that only the foremost is woken when the gate changes.
    line: tokio::sync::Mutex<()>,
}

impl Executor {
    /// An executor for the service that logs call `name`.
    pub(crate) fn new(name: impl Into<String>, policy: Policy) -> Self {
        Self {
            name: name.into(),
            max_retries: policy.max_retries,
            gate: Mutex::new(Gate::new(policy)),
            changed: Notify::new(),
            line: tokio::sync::Mutex::new(()),
        }
    }

    /// Runs `attempt` when there is room, and again while its failure may pass.
    pub(crate) async fn run<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut slot = {
            let _foremost = self.line.lock().await;
            self.enter().await?
        };
        let mut retries = 0;
        loop {
            let result = attempt().await;
            slot.leave(result.as_ref().err());
            let Err(failure) = result else { return result };
            match failure.delay(retries, fastrand::f64()).filter(|_| retries < self.max_retries) {
                Some(delay) => sleep(delay).await,
                None => return Err(failure),
            }
            retries += 1;
            slot = self.enter().await.map_err(|_| failure)?;
        }
    }

    /// Attempts that may be in flight now; none while the breaker is open.
    pub(crate) fn concurrency(&self) -> usize {
        self.gate.lock().concurrency()
    }

    async fn enter(&self) -> Result<Slot<'_>, Failure> {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let admission = self.gate.lock().enter(Instant::now().into_std());
            match admission {
                Admission::Go(pass) => return Ok(Slot { executor: self, pass: Some(pass) }),
                Admission::Refuse(failure) => return Err(failure),
                Admission::Wait(Some(until)) => _ = timeout_at(until.into(), changed).await,
                Admission::Wait(None) => changed.await,
            }
        }
    }
}

/// Room for one attempt, given back even if the attempt is cancelled.
struct Slot<'a> {
    executor: &'a Executor,
    pass: Option<Pass>,
}

impl Slot<'_> {
    fn leave(&mut self, failure: Option<&Failure>) {
        let Some(pass) = self.pass.take() else { return };
        let Executor { name, gate, changed, .. } = self.executor;
        let (was_open, is_open) = {
            let mut gate = gate.lock();
            let was_open = gate.is_open();
            gate.leave(pass, failure, Instant::now().into_std());
            (was_open, gate.is_open())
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

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.leave(Some(&Fault::Unsent.because("")));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::time::Duration;

    use futures_util::future::join_all;

    use super::*;

    fn executor(max_concurrency: usize) -> Executor {
        Executor::new(
            "test",
            Policy {
                initial_concurrency: max_concurrency.min(16),
                max_concurrency,
                max_retries: 3,
            },
        )
    }

    #[tokio::test(start_paused = true)]
    async fn only_failures_that_may_pass_are_retried() {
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
            assert_eq!(executor(8).run(attempt).await.unwrap_err().fault, fault);
            assert_eq!(attempts.get(), want, "{fault:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_holds_back_every_call() {
        let (executor, start, first) = (executor(8), Instant::now(), Cell::new(true));
        let attempt = || async {
            if first.replace(false) {
                Err(Failure {
                    retry_after: Some(Duration::from_secs(7)),
                    ..Fault::Throttled.because("")
                })
            } else {
                Ok(start.elapsed().as_secs())
            }
        };
        let (retried, other) = tokio::join!(executor.run(attempt), executor.run(attempt));
        assert_eq!((retried.unwrap(), other.unwrap()), (7, 7));
    }

    #[tokio::test(start_paused = true)]
    async fn a_service_with_an_unknown_limit_is_kept_busy_and_no_call_fails() {
        for (allowed, calls, least_use) in [(256, 8000, 0.85), (40, 2000, 0.7), (2, 200, 0.5)] {
            let (executor, start, busy) = (executor(256), Instant::now(), Cell::new(0));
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
            let results = join_all((0..calls).map(|_| executor.run(attempt))).await;
            assert!(results.iter().all(Result::is_ok), "{allowed} at once");
            let used = f64::from(calls) * 0.2 / f64::from(allowed) / start.elapsed().as_secs_f64();
            assert!(used > least_use, "{allowed} at once: {used}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_dead_service_is_left_alone_until_it_recovers() {
        let (executor, attempts, alive) = (executor(8), Cell::new(0), Cell::new(false));
        let attempt = || async {
            attempts.set(attempts.get() + 1);
            if alive.get() { Ok(()) } else { Err(Fault::Unavailable.because("HTTP 500")) }
        };
        let results = join_all((0..1000).map(|_| executor.run(attempt))).await;
        assert!(
            results.iter().all(|result| result.as_ref().unwrap_err().message.contains("HTTP 500"))
        );
        assert!(attempts.get() < 20, "{} attempts", attempts.get());

        alive.set(true);
        sleep(Duration::from_secs(60)).await;
        assert!(executor.run(attempt).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_attempt_gives_its_room_back() {
        let executor = executor(1);
        let hung = executor.run(std::future::pending::<Result<(), Failure>>);
        assert!(tokio::time::timeout(Duration::from_secs(1), hung).await.is_err());
        assert!(executor.run(|| async { Ok(()) }).await.is_ok());
    }
}
