//! Sessions: opening one, and deciding at each use whether it still holds.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use pqsk_rp_core::Algorithm;
use serde::{Deserialize, Serialize};

use crate::accounts::model::{Account, Credential};
use crate::accounts::names;
use crate::database::{Document, Stored, Transaction, transact};
use crate::store::{StoreError, kind};
use crate::support::clock::now;
use crate::{Accounts, Actor, Config, Error, EventKind, Result, Token};

/// How often a user can sign in again before what stands on the first session ends.
const MAX_SUCCESSORS: usize = 32;

/// The sessions of a site's accounts.
#[derive(Clone)]
pub(crate) struct Sessions {
    pub(crate) config: Arc<Config>,
    pub(crate) accounts: Accounts,
    /// The latest look-ups, by the session's digest.
    known: Arc<Mutex<HashMap<String, Arc<Known>>>>,
}

/// A look-up that holds until the session expires, or its entry or the account's is written. Asking
/// the store that costs no more with twenty keys than with one, and misses no change by any replica.
struct Known {
    session: Session,
    stored: Stored<StoredSession>,
    account: String,
    account_version: i64,
}

impl Known {
    /// Past this many, all are forgotten.
    const MAX: usize = 10_000;
}

/// Proof that a user was signed in when it was looked up.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Session {
    /// The account's lasting [ID](crate::AccountInfo::user_id).
    pub user_id: String,
    /// The account's name.
    pub username: String,
    /// The user's full name.
    pub display_name: Option<String>,
    /// The account's e-mail address, which only an operator can set.
    pub email: Option<String>,
    /// The account's groups.
    pub groups: Vec<String>,
    /// Whether the account is an administrator's.
    pub admin: bool,
    /// The credential that opened the session.
    pub credential_id: String,
    /// The algorithm that the session counts as. That is its credential's, unless a classical
    /// session added the credential and no operator has [confirmed](Accounts::confirm) it: then it
    /// is that session's.
    pub algorithm: Algorithm,
    /// Whether the key checked a PIN or a fingerprint then, and so did any that it was added with.
    pub user_verified: bool,
    /// When that was, in seconds since 1970.
    pub created_at: u64,
    /// When the session ends, in seconds since 1970.
    pub expires_at: u64,
    #[serde(skip)]
    pub(crate) digest: String,
}

/// A session in the store, under the digest of its token.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredSession {
    account: String,
    credential_id: String,
    stamp: String,
    user_verified: bool,
    created_at: u64,
    /// The COSE number of [`Session::algorithm`]. Sessions of format 1 lack it.
    algorithm: Option<i32>,
    /// The digest of the gate's token. Sessions of format 1 lack it.
    gate: Option<String>,
    /// The digest of the session that [took its place](Sessions::displace).
    #[serde(skip_serializing_if = "Option::is_none")]
    successor: Option<String>,
}

impl StoredSession {
    /// `index` is that of the session's credential in `account`.
    fn algorithm(&self, account: &Account, index: usize) -> Algorithm {
        let stored = self
            .algorithm
            .and_then(|number| Algorithm::from_cose(number.into()));
        stored.unwrap_or_else(|| {
            // A session as old as its credential may have been opened by any earlier one.
            let own = &account.credentials[index];
            let adders = if self.created_at <= own.created_at + 1 {
                index
            } else {
                0
            };
            let mut algorithms = account.credentials[..adders]
                .iter()
                .map(|adder| adder.algorithm);
            algorithms
                .find(|algorithm| !algorithm.is_post_quantum())
                .unwrap_or(own.algorithm)
        })
    }
}

impl Session {
    /// Whether no classical key stands between the account's enrolment and this session, but for
    /// those that an operator has vouched for.
    pub fn is_post_quantum(&self) -> bool {
        self.algorithm.is_post_quantum()
    }

    /// Refuses a session that a thief may have: with an old cookie, or with a key and no PIN.
    pub(crate) fn check_recent(&self) -> Result<()> {
        const RECENT_SECONDS: u64 = 15 * 60;
        match self.user_verified && now().as_secs() < self.created_at + RECENT_SECONDS {
            true => Ok(()),
            false => Err(Error::SignInAgain),
        }
    }

