//! The relying party itself, and what its two ceremonies share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::database::{Database, Document, Stored, Transaction, now};
use crate::decoy::Decoys;
use crate::model::Credential;
use crate::store::Store;
use crate::text::{self, Bytes};
use crate::webauthn::{Expected, PUBLIC_KEY};
use crate::{
    Accounts, Algorithm, Config, Error, Requirement, Result, Token, login, random, registration,
};

/// A WebAuthn relying party. Clones are cheap, and share everything.
#[derive(Clone)]
pub struct RelyingParty(Arc<Inner>);

struct Inner {
    config: Config,
    accounts: Accounts,
    decoys: Decoys,
    ceremonies_started: AtomicU32,
}

/// The first half of a ceremony, to be sent to the browser. In JSON it is `{ceremony, publicKey}`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Challenge {
    /// The name under which the ceremony is finished, once.
    pub ceremony: String,
    /// The options for `navigator.credentials`, in the JSON form of WebAuthn Level 3.
    pub public_key: Value,
}

/// An unfinished ceremony in the store, under the digest of its name.
///
/// It holds no copy of any record: a signature is judged by the record as it is at the finish.
#[derive(Serialize, Deserialize)]
pub(crate) struct Ceremony {
    challenge: Bytes,
    require_verification: bool,
    pub(crate) purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Registration(registration::Pending),
    Login(login::Pending),
}

impl Document for Ceremony {
    const KIND: &str = "ceremony";
}

impl RelyingParty {
    /// Checks `config` and opens `store`. Replicas of a site share one store.
    pub async fn new(config: Config, store: impl Store) -> Result<Self> {
        config.check()?;
        let accounts = Accounts::open(store).await?;
        let decoys = Decoys::load(&accounts.db).await?;
        Ok(Self(Arc::new(Inner {
            config,
            accounts,
            decoys,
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

    pub(crate) fn db(&self) -> &Database {
        &self.0.accounts.db
    }

    pub(crate) fn decoys(&self) -> &Decoys {
        &self.0.decoys
    }

    /// Holds the ceremonies to their cap, by sweeping once in every sixteenth of it.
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

    /// Stages a ceremony, and completes `options` with its challenge and time limit.
    pub(crate) fn open_ceremony(
        &self,
        tx: &mut Transaction,
        purpose: Purpose,
        verification: Requirement,
        mut options: Value,
    ) -> Challenge {
        let timeout = self.config().ceremony_timeout;
        let (name, digest) = Token::generate();
        let ceremony = Ceremony {
            challenge: random::bytes::<32>().into(),
            require_verification: verification == Requirement::Required,
            purpose,
        };
        tx.insert(&digest, &ceremony, Some(timeout));
        options["challenge"] = json!(ceremony.challenge);
        options["timeout"] = json!(timeout.as_millis());
        Challenge {
            ceremony: name.as_str().to_owned(),
            public_key: options,
        }
    }

    /// Stages the end of a ceremony. Of all who try, only one can commit it.
    pub(crate) async fn spend_ceremony(
        &self,
        tx: &mut Transaction,
        name: &str,
    ) -> Result<Stored<Ceremony>> {
        let ceremony = self
            .db()
            .get(&Token::digest(name))
            .await?
            .ok_or(Error::UnknownCeremony)?;
        tx.delete(&ceremony);
        Ok(ceremony)
    }
}

impl Ceremony {
    pub(crate) fn expected<'a>(&'a self, config: &'a Config) -> Expected<'a> {
        Expected {
            config,
            challenge: &self.challenge,
            user_verified: self.require_verification,
        }
    }
}

/// An entry of `allowCredentials` or `excludeCredentials` that names `credential` as `id`.
pub(crate) fn descriptor(credential: &Credential, id: &[u8]) -> Value {
    let mut descriptor = json!({"type": PUBLIC_KEY, "id": text::b64(id)});
    if !credential.transports.is_empty() {
        descriptor["transports"] = json!(credential.transports);
    } else if let Algorithm::SdMss(_) = credential.algorithm {
        // Browsers report this for our keys. Assuming it where a client reported nothing makes
        // all of them, and the decoys, look alike.
        descriptor["transports"] = json!(["usb"]);
    }
    descriptor
}

impl fmt::Debug for RelyingParty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RelyingParty")
            .field("config", self.config())
            .finish_non_exhaustive()
    }
}

// Whoever knows a ceremony's name can spend it, so the name stays out of logs.
impl fmt::Debug for Challenge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Challenge").finish_non_exhaustive()
    }
}
