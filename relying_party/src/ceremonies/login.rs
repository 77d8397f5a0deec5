//! Signing in: finding the account, and the commit of the next record with a session.

use std::ops::Deref;

use pq_sig::{Marker, Reason};
use pqsk_rp_core::Error::{Conflict, InvalidSignature, UnknownCeremony, UnknownCredential};
use pqsk_rp_core::{Algorithm, Change, Evidence, LoginRequest, LoginResponse, Verdict};

use super::begun::Begun;
use super::decoy::Decoys;
use super::lockout::Claims;
use super::token::{Horizon, Mark, Pending, Sealed, Spent, TokenKey, Tokens};
use crate::accounts::model::Account;
use crate::accounts::names::Username;
use crate::database::{Batch, Database, Document, Stored, Transaction, transact};
use crate::sessions::{Sessions, StoredSession};
use crate::support::{Queues, clock, random};
use crate::{Challenge, Error, EventKind, Result, Token};

/// A sign-in that is verified and committed.
#[derive(Debug)]
#[non_exhaustive]
pub struct SignedIn {
    /// The account's lasting [ID](crate::AccountInfo::user_id).
    pub user_id: String,
    /// The account's name.
    pub username: String,
    /// The [ID](crate::CredentialInfo::id) of the credential that signed.
    pub credential_id: String,
    /// Its algorithm.
    pub algorithm: Algorithm,
    /// What the signature showed. Its fields, such as `tier`, can be read as this one's.
    pub evidence: Evidence,
    /// Whether the key checked a PIN or a fingerprint.
    pub user_verified: bool,
    /// The new session.
    pub session: Token,
}

impl Deref for SignedIn {
    type Target = Evidence;

    fn deref(&self) -> &Evidence {
        &self.evidence
    }
}

/// One replica's sign-ins.
pub(crate) struct Logins {
    core: pqsk_rp_core::RelyingParty,
    sessions: Sessions,
    decoys: Decoys,
    tokens: Tokens,
    begun: Begun,
    claims: Claims,
    /// Of commits that race for one account, one wins and all others must verify again. In a queue
    /// each verifies twice at most, and an account that the database has locked holds one connection.
    turns: Queues<1>,
}

/// A sign-in whose answer has come.
struct Resumed {
    pending: Pending,
    mark: Mark,
    key: TokenKey,
    horizon: Horizon,
    /// The named account, and the session that this sign-in replaces.
    read: Batch,
}

/// The account that a sign-in is for.
enum Subject {
    Real(Stored<Account>),
    Decoy(Account),
}

impl Logins {
    pub(crate) async fn open(core: pqsk_rp_core::RelyingParty, sessions: Sessions) -> Result<Self> {
        let db = &sessions.accounts.db;
        Ok(Self {
            decoys: Decoys::load(db).await?,
            tokens: Tokens::load(db, sessions.config.max_ceremonies).await?,
            begun: Begun::default(),
            claims: Claims::default(),
            turns: Queues::default(),
            core,
            sessions,
        })
    }

    pub(crate) async fn start(
        &self,
        name: Option<&str>,
        request: &LoginRequest,
    ) -> Result<Challenge> {
        let account = name.map(Username::parse).transpose()?.map(|name| name.key);
        // A key that signed for a store which takes no writes would spend a leaf for nothing.
        self.db().check_writable().await?;
        let (key, horizon, mut read) = self.read(account.as_deref(), None).await?;
        let (mut request, mut credentials) = (request.clone(), None);
        if let Some(account) = &account {
            let entry = read.entry(Account::KIND).cloned();
            let subject = self.subject(account, &mut read)?;
            request.post_quantum |= self.demands_post_quantum(subject.account());
            credentials = Some(subject.account().core_credentials());
            if let (Some(entry), Subject::Real(account)) = (entry, subject) {
                self.begun.keep(entry, account);
            }
        }
        let (credentials, now) = (credentials.as_deref(), clock::time());
        let begun = (self.core).begin_login(credentials, &request, now, random::fill)?;
        key.seal(account, begun, horizon)
    }

