//! Longer quiet periods for the services and root names whose spans have come late.

use std::hash::BuildHasher;
use std::num::NonZeroU16;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

use crate::otlp::Span;
use crate::util::clock::Time;

/// A hash of a service and a root name. Its 16 bits bound the map, and a collision only shares a wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RootKey(NonZeroU16);

impl RootKey {
    pub(super) fn of(root: &Span) -> Self {
        let hash = foldhash::quality::FixedState::default()
            .hash_one((root.origin().service(), root.name_bytes()));
        Self(NonZeroU16::new(hash as u16).unwrap_or(NonZeroU16::MIN))
    }
}

/// What all shards have learned from late spans.
#[derive(Debug, Default)]
pub struct AdaptiveQuiet {
    delays: RwLock<HashMap<RootKey, LearnedDelay>>,
    /// The quiet periods that were learned or renewed since [`AdaptiveQuiet::take_changes`].
    changes: Mutex<HashMap<u16, Duration>>,
}

#[derive(Debug, Clone, Copy, Default)]
struct LearnedDelay {
    quiet: Duration,
    expires: Time,
}

impl AdaptiveQuiet {
    /// A learned delay expires, so that one straggler does not slow a service's traces for good.
    const LIFETIME: Duration = Duration::from_secs(60 * 60);
    /// A delay is renewed at most this often, because each renewal is stored.
    const RENEWAL_INTERVAL: Duration = Duration::from_secs(60);

    /// Brings back a change from before a restart, which was made `age` ago.
    pub(crate) fn restore(&self, key: u16, quiet: Duration, age: Duration, now: Time) {
        if let (Some(key), Some(left)) = (NonZeroU16::new(key), Self::LIFETIME.checked_sub(age)) {
            self.delays.write().insert(RootKey(key), LearnedDelay { quiet, expires: now + left });
        }
    }

    /// Each root key whose quiet period was learned or renewed since the last call, with that period.
    pub(crate) fn take_changes(&self) -> Vec<(u16, Duration)> {
        self.changes.lock().drain().collect()
    }

    /// Notes that a span arrived after `silence`. The root then waits 1.5 times that, up to `max_quiet`.
    pub(super) fn learn(&self, root: RootKey, silence: Duration, max_quiet: Duration, now: Time) {
        let mut delays = self.delays.write();
        let delay = delays.entry(root).or_default();
        let known = if now < delay.expires { delay.quiet } else { Duration::ZERO };
        self.renew(root, delay, silence.mul_f32(1.5).min(max_quiet).max(known), now);
    }

    fn renew(&self, root: RootKey, delay: &mut LearnedDelay, quiet: Duration, now: Time) {
        let expires = now + Self::LIFETIME;
        if quiet != delay.quiet || expires - delay.expires >= Self::RENEWAL_INTERVAL {
            *delay = LearnedDelay { quiet, expires };
            self.changes.lock().insert(root.0.get(), quiet);
        }
    }

    /// The longest quiet period learned for any of `roots`; zero if there is none.
    ///
    /// A trace that `had_pause` longer than the configured `quiet` still needs the delay, and so renews it.
    pub(super) fn quiet_for<'a>(
        &self,
        roots: impl Iterator<Item = &'a Span>,
        had_pause: bool,
        now: Time,
    ) -> Duration {
        if self.delays.read().is_empty() {
            return Duration::ZERO;
        }
        let mut delays = self.delays.write();
        let learned = roots.filter_map(|root| {
            let root = RootKey::of(root);
            let delay = delays.get_mut(&root).filter(|delay| now < delay.expires)?;
            if had_pause {
                self.renew(root, delay, delay.quiet, now);
            }
            Some(delay.quiet)
        });
        learned.max().unwrap_or_default()
    }
}