    /// Whether the account is in this group, whatever the case of its name.
    pub fn in_group(&self, group: &str) -> bool {
        self.groups.iter().any(|own| names::alike(own, group))
    }

    fn of(session: Stored<StoredSession>, account: Stored<Account>) -> Result<Self> {
        let index = account
            .find(&session.credential_id)
            .ok_or(Error::NotSignedIn)?;
        let added_under = account.credentials[index].added_under;
        let algorithm = added_under.unwrap_or_else(|| session.algorithm(&account, index));
        let (user_id, account) = (account.user_id(), account.into_inner());
        Ok(Self {
            user_id,
            username: account.name,
            display_name: account.display_name,
            email: account.email,
            groups: account.groups,
            admin: account.admin,
            credential_id: session.credential_id.clone(),
            algorithm,
            user_verified: session.user_verified,
            created_at: session.created_at,
            expires_at: session.expires.unwrap_or_default().unsigned_abs() / 1000,
            digest: session.key,
        })
    }
}

impl From<&Session> for Actor {
    fn from(session: &Session) -> Self {
        Self {
            name: Some(format!("user {}", session.username)),
            classical: (!session.is_post_quantum()).then_some(session.algorithm),
            is_session: true,
        }
    }
}

impl Document for StoredSession {
    const KIND: &str = kind::SESSION;
}

impl Sessions {
    pub(crate) fn new(config: Arc<Config>, accounts: Accounts) -> Self {
        Self {
            config,
            accounts,
            known: Arc::default(),
        }
    }

    /// The session whose token has this digest.
    pub(crate) async fn get(&self, digest: &str) -> Result<Session> {
        Ok(self.look_up(digest).await?.session.clone())
    }

    async fn look_up(&self, digest: &str) -> Result<Arc<Known>> {
        let last = self.known.lock().get(digest).cloned();
        if let Some(last) = last.filter(|last| last.stored.is_live()) {
            let marks = [
                (StoredSession::KIND, digest, last.stored.version()),
                (Account::KIND, &last.account, last.account_version),
            ];
            if self.accounts.db.unchanged(&marks).await? {
                return Ok(last);
            }
        }
        let (session, account) = self.live(digest).await?;
        let found = Arc::new(Known {
            stored: session.clone(),
            account: account.key.clone(),
            account_version: account.version(),
            session: Session::of(session, account)?,
        });
        let mut known = self.known.lock();
        if known.len() >= Known::MAX {
            known.clear();
        }
        known.insert(digest.to_owned(), found.clone());
        Ok(found)
    }

    /// The session that a [gate's token](Token::for_gate) stands for.
    #[cfg(feature = "axum")]
    pub(crate) async fn for_gate(&self, token: &str) -> Result<Session> {
        use subtle::ConstantTimeEq;

        use crate::support::text;

        let key = token
            .split_once('.')
            .and_then(|(key, _)| text::from_b64(key));
        let key = key
            .filter(|key| key.len() == 32)
            .ok_or(Error::NotSignedIn)?;
        let found = self.look_up(&text::b64(&key)).await?;
        let expected = found.stored.gate.as_deref().unwrap_or_default();
        if !bool::from(expected.as_bytes().ct_eq(Token::digest(token).as_bytes())) {
            return Err(Error::NotSignedIn);
        }
        Ok(found.session.clone())
    }

    pub(crate) async fn end(&self, token: &str) -> Result<()> {
        let (db, digest) = (&self.accounts.db, Token::digest(token));
        transact!(db, tx => db.discard::<StoredSession>(tx, &digest).await)
    }

