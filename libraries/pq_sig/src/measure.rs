//! Workloads for `pqsk bench` and the project's benchmarks. This is not a stable interface.
//!
//! Signing and verifying go through the public API, with storage in memory and no glitch checks.
//! Each function runs one short batch, and returns the microseconds of one operation, in the
//! thread's processor time.

use core::hint::black_box;
use std::vec::Vec;

use crate::hash::kdf;
use crate::kernel::Chain;
pub use crate::kernel::Kernel;
pub use crate::ram::Ram;
use crate::{HINT_LEN, Params, Record, Signer, Tier};

/// Enough different signatures that no branch predictor learns their digits.
const SIGN_INS: usize = 256;

/// A credential's first sign-ins, none of them lost.
pub struct Workload {
    params: Params,
    sign_ins: Vec<SignIn>,
}

struct SignIn {
    record: Vec<u8>,
    hint: [u8; HINT_LEN],
    /// 37 bytes of `authData` and a `clientDataHash`.
    message: [u8; 69],
    signature: Vec<u8>,
}

impl Workload {
    /// Runs the sign-ins once, to have their hints, records and signatures.
    pub fn new(params: Params) -> Self {
        let (mut signer, mut device, mut record) = register(params);
        let sign_in = |i: usize| {
            let (hint, message) = (record.hint([i as u8; 12]), [i as u8; 69]);
            let signature = sign(&mut signer, &mut device, &hint, &message);
            let before = record.to_bytes();
            record = record
                .verify(&message, &signature)
                .expect("it is honest")
                .record;
            SignIn {
                record: before,
                hint,
                message,
                signature,
            }
        };
        Self {
            params,
            sign_ins: (0..SIGN_INS).map(sign_in).collect(),
        }
    }

    /// From a seed to the encoded public key.
    pub fn keygen(&self) -> f64 {
        time(0..2, |_| register(self.params).2.to_bytes())
    }

    /// A shallow signature, with its new leaf.
    pub fn sign(&self) -> f64 {
        let (mut signer, mut device, _) = register(self.params);
        time(&self.sign_ins, |s| {
            sign(&mut signer, &mut device, &s.hint, &s.message)
        })
    }

    /// From the encoded record and a shallow signature to the next encoded record.
    pub fn verify(&self) -> f64 {
        time(&self.sign_ins, |s| {
            let record = Record::from_bytes(&s.record).expect("it is ours");
            record
                .verify(&s.message, &s.signature)
                .expect("it is honest")
                .record
                .to_bytes()
        })
    }

    /// A backup signature with its new epoch, as after a lost state. The suite must have a backup.
    pub fn backup(&self) -> f64 {
        let (mut signer, ..) = register(self.params);
        time(&self.sign_ins[..8], |s| {
            sign(&mut signer, &mut Ram::new(None), &s.hint, &s.message)
        })
    }

    /// Signing and verifying with a backup key that outlives epochs, once both windows are used up.
    pub fn backup_in_epoch(&self) -> [f64; 2] {
        let (mut signer, mut device, record) = register(self.params);
        let hint = record.hint([0; 12]);
        let mut sign = |i| sign(&mut signer, &mut device, &hint, &[i; 69]);
        for _ in 0..=self.params.shallow_leaves() + self.params.deep_leaves() {
            sign(0);
        }
        let mut signed = Vec::new();
        let signing = time(0..32, |i| signed.push(([i; 69], sign(i))));
        let verifying = time(&signed, |(message, signature)| {
            let verified = record.verify(message, signature).expect("it is honest");
            assert_eq!((verified.tier, verified.new_epoch), (Tier::Backup, None));
        });
        [signing, verifying]
    }

    /// The length of a shallow signature.
    pub fn signature_len(&self) -> usize {
        self.sign_ins[0].signature.len()
    }

    /// The chain steps in a key generation, counting `PRF` as one.
    pub fn keygen_steps(&self) -> usize {
        let params = self.params;
        params.shallow_leaves() as usize * params.shallow.leaf_steps()
            + params.deep_leaves() as usize * params.deep.leaf_steps()
    }

    /// The mean chain steps in a shallow signature and its new leaf, counting `PRF` as one.
    pub fn sign_steps(&self) -> usize {
        let wots = self.params.shallow;
        let digests = self.sign_ins.iter().map(|s| kdf(&s.message, "", &[]));
        let signing: usize = digests.map(|d| wots.signing_steps(&d[..wots.n()])).sum();
        wots.leaf_steps() + signing / SIGN_INS
    }
}

/// The lengths of real signatures after 0, 1, 2 ... losses, until both windows are used up.
pub fn lengths_after_losses(params: Params) -> Vec<usize> {
    let (mut signer, mut device, record) = register(params);
    let hint = record.hint([0; 12]);
    let losses = 0..params.shallow_leaves() + params.deep_leaves();
    losses
        .map(|_| sign(&mut signer, &mut device, &hint, &[0; 69]).len())
        .collect()
}

/// The current kernel's raw rate: one step, among many long chains of 16-byte values.
pub fn chain_step() -> f64 {
    const STEPS: u32 = 255;
    let mut chains = [Chain {
        end: STEPS,
        ..Chain::default()
    }; 128];
    let all = time(0..1, |_| {
        Kernel::current().advance(&[0; 8], 16, black_box(&mut chains))
    });
    all / f64::from(STEPS) / chains.len() as f64
}

/// The mean microseconds of `operation` over `inputs`.
pub fn time<I: IntoIterator, T>(inputs: I, mut operation: impl FnMut(I::Item) -> T) -> f64 {
    let (start, mut count) = (cpu_micros(), 0);
    for input in inputs {
        black_box(operation(black_box(input)));
        count += 1;
    }
    (cpu_micros() - start) / f64::from(count)
}

/// How long this thread has run, which leaves out other work on the machine.
pub fn cpu_micros() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
}

/// The median of each batch over `rounds`. They take turns, so all meet the same noise.
pub fn medians(rounds: usize, batches: &mut [impl FnMut() -> f64]) -> Vec<f64> {
    let mut samples = std::vec![Vec::new(); batches.len()];
    for _ in 0..rounds {
        for (batch, samples) in batches.iter_mut().zip(&mut samples) {
            samples.push(batch());
        }
    }
    let median = |mut samples: Vec<f64>| {
        samples.sort_by(f64::total_cmp);
        samples[rounds / 2]
    };
    samples.into_iter().map(median).collect()
}

fn register(params: Params) -> (Signer, Ram, Record) {
    let mut signer = Signer::new(params, [1; 32].into());
    let mut device = Ram::new(None);
    let record = signer.register(&mut device).expect("memory does not fail");
    (signer, device, record)
}

fn sign(
    signer: &mut Signer,
    device: &mut Ram,
    hint: &[u8; HINT_LEN],
    message: &[u8; 69],
) -> Vec<u8> {
    let (auth_data, hash) = message.split_last_chunk().expect("69 is more than 32");
    signer
        .sign(device, Some(hint), auth_data, hash)
        .expect("memory does not fail")
        .into_bytes()
}
