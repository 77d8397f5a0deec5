//! Whether entries still have their versions, as the gate asks for every request.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use rusqlite::{Connection, Result, ToSql, params_from_iter};

const HAS: &str =
    " AND EXISTS (SELECT 1 FROM pqsk_entries WHERE kind = ? AND key = ? AND version = ?)";

pub(super) fn unchanged<T: ToSql>(connection: &Connection, marks: &[(T, T, i64)]) -> Result<bool> {
    let mut ask = connection.prepare_cached(&format!("SELECT true{}", HAS.repeat(marks.len())))?;
    let values = marks
        .iter()
        .flat_map(|(kind, key, version)| [kind as &dyn ToSql, key, version]);
    ask.query_row(params_from_iter(values), |row| row.get(0))
}

/// The marks that one reader has found unchanged since the last commit, by any process. Asking
/// whether there has been another costs half as much as looking them up.
#[derive(Default)]
pub(super) struct Confirmed {
    data_version: i64,
    hashes: HashSet<u64>,
    /// It is keyed, so nobody can choose marks that collide.
    hasher: RandomState,
}

impl Confirmed {
    /// Always takes the same `reader`, as each connection counts commits in its own way.
    pub(super) fn unchanged(
        &mut self,
        reader: &Connection,
        marks: &[(&str, &str, i64)],
    ) -> Result<bool> {
        let mut ask = reader.prepare_cached("PRAGMA data_version")?;
        let data_version = ask.query_row([], |row| row.get(0))?;
        if data_version != self.data_version {
            self.hashes.clear();
            self.data_version = data_version;
        }
        let hash = self.hasher.hash_one(marks);
        let holds = self.hashes.contains(&hash) || unchanged(reader, marks)?;
        self.hashes.extend(holds.then_some(hash));
        Ok(holds)
    }
}
