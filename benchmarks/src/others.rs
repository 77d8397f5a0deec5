//! Times the library's other signatures, each group interleaved with its fastest peer.

use pq_sig::measure::medians;
use pq_sig::{ant, ticket};

use crate::speed::{Batch, ROUNDS, Subject, figure};
use crate::{peers, table};

/// The ways to attest a registration, beside P-256.
pub fn attesting() -> String {
    let methods = ticket::measure::methods().into_iter();
    let (labels, batches): (Vec<_>, _) = methods.map(|m| ((m.label, m.sizes), m.batches)).unzip();
    let ([.., peer], times) = beside(peers::p256(), batches);
    let rows = labels.iter().zip(times).map(|((name, sizes), times)| {
        let ([.., bytes], [keygen, attest, verify]) = (sizes, times.map(figure));
        let ratio = peer / times[2];
        format!("{name} | {bytes} | {keygen} | {attest} | {verify} | {ratio:.2}")
    });
    table(
        "attestation | statement (bytes) | key generation (µs) | attest (µs) | verify (µs) \
         | verify, times as fast as `aws-lc-rs`'s P-256",
        rows,
    )
}

/// ANT and the identity's scheme, beside ML-DSA-44.
pub fn forward_secure() -> String {
    let subjects = ant::measure::subjects().into_iter();
    let (labels, batches): (Vec<_>, _) = subjects.map(|s| ((s.name, s.sizes), s.batches)).unzip();
    let ([_, peer, _], times) = beside(peers::ml_dsa(), batches);
    let rows = labels.iter().zip(times).map(|((name, sizes), times)| {
        let ([key, signature], [keygen, sign, verify]) = (sizes, times.map(figure));
        let ratio = peer / times[1];
        format!("{name} | {key} | {signature} | {keygen} | {sign} | {verify} | {ratio:.2}")
    });
    table(
        "scheme | public key (bytes) | signature (bytes) | key generation (µs) | sign (µs) \
         | verify (µs) | sign, times as fast as `aws-lc-rs`'s ML-DSA-44",
        rows,
    )
}

/// The times of key generation, signing and verifying: the peer's, and then each of ours.
fn beside(peer: Subject, ours: Vec<[Box<dyn Fn() -> f64>; 3]>) -> ([f64; 3], Vec<[f64; 3]>) {
    let mut batches = Vec::from(peer.batches);
    batches.extend(ours.into_iter().flatten().map(|run| Box::new(run) as Batch));
    let mut times = medians(ROUNDS, &mut batches).as_chunks().0.to_vec();
    (times.remove(0), times)
}
