//! The relying party itself: the one door to the rooms below.

mod hooks;
mod horizon;

use std::fmt;
use std::sync::Arc;

use pqsk_rp_core::{LoginRequest, LoginResponse, RegistrationResponse};
use serde_json::Value;

use self::horizon::Pace;
use crate::accounts::audit::Unsealed;
use crate::accounts::format;
use crate::accounts::index::{Enrolment, UserEvent};
use crate::ceremonies::{Logins, Registrations};
use crate::database::Probe;
use crate::sessions::{Sessions, StoredSession};
use crate::store::Store;
use crate::{
    Accounts, Challenge, Config, Event, Registered, Registrant, Result, Session, SignedIn, Token,
};

/// A WebAuthn relying party. Clones are cheap, and share everything.
#[derive(Clone)]
pub struct RelyingParty {
    pub(crate) sessions: Sessions,
    pub(crate) logins: Arc<Logins>,
    registrations: Arc<Registrations>,
    pace: Arc<Pace>,
}

impl RelyingParty {
    /// Checks `config` and opens `store`. Replicas of a site share one store.
    pub async fn new(config: Config, store: impl Store) -> Result<Self> {
        let core = config.core()?;
        let (config, mut accounts) = (Arc::new(config), Accounts::open(store).await?);
        accounts.config = Some(config.clone());
        if !config.policy.open_registration && accounts.survey(None, 1).await?.is_empty() {
            let origin = config.origins[0].as_str().trim_end_matches('/');
            tracing::info!(
                "registration is closed, and there are no accounts: invite the first with \
                 `pqsk admin enrol --new NAME --admin --origin {origin}` on this database"
            );
        }
        let sessions = Sessions::new(config, accounts);
        Ok(Self {
            logins: Logins::open(core.clone(), sessions.clone()).await?.into(),
            registrations: Registrations::new(core, sessions.clone()).into(),
            pace: Arc::default(),
            sessions,
        })
    }

    /// This relying party once applications [stand behind it](Config::guard_applications).
    #[cfg(feature = "axum")]
    pub(crate) fn guarding(mut self) -> Result<Self, crate::ConfigError> {
        Arc::make_mut(&mut self.sessions.config).guard_applications();
        self.registrations =
            Registrations::new(self.config().core()?, self.sessions.clone()).into();
        Ok(self)
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.sessions.config
    }

    /// The accounts, to show and manage them.
    pub fn accounts(&self) -> &Accounts {
        &self.sessions.accounts
    }

    /// Begins a registration. Nothing is reserved: of two people who ask for one new name, the
    /// first to finish gets it.
    pub async fn start_registration(&self, registrant: Registrant<'_>) -> Result<Challenge> {
        self.registrations.start(registrant).await
    }

    /// Checks the browser's answer to [`start_registration`](Self::start_registration), and commits
    /// the credential with a session. The ceremony is spent either way, unless the store fails.
    pub async fn finish_registration(
        &self,
        ceremony: &str,
        response: &RegistrationResponse,
    ) -> Result<Registered> {
        self.registrations.finish(ceremony, response).await
    }

    /// Begins a sign-in, for a named account or, with `None`, for whichever the key offers.
    ///
    /// A name without an account gets a decoy credential, so the answer is never "no such user".
    pub async fn start_login(&self, username: Option<&str>) -> Result<Challenge> {
        self.logins.start(username, &LoginRequest::default()).await
    }

    /// [`start_login`](Self::start_login), asking for more of WebAuthn: user verification for a
    /// step-up, hints or extensions. A retry asks for the same.
    pub async fn start_login_with(
        &self,
        username: Option<&str>,
        request: &LoginRequest,
    ) -> Result<Challenge> {
        self.logins.start(username, request).await
    }

    /// Checks the browser's answer to [`start_login`](Self::start_login), and commits the key's next
    /// record with a session. A valid signature spends the ceremony on every replica, and a refusal
    /// spends it on this one.
    ///
    /// An sd-MSS signature that does not verify changes no record, and gets one
    /// [`Error::Retry`](crate::Error::Retry).
    pub async fn finish_login(&self, ceremony: &str, response: &LoginResponse) -> Result<SignedIn> {
        self.logins.finish(None, ceremony, response).await
    }

    /// The session that `token` stands for.
    ///
    /// It is [`NotSignedIn`](crate::Error::NotSignedIn) once the session has expired or been ended,
    /// once the account is disabled, and once the credential that opened it is removed, suspended or
    /// no longer good enough for the policy.
    pub async fn session(&self, token: &str) -> Result<Session> {
        self.sessions.get(&Token::digest(token)).await
    }

    /// Signs out. Ending a session that has already ended is not an error.
    pub async fn end_session(&self, token: &str) -> Result<()> {
        self.sessions.end(token).await
    }

    /// Removes one of the signed-in user's credentials, and ends the sessions that it opened.
    /// Refuses to remove the last that can sign in.
    pub async fn remove_credential(&self, session: &Session, id: &str) -> Result<()> {
        self.sessions.remove_credential(session, id).await
    }

    /// What a page passes to WebAuthn's Signal API, so that the user's passkey providers drop the
    /// keys that were removed here, and show the account's present names: the lists
    /// `allAcceptedCredentials` and `currentUserDetails`, with an entry for each call.
    pub async fn signals(&self, session: &Session) -> Result<Value> {
        self.registrations.signals(session).await
    }

    /// Whether the store takes a write, and still has a format that this release reads. It costs
    /// two commits, so do not let strangers call it at will.
    pub async fn health(&self) -> Result<()> {
        format::read(&self.accounts().db).await?;
        self.accounts().db.probe().await
    }

    /// Deletes the ceremonies, sessions, enrolment links and events that have expired, and returns
    /// how many. Call it about once a minute; it only frees space, as expiry does not wait for it.
    /// It also writes the [claims of lockout](crate::CredentialInfo::lockout_reported_at) that wait.
    ///
    /// A clock that jumps ahead deletes nothing but unfinished ceremonies. For the rest, each call
    /// believes only that a minute has passed, and four times what this process has measured since
    /// its last call. So after a long stop, deletion takes a while to catch up.
    pub async fn sweep(&self) -> Result<u64> {
        let db = &self.accounts().db;
        // This needs no write of its own, so it can make room in a full database.
        let ceremonies = self.registrations.sweep().await?;
        let horizon = self.pace.advance(db).await?;
        let retained = horizon.saturating_sub(self.config().audit_retention);
        let deleted = db.sweep::<StoredSession>(horizon, None).await?
            + db.sweep::<Enrolment>(horizon, None).await?
            + db.sweep::<Event>(retained, None).await?;
        db.sweep::<UserEvent>(retained, None).await?;
        db.sweep::<Unsealed>(retained, None).await?;
        db.sweep::<Probe>(horizon, None).await?;
        self.logins.sweep(horizon).await?;
        self.logins.note_lockouts().await?;
        Ok(ceremonies + deleted)
    }
}

impl fmt::Debug for RelyingParty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RelyingParty")
            .field("config", self.config())
            .finish_non_exhaustive()
    }
}
