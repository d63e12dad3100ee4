//! Lets a reloaded config take over the limiters of the config before it.
//!
//! Invariant: the pool keeps no limiter alive, and getting one changes no other. A config that is
//! rejected half-way therefore leaves the running one as it was.

use std::any::Any;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{Limiter, Policy};

/// The limiters that are in use, oldest first, each with the destination that it guards.
#[derive(Default)]
pub(crate) struct LimiterPool(Mutex<Vec<(Destination, Weak<Limiter>)>>);

/// Each kind of evaluator describes its destinations with a type of its own.
type Destination = Box<dyn Any + Send>;

impl LimiterPool {
    /// The limiter for `destination`, which logs call `name`.
    ///
    /// `destination` holds the settings whose change may cure a failure, such as the address and the
    /// key. If only `policy` is new, a new limiter starts with the breaker and the pause of the last.
    pub(crate) fn get<D: PartialEq + Send + 'static>(
        &self,
        name: String,
        destination: D,
        policy: Policy,
    ) -> Arc<Limiter> {
        let mut entries = self.0.lock();
        entries.retain(|(_, limiter)| limiter.strong_count() > 0);
        let known: Vec<_> = (entries.iter())
            .filter(|(other, _)| other.downcast_ref() == Some(&destination))
            .filter_map(|(_, limiter)| limiter.upgrade())
            .collect();
        if let Some(same) = known.iter().find(|limiter| limiter.policy == policy) {
            return Arc::clone(same);
        }
        let limiter = Arc::new(Limiter::new(name, policy));
        if let Some(last) = known.last() {
            limiter.state.lock().inherit_suspension(&last.state.lock());
        }
        entries.push((Box::new(destination), Arc::downgrade(&limiter)));
        limiter
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::net::retry::{Failure, Fault};

    const POLICY: Policy = Policy { initial_concurrency: 4, max_concurrency: 4, max_retries: 0 };

    #[tokio::test(start_paused = true)]
    async fn a_pause_lasts_while_some_config_uses_its_destination() {
        let pool = LimiterPool::default();
        let get = |destination: &'static str, policy| pool.get(String::new(), destination, policy);
        let is_paused =
            async |limiter: Arc<Limiter>| limiter.run(|| async { Ok(()) }).await.is_err();
        let running = get("a", POLICY);
        let retry_after = Some(Duration::from_secs(600));
        let throttled =
            || async { Err::<(), _>(Failure { retry_after, ..Fault::Throttled.because("") }) };
        running.run(throttled).await.unwrap_err();

        assert!(Arc::ptr_eq(&running, &get("a", POLICY)));
        assert!(is_paused(get("a", Policy { max_retries: 1, ..POLICY })).await);
        assert!(!is_paused(get("b", POLICY)).await);

        drop(running);
        assert!(!is_paused(get("a", POLICY)).await);
        assert_eq!(pool.0.lock().len(), 1, "unused entries are freed");
    }
}
