//! Longer quiet periods for the services and root names whose spans have come late.

use std::hash::BuildHasher;
use std::num::NonZeroU16;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;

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
pub struct AdaptiveQuiet(RwLock<HashMap<RootKey, LearnedDelay>>);

#[derive(Debug, Clone, Copy)]
struct LearnedDelay {
    quiet: Duration,
    expires: Time,
}

impl AdaptiveQuiet {
    /// A learned delay expires, so that one straggler does not slow a service's traces for good.
    const LIFETIME: Duration = Duration::from_secs(60 * 60);

    /// Notes that a span arrived after `silence`. The root then waits 1.5 times that, up to `max_quiet`.
    pub(super) fn learn(&self, root: RootKey, silence: Duration, max_quiet: Duration, now: Time) {
        let mut delays = self.0.write();
        let known = delays.get(&root).filter(|delay| now < delay.expires).map(|delay| delay.quiet);
        let quiet = silence.mul_f32(1.5).min(max_quiet).max(known.unwrap_or_default());
        delays.insert(root, LearnedDelay { quiet, expires: now + Self::LIFETIME });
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
        if self.0.read().is_empty() {
            return Duration::ZERO;
        }
        let mut delays = self.0.write();
        let learned = roots.filter_map(|root| {
            let delay = delays.get_mut(&RootKey::of(root)).filter(|delay| now < delay.expires)?;
            if had_pause {
                delay.expires = now + Self::LIFETIME;
            }
            Some(delay.quiet)
        });
        learned.max().unwrap_or_default()
    }
}
