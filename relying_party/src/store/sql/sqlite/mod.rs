//! The SQLite driver.
//!
//! Reading an entry takes a few microseconds, less than handing the work to another thread, so it
//! is done where it is asked for unless it would have to wait for a lock. Commits go to one thread,
//! which makes them in [groups](group). The rest runs on Tokio's blocking threads.

mod file;
mod group;
mod location;
mod marks;
mod place;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, Row, TransactionBehavior, params, params_from_iter};

pub(crate) use self::file::{
    clear_the_way, create_archive, open, open_archive, open_damaged, open_to_read, read_back,
    scratch,
};
use self::group::Commits;
use self::marks::{Confirmed, unchanged};
use self::place::Place;
use super::archive::{BATCH, Incoming, Outgoing};
use super::{Change, Entry, Fallible, LIST, SELECT, VERSION, WAIT, failed, upgrade};

const GET: &str =
    "SELECT kind, key, version, expires, value FROM pqsk_entries WHERE kind = ? AND key = ?";
/// How many entries one statement reads. Each statement locks and unlocks the file.
const AT_ONCE: usize = 4;

pub(crate) struct Sqlite {
    /// A database in memory has none, and its writer reads too.
    readers: Vec<Slot>,
    /// One for each reader.
    confirmed: Vec<Mutex<Confirmed>>,
    writer: Arc<Slot>,
    commits: Commits,
    /// Where a database is that others may share.
    place: Option<Place>,
}

/// A connection, until it is closed. A panic leaves it sound, as a dropped transaction rolls back.
type Slot = Mutex<Option<Connection>>;

impl Sqlite {
    /// A database on one connection: an archive, one to read, or one in memory.
    fn alone(connection: Connection) -> Fallible<Arc<Self>> {
        Self::new(connection, Vec::new(), None)
    }

    fn new(
        writer: Connection,
        readers: Vec<Connection>,
        place: Option<Place>,
    ) -> Fallible<Arc<Self>> {
        for connection in readers.iter().chain([&writer]) {
            connection.busy_timeout(Duration::ZERO).map_err(failed)?;
        }
        let slot = |connection| Slot::new(Some(connection));
        let writer = Arc::new(slot(writer));
        Ok(Arc::new(Self {
            place,
            confirmed: readers.iter().map(|_| Mutex::default()).collect(),
            readers: readers.into_iter().map(slot).collect(),
            commits: Commits::start(Arc::downgrade(&writer)).map_err(failed)?,
            writer,
        }))
    }

    pub(super) async fn get_many(
        self: &Arc<Self>,
        places: &[(&str, &str)],
    ) -> Fallible<Vec<Entry>> {
        self.check_place()?;
        let at_once = |slot: &Slot| get(slot.try_lock()?.as_ref()?, places).ok();
        // The writer is first, as each of its commits empties the other connections' caches.
        if let Some(entries) =
            at_once(&self.writer).or_else(|| self.readers.iter().find_map(at_once))
        {
            return Ok(entries);
        }
        let owned = |&(kind, key): &(&str, &str)| (kind.to_owned(), key.to_owned());
        let places = Vec::from_iter(places.iter().map(owned));
        self.read(move |connection| get(connection, &places)).await
    }

    pub(super) async fn unchanged(self: &Arc<Self>, marks: &[(&str, &str, i64)]) -> Fallible<bool> {
        self.check_place()?;
        let at_once = |(reader, confirmed): (&Slot, &Mutex<Confirmed>)| {
            let reader = reader.try_lock()?;
            confirmed.lock().unchanged(reader.as_ref()?, marks).ok()
        };
        if let Some(answer) = self.readers.iter().zip(&self.confirmed).find_map(at_once) {
            return Ok(answer);
        }
        let owned =
            |&(kind, key, version): &(&str, &str, _)| (kind.to_owned(), key.to_owned(), version);
        let marks = Vec::from_iter(marks.iter().map(owned));
        self.read(move |connection| unchanged(connection, &marks))
            .await
    }

    pub(super) async fn list(
        self: &Arc<Self>,
        kind: &str,
        after: &str,
        limit: u32,
    ) -> Fallible<Vec<Entry>> {
        let bounds = (kind.to_owned(), after.to_owned(), limit);
        self.read(|connection| {
            let mut list = connection.prepare_cached(LIST)?;
            list.query_map(bounds, entry)?.collect()
        })
        .await
    }

