//! The audit trail. An event is committed together with the change that it describes.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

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

impl Event {
    pub(crate) fn new(
        kind: EventKind,
        username: &str,
        credential_id: Option<&str>,
        detail: impl Into<String>,
    ) -> Self {
        // IDs count down, so that a store lists the newest first. Within a process no two events
        // share a tick, which keeps their order; the random part tells replicas apart.
        static LAST_TICK: AtomicU64 = AtomicU64::new(0);
        let now = now();
        let micros = now.as_micros() as u64;
        LAST_TICK.fetch_max(micros, Ordering::Relaxed);
        let tick = LAST_TICK.fetch_add(1, Ordering::Relaxed);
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

    pub(crate) fn log(&self) {
        let (event, username, detail) = (self.kind.name(), &self.username, &self.detail);
        let credential = self.credential_id.as_deref();
        if matches!(self.kind, EventKind::CloneWarning | EventKind::Suspended) {
            tracing::warn!(target: "pqsk::audit", event, username, credential, "{detail}");
        } else {
            tracing::info!(target: "pqsk::audit", event, username, credential, "{detail}");
        }
    }
}
