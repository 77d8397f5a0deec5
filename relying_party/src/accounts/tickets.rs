//! Admitting each attestation ticket once, and revoking a key by its number.

use pqsk_rp_core::Ticket;
use serde::{Deserialize, Serialize};

use crate::database::{Document, Transaction, transact};
use crate::store::kind;
use crate::{Accounts, Error, EventKind, Result, TicketIssuer};

/// A ticket that admits nothing more, under its [ID](Ticket::id). It never expires.
#[derive(Serialize, Deserialize)]
struct Spent {
    /// The credential that it admitted, or none if its key was revoked first.
    credential: Option<String>,
}

impl Document for Spent {
    const KIND: &str = kind::TICKET;
}

impl Accounts {
    /// Revokes the key that has this number: marks its tickets as spent, and then removes the
    /// credentials that they admitted. Returns the account's name for each credential removed.
    ///
    /// If it fails midway, call it again.
    pub async fn revoke_key(&self, issuer: &TicketIssuer, key: u32) -> Result<Vec<String>> {
        let tickets = Ticket::of_key(issuer, key).ok_or_else(|| {
            let last = issuer.keys() - 1;
            Error::malformed(
                "key number",
                format_args!("this issuer has the key numbers 0 to {last}"),
            )
        })?;
        // Once this commits, no registration can add to the list.
        let admitted = transact!(self.db, tx => {
            let mut admitted = Vec::new();
            for ticket in &tickets {
                match self.db.get::<Spent>(&ticket.id).await? {
                    Some(spent) => admitted.extend(spent.into_inner().credential),
                    None => tx.insert(&ticket.id, &Spent { credential: None }, None),
                }
            }
            let detail = format!("{} was revoked", describe(&tickets[0]));
            self.audit(tx, EventKind::KeyRevoked, "", None, &detail);
            Ok(admitted)
        })?;
        let mut usernames = Vec::new();
        for credential in admitted {
            match self.revoke(&credential).await {
                Err(Error::NoSuchCredential) => {}
                revoked => usernames.push(revoked?),
            }
        }
        Ok(usernames)
    }

    /// Whether a ticket is unspent. If it is not, this stages an event that says so.
    pub(crate) async fn is_unspent(
        &self,
        tx: &mut Transaction,
        ticket: Ticket,
        username: &str,
    ) -> Result<bool> {
        let Some(spent) = self.db.get::<Spent>(&ticket.id).await? else {
            return Ok(true);
        };
        let why = match &spent.credential {
            Some(id) => format!("had already admitted the credential {id}"),
            None => "is revoked".to_owned(),
        };
        let detail = format!("a ticket of {} was refused, as it {why}", describe(&ticket));
        tx.audit(EventKind::TicketRefused, username, None, &detail);
        Ok(false)
    }
}

/// Stages the spending of `ticket`. Of all who try, only one can commit it.
pub(crate) fn spend(tx: &mut Transaction, ticket: &Ticket, credential_id: &str) {
    let credential = Some(credential_id.to_owned());
    tx.insert(&ticket.id, &Spent { credential }, None);
}

/// The key that has `ticket`, for the audit trail.
pub(crate) fn describe(ticket: &Ticket) -> String {
    format!("key number {} of issuer {}", ticket.key, ticket.issuer)
}
