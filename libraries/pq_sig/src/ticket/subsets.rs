//! The hash scheme: a ticket has 132 subkeys, and a statement reveals 66 of them.
//!
//! A subkey is the start of a WOTS+ chain of one step. All selections have the same size, so none
//! contains another, and no checksum is needed.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use zeroize::{Zeroize, Zeroizing};

use super::issuer::{Construction, Lengths};
use super::{Error, Issuer, N};
use crate::address::LeafAddress;
use crate::hash::{Hasher, Node, kdf};
use crate::kernel::Chain;
use crate::window::Window;

pub(super) const LAYER: u8 = 130;
pub(super) const SUBKEYS: usize = 132;
const CHOSEN: usize = SUBKEYS / 2;
/// C(131, 65): the selections that have the first subkey. C(132, 66) is twice that, and over 2^128.
const WITH_FIRST: u128 = 0x8df54d8d611564f15e1479642a8bbc12;

/// A value for each subkey: the subkey itself, or its public image under `F`.
type Table = [[u8; N]; SUBKEYS];

pub(super) struct Subsets;

impl Construction for Subsets {
    fn lengths(&self, height: u8) -> Lengths {
        let path = usize::from(height) * N;
        Lengths {
            anchor: N,
            aux: 0,
            rest: path,
            proof: size_of::<Table>() + path,
        }
    }

    fn is_ticket(&self, issuer: &Issuer, number: u32, secret: &[u8], path: &[u8]) -> bool {
        let hasher = issuer.hasher();
        let leaf = leaf(&hasher, number, secret);
        *window(issuer.height(), 0).climb(&hasher, number, leaf, path) == *issuer.anchor()
    }

    fn select(
        &self,
        issuer: &Issuer,
        number: u32,
        secret: &[u8],
        path: &[u8],
        digest: u128,
    ) -> Result<Vec<u8>, Error> {
        let table = table(&issuer.hasher(), number, secret, &subset(digest));
        Ok([table.as_flattened(), path].concat())
    }

    fn verify(
        &self,
        issuer: &Issuer,
        number: u32,
        digest: u128,
        proof: &[u8],
    ) -> Result<(), Error> {
        let (hasher, address) = (issuer.hasher(), address(number));
        let (values, path) = proof.split_at(size_of::<Table>());
        let mut table = values.as_chunks().0.to_vec();
        let chosen = subset(digest);
        step(&hasher, &mut table, |j| chosen[j].then(|| address.chain(j)));
        let leaf = hasher.hash(address.public_key(), &[table.as_flattened()]);
        let root = window(issuer.height(), 0).climb(&hasher, number, leaf, path);
        (*root == *issuer.anchor())
            .then_some(())
            .ok_or(Error::Mismatch)
    }
}

/// The Merkle tree over all of an issuer's tickets.
pub(super) struct Tree {
    hasher: Hasher,
    height: u8,
    leaves: Vec<u8>,
}

impl Tree {
    pub(super) fn new(
        public_seed: &[u8],
        height: u8,
        secret: impl Fn(u32) -> Zeroizing<[u8; 32]>,
    ) -> Self {
        let hasher = Hasher::new(public_seed);
        let mut leaves = Vec::with_capacity(N << height);
        for number in 0..1 << height {
            leaves.extend_from_slice(&leaf(&hasher, number, &*secret(number)));
        }
        Self {
            hasher,
            height,
            leaves,
        }
    }

    pub(super) fn root(&self) -> Node {
        window(self.height, 0).root(&self.hasher, &self.leaves)
    }

    /// The paths of the leaves of one subtree. They share the costly part, which is above it.
    pub(super) fn paths(&self, numbers: Range<u32>) -> Vec<Zeroizing<Vec<u8>>> {
        let subtree = window(numbers.len().ilog2() as u8, numbers.start);
        let leaves = &self.leaves[numbers.start as usize * N..numbers.end as usize * N];
        let first = window(self.height, 0).path(&self.hasher, &self.leaves, numbers.start);
        let above = &first[usize::from(subtree.height) * N..];
        let path = |number| {
            [&subtree.path(&self.hasher, leaves, number), above]
                .concat()
                .into()
        };
        numbers.map(path).collect()
    }
}

