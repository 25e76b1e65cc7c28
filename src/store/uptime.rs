//! A clock that is never stepped, and that runs on while the host is suspended.

use std::time::Duration;

use super::error::millis;

/// Milliseconds since the host booted or, where that cannot be read, since this was first asked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Uptime(pub i64);

impl Uptime {
    #[cfg(unix)]
    pub fn now() -> Self {
        use rustix::time::{ClockId, clock_gettime};
        // Linux's monotonic clock leaves out the time for which it was suspended.
        #[cfg(target_os = "linux")]
        let time = clock_gettime(ClockId::Boottime);
        #[cfg(not(target_os = "linux"))]
        let time = clock_gettime(ClockId::Monotonic);
        Self(millis(time.try_into().unwrap_or_default()))
    }

    #[cfg(not(unix))]
    pub fn now() -> Self {
        use std::{sync::LazyLock, time::Instant};
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self(millis(START.elapsed()))
    }

    pub fn plus(self, time: Duration) -> Self {
        Self(self.0 + millis(time))
    }

    /// Zero if it has passed.
    pub fn time_left(self) -> Duration {
        Duration::from_millis((self.0 - Self::now().0).try_into().unwrap_or(0))
    }
}
