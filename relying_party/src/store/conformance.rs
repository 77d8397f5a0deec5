//! A test of whether a [`Store`] keeps its promises.
//!
//! ```
//! use pqsk_rp::store::{MemoryStore, conformance};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let store = MemoryStore::new(); // yours here
//! conformance::check(&store).await.unwrap();
//! # }
//! ```

use std::slice;

use futures_util::future::try_join_all;

use super::{Change, Entry, Store, StoreError};
use crate::support::random;

/// How many commits race for one entry.
const RIVALS: i64 = 16;

/// How a store failed the test.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The store broke this rule.
    #[error("the store breaks a rule: {0}")]
    Broken(&'static str),
    /// The store returned an error. A condition that fails is `Ok(false)`, and not an error.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Tests every rule of [`Store`] but durability, which takes a power cut.
///
/// It writes only under kinds of its own, and deletes what it wrote, so the store need not be empty.
pub async fn check(store: &impl Store) -> Result<(), Failure> {
    let run = hex::encode(random::bytes::<4>());
    let [a, b, c, d, e, f] = ['a', 'b', 'c', 'd', 'e', 'f'].map(|letter| Scratch {
        store,
        kind: format!("test-{run}-{letter}"),
    });
    let outcome = async {
        a.keeps_entries().await?;
        b.obeys_conditions().await?;
        c.settles_races().await?;
        d.lists_in_order().await?;
        e.sweeps(&f).await
    }
    .await;
    for scratch in [a, b, c, d, e, f] {
        let deletions: Vec<Change> = scratch.all().await?.iter().map(delete).collect();
        store.commit(&deletions).await?;
    }
    outcome
}

struct Scratch<'a, S> {
    store: &'a S,
    kind: String,
}

