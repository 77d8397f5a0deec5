//! Every kernel against the portable one, and the schedule against its bound.

use std::fmt::Debug;
use std::vec::Vec;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sha2::Digest;

use super::*;

/// Few or many chains, of one length or of all lengths from none to the most.
fn random_chains(rng: &mut StdRng) -> Vec<Chain> {
    let count = [0, 1, 2, 3, 16, 18, 35, 51, 64, 67, 140][rng.random_range(0..11)];
    let last = [1, 15, 63, 255][rng.random_range(0..4)];
    let uneven = rng.random_bool(0.8);
    let chain = |_| {
        let step = if uneven {
            rng.random_range(0..=last)
        } else {
            0
        };
        Chain {
            address: rng.random(),
            value: rng.random(),
            step,
            end: rng.random_range(if uneven { step } else { last }..=last),
        }
    };
    (0..count).map(chain).collect()
}

/// Compares each of `ways` with the portable kernel, which is slow and so runs once for them all.
fn assert_match_portable<W: Debug>(
    n: usize,
    ways: &[W],
    advance: impl Fn(&W, &[u32; 8], &mut [Chain]),
) {
    let mut rng = StdRng::seed_from_u64(n as u64);
    for case in 0..150 {
        let (midstate, chains) = (rng.random(), random_chains(&mut rng));
        let mut expected = chains.clone();
        Kernel(Kind::Portable).advance(&midstate, n, &mut expected);
        for way in ways {
            let mut actual = chains.clone();
            advance(way, &midstate, &mut actual);
            for (actual, expected) in actual.iter().zip(&expected) {
                assert_eq!(
                    (actual.step, &actual.value[..n / 4]),
                    (expected.end, &expected.value[..n / 4]),
                    "{way:?}, n = {n}, case {case}"
                );
            }
        }
    }
}

#[test]
fn every_kernel_matches_the_portable_one() {
    let others = Vec::from_iter(Kernel::available().filter(|k| *k != Kernel(Kind::Portable)));
    for n in [16, 24, 32] {
        assert_match_portable(n, &others, |kernel, m, c| kernel.advance(m, n, c));
    }
    // Beside SHA-NI, this kernel had only a part of the chains.
    #[cfg(target_arch = "x86_64")]
    if has_avx512::get() {
        assert_match_portable(16, &["AVX-512 alone"], |_, midstate, chains| {
            // SAFETY: the processor has AVX-512F.
            unsafe { avx512::advance::<4>(midstate, chains) }
        });
    }
}

#[test]
fn a_wide_kernel_runs_only_while_it_is_busy_and_a_narrow_one_finishes() {
    assert_match_portable(16, &[Kernel::current()], |kernel, midstate, chains| {
        let advance = |chains: &mut [Chain]| kernel.advance(midstate, 16, chains);
        let wide = |chains: &mut [Chain]| {
            let (total, longest) = lanes::work(chains);
            assert!(total >= 12 * longest);
            advance(chains);
        };
        let narrow = |chains: &mut [Chain]| {
            assert!(chains.iter().filter(|chain| chain.step < chain.end).count() < 12);
            advance(chains);
        };
        lanes::relay::<16>(chains, wide, narrow);
    });
}

#[test]
fn every_kernel_hashes_messages_as_the_sha2_crate_does() {
    let mut message = [0; 300];
    StdRng::seed_from_u64(0).fill(&mut message[..]);
    for kernel in Kernel::available() {
        kernel.choose();
        for message in (0..message.len()).map(|len| &message[..len]) {
            let (ours, theirs) = (Sha256::digest(message), sha2::Sha256::digest(message));
            assert_eq!(ours, theirs, "{kernel:?}, {} bytes", message.len());
        }
    }
}

#[test]
fn messages_side_by_side_hash_as_they_do_alone() {
    let mut rng = StdRng::seed_from_u64(0);
    for (count, len) in [(1, 1), (5, 10), (16, 3), (35, 2)] {
        let start = Vec::from_iter((0..count).map(|_| rng.random::<[u32; 8]>()));
        let mut messages = std::vec![[0; 64]; count * len];
        messages
            .iter_mut()
            .for_each(|block| rng.fill(&mut block[..]));
        let mut expected = start.clone();
        for (state, blocks) in expected.iter_mut().zip(messages.chunks(len)) {
            sha2::compress256(state, &Vec::from_iter(blocks.iter().map(|&b| b.into())));
        }
        for kernel in Kernel::available() {
            let mut states = start.clone();
            kernel.compress_each(&mut states, &messages);
            assert_eq!(states, expected, "{kernel:?}, {count} messages");
        }
    }
}

#[test]
#[cfg(feature = "ant")]
fn streams_side_by_side_are_shake256() {
    let inputs: [[u8; 34]; 7] = StdRng::seed_from_u64(0).random();
    let mut streams = Vec::new();
    shake::expand(&inputs, |i, stream| streams.push((i, *stream)));
    let alone = inputs.iter().map(|input| libcrux_sha3::shake256(input));
    assert_eq!(streams, Vec::from_iter(alone.enumerate()));
}

/// Without this, an emulator that lacked the instructions would pass on the other kernels.
#[test]
#[cfg(target_arch = "aarch64")]
#[ignore = "needs a processor with the SHA-2 instructions"]
fn the_sha2_instructions_are_in_use() {
    assert_eq!(Kernel::current(), Kernel(Kind::ArmSha2));
}

#[test]
fn no_schedule_is_shorter() {
    struct Clock(u32);
    impl lanes::Lanes for Clock {
        fn load(&mut self, _: usize, _: &Chain) {}
        fn step(&mut self, count: u32) {
            self.0 += count;
        }
        fn store(&self, _: usize, _: &mut [u32; 8]) {}
    }
    let mut rng = StdRng::seed_from_u64(0);
    for _ in 0..200 {
        let mut chains = random_chains(&mut rng);
        let (total, longest) = lanes::work(&chains);
        let (even, rest) = lanes::split_even::<16>(&mut chains);
        let mut clock = Clock(even.len() as u32 * longest);
        lanes::run::<16>(&mut clock, rest);
        assert_eq!(clock.0, longest.max(total.div_ceil(16)));
        assert_eq!(lanes::work(rest), (0, 0));
    }
}
