//! Time as a value. State machines are given a [`Time`]; only the loops that drive them read the clock.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// Nanoseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Time {
    /// The wall clock at the first call plus monotonic time since, so it never steps back.
    pub fn now() -> Self {
        static START: LazyLock<(Time, Instant)> = LazyLock::new(|| {
            (Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now())
        });
        START.0 + START.1.elapsed()
    }

    /// The time `duration` before this one, or the epoch.
    #[must_use]
    pub(crate) fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub((Self(0) + duration).0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }
}

/// Zero if `earlier` is in fact later.
impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
