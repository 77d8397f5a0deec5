//! A key, a verifier and three tabs between them, and everything that can happen next.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use pq_sig::{Epoch, Params, Position};
use stateright::{Model, Property};

use crate::real::{Answer, Hint, Id, Leaf, Mode, Power, Real, Saved};

const TABS: usize = 3;

/// What may go wrong, besides losses, late tabs, and missing, replayed and forged hints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    PowerCuts,
    Eviction,
    /// A new run of the software key, under `disk`.
    Restart,
    LazyVerifier,
    RestoredDatabase,
    /// A rollback at a moment when the verifier has committed the key's newest signature.
    SeenRollback,
    Rollback,
    Clone,
    /// Any mix of modes, from a record of any mode or of none. A store is put back or copied into
    /// any mode, but not from `none` into `none`. Under `memory` it is put back without a start.
    Modes,
    /// As well as that, from `none` into `none`.
    BrokenPromise,
}

pub struct Scenario {
    real: Mutex<Real>,
    troubles: Vec<Trouble>,
    touches: u8,
    faults: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    /// The key's state, and a clone's if there is one.
    pub keys: Vec<Option<Saved>>,
    pub record: Id,
    tabs: Vec<Tab>,
    key_copy: Option<Option<Saved>>,
    database_copy: Option<Id>,
    /// What is left of the bounds.
    touches: u8,
    faults: u8,
    /// The number of the next epoch.
    pub entropy: u8,
    signed: BTreeSet<Leaf>,
    pub signed_twice: BTreeSet<Leaf>,
    /// The epochs that the verifier has left.
    left: BTreeSet<Epoch>,
    pub moved_back: bool,
    /// Whether the verifier has been warned of a clone.
    pub warned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Tab {
    /// Holds a record's hint, which it or a listener can put to the key again and again.
    Hinted(Id),
    Signed(Id),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Open,
    /// The user gives up, or the verifier crashes before it commits.
    Close {
        tab: usize,
    },
    /// The answer goes into tab `to`, or is lost.
    Touch {
        key: usize,
        hint: Hint,
        power: Power,
        to: Option<usize>,
    },
    Submit {
        tab: usize,
        lazily: bool,
    },
    Evict,
    Restart(Mode),
    CopyKey,
    RollBack(Mode),
    /// The running key goes back, with its memory.
    Resume,
    Clone(Mode),
    CopyDatabase,
    RestoreDatabase,
}

impl Scenario {
    /// At most `touches` requests to a key, and `faults` evictions, restarts, rollbacks and restores.
    pub fn new(params: [u8; 6], troubles: &[Trouble], touches: u8, faults: u8) -> Self {
        let real = Mutex::new(Real::new(Params::from_bytes(params).unwrap()));
        Self {
            real,
            troubles: troubles.to_vec(),
            touches,
            faults,
        }
    }

    pub fn real(&self) -> MutexGuard<'_, Real> {
        self.real.lock().unwrap()
    }

    pub fn allows(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }

    /// Whether neither side ever loses or goes back on what it has stored.
    pub fn is_never_restored(&self) -> bool {
        let harmless = [Trouble::PowerCuts, Trouble::Restart, Trouble::LazyVerifier];
        self.troubles
            .iter()
            .all(|trouble| harmless.contains(trouble))
    }

    fn touches(&self, world: &World, events: &mut Vec<Event>) {
        let free = (world.tabs.len() < TABS).then_some(world.tabs.len());
        let mut requests = vec![(Hint::None, free), (Hint::Of(world.record), free)];
        for (tab, content) in world.tabs.iter().enumerate() {
            if let Tab::Hinted(record) = content {
                requests.push((Hint::Of(*record), Some(tab)));
            }
        }
        for (key, (hint, to)) in
            (0..world.keys.len()).flat_map(|key| requests.iter().map(move |r| (key, *r)))
        {
            events.extend([to, None].map(|to| Event::Touch {
                key,
                hint,
                power: Power::On,
                to,
            }));
            if self.allows(Trouble::PowerCuts) {
                let cuts = [
                    Power::CutBeforeWrite,
                    Power::CutAfterWrite,
                    Power::WriteDropped,
                ];
                events.extend(cuts.map(|power| Event::Touch {
                    key,
                    hint,
                    power,
                    to,
                }));
            }
        }
    }

