//! The store on a disk that loses, reorders, tears and fails writes.
//!
//! The real files play the page cache. Beside them, a model keeps what each sector would hold
//! after a power cut: its last synced contents, or any contents written since.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const SECTOR_LEN: usize = 512;
const COMMIT_STEPS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    /// The process dies before the step. The cache survives, and is still unsynced.
    Killed,
    /// A write stops part of the way. A sync fails and, as on Linux, the cache forgets that its
    /// pages are dirty, so that a later sync succeeds without writing them.
    Failed(io::ErrorKind),
}

const MISHAPS: [Mishap; 3] = [
    Mishap::Killed,
    Mishap::Failed(io::ErrorKind::StorageFull),
    Mishap::Failed(io::ErrorKind::Other),
];

struct Sector {
    /// Everything that the platter may hold. The last is what the cache holds.
    candidates: Vec<Vec<u8>>,
    dirty: bool,
}

struct Model {
    rng: StdRng,
    /// By inode and offset.
    sectors: BTreeMap<(u64, u64), Sector>,
    /// What goes wrong, and after how many more steps.
    plan: Option<(usize, Mishap)>,
}

#[derive(Clone)]
struct FaultyDisk(Arc<Mutex<Model>>);

impl Model {
    fn step(&mut self) -> Option<Mishap> {
        let (steps, mishap) = self.plan.take()?;
        self.plan = steps.checked_sub(1).map(|left| (left, mishap));
        (steps == 0).then_some(mishap)
    }
}

impl Disk for FaultyDisk {
    fn write(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        use std::os::unix::fs::FileExt;
        let mut model = self.0.lock().unwrap();
        let sectors = bytes.len().div_ceil(SECTOR_LEN);
        let (written, result) = match model.step() {
            None => (sectors, Ok(())),
            Some(Mishap::Killed) => (0, Err(io::ErrorKind::Interrupted.into())),
            Some(Mishap::Failed(kind)) => (model.rng.random_range(0..sectors), Err(kind.into())),
        };
        let inode = file.metadata()?.ino();
        for (new, at) in bytes
            .chunks(SECTOR_LEN)
            .zip((offset..).step_by(SECTOR_LEN))
            .take(written)
        {
            let sector = model.sectors.entry((inode, at)).or_insert_with(|| {
                let mut old = vec![0; new.len()];
                file.read_at(&mut old, at).unwrap();
                Sector {
                    candidates: vec![old],
                    dirty: false,
                }
            });
            sector.candidates.push(new.to_vec());
            sector.dirty = true;
            file.write_all_at(new, at)?;
        }
        result
    }

    fn sync(&mut self, file: &File) -> io::Result<()> {
        let mut model = self.0.lock().unwrap();
        let result = match model.step() {
            None => Ok(()),
            Some(Mishap::Killed) => return Err(io::ErrorKind::Interrupted.into()),
            Some(Mishap::Failed(kind)) => Err(kind.into()),
        };
        let inode = file.metadata()?.ino();
        for (_, sector) in model.sectors.range_mut((inode, 0)..(inode + 1, 0)) {
            if std::mem::take(&mut sector.dirty) && result.is_ok() {
                sector.candidates.drain(..sector.candidates.len() - 1);
            }
        }
        result
    }
}

impl FaultyDisk {
    fn new(seed: u64) -> Self {
        let rng = StdRng::seed_from_u64(seed);
        Self(Arc::new(Mutex::new(Model {
            rng,
            sectors: BTreeMap::new(),
            plan: None,
        })))
    }

    fn plan(&self, plan: Option<(usize, Mishap)>) -> Box<dyn Disk> {
        self.0.lock().unwrap().plan = plan;
        Box::new(self.clone())
    }

    /// Replaces the cache with one of the states that the platter may be in.
    fn cut_power(&self, store: &Store) {
        let Model { rng, sectors, .. } = &mut *self.0.lock().unwrap();
        // Picking only at random would almost never lose, or keep, a whole write.
        let newest = *[0.0, 0.5, 1.0].choose(rng).unwrap();
        for entry in fs::read_dir(&store.folder).unwrap().map(Result::unwrap) {
            let file = File::options().write(true).open(entry.path()).unwrap();
            let inode = file.metadata().unwrap().ino();
            for (&(_, at), sector) in sectors.range((inode, 0)..(inode + 1, 0)) {
                let (last, older) = sector.candidates.split_last().unwrap();
                let kept = if rng.random_bool(newest) {
                    None
                } else {
                    older.choose(rng)
                };
                RealDisk.write(&file, at, kept.unwrap_or(last)).unwrap();
            }
        }
        sectors.clear();
    }
}

