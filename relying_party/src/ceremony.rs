//! Unfinished registrations in the store, each under the digest of its name. A sign-in travels in
//! its [token](crate::login_token) instead.

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Value, json};

use crate::database::{Document, Stored, Transaction};
use crate::{Challenge, Error, RelyingParty, Result, Token, login_token, registration};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    Registration(registration::Pending),
    /// Only format 1 stores these.
    Login(login_token::Pending),
}

#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Ceremony(pub(crate) Purpose);

impl Document for Ceremony {
    const KIND: &str = "ceremony";
}

impl RelyingParty {
    /// Stages a ceremony, and gives it a name.
    pub(crate) fn open_ceremony(
        &self,
        tx: &mut Transaction,
        purpose: Purpose,
        options: Value,
    ) -> Challenge {
        let (name, digest) = Token::generate();
        tx.insert(
            &digest,
            &Ceremony(purpose),
            Some(self.config().ceremony_timeout),
        );
        Challenge {
            ceremony: name.as_str().to_owned(),
            public_key: options,
        }
    }

    /// Stages the end of a ceremony. Of all who try, only one can commit it.
    pub(crate) async fn spend_ceremony(
        &self,
        tx: &mut Transaction,
        name: &str,
    ) -> Result<Stored<Ceremony>> {
        let ceremony = self
            .db()
            .get(&Token::digest(name))
            .await?
            .ok_or(Error::UnknownCeremony)?;
        tx.delete(&ceremony);
        Ok(ceremony)
    }
}

impl<'de> Deserialize<'de> for Ceremony {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let stored = Value::deserialize(from)?;
        let current = from_format_1(&stored).unwrap_or(stored);
        serde_json::from_value(current)
            .map(Self)
            .map_err(de::Error::custom)
    }
}

/// The present form of a ceremony that format 1 stored, so that an upgrade interrupts nobody.
fn from_format_1(stored: &Value) -> Option<Value> {
    let (purpose, pending) = stored.get("purpose")?.as_object()?.iter().next()?;
    let terms = json!({
        "challenge": stored["challenge"],
        // Its entry expires.
        "expires": u64::MAX,
        "userVerification": if stored["require_verification"] == true { "required" } else { "discouraged" },
        "postQuantum": false,
    });
    let state = match purpose.as_str() {
        "login" => {
            json!({"version": 1, "terms": terms, "listed": pending["listed"], "isRetry": pending["is_retry"]})
        }
        _ => json!({
            "version": 1,
            "terms": terms,
            "handle": pending["handle"],
            "algorithms": pending["algorithms"],
            "conditional": false,
        }),
    };
    let mut pending = pending.as_object()?.clone();
    pending.insert("state".into(), state);
    Some(json!({purpose: pending}))
}
