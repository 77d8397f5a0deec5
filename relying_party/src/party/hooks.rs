//! What the crates of `pqsk serve` above this one need of the relying party. It is no stable interface.

use serde::{Deserialize, Serialize};

use crate::database::{Database, Document};
use crate::store::kind;
use crate::{Accounts, Policy, RelyingParty, Result, Session};

/// An OpenID Connect client, of which this crate knows only that it exists.
#[derive(Serialize, Deserialize)]
struct Client {}

impl Document for Client {
    const KIND: &str = kind::OIDC_CLIENT;
}

#[doc(hidden)]
impl Accounts {
    pub fn database(&self) -> &Database {
        &self.db
    }

    /// Whether any application signs its users in here by OpenID Connect.
    pub async fn has_clients(&self) -> Result<bool> {
        Ok(!self.db.scan::<Client>("", 1).await?.is_empty())
    }

    /// Whether anyone may take a free name just now.
    pub(crate) async fn is_open(&self, policy: &Policy) -> Result<bool> {
        Ok(policy.open_registration
            && !(policy.clients_close_registration && self.has_clients().await?))
    }
}

#[doc(hidden)]
impl Session {
    /// The session's key in the store. It signs nobody in.
    pub fn handle(&self) -> &str {
        &self.digest
    }
}

#[doc(hidden)]
impl RelyingParty {
    /// The session with this [handle](Session::handle), for tokens that were issued on its strength.
    pub async fn session_behind(&self, handle: &str) -> Result<Session> {
        self.sessions.behind(handle).await
    }
}
