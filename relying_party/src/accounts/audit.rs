//! The audit trail. An event is committed together with the change that it describes.

use std::fmt;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::index::UserEvent;
use super::model::Account;
use super::names::Username;
use crate::database::{Document, Stored, Transaction};
use crate::store::kind;
use crate::support::clock::{millis, now};
use crate::support::random;
use crate::{Accounts, Result};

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
    /// Who did it, if that was [said](Accounts::by).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
}

macro_rules! event_kinds {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)+) => {
        /// What an [`Event`] records. It is displayed and serialised as its [name](Self::name).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum EventKind {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)+
        }

        impl EventKind {
            /// A name that will never change, such as `tier_fall`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }
        }
    };
}

event_kinds! {
    /// A credential was registered.
    Registered = "registered",
    /// A credential was brought over from another system.
    Imported = "imported",
    /// A key signed on the deep or backup tier, as responses were lost.
    TierFall = "tier_fall",
    /// A key started a new epoch.
    EpochChange = "epoch_change",
    /// A valid signature showed a sign of cloning or rollback.
    CloneWarning = "clone_warning",
    /// The policy suspended a credential.
    Suspended = "suspended",
    /// An operator lifted a suspension.
    Unsuspended = "unsuspended",
    /// A user removed a credential.
    Removed = "removed",
    /// An operator removed a credential.
    Revoked = "revoked",
    /// An operator issued an enrolment link.
    EnrolmentIssued = "enrolment_issued",
    /// An account was made without a credential.
    AccountCreated = "account_created",
    /// An operator changed an account's e-mail address, display name, groups or administrator flag.
    AccountChanged = "account_changed",
    /// An operator shut an account out.
    Disabled = "disabled",
    /// An operator let an account in again.
    Enabled = "enabled",
    /// An operator let a key that a classical session added count as post-quantum.
    Confirmed = "confirmed",
    /// An account was deleted.
    AccountDeleted = "account_deleted",
    /// An account was given another name. The event is recorded under both.
    AccountRenamed = "account_renamed",
    /// A restore kept removals or limits that are newer than its archive. The event has no user name.
    Restored = "restored",
    /// An account was signed out everywhere.
    SessionsEnded = "sessions_ended",
    /// A registration was refused, as its attestation ticket was spent or revoked. The name is the
    /// one that was asked for, which may be nobody's.
    TicketRefused = "ticket_refused",
    /// An operator revoked a key's attestation tickets. The event has no user name.
    KeyRevoked = "key_revoked",
    /// A user signed in. Recorded only with [`Config::audit_sign_ins`](crate::Config::audit_sign_ins).
    SignedIn = "signed_in",
    /// An OpenID Connect client was added, removed or given a new secret. The event has no user name.
    ClientChanged = "client_changed",
    /// The keys that sign ID tokens were rotated. The event has no user name.
    SigningKeysRotated = "signing_keys_rotated",
    /// A client presented a code or a refresh token for the second time, which ended its tokens.
    TokenReused = "token_reused",
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Accounts {
    /// Stages an event that names these accounts' [actor](Self::by).
    #[doc(hidden)]
    pub fn audit(
        &self,
        tx: &mut Transaction,
        kind: EventKind,
        name: &str,
        key: Option<&str>,
        detail: &str,
    ) {
        tx.record(self.sign(Event::new(kind, name, key, detail)));
    }

    pub(super) fn sign(&self, event: Event) -> Event {
        let actor = self.actor.name.clone();
        Event { actor, ..event }
    }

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
            // The next page goes by the ID, so a false one could hide other events.
            let under_its_key = |event: Stored<Event>| Event {
                id: event.key.clone(),
                ..event.into_inner()
            };
            return Ok(events.into_iter().map(under_its_key).collect());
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
    const KIND: &str = kind::EVENT;
}

/// An event as it is stored. A seal shows the digest of this, and the salt keeps anyone who has
/// only seals from guessing the event.
#[derive(Serialize, Deserialize)]
struct Salted {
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
    const KIND: &str = kind::UNSEALED;
}

#[cfg(feature = "server")]
impl Accounts {
    /// The seconds for which the oldest unsealed event has waited, if there is a sealed log.
    pub(crate) async fn seal_lag(&self) -> Result<Option<i64>> {
        #[derive(Serialize, Deserialize)]
        struct FirstKey(String);
        impl Document for FirstKey {
            const KIND: &str = kind::SEAL_KEY;
        }
        if self
            .db
            .find::<FirstKey>(kind::FIRST_SEAL_KEY)
            .await?
            .is_none()
        {
            return Ok(None);
        }
        // An event's entries "expire" when it happens.
        let oldest = self.db.scan::<Unsealed>("", 1).await?.pop();
        let since = oldest.and_then(|entry| entry.expires).unwrap_or(i64::MAX) / 1000;
        Ok(Some((now().as_secs() as i64 - since).max(0)))
    }
}

impl Transaction {
    /// Adds an event to the audit trail, and to the log once it is committed.
    pub fn audit(&mut self, kind: EventKind, name: &str, key: Option<&str>, detail: &str) {
        self.record(Event::new(kind, name, key, detail));
    }

    pub(super) fn record(&mut self, event: Event) {
        // An event "expires" when it happens, and is swept once that is long enough ago. So the
        // retention in force is that of the sweep, whichever program wrote the event.
        let expires = Some(millis(now()));
        let salt = hex::encode(random::bytes::<16>());
        let salted = Salted { event, salt };
        self.insert_until(&salted.event.id, &salted, expires);
        // The sealer's entry is under the inverse of the ID, so that the oldest is listed first.
        let event = salted.event;
        let id = hex::decode(&event.id).into_iter().flatten();
        let inverse = hex::encode(Vec::from_iter(id.map(|byte| !byte)));
        let routine = event.kind == EventKind::SignedIn;
        self.insert_until(&inverse, &Unsealed { routine }, expires);
        if let Some(key) = UserEvent::key(&event) {
            self.insert_until(&key, &UserEvent {}, expires);
        }
        self.on_commit(move || event.log());
    }
}

impl Event {
    pub(super) fn new(kind: EventKind, username: &str, key: Option<&str>, detail: &str) -> Self {
        // IDs count down, so that a store lists the newest first. The random part tells replicas apart.
        static LAST_TICK: Mutex<u64> = Mutex::new(0);
        let mut last = LAST_TICK.lock();
        let now = now();
        let tick = next_tick(*last, now.as_micros() as u64);
        *last = tick;
        Self {
            id: format!("{:016x}{}", !tick, hex::encode(random::bytes::<4>())),
            at: now.as_secs(),
            kind,
            username: username.to_owned(),
            credential_id: key.map(str::to_owned),
            detail: detail.into(),
            actor: None,
        }
    }

    /// A bound that lies after the IDs of all events from this second on, and before the older.
    pub(crate) fn id_before(seconds: u64) -> String {
        format!("{:016x}~", !seconds.saturating_mul(1_000_000))
    }

    fn log(&self) {
        let (event, username, detail) = (self.kind.name(), &self.username, &self.detail);
        let (credential, actor) = (self.credential_id.as_deref(), self.actor.as_deref());
        if matches!(
            self.kind,
            EventKind::CloneWarning | EventKind::Suspended | EventKind::TicketRefused
        ) {
            tracing::warn!(target: "pqsk::audit", event, username, credential, "{detail}");
        } else {
            tracing::info!(target: "pqsk::audit", event, username, credential, actor, "{detail}");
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
