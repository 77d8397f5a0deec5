//! Codes, and the tokens that they are exchanged for.
//!
//! A code is a sealed [`Code`], so handing one out writes nothing. Redeeming it inserts a [`Grant`]
//! under a key that the code fixes, which the store allows once. Each refresh replaces that entry.
//!
//! | Token | Text |
//! |---|---|
//! | Refresh | The code's random `family`, a dot and a secret |
//! | Access | The grant's key, which is the digest of `family`, a dot and a secret |
//!
//! Only refresh tokens show `family`. One that has it and is not the latest is thus a reused one,
//! and neither the database nor an access token is enough to end a grant.

use std::time::Duration;

use pqsk_rp::database::{Database, Document, Stored, Transaction};
use pqsk_rp::store::kind;
use pqsk_rp::{EventKind, RelyingParty, Session};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::claims::Scope;
use crate::clients::Registration;
use crate::error::Fault;
use crate::secret::Secret;
use crate::support::{digest, now, random};

const CODE_SECONDS: u64 = 60;
const TOKEN_SECONDS: u64 = 60 * 60;
/// How many of a grant's access tokens work at once, for requests that overlap a refresh.
const MAX_ACCESS: usize = 4;
/// How long a grant outlasts its session, as the mark of a spent code for replicas whose clocks are behind.
const MARGIN_SECONDS: u64 = 60 * 60;

const ENDED: Fault = Fault::grant(
    "The user has signed out or may no longer use this client, or the token has ended.",
);

/// An authorization request that was granted.
#[derive(Serialize, Deserialize)]
pub(crate) struct Code {
    family: String,
    session: String,
    scope: Scope,
    challenge: Option<String>,
    nonce: Option<String>,
    expires: u64,
}

impl Code {
    pub(crate) fn new(
        session: &Session,
        scope: Scope,
        challenge: Option<&str>,
        nonce: Option<&str>,
    ) -> Self {
        Self {
            family: random(),
            session: session.handle().to_owned(),
            scope,
            challenge: challenge.map(str::to_owned),
            nonce: nonce.map(str::to_owned),
            expires: now() + CODE_SECONDS,
        }
    }

    /// The code's text, which opens only for this client and address.
    pub(crate) fn seal(&self, secret: &Secret, client: &Registration, uri: &str) -> String {
        let bytes = serde_cbor_2::ser::to_vec_packed(self).expect("a code holds plain values");
        secret.seal(&Self::purpose(client, uri), &bytes)
    }

    pub(crate) fn open(
        text: &str,
        secret: &Secret,
        client: &Registration,
        uri: &str,
    ) -> Option<Self> {
        serde_cbor_2::from_slice(&secret.open(&Self::purpose(client, uri), text)?).ok()
    }

    /// Checks PKCE (RFC 7636). A verifier for a code without a challenge shows that someone took the
    /// challenge out of the request (RFC 9700, section 4.8).
    pub(crate) fn check(&self, verifier: Option<&str>) -> Result<(), Fault> {
        let is_unreserved = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
        let is_sound =
            |text: &str| (43..=128).contains(&text.len()) && text.chars().all(is_unreserved);
        match (&self.challenge, verifier) {
            (None, None) => Ok(()),
            (None, Some(_)) => Err(Fault::grant(
                "The code was asked for without a code_challenge.",
            )),
            (Some(challenge), Some(text)) if is_sound(text) && digest(text) == *challenge => Ok(()),
            (Some(_), _) => Err(Fault::grant(
                "The code_verifier must have 43 to 128 characters, and match the code_challenge.",
            )),
        }
    }

    fn purpose(client: &Registration, uri: &str) -> String {
        format!("code 1 {} {uri}", client.stamp)
    }
}

/// All the tokens that stem from one code. It holds only their digests.
#[derive(Serialize, Deserialize)]
struct Grant {
    client_id: String,
    stamp: String,
    session: String,
    scope: Scope,
    /// `None` once the grant has been ended.
    refresh: Option<String>,
    /// Newest first.
    access: Vec<Access>,
}

