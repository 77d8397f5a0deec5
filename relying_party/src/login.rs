//! Signing in: finding the account, and the commit of the next record with a session.

use std::time::SystemTime;

use pq_sig::{Marker, Reason, Tier};
use pqsk_rp_core::{Assertion, Ceremony, Change, LoginState, Verdict};
use serde::{Deserialize, Serialize};

use crate::ceremony::Purpose;
use crate::database::{Stored, Transaction, now, transact};
use crate::model::{Account, credential_id};
use crate::text::Username;
use crate::{
    Algorithm, Challenge, Error, Event, EventKind, LoginRequest, LoginResponse, RelyingParty,
    Result, SignIn, Token, random,
};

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
    /// The tier that signed, for sd-MSS.
    pub tier: Option<Tier>,
    /// The leaf that signed, on the shallow and deep tiers.
    pub leaf: Option<u32>,
    /// How many leaves the key had spent on signatures that were never committed here.
    pub skipped: u64,
    /// The key's reason for starting a new epoch, if it did. The reason is the key's own claim.
    pub new_epoch: Option<Reason>,
    /// Whether the signature showed a sign of cloning or rollback. See [`OnClone`](crate::OnClone).
    pub clone_warning: bool,
    /// Whether the key checked a PIN or a fingerprint.
    pub user_verified: bool,
    /// The new session.
    pub session: Token,
}

/// What a sign-in remembers between its start and its finish.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pending {
    /// The key of the account that was named, which need not exist. `None` if usernameless.
    account: Option<String>,
    state: LoginState,
}

/// The account that a sign-in is for.
enum Subject {
    Real(Stored<Account>),
    Decoy(Account),
}

impl RelyingParty {
    /// Begins a sign-in, for a named account or, with `None`, for whichever the key offers.
    ///
    /// A name without an account gets a decoy credential, so the answer is never "no such user".
    pub async fn start_login(&self, username: Option<&str>) -> Result<Challenge> {
        self.start_login_with(username, &LoginRequest::default())
            .await
    }

    /// [`start_login`](Self::start_login), asking for more of WebAuthn: user verification for a
    /// step-up, hints or extensions. A retry asks for the same.
    pub async fn start_login_with(
        &self,
        username: Option<&str>,
        request: &LoginRequest,
    ) -> Result<Challenge> {
        let key = username
            .map(Username::parse)
            .transpose()?
            .map(|name| name.key);
        self.make_room_for_ceremony().await?;
        transact!(self.db(), tx => {
            let (mut request, mut credentials) = (request.clone(), None);
            if let Some(key) = &key {
                let subject = self.subject(key).await?;
                request.post_quantum |= self.demands_post_quantum(subject.account());
                credentials = Some(subject.account().core_credentials());
            }
            let begun = self.core().begin_login(credentials.as_deref(), &request, SystemTime::now(), random::fill)?;
            Ok(self.open_login(tx, key.clone(), begun))
        })
    }

    /// Checks the browser's answer to [`start_login`](Self::start_login), and commits the key's next
    /// record with a session. The ceremony is spent either way, unless the store fails.
    ///
    /// An sd-MSS signature that does not verify changes no record, and gets one [`Error::Retry`].
    pub async fn finish_login(&self, ceremony: &str, response: &LoginResponse) -> Result<SignedIn> {
        transact!(self.db(), tx => self.sign_in(tx, ceremony, response).await)
    }

    async fn sign_in(
        &self,
        tx: &mut Transaction,
        ceremony: &str,
        response: &LoginResponse,
    ) -> Result<SignedIn> {
        let ceremony = self.spend_ceremony(tx, ceremony).await?;
        let Purpose::Login(pending) = &ceremony.0 else {
            return Err(Error::UnknownCeremony);
        };
        let mut assertion =
            self.core()
                .finish_login(&pending.state, &response.0, SystemTime::now())?;
        let (key, subject, index) = self.identify(pending, &assertion).await?;
        if self.demands_post_quantum(subject.account()) {
            assertion.require_post_quantum();
        }
        // A decoy and a real credential go the same way, and only a real one can verify.
        let verdict = assertion.verify(&subject.account().credentials[index].core(), random::fill);
        let refusal = match verdict {
            Ok(Verdict::Valid(change)) => match subject {
                Subject::Real(account) => return self.accept(tx, account, index, *change),
                Subject::Decoy(_) => Error::InvalidSignature(None),
            },
            Ok(Verdict::Retry(again)) => {
                Error::Retry(Box::new(self.open_login(tx, Some(key), *again)))
            }
            Err(error) => error.into(),
        };
        if let (Subject::Real(account), Some(Marker::Exhausted | Marker::Retired)) =
            (subject, assertion.marker())
        {
            note_lockout(tx, account, index);
        }
        Err(refusal)
    }

    fn open_login(
        &self,
        tx: &mut Transaction,
        account: Option<String>,
        begun: Ceremony<LoginState>,
    ) -> Challenge {
        let pending = Pending {
            account,
            state: begun.state,
        };
        self.open_ceremony(tx, Purpose::Login(pending), begun.options)
    }

    fn demands_post_quantum(&self, account: &Account) -> bool {
        self.config()
            .policy
            .post_quantum
            .applies(account.post_quantum)
    }

