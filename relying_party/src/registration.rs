//! Registering a credential (WebAuthn section 7.1).

use pq_sig::{HINT_LEN, envelope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::accounts::Holder;
use crate::database::{Transaction, transact};
use crate::model::{Account, Credential, Enrolment};
use crate::party::{Purpose, descriptor};
use crate::public_key::PublicKey;
use crate::text::{self, Bytes, Username};
use crate::webauthn::attestation::{self, Attested};
use crate::webauthn::{MAX_ID_LEN, PUBLIC_KEY};
use crate::{
    Algorithm, Challenge, Error, Event, EventKind, RegistrationResponse, RelyingParty, Requirement,
    Result, Token,
};

/// Who wants to register a credential, and by what right.
///
/// ```
/// use pqsk_rp::{Registrant, Requirement};
///
/// # let (cookie, token) = (None, "");
/// // A new account or, if the cookie holds a session of Alice's, another key for hers.
/// Registrant::named("alice").session(cookie);
/// // A key for whoever was sent this enrolment link, fit for usernameless sign-in.
/// Registrant::enrolment(token).discoverable(Requirement::Required).label("Spare key");
/// ```
#[derive(Clone, Copy)]
pub struct Registrant<'a> {
    claim: Claim<'a>,
    session: Option<&'a str>,
    discoverable: Option<Requirement>,
    label: &'a str,
}

#[derive(Clone, Copy)]
enum Claim<'a> {
    Name(&'a str),
    Enrolment(&'a str),
}

impl<'a> Registrant<'a> {
    /// Someone who asks for this user name.
    pub fn named(username: &'a str) -> Self {
        Self::new(Claim::Name(username))
    }

    /// The bearer of a token from [`Accounts::create_enrolment`](crate::Accounts::create_enrolment).
    /// A whole link that ends in `#enrol=TOKEN` will do. It is spent when the registration succeeds.
    pub fn enrolment(token: &'a str) -> Self {
        let token = token.rsplit_once("#enrol=").map_or(token, |(_, end)| end);
        Self::new(Claim::Enrolment(token))
    }

    /// Their session's token, if they have one. A name that is taken needs a session of its account.
    pub fn session(self, token: Option<&'a str>) -> Self {
        Self {
            session: token,
            ..self
        }
    }

    /// Overrides [`Policy::discoverable`](crate::Policy::discoverable) for this credential.
    pub fn discoverable(self, requirement: Requirement) -> Self {
        Self {
            discoverable: Some(requirement),
            ..self
        }
    }

    /// What they call the key.
    pub fn label(self, label: &'a str) -> Self {
        Self { label, ..self }
    }

    fn new(claim: Claim<'a>) -> Self {
        Self {
            claim,
            session: None,
            discoverable: None,
            label: "",
        }
    }
}

/// A credential that is registered and committed. Its user is signed in.
#[derive(Debug)]
#[non_exhaustive]
pub struct Registered {
    /// The account's lasting [ID](crate::AccountInfo::user_id).
    pub user_id: String,
    /// The account's name.
    pub username: String,
    /// The credential's [ID](crate::CredentialInfo::id).
    pub credential_id: String,
    /// Its algorithm. For an envelope, this is the suite inside.
    pub algorithm: Algorithm,
    /// Whether the key checked a PIN or a fingerprint.
    pub user_verified: bool,
    /// Whether its attestation led to one of the site's roots.
    pub attested: bool,
    /// The new session.
    pub session: Token,
}

/// What a registration remembers between its start and its finish.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pending {
    authority: Authority,
    /// The user handle as it was sent. Its prefix says which envelope was offered, if any.
    handle: Bytes,
    algorithms: Vec<i32>,
    label: String,
}

/// The right to add a credential. It is tested at the start, and again at the finish.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Authority {
    /// Nobody has this name.
    FreeName { name: String, handle: Bytes },
    /// The digest of a session's token.
    Session(String),
    /// The digest of an enrolment link's token.
    Enrolment(String),
}

