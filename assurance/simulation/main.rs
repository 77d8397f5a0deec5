//! Whole ceremonies, through CTAPHID and the relying party's library, under every fault at once.
//!
//! Each seed is one world: a key, a site, and a few thousand random events. `PQSK_SEED=N` makes
//! the quick test run that world alone, with the same result every time.

extern crate alloc;

mod faults;
mod ledger;
mod site;
mod world;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use world::World;

/// How often each thing happened.
type Tally = BTreeMap<&'static str, u64>;

/// What a run must have reached, or it has shown nothing about it.
const EXPECTED: [&str; 19] = [
    "accepted: shallow",
    "accepted: deep",
    "accepted: backup",
    "accepted: a new epoch",
    "accepted: a renewal",
    "accepted: after a retry",
    "accepted: usernameless",
    "altered signatures",
    "bits flipped",
    "databases restored",
    "deletions",
    "evictions",
    "key stores restored",
    "lockout checks",
    "power cuts",
    "replayed submissions",
    "resets",
    "server crashes",
    "whole disks rolled back",
];

/// Runs worlds from seed 0 up, on every core, until `is_enough` for the next seed and the tally.
fn simulate(is_enough: impl Fn(u64, &Tally) -> bool + Sync) {
    let (next_seed, total) = (AtomicU64::new(0), Mutex::new(Tally::new()));
    let failed = Mutex::new(None);
    let work = || {
        while failed.lock().unwrap().is_none() {
            let seed = next_seed.fetch_add(1, Ordering::Relaxed);
            if is_enough(seed, &total.lock().unwrap()) {
                break;
            }
            match std::panic::catch_unwind(|| World::run(seed)) {
                Ok(tally) => {
                    let mut total = total.lock().unwrap();
                    tally
                        .into_iter()
                        .for_each(|(what, count)| *total.entry(what).or_default() += count);
                }
                Err(_) => *failed.lock().unwrap() = Some(seed),
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    if let Some(seed) = failed.into_inner().unwrap() {
        panic!("a world failed; PQSK_SEED={seed} repeats it");
    }
    let total = total.into_inner().unwrap();
    total
        .iter()
        .for_each(|(what, count)| println!("{count:>9}  {what}"));
    for what in EXPECTED {
        assert!(total.contains_key(what), "never happened: {what}");
    }
}

#[test]
fn quick() {
    match std::env::var("PQSK_SEED") {
        Ok(seed) => println!(
            "{:#?}",
            World::run(seed.parse().expect("PQSK_SEED is a number"))
        ),
        Err(_) => simulate(|seed, _| seed >= 4),
    }
}

#[test]
fn a_seed_repeats_its_world() {
    let flash = |seed| {
        let mut world = World::new(seed);
        (0..150).for_each(|_| world.step());
        world.key.flash.image()
    };
    assert!(flash(7) == flash(7));
}

#[test]
#[ignore = "takes an hour; run it with --release"]
fn long() {
    let wanted = std::env::var("PQSK_CEREMONIES").map_or(10_000_000, |count| {
        count.parse().expect("PQSK_CEREMONIES is a number")
    });
    simulate(|_, total| total.get("ceremonies") >= Some(&wanted));
}
