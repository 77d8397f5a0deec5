//! Registering a credential: who may, and the commit that adds it to an account.

use std::sync::atomic::{AtomicU32, Ordering};

use pqsk_rp_core::Error::{PostQuantumRequired, UnknownCeremony};
use pqsk_rp_core::{
    Algorithm, Mediation, RegistrationRequest, RegistrationResponse, RegistrationState,
    Requirement, User,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::draft::Draft;
use crate::accounts::index::Enrolment;
use crate::accounts::model::{Account, Credential};
use crate::accounts::names::{self, Username};
use crate::accounts::{Holder, tickets};
use crate::database::{Database, Document, Transaction, transact};
use crate::sessions::Sessions;
use crate::store::kind;
use crate::support::text::base64url;
use crate::support::{clock, random};
use crate::{Challenge, Error, EventKind, Result, Session, Token};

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
    request: Option<&'a RegistrationRequest>,
}

#[derive(Clone, Copy)]
enum Claim<'a> {
    Name(&'a str),
    Enrolment(&'a str),
    /// The session's own account, which must have this name if one is given.
    Own(Option<&'a str>),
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

    /// The user of this session, who adds a key. If it has ended, or `username` is given and is not
    /// theirs, the answer is [`Error::NotSignedIn`]: no account is ever made.
    pub fn signed_in(token: &'a str, username: Option<&'a str>) -> Self {
        Self::new(Claim::Own(username)).session(Some(token))
    }

    /// Their session's token, if they have one. A name that is taken needs a session of its account.
    pub fn session(self, token: Option<&'a str>) -> Self {
        Self {
            session: token,
            ..self
        }
    }

    /// Overrides [`Policy::discoverable`](pqsk_rp_core::Policy::discoverable) for this credential.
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

    /// Asks for more of WebAuthn: a display name, hints, extensions and so on. A conditional
    /// registration needs a session of the account.
    pub fn request(self, request: &'a RegistrationRequest) -> Self {
        Self {
            request: Some(request),
            ..self
        }
    }

    fn new(claim: Claim<'a>) -> Self {
        Self {
            claim,
            session: None,
            discoverable: None,
            label: "",
            request: None,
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
    /// Whether its attestation led to one of the site's roots or ticket issuers.
    pub attested: bool,
    /// The new session.
    pub session: Token,
}

/// An unfinished registration in the store, under the digest of its name.
#[derive(Serialize, Deserialize)]
struct Ceremony {
    registration: Pending,
}

impl Document for Ceremony {
    const KIND: &str = kind::CEREMONY;
}

/// What a registration remembers between its start and its finish.
#[derive(Serialize, Deserialize)]
struct Pending {
    authority: Authority,
    state: RegistrationState,
    label: String,
    /// The account's new display name, if one was asked for.
    display_name: Option<String>,
}

/// The right to add a credential. It is tested at the start, and again at the finish.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Authority {
    /// Nobody has this name.
    FreeName {
        name: String,
        #[serde(with = "base64url")]
        handle: Vec<u8>,
    },
    /// The digest of a session's token.
    Session(String),
    /// The digest of an enrolment link's token.
    Enrolment(String),
}

/// One replica's registrations.
pub(crate) struct Registrations {
    core: pqsk_rp_core::RelyingParty,
    sessions: Sessions,
    started: AtomicU32,
}

impl Registrations {
    pub(crate) fn new(core: pqsk_rp_core::RelyingParty, sessions: Sessions) -> Self {
        let started = AtomicU32::new(0);
        Self {
            core,
            sessions,
            started,
        }
    }

    pub(crate) async fn start(&self, registrant: Registrant<'_>) -> Result<Challenge> {
        let (config, label) = (&self.sessions.config, names::label(registrant.label)?);
        let mut request = registrant.request.cloned().unwrap_or_default();
        request.resident_key = registrant.discoverable.or(request.resident_key);
        let policy = &config.policy;
        if policy.verify_new_keys && policy.user_verification == Requirement::Preferred {
            request.user_verification = Some(Requirement::Required);
        }
        let display_name =
            names::display_name(request.display_name.as_deref().unwrap_or_default())?;
        // A sweep in every sixteenth of the cap holds the stored ceremonies to it.
        let started = self.started.fetch_add(1, Ordering::Relaxed);
        if started.is_multiple_of(config.max_ceremonies.div_ceil(16)) {
            self.sweep().await?;
        }
        transact!(self.db(), tx => {
            let mut authority = self.authority(registrant).await?;
            if request.mediation == Some(Mediation::Conditional) && !matches!(authority, Authority::Session(_)) {
                return Err(Error::NotSignedIn);
            }
            let mut holder = self.holder(&authority).await?;
            if let Authority::FreeName { handle, .. } = &mut authority {
                *handle = Draft::handle(self.db(), tx, holder.key(), config.ceremony_timeout).await?;
                holder.account_mut().handle.clone_from(handle);
            }
            let account = holder.account();
            account.check_room()?;

            let mut request = request.clone();
            request.display_name = display_name.clone().or_else(|| account.display_name.clone());
            request.post_quantum |= policy.demands_post_quantum(account.post_quantum);
            let (existing, now) = (account.core_credentials(), clock::time());
            let begun = self.core.begin_registration(user(account), &existing, &request, now, random::fill)?;
            let registration = Pending { authority, state: begun.state, label: label.clone(), display_name: display_name.clone() };
            let (name, digest) = Token::generate();
            tx.insert(&digest, &Ceremony { registration }, Some(config.ceremony_timeout));
            Ok(Challenge { ceremony: name.as_str().to_owned(), public_key: begun.options })
        })
    }

    pub(crate) async fn finish(
        &self,
        name: &str,
        answer: &RegistrationResponse,
    ) -> Result<Registered> {
        transact!(self.db(), tx => {
            let entry = self.db().find::<Ceremony>(&Token::digest(name)).await?;
            let entry = entry.filter(|entry| entry.is_live()).ok_or(UnknownCeremony)?;
            // Of all who try, only one can commit this.
            tx.delete(&entry);
            self.register(tx, entry.into_inner().ok_or(UnknownCeremony)?.registration, answer).await
        })
    }

    /// Deletes the ceremonies that have expired, and the oldest of any that are past the cap.
    pub(crate) async fn sweep(&self) -> Result<u64> {
        let cap = self.sessions.config.max_ceremonies;
        self.db().sweep::<Draft>(clock::now(), Some(cap)).await?;
        self.db().sweep::<Ceremony>(clock::now(), Some(cap)).await
    }

    fn db(&self) -> &Database {
        &self.sessions.accounts.db
    }

    async fn register(
        &self,
        tx: &mut Transaction,
        pending: Pending,
        response: &RegistrationResponse,
    ) -> Result<Registered> {
        let Sessions {
            config, accounts, ..
        } = &self.sessions;
        let admission = (self.core).finish_registration_with_tickets(
            &pending.state,
            response,
            clock::time(),
        )?;
        let mut holder = self.holder(&pending.authority).await?;
        let account = holder.account_mut();
        // The ticket is written below, with the credential. If another got in first, this runs again.
        let new = admission.spend_async(|ticket| accounts.is_unspent(tx, ticket, &account.name));
        let new = new.await?;
        let mut credential = Credential::new(new.credential, pending.label);
        let (credential_id, algorithm) = (credential.id(), credential.algorithm);
        // The account may have gained a post-quantum key since the start.
        if !config.policy.accepts(algorithm, account.post_quantum) {
            return Err(PostQuantumRequired(algorithm).into());
        }
        if !account.display_name_is_fixed {
            account.display_name = pending.display_name.or(account.display_name.take());
        }
        let (how, cap) = match &pending.authority {
            Authority::FreeName { .. } => ("for a new account", None),
            Authority::Session(digest) => (
                "by the signed-in user",
                Some(self.sessions.get(digest).await?),
            ),
            Authority::Enrolment(_) => ("with an enrolment link", None),
        };
        let adder = match &cap {
            Some(session) => Some(session.algorithm),
            None => account.enrolment_under.take(),
        };
        credential.added_under =
            adder.filter(|adder| algorithm.is_post_quantum() && !adder.is_post_quantum());
        let key = holder.key().to_owned();
        let draft = match &pending.authority {
            Authority::FreeName { handle, .. } => {
                let draft = Draft::claim(self.db(), &key, handle).await;
                if draft.is_err() {
                    // A rival's account may have taken the draft since the name was read.
                    self.holder(&pending.authority).await?;
                }
                Some(draft?)
            }
            _ => None,
        };
        let account = accounts.add(tx, holder, credential).await?;
        if let Some(draft) = &draft {
            tx.delete(draft);
        }
        let added = (account.credentials.last()).expect("a credential was just added");
        let session = (self.sessions).open(tx, &key, added, new.user_verified, cap.as_ref());

        let mut detail = format!("a key for {algorithm} was registered {how}");
        if let Some(adder) = added.added_under {
            detail += &format!("; it counts as {adder} until an operator confirms it");
        }
        if let Some(ticket) = &new.ticket {
            tickets::spend(tx, ticket, &credential_id);
            detail += &format!("; it is {}", tickets::describe(ticket));
        }
        let id = Some(&*credential_id);
        tx.audit(EventKind::Registered, &account.name, id, &detail);
        Ok(Registered {
            user_id: account.user_id(),
            credential_id,
            algorithm,
            user_verified: new.user_verified,
            attested: added.attested,
            username: account.name,
            session,
        })
    }

    pub(crate) async fn signals(&self, session: &Session) -> Result<Value> {
        let (_, account) = self.sessions.live(&session.digest).await?;
        Ok(self.core.signals(
            user(&account),
            account.display_name.as_deref(),
            &account.core_credentials(),
        ))
    }

    async fn authority(&self, registrant: Registrant<'_>) -> Result<Authority> {
        let name = match registrant.claim {
            Claim::Enrolment(token) => return Ok(Authority::Enrolment(Token::digest(token))),
            Claim::Name(name) => Some(Username::parse(name)?),
            Claim::Own(name) => name.map(Username::parse).transpose()?,
        };
        if let Some(digest) = registrant.session.map(Token::digest) {
            match self.sessions.live(&digest).await {
                Ok((_, account)) if name.as_ref().is_none_or(|name| name.key == account.key) => {
                    return Ok(Authority::Session(digest));
                }
                Ok(_) | Err(Error::NotSignedIn) => {}
                Err(error) => return Err(error),
            }
        }
        match (registrant.claim, name) {
            (Claim::Name(_), Some(name)) => Ok(Authority::FreeName {
                name: name.shown,
                handle: Vec::new(),
            }),
            _ => Err(Error::NotSignedIn),
        }
    }

    /// The account that `authority` gives a right to, as things stand now.
    async fn holder(&self, authority: &Authority) -> Result<Holder> {
        let accounts = &self.sessions.accounts;
        match authority {
            // The name is not looked up, so the refusal does not tell whether it is taken.
            Authority::FreeName { .. }
                if !accounts.is_open(&self.sessions.config.policy).await? =>
            {
                Err(Error::RegistrationClosed)
            }
            Authority::FreeName { name, handle } => {
                let name = Username::parse(name)?;
                let account = Account::new(name.shown, handle.clone());
                accounts.check_free(&name.key, &account, false).await?;
                Ok(Holder::New(name.key, account))
            }
            Authority::Session(digest) => {
                let account = self.sessions.live(digest).await?.1;
                // Otherwise an old cookie could add a key, and open the admin page with that.
                if account.admin {
                    self.sessions.get(digest).await?.check_recent()?;
                }
                Ok(Holder::Existing(account))
            }
            Authority::Enrolment(digest) => {
                let is_current = |account: &Account| account.enrolment.as_ref() == Some(digest);
                let account = accounts.follow::<Enrolment>(digest, is_current).await?;
                let mut account = account.ok_or(Error::InvalidEnrolment)?;
                // Writing the account back is what spends the link.
                account.enrolment = None;
                Ok(Holder::Existing(account))
            }
        }
    }
}

fn user(account: &Account) -> User<'_> {
    User {
        id: &account.handle,
        name: &account.name,
    }
}
