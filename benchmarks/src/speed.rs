//! Times our suites, the peers and the hash kernels, interleaved in one run.

use std::rc::Rc;

use pq_sig::Suite;
use pq_sig::measure::{Kernel, Workload, chain_step, medians};

use crate::{peers, table};

pub const ROUNDS: usize = 41;

/// The suite that is measured on every kernel, and set against the peers.
const REFERENCE: Suite = Suite::Sdmss128Pure;

/// A suite for each kind of backup key.
const RECOVERABLE: [Suite; 2] = [Suite::Sdmss128, Suite::Sdmss128Hash];

/// Runs a short batch, and returns the microseconds of one operation.
pub type Batch = Box<dyn FnMut() -> f64>;

/// A signature scheme.
pub struct Subject {
    pub name: String,
    pub public_key_len: usize,
    pub signature_len: usize,
    /// Key generation, signing and verifying.
    pub batches: [Batch; 3],
}

/// The page's tables of speed.
pub struct Speed {
    pub schemes: String,
    pub kernels: String,
    pub backups: String,
}

pub fn measure() -> Speed {
    let kernels: Vec<_> = Kernel::available().collect();
    let mut subjects = Vec::from_iter(Suite::ALL.iter().map(|&suite| ours(suite, kernels[0])));
    subjects.extend([peers::p256(), peers::ml_dsa(), peers::falcon()]);
    subjects.extend([
        peers::slh_dsa::<slh_dsa::Sha2_128f>(),
        peers::slh_dsa::<slh_dsa::Sha2_128s>(),
    ]);

    let reference = Workload::new(REFERENCE.params());
    let [keygen_steps, sign_steps] = [reference.keygen_steps(), reference.sign_steps()];
    let mut batches: Vec<Batch> = Vec::new();
    let mut labels = Vec::new();
    for subject in subjects {
        labels.push((subject.name, subject.public_key_len, subject.signature_len));
        batches.extend(subject.batches);
    }
    for &kernel in &kernels {
        let [.., verify_compact] = ours(Suite::Sdmss128Compact, kernel).batches;
        batches.extend([on(kernel, chain_step), verify_compact]);
    }
    // The best kernel's times are among the suites' already.
    for &kernel in &kernels[1..] {
        batches.extend(ours(REFERENCE, kernel).batches);
    }

    for suite in RECOVERABLE {
        let work = Workload::new(suite.params());
        batches.push(on(kernels[0], move || work.backup()));
    }
    let lasting = Rc::new(Workload::new(RECOVERABLE[0].params()));
    for side in 0..2 {
        let work = Rc::clone(&lasting);
        batches.push(on(kernels[0], move || work.backup_in_epoch()[side]));
    }

    let times = medians(ROUNDS, &mut batches);
    let (times, backups) = times.split_last_chunk::<4>().unwrap();
    let (by_scheme, rest) = times.split_at(3 * labels.len());
    let (own, rest) = rest.split_at(2 * kernels.len());
    let own = own.as_chunks::<2>().0;
    let (by_scheme, slower) = (by_scheme.as_chunks::<3>().0, rest.as_chunks::<3>().0);
    let row = Suite::ALL
        .iter()
        .position(|suite| *suite == REFERENCE)
        .unwrap();
    let by_kernel = [&by_scheme[row]].into_iter().chain(slower);
    let [p256, ml_dsa, falcon] = [0, 1, 2].map(|i| by_scheme[Suite::ALL.len() + i]);

    let scheme = |((name, key, signature), times): (&(String, usize, usize), &[f64; 3])| {
        let [keygen, sign, verify] = times.map(figure);
        format!("{name} | {key} | {signature} | {keygen} | {sign} | {verify}")
    };
    let kernel = |((kernel, own), times): ((&Kernel, &[f64; 2]), &[f64; 3])| {
        let ([step, compact], [keygen, sign, verify]) = (*own, *times);
        format!(
            "{} | {:.1} | {:.1} / {:.1} / {:.1} | {:.2} / {:.1} | {:.2} | {:.2} / {:.2}",
            kernel.name(),
            step * 1e3,
            p256[2] / verify,
            ml_dsa[2] / verify,
            falcon[2] / verify,
            p256[1] / sign,
            ml_dsa[1] / sign,
            p256[2] / compact,
            keygen / (keygen_steps as f64 * step),
            sign / (sign_steps as f64 * step),
        )
    };
    Speed {
        schemes: table(
            "scheme | public key (bytes) | signature (bytes) | key generation (µs) | sign (µs) | verify (µs)",
            labels.iter().zip(by_scheme).map(scheme),
        ),
        kernels: table(
            "kernel | raw step (ns) | verify, times as fast as `aws-lc-rs`'s P-256 / its ML-DSA-44 / `fn-dsa`'s Falcon-512 \
             | sign, times as fast as `aws-lc-rs`'s P-256 / its ML-DSA-44 \
             | `sdmss-128-compact` verifies, times as fast as that P-256 | key generation / sign, over their steps at the raw rate",
            kernels.iter().zip(own).zip(by_kernel).map(kernel),
        ),
        backups: table(
            "backup signature | µs | times as long as `aws-lc-rs`'s P-256 and ML-DSA-44 together",
            [
                ("`sdmss-128`, signing with a new epoch", 1),
                ("`sdmss-128-hash`, signing with a new epoch", 1),
                ("`sdmss-128`, signing again in the same epoch", 1),
                ("`sdmss-128`, verifying", 2),
            ]
            .iter()
            .zip(backups)
            .map(|(&(name, operation), &time)| {
                let peers = p256[operation] + ml_dsa[operation];
                format!("{name} | {} | {:.1}", figure(time), time / peers)
            }),
        ),
    }
}

fn ours(suite: Suite, kernel: Kernel) -> Subject {
    let work = Rc::new(Workload::new(suite.params()));
    let batch = |run: fn(&Workload) -> f64| {
        let work = Rc::clone(&work);
        on(kernel, move || run(&work))
    };
    Subject {
        name: format!("`{suite}`"),
        public_key_len: suite.params().public_key_len(),
        signature_len: work.signature_len(),
        batches: [
            batch(Workload::keygen),
            batch(Workload::sign),
            batch(Workload::verify),
        ],
    }
}

fn on(kernel: Kernel, batch: impl Fn() -> f64 + 'static) -> Batch {
    Box::new(move || {
        kernel.choose();
        batch()
    })
}

pub fn figure(micros: f64) -> String {
    format!("{micros:.*}", usize::from(micros < 100.0))
}
