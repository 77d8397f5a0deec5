//! A key and a verifier in memory, for the tests of sd-MSS.

mod ahead;
#[cfg(feature = "std")]
mod estimates;
#[cfg(feature = "hash-suite")]
mod model;
#[cfg(feature = "hash-suite")]
mod renewal;
mod signing;
mod vectors;
mod verifying;

use std::vec::Vec;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::*;

const SEED: [u8; 32] = [5; 32];
const MESSAGE: [u8; 69] = [6; 69];

/// A key and its verifier.
struct Pair {
    signer: Signer,
    device: Ram,
    record: Record,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Load,
    Save,
    DropWrite,
    Cancel,
}

/// A device that counts what it is asked to do.
struct Ram {
    state: Option<State>,
    lineage: Lineage,
    run: Run,
    cache: [Vec<u8>; 2],
    rng: StdRng,
    fault: Option<Fault>,
    saves: usize,
    leaves: usize,
}

impl Pair {
    fn new(params: Params) -> Self {
        let (mut signer, mut device) = (Signer::new(params, SEED.into()), Ram::new(None));
        let record = signer.register(&mut device).unwrap();
        Self {
            signer,
            device,
            record,
        }
    }

    /// Forgets all but what the device stored.
    fn reboot(&mut self, glitch_checks: bool) {
        self.signer =
            Signer::new(self.record.params(), SEED.into()).with_glitch_checks(glitch_checks);
        assert!(
            self.device
                .cache
                .iter()
                .all(|part| self.signer.import_cache(part))
        );
    }

    fn try_sign(&mut self) -> Result<Signature, SignError<&'static str>> {
        self.ask(Some(self.record.hint([3; 12])))
    }

    fn ask(&mut self, hint: Option<[u8; HINT_LEN]>) -> Result<Signature, SignError<&'static str>> {
        let (auth_data, hash) = MESSAGE.split_last_chunk().unwrap();
        self.signer
            .sign(&mut self.device, hint.as_ref(), auth_data, hash)
    }

    fn sign_with(&mut self, hint: Option<[u8; HINT_LEN]>) -> Vec<u8> {
        self.ask(hint).unwrap().into_bytes()
    }

    fn sign(&mut self) -> Vec<u8> {
        self.try_sign().unwrap().into_bytes()
    }

    fn lose(&mut self, count: u32) {
        (0..count).for_each(|_| drop(self.sign()));
    }

    fn verify(&self, signature: &[u8]) -> Result<Verified, VerifyError> {
        self.record.verify(&MESSAGE, signature)
    }

    fn sign_in(&mut self) -> Verified {
        let signature = self.try_sign().unwrap();
        let verified = self.verify(signature.as_bytes()).unwrap();
        assert_eq!(signature.tier(), Some(verified.tier));
        self.record = verified.record.clone();
        verified
    }

    /// How many leaves `work` computes.
    fn leaves<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> usize {
        self.device.leaves = 0;
        work(self);
        self.device.leaves
    }
}

impl Ram {
    fn fail(&self, fault: Fault, error: &'static str) -> Result<(), &'static str> {
        if self.fault == Some(fault) {
            Err(error)
        } else {
            Ok(())
        }
    }

    fn new(state: Option<State>) -> Self {
        let rng = StdRng::seed_from_u64(1);
        Self {
            state,
            lineage: Lineage::default(),
            run: Run::Endless,
            cache: Default::default(),
            rng,
            fault: None,
            saves: 0,
            leaves: 0,
        }
    }
}

impl Device for Ram {
    type Error = &'static str;

    fn load(&mut self) -> Result<Option<Saved>, Self::Error> {
        self.fail(Fault::Load, "load")?;
        let lineage = self.lineage;
        Ok(self.state.map(|state| Saved { state, lineage }))
    }

    fn save(&mut self, Saved { state, lineage }: &Saved, cache: &Cache) -> Result<(), Self::Error> {
        self.fail(Fault::Save, "save")?;
        if self.fault == Some(Fault::DropWrite) {
            return Ok(());
        }
        self.state = Some(State::from_bytes(&state.to_bytes()).unwrap());
        self.lineage = Lineage::from_bytes(&lineage.to_bytes()).unwrap();
        for part in [Part::Shallow, Part::Deep]
            .into_iter()
            .filter(|part| cache.changed(*part))
        {
            self.cache[part as usize] = cache.export(part);
        }
        self.saves += 1;
        Ok(())
    }

    fn run(&mut self) -> Run {
        self.run
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.rng.fill(bytes);
    }

    fn progress(&mut self) -> Result<(), Self::Error> {
        self.leaves += 1;
        self.fail(Fault::Cancel, "cancelled")
    }
}