/// The selection whose rank is `digest`, among all selections in lexicographic order.
pub(super) fn subset(mut digest: u128) -> [bool; SUBKEYS] {
    // Of the selections that agree with this one so far, `with_next` have the next subkey.
    let (mut wanted, mut with_next) = (CHOSEN as u32, WITH_FIRST);
    let mut chosen = [false; SUBKEYS];
    for (is_chosen, later) in chosen.iter_mut().zip((0..SUBKEYS as u32).rev()) {
        *is_chosen = digest < with_next;
        let factor = if *is_chosen {
            wanted -= 1;
            wanted
        } else {
            digest -= with_next;
            later + 1 - wanted
        };
        if later > 0 {
            with_next = scale(with_next, factor, later);
        }
    }
    chosen
}

/// `value * factor / divisor`, which must be whole and fit, though the product need not.
///
/// Dividing 128 bits is slow. So this cancels the divisor's twos, and multiplies by the inverse of
/// its odd part modulo 2^128. An odd number is its own inverse in the lowest three bits, and each
/// step of Newton's method doubles them.
fn scale(value: u128, factor: u32, divisor: u32) -> u128 {
    let twos = divisor.trailing_zeros();
    let (odd, from_value) = (
        u128::from(divisor >> twos),
        twos.min(value.trailing_zeros()),
    );
    let newton = |x: u128, _| x.wrapping_mul(2u128.wrapping_sub(odd.wrapping_mul(x)));
    let multiplier = (0..6)
        .fold(odd, newton)
        .wrapping_mul((factor >> (twos - from_value)).into());
    (value >> from_value).wrapping_mul(multiplier)
}

fn leaf(hasher: &Hasher, number: u32, secret: &[u8]) -> Node {
    let images = table(hasher, number, secret, &[false; SUBKEYS]);
    hasher.hash(address(number).public_key(), &[images.as_flattened()])
}

/// The subkeys that are `chosen`, and the images of the others, which overwrite them in place.
fn table(hasher: &Hasher, number: u32, secret: &[u8], chosen: &[bool; SUBKEYS]) -> Vec<[u8; N]> {
    let address = address(number);
    let mut table = vec![kdf(secret, "sk", &[]).as_chunks().0[0]; SUBKEYS];
    step(hasher, &mut table, |j| Some(address.secret(j)));
    step(hasher, &mut table, |j| {
        (!chosen[j]).then(|| address.chain(j))
    });
    table
}

/// Hashes each value of `table` that has an `address`: one step of `F`, or of `PRF`.
fn step(hasher: &Hasher, table: &mut [[u8; N]], address: impl Fn(usize) -> Option<[u32; 5]>) {
    let mut chains = [Chain::default(); CHOSEN];
    let mut due = (0..SUBKEYS)
        .filter_map(|j| Some((j, address(j)?)))
        .peekable();
    while due.peek().is_some() {
        let (mut places, mut count) = ([0u8; CHOSEN], 0);
        for (chain, (j, address)) in chains.iter_mut().zip(&mut due) {
            (chain.address, chain.step, chain.end) = (address, 0, 1);
            for (word, bytes) in chain.value.iter_mut().zip(table[j].as_chunks().0) {
                *word = u32::from_be_bytes(*bytes);
            }
            places[count] = j as u8;
            count += 1;
        }
        hasher.advance(&mut chains[..count]);
        for (chain, j) in chains[..count].iter().zip(places) {
            table[usize::from(j)] = chain
                .value
                .map(u32::to_be_bytes)
                .as_flattened()
                .as_chunks()
                .0[0];
        }
    }
    // After `PRF` they hold subkeys that may never be revealed.
    chains.iter_mut().for_each(|chain| chain.value.zeroize());
}

pub(super) fn address(index: u32) -> LeafAddress {
    LeafAddress::new(LAYER, index)
}

pub(super) fn window(height: u8, start: u32) -> Window {
    Window::new(LAYER, height, start)
}