impl RelyingParty {
    /// Begins a registration. Nothing is reserved: of two people who ask for one new name, the
    /// first to finish gets it.
    pub async fn start_registration(&self, registrant: Registrant<'_>) -> Result<Challenge> {
        let (config, policy) = (self.config(), &self.config().policy);
        let label = text::label(registrant.label)?;
        self.make_room_for_ceremony().await?;
        transact!(self.db(), tx => {
            let authority = self.authority(registrant).await?;
            let holder = self.holder(&authority).await?;
            let account = holder.account();
            account.check_room()?;

            let prefix = policy.envelope.then(|| envelope::handle_prefix(policy.first_suite()));
            let handle: Bytes = [prefix.as_slice().as_flattened(), &account.handle].concat().into();
            let algorithms = self.algorithms_for(account);
            let parameters = algorithms.iter().map(|alg| json!({"type": PUBLIC_KEY, "alg": alg}));
            let excluded = account.credentials.iter().map(|known| descriptor(known, &known.base_id));
            let discoverable = registrant.discoverable.unwrap_or(policy.discoverable);
            let options = json!({
                "rp": {"id": config.rp_id, "name": config.rp_name},
                "user": {"id": handle, "name": account.name, "displayName": account.name},
                "pubKeyCredParams": Value::from_iter(parameters),
                "excludeCredentials": Value::from_iter(excluded),
                "authenticatorSelection": {
                    "residentKey": discoverable.to_string(),
                    "requireResidentKey": discoverable == Requirement::Required,
                    "userVerification": policy.user_verification.to_string(),
                },
                "attestation": if policy.attestation_roots.is_some() { "direct" } else { "none" },
            });
            let pending = Pending { authority, handle, algorithms, label: label.clone() };
            Ok(self.open_ceremony(tx, Purpose::Registration(pending), policy.user_verification, options))
        })
    }

    /// Checks the browser's answer to [`start_registration`](Self::start_registration), and commits
    /// the credential with a session. The ceremony is spent either way, unless the store fails.
    pub async fn finish_registration(
        &self,
        ceremony: &str,
        response: &RegistrationResponse,
    ) -> Result<Registered> {
        transact!(self.db(), tx => self.register(tx, ceremony, response).await)
    }

    async fn register(
        &self,
        tx: &mut Transaction,
        ceremony: &str,
        response: &RegistrationResponse,
    ) -> Result<Registered> {
        let ceremony = self.spend_ceremony(tx, ceremony).await?;
        let Purpose::Registration(pending) = &ceremony.purpose else {
            return Err(Error::UnknownCeremony);
        };
        let attested = attestation::check(response, &ceremony.expected(self.config()))?;
        let credential = Credential {
            transports: response.transports(),
            ..pending.credential(&attested)?
        };
        let (credential_id, algorithm) = (credential.id(), credential.algorithm);

        let holder = self.holder(&pending.authority).await?;
        if !self
            .config()
            .policy
            .accepts(algorithm, holder.account().post_quantum)
        {
            return Err(Error::PostQuantumRequired(algorithm));
        }
        let cap = match &pending.authority {
            Authority::Session(digest) => Some(self.strength(digest).await?),
            _ => None,
        };
        let key = holder.key().to_owned();
        let account = self.accounts().add(tx, holder, credential).await?;
        let added = account
            .credentials
            .last()
            .expect("a credential was just added");
        let session = self.open_capped_session(tx, &key, added, attested.user_verified, cap);

        let how = match pending.authority {
            Authority::FreeName { .. } => "for a new account",
            Authority::Session(_) => "by the signed-in user",
            Authority::Enrolment(_) => "with an enrolment link",
        };
        let detail = format!("a key for {algorithm} was registered {how}");
        tx.audit(Event::new(
            EventKind::Registered,
            &account.name,
            Some(&credential_id),
            detail,
        ));
        Ok(Registered {
            user_id: account.user_id(),
            username: account.name,
            credential_id,
            algorithm,
            user_verified: attested.user_verified,
            attested: attested.trusted,
            session,
        })
    }

