//! Signing in (WebAuthn section 7.2): hints, the retry, and the commit of the next record.

use pq_sig::{Marker, Reason, Tier};
use serde::{Deserialize, Serialize};
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::database::{Stored, Transaction, now, transact};
use crate::model::{Account, Credential, credential_id};
use crate::party::{Purpose, descriptor};
use crate::public_key::PublicKey;
use crate::text::Username;
use crate::webauthn::Assertion;
use crate::{
    Algorithm, Challenge, Error, Event, EventKind, LoginResponse, OnClone, RelyingParty,
    Requirement, Result, SignIn, Token, random,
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
    /// Whether the signature showed a sign of cloning or rollback. See [`OnClone`].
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
    /// For each ID in `allowCredentials`, hint included, its digest and the credential it names.
    listed: Vec<(String, String)>,
    is_retry: bool,
}

/// The account that a sign-in is for.
enum Subject {
    Real(Stored<Account>),
    Decoy(Account),
}

/// What a valid signature showed.
struct Evidence {
    sign_in: SignIn,
    /// The record that the key has moved to, for sd-MSS.
    next_record: Option<Vec<u8>>,
    /// Whether a lazy relying party may leave the stored record as it is.
    commit_can_wait: bool,
}

impl RelyingParty {
    /// Begins a sign-in, for a named account or, with `None`, for whichever the key offers.
    ///
    /// A name without an account gets a decoy credential, so the answer is never "no such user".
    pub async fn start_login(&self, username: Option<&str>) -> Result<Challenge> {
        let policy = &self.config().policy;
        let key = username
            .map(Username::parse)
            .transpose()?
            .map(|name| name.key);
        self.make_room_for_ceremony().await?;
        transact!(self.db(), tx => {
            let Some(key) = &key else {
                return self.challenge(tx, None, &[], policy.user_verification, false);
            };
            let subject = self.subject(key).await?;
            let account = subject.account();
            let (good, outdated): (Vec<_>, Vec<_>) = (account.credentials.iter())
                .partition(|credential| policy.accepts(credential.algorithm, account.post_quantum));
            // Someone whose every key is refused should get far enough to be told why.
            let listed = if good.is_empty() { outdated } else { good };
            self.challenge(tx, Some(key), &listed, policy.user_verification, false)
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
        let Purpose::Login(pending) = &ceremony.purpose else {
            return Err(Error::UnknownCeremony);
        };
        let expected = ceremony.expected(self.config());
        let assertion = response.check(&expected)?;
        let (key, subject, index) = self.identify(pending, &assertion).await?;
        let credential = &subject.account().credentials[index];
        if let Some(evidence) = verify(credential, &assertion)?
            && let Subject::Real(account) = subject
        {
            return self.accept(tx, account, index, &assertion, evidence);
        }

        // Up to here a decoy and a real credential are treated alike, and neither is told apart
        // by what follows: the cause of a failure would reveal the record's position.
        if !matches!(credential.algorithm, Algorithm::SdMss(_)) {
            return Err(Error::InvalidSignature(None));
        }
        if pending.is_retry {
            return Err(Error::InvalidSignature(Marker::from_signature(
                assertion.signature,
            )));
        }
        let verification = match expected.user_verified {
            true => Requirement::Required,
            false => self.config().policy.user_verification,
        };
        let retry = self.challenge(tx, Some(&key), &[credential], verification, true)?;
        Err(Error::Retry(Box::new(retry)))
    }

    /// Stages a ceremony that lists `credentials`, each sd-MSS one with a newly masked hint.
    fn challenge(
        &self,
        tx: &mut Transaction,
        account: Option<&str>,
        credentials: &[&Credential],
        verification: Requirement,
        is_retry: bool,
    ) -> Result<Challenge> {
        let (mut listed, mut allowed) = (Vec::new(), Vec::new());
        for credential in credentials {
            let mut id = credential.base_id.to_vec();
            if let Some(record) = credential.record()? {
                id.extend(record.hint(random::bytes()));
            }
            listed.push((credential_id(&id), credential.id()));
            allowed.push(descriptor(credential, &id));
        }
        let options = json!({
            "rpId": self.config().rp_id,
            "allowCredentials": allowed,
            "userVerification": verification.to_string(),
        });
        let pending = Pending {
            account: account.map(str::to_owned),
            listed,
            is_retry,
        };
        Ok(self.open_ceremony(tx, Purpose::Login(pending), verification, options))
    }

    async fn subject(&self, key: &str) -> Result<Subject> {
        // The decoy is made for every name, so that making it takes no time of its own.
        let decoy = self.decoys().account(key, &self.config().policy)?;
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
        let presented = credential_id(assertion.id);
        let (key, subject, index) = match &pending.account {
            Some(key) => {
                let listed = pending
                    .listed
                    .iter()
                    .find(|(digest, _)| *digest == presented);
                let (_, id) = listed.ok_or(Error::UnknownCredential)?;
                let subject = self.subject(key).await?;
                let index = subject.account().find(id).ok_or(Error::UnknownCredential)?;
                (key.clone(), subject, index)
            }
            None if assertion.user_handle.is_none() => return Err(Error::WrongUserHandle),
            None => match self.accounts().holding(&presented).await {
                Ok((account, index)) => (account.key.clone(), Subject::Real(account), index),
                Err(Error::NoSuchCredential) => return Err(Error::UnknownCredential),
                Err(error) => return Err(error),
            },
        };
        let handle = &subject.account().credentials[index].handle;
        if assertion
            .user_handle
            .is_some_and(|returned| !bool::from(returned.ct_eq(handle)))
        {
            return Err(Error::WrongUserHandle);
        }
        Ok((key, subject, index))
    }

    /// Stages all that follows from a valid signature.
    ///
    /// The record moves on even if the policy then refuses the sign-in. The key has moved, and
    /// each signature left uncommitted would bring a pure suite nearer to its lockout.
    fn accept(
        &self,
        tx: &mut Transaction,
        mut account: Stored<Account>,
        index: usize,
        assertion: &Assertion<'_>,
        evidence: Evidence,
    ) -> Result<SignedIn> {
        let (policy, data) = (&self.config().policy, &assertion.data);
        let Evidence {
            sign_in,
            next_record,
            commit_can_wait,
        } = evidence;
        let credential = &mut account.credentials[index];
        // Providers have made existing passkeys eligible for backup, but none can take it back.
        if credential.backup_eligible && !data.backup_eligible {
            return Err(Error::BackupFlags);
        }
        let mut events = findings(&sign_in, credential.counter, data.counter);
        let suspect = match policy.on_clone {
            OnClone::Report => false,
            OnClone::Suspend => sign_in.clone_warning,
            OnClone::SuspendOnNewEpoch => sign_in.clone_warning || sign_in.new_epoch.is_some(),
        };
        if suspect && !credential.suspended {
            credential.suspend();
            events.push((
                EventKind::Suspended,
                "the key is suspended until an operator clears it".into(),
            ));
        }
        if let Some(record) = next_record {
            credential.key = record.into();
        }
        credential.counter = credential.counter.max(data.counter);
        credential.backup_eligible = data.backup_eligible;
        credential.backed_up = data.backed_up;

        let admitted = account.admits(&account.credentials[index], policy);
        if admitted.is_ok() {
            account.credentials[index].remember(sign_in.clone());
            if self.config().audit_sign_ins {
                events.push((EventKind::SignedIn, String::new()));
            }
        }
        if !(policy.lazy_commits && commit_can_wait) {
            tx.replace(&account);
        }
        let credential = &account.credentials[index];
        let credential_id = credential.id();
        for (kind, detail) in events {
            tx.audit(Event::new(
                kind,
                &account.name,
                Some(&credential_id),
                detail,
            ));
        }
        admitted?;
        Ok(SignedIn {
            user_id: account.user_id(),
            username: account.name.clone(),
            credential_id,
            algorithm: credential.algorithm,
            tier: sign_in.tier,
            leaf: sign_in.leaf,
            skipped: sign_in.skipped,
            new_epoch: sign_in.new_epoch,
            clone_warning: sign_in.clone_warning,
            user_verified: data.user_verified,
            session: self.open_session(tx, &account.key, credential, data.user_verified),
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

/// What the assertion's signature shows, or `None` if it does not verify.
fn verify(credential: &Credential, assertion: &Assertion<'_>) -> Result<Option<Evidence>> {
    let Assertion {
        message, signature, ..
    } = assertion;
    let plain = SignIn {
        at: now().as_secs(),
        tier: None,
        leaf: None,
        skipped: 0,
        signature_bytes: signature.len(),
        new_epoch: None,
        clone_warning: false,
    };
    Ok(match credential.public_key()? {
        PublicKey::SdMss(_, record) => record.verify(message, signature).ok().map(|verified| {
            // Waiting any longer than this would push the key's next signature to the deep tier.
            let window_has_room =
                verified.skipped + 1 < u64::from(record.params().shallow_leaves());
            Evidence {
                sign_in: SignIn {
                    tier: Some(verified.tier),
                    leaf: verified.leaf,
                    skipped: verified.skipped,
                    new_epoch: verified.new_epoch,
                    clone_warning: verified
                        .new_epoch
                        .is_some_and(|why| why != Reason::StateLost),
                    ..plain
                },
                next_record: Some(verified.record.to_bytes()),
                commit_can_wait: verified.commit_optional && window_has_room,
            }
        }),
        PublicKey::Stateless(_, key) => key.verifies(message, signature).then(|| {
            // A key without a counter reports zero every time.
            let clone_warning =
                credential.counter > 0 && assertion.data.counter <= credential.counter;
            Evidence {
                sign_in: SignIn {
                    clone_warning,
                    ..plain
                },
                next_record: None,
                commit_can_wait: false,
            }
        }),
    })
}

/// What the audit trail should say about a valid signature.
fn findings(sign_in: &SignIn, old_counter: u32, counter: u32) -> Vec<(EventKind, String)> {
    let mut events = Vec::new();
    if let Some(tier @ (Tier::Deep | Tier::Backup)) = sign_in.tier {
        let (tier, skipped) = (tier.name(), sign_in.skipped);
        events.push((
            EventKind::TierFall,
            format!("the {tier} tier signed; leaves skipped: {skipped}"),
        ));
    }
    let cause = match sign_in.new_epoch {
        Some(Reason::StateLost) => "the key had lost or evicted its state".to_owned(),
        Some(Reason::VerifierAhead) => {
            "the key was behind its record, as a copy or a rollback would be".to_owned()
        }
        Some(_) => {
            "the key did not know its record's epoch: a copy, a very old tab or a restored database"
                .to_owned()
        }
        None if sign_in.clone_warning => {
            format!("the key's counter went from {old_counter} to {counter}")
        }
        None => return events,
    };
    if sign_in.new_epoch.is_some() {
        events.push((
            EventKind::EpochChange,
            format!("a new epoch began, as {cause}"),
        ));
    }
    if sign_in.clone_warning {
        events.push((EventKind::CloneWarning, cause));
    }
    events
}
