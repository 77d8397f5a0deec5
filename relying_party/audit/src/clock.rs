//! Time. A seal is never dated before the last one, so one reading that is far too late would
//! spoil the log for as long; the sealer therefore holds the wall clock to a monotonic one.

use std::fmt::Display;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use crate::Error;

/// How far two machines' clocks may differ, in seconds.
pub(crate) const SKEW: u64 = 300;
const DAY: u64 = 24 * 60 * 60;

/// Both clocks, in seconds: since 1970, and since some moment in this process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) wall: u64,
    pub(crate) monotonic: u64,
}

/// The first reading that a sealer believed.
#[derive(Default)]
pub(crate) struct Baseline(Option<Now>);

impl Now {
    pub(crate) fn read() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        Self {
            wall: pqsk_rp::now().as_secs(),
            monotonic: START.elapsed().as_secs(),
        }
    }
}

impl Baseline {
    /// Refuses a wall clock that has jumped ahead or, at first, is far ahead of the last seal.
    pub(crate) fn check(&mut self, now: Now, last_seal: u64) -> Result<(), Error> {
        let (expected, allowed, what) = match self.0 {
            Some(then) => {
                let passed = now.monotonic - then.monotonic;
                (then.wall + passed, SKEW, "the time that has passed")
            }
            None => (last_seal, DAY, "the last seal"),
        };
        let seconds = now.wall.saturating_sub(expected);
        if seconds > allowed {
            return Err(Error::ClockAhead { seconds, what });
        }
        let wall = now.wall.max(last_seal);
        self.0.get_or_insert(Now { wall, ..now });
        Ok(())
    }
}

pub(crate) fn span(seconds: u64) -> impl Display {
    humantime::format_duration(Duration::from_secs(seconds))
}

pub(crate) fn date(seconds: u64) -> impl Display {
    // The last second of the year 9999, which is as far as RFC 3339 goes.
    let seconds = Duration::from_secs(seconds.min(253_402_300_799));
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + seconds)
}