    fn starts(&self, world: &World, events: &mut Vec<Event>) {
        let copy = world.key_copy.flatten();
        for mode in [Mode::None, Mode::Disk, Mode::Memory] {
            let may_start = |saved: Saved| {
                (saved.mode, mode) != (Mode::None, Mode::None)
                    || self.allows(Trouble::BrokenPromise)
            };
            events.push(Event::Restart(mode));
            events.extend(copy.is_some_and(may_start).then_some(Event::RollBack(mode)));
            let may_clone = world.keys.len() == 1 && world.keys[0].is_some_and(may_start);
            events.extend(may_clone.then_some(Event::Clone(mode)));
        }
        events.extend(
            copy.is_some_and(|copy| copy.mode == Mode::Memory)
                .then_some(Event::Resume),
        );
    }

    fn faults(&self, world: &World, events: &mut Vec<Event>) {
        let is_seen =
            world.keys[0].map(|state| state.position()) == Some(self.real().position(world.record));
        let may_copy = [Trouble::SeenRollback, Trouble::Rollback, Trouble::Modes]
            .iter()
            .any(|t| self.allows(*t));
        let may_roll_back = self.allows(Trouble::Rollback) || is_seen;
        if self.allows(Trouble::Modes) {
            self.starts(world, events);
        }
        let possible = [
            (
                Event::Evict,
                self.allows(Trouble::Eviction) && world.keys[0].is_some(),
            ),
            (
                Event::Restart(Mode::Disk),
                self.allows(Trouble::Restart) && world.keys[0].is_some_and(|key| !key.is_stale()),
            ),
            (Event::CopyKey, may_copy && world.key_copy.is_none()),
            (
                Event::RollBack(Mode::Board),
                may_roll_back
                    && !self.allows(Trouble::Modes)
                    && world.key_copy.is_some_and(|copy| copy != world.keys[0]),
            ),
            (
                Event::Clone(Mode::Board),
                self.allows(Trouble::Clone) && world.keys.len() == 1,
            ),
            (
                Event::CopyDatabase,
                self.allows(Trouble::RestoredDatabase) && world.database_copy.is_none(),
            ),
            (
                Event::RestoreDatabase,
                world.database_copy.is_some_and(|copy| copy != world.record),
            ),
        ];
        events.extend(
            possible
                .into_iter()
                .filter_map(|(event, is_possible)| is_possible.then_some(event)),
        );
    }
}

impl Model for Scenario {
    type State = World;
    type Action = Event;

    fn init_states(&self) -> Vec<World> {
        let first = self.real().first_state;
        let mut keys = vec![first];
        if self.allows(Trouble::Modes) {
            keys.extend([Mode::None, Mode::Disk, Mode::Memory].map(|mode| first.made_in(mode)));
        }
        let world = |key| World {
            keys: vec![Some(key)],
            record: 0,
            tabs: Vec::new(),
            key_copy: None,
            database_copy: None,
            touches: self.touches,
            faults: self.faults,
            entropy: 2,
            signed: BTreeSet::new(),
            signed_twice: BTreeSet::new(),
            left: BTreeSet::new(),
            moved_back: false,
            warned: false,
        };
        keys.into_iter().map(world).collect()
    }

