//! Attestation by tickets (`docs/attestation.md`), whose statement travels as the `sig` of `packed`.

use pq_sig::ticket::{self, Issuer, TICKETS_PER_KEY};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::statement::{Proof, Statement, invalid, require};
use crate::algorithm::Algorithm;
use crate::config::Config;
use crate::encoding::base64url;
use crate::error::{ConfigError, Result};

/// The ticket that attested a registration. Each is [admitted once](crate::Admission::spend).
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Ticket {
    /// `ISSUER:NUMBER`: the issuer's SHA-256 in hexadecimal, and the ticket's number in decimal.
    pub id: String,
    /// The issuer's ID, as `pqsk attest init` printed it.
    pub issuer: String,
    /// The number of the key that the ticket was issued to.
    pub key: u32,
}

impl Ticket {
    /// The eight tickets of one key, if the issuer has that number. To revoke the key, record them
    /// all as spent, and remove the credentials that they admitted.
    pub fn of_key(issuer: &Issuer, key: u32) -> Option<Vec<Self>> {
        let ticket = |place| Self::new(issuer, key * TICKETS_PER_KEY + place);
        (key < issuer.keys()).then(|| (0..TICKETS_PER_KEY).map(ticket).collect())
    }

    fn new(issuer: &Issuer, number: u32) -> Self {
        Self {
            id: format!("{}:{number}", hex::encode(issuer.digest())),
            issuer: hex::encode(issuer.id()),
            key: number / TICKETS_PER_KEY,
        }
    }
}

/// What the statement proves, or `None` if it is not a ticket's. An unknown issuer proves nothing.
pub(super) fn verify(statement: &Statement<'_>, issuers: &[Issuer]) -> Result<Option<Proof>> {
    let sig = statement.bytes("sig").unwrap_or_default();
    let (Some(id), None) = (ticket::claimed_issuer(sig), statement.member("x5c")) else {
        return Ok(None);
    };
    let Some(issuer) = issuers.iter().find(|issuer| issuer.id() == id) else {
        return Ok(Some(Proof::Nothing));
    };
    require(
        statement.algorithm()? == Algorithm::Es256.cose().into(),
        "a ticket's statement must name the algorithm -7",
    )?;
    let number = issuer.verify(statement.message, sig).map_err(invalid)?;
    Ok(Some(Proof::Ticket(Ticket::new(issuer, number))))
}

/// Refuses an issuer that could admit no key, or that the policy rules out.
pub(crate) fn check_issuers(config: &Config) -> Result<(), ConfigError> {
    for issuer in &config.policy.ticket_issuers {
        let problem = if !issuer.is_for(&config.rp_id) {
            format!("it is for another site than {:?}", config.rp_id)
        } else if config.policy.require_post_quantum && !issuer.scheme().is_post_quantum() {
            "the site requires post-quantum keys".to_owned()
        } else {
            continue;
        };
        let issuer = issuer.to_string();
        return Err(ConfigError::TicketIssuer { issuer, problem });
    }
    Ok(())
}

/// A list of issuers' files, each in base64url.
pub(crate) fn issuers<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Issuer>, D::Error> {
    #[derive(Deserialize)]
    struct File(#[serde(with = "base64url")] Vec<u8>);

    let issuer = |File(bytes)| {
        Issuer::from_bytes(&bytes).map_err(|error| {
            de::Error::custom(format_args!("a ticket issuer cannot be read: {error}"))
        })
    };
    Vec::deserialize(from)?.into_iter().map(issuer).collect()
}
