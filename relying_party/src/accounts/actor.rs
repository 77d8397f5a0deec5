//! Who acts on accounts, for the audit trail and so that nobody grants more than they have.

use pqsk_rp_core::Algorithm;
use pqsk_rp_core::Error::PostQuantumRequired;

use crate::{Accounts, Result};

/// An operator, a program or a [`Session`](crate::Session) that [acts](Accounts::by) on accounts.
#[derive(Clone, Debug, Default)]
pub struct Actor {
    pub(crate) name: Option<String>,
    /// The algorithm of a session that is not post-quantum.
    pub(crate) classical: Option<Algorithm>,
    /// Whether its powers end with its own account's keys.
    pub(crate) is_session: bool,
}

impl Actor {
    /// An operator or a program with full powers, which the audit trail calls `name`.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..Self::default()
        }
    }

    /// This actor on behalf of someone whose sign-in was not post-quantum. A key that is added with
    /// its links is [unconfirmed](crate::CredentialInfo::unconfirmed), and it can confirm none.
    #[must_use]
    pub fn classical(mut self) -> Self {
        self.classical.get_or_insert(Algorithm::Es256);
        self
    }

    pub(super) fn check_post_quantum(&self) -> Result<()> {
        match self.classical {
            Some(algorithm) => Err(PostQuantumRequired(algorithm).into()),
            None => Ok(()),
        }
    }
}

impl Accounts {
    /// The same accounts, with each action recorded as that of `actor`. Whether a session is an
    /// administrator's is for the caller to check.
    pub fn by(&self, actor: impl Into<Actor>) -> Self {
        Self {
            actor: actor.into(),
            ..self.clone()
        }
    }
}
