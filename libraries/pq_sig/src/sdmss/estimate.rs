//! What a parameter set costs and tolerates, by formula.
//!
//! The model: every request carries a hint, and every response is lost with the same probability
//! `p`, independently. So a signature follows exactly `j` losses with probability `(1 - p) p^j`,
//! and `j` decides its tier, its size and its work.

use std::vec;
use std::vec::Vec;

use super::lineage::Lineage;
use super::params::Params;
use super::state::State;
use super::{backup, cache, one_time};
use crate::slh_dsa::{self, Shape};
use crate::wots::Wots;

/// The costs of one parameter set at one loss rate.
///
/// Work is in calls of `F`, `PRF`, `H` and `T_l`, with the key's cache in place. It leaves out the
/// digest, the key derivations, and the ES256 and ML-DSA of a version 1 backup signature.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The mean length of a signature, lost ones included.
    pub mean_bytes: f64,
    /// The length of the longest signature.
    pub worst_bytes: usize,
    /// The hash calls of a key generation.
    pub keygen_hashes: usize,
    /// The mean hash calls of signing.
    pub sign_hashes: f64,
    /// The mean hash calls of verifying.
    pub verify_hashes: f64,
    /// What the key must keep: the seed, the state and any lineage.
    pub key_bytes: usize,
    /// What the key may keep besides: its cache.
    pub cache_bytes: usize,
    /// What the verifier keeps.
    pub record_bytes: usize,
    /// The losses in a row that the two windows tolerate.
    pub losses_tolerated: u32,
    /// The chance that the losses before one sign-in exceed that. The backup then signs, and
    /// without one the credential is locked out.
    pub exhaustion: f64,
    /// The classical security level by the thesis's bound, `n - 2 - d - log2(w^2 l + w)`, for the
    /// larger `w` and the taller window.
    pub security_bits: f64,
}

impl Estimate {
    /// The estimate for a `loss` rate of at least 0 and below 1.
    pub fn new(params: Params, loss: f64) -> Option<Self> {
        if !(0.0..1.0).contains(&loss) {
            return None;
        }
        let (s, d) = (params.shallow_leaves(), params.deep_leaves());
        let (shallow, deep) = (Work::of(params.shallow), Work::of(params.deep));
        let (height, nodes) = (f64::from(params.deep_height), f64::from(d - 1));
        let len = |is_deep, renewed, has_root| {
            one_time::signature_len(params, is_deep, renewed, has_root)
        };

        let slh = match params.has_hash_backup() {
            true => Work::of_slh_dsa(backup::hash::SHAPE),
            false => Work::default(),
        };
        let keygen = f64::from(s) * shallow.leaf + f64::from(d) * deep.leaf + nodes + slh.leaf;

        // For each number of losses: the probability, and the bytes and each side's hash calls.
        let mut cases: Vec<(f64, [f64; 3])> = Vec::new();
        for lost in 0..s + d {
            let costs = match lost.checked_sub(s) {
                None => [
                    len(false, lost + 1, false) as f64,
                    shallow.leaf + shallow.sign,
                    shallow.verify,
                ],
                Some(behind) => {
                    // The leaves since the verifier's window and a new one, the path, the new root.
                    let tree = f64::from(behind + 1) * deep.leaf + (nodes - height) + nodes;
                    [
                        len(true, s, true) as f64,
                        tree + deep.sign,
                        deep.verify + height,
                    ]
                }
            };
            cases.push(((1.0 - loss) * loss.powi(lost as i32), costs));
        }
        let exhaustion = loss.powi((s + d) as i32);
        let mut worst_bytes = len(false, s, true).max(len(true, s, true));
        if params.has_backup() {
            worst_bytes = backup::signature_len(params);
            let bytes = worst_bytes as f64;
            // A hash-based backup makes a new epoch, and after a further loss announces that again.
            let renewal = if params.has_hash_backup() {
                keygen
            } else {
                0.0
            };
            cases.push((
                exhaustion * (1.0 - loss),
                [bytes, renewal + slh.sign, slh.verify],
            ));
            cases.push((exhaustion * loss, [bytes, slh.sign, slh.verify]));
        }
        let total: f64 = cases.iter().map(|(chance, _)| chance).sum();
        let mean = |i: usize| {
            cases
                .iter()
                .map(|(chance, costs)| chance * costs[i])
                .sum::<f64>()
                / total
        };

        let tallest = f64::from(s.max(d).ilog2());
        let bound = |wots: Wots| {
            let w = f64::from(wots.steps() + 1);
            (8 * params.n()) as f64 - 2.0 - tallest - (w * w * wots.chains() as f64 + w).log2()
        };
        Some(Self {
            mean_bytes: mean(0),
            worst_bytes,
            keygen_hashes: keygen as usize,
            sign_hashes: mean(1),
            verify_hashes: mean(2),
            key_bytes: 32 + State::LEN + usize::from(params.has_hash_backup()) * Lineage::LEN,
            cache_bytes: cache::exported_len(params),
            record_bytes: params.public_key_len(),
            losses_tolerated: s + d - 1,
            exhaustion,
            security_bits: bound(params.shallow).min(bound(params.deep)),
        })
    }
}

/// The mean hash calls of one key.
#[derive(Default)]
struct Work {
    /// Computing the public key.
    leaf: f64,
    sign: f64,
    verify: f64,
}

impl Work {
    fn of(wots: Wots) -> Self {
        let (chains, digits) = (wots.chains() as f64, mean_digit_sum(wots));
        Self {
            leaf: wots.leaf_steps() as f64 + 1.0,
            sign: chains + digits,
            verify: chains * f64::from(wots.steps()) - digits + 1.0,
        }
    }

    fn of_slh_dsa(shape: Shape) -> Self {
        let wots = Self::of(slh_dsa::wots());
        let [layers, height, trees, fors_height] = [
            shape.layers,
            shape.height,
            shape.fors_trees,
            shape.fors_height,
        ]
        .map(f64::from);
        let (nodes, fors_leaves) = (height.exp2() - 1.0, fors_height.exp2());
        let subtree = height.exp2() * wots.leaf + nodes;
        // A FORS leaf takes `PRF` and `F`, and a path takes the nodes that are not above its leaf.
        let fors = trees * (3.0 * fors_leaves - 1.0) + 1.0;
        Self {
            leaf: subtree,
            sign: fors + layers * (subtree + nodes - height + wots.sign),
            verify: trees * (1.0 + fors_height) + 1.0 + layers * (wots.verify + height),
        }
    }
}

/// The mean sum of a random digest's digits and its checksum's, from their exact distribution.
fn mean_digit_sum(wots: Wots) -> f64 {
    let (lg_w, top) = (usize::from(wots.lg_w()), wots.steps() as usize);
    // The chance of each sum of the digest's digits. The last digit may end in padding.
    let mut chances = vec![1.0];
    for digit in 0..wots.digest_chains() {
        let padding = ((digit + 1) * lg_w).saturating_sub(8 * wots.n());
        let values = (0..=top).step_by(1 << padding);
        let mut next = vec![0.0; chances.len() + top];
        for value in values {
            for (sum, chance) in next[value..].iter_mut().zip(&chances) {
                *sum += chance / f64::from(1 << (lg_w - padding));
            }
        }
        chances = next;
    }
    let with_checksum = |sum: usize| {
        let checksum = wots.digest_chains() * top - sum;
        sum + (0..3)
            .map(|place| checksum >> (place * lg_w) & top)
            .sum::<usize>()
    };
    chances
        .iter()
        .enumerate()
        .map(|(sum, chance)| with_checksum(sum) as f64 * chance)
        .sum()
}
