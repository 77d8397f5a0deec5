//! Section 9 of the protocol, and the other promises of sections 6 and 7, as properties of a world.

use pq_sig::{Position, Tier};
use stateright::Property;

use crate::real::{Hint, Id, Mode, Power, Real, Saved};
use crate::world::{Scenario, Trouble, World, epoch};

pub const LIMIT_6: &str = "6: a leaf signs twice while it is still trusted";

/// The properties that hold in `scenario`, and the examples that show its bounds to be wide enough.
pub fn of(scenario: &Scenario) -> Vec<Property<Scenario>> {
    let allows = |troubles: &[Trouble]| troubles.iter().any(|trouble| scenario.allows(*trouble));
    let has_backup = scenario.real().params.has_backup();
    let is_version_1 = !scenario.real().params.has_hash_backup();
    // Copies do harm only where something vouched that there would be none.
    let is_unseen = allows(&[Trouble::Rollback, Trouble::Clone, Trouble::BrokenPromise]);
    let is_copied = is_unseen || allows(&[Trouble::SeenRollback]);
    let forgets = allows(&[Trouble::LazyVerifier, Trouble::RestoredDatabase]);
    let keeps_state = !is_copied && !allows(&[Trouble::Eviction]);
    let (always, sometimes) = (
        Property::<Scenario>::always,
        Property::<Scenario>::sometimes,
    );
    [
        (
            !is_copied,
            always("1: no leaf signs twice", |_, world| {
                world.signed_twice.is_empty()
            }),
        ),
        (
            true,
            always("2: the verifier holds only the key's keys", |s, _| {
                !s.real().trusted_a_false_key
            }),
        ),
        (
            true,
            always("2: the verifier never moves back", |_, world| {
                !world.moved_back
            }),
        ),
        (
            has_backup,
            always(
                "3: one ceremony recovers, and the next is shallow",
                recovers,
            ),
        ),
        (
            !has_backup && keeps_state,
            always("4: S + D - 1 losses are tolerated", tolerates_losses),
        ),
        (
            !has_backup && keeps_state,
            sometimes("4: one more locks out", is_just_locked_out),
        ),
        (
            is_copied && !is_unseen && !forgets,
            always("5: a reused leaf is not trusted", |s, w| {
                !trusts_a_reused_leaf(s, w)
            }),
        ),
        (
            is_copied,
            sometimes("5: a leaf signs twice", |_, world| {
                !world.signed_twice.is_empty()
            }),
        ),
        (is_unseen, sometimes(LIMIT_6, trusts_a_reused_leaf)),
        (
            true,
            always(
                "7: a hint costs a leaf, or one epoch however often it comes",
                hints_are_cheap,
            ),
        ),
        (
            scenario.is_never_restored(),
            always("9: no false warning of a clone", |_, world| !world.warned),
        ),
        (
            has_backup && is_version_1,
            always("10: without leaves, s rises all the same", always_advances),
        ),
        (
            true,
            always("a forged hint counts as none", ignores_forged_hints),
        ),
        (
            true,
            always(
                "a hint-less signature verifies within the window",
                needs_no_hint,
            ),
        ),
        (
            true,
            always(
                "a key that finds the verifier ahead leaves its epoch for good",
                gives_up_when_behind,
            ),
        ),
    ]
    .into_iter()
    .filter_map(|(applies, property)| applies.then_some(property))
    .collect()
}

/// One honest ceremony: the key's next state, the next record and the tier, if it verifies.
fn ceremony(
    real: &mut Real,
    world: &World,
    key: Option<Saved>,
    record: Id,
    hint: Hint,
) -> Option<(Option<Saved>, Id, Tier)> {
    let answer = real.sign(key, hint, Power::On, world.entropy);
    let accepted = real.verify(record, answer.signature?)?;
    Some((answer.state, accepted.record, accepted.tier))
}

/// The shallow and deep leaves by which the key is ahead of `record`, in the same epoch.
fn lead(real: &Real, key: Option<Saved>, record: Id) -> Option<(i64, i64)> {
    distance(real.position(record), key?.position())
}

fn distance(from: Position, to: Position) -> Option<(i64, i64)> {
    let minus = |a: u32, b: u32| i64::from(a) - i64::from(b);
    (from.epoch == to.epoch).then(|| (minus(to.shallow, from.shallow), minus(to.deep, from.deep)))
}

