//! What a client may learn about a user.

use pqsk_rp::Session;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::digest;

pub(crate) const SCOPES: [&str; 4] = ["openid", "profile", "email", "groups"];
pub(crate) const POST_QUANTUM: &str = "post-quantum";
pub(crate) const CLASSICAL: &str = "classical";

/// Some of [`SCOPES`], in that order and with spaces between them.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Scope(String);

impl Scope {
    /// Passes over the words that it does not know, as OpenID Connect Core 3.1.2.1 advises.
    pub(crate) fn parse(list: &str) -> Self {
        let known = SCOPES.into_iter().filter(|word| lists(list, word));
        Self(Vec::from_iter(known).join(" "))
    }

    pub(crate) fn has(&self, word: &str) -> bool {
        lists(&self.0, word)
    }

    /// Whether `other` is some or all of this scope. An empty one is no scope (RFC 6749, section 3.3).
    pub(crate) fn covers(&self, other: &Self) -> bool {
        !other.0.is_empty() && other.0.split(' ').all(|word| self.has(word))
    }

    /// The claims about the user, as the account is now.
    pub(crate) fn claims(&self, session: &Session) -> Value {
        let mut claims = json!({ "sub": session.user_id });
        if self.has("profile") {
            claims["preferred_username"] = json!(session.username);
            claims["name"] = json!(session.display_name.as_ref().unwrap_or(&session.username));
        }
        if let Some(email) = session.email.as_ref().filter(|_| self.has("email")) {
            // Only an operator can set it.
            (claims["email"], claims["email_verified"]) = (json!(email), json!(true));
        }
        if self.has("groups") {
            claims["groups"] = json!(session.groups);
        }
        claims
    }
}

/// Whether a list with spaces between its words has `word`.
pub(crate) fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub(crate) fn acr(session: &Session) -> &'static str {
    match session.is_post_quantum() {
        true => POST_QUANTUM,
        false => CLASSICAL,
    }
}

/// A name for the session that clients may know.
pub(crate) fn sid(session: &Session) -> String {
    digest(session.handle())
}
