//! Every interleaving of the real signer and verifier, at small heights and within small bounds.
//!
//! `PQSK_MODEL_TOUCHES=N` allows each scenario `N` more requests to the key.

mod guarantees;
mod real;
mod world;

use stateright::{Checker, Expectation, Model};
use world::Scenario;
use world::Trouble::{self, *};

/// `S = 1` or `2`, and `D = 2`, with and without a backup.
const NARROW: [u8; 6] = [1, 16, 0, 1, 0x44, 1];
const WIDE: [u8; 6] = [1, 16, 1, 1, 0x44, 1];
const PURE: [u8; 6] = [1, 16, 1, 1, 0x44, 0];
/// `S = 1` and `D = 2`, with the hash-based backup.
const HASH: [u8; 6] = [2, 16, 0, 1, 0x44, 2];

fn explore(params: [u8; 6], troubles: &[Trouble], touches: u8, faults: u8) {
    let touches =
        touches + std::env::var("PQSK_MODEL_TOUCHES").map_or(0, |more| more.parse().unwrap());
    let checker = Scenario::new(params, troubles, touches, faults)
        .checker()
        .spawn_bfs()
        .join();
    println!(
        "{} states: {params:?}, {touches} touches, {faults} of {troubles:?}",
        checker.unique_state_count()
    );
    for property in checker.model().properties() {
        let events = checker
            .discovery(property.name)
            .map(|path| path.into_actions());
        match (property.expectation, events) {
            (Expectation::Always, Some(events)) => {
                panic!("broken: {}, by {events:?}", property.name)
            }
            (Expectation::Sometimes, None) => panic!("never reached: {}", property.name),
            (_, Some(events)) if property.name == guarantees::LIMIT_6 => {
                println!("  {}, by {events:?}", property.name)
            }
            _ => {}
        }
    }
}

#[test]
fn losses_late_tabs_power_cuts_and_a_lazy_verifier() {
    for (params, touches) in [(NARROW, 6), (WIDE, 6), (PURE, 6)] {
        explore(params, &[PowerCuts, LazyVerifier], touches, 0);
    }
}

#[test]
fn eviction() {
    explore(NARROW, &[Eviction, PowerCuts], 4, 2);
    explore(PURE, &[Eviction], 4, 1);
}

#[test]
fn a_restored_database() {
    explore(NARROW, &[RestoredDatabase, Eviction], 4, 2);
    explore(PURE, &[RestoredDatabase], 5, 1);
}

#[test]
fn a_rollback_after_the_verifier_saw_everything() {
    explore(NARROW, &[SeenRollback, Eviction], 4, 2);
    explore(PURE, &[SeenRollback], 5, 1);
}

#[test]
fn any_rollback_or_a_clone() {
    explore(NARROW, &[Rollback, LazyVerifier], 4, 1);
    explore(WIDE, &[Clone], 4, 1);
    explore(PURE, &[Clone], 4, 1);
}

#[test]
fn the_hash_suite_among_losses_and_restarts() {
    explore(HASH, &[LazyVerifier], 5, 0);
    explore(HASH, &[Restart, PowerCuts], 4, 2);
    explore(HASH, &[Restart, Eviction, RestoredDatabase], 3, 2);
}

#[test]
fn restores_resumed_memory_and_copies_in_every_mix_of_modes() {
    explore(NARROW, &[Modes], 3, 1);
    explore(NARROW, &[Modes], 2, 3);
    explore(HASH, &[Modes], 3, 1);
    explore(HASH, &[Modes], 2, 2);
}

#[test]
fn a_restore_under_none() {
    explore(NARROW, &[Modes, BrokenPromise], 2, 1);
    explore(HASH, &[Modes, BrokenPromise], 2, 1);
}