/// One life of the key: it starts, commits a higher mark, and releases it if all went well.
fn live(store: &Store, disk: Box<dyn Disk>, released: &mut u8) -> Result<(), Error> {
    let mut open = store.open(disk)?;
    let mark = open.flash[0];
    assert!(
        mark >= *released,
        "mark {mark} after {released} was released"
    );
    assert_eq!(
        *open.flash,
        vec![mark; open.flash.len()],
        "a mixture of commits"
    );
    open.flash.fill(mark + 1);
    open.commit()?;
    *released = mark + 1;
    Ok(())
}

#[test]
fn each_failed_step_is_reported_and_survived() {
    // Opening repeats the steps of a commit, so a life has twice as many.
    for (step, mishap) in (0..2 * COMMIT_STEPS).flat_map(|step| MISHAPS.map(|m| (step, m))) {
        let machine = Machine::new();
        let store = machine.filled("key", 0);
        let (disk, mut released) = (FaultyDisk::new(step as u64), 0);
        for cut in [false, true, true, true] {
            let failure = live(&store, disk.plan(Some((step, mishap))), &mut released);
            let Err(Error::Io { source, .. }) = failure else {
                panic!("step {step} did not fail")
            };
            assert!(!matches!(mishap, Mishap::Failed(kind) if kind != source.kind()));
            if cut {
                disk.cut_power(&store);
            }
            live(&store, disk.plan(None), &mut released).unwrap();
        }
    }
}

#[test]
fn no_run_of_mishaps_loses_a_released_commit() {
    for seed in 0..10 {
        let machine = Machine::new();
        let store = machine.filled("key", 0);
        let (disk, mut released) = (FaultyDisk::new(seed), 0);
        let mut rng = StdRng::seed_from_u64(seed);
        for _ in 0..200 {
            let plan = (
                rng.random_range(0..=2 * COMMIT_STEPS),
                *MISHAPS.choose(&mut rng).unwrap(),
            );
            let result = live(&store, disk.plan(Some(plan)), &mut released);
            assert!(
                matches!(result, Ok(()) | Err(Error::Io { .. })),
                "seed {seed}: {result:?}"
            );
            if rng.random_bool(0.5) {
                disk.cut_power(&store);
            }
        }
        assert!(released > 0, "seed {seed} never got as far as a release");
    }
}

#[test]
fn a_small_change_writes_only_its_pages_and_survives_each_mishap() {
    // Each copy takes two writes here: its header, and the last page.
    for (step, mishap) in (0..=COMMIT_STEPS + 2).flat_map(|step| MISHAPS.map(|m| (step, m))) {
        let machine = Machine::new();
        let (store, disk) = (machine.filled("key", 0), FaultyDisk::new(step as u64));
        let mut running = store.open(disk.plan(None)).unwrap();
        disk.0.lock().unwrap().sectors.clear();
        disk.plan(Some((step, mishap)));
        *running.flash.last_mut().unwrap() = 1;
        let released = running.commit().is_ok();
        assert_eq!(released, step == COMMIT_STEPS + 2);
        let written = disk.0.lock().unwrap().sectors.len() * SECTOR_LEN;
        assert!(written <= 5 * PAGE_LEN, "{written} bytes");
        drop(running);

        disk.cut_power(&store);
        let after = open(&store).unwrap();
        assert!(*after.flash.last().unwrap() >= released.into());
    }
}

#[test]
fn a_file_overwritten_while_the_key_runs_is_whole_after_its_next_commit() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    let mut running = open(&store).unwrap();
    put(&store, &bytes(&machine.filled("other", 2)));
    running.commit().unwrap();
    drop(running);
    assert!(open(&store).unwrap().flash.iter().all(|&byte| byte == 1));
}

#[test]
fn a_crash_while_a_store_is_created_costs_nothing() {
    for (step, mishap) in (0..COMMIT_STEPS).flat_map(|step| MISHAPS.map(|m| (step, m))) {
        let machine = Machine::new();
        let (store, disk) = (machine.store("key"), FaultyDisk::new(step as u64));
        assert!(store.open(disk.plan(Some((step, mishap)))).is_err());
        disk.cut_power(&store);
        assert_eq!(state(&store), ERASED, "step {step}");
    }
}