impl<S: Store> Scratch<'_, S> {
    async fn keeps_entries(&self) -> Result<(), Failure> {
        let long_key = hex::encode(random::bytes::<512>());
        let mut entries = ["key", "KEY", "kéy", "k_y", "'; -- %\\ 鍵 🔑", &long_key]
            .map(|key| self.entry(key, 1));
        entries[0].version = i64::MIN;
        entries[1].version = i64::MAX;
        entries[2].expires = Some(i64::MAX);
        entries[3].value = r#"{"z": 1.0,  "a": "\u0000 🔑"}"#.into();
        entries[4].value = format!("\"{}\"", "x".repeat((1 << 20) - 2));
        for entry in &entries {
            require(
                self.get(&entry.key).await?.is_none(),
                "get matches a key exactly",
            )?;
            self.fill(slice::from_ref(entry)).await?;
            require(
                self.holds(entry).await?,
                "get returns an entry exactly as it was written",
            )?;
        }
        let places = ["key", "absent", "kéy"].map(|key| (self.kind.as_str(), key));
        let found = self.store.get_many(&places).await?;
        require(
            found.len() == 2 && found.contains(&entries[0]) && found.contains(&entries[2]),
            "get_many returns the entries that get would",
        )
    }

    async fn obeys_conditions(&self) -> Result<(), Failure> {
        let (old, absent) = (self.entry("held", 1), self.entry("absent", 1));
        let new = Entry {
            expires: Some(7),
            ..self.entry("held", 2)
        };
        let (other, added) = (self.entry("other", 1), self.entry("added", 1));
        self.fill(&[old.clone(), other.clone()]).await?;
        let refusals = [
            (
                Change::Insert(new.clone()),
                "an insert fails if the key is taken",
            ),
            (replace(9, &new), "a replacement fails on another version"),
            (
                replace(1, &absent),
                "a replacement fails if the entry is missing",
            ),
            (delete(&new), "a deletion fails on another version"),
            (delete(&absent), "a deletion fails if the entry is missing"),
        ];
        for (refused, rule) in refusals {
            require(!self.store.commit(slice::from_ref(&refused)).await?, rule)?;
            let among_others = [Change::Insert(added.clone()), refused, delete(&other)];
            require(!self.store.commit(&among_others).await?, rule)?;
            let untouched = self.all().await? == [old.clone(), other.clone()];
            require(untouched, "a commit that fails changes nothing")?;
        }
        let many = (0..100).map(|n| Change::Insert(self.entry(&n.to_string(), 1)));
        let many = Vec::from_iter(many.chain([delete(&absent)]));
        let untouched = !self.store.commit(&many).await? && self.all().await?.len() == 2;
        require(
            untouched,
            "a long commit that fails at its end changes nothing",
        )?;
        let changes = [
            Change::Insert(added.clone()),
            replace(1, &new),
            delete(&other),
        ];
        let done = self.store.commit(&changes).await? && self.all().await? == [added, new];
        require(done, "a commit whose conditions hold makes every change")
    }

    async fn settles_races(&self) -> Result<(), Failure> {
        self.race(|rival| Change::Insert(self.entry("prize", rival)), "insert")
            .await?;
        let held = self
            .get("prize")
            .await?
            .ok_or(Failure::Broken("a race's winner is kept"))?;
        let next = |rival| self.entry("prize", RIVALS + rival);
        let winner = self
            .race(|rival| replace(held.version, &next(rival)), "replace")
            .await?;
        require(self.holds(&next(winner)).await?, "a race's winner is kept")?;
        self.race(|_| delete(&next(winner)), "delete")
            .await
            .map(drop)
    }

    /// Runs rival commits at once, each of which also leaves a mark, and returns the winner.
    async fn race(&self, change: impl Fn(i64) -> Change, round: &str) -> Result<i64, Failure> {
        let mark = |rival| self.entry(&format!("{round}-{rival}"), 1);
        let commits: Vec<_> = (0..RIVALS)
            .map(|rival| [Change::Insert(mark(rival)), change(rival)])
            .collect();
        let won = try_join_all(commits.iter().map(|changes| self.store.commit(changes))).await?;
        let winners: Vec<i64> = (0..)
            .zip(won)
            .filter_map(|(rival, won)| won.then_some(rival))
            .collect();
        let [winner] = winners[..] else {
            return Err(Failure::Broken(
                "of simultaneous commits to one entry, exactly one succeeds",
            ));
        };
        let marks = self
            .all()
            .await?
            .into_iter()
            .filter(|entry| entry.key.starts_with(round));
        require(
            marks.eq([mark(winner)]),
            "a commit that loses a race changes nothing",
        )?;
        Ok(winner)
    }

    async fn lists_in_order(&self) -> Result<(), Failure> {
        let sorted = ["10", "9", "B", "a", "a b", "ab", "z", "é", "\u{ffee}", "🔑"]
            .map(|key| self.entry(key, 1));
        self.fill(&sorted.iter().rev().cloned().collect::<Vec<_>>())
            .await?;
        require(
            self.all().await? == sorted,
            "a list holds one kind, in the order of the keys' bytes",
        )?;
        let page = self.store.list(&self.kind, "B", 3).await?;
        require(
            page == sorted[3..6],
            "a list starts after the given key and stops at the limit",
        )
    }

    async fn sweeps(&self, neighbour: &Self) -> Result<(), Failure> {
        let expiring = |key, expires| Entry {
            expires,
            ..self.entry(key, 1)
        };
        let [last, never, next, first, due, past] = [
            expiring("a", Some(50)),
            expiring("b", None),
            expiring("c", Some(40)),
            expiring("d", Some(21)),
            expiring("e", Some(20)),
            expiring("f", Some(10)),
        ];
        let bystander = Entry {
            kind: neighbour.kind.clone(),
            ..past.clone()
        };
        self.fill(&[
            last.clone(),
            never.clone(),
            next.clone(),
            first.clone(),
            due,
            past.clone(),
        ])
        .await?;
        self.fill(slice::from_ref(&bystander)).await?;
        require(
            self.holds(&past).await?,
            "an expired entry stays until it is swept",
        )?;

        let swept = self.store.sweep(&self.kind, 20, None).await?;
        let left = [last, never, next, first];
        require(
            swept == 2 && self.all().await? == left,
            "a sweep deletes and counts what has expired",
        )?;
        let swept = self.store.sweep(&self.kind, 20, Some(2)).await?;
        require(
            swept == 1 && self.all().await? == left[..3],
            "a sweep keeps what expires last",
        )?;
        require(
            neighbour.holds(&bystander).await?,
            "a sweep leaves other kinds alone",
        )
    }

    fn entry(&self, key: &str, version: i64) -> Entry {
        let (kind, key) = (self.kind.clone(), key.to_owned());
        Entry {
            kind,
            key,
            version,
            expires: None,
            value: version.to_string(),
        }
    }

    async fn fill(&self, entries: &[Entry]) -> Result<(), Failure> {
        let inserts: Vec<Change> = entries.iter().cloned().map(Change::Insert).collect();
        require(
            self.store.commit(&inserts).await?,
            "an insert succeeds if the key is free",
        )
    }

    async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        self.store.get(&self.kind, key).await
    }

    async fn holds(&self, entry: &Entry) -> Result<bool, StoreError> {
        let mark = (&*self.kind, &*entry.key, entry.version);
        let (stale, missing) = ((mark.0, mark.1, !mark.2), (mark.0, "never made", mark.2));
        Ok(self.get(&entry.key).await?.as_ref() == Some(entry)
            && self.store.unchanged(&[mark, mark]).await?
            && !self.store.unchanged(&[mark, stale]).await?
            && !self.store.unchanged(&[missing, mark]).await?)
    }

    async fn all(&self) -> Result<Vec<Entry>, StoreError> {
        self.store.list(&self.kind, "", 1000).await
    }
}

fn replace(version: i64, entry: &Entry) -> Change {
    Change::Replace {
        version,
        entry: entry.clone(),
    }
}

fn delete(entry: &Entry) -> Change {
    Change::Delete {
        kind: entry.kind.clone(),
        key: entry.key.clone(),
        version: entry.version,
    }
}

fn require(holds: bool, rule: &'static str) -> Result<(), Failure> {
    if holds {
        Ok(())
    } else {
        Err(Failure::Broken(rule))
    }
}
