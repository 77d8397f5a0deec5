//! The real signer and verifier, behind small numbers. Each distinct call is made once.

use std::collections::HashMap;

use pq_sig::*;

const SEED: [u8; 32] = [1; 32];
const MESSAGE: [u8; 32] = [2; 32];
/// All earlier runs share one name, which keeps the states few.
const EARLIER_RUN: [u8; 16] = [1; 16];
const THIS_RUN: [u8; 16] = [2; 16];
const NO_RUN: [u8; 16] = [0; 16];

/// An index into the records or the signatures seen so far.
pub type Id = usize;
/// An epoch, a tier and an index.
pub type Leaf = (Epoch, Tier, u32);

/// What a key has in its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Saved {
    pub state: State,
    lineage: Lineage,
    /// How the key that holds it was started.
    pub mode: Mode,
}

/// A board, or one of the software key's values of `--snapshots`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    #[default]
    Board,
    None,
    Disk,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hint {
    None,
    /// What the verifier sends when it holds this record.
    Of(Id),
    /// That, with another counter under the same hint proof.
    Forged(Id),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Power {
    On,
    CutBeforeWrite,
    CutAfterWrite,
    /// The write reports success, and does nothing.
    WriteDropped,
}

/// What came of a request to the key.
#[derive(Clone, Copy, PartialEq)]
pub struct Answer {
    pub state: Option<Saved>,
    pub signature: Option<Id>,
    pub leaf: Option<Leaf>,
}

/// What came of a signature that verified.
#[derive(Clone, Copy)]
pub struct Accepted {
    pub record: Id,
    pub tier: Tier,
    pub commit_optional: bool,
    pub warns: bool,
}

pub struct Real {
    pub params: Params,
    pub first_state: Saved,
    /// Whether some altered or stolen signature verified, or some record was not the key's own.
    pub trusted_a_false_key: bool,
    records: Vec<Record>,
    /// Each signature, and whether it has been tried with alterations.
    signatures: Vec<(Vec<u8>, bool)>,
    answers: HashMap<(Option<Saved>, Hint, Power, u8), Answer>,
    verdicts: HashMap<(Id, Id), Option<Accepted>>,
}

struct Flash {
    state: Option<Saved>,
    power: Power,
    /// Stands for randomness: the number of the next epoch.
    entropy: u8,
}

impl Saved {
    pub fn position(self) -> Position {
        self.state.position()
    }

    /// This, as a key that starts in `mode` finds it.
    pub fn started(self, mode: Mode) -> Self {
        let run = match (self.mode, mode) {
            (Mode::None, Mode::None) => return self,
            (_, Mode::None) => NO_RUN,
            _ if !self.names_a_run() => NO_RUN,
            _ => EARLIER_RUN,
        };
        self.with(run, mode)
    }

    /// This, as if a key in `mode` had just made it.
    pub fn made_in(self, mode: Mode) -> Self {
        self.with(THIS_RUN, mode)
    }

    pub fn is_stale(self) -> bool {
        self.mode == Mode::Memory || self.mode != Mode::Board && !self.is_of(THIS_RUN)
    }

    pub fn names_a_run(self) -> bool {
        !self.is_of(NO_RUN)
    }

    fn is_of(self, run: [u8; 16]) -> bool {
        self.lineage.to_bytes().starts_with(&run)
    }

    fn with(self, run: [u8; 16], mode: Mode) -> Self {
        let bytes = [&run, &self.lineage.to_bytes()[16..]].concat();
        let lineage = Lineage::from_bytes(&bytes).unwrap();
        Self {
            lineage,
            mode,
            ..self
        }
    }
}

impl Real {
    /// Registers a credential. Its first record is number 0.
    pub fn new(params: Params) -> Self {
        let mut flash = Flash::new(None, 1);
        let record = Signer::new(params, SEED.into())
            .register(&mut flash)
            .unwrap();
        Self {
            params,
            first_state: flash.state.unwrap(),
            trusted_a_false_key: false,
            records: vec![record],
            signatures: Vec::new(),
            answers: HashMap::new(),
            verdicts: HashMap::new(),
        }
    }

    pub fn position(&self, record: Id) -> Position {
        self.records[record].position()
    }

    pub fn sign(&mut self, state: Option<Saved>, hint: Hint, power: Power, entropy: u8) -> Answer {
        if let Some(answer) = self.answers.get(&(state, hint, power, entropy)) {
            return *answer;
        }
        let bytes = match hint {
            Hint::None => None,
            Hint::Of(record) | Hint::Forged(record) => {
                let mut bytes = self.records[record].hint([0; 12]);
                bytes[12 + 16 + 3] ^= u8::from(hint == Hint::Forged(record));
                Some(bytes)
            }
        };
        let mut flash = Flash {
            state,
            power,
            entropy,
        };
        let signature =
            Signer::new(self.params, SEED.into()).sign(&mut flash, bytes.as_ref(), &[], &MESSAGE);
        let signature = signature
            .ok()
            .filter(|signature| signature.tier().is_some());
        let answer = Answer {
            state: flash.state,
            leaf: signature
                .as_ref()
                .and_then(|signature| leaf_of(signature, flash.state.or(state))),
            signature: signature.map(|signature| self.number(signature.into_bytes())),
        };
        self.answers.insert((state, hint, power, entropy), answer);
        answer
    }

    pub fn verify(&mut self, record: Id, signature: Id) -> Option<Accepted> {
        if let Some(verdict) = self.verdicts.get(&(record, signature)) {
            return *verdict;
        }
        let verdict = self.records[record]
            .verify(&MESSAGE, &self.signatures[signature].0)
            .ok();
        let verdict = verdict.map(|verified| {
            if !std::mem::replace(&mut self.signatures[signature].1, true) {
                self.trusted_a_false_key |=
                    self.accepts_a_forgery(record, signature, verified.tier);
            }
            let known = self
                .records
                .iter()
                .position(|record| *record == verified.record);
            let record = known.unwrap_or_else(|| {
                self.trusted_a_false_key |=
                    verified.record != self.public_key(SEED, verified.record.position());
                self.records.push(verified.record);
                self.records.len() - 1
            });
            Accepted {
                record,
                tier: verified.tier,
                commit_optional: verified.commit_optional,
                warns: verified.new_epoch.is_some_and(Reason::suggests_clone),
            }
        });
        self.verdicts.insert((record, signature), verdict);
        verdict
    }

    fn number(&mut self, signature: Vec<u8>) -> Id {
        let known = self
            .signatures
            .iter()
            .position(|(bytes, _)| *bytes == signature);
        known.unwrap_or_else(|| {
            self.signatures.push((signature, false));
            self.signatures.len() - 1
        })
    }

    /// Tries the signature with each field changed, and the like of it from another seed.
    fn accepts_a_forgery(&self, record: Id, signature: Id, tier: Tier) -> bool {
        let (record, honest) = (&self.records[record], &self.signatures[signature].0);
        let mut forgeries = vec![[honest, &[0][..]].concat()];
        let fields: Vec<usize> = match tier {
            // The counters, the leaves, the root, each key and each half.
            Tier::Backup => vec![
                4,
                8,
                49,
                49 + 16 * (self.params.shallow_leaves() as usize + 1),
                honest.len() - 3830,
                honest.len() - 3800,
                honest.len() - 2500,
                honest.len() - 2421,
                honest.len() - 100,
            ],
            _ => (0..honest.len())
                .step_by(4)
                .take(32)
                .chain([honest.len() - 1])
                .collect(),
        };
        for i in fields {
            forgeries.push(honest.clone());
            forgeries.last_mut().unwrap()[i] ^= 1;
        }

        let thiefs = self.public_key([9; 32], record.position());
        let (mut thief, mut flash) = (
            Signer::new(self.params, [9; 32].into()),
            Flash::at(record.position()),
        );
        for _ in 0..=self.params.shallow_leaves() + self.params.deep_leaves() {
            let signature = thief
                .sign(&mut flash, Some(&thiefs.hint([0; 12])), &[], &MESSAGE)
                .unwrap();
            if signature.tier() == Some(tier) {
                forgeries.push(signature.into_bytes());
                break;
            }
        }
        forgeries
            .iter()
            .any(|forgery| record.verify(&MESSAGE, forgery).is_ok())
    }

    fn public_key(&self, seed: [u8; 32], position: Position) -> Record {
        let mut signer = Signer::new(self.params, seed.into());
        signer
            .public_key(&mut Flash::at(position))
            .unwrap()
            .unwrap()
    }
}

/// The leaf that a signature's own counters name.
fn leaf_of(signature: &Signature, state: Option<Saved>) -> Option<Leaf> {
    let tier = signature.tier()?;
    let at = match tier {
        Tier::Shallow => 1,
        Tier::Deep => 5,
        Tier::Backup => return None,
    };
    let counter = u32::from_be_bytes(signature.as_bytes()[at..at + 4].try_into().unwrap());
    Some((
        state
            .map(|state| state.position().epoch)
            .unwrap_or_default(),
        tier,
        counter - 1,
    ))
}

impl Flash {
    fn new(state: Option<Saved>, entropy: u8) -> Self {
        Self {
            state,
            power: Power::On,
            entropy,
        }
    }

    fn at(
        Position {
            epoch,
            shallow,
            deep,
        }: Position,
    ) -> Self {
        let bytes = [
            &epoch.0[..],
            &shallow.to_be_bytes(),
            &deep.to_be_bytes(),
            &[0; 18],
        ]
        .concat();
        let state = State::from_bytes(&bytes).unwrap();
        Self::new(
            Some(Saved {
                state,
                lineage: Lineage::default(),
                mode: Mode::Board,
            }),
            0,
        )
    }

    fn mode(&self) -> Mode {
        self.state.map(|saved| saved.mode).unwrap_or_default()
    }
}

impl Device for Flash {
    type Error = ();

    fn load(&mut self) -> Result<Option<pq_sig::Saved>, ()> {
        Ok(self
            .state
            .map(|Saved { state, lineage, .. }| pq_sig::Saved { state, lineage }))
    }

    fn save(
        &mut self,
        &pq_sig::Saved { state, lineage }: &pq_sig::Saved,
        _: &Cache,
    ) -> Result<(), ()> {
        if matches!(self.power, Power::On | Power::CutAfterWrite) {
            let mode = self.mode();
            self.state = Some(Saved {
                state,
                lineage,
                mode,
            });
        }
        matches!(self.power, Power::On | Power::WriteDropped)
            .then_some(())
            .ok_or(())
    }

    fn run(&mut self) -> Run {
        match self.mode() {
            Mode::Board => Run::Endless,
            Mode::None | Mode::Disk => Run::Since(THIS_RUN),
            Mode::Memory => Run::Never,
        }
    }

    fn random(&mut self, bytes: &mut [u8]) {
        bytes.fill(self.entropy);
    }
}
