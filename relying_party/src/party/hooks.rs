//! What the crates of `pqsk serve` above this one need of the relying party. It is no stable interface.

use crate::database::Database;
use crate::{Accounts, RelyingParty, Result, Session};

#[doc(hidden)]
impl Accounts {
    pub fn database(&self) -> &Database {
        &self.db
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