    /// Stages the end of a browser's `old` session, for a `new` one of the account under the key
    /// `account`. If that is its account too, what stands [behind](Self::behind) it lasts.
    pub(crate) fn displace(
        tx: &mut Transaction,
        mut old: Stored<Option<StoredSession>>,
        account: &str,
        new: &Token,
    ) {
        match &mut *old {
            Some(session) if session.account == account && session.successor.is_none() => {
                session.successor = Some(Token::digest(new.as_str()));
                tx.replace(&old);
            }
            _ => tx.delete(&old),
        }
    }

    /// Like [`get`](Self::get), but a displaced session counts while its last successor is live.
    pub(crate) async fn behind(&self, digest: &str) -> Result<Session> {
        match self.get(digest).await {
            Err(Error::NotSignedIn) => {}
            outcome => return outcome,
        }
        let (session, account) = self.sound(digest).await?;
        let mut next = session.successor.clone();
        for _ in 0..=MAX_SUCCESSORS {
            let Some(digest) = next else {
                return Session::of(session, account);
            };
            next = self.sound(&digest).await?.0.into_inner().successor;
        }
        Err(Error::NotSignedIn)
    }

    pub(crate) async fn remove_credential(
        &self,
        session: &Session,
        credential_id: &str,
    ) -> Result<()> {
        transact!(self.accounts.db, tx => {
            let (_, mut account) = self.live(&session.digest).await?;
            let index = account.find(credential_id).ok_or(Error::NoSuchCredential)?;
            let another_works = account.credentials.iter().enumerate().any(|(other, credential)| {
                other != index && account.admits(credential, &self.config.policy).is_ok()
            });
            if !another_works {
                return Err(Error::LastCredential);
            }
            self.accounts.remove(tx, &mut account, index, EventKind::Removed).await
        })
    }

    /// Stages a session of the account under the key `account`. It is no stronger than `cap`, the
    /// session that added `credential`.
    pub(crate) fn open(
        &self,
        tx: &mut Transaction,
        account: &str,
        credential: &Credential,
        user_verified: bool,
        cap: Option<&Session>,
    ) -> Token {
        let (token, digest) = Token::generate();
        let algorithm = match cap {
            Some(cap)
                if credential.algorithm.is_post_quantum() && !cap.algorithm.is_post_quantum() =>
            {
                cap.algorithm
            }
            _ => credential.algorithm,
        };
        let session = StoredSession {
            account: account.to_owned(),
            credential_id: credential.id(),
            stamp: credential.session_stamp.clone(),
            user_verified: user_verified && cap.is_none_or(|cap| cap.user_verified),
            created_at: now().as_secs(),
            algorithm: Some(algorithm.cose()),
            gate: Some(Token::digest(token.for_gate().as_str())),
            successor: None,
        };
        tx.insert(&digest, &session, Some(self.config.session_lifetime));
        token
    }

    pub(crate) async fn live(
        &self,
        digest: &str,
    ) -> Result<(Stored<StoredSession>, Stored<Account>)> {
        match self.sound(digest).await? {
            (session, _) if session.successor.is_some() => Err(Error::NotSignedIn),
            live => Ok(live),
        }
    }

    /// A session that may have been displaced, and has not ended in any other way.
    async fn sound(&self, digest: &str) -> Result<(Stored<StoredSession>, Stored<Account>)> {
        let session = match self.accounts.db.get::<StoredSession>(digest).await {
            // Its user can sign in again, which a refusal of every request would prevent.
            Err(Error::Store(StoreError::Damaged(_))) => None,
            session => session?,
        };
        let session = session.ok_or(Error::NotSignedIn)?;
        let id = &session.credential_id;
        let account = self.accounts.db.get::<Account>(&session.account).await?;
        let (account, index) = match account.and_then(|account| Some((account.find(id)?, account)))
        {
            Some((index, account)) => (account, index),
            // The account may have been renamed.
            None => match self.accounts.holding(id).await {
                Err(Error::NoSuchCredential) => return Err(Error::NotSignedIn),
                found => found?,
            },
        };
        let credential = &account.credentials[index];
        if credential.session_stamp != session.stamp
            || account.admits(credential, &self.config.policy).is_err()
        {
            return Err(Error::NotSignedIn);
        }
        Ok((session, account))
    }
}
