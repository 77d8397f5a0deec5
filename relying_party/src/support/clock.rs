//! The one reading of the wall clock.

use std::time::{Duration, SystemTime};

/// The time goes into challenges, so it stands still in a simulation.
pub(crate) fn time() -> SystemTime {
    #[cfg(feature = "simulation")]
    if super::random::is_predictable() {
        return SystemTime::UNIX_EPOCH;
    }
    SystemTime::now()
}

/// The time since 1970, or zero on a clock that is set before it.
pub fn now() -> Duration {
    let since = time().duration_since(SystemTime::UNIX_EPOCH);
    since.unwrap_or_default()
}

pub(crate) fn millis(time: Duration) -> i64 {
    i64::try_from(time.as_millis()).unwrap_or(i64::MAX)
}
