//! Whole ceremonies, through CTAPHID and the relying party's library, under every fault at once.
//!
//! Each seed is one world: a key, a site, and a few thousand random events. A seed gives the same
//! world every time. `docs/assurance.md` has the commands.

extern crate alloc;

mod faults;
mod ledger;
mod site;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use world::World;

/// How often each thing happened.
type Tally = BTreeMap<&'static str, u64>;

/// How often a run prints its totals, so that one that is stopped has reported.
const REPORT_EVERY: Duration = Duration::from_secs(30);

/// What a run must have reached, or it has shown nothing about it.
const EXPECTED: [&str; 21] = [
    "accepted: shallow",
    "accepted: deep",
    "accepted: backup",
    "accepted: a new epoch",
    "accepted: a renewal",
    "accepted: after a retry",
    "accepted: usernameless",
    "altered signatures",
    "bits flipped",
    "changes of mode",
    "databases restored",
    "deletions",
    "evictions",
    "key stores restored",
    "lockout checks",
    "power cuts",
    "replayed submissions",
    "resets",
    "server crashes",
    "turns of two copies",
    "whole disks rolled back",
];

/// Runs the worlds of `seeds` on every core, or as many as give `wanted` ceremonies.
fn simulate(seeds: Range<u64>, wanted: u64) -> Tally {
    let (seeds, (sender, outcomes)) = (&Mutex::new(seeds), mpsc::channel());
    let next_seed = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            let sender = sender.clone();
            // A worker stops once nobody listens.
            scope.spawn(move || {
                std::iter::from_fn(next_seed).try_for_each(|seed| {
                    sender.send((seed, panic::catch_unwind(|| World::run(seed)).ok()))
                })
            });
        }
        drop(sender);

        let (began, mut next_report, mut total) = (Instant::now(), REPORT_EVERY, Tally::new());
        let report = |total: &Tally| report(total, began.elapsed(), seeds.lock().unwrap().start);
        for (seed, tally) in outcomes {
            let Some(tally) = tally else {
                report(&total);
                panic!("one more world failed; PQSK_SEED={seed} repeats it");
            };
            for (what, count) in tally {
                *total.entry(what).or_default() += count;
            }
            if total["ceremonies"] >= wanted {
                break;
            }
            if began.elapsed() >= next_report {
                report(&total);
                next_report = began.elapsed() + REPORT_EVERY;
            }
        }
        report(&total);
        total
    })
}

fn report(total: &Tally, elapsed: Duration, next_seed: u64) {
    let (ceremonies, seconds) = (total.get("ceremonies").unwrap_or(&0), elapsed.as_secs_f64());
    let rate = *ceremonies as f64 / seconds;
    println!(
        "\n{ceremonies} ceremonies passed in {seconds:.0} s, {rate:.0} a second. \
         PQSK_SEED={next_seed} goes on from here."
    );
    for (what, count) in total {
        println!("{count:>9}  {what}");
    }
}

fn assert_reached_everything(total: &Tally) {
    for what in EXPECTED {
        assert!(total.contains_key(what), "never happened: {what}");
    }
}

fn setting(name: &str) -> Option<u64> {
    let number = env::var(name).ok()?.trim().parse();
    Some(number.unwrap_or_else(|error| panic!("{name} must be a number: {error}")))
}

#[test]
fn quick() {
    match setting("PQSK_SEED") {
        Some(seed) => println!("{:#?}", World::run(seed)),
        None => assert_reached_everything(&simulate(0..4, u64::MAX)),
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
    let first = setting("PQSK_SEED").unwrap_or(0);
    let wanted = setting("PQSK_CEREMONIES").unwrap_or(10_000_000);
    assert_reached_everything(&simulate(first..u64::MAX, wanted));
}
