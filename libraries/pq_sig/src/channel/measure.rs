//! Workloads for the project's benchmarks. This is not a stable interface.

use alloc::vec::Vec;

use super::batch::{BatchSize, SequentialBatch, leaf};
use super::{Device, kem};
use crate::hash::Hasher;
use crate::measure::time;

/// The microseconds that a paired device takes to make a batch and sign it.
pub fn batch(device: &mut impl Device, size: BatchSize) -> f64 {
    time(0..4, |_| {
        SequentialBatch::generate(device, size)
            .ok()
            .expect("the device is paired")
    })
}

/// The microseconds that a batch spends on its tree: hashing each key to a leaf, and those to a root.
pub fn tree(size: BatchSize) -> f64 {
    let key = kem::public_key(&[1; 32].into());
    time([&key; 8], |key| {
        let (hasher, window) = (Hasher::new(&[2; 16]), size.window());
        let mut leaves = Vec::new();
        for index in window.leaves() {
            leaves.extend_from_slice(&leaf(&hasher, index, key));
        }
        window.root(&hasher, &leaves)
    })
}