    async fn subject(&self, key: &str) -> Result<Subject> {
        // The decoy is made for every name, so that making it takes no time of its own.
        let decoy = self.decoys().account(self.core(), key);
        Ok(match self.db().get::<Account>(key).await? {
            Some(account) if !account.credentials.is_empty() => Subject::Real(account),
            _ => Subject::Decoy(decoy),
        })
    }

    /// The account's key, the account, and the index in it of the credential that was presented.
    async fn identify(
        &self,
        pending: &Pending,
        assertion: &Assertion<'_>,
    ) -> Result<(String, Subject, usize)> {
        let id = credential_id(assertion.credential_id());
        let Some(key) = &pending.account else {
            return match self.accounts().holding(&id).await {
                Ok((account, index)) => Ok((account.key.clone(), Subject::Real(account), index)),
                Err(Error::NoSuchCredential) => Err(Error::UnknownCredential),
                Err(error) => Err(error),
            };
        };
        let subject = self.subject(key).await?;
        let index = subject
            .account()
            .find(&id)
            .ok_or(Error::UnknownCredential)?;
        Ok((key.clone(), subject, index))
    }

    /// Stages all that follows from a valid signature. The record moves on even if the policy then
    /// refuses the sign-in.
    fn accept(
        &self,
        tx: &mut Transaction,
        mut account: Stored<Account>,
        index: usize,
        change: Change,
    ) -> Result<SignedIn> {
        let credential = &account.credentials[index];
        let (credential_id, algorithm) = (credential.id(), credential.algorithm);
        let is_lazy = self.config().policy.lazy_commits
            && change.can_wait()
            && credential.lockout_reported_at.is_none();
        for (kind, detail) in findings(&change) {
            tx.audit(Event::new(
                kind,
                &account.name,
                Some(&credential_id),
                detail,
            ));
        }

        // The swap is only staged here. `transact!` releases no outcome until it has committed, and
        // verifies again if the account changed meanwhile.
        let evidence = *change.evidence();
        let admitted = change.commit(|_, after| {
            account.credentials[index].advance(after);
            Ok::<_, Error>(true)
        });
        if admitted.is_ok() {
            account.credentials[index].remember(SignIn {
                at: now().as_secs(),
                tier: evidence.tier,
                leaf: evidence.leaf,
                skipped: evidence.skipped,
                signature_bytes: evidence.signature_bytes,
                new_epoch: evidence.new_epoch,
                clone_warning: evidence.clone_warning,
            });
            if self.config().audit_sign_ins {
                tx.audit(Event::new(
                    EventKind::SignedIn,
                    &account.name,
                    Some(&credential_id),
                    "",
                ));
            }
        }
        if !is_lazy {
            tx.replace(&account);
        }
        let user_verified = admitted?.user_verified;
        Ok(SignedIn {
            user_id: account.user_id(),
            username: account.name.clone(),
            credential_id,
            algorithm,
            tier: evidence.tier,
            leaf: evidence.leaf,
            skipped: evidence.skipped,
            new_epoch: evidence.new_epoch,
            clone_warning: evidence.clone_warning,
            user_verified,
            session: self.open_session(
                tx,
                &account.key,
                &account.credentials[index],
                user_verified,
            ),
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

/// Stages a note that a key claims to be locked out, if its suite can be. Anyone can make the
/// claim, so it costs at most one write between two valid signatures.
fn note_lockout(tx: &mut Transaction, mut account: Stored<Account>, index: usize) {
    let credential = &mut account.credentials[index];
    let is_pure =
        matches!(credential.algorithm, Algorithm::SdMss(suite) if !suite.params().has_backup());
    if is_pure && credential.lockout_reported_at.is_none() {
        credential.lockout_reported_at = Some(now().as_secs());
        tx.replace(&account);
    }
}

/// What the audit trail should say about a valid signature.
fn findings(change: &Change) -> Vec<(EventKind, String)> {
    let (evidence, before) = (change.evidence(), change.before());
    let mut events = Vec::new();
    if let Some(tier @ (Tier::Deep | Tier::Backup)) = evidence.tier {
        let (tier, skipped) = (tier.name(), evidence.skipped);
        events.push((
            EventKind::TierFall,
            format!("the {tier} tier signed; leaves skipped: {skipped}"),
        ));
    }
    let cause = match evidence.new_epoch {
        Some(Reason::StateLost) => "the key had lost or evicted its state".to_owned(),
        Some(Reason::VerifierAhead) => {
            "the key was behind its record, as a copy or a rollback would be".to_owned()
        }
        Some(_) => {
            "the key did not know its record's epoch: a copy, a very old tab or a restored database"
                .to_owned()
        }
        None if evidence.clone_warning => {
            format!(
                "the key's counter went from {} to {}",
                before.counter, evidence.counter
            )
        }
        None => return events,
    };
    if evidence.new_epoch.is_some() {
        events.push((
            EventKind::EpochChange,
            format!("a new epoch began, as {cause}"),
        ));
    }
    if evidence.clone_warning {
        events.push((EventKind::CloneWarning, cause));
    }
    if change.after().suspended && !before.suspended {
        events.push((
            EventKind::Suspended,
            "the key is suspended until an operator clears it".into(),
        ));
    }
    events
}