#[derive(Serialize, Deserialize)]
struct Access {
    digest: String,
    scope: Scope,
    expires: u64,
}

impl Document for Grant {
    const KIND: &str = kind::OIDC_GRANT;
}

/// New tokens, and what their ID token is to say.
pub(crate) struct Tokens {
    pub(crate) access: String,
    pub(crate) refresh: String,
    pub(crate) expires: u64,
    pub(crate) scope: Scope,
    pub(crate) nonce: Option<String>,
    pub(crate) session: Session,
}

impl Grant {
    fn renew(&mut self, family: &str, scope: Scope, session: Session) -> Tokens {
        let tokens = Tokens {
            access: format!("{}.{}", digest(family), random()),
            refresh: format!("{family}.{}", random()),
            expires: session.expires_at.min(now() + TOKEN_SECONDS),
            scope,
            nonce: None,
            session,
        };
        let access = Access {
            digest: digest(&tokens.access),
            scope: tokens.scope.clone(),
            expires: tokens.expires,
        };
        self.access.truncate(MAX_ACCESS - 1);
        self.access.insert(0, access);
        self.refresh = Some(digest(&tokens.refresh));
        tokens
    }
}

/// The grants in a relying party's store. What a call stages must be committed before its outcome
/// is used, and that holds for a refusal too.
pub(crate) struct Grants<'a>(pub(crate) &'a RelyingParty);

