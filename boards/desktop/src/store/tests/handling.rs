//! Whatever a user does with a store's file, no leaf signs twice, as long as the anchors are left
//! alone.
//!
//! The flash holds one position: an epoch and the next leaf. As in the real key, a store that
//! counts as a copy starts a new epoch.

use std::collections::HashSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::crashes::{COMMIT_STEPS, FaultyDisk, MISHAPS};
use super::*;

const SEEDS: u64 = 30;
const STEPS: usize = 150;
/// The files that do harm are the recent ones.
const VERSIONS_KEPT: usize = 4;

type Position = (u64, u64);

struct World {
    rng: StdRng,
    folders: [Store; 3],
    /// Every position that has signed.
    ledger: HashSet<Position>,
    /// The last few contents of any folder's file, and every move token.
    versions: Vec<Vec<u8>>,
    tokens: Vec<Ticket>,
    story: Vec<String>,
    arrivals: usize,
}

impl World {
    fn step(&mut self) {
        let [at, other] = [(); 2].map(|()| self.rng.random_range(0..3));
        let (store, to) = (self.folders[at].clone(), self.folders[other].clone());
        match self.rng.random_range(0..20) {
            0..6 => self.sign(at),
            6 => {
                self.tell(format!("start and stop {at}"));
                self.on_faulty_disk(at, |_| Ok(()));
            }
            7..10 if store.exists() => {
                self.tell(format!("cp {at} {other}"));
                put(&to, &bytes(&store));
            }
            10..14 => {
                let version = self.rng.random_range(0..self.versions.len());
                self.tell(format!("restore version {version} over {at}"));
                put(&store, &self.versions[version]);
            }
            14 if store.exists() && to.exists() => {
                self.tell(format!("mv {at} {other}"));
                fs::rename(file(&store), file(&to)).unwrap();
            }
            15 if at != other => {
                self.tell(format!("empty {other}, and move {at} there"));
                fs::remove_file(file(&to)).ok();
                let moved = store.move_to(&to.folder);
                self.arrivals += usize::from(moved.is_ok());
            }
            16..19 if at != other && store.exists() => {
                self.tell(format!("empty {other}, retire {at}, cp {at} {other}"));
                fs::remove_file(file(&to)).ok();
                self.tokens.push(to.expect_move().unwrap());
                let recent = &self.tokens[self.tokens.len().saturating_sub(2)..];
                let token = match self.rng.random_bool(0.8) {
                    true => recent[recent.len() - 1],
                    false => recent[0],
                };
                let before = bytes(&store);
                let retired = self.on_faulty_disk(at, |open| open.current()?.retire(token.0));
                put(&to, &bytes(&store));
                if self
                    .rng
                    .random_bool(if retired.is_some() { 0.1 } else { 0.8 })
                {
                    self.tell(format!("put the file of {at} back"));
                    put(&store, &before);
                }
                if self.rng.random_bool(0.5) {
                    [at, other].into_iter().for_each(|at| self.sign(at));
                }
            }
            _ => {
                self.tell(format!("abandon {at}"));
                store.abandon_move().ok();
            }
        }
        for store in self.folders.iter().filter(|store| store.exists()) {
            let version = bytes(store);
            if store.folder == to.folder || store.folder == self.folders[at].folder {
                self.versions.retain(|kept| *kept != version);
                self.versions.push(version);
            }
        }
        let surplus = self.versions.len().saturating_sub(VERSIONS_KEPT);
        self.versions.drain(..surplus);
    }

    fn sign(&mut self, at: usize) {
        let fresh = (self.rng.random(), 0);
        let signed = self.on_faulty_disk(at, |mut open| {
            let number = |at| u64::from_be_bytes(format::field(&open.flash, at..at + 8));
            let (epoch, leaf) = match open.copied {
                Some(_) => fresh,
                None => (number(0), number(8)),
            };
            open.flash[..8].copy_from_slice(&epoch.to_be_bytes());
            open.flash[8..16].copy_from_slice(&(leaf + 1).to_be_bytes());
            open.commit().map(|()| (epoch, leaf))
        });
        self.tell(format!("sign with {at}: {signed:x?}"));
        if let Some(position) = signed {
            assert!(
                self.ledger.insert(position),
                "a leaf signed twice:\n{}",
                self.story.join("\n")
            );
        }
    }

    /// Opens a store that exists and uses it, with a crash somewhere on the way now and then.
    fn on_faulty_disk<T>(
        &mut self,
        at: usize,
        work: impl FnOnce(OpenStore) -> Result<T, Error>,
    ) -> Option<T> {
        let store = Some(self.folders[at].clone()).filter(Store::exists)?;
        let step = self.rng.random_range(0..2 * COMMIT_STEPS + 2);
        let mishap = *MISHAPS.choose(&mut self.rng).unwrap();
        let plan = self.rng.random_bool(0.3).then_some((step, mishap));
        let disk = FaultyDisk::new(self.rng.random());
        let result = store.open(disk.plan(plan)).and_then(work);
        if let Err(Error::Io { .. }) = result {
            self.tell(format!("  it crashed: {plan:?}"));
            if self.rng.random_bool(0.5) {
                disk.cut_power(&store);
            }
        }
        result.ok()
    }

    fn tell(&mut self, line: String) {
        self.story.push(line);
    }
}

#[test]
fn no_handling_of_files_makes_a_leaf_sign_twice() {
    let (mut continued, mut arrivals) = (0, 0);
    for seed in 0..SEEDS {
        let machine = Machine::new();
        let first = machine.filled("0", 0);
        let mut world = World {
            rng: StdRng::seed_from_u64(seed),
            versions: vec![bytes(&first)],
            folders: ["0", "1", "2"].map(|name| machine.store(name).afresh()),
            ledger: HashSet::new(),
            tokens: Vec::new(),
            story: vec![format!("seed {seed}")],
            arrivals: 0,
        };
        (0..STEPS).for_each(|_| world.step());
        continued += world.ledger.iter().filter(|(_, leaf)| *leaf > 0).count();
        arrivals += world.arrivals;
    }
    // A store that took everything for a copy would pass the ledger too.
    assert!(continued > 100 && arrivals > 10, "{continued}, {arrivals}");
}
