//! The relying party itself.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::ceremony::Ceremony;
use crate::database::{Database, now};
use crate::decoy::Decoys;
use crate::lockout::Claims;
use crate::login_token::Logins;
use crate::store::Store;
use crate::{Accounts, Config, Result};

/// A WebAuthn relying party. Clones are cheap, and share everything.
#[derive(Clone)]
pub struct RelyingParty(Arc<Inner>);

struct Inner {
    config: Config,
    core: pqsk_rp_core::RelyingParty,
    accounts: Accounts,
    decoys: Decoys,
    logins: Logins,
    claims: Claims,
    ceremonies_started: AtomicU32,
}

impl RelyingParty {
    /// Checks `config` and opens `store`. Replicas of a site share one store.
    pub async fn new(config: Config, store: impl Store) -> Result<Self> {
        let core = config.core()?;
        let accounts = Accounts::open(store).await?;
        let decoys = Decoys::load(&accounts.db).await?;
        let logins = Logins::load(&accounts.db, config.max_ceremonies).await?;
        Ok(Self(Arc::new(Inner {
            config,
            core,
            accounts,
            decoys,
            logins,
            claims: Claims::default(),
            ceremonies_started: AtomicU32::new(0),
        })))
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The accounts, to show and manage them.
    pub fn accounts(&self) -> &Accounts {
        &self.0.accounts
    }

    pub(crate) fn core(&self) -> &pqsk_rp_core::RelyingParty {
        &self.0.core
    }

    pub(crate) fn db(&self) -> &Database {
        &self.0.accounts.db
    }

    pub(crate) fn decoys(&self) -> &Decoys {
        &self.0.decoys
    }

    pub(crate) fn logins(&self) -> &Logins {
        &self.0.logins
    }

    pub(crate) fn claims(&self) -> &Claims {
        &self.0.claims
    }

    /// Holds the stored ceremonies to their cap, by sweeping once in every sixteenth of it.
    pub(crate) async fn make_room_for_ceremony(&self) -> Result<()> {
        let interval = self.config().max_ceremonies.div_ceil(16);
        if self
            .0
            .ceremonies_started
            .fetch_add(1, Ordering::Relaxed)
            .is_multiple_of(interval)
        {
            self.sweep_ceremonies().await?;
        }
        Ok(())
    }

    pub(crate) async fn sweep_ceremonies(&self) -> Result<u64> {
        self.db()
            .sweep::<Ceremony>(now(), Some(self.config().max_ceremonies))
            .await
    }
}

impl fmt::Debug for RelyingParty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RelyingParty")
            .field("config", self.config())
            .finish_non_exhaustive()
    }
}