    pub(super) async fn commit(&self, changes: &[Change]) -> Fallible<bool> {
        self.check_place()?;
        self.commits.make(changes.to_vec()).await
    }

    pub(super) async fn delete(
        &self,
        rows: &str,
        kind: &str,
        [first, second]: [i64; 2],
    ) -> Fallible<u64> {
        let (sql, bounds) = (deletion(rows), (kind.to_owned(), first, second));
        self.write(move |connection| Ok(connection.execute(&sql, bounds)? as u64))
            .await
    }

    pub(super) async fn migrate(&self, create: bool) -> Fallible<()> {
        self.write(move |connection| {
            let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let schema = "SELECT 1 FROM sqlite_master WHERE name = 'pqsk_schema'";
            let has_schema = tx.prepare(schema)?.exists([])?;
            let found = has_schema.then(|| tx.query_row(VERSION, [], |row| row.get(0)));
            match upgrade(found.transpose()?, create, "BINARY") {
                Ok(script) => tx.execute_batch(&script).and_then(|()| tx.commit()).map(Ok),
                Err(refusal) => Ok(Err(refusal)),
            }
        })
        .await?
    }

    /// Sends the entries that meet `condition`, as they are at one moment.
    pub(super) async fn send_all(self: &Arc<Self>, condition: &str, to: Outgoing) -> Fallible<()> {
        let query = format!("{SELECT} WHERE {condition}");
        self.read(move |connection| {
            let mut query = connection.prepare(&query)?;
            let mut entries = query.query_map([], entry)?;
            loop {
                let batch: Vec<Entry> = entries.by_ref().take(BATCH).collect::<Result<_, _>>()?;
                let is_last = batch.is_empty();
                if to.blocking_send(batch).is_err() || is_last {
                    return Ok(());
                }
            }
        })
        .await
    }

    /// Replaces every entry, and returns how many there are. Changes nothing if `from` ends early.
    pub(super) async fn replace_all(&self, mut from: Incoming) -> Fallible<Option<u64>> {
        self.write(move |connection| {
            let (tx, mut count) = (connection.transaction()?, 0);
            tx.execute("DELETE FROM pqsk_entries", [])?;
            let _ = from.locked.send(());
            while let Some(batch) = from.batches.blocking_recv() {
                if batch.is_empty() {
                    return tx.commit().map(|()| Some(count));
                }
                for entry in batch {
                    count += u64::from(apply(&tx, &Change::Insert(entry))?);
                }
            }
            Ok(None)
        })
        .await
    }

    pub(super) async fn close(self: &Arc<Self>) {
        let this = self.clone();
        let close = move || {
            for reader in &this.readers {
                reader.lock().take();
            }
            match (this.writer.lock().take(), &this.place) {
                (Some(writer), Some(place)) => place.fold_log(&writer).map_err(failed),
                _ => Ok(()),
            }
        };
        if let Err(error) = off_thread(close).await {
            tracing::error!(%error, "cannot fold the -wal file into the database");
        }
    }

    fn check_place(&self) -> Fallible<()> {
        self.place.as_ref().map_or(Ok(()), Place::check)
    }

    /// Runs `job` on a reader, waiting for one and for the database if it must.
    async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Fallible<T> {
        self.check_place()?;
        if self.readers.is_empty() {
            return self.write(|connection| job(connection)).await;
        }
        let this = self.clone();
        off_thread(move || {
            let idle = this.readers.iter().find_map(Slot::try_lock);
            let any = || this.readers[rand::random_range(..this.readers.len())].lock();
            with_open(idle.unwrap_or_else(any), |connection| job(connection)).map_err(failed)
        })
        .await
    }

    async fn write<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Fallible<T> {
        self.check_place()?;
        let writer = self.writer.clone();
        off_thread(move || with_open(writer.lock(), job).map_err(failed)).await
    }
}

