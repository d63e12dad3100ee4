//! The one clock. State machines are given a [`Time`], and only the loops that drive them read it.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// Nanoseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Time {
    /// The wall clock at the first call, plus the monotonic time since then, so it never steps back.
    ///
    /// It follows tokio's clock, so a test that pauses tokio's timers pauses this too.
    pub fn now() -> Self {
        static START: LazyLock<(Time, Instant)> = LazyLock::new(|| (Time::wall(), Instant::now()));
        let (wall, start) = *START;
        let now = tokio::time::Instant::now().into_std();
        // A paused clock may have stopped before the first call.
        (wall + now.saturating_duration_since(start))
            .earlier_by(start.saturating_duration_since(now))
    }

    /// The time of day, for timestamps that are stored or sent. It follows a suspend or a step of the
    /// system's clock, so it must not be compared with [`Time::now`], which times waits.
    pub fn wall() -> Self {
        Self(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// The time `duration` before this one, or the epoch.
    #[must_use]
    pub(crate) fn earlier_by(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub((Self(0) + duration).0))
    }
}

/// Waits until `deadline`.
pub(crate) async fn sleep_until(deadline: Time) {
    tokio::time::sleep(deadline - Time::now()).await;
}

/// Runs `future`, and gives `None` if it has not finished by `deadline`.
pub(crate) async fn timeout_at<T>(deadline: Time, future: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(deadline - Time::now(), future).await.ok()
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