impl Grants<'_> {
    pub(crate) async fn redeem(
        &self,
        tx: &mut Transaction,
        client: &Stored<Registration>,
        code: &Code,
    ) -> Result<Tokens, Fault> {
        let key = digest(&code.family);
        if let Some(grant) = self.db().get::<Grant>(&key).await? {
            self.end(tx, grant, client, "a code").await?;
            return Err(Fault::grant(
                "The code was used before, so its tokens have ended.",
            ));
        }
        if code.expires < now() {
            return Err(Fault::grant("The code has expired."));
        }
        let session = self.standing(&code.session, client).await?.ok_or(ENDED)?;
        if code.challenge.is_some()
            && !client.client.requires_pkce
            && let Some(mut fresh) = self.db().get::<Registration>(&client.key).await?
        {
            fresh.client.requires_pkce = true;
            tx.replace(&fresh);
        }
        if self.0.config().audit_sign_ins {
            let detail = format!("to the client \"{}\"", client.client.settings.name);
            let credential = Some(&*session.credential_id);
            tx.audit(EventKind::SignedIn, &session.username, credential, &detail);
        }
        let mut grant = Grant {
            client_id: client.key.clone(),
            stamp: client.stamp.clone(),
            session: code.session.clone(),
            scope: code.scope.clone(),
            refresh: None,
            access: Vec::new(),
        };
        let seconds = session.expires_at.saturating_sub(now()) + MARGIN_SECONDS;
        let tokens = grant.renew(&code.family, code.scope.clone(), session);
        tx.insert(&key, &grant, Some(Duration::from_secs(seconds)));
        let nonce = code.nonce.clone();
        Ok(Tokens { nonce, ..tokens })
    }

    /// `scope` narrows the new access token, and not the grant (RFC 6749, section 6).
    pub(crate) async fn refresh(
        &self,
        tx: &mut Transaction,
        client: &Registration,
        token: &str,
        scope: Option<&str>,
    ) -> Result<Tokens, Fault> {
        let (family, _) = token.split_once('.').ok_or(ENDED)?;
        let grant = self.db().get::<Grant>(&digest(family)).await?;
        let mut grant = grant
            .filter(|grant| grant.stamp == client.stamp)
            .ok_or(ENDED)?;
        if *grant.refresh.as_ref().ok_or(ENDED)? != digest(token) {
            self.end(tx, grant, client, "a refresh token").await?;
            return Err(Fault::grant(
                "The refresh token was used before, so its successors have ended.",
            ));
        }
        let session = self.standing(&grant.session, client).await?.ok_or(ENDED)?;
        let scope = scope.map_or_else(|| grant.scope.clone(), Scope::parse);
        if !grant.scope.covers(&scope) {
            return Err(Fault::Refused(
                "invalid_scope",
                "The scope must be some or all of what was granted.",
            ));
        }
        let tokens = grant.renew(family, scope, session);
        tx.replace(&grant);
        Ok(tokens)
    }

    /// The scope and the session behind an access token, if it still works.
    pub(crate) async fn access(&self, token: &str) -> Result<Option<(Scope, Session)>> {
        let is_key =
            |key: &&str| key.len() == 43 && key.bytes().all(|byte| byte.is_ascii_graphic());
        if let Some(key) = token.split('.').next().filter(is_key)
            && let Some(grant) = self.db().get::<Grant>(key).await?
            && let digest = digest(token)
            && let Some(access) = grant.access.iter().find(|access| access.digest == digest)
            && access.expires > now()
            && let Some(client) = self.db().get::<Registration>(&grant.client_id).await?
            && client.stamp == grant.stamp
            && let Some(session) = self.standing(&grant.session, &client).await?
        {
            return Ok(Some((access.scope.clone(), session)));
        }
        Ok(None)
    }

    pub(crate) async fn sweep(&self) -> Result<u64> {
        let now = Duration::from_secs(now());
        Ok(self.db().sweep::<Grant>(now, None).await?)
    }

    /// Stages the end of a grant's tokens. Its entry stays, to mark its code as spent.
    async fn end(
        &self,
        tx: &mut Transaction,
        mut grant: Stored<Grant>,
        client: &Registration,
        reused: &str,
    ) -> Result<()> {
        if grant.refresh.take().is_some() {
            let username = self
                .session(&grant.session)
                .await?
                .map(|session| session.username);
            grant.access.clear();
            tx.replace(&grant);
            let name = &client.client.settings.name;
            let detail =
                format!("the client \"{name}\" used {reused} twice, which ended its tokens");
            tx.audit(
                EventKind::TokenReused,
                &username.unwrap_or_default(),
                None,
                &detail,
            );
        }
        Ok(())
    }

    /// The session, if it is live and `client` admits its user as they are now.
    async fn standing(&self, handle: &str, client: &Registration) -> Result<Option<Session>> {
        let session = self.session(handle).await?;
        Ok(session.filter(|session| client.client.admits(session)))
    }

    async fn session(&self, handle: &str) -> Result<Option<Session>> {
        match self.0.session_behind(handle).await {
            Err(pqsk_rp::Error::NotSignedIn) => Ok(None),
            session => Ok(Some(session?)),
        }
    }

    fn db(&self) -> &Database {
        self.0.accounts().database()
    }
}

#[cfg(test)]
mod tests {
    use pqsk_rp::Config;
    use pqsk_rp::store::MemoryStore;

    use super::*;
    use crate::{Clients, Settings};

    /// The other rules are tested over HTTP, where this one would take a minute.
    #[tokio::test]
    async fn a_code_expires() {
        let config = Config::new(["http://localhost"]).unwrap();
        let rp = RelyingParty::new(config, MemoryStore::new()).await.unwrap();
        let clients = Clients::new(rp.accounts().clone());
        let settings = Settings {
            name: "wiki".into(),
            redirect_uris: vec!["https://wiki.example/".into()],
            ..Settings::default()
        };
        let id = clients.add(settings).await.unwrap().client_id;
        let client = clients.get(&id).await.unwrap().unwrap();
        for (expires, cause) in [(now() - 1, "expired"), (now() + CODE_SECONDS, "signed out")] {
            let code = Code {
                family: random(),
                session: random(),
                scope: Scope::parse("openid"),
                challenge: None,
                nonce: None,
                expires,
            };
            let tx = &mut Transaction::default();
            let refusal = Grants(&rp).redeem(tx, &client, &code).await.err().unwrap();
            assert!(refusal.report().1.contains(cause));
        }
    }
}