/// Runs `job` with leave to wait for the database's locks, which a connection otherwise lacks.
fn with_open<T>(
    mut slot: MutexGuard<'_, Option<Connection>>,
    job: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
) -> Result<T, String> {
    let connection = slot.as_mut().ok_or("it was closed")?;
    let outcome = connection.busy_timeout(WAIT).and_then(|()| job(connection));
    (connection.busy_timeout(Duration::ZERO).and(outcome)).map_err(|error| error.to_string())
}

async fn off_thread<T: Send + 'static>(
    job: impl FnOnce() -> Fallible<T> + Send + 'static,
) -> Fallible<T> {
    tokio::task::spawn_blocking(job).await.map_err(failed)?
}

fn get(
    connection: &Connection,
    places: &[(impl AsRef<str>, impl AsRef<str>)],
) -> rusqlite::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for places in places.chunks(AT_ONCE) {
        let mut get =
            connection.prepare_cached(&[GET; AT_ONCE][..places.len()].join(" UNION ALL "))?;
        let values = places
            .iter()
            .flat_map(|(kind, key)| [kind.as_ref(), key.as_ref()]);
        for found in get.query_map(params_from_iter(values), entry)? {
            entries.push(found?);
        }
    }
    Ok(entries)
}

/// By `rowid`, because SQLite 3.55 scans the whole table for `(kind, key) IN`, with the write lock.
fn deletion(rows: &str) -> String {
    format!("DELETE FROM pqsk_entries WHERE rowid IN (SELECT rowid {rows})")
}

/// Makes one change if its condition holds, and says whether it did.
fn apply(connection: &Connection, change: &Change) -> rusqlite::Result<bool> {
    const INSERT: &str = "INSERT INTO pqsk_entries (kind, key, version, expires, value)
        VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
    const REPLACE: &str = "UPDATE pqsk_entries SET version = ?3, expires = ?4, value = ?5
        WHERE kind = ?1 AND key = ?2 AND iif(typeof(version) = 'integer', version, 0) = ?6";
    const DELETE: &str = "DELETE FROM pqsk_entries
        WHERE kind = ? AND key = ? AND iif(typeof(version) = 'integer', version, 0) = ?";
    let statement = |sql| connection.prepare_cached(sql);
    let changed = match change {
        Change::Insert(new) => {
            let values = params![new.kind, new.key, new.version, new.expires, new.value];
            statement(INSERT)?.execute(values)
        }
        Change::Replace {
            version,
            entry: new,
        } => {
            let values = params![
                new.kind,
                new.key,
                new.version,
                new.expires,
                new.value,
                version
            ];
            statement(REPLACE)?.execute(values)
        }
        Change::Delete { kind, key, version } => statement(DELETE)?.execute((kind, key, version)),
    };
    Ok(changed? == 1)
}

fn entry(row: &Row<'_>) -> rusqlite::Result<Entry> {
    // SQLite lets any column hold any type. A wrong one empties the value, and so damages its own
    // entry and no query. Such a version counts as 0.
    let (version, expires) = (row.get(2), row.get(3));
    let value = row.get_ref(4)?.as_bytes().ok();
    let value = value
        .filter(|_| version.is_ok() && expires.is_ok())
        .unwrap_or_default();
    Ok(Entry {
        kind: row.get(0)?,
        key: row.get(1)?,
        version: version.unwrap_or(0),
        expires: expires.unwrap_or(None),
        value: str::from_utf8(value).unwrap_or_default().to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::super::{EXCESS, EXPIRED};
    use super::*;

    #[test]
    fn no_routine_query_scans_or_sorts_the_table() {
        let connection = Connection::open_in_memory().unwrap();
        let schema = upgrade(None, true, "BINARY").unwrap();
        connection.execute_batch(&schema).unwrap();
        for sql in [GET, LIST, &deletion(EXPIRED), &deletion(EXCESS)] {
            let explain = format!("EXPLAIN QUERY PLAN {sql}");
            let mut explain = connection.prepare(&explain).unwrap();
            let steps = explain.raw_query().mapped(|row| row.get(3));
            let plan = steps
                .collect::<Result<Vec<String>, _>>()
                .unwrap()
                .join("; ");
            let is_quick = !plan.contains("SCAN") && !plan.contains("TEMP B-TREE");
            assert!(plan.contains("SEARCH") && is_quick, "{sql}: {plan}");
        }
    }
}