    fn actions(&self, world: &World, events: &mut Vec<Event>) {
        if world.touches > 0 {
            self.touches(world, events);
            if world.tabs.len() < TABS && !world.tabs.contains(&Tab::Hinted(world.record)) {
                events.push(Event::Open);
            }
        }
        if world.faults > 0 {
            self.faults(world, events);
        }
        for (tab, content) in world.tabs.iter().enumerate() {
            events.push(Event::Close { tab });
            if let Tab::Signed(_) = content {
                let lazily = self.allows(Trouble::LazyVerifier);
                events.extend([false, lazily].map(|lazily| Event::Submit { tab, lazily }));
            }
        }
        events.dedup();
    }

    fn next_state(&self, world: &World, event: Event) -> Option<World> {
        let (mut next, mut real) = (world.clone(), self.real());
        match event {
            Event::Open => next.tabs.push(Tab::Hinted(world.record)),
            Event::Close { tab } => drop(next.tabs.remove(tab)),
            Event::Touch {
                key,
                hint,
                power,
                to,
            } => {
                next.touch(
                    key,
                    real.sign(world.keys[key], hint, power, world.entropy),
                    to,
                );
            }
            Event::Submit { tab, lazily } => {
                let Tab::Signed(signature) = next.tabs.remove(tab) else {
                    unreachable!()
                };
                let accepted = real.verify(world.record, signature)?;
                next.warned |= accepted.warns && self.is_never_restored();
                if !(lazily && accepted.commit_optional) {
                    next.record = accepted.record;
                    next.note_move(real.position(world.record), real.position(accepted.record));
                }
            }
            Event::Evict => next.keys[0] = None,
            Event::CopyKey => next.key_copy = Some(world.keys[0]),
            Event::Restart(mode) => next.keys[0] = started(world.keys[0], mode),
            Event::RollBack(mode) => next.keys[0] = started(next.key_copy.take()?, mode),
            Event::Resume => next.keys[0] = next.key_copy.take()?,
            Event::Clone(mode) => next.keys.push(started(world.keys[0], mode)),
            Event::CopyDatabase => next.database_copy = Some(world.record),
            Event::RestoreDatabase => {
                next.record = next.database_copy.take()?;
                next.left.clear();
            }
        }
        next.faults -= u8::from(matches!(
            event,
            Event::Evict
                | Event::Restart(_)
                | Event::RollBack(_)
                | Event::Resume
                | Event::Clone(_)
                | Event::RestoreDatabase
        ));
        if next.touches == 0 {
            next.tabs.retain(|tab| matches!(tab, Tab::Signed(_)));
        }
        next.tabs.sort();
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        crate::guarantees::of(self)
    }
}

impl World {
    fn touch(&mut self, key: usize, answer: Answer, to: Option<usize>) {
        self.touches -= 1;
        self.entropy += u8::from(epoch(answer.state) != epoch(self.keys[key]));
        self.keys[key] = answer.state;
        self.signed_twice
            .extend(answer.leaf.filter(|leaf| !self.signed.insert(*leaf)));
        if let (Some(signature), Some(tab)) = (answer.signature, to) {
            self.tabs
                .splice(tab..self.tabs.len().min(tab + 1), [Tab::Signed(signature)]);
        }
    }

    fn note_move(&mut self, from: Position, to: Position) {
        if from.epoch == to.epoch {
            self.moved_back |= to.shallow < from.shallow || to.deep < from.deep;
        } else {
            self.moved_back |= self.left.contains(&to.epoch);
            self.left.insert(from.epoch);
        }
    }

    /// Every hint that can reach the key.
    pub fn hints(&self) -> impl Iterator<Item = Id> {
        let in_tabs = self.tabs.iter().filter_map(|tab| match tab {
            Tab::Hinted(record) => Some(*record),
            Tab::Signed(_) => None,
        });
        in_tabs.chain([self.record])
    }
}

fn started(key: Option<Saved>, mode: Mode) -> Option<Saved> {
    key.map(|saved| saved.started(mode))
}

pub fn epoch(state: Option<Saved>) -> Option<Epoch> {
    state.map(|state| state.position().epoch)
}