    async fn authority(&self, registrant: Registrant<'_>) -> Result<Authority> {
        let name = match registrant.claim {
            Claim::Enrolment(token) => return Ok(Authority::Enrolment(Token::digest(token))),
            Claim::Name(name) => Username::parse(name)?,
        };
        if let Some(digest) = registrant.session.map(Token::digest) {
            match self.live_session(&digest).await {
                Ok((_, account)) if account.key == name.key => {
                    return Ok(Authority::Session(digest));
                }
                Ok(_) | Err(Error::NotSignedIn) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Authority::FreeName {
            name: name.shown,
            handle: Account::new_handle(),
        })
    }

    /// The account that `authority` gives a right to, as things stand now.
    async fn holder(&self, authority: &Authority) -> Result<Holder> {
        match authority {
            // The name is not looked up, so the refusal does not tell whether it is taken.
            Authority::FreeName { .. } if !self.config().policy.open_registration => {
                Err(Error::RegistrationClosed)
            }
            Authority::FreeName { name, handle } => {
                let name = Username::parse(name)?;
                match self.db().get::<Account>(&name.key).await? {
                    Some(_) => Err(Error::UsernameTaken),
                    None => Ok(Holder::New(
                        name.key,
                        Account::new(name.shown, handle.clone()),
                    )),
                }
            }
            Authority::Session(digest) => Ok(Holder::Existing(self.live_session(digest).await?.1)),
            Authority::Enrolment(digest) => {
                let link = self
                    .db()
                    .get::<Enrolment>(digest)
                    .await?
                    .ok_or(Error::InvalidEnrolment)?;
                let account = self.db().get::<Account>(&link.account).await?;
                let mut account = account.ok_or(Error::InvalidEnrolment)?;
                // Writing the account back is what spends the link.
                match account.enrolment.take() {
                    Some(current) if current == *digest => Ok(Holder::Existing(account)),
                    _ => Err(Error::InvalidEnrolment),
                }
            }
        }
    }

    /// The COSE numbers to offer, best first. An envelope needs ES256 even where the policy will
    /// refuse a real ES256 key.
    fn algorithms_for(&self, account: &Account) -> Vec<i32> {
        let policy = &self.config().policy;
        let offered = |&algorithm: &Algorithm| {
            policy.accepts(algorithm, account.post_quantum)
                || (policy.envelope && algorithm == Algorithm::Es256)
        };
        let suites = policy.suites.iter().copied().map(Algorithm::SdMss);
        suites
            .chain(Algorithm::STATELESS)
            .filter(offered)
            .map(Algorithm::cose)
            .collect()
    }
}

impl Pending {
    /// The credential to store, taken out of its envelope if it came in one.
    fn credential(&self, attested: &Attested) -> Result<Credential> {
        let outer = attested.key.algorithm();
        if !self.algorithms.contains(&outer.cose()) {
            return Err(Error::AlgorithmNotOffered(outer.cose().into()));
        }
        let contents = match (outer, envelope::split_handle(&self.handle)) {
            // A damaged envelope must not pass for ES256, as its outer key never signs.
            (Algorithm::Es256, Some((suite, _))) if attested.id.ends_with(b"sd-MSS") => {
                let (base_id, public) = envelope::split_id(&attested.id).ok_or_else(|| {
                    Error::malformed("credential ID", "it is too short for its envelope")
                })?;
                Some((base_id, PublicKey::sd_mss(suite, public)?))
            }
            _ => None,
        };
        let (base_id, key) = match &contents {
            Some((base_id, key)) => (*base_id, key),
            None => (&attested.id[..], &attested.key),
        };
        if matches!(key, PublicKey::SdMss(..))
            && !(1..=MAX_ID_LEN - HINT_LEN).contains(&base_id.len())
        {
            return Err(Error::malformed(
                "credential ID",
                "it is empty, or leaves no room for a hint",
            ));
        }
        Ok(Credential {
            counter: attested.counter,
            label: self.label.clone(),
            envelope: contents.is_some(),
            attested: attested.trusted,
            backup_eligible: attested.backup_eligible,
            backed_up: attested.backed_up,
            ..Credential::new(base_id, &self.handle, key, &attested.cose_key)
        })
    }
}
