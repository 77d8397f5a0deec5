//! The audit trail. An event is committed together with the change that it describes.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::database::{Document, Stored, now};
use crate::index::UserEvent;
use crate::model::Account;
use crate::text::Username;
use crate::{Accounts, Result, random};

/// How many index entries are read at a time when looking for one account's events.
const INDEX_PAGE: u32 = 100;

/// Something that happened to an account. Each is also logged, with the target `pqsk::audit`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Event {
    /// Its place in the trail, from which [`Accounts::events`](crate::Accounts::events) can go on.
    pub id: String,
    /// When it happened, in seconds since 1970.
    pub at: u64,
    /// What happened.
    pub kind: EventKind,
    /// The account's name.
    pub username: String,
    /// The credential, unless it concerns the whole account.
    pub credential_id: Option<String>,
    /// The particulars, for people to read.
    pub detail: String,
}

/// What an [`Event`] records. It is displayed and serialised as its [name](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// A credential was registered.
    Registered,
    /// A credential was brought over from another system.
    Imported,
    /// A key signed on the deep or backup tier, as responses were lost.
    TierFall,
    /// A key started a new epoch.
    EpochChange,
    /// A valid signature showed a sign of cloning or rollback.
    CloneWarning,
    /// The policy suspended a credential.
    Suspended,
    /// An operator lifted a suspension.
    Unsuspended,
    /// A user removed a credential.
    Removed,
    /// An operator removed a credential.
    Revoked,
    /// An operator issued an enrolment link.
    EnrolmentIssued,
    /// An account was made without a credential.
    AccountCreated,
    /// An account was deleted.
    AccountDeleted,
    /// An account was given another name. The event is recorded under both.
    AccountRenamed,
    /// An account was signed out everywhere.
    SessionsEnded,
    /// A registration was refused, as its attestation ticket was spent or revoked. The name is the
    /// one that was asked for, which may be nobody's.
    TicketRefused,
    /// An operator revoked a key's attestation tickets. The event has no user name.
    KeyRevoked,
    /// A user signed in. Recorded only with [`Config::audit_sign_ins`](crate::Config::audit_sign_ins).
    SignedIn,
}