    /// Ends the browser's `old` session in the same commit.
    ///
    /// The store's marks are read only to explain a failure. A replay that verifies fails to commit
    /// its mark, and comes round again.
    pub(crate) async fn finish(
        &self,
        old: Option<&str>,
        ceremony: &str,
        response: &LoginResponse,
    ) -> Result<SignedIn> {
        let (db, old, token) = (self.db(), old.map(Token::digest), Sealed::parse(ceremony)?);
        let mut turn = None;
        transact!(db, tx => {
            let mut login = self.resume(&token, old.as_deref()).await?;
            if self.tokens.was_refused(&login.mark) || tx.is_repeat() && login.mark.is_spent(db).await? {
                return Err(UnknownCeremony.into());
            }
            match self.verify(&mut login, response).await {
                Ok((account, index, change)) => {
                    // Only a valid signature joins the queue, so strangers cannot lengthen it.
                    if turn.is_none() && turn.insert(self.turns.take(&account.key).await).1 {
                        return Err(Conflict.into());
                    }
                    self.commit(tx, login, account, index, change).await
                }
                Err(error @ Error::Store(_)) => Err(error),
                Err(refusal) => {
                    let was_spent = login.mark.is_spent(db).await? || !self.tokens.refuse(&login.mark);
                    Err(if was_spent { UnknownCeremony.into() } else { refusal })
                }
            }
        })
    }

    /// Writes the claims of lockout that wait.
    pub(crate) async fn note_lockouts(&self) -> Result<()> {
        self.claims.note(&self.sessions.accounts).await
    }

    /// Deletes the marks that had expired at `horizon`.
    pub(crate) async fn sweep(&self, horizon: std::time::Duration) -> Result<u64> {
        self.db().sweep::<Spent>(horizon, None).await
    }

    fn db(&self) -> &Database {
        &self.sessions.accounts.db
    }

    /// Opens a ceremony's token, and reads what its finish needs.
    async fn resume(&self, token: &Sealed, old: Option<&str>) -> Result<Resumed> {
        // The last key says which account to read, so one read is enough unless the key has changed.
        let mut tried = self.tokens.last_key();
        loop {
            let opened = tried.open(token);
            let account = (opened.as_ref()).and_then(|(pending, _)| pending.account.as_deref());
            let (key, horizon, read) = self.read(account, old).await?;
            if key == tried {
                let opened = opened.filter(|(_, mark)| !mark.is_behind(horizon));
                let (pending, mark) = opened.ok_or(UnknownCeremony)?;
                return Ok(Resumed {
                    pending,
                    mark,
                    key,
                    horizon,
                    read,
                });
            }
            tried = key;
        }
    }

    /// The tokens' key and the horizon, with an account and a session if they are asked for, in one call to the store.
    async fn read(
        &self,
        name: Option<&str>,
        session: Option<&str>,
    ) -> Result<(TokenKey, Horizon, Batch)> {
        let (account, session) = ((Account::KIND, name), (StoredSession::KIND, session));
        let horizon = (Horizon::KIND, Some(Horizon::KEY));
        let places = [TokenKey::PLACE, horizon, account, session];
        let mut read = self.db().batch(&places).await?;
        let key = self.tokens.key(self.db(), &mut read).await?;
        let horizon = read.find().and_then(Stored::into_inner);
        Ok((key, horizon.unwrap_or_default(), read))
    }

    /// The account whose credential signed, the index of that credential, and its change.
    async fn verify(
        &self,
        login: &mut Resumed,
        response: &LoginResponse,
    ) -> Result<(Stored<Account>, usize, Change)> {
        let Pending { account, state, .. } = &login.pending;
        let mut assertion = self.core.finish_login(state, response, clock::time())?;
        let id = assertion.fingerprint();
        let named = account
            .as_ref()
            .map(|key| self.subject(key, &mut login.read));
        let named = (named.transpose()?).and_then(|it| Some((it.account().find(&id)?, it)));
        let (index, mut subject) = match named {
            Some(found) => found,
            // A named account may have been renamed since the start, which listed this credential.
            None => match self.sessions.accounts.holding(&id).await {
                Ok((holder, index))
                    if account.as_ref().is_none_or(|key| holder.has_had_name(key)) =>
                {
                    (index, Subject::Real(holder))
                }
                Ok(_) | Err(Error::NoSuchCredential) => return Err(UnknownCredential.into()),
                Err(error) => return Err(error),
            },
        };
        if self.demands_post_quantum(subject.account()) {
            assertion.require_post_quantum();
        }
        if let Subject::Real(account) = &mut subject {
            account.credentials[index].spare_fallen_counter();
        }
        // A decoy and a real credential go the same way, and only a real one can verify.
        let refusal = match assertion.verify(&subject.account().credentials[index], random::fill) {
            Ok(Verdict::Valid(change)) => match subject {
                Subject::Real(account) => return Ok((account, index, *change)),
                Subject::Decoy(_) => InvalidSignature(None).into(),
            },
            Ok(Verdict::Retry(again)) => Error::Retry(
                login
                    .key
                    .seal(account.clone(), *again, login.horizon)?
                    .into(),
            ),
            Err(error) => error.into(),
        };
        if let (Subject::Real(account), Some(Marker::Exhausted | Marker::Retired)) =
            (subject, assertion.marker())
        {
            self.claims.add(&account.credentials[index]);
        }
        Err(refusal)
    }

