//! What keeps a store in working order: the health check, and the deletion of what has expired.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::audit::Unsealed;
use crate::database::{Database, Document, now, transact};
use crate::index::UserEvent;
use crate::login_token::Spent;
use crate::model::Enrolment;
use crate::session::StoredSession;
use crate::text::Bytes;
use crate::{Event, RelyingParty, Result, random};

const MINUTE: Duration = Duration::from_secs(60);
/// How many times as fast as real time the horizon moves while it is behind the clock.
const CATCH_UP: u32 = 4;
/// The most that one sweep moves the horizon, in case the monotonic clock jumps too.
const MAX_STEP: Duration = Duration::from_secs(2 * 24 * 60 * 60);
/// More than a sign-in writes, in pages of either database.
const LARGE_PROBE: usize = 64 * 1024;

/// What one process remembers of its store.
#[derive(Default)]
pub(crate) struct Upkeep {
    last_sweep: Mutex<Option<Instant>>,
    /// Whether a commit has failed since the last large probe that succeeded.
    pub(crate) commit_failed: AtomicBool,
}

/// The time up to which sweeps have believed the clock. It never moves back.
#[derive(Serialize, Deserialize)]
struct Horizon {
    millis: u64,
}

impl Document for Horizon {
    const KIND: &str = "horizon";
}

/// What the health check writes, and deletes again.
#[derive(Serialize, Deserialize)]
struct Probe {
    noise: Bytes,
}

impl Document for Probe {
    const KIND: &str = "probe";
}

impl RelyingParty {
    /// Whether the store takes a write, and still has a format that this release reads. It costs
    /// two commits, so do not let strangers call it at will.
    pub async fn health(&self) -> Result<()> {
        let db = self.db();
        db.format().await?;
        // A nearly full database may have room for a small write, and none for a sign-in.
        let failed = &db.upkeep.commit_failed;
        let large = failed.load(Relaxed);
        let noise = match large {
            true => random::bytes::<LARGE_PROBE>().into(),
            false => [].into(),
        };
        let (key, probe) = (hex::encode(random::bytes::<16>()), Probe { noise });
        transact!(db, tx => {
            tx.insert(&key, &probe, Some(MINUTE));
            Ok(())
        })?;
        transact!(db, tx => db.discard::<Probe>(tx, &key).await)?;
        failed.fetch_and(!large, Relaxed);
        Ok(())
    }

    /// Fails while the store takes no writes, once a commit has shown it. A key that signed then
    /// would spend a leaf for nothing.
    pub(crate) async fn check_writable(&self) -> Result<()> {
        match self.db().upkeep.commit_failed.load(Relaxed) {
            true => self.health().await,
            false => Ok(()),
        }
    }

    /// Deletes the ceremonies, sessions, enrolment links and events that have expired, and returns
    /// how many. Call it about once a minute; it only frees space, as expiry does not wait for it.
    /// It also writes the [claims of lockout](crate::CredentialInfo::lockout_reported_at) that wait.
    ///
    /// A clock that jumps ahead deletes nothing but unfinished ceremonies. For the rest, each call
    /// believes only that a minute has passed, and four times what this process has measured since
    /// its last call. So after a long stop, deletion takes a while to catch up.
    pub async fn sweep(&self) -> Result<u64> {
        let db = self.db();
        // This needs no write of its own, so it can make room in a full database.
        let ceremonies = self.sweep_ceremonies().await?;
        let horizon = db.advance_horizon().await?;
        let retained = horizon.saturating_sub(self.config().audit_retention);
        let deleted = db.sweep::<StoredSession>(horizon, None).await?
            + db.sweep::<Enrolment>(horizon, None).await?
            + db.sweep::<Event>(retained, None).await?;
        db.sweep::<UserEvent>(retained, None).await?;
        db.sweep::<Unsealed>(retained, None).await?;
        db.sweep::<Spent>(horizon, None).await?;
        db.sweep::<Probe>(horizon, None).await?;
        self.note_lockouts().await?;
        Ok(ceremonies + deleted)
    }
}

impl Database {
    /// Moves the horizon towards the clock, and returns the earlier of the two.
    async fn advance_horizon(&self) -> Result<Duration> {
        const KEY: &str = "sweep";
        let step = self.upkeep.step();
        let stored = |time: Duration| Horizon {
            millis: time.as_millis() as u64,
        };
        transact!(self, tx => {
            let now = now();
            let entry = self.find::<Horizon>(KEY).await?;
            let last = match entry.as_ref().and_then(|entry| entry.as_ref()) {
                Some(horizon) => Duration::from_millis(horizon.millis),
                // The newest event is the only other reading of the clock that is at hand.
                None => {
                    let newest = self.list::<Event>("", 1).await?;
                    newest.first().map_or(now, |event| now.min(Duration::from_secs(event.at)))
                }
            };
            let horizon = now.min(last.saturating_add(step));
            match entry {
                Some(mut entry) => {
                    *entry = Some(stored(horizon.max(last)));
                    tx.replace(&entry);
                }
                None => tx.insert(KEY, &stored(horizon), None),
            }
            Ok(horizon)
        })
    }
}

impl Upkeep {
    /// How far a sweep that begins now may move the horizon.
    fn step(&self) -> Duration {
        let mut last_sweep = self
            .last_sweep
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let measured = last_sweep
            .replace(Instant::now())
            .map(|last| last.elapsed());
        MAX_STEP.min(MINUTE + CATCH_UP * measured.unwrap_or_default())
    }
}
