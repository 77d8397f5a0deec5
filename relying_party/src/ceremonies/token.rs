//! A sign-in between its start and its finish. The client carries it, so beginning one writes nothing.
//!
//! A token is `v1.` and, in base64url, a 24-byte nonce and the XChaCha20-Poly1305 encryption of the
//! ceremony in CBOR. CBOR gives `true` and `false` one length, so a decoy's token looks like any other.
//!
//! The challenge is the hash of the key and that CBOR. Someone who reads keys from the database can
//! therefore make tokens, but none that an old signature answers, even after a restore.

use std::collections::HashSet;
use std::mem;
use std::time::Duration;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use parking_lot::Mutex;
use pqsk_rp_core::Error::UnknownCeremony;
use pqsk_rp_core::{Ceremony, LoginState};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zeroize::ZeroizeOnDrop;

use crate::database::{Batch, Database, Document, Transaction, transact};
use crate::store::kind;
use crate::support::clock::millis;
use crate::support::{random, text};
use crate::{Challenge, Error, Result};

const VERSION: u32 = 1;
const NONCE_LEN: usize = 24;
/// How long a mark outlasts its ceremony, for replicas whose clocks are behind.
const MARGIN: Duration = Duration::from_secs(60 * 60);

/// What a sign-in remembers between its start and its finish.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pending {
    /// The key of the account that was named, which need not exist. `None` if usernameless.
    pub(crate) account: Option<String>,
    pub(crate) state: LoginState,
    /// The [`Horizon`] at the start, which lies ahead of a clock that was set back.
    #[serde(default)]
    horizon: u64,
}

/// The time up to which sweeps have believed the clock. It never moves back.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Horizon {
    pub(crate) millis: u64,
}

impl Document for Horizon {
    const KIND: &str = kind::HORIZON;
}

impl Horizon {
    pub(crate) const KEY: &str = "sweep";
}

/// The key of every replica's tokens.
#[derive(Clone, PartialEq, Serialize, Deserialize, ZeroizeOnDrop)]
pub(crate) struct TokenKey {
    secret: [u8; 32],
}

// A restored database has forgotten the latest marks. Deleting the ceremonies is part of every
// restore, and must void these too.
impl Document for TokenKey {
    const KIND: &str = kind::CEREMONY;
}

impl TokenKey {
    const NAME: &str = "key";
    /// Where to read it, in a [`Database::batch`].
    pub(crate) const PLACE: (&str, Option<&str>) = (Self::KIND, Some(Self::NAME));

    /// The store's key, which is made if it is missing or damaged.
    async fn load(db: &Database) -> Result<Self> {
        transact!(db, tx => {
            let found = db.find::<Self>(Self::NAME).await?;
            if let Some(key) = found.as_ref().and_then(|found| found.as_ref()) {
                return Ok(key.clone());
            }
            let new = Self { secret: random::bytes() };
            tx.put(Self::NAME, found, &new);
            Ok(new)
        })
    }

    /// Puts a ceremony into a token. Its random challenge stays inside, and makes the hash unguessable.
    pub(crate) fn seal(
        &self,
        account: Option<String>,
        begun: Ceremony<LoginState>,
        Horizon { millis: horizon }: Horizon,
    ) -> Result<Challenge> {
        let state = begun.state.clone();
        let contents = serde_cbor_2::to_vec(&Pending {
            account,
            state,
            horizon,
        })
        .expect("a ceremony holds nothing that CBOR cannot");
        let nonce = random::bytes::<NONCE_LEN>();
        let sealed = (self.cipher().encrypt(&nonce.into(), &*contents))
            .expect("a ceremony is far shorter than the cipher's limit");
        Ok(Challenge {
            ceremony: format!("v{VERSION}.{}", text::b64(&[&nonce, &*sealed].concat())),
            public_key: begun.with_challenge(&self.challenge(&contents))?.options,
        })
    }

    /// The ceremony in `token`, if this key sealed it.
    pub(crate) fn open(&self, token: &Sealed) -> Option<(Pending, Mark)> {
        let (nonce, sealed) = token.0.split_first_chunk::<NONCE_LEN>()?;
        let contents = self.cipher().decrypt(nonce.into(), sealed).ok()?;
        let mut pending: Pending = serde_cbor_2::from_slice(&contents).ok()?;
        let expires = pending.state.expires();
        let mark = Mark {
            expires,
            kept_until: expires
                .max(Duration::from_millis(pending.horizon))
                .saturating_add(MARGIN),
            challenge: self.challenge(&contents),
        };
        pending.state = pending.state.with_challenge(&mark.challenge).ok()?;
        Some((pending, mark))
    }