impl EventKind {
    /// A name that will never change, such as `tier_fall`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Registered => "registered",
            Self::Imported => "imported",
            Self::TierFall => "tier_fall",
            Self::EpochChange => "epoch_change",
            Self::CloneWarning => "clone_warning",
            Self::Suspended => "suspended",
            Self::Unsuspended => "unsuspended",
            Self::Removed => "removed",
            Self::Revoked => "revoked",
            Self::EnrolmentIssued => "enrolment_issued",
            Self::AccountCreated => "account_created",
            Self::AccountDeleted => "account_deleted",
            Self::AccountRenamed => "account_renamed",
            Self::SessionsEnded => "sessions_ended",
            Self::TicketRefused => "ticket_refused",
            Self::KeyRevoked => "key_revoked",
            Self::SignedIn => "signed_in",
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Accounts {
    /// Up to `limit` events of the audit trail, newest first. For the next page, pass the last ID.
    ///
    /// A user's events are all those under that name, and those that the account had under its
    /// last ten former names.
    pub async fn events(
        &self,
        username: Option<&str>,
        after: Option<&str>,
        limit: u32,
    ) -> Result<Vec<Event>> {
        let after = after.unwrap_or_default();
        let Some(name) = username.map(Username::parse).transpose()? else {
            let events = self.db.list(after, limit).await?;
            return Ok(events.into_iter().map(Stored::into_inner).collect());
        };
        let mut events = self.events_of(&name.key, after, "~", limit).await?;
        let account = self.db.find::<Account>(&name.key).await?;
        for former in account
            .and_then(Stored::into_inner)
            .into_iter()
            .flat_map(|account| account.former_names)
        {
            let after = after.max(&former.until);
            events.extend(
                self.events_of(&former.key, after, &former.since, limit)
                    .await?,
            );
        }
        events.sort_by(|a, b| a.id.cmp(&b.id));
        events.dedup();
        events.truncate(limit as usize);
        Ok(events)
    }

    /// The first `limit` events under an account's key whose IDs lie between the two bounds.
    async fn events_of(
        &self,
        key: &str,
        after: &str,
        before: &str,
        limit: u32,
    ) -> Result<Vec<Event>> {
        let prefix = UserEvent::prefix(key);
        let (mut after, mut events) = (prefix.clone() + after, Vec::new());
        loop {
            let page = self.db.scan::<UserEvent>(&after, INDEX_PAGE).await?;
            if page.is_empty() {
                return Ok(events);
            }
            for entry in page {
                match entry.key.strip_prefix(&prefix) {
                    Some(id) if id < before && events.len() < limit as usize => {
                        events.extend(
                            self.db
                                .find::<Event>(id)
                                .await?
                                .and_then(Stored::into_inner),
                        );
                    }
                    _ => return Ok(events),
                }
                after = entry.key;
            }
        }
    }
}

impl Document for Event {
    const KIND: &str = "event";
}

/// An event as it is stored. A seal shows the digest of this, and the salt keeps anyone who has
/// only seals from guessing the event.
#[derive(Serialize, Deserialize)]
pub(crate) struct Salted {
    #[serde(flatten)]
    event: Event,
    salt: String,
}

impl Document for Salted {
    const KIND: &str = Event::KIND;
}

/// Asks a sealer, if there is one, to seal an event. Replicas write these and hold no key.
#[derive(Serialize, Deserialize)]
pub(crate) struct Unsealed {
    /// Whether the event may wait for others to share its seal.
    routine: bool,
}

impl Document for Unsealed {
    const KIND: &str = "unsealed";
}

#[cfg(feature = "server")]
impl crate::database::Database {
    /// The seconds for which the oldest unsealed event has waited, if there is a sealed log.
    pub(crate) async fn seal_lag(&self) -> Result<Option<i64>> {
        #[derive(Serialize, Deserialize)]
        struct FirstKey(String);
        impl Document for FirstKey {
            const KIND: &str = "seal_key";
        }
        if self.find::<FirstKey>("first").await?.is_none() {
            return Ok(None);
        }
        // An event's entries "expire" when it happens.
        let oldest = self.scan::<Unsealed>("", 1).await?.pop();
        let since = oldest.and_then(|entry| entry.expires).unwrap_or(i64::MAX) / 1000;
        Ok(Some((now().as_secs() as i64 - since).max(0)))
    }
}

impl Event {
    pub(crate) fn new(
        kind: EventKind,
        username: &str,
        credential_id: Option<&str>,
        detail: impl Into<String>,
    ) -> Self {
        // IDs count down, so that a store lists the newest first. The random part tells replicas apart.
        static LAST_TICK: Mutex<u64> = Mutex::new(0);
        let mut last = LAST_TICK.lock().unwrap_or_else(PoisonError::into_inner);
        let now = now();
        let tick = next_tick(*last, now.as_micros() as u64);
        *last = tick;
        Self {
            id: format!("{:016x}{}", !tick, hex::encode(random::bytes::<4>())),
            at: now.as_secs(),
            kind,
            username: username.to_owned(),
            credential_id: credential_id.map(str::to_owned),
            detail: detail.into(),
        }
    }

    /// A bound that lies after the IDs of all events from this second on, and before the older.
    pub(crate) fn id_before(seconds: u64) -> String {
        format!("{:016x}~", !seconds.saturating_mul(1_000_000))
    }

    pub(crate) fn salted(&self) -> Salted {
        let (event, salt) = (self.clone(), hex::encode(random::bytes::<16>()));
        Salted { event, salt }
    }

    /// The entry for the sealer, under the inverse of the ID so that the oldest is listed first.
    pub(crate) fn unsealed(&self) -> (String, Unsealed) {
        let inverse = hex::decode(&self.id)
            .into_iter()
            .flatten()
            .map(|byte| !byte);
        let routine = self.kind == EventKind::SignedIn;
        (hex::encode(Vec::from_iter(inverse)), Unsealed { routine })
    }

    pub(crate) fn log(&self) {
        let (event, username, detail) = (self.kind.name(), &self.username, &self.detail);
        let credential = self.credential_id.as_deref();
        if matches!(
            self.kind,
            EventKind::CloneWarning | EventKind::Suspended | EventKind::TicketRefused
        ) {
            tracing::warn!(target: "pqsk::audit", event, username, credential, "{detail}");
        } else {
            tracing::info!(target: "pqsk::audit", event, username, credential, "{detail}");
        }
    }
}

/// The microsecond of a process's next event. No two in a row share one, which keeps their order,
/// but a clock that is set back is followed: a verifier refuses IDs from the future.
fn next_tick(last: u64, now: u64) -> u64 {
    match last.checked_sub(now) {
        Some(..1_000_000) => last + 1,
        _ => now,
    }
}

#[cfg(test)]
mod tests {
    use super::next_tick;

    #[test]
    fn ticks_rise_unless_the_clock_is_set_back() {
        let last = 5_000_000;
        let ticks = [5_000_007, 5_000_000, 4_999_990, 3_000_000].map(|now| next_tick(last, now));
        assert_eq!(ticks, [5_000_007, 5_000_001, 5_000_001, 3_000_000]);
    }
}