    fn demands_post_quantum(&self, account: &Account) -> bool {
        (self.sessions.config.policy).demands_post_quantum(account.post_quantum)
    }

    fn subject(&self, key: &str, read: &mut Batch) -> Result<Subject> {
        if let Some(account) = (read.entry(Account::KIND)).and_then(|it| self.begun.take(it)) {
            return Ok(Subject::Real(account));
        }
        Ok(match read.get::<Account>()? {
            Some(account) if !account.credentials.is_empty() => Subject::Real(account),
            _ => Subject::Decoy(self.decoys.account(&self.core, key)),
        })
    }

    /// Commits all that follows from a valid signature. The record moves on even if the policy
    /// refuses the sign-in.
    async fn commit(
        &self,
        tx: &mut Transaction,
        mut login: Resumed,
        mut account: Stored<Account>,
        index: usize,
        change: Change,
    ) -> Result<SignedIn> {
        let config = &self.sessions.config;
        let is_admitted = change.refusal().is_none() && !account.disabled;
        login.mark.spend(tx);
        let credential = &mut account.credentials[index];
        let credential_id = credential.id();
        let is_lazy = config.policy.lazy_commits
            && change.can_wait()
            && credential.lockout_reported_at.is_none();
        credential.advance(change.after().clone());
        let mut events = findings(&change);
        if is_admitted {
            credential.remember(*change.evidence());
            events.extend((config.audit_sign_ins).then(|| (EventKind::SignedIn, String::new())));
        }
        for (kind, detail) in events {
            tx.audit(kind, &account.name, Some(&credential_id), &detail);
        }
        if !is_lazy {
            tx.replace(&account);
        }
        let (credential, verified) = (&account.credentials[index], change.user_verified());
        let session = is_admitted.then(|| {
            let session = (self.sessions).open(tx, &account.key, credential, verified, None);
            if let Some(old) = login.read.find::<StoredSession>() {
                Sessions::displace(tx, old, &account.key, &session);
            }
            session
        });

        // The account's version is the comparison, and the store's own answer decides the swap.
        let signed_in = change.commit_async(|_, _| self.db().commit(tx)).await?;
        let session = session.ok_or(Error::AccountDisabled)?;
        Ok(SignedIn {
            user_id: account.user_id(),
            username: account.into_inner().name,
            credential_id,
            algorithm: signed_in.credential.algorithm,
            evidence: signed_in.evidence,
            user_verified: signed_in.user_verified,
            session,
        })
    }
}

impl Subject {
    fn account(&self) -> &Account {
        match self {
            Self::Real(account) => account,
            Self::Decoy(account) => account,
        }
    }
}

/// What the audit trail should say about a valid signature.
fn findings(change: &Change) -> Vec<(EventKind, String)> {
    let (evidence, before) = (change.evidence(), change.before());
    let mut events = Vec::new();
    if let Some(tier) = evidence.tier.filter(|_| evidence.fell()) {
        let (tier, skipped) = (tier.name(), evidence.skipped);
        let detail = format!("the {tier} tier signed; leaves skipped: {skipped}");
        events.push((EventKind::TierFall, detail));
    }
    let (from, to) = (before.counter, evidence.counter);
    let cause = match evidence.new_epoch {
        Some(Reason::Renewal) => "the key renewed its leaves, which is routine",
        Some(Reason::StateLost) => "the key had lost or evicted its state",
        Some(Reason::VerifierAhead) => {
            "the key was behind its record, as a copy or a rollback would be"
        }
        Some(Reason::ForeignEpoch) => {
            "the key did not know its record's epoch: a copy, a very old tab or a restored database"
        }
        None if !evidence.clone_warning => return events,
        None if evidence.tier.is_some() => {
            "the key's position did not rise, as with two copies that take turns, or an old tab"
        }
        None => &format!("the key's counter went from {from} to {to}"),
    };
    if evidence.new_epoch.is_some() {
        let detail = format!("a new epoch began, as {cause}");
        events.push((EventKind::EpochChange, detail));
    }
    if evidence.clone_warning {
        events.push((EventKind::CloneWarning, cause.into()));
    }
    if change.after().suspended && !before.suspended {
        let detail = "the key is suspended until an operator clears it";
        events.push((EventKind::Suspended, detail.into()));
    }
    events
}
