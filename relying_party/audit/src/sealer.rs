//! Makes seals. Each goes the same way: it is signed in RAM, saved together with the advanced key,
//! and only then published. So a crash loses a signature that nobody saw, or publishes one late.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use pqsk_durable::{Disk, RealDisk};
use pqsk_rp::store::Store;
use zeroize::Zeroizing;

use crate::clock::{Baseline, Now};
use crate::key::Signer;
use crate::state::{Batch, State, StateFile};
use crate::trail::{Backlog, Trail};
use crate::{Error, Fingerprint, SEAL_LIFE, Scheme};

const POLL: Duration = Duration::from_secs(1);
/// The seconds between seals while there are only sign-ins, and while there is nothing.
const ROUTINE_WAIT: u64 = 55;
const IDLE_WAIT: u64 = 600;
/// The seconds between two complaints in the log.
const COMPLAINT_WAIT: u64 = 60;

/// The one process that holds a log's key.
pub struct Sealer<S> {
    trail: Trail<S>,
    file: StateFile,
    state: State,
    /// Whether the state's seal is known to be both saved and published.
    is_settled: bool,
    /// `None` if any clock is accepted.
    baseline: Option<Baseline>,
    /// The monotonic time of the last seal, or else of the first step.
    sealed_at: Option<u64>,
    retention: Option<Duration>,
    /// The first seal of the oldest key that may not have been pruned. Seal 0 never is.
    unpruned: u64,
}

/// Starts a log: makes its key in `folder`, seals the events so far, and returns the fingerprint.
///
/// An older log in the store or key in the folder is an error or, with `replace`, deleted.
pub async fn init(
    store: impl Store,
    folder: &Path,
    scheme: Scheme,
    replace: bool,
) -> Result<Fingerprint, Error> {
    let trail = Trail(store);
    if !replace && trail.has_log().await? {
        return Err(Error::HasLog);
    }
    let file = StateFile::open(folder, true, Box::new(RealDisk))?;
    if !replace && !file.is_empty()? {
        return Err(Error::HasKey(folder.to_owned()));
    }
    let signer = Signer::generate(scheme, &seed())?;
    let mut sealer = Sealer::begin(trail, file, signer, Now::read()).await?;
    while sealer.step(Now::read()).await? {}
    Ok(sealer.fingerprint())
}

impl<S: Store> Sealer<S> {
    /// Takes the key in `folder`, which stays locked.
    pub fn open(store: S, folder: &Path) -> Result<Self, Error> {
        Self::open_on(store, folder, Box::new(RealDisk))
    }

    /// Deletes the seals of keys that are older than this and than 30 days, except each key's last
    /// and seal 0.
    #[must_use]
    pub fn retention(self, retention: Option<Duration>) -> Self {
        self.prune_after(retention.map(|retention| retention.max(SEAL_LIFE)))
    }

    pub(crate) fn prune_after(self, retention: Option<Duration>) -> Self {
        Self { retention, ..self }
    }

    /// Seals even if the clock has jumped ahead, or is more than a day past the last seal.
    #[must_use]
    pub fn accept_clock(mut self, accept: bool) -> Self {
        self.baseline = (!accept).then(Baseline::default);
        self
    }

    /// The fingerprint of this key's log.
    pub fn fingerprint(&self) -> Fingerprint {
        self.state.first_key.fingerprint()
    }

