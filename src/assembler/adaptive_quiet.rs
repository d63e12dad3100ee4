//! Longer quiet periods for the services and root names whose spans have come late.

use std::hash::BuildHasher;
use std::num::NonZeroU16;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::otlp::Span;
use crate::util::clock::Time;

/// A service and root name. It is short so that few can exist; two that collide only share a wait.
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
pub struct AdaptiveQuiet(RwLock<HashMap<RootKey, Lesson>>);

#[derive(Debug, Clone, Copy)]
struct Lesson {
    quiet: Duration,
    expires: Time,
}

impl AdaptiveQuiet {
    /// So that one straggler does not slow a service's traces for good.
    const LIFETIME: Duration = Duration::from_secs(60 * 60);

    /// Notes that a span came after `silence`, and from now on waits half as long again, up to `longest`.
    pub(super) fn learn(&self, root: RootKey, silence: Duration, longest: Duration, now: Time) {
        let mut lessons = self.0.write();
        let known =
            lessons.get(&root).filter(|lesson| now < lesson.expires).map(|lesson| lesson.quiet);
        let quiet = silence.mul_f32(1.5).min(longest).max(known.unwrap_or_default());
        lessons.insert(root, Lesson { quiet, expires: now + Self::LIFETIME });
    }

    /// The longest quiet period learned for any of `roots`; zero if there is none.
    ///
    /// A trace that had a pause which only the lesson bridged shows that the lesson is still needed.
    pub(super) fn quiet_for<'a>(
        &self,
        roots: impl Iterator<Item = &'a Span>,
        had_pause: bool,
        now: Time,
    ) -> Duration {
        if self.0.read().is_empty() {
            return Duration::ZERO;
        }
        let mut lessons = self.0.write();
        let learned = roots.filter_map(|root| {
            let lesson =
                lessons.get_mut(&RootKey::of(root)).filter(|lesson| now < lesson.expires)?;
            if had_pause {
                lesson.expires = now + Self::LIFETIME;
            }
            Some(lesson.quiet)
        });
        learned.max().unwrap_or_default()
    }
}
