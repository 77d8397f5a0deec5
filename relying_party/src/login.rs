//! Signing in: finding the account, and the commit of the next record with a session.

use pq_sig::{Marker, Reason, Tier};
use pqsk_rp_core::{Assertion, Change, Verdict};

use crate::ceremony::Purpose;
use crate::database::{Batch, Document, Stored, Transaction, now, transact};
use crate::login_token::{Mark, Pending, Sealed, TokenKey};
use crate::model::{Account, credential_id};
use crate::session::StoredSession;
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
    /// Whether the new epoch was a routine renewal of `sdmss-128-hash`, as after a restart of the
    /// key. `new_epoch` is then [`Reason::StateLost`].
    pub renewed: bool,
    /// Whether the signature showed a sign of cloning or rollback. See [`OnClone`](crate::OnClone).
    pub clone_warning: bool,
    /// Whether the key checked a PIN or a fingerprint.
    pub user_verified: bool,
    /// The new session.
    pub session: Token,
}

/// A sign-in whose answer has come.
struct Resumed {
    pending: Pending,
    /// `None` for a stored ceremony, which its deletion spends.
    mark: Option<Mark>,
    key: TokenKey,
    /// The named account, and the session that this sign-in replaces.
    read: Batch,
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
        let name = username.map(Username::parse).transpose()?;
        let account = name.map(|name| name.key);
        self.check_writable().await?;
        let (key, mut read) = self.read_for_login(account.as_deref(), None).await?;
        let (mut request, mut credentials) = (request.clone(), None);
        if let Some(account) = &account {
            let subject = self.subject(account, &mut read)?;
            request.post_quantum |= self.demands_post_quantum(subject.account());
            credentials = Some(subject.account().core_credentials());
        }
        let (credentials, now) = (credentials.as_deref(), random::clock());
        let begun = (self.core()).begin_login(credentials, &request, now, random::fill)?;
        key.seal(account, begun)
    }

    /// Checks the browser's answer to [`start_login`](Self::start_login), and commits the key's next
    /// record with a session. A valid signature spends the ceremony on every replica, and a refusal
    /// spends it on this one.
    ///
    /// An sd-MSS signature that does not verify changes no record, and gets one [`Error::Retry`].
    pub async fn finish_login(&self, ceremony: &str, response: &LoginResponse) -> Result<SignedIn> {
        self.finish_login_ending(None, ceremony, response).await
    }

    /// [`finish_login`](Self::finish_login), ending the browser's `old` session in the same commit.
    pub(crate) async fn finish_login_ending(
        &self,
        old: Option<&str>,
        ceremony: &str,
        response: &LoginResponse,
    ) -> Result<SignedIn> {
        let old = old.map(Token::digest);
        transact!(self.db(), tx => self.sign_in(tx, old.as_deref(), ceremony, response).await)
    }

    /// The store's marks are read only to explain a failure. A replay that verifies fails to commit
    /// its mark, and comes round again.
    async fn sign_in(
        &self,
        tx: &mut Transaction,
        old: Option<&str>,
        ceremony: &str,
        response: &LoginResponse,
    ) -> Result<SignedIn> {
        let mut login = self.resume(tx, old, ceremony).await?;
        if let Some(mark) = &login.mark
            && (self.logins().was_refused(mark)
                || tx.is_repeat() && mark.is_spent(self.db()).await?)
        {
            return Err(Error::UnknownCeremony);
        }
        let (account, index, change) = match self.verify(&mut login, response).await {
            Ok(valid) => valid,
            Err(error @ Error::Store(_)) => return Err(error),
            Err(refusal) => {
                let was_spent = match &login.mark {
                    Some(mark) => mark.is_spent(self.db()).await? || !self.logins().refuse(mark),
                    None => false,
                };
                return Err(if was_spent {
                    Error::UnknownCeremony
                } else {
                    refusal
                });
            }
        };
        if let Some(mark) = &login.mark {
            mark.spend(tx);
        }
        let signed_in = self.accept(tx, account, index, change)?;
        if let Some(old) = login.read.find::<StoredSession>() {
            tx.delete(&old);
        }
        Ok(signed_in)
    }

    /// Opens a ceremony's token, and reads what its finish needs.
    async fn resume(&self, tx: &mut Transaction, old: Option<&str>, name: &str) -> Result<Resumed> {
        let Some(token) = Sealed::parse(name)? else {
            let Purpose::Login(pending) = self.spend_ceremony(tx, name).await?.into_inner().0
            else {
                return Err(Error::UnknownCeremony);
            };
            let (key, read) = self.read_for_login(pending.account.as_deref(), old).await?;
            return Ok(Resumed {
                pending,
                mark: None,
                key,
                read,
            });
        };
        // The last key says which account to read, so one read is enough unless the key has changed.
        let mut tried = self.logins().last_key();
        loop {
            let opened = tried.open(&token);
            let account = (opened.as_ref()).and_then(|(pending, _)| pending.account.as_deref());
            let (key, read) = self.read_for_login(account, old).await?;
            if key == tried {
                let (pending, mark) = opened.ok_or(Error::UnknownCeremony)?;
                return Ok(Resumed {
                    pending,
                    mark: Some(mark),
                    key,
                    read,
                });
            }
            tried = key;
        }
    }

    /// The tokens' key, with an account and a session if they are asked for, in one call to the store.
    async fn read_for_login(
        &self,
        account: Option<&str>,
        session: Option<&str>,
    ) -> Result<(TokenKey, Batch)> {
        let places = [
            TokenKey::PLACE,
            (Account::KIND, account),
            (StoredSession::KIND, session),
        ];
        let mut read = self.db().batch(&places).await?;
        Ok((self.logins().key(self.db(), &mut read).await?, read))
    }

    /// The account whose credential signed, the index of that credential, and its change.
    async fn verify(
        &self,
        Resumed {
            pending, key, read, ..
        }: &mut Resumed,
        response: &LoginResponse,
    ) -> Result<(Stored<Account>, usize, Change)> {
        let mut assertion =
            self.core()
                .finish_login(&pending.state, &response.0, random::clock())?;
        let (subject, index) = self.identify(pending, read, &assertion).await?;
        if self.demands_post_quantum(subject.account()) {
            assertion.require_post_quantum();
        }
        // A decoy and a real credential go the same way, and only a real one can verify.
        let verdict = assertion.verify(&subject.account().credentials[index].core(), random::fill);
        let refusal = match verdict {
            Ok(Verdict::Valid(change)) => match subject {
                Subject::Real(account) => return Ok((account, index, *change)),
                Subject::Decoy(_) => Error::InvalidSignature(None),
            },
            Ok(Verdict::Retry(again)) => {
                Error::Retry(Box::new(key.seal(pending.account.clone(), *again)?))
            }
            Err(error) => error.into(),
        };
        if let (Subject::Real(account), Some(Marker::Exhausted | Marker::Retired)) =
            (subject, assertion.marker())
        {
            self.claims().add(&account.credentials[index]);
        }
        Err(refusal)
    }

    fn demands_post_quantum(&self, account: &Account) -> bool {
        self.config()
            .policy
            .post_quantum
            .applies(account.post_quantum)
    }

    fn subject(&self, key: &str, read: &mut Batch) -> Result<Subject> {
        // The decoy is made for every name, so that making it takes no time of its own.
        let decoy = self.decoys().account(self.core(), key);
        Ok(match read.get::<Account>()? {
            Some(account) if !account.credentials.is_empty() => Subject::Real(account),
            _ => Subject::Decoy(decoy),
        })
    }

    /// The account, and the index in it of the credential that was presented.
    async fn identify(
        &self,
        pending: &Pending,
        read: &mut Batch,
        assertion: &Assertion<'_>,
    ) -> Result<(Subject, usize)> {
        let id = credential_id(assertion.credential_id());
        let Some(key) = &pending.account else {
            return match self.accounts().holding(&id).await {
                Ok((account, index)) => Ok((Subject::Real(account), index)),
                Err(Error::NoSuchCredential) => Err(Error::UnknownCredential),
                Err(error) => Err(error),
            };
        };
        let subject = self.subject(key, read)?;
        let index = subject
            .account()
            .find(&id)
            .ok_or(Error::UnknownCredential)?;
        Ok((subject, index))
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
                renewed: evidence.renewed,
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
            renewed: evidence.renewed,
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
        Some(_) if evidence.renewed => "the key renewed its leaves, which is routine".to_owned(),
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