    /// Seals until the database turns out not to be this key's. Any other failure is logged and
    /// tried again. It blocks on its file, so give it a thread; it may be dropped at any time.
    pub async fn run(mut self) -> Result<Infallible, Error> {
        let mut complained: Option<u64> = None;
        loop {
            let now = Now::read();
            match self.step(now).await {
                Ok(has_more) => {
                    if complained.take().is_some() {
                        tracing::info!("the audit trail is being sealed again");
                    }
                    if has_more {
                        continue;
                    }
                }
                Err(error @ Error::Diverged(_)) => return Err(error),
                Err(error) if complained.is_none_or(|at| now.monotonic - at >= COMPLAINT_WAIT) => {
                    complained = Some(now.monotonic);
                    let error: &dyn std::error::Error = &error;
                    tracing::error!(error, "the audit trail is not being sealed");
                }
                Err(_) => {}
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub(crate) fn open_on(store: S, folder: &Path, disk: Box<dyn Disk>) -> Result<Self, Error> {
        let file = StateFile::open(folder, false, disk)?;
        let state = file.load()?;
        Ok(Self::new(Trail(store), file, state))
    }

    /// Replaces any log by seal 0 of a new one. No seal is deleted before the new key is saved.
    pub(crate) async fn begin(
        trail: Trail<S>,
        file: StateFile,
        signer: Signer,
        now: Now,
    ) -> Result<Self, Error> {
        trail.mark_all().await?;
        let backlog = trail.backlog().await?;
        let batch = Batch {
            seconds: now.wall,
            entries: trail.entries(&backlog).await?,
            seed: &seed(),
        };
        let mut sealer = Self::new(trail, file, State::first(&signer, batch)?);
        sealer.file.save(&sealer.state)?;
        if sealer.trail.has_log().await? {
            sealer.trail.delete_log().await?;
            // The old log's sealer may have been at work until now.
            sealer.trail.mark_all().await?;
        }
        sealer.settle(&backlog).await?;
        Ok(sealer)
    }

    /// Makes a seal if one is due, and says whether another may be due at once.
    pub(crate) async fn step(&mut self, now: Now) -> Result<bool, Error> {
        let mut backlog = self.trail.backlog().await?;
        if !self.is_settled {
            self.trail.has(&self.state).await?;
            self.settle(&backlog).await?;
            backlog = self.trail.backlog().await?;
        }
        let last = &self.state.last;
        if let Some(baseline) = &mut self.baseline {
            baseline.check(now, last.seconds)?;
        }
        let running = now.monotonic - *self.sealed_at.get_or_insert(now.monotonic);
        let waited = running.max(now.wall.saturating_sub(last.seconds));
        let is_due = backlog.is_full()
            || backlog.is_urgent()
            || waited
                >= if backlog.is_empty() {
                    IDLE_WAIT
                } else {
                    ROUTINE_WAIT
                };
        if is_due {
            self.seal(&backlog, now).await?;
            self.prune(now).await?;
        }
        Ok(backlog.is_full())
    }

    fn new(trail: Trail<S>, file: StateFile, state: State) -> Self {
        Self {
            trail,
            file,
            state,
            is_settled: false,
            baseline: Some(Baseline::default()),
            sealed_at: None,
            retention: None,
            unpruned: 1,
        }
    }

    async fn seal(&mut self, backlog: &Backlog, now: Now) -> Result<(), Error> {
        if !self.trail.has(&self.state).await? {
            return Err(Error::Diverged(self.state.last.number));
        }
        let batch = Batch {
            seconds: now.wall,
            entries: self.trail.entries(backlog).await?,
            seed: &seed(),
        };
        // From here on this leaf has signed, so a failure leads back to `settle` and never here.
        self.state = self.state.next(batch)?;
        (self.is_settled, self.sealed_at) = (false, Some(now.monotonic));
        self.settle(backlog).await
    }

    /// Saves the state, and then publishes its seal. Doing either again changes nothing.
    async fn settle(&mut self, backlog: &Backlog) -> Result<(), Error> {
        self.file.save(&self.state)?;
        self.trail.publish(&self.state, backlog).await?;
        self.is_settled = true;
        Ok(())
    }

    async fn prune(&mut self, now: Now) -> Result<(), Error> {
        let Some(retention) = self.retention else {
            return Ok(());
        };
        let horizon = now.wall.saturating_sub(retention.as_secs());
        loop {
            let seals = [self.unpruned, self.state.first_key.last_seal(self.unpruned)];
            if !self.trail.prune(&self.state, seals, horizon).await? {
                return Ok(());
            }
            self.unpruned = seals[1] + 1;
        }
    }
}

fn seed() -> Zeroizing<[u8; 32]> {
    // Straight from the system: a generator in this process would keep what made the seed.
    let mut seed = Zeroizing::new([0; 32]);
    rand::TryRng::try_fill_bytes(&mut rand::rngs::SysRng, &mut *seed)
        .expect("the system has a random number generator");
    seed
}
