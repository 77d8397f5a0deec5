//! The log's entries in a relying party's store.
//!
//! | Kind | Key | Value |
//! |---|---|---|
//! | `event` | its ID | written by the relying party |
//! | `unsealed` | that ID, inverted | whether the event is `routine`; written with it |
//! | `seal` | its number, in 16 hex digits | its bytes in hex, as a JSON string |
//! | `seal_key` | `first` | the first key, likewise |
//! | `seal_key` | `ended` | left by a restore that took seals away |

use pqsk_rp::store::kind::{ENDED_LOG, EVENT, FIRST_SEAL_KEY, SEAL, SEAL_KEY, UNSEALED};
use pqsk_rp::store::{Change, Entry as Row, Store};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::seal::{Body, Entry, EventId, MAX_ENTRIES};
use crate::state::State;

/// How many rows are read at a time. A seal may take 100 KB.
const PAGE: u32 = 256;
const PAGE_OF_SEALS: u32 = 16;

/// A part of a log. They come in this order: the key, the seals by number, the events by ID, and the
/// end. All but the key are also the lines of an export.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Record {
    #[serde(skip)]
    FirstKey(Vec<u8>),
    Seal {
        number: u64,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
    Event {
        id: String,
        json: String,
    },
    /// Tells a download that broke off from a log that was cut.
    End {},
}

/// The oldest `unsealed` entries, at most as many as one seal takes.
pub(crate) struct Backlog(Vec<Row>);

pub(crate) struct Trail<S>(pub(crate) S);

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() == MAX_ENTRIES
    }

    /// Whether it holds anything but sign-ins, which may wait for company.
    pub(crate) fn is_urgent(&self) -> bool {
        self.0.iter().any(|row| row.value != r#"{"routine":true}"#)
    }
}

impl<S: Store> Trail<S> {
    pub(crate) async fn backlog(&self) -> Result<Backlog, Error> {
        let rows = self.0.list(UNSEALED, "", MAX_ENTRIES as u32).await?;
        Ok(Backlog(rows))
    }