fn recovers(scenario: &Scenario, world: &World) -> bool {
    let real = &mut scenario.real();
    let is_version_1 = !real.params.has_hash_backup();
    world.keys.iter().all(|&key| {
        let (record, world) = (world.record, &mut world.clone());
        let mut next = |last: Option<(Option<Saved>, Id, Tier)>| {
            world.entropy += 1;
            last.and_then(|(key, record, _)| ceremony(real, world, key, record, Hint::Of(record)))
        };
        let mut last = next(Some((key, record, Tier::Backup)));
        // Where no leaf may sign, the next verifies on the backup tier.
        let stays = |key: Saved| key.mode == Mode::Memory || is_version_1 && key.is_stale();
        if last.is_some_and(|(key, ..)| key.is_some_and(stays)) {
            return matches!(next(last), Some((_, _, Tier::Backup)));
        }
        // A stale key that has only repeated its change of epoch must still renew.
        if last.is_some_and(|(key, ..)| key.is_some_and(Saved::is_stale)) {
            last = next(last);
        }
        matches!(next(last), Some((_, _, Tier::Shallow)))
    })
}

/// How many more signatures may be lost, and whether an honest ceremony verifies.
fn margin(scenario: &Scenario, world: &World) -> (i64, bool) {
    let real = &mut scenario.real();
    let (shallow, deep) = lead(real, world.keys[0], world.record).unwrap();
    let tolerated = real.params.shallow_leaves() + real.params.deep_leaves() - 1;
    let verifies = ceremony(
        real,
        world,
        world.keys[0],
        world.record,
        Hint::Of(world.record),
    )
    .is_some();
    (i64::from(tolerated) - shallow - deep, verifies)
}

fn tolerates_losses(scenario: &Scenario, world: &World) -> bool {
    !matches!(margin(scenario, world), (0.., false))
}

fn is_just_locked_out(scenario: &Scenario, world: &World) -> bool {
    margin(scenario, world) == (-1, false)
}

fn trusts_a_reused_leaf(scenario: &Scenario, world: &World) -> bool {
    let Position {
        epoch,
        shallow,
        deep,
    } = scenario.real().position(world.record);
    let next = |tier| if tier == Tier::Deep { deep } else { shallow };
    world
        .signed_twice
        .iter()
        .any(|&(its, tier, index)| its == epoch && index >= next(tier))
}

fn hints_are_cheap(scenario: &Scenario, world: &World) -> bool {
    let (real, key) = (&mut scenario.real(), world.keys[0]);
    world.hints().map(Hint::Of).all(|hint| {
        let once = real.sign(key, hint, Power::On, world.entropy).state;
        let twice = real.sign(once, hint, Power::On, world.entropy + 1).state;
        let spent = key
            .zip(once)
            .and_then(|(a, b)| distance(a.position(), b.position()));
        // Version 2 renews its epoch once the windows are used up, which the first time may do.
        let may_renew = real.params.has_hash_backup() && epoch(once) == epoch(key);
        matches!(spent, None | Some((0, 0) | (1, 0) | (0, 1)))
            && (may_renew || epoch(twice) == epoch(once))
    })
}

fn always_advances(scenario: &Scenario, world: &World) -> bool {
    let (real, key) = (&mut scenario.real(), world.keys[0]);
    let Some(before) = key.filter(|key| key.is_stale() && key.names_a_run()) else {
        return true;
    };
    let is_in_step = matches!(lead(real, key, world.record), Some((0.., 0..)));
    [Hint::None, Hint::Of(world.record)]
        .into_iter()
        .all(|hint| {
            let after = real
                .sign(key, hint, Power::On, world.entropy)
                .state
                .unwrap();
            let moved = distance(before.position(), after.position());
            moved == Some((1, 0)) || moved.is_none() && !is_in_step
        })
}

fn ignores_forged_hints(scenario: &Scenario, world: &World) -> bool {
    let mut real = scenario.real();
    let [forged, none] = [Hint::Forged(world.record), Hint::None]
        .map(|hint| real.sign(world.keys[0], hint, Power::On, world.entropy));
    forged == none
}

fn needs_no_hint(scenario: &Scenario, world: &World) -> bool {
    let (real, key) = (&mut scenario.real(), world.keys[0]);
    let window = 0..i64::from(real.params.shallow_leaves());
    let is_within =
        matches!(lead(real, key, world.record), Some((shallow, 0..)) if window.contains(&shallow));
    let is_frozen = key.is_some_and(|state| state.state.is_frozen());
    !is_within || is_frozen || ceremony(real, world, key, world.record, Hint::None).is_some()
}

fn gives_up_when_behind(scenario: &Scenario, world: &World) -> bool {
    let (real, key) = (&mut scenario.real(), world.keys[0]);
    if !matches!(lead(real, key, world.record), Some((..0, _) | (_, ..0))) {
        return true;
    }
    let told = real.sign(key, Hint::Of(world.record), Power::On, world.entropy);
    let later = real.sign(told.state, Hint::None, Power::On, world.entropy + 1);
    [told.leaf, later.leaf]
        .into_iter()
        .flatten()
        .all(|leaf| Some(leaf.0) != epoch(key))
}
