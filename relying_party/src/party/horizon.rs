//! The time that sweeps go by, which a clock that jumps ahead cannot drag along.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::ceremonies::Horizon;
use crate::database::{Database, transact};
use crate::support::clock::now;
use crate::{Event, Result};

const MINUTE: Duration = Duration::from_secs(60);
/// How many times as fast as real time the horizon moves while it is behind the clock.
const CATCH_UP: u32 = 4;
/// The most that one sweep moves the horizon, in case the monotonic clock jumps too.
const MAX_STEP: Duration = Duration::from_secs(2 * 24 * 60 * 60);

/// When this process last swept its store.
#[derive(Default)]
pub(crate) struct Pace(Mutex<Option<Instant>>);

impl Pace {
    /// Moves the horizon towards the clock, and returns the earlier of the two.
    pub(crate) async fn advance(&self, db: &Database) -> Result<Duration> {
        let step = self.step();
        transact!(db, tx => {
            let now = now();
            let entry = db.find::<Horizon>(Horizon::KEY).await?;
            let last = match entry.as_ref().and_then(|entry| entry.as_ref()) {
                Some(horizon) => Duration::from_millis(horizon.millis),
                // The newest event is the only other reading of the clock that is at hand.
                None => {
                    let newest = db.list::<Event>("", 1).await?;
                    newest.first().map_or(now, |event| now.min(Duration::from_secs(event.at)))
                }
            };
            let horizon = now.min(last.saturating_add(step));
            let millis = horizon.max(last).as_millis() as u64;
            tx.put(Horizon::KEY, entry, &Horizon { millis });
            Ok(horizon)
        })
    }

    /// How far a sweep that begins now may move the horizon.
    fn step(&self) -> Duration {
        let last_sweep = self.0.lock().replace(Instant::now());
        let measured = last_sweep.map(|last| last.elapsed());
        MAX_STEP.min(MINUTE + CATCH_UP * measured.unwrap_or_default())
    }
}