    /// The entries of a backlog's events. It forgets those whose event has gone.
    pub(crate) async fn entries(&self, backlog: &Backlog) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut gone, mut page) = (Vec::new(), Vec::new(), Vec::<Row>::new());
        for (left, row) in backlog.0.iter().enumerate().rev() {
            let Some(id) = EventId::parse(&row.key).map(EventId::inverted) else {
                gone.push(delete(row));
                continue;
            };
            // Unsealed events mostly lie side by side, so one read serves many. A page starts
            // among the 16 keys that differ from this one in the last digit.
            let key = id.key();
            if page.last().is_none_or(|last| last.key < key) {
                let limit = PAGE.min(16 + left as u32);
                page = self.0.list(EVENT, &key[..key.len() - 1], limit).await?;
            }
            match page.binary_search_by(|event| event.key.cmp(&key)) {
                Ok(found) => entries.push(Entry::new(id, &page[found].value)),
                Err(_) => gone.push(delete(row)),
            }
        }
        self.commit_each(&gone).await?;
        Ok(entries)
    }

    /// Whether the newest seal is the state's, or the one before it. Any other is an error.
    pub(crate) async fn has(&self, state: &State) -> Result<bool, Error> {
        let number = state.last.number;
        if self.0.get(SEAL_KEY, ENDED_LOG).await?.is_some() {
            return Err(Error::Diverged(number));
        }
        let after = number.checked_sub(2).map(seal_key).unwrap_or_default();
        let rows = self.0.list(SEAL, &after, 3).await?;
        let newest = rows.last().map(|row| (row.key.as_str(), bytes(row)));
        let follows = |bytes: &[u8]| {
            let body = Body::parse(bytes, state.first_key);
            body.is_some_and(|(body, _)| body.digest() == state.last.previous)
        };
        match newest {
            Some((key, bytes)) if key == seal_key(number) && bytes == state.seal => Ok(true),
            Some((key, bytes)) if *key < *seal_key(number) && follows(&bytes) => Ok(false),
            None if number == 0 => Ok(false),
            _ => Err(Error::Diverged(number)),
        }
    }

    /// Inserts the state's seal unless it is there, and deletes its events' `unsealed` entries.
    /// `backlog` saves reading those again.
    pub(crate) async fn publish(&self, state: &State, backlog: &Backlog) -> Result<(), Error> {
        let number = state.last.number;
        if !self.has(state).await? {
            let mut changes = vec![insert(SEAL, &seal_key(number), &state.seal)];
            if number == 0 {
                changes.push(insert(
                    SEAL_KEY,
                    FIRST_SEAL_KEY,
                    &state.first_key.to_bytes(),
                ));
            }
            if !self.0.commit(&changes).await? {
                return Err(Error::Diverged(number));
            }
        }
        let mut sealed = Vec::new();
        for entry in &state.last.entries {
            let key = entry.id.inverted().key();
            match backlog.0.binary_search_by(|row| row.key.cmp(&key)) {
                Ok(found) => sealed.push(delete(&backlog.0[found])),
                Err(_) => sealed.extend(self.0.get(UNSEALED, &key).await?.as_ref().map(delete)),
            }
        }
        self.commit_each(&sealed).await
    }

    /// Deletes the seals before `last` back to `first`, if `last` is dated before `horizon`.
    pub(crate) async fn prune(
        &self,
        state: &State,
        [first, last]: [u64; 2],
        horizon: u64,
    ) -> Result<bool, Error> {
        let seal = self.0.get(SEAL, &seal_key(last)).await?;
        let seal = seal.as_ref().map(bytes).unwrap_or_default();
        if Body::parse(&seal, state.first_key).is_none_or(|(body, _)| body.seconds >= horizon) {
            return Ok(false);
        }
        let (after, end) = (seal_key(first - 1), seal_key(last));
        self.delete_between(SEAL, &after, Some(&end)).await?;
        Ok(true)
    }

    pub(crate) async fn has_log(&self) -> Result<bool, Error> {
        Ok(!self.0.list(SEAL_KEY, "", 1).await?.is_empty()
            || !self.0.list(SEAL, "", 1).await?.is_empty())
    }

    pub(crate) async fn delete_log(&self) -> Result<(), Error> {
        self.delete_between(SEAL, "", None).await?;
        self.delete_between(SEAL_KEY, "", None).await
    }

    /// Marks every event as unsealed.
    pub(crate) async fn mark_all(&self) -> Result<(), Error> {
        let mut page = self.0.list(EVENT, "", PAGE).await?;
        while let Some(last) = page.last() {
            let mut marks = Vec::new();
            for event in &page {
                if let Some(key) = EventId::parse(&event.key).map(|id| id.inverted().key())
                    && self.0.get(UNSEALED, &key).await?.is_none()
                {
                    marks.push(Change::Insert(row(UNSEALED, &key, "{}", event.expires)));
                }
            }
            self.commit_each(&marks).await?;
            page = self.0.list(EVENT, &last.key, PAGE).await?;
        }
        Ok(())
    }

    /// Calls `take` with each record, holding only a page of them at a time.
    pub(crate) async fn read(
        &self,
        with_events: bool,
        mut take: impl FnMut(Record) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let Some(row) = self.0.get(SEAL_KEY, FIRST_SEAL_KEY).await? {
            take(Record::FirstKey(bytes(&row)))?;
        }
        let kinds = [(SEAL, PAGE_OF_SEALS), (EVENT, PAGE)];
        for &(kind, limit) in &kinds[..1 + usize::from(with_events)] {
            let mut page = self.0.list(kind, "", limit).await?;
            while let Some(after) = page.last().map(|last| last.key.clone()) {
                for row in page {
                    let number = u64::from_str_radix(&row.key, 16).ok();
                    if kind == EVENT {
                        let (id, json) = (row.key, row.value);
                        take(Record::Event { id, json })?;
                    } else if let Some(number) = number.filter(|n| seal_key(*n) == row.key) {
                        let bytes = bytes(&row);
                        take(Record::Seal { number, bytes })?;
                    }
                }
                page = self.0.list(kind, &after, limit).await?;
            }
        }
        take(Record::End {})
    }

    async fn delete_between(
        &self,
        kind: &str,
        after: &str,
        end: Option<&str>,
    ) -> Result<(), Error> {
        loop {
            let mut page = self.0.list(kind, after, PAGE_OF_SEALS).await?;
            page.retain(|row| end.is_none_or(|end| *row.key < *end));
            if page.is_empty() {
                return Ok(());
            }
            let changes = Vec::from_iter(page.iter().map(delete));
            self.commit_each(&changes).await?;
        }
    }

    /// Makes those of the changes whose conditions hold: together, unless a sweep got in between.
    async fn commit_each(&self, changes: &[Change]) -> Result<(), Error> {
        if !changes.is_empty() && !self.0.commit(changes).await? {
            for change in changes.chunks(1) {
                self.0.commit(change).await?;
            }
        }
        Ok(())
    }
}

pub(crate) fn seal_key(number: u64) -> String {
    format!("{number:016x}")
}

/// The bytes in a row, or none if it is damaged.
pub(crate) fn bytes(row: &Row) -> Vec<u8> {
    let hex = serde_json::from_str::<&str>(&row.value).unwrap_or_default();
    hex::decode(hex).unwrap_or_default()
}

pub(crate) fn insert(kind: &str, key: &str, bytes: &[u8]) -> Change {
    let value = format!("\"{}\"", hex::encode(bytes));
    Change::Insert(row(kind, key, &value, None))
}

pub(crate) fn row(kind: &str, key: &str, value: &str, expires: Option<i64>) -> Row {
    Row {
        kind: kind.to_owned(),
        key: key.to_owned(),
        version: rand::random(),
        expires,
        value: value.to_owned(),
    }
}

pub(crate) fn delete(row: &Row) -> Change {
    Change::Delete {
        kind: row.kind.clone(),
        key: row.key.clone(),
        version: row.version,
    }
}
