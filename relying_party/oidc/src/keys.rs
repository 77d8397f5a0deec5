//! The signing keys: how they are stored, and how they rotate.
//!
//! A key is published before it signs and after it has stopped, so a client that caches the JWKS
//! never meets one that it lacks. A server uses and publishes only the keys of its own secret. A
//! new secret file therefore withdraws every old key at once, and no archive can bring one back.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use pqsk_rp::database::{Database, Document, Transaction, transact};
use pqsk_rp::store::kind;
use pqsk_rp::{Accounts, EventKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::jws::{PublicKey, Signer};
use crate::secret::Secret;
use crate::support::now;
use crate::{Algorithm, Error, Result, SecretFile};

const DAY: u64 = 24 * 60 * 60;
const SIGNS_FOR: u64 = 90 * DAY;
const LINGERS_FOR: u64 = 7 * DAY;
const PURPOSE: &str = "signing key";
/// Far more than one for each algorithm and each secret that there has ever been.
const MAX_RINGS: u32 = 1000;

/// The keys of one algorithm, stored under the secret's fingerprint and the algorithm's name.
#[derive(Serialize, Deserialize)]
struct Ring {
    current: Key,
    /// When `current` began to sign.
    since: u64,
    /// Missing after a rotation, which needs no secret, until a server makes it.
    next: Option<Key>,
    /// Each with the time until which it is published.
    retired: Vec<(PublicKey, u64)>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Key {
    public: PublicKey,
    sealed: String,
}

impl Document for Ring {
    const KIND: &str = kind::OIDC_KEYS;
}

impl Ring {
    fn rotate(&mut self) -> bool {
        let Some(next) = self.next.take() else {
            return false;
        };
        let old = mem::replace(&mut self.current, next);
        self.since = now();
        self.retired.retain(|(_, until)| *until > now());
        self.retired.push((old.public, now() + LINGERS_FOR));
        true
    }

    fn is_due(&self) -> bool {
        self.since + SIGNS_FOR <= now()
    }

    fn published(self) -> impl Iterator<Item = PublicKey> {
        let retired = self.retired.into_iter();
        let retired = retired.filter_map(|(key, until)| (until > now()).then_some(key));
        let signing = [self.current].into_iter().chain(self.next);
        signing.map(|key| key.public).chain(retired)
    }
}

pub(crate) struct Keys {
    db: Database,
    secret: SecretFile,
    signers: Mutex<HashMap<Algorithm, Arc<Signer>>>,
    /// Held while keys are made, so that many requests cause that work once.
    making: tokio::sync::Mutex<()>,
}

impl Keys {
    pub(crate) fn new(db: Database, secret: SecretFile) -> Arc<Self> {
        Arc::new(Self {
            db,
            secret,
            signers: Mutex::default(),
            making: tokio::sync::Mutex::default(),
        })
    }

    pub(crate) fn secret(&self) -> Result<&Secret> {
        self.secret.get()
    }

    /// The key that signs now, on every replica.
    pub(crate) async fn signer(self: &Arc<Self>, algorithm: Algorithm) -> Result<Arc<Signer>> {
        let Key { public, sealed } = self.ring(algorithm).await?.current;
        let mut signers = self.signers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(signer) = signers.get(&algorithm).filter(|open| open.public == public) {
            return Ok(signer.clone());
        }
        let private = self.secret()?.open(PURPOSE, &sealed);
        let signer = private.and_then(|private| Signer::new(algorithm, &private));
        let signer = Arc::new(signer.ok_or(Error::SigningKey)?);
        signers.insert(algorithm, signer.clone());
        Ok(signer)
    }

    pub(crate) async fn published(
        self: &Arc<Self>,
        algorithm: Algorithm,
    ) -> Result<impl Iterator<Item = PublicKey> + use<>> {
        Ok(self.ring(algorithm).await?.published())
    }

    /// The claims in an ID token that one of the published keys signed, even if it has expired.
    pub(crate) async fn verify(&self, token: &str) -> Result<Option<Value>> {
        for algorithm in Algorithm::ALL {
            if let Some(ring) = self.db.get::<Ring>(&self.name(algorithm)?).await?
                && let Some(claims) = ring
                    .into_inner()
                    .published()
                    .find_map(|key| key.verify(token))
            {
                return Ok(Some(claims));
            }
        }
        Ok(None)
    }

    /// The ring, after any work that it is due.
    async fn ring(self: &Arc<Self>, algorithm: Algorithm) -> Result<Ring> {
        match self.db.get::<Ring>(&self.name(algorithm)?).await? {
            Some(ring) if ring.next.is_some() && !ring.is_due() => Ok(ring.into_inner()),
            // A task of its own finishes the work even if this request is given up.
            _ => (tokio::spawn(self.clone().tend(algorithm)).await).or(Err(Error::SigningKey))?,
        }
    }

    /// Takes one step at a time until the ring is whole. Another replica may take any of them first.
    async fn tend(self: Arc<Self>, algorithm: Algorithm) -> Result<Ring> {
        let (_making, name) = (self.making.lock().await, self.name(algorithm)?);
        loop {
            let tx = &mut Transaction::default();
            match self.db.get::<Ring>(&name).await? {
                None => {
                    let ring = Ring {
                        current: self.make(algorithm).await?,
                        since: now(),
                        next: None,
                        retired: Vec::new(),
                    };
                    tx.insert(&name, &ring, None);
                }
                Some(mut ring) if ring.next.is_none() => {
                    ring.next = Some(self.make(algorithm).await?);
                    tx.replace(&ring);
                }
                Some(mut ring) if ring.is_due() => {
                    ring.rotate();
                    tx.replace(&ring);
                    let detail = format!("the next {algorithm} key signs, as the last was due");
                    tx.audit(EventKind::SigningKeysRotated, "", None, &detail);
                }
                Some(ring) => return Ok(ring.into_inner()),
            }
            self.db.commit(tx).await?;
        }
    }

    async fn make(&self, algorithm: Algorithm) -> Result<Key> {
        let made = tokio::task::spawn_blocking(move || {
            let private = algorithm.generate()?;
            Some((Signer::new(algorithm, &private)?.public.clone(), private))
        });
        let (public, private) = made.await.ok().flatten().ok_or(Error::SigningKey)?;
        let sealed = self.secret()?.seal(PURPOSE, &private);
        Ok(Key { public, sealed })
    }

    fn name(&self, algorithm: Algorithm) -> Result<String> {
        Ok(format!("{} {algorithm}", self.secret()?.fingerprint))
    }
}

/// Has each next key sign, and says whether there was any.
pub(crate) async fn rotate(accounts: &Accounts) -> Result<bool> {
    let db = accounts.database();
    Ok(transact!(db, tx => {
        let mut any = false;
        for mut ring in db.list::<Ring>("", MAX_RINGS).await? {
            any |= ring.rotate();
            tx.replace(&ring);
        }
        if any {
            let detail = "the next signing keys took over";
            accounts.audit(tx, EventKind::SigningKeysRotated, "", None, detail);
        }
        Ok(any)
    })?)
}