    fn challenge(&self, contents: &[u8]) -> [u8; 32] {
        let hash = Sha256::new_with_prefix("pqsk sign-in challenge\0").chain_update(self.secret);
        hash.chain_update(contents).finalize().into()
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&self.secret).into())
    }
}

/// A token's bytes.
pub(crate) struct Sealed(Vec<u8>);

impl Sealed {
    pub(crate) fn parse(name: &str) -> Result<Self> {
        let (version, bytes) = name.trim().split_once('.').ok_or(UnknownCeremony)?;
        match version.strip_prefix('v').map(str::parse) {
            Some(Ok(VERSION)) => Ok(Self(text::from_b64(bytes).ok_or(UnknownCeremony)?)),
            Some(Ok(newer)) if newer > VERSION => Err(Error::malformed(
                "ceremony",
                "a newer release of pqsk began it",
            )),
            _ => Err(UnknownCeremony.into()),
        }
    }
}

/// What tells one ceremony from another, however its token is spelt or encrypted.
pub(crate) struct Mark {
    expires: Duration,
    kept_until: Duration,
    challenge: [u8; 32],
}

/// A [`Mark`] in the store: a valid signature has answered that ceremony.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spent {}

impl Document for Spent {
    const KIND: &str = kind::SPENT;
}

impl Mark {
    /// Stages the end of the ceremony. Of all who try, on any replica, only one can commit it.
    pub(crate) fn spend(&self, tx: &mut Transaction) {
        tx.insert_until(&self.key(), &Spent {}, Some(millis(self.kept_until)));
    }

    /// Whether a sweep may have deleted it. The ceremony has then expired, whatever the clock says.
    pub(crate) fn is_behind(&self, horizon: Horizon) -> bool {
        self.kept_until <= Duration::from_millis(horizon.millis)
    }

    pub(crate) async fn is_spent(&self, db: &Database) -> Result<bool> {
        Ok(db.find::<Spent>(&self.key()).await?.is_some())
    }

    /// The challenge fixes the expiry, which comes first so that new marks share a page.
    fn key(&self) -> String {
        format!(
            "{:012x}{}",
            millis(self.expires),
            text::b64(&self.challenge)
        )
    }
}

/// What one replica remembers of tokens.
pub(crate) struct Tokens {
    last_key: Mutex<TokenKey>,
    /// The challenges of refused ceremonies. When the newer set is full, the older is forgotten.
    refused: Mutex<[HashSet<[u8; 32]>; 2]>,
    capacity: usize,
}

impl Tokens {
    /// It will remember at least the last `capacity` refusals, and at most twice as many.
    pub(crate) async fn load(db: &Database, capacity: u32) -> Result<Self> {
        Ok(Self {
            last_key: Mutex::new(TokenKey::load(db).await?),
            refused: Mutex::default(),
            capacity: capacity as usize,
        })
    }

    /// The key as it was last read. A restore may have changed it since.
    pub(crate) fn last_key(&self) -> TokenKey {
        self.last_key.lock().clone()
    }

    /// The key in force, from a batch that asked for [`TokenKey::PLACE`].
    pub(crate) async fn key(&self, db: &Database, batch: &mut Batch) -> Result<TokenKey> {
        let key = match batch.find().and_then(|entry| entry.into_inner()) {
            Some(key) => key,
            None => TokenKey::load(db).await?,
        };
        self.last_key.lock().clone_from(&key);
        Ok(key)
    }

    pub(crate) fn was_refused(&self, mark: &Mark) -> bool {
        self.refused
            .lock()
            .iter()
            .any(|set| set.contains(&mark.challenge))
    }

    /// Remembers a refusal, and says whether it is the ceremony's first.
    pub(crate) fn refuse(&self, mark: &Mark) -> bool {
        let [newer, older] = &mut *self.refused.lock();
        if newer.len() >= self.capacity {
            *older = mem::take(newer);
        }
        !older.contains(&mark.challenge) && newer.insert(mark.challenge)
    }
}
