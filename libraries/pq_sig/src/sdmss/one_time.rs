//! The encoding of shallow and deep signatures, and what they sign (protocol, section 7).
//!
//! ```text
//! head ‖ u32 s' [‖ u32 d'] ‖ R ‖ leaves [‖ root] ‖ WOTS+ signature [‖ path]
//! ```

use alloc::vec::Vec;

use super::params::{DEEP_LAYER, Params, SHALLOW_LAYER};
use crate::address::LeafAddress;
use crate::error::ParseError;
use crate::hash::{Hasher, Node};
use crate::position::Position;
use crate::reader::Reader;
use crate::wots::Wots;

const DEEP: u8 = 0x40;
const HAS_ROOT: u8 = 0x20;
const RENEWED: u8 = 0x1f;

/// What a leaf says, besides the message: where the key now is, and its public values there.
pub(super) struct Announcement<'a> {
    pub(super) is_deep: bool,
    /// The position after signing.
    pub(super) position: Position,
    pub(super) randomiser: &'a [u8],
    /// The newest `k` leaves of the shallow window.
    pub(super) leaves: &'a [u8],
    pub(super) root: Option<&'a [u8]>,
}

/// A well-formed shallow or deep signature, not yet checked.
pub(super) struct OneTime<'a> {
    pub(super) announcement: Announcement<'a>,
    pub(super) chains: &'a [u8],
    pub(super) path: &'a [u8],
}

/// The length of a signature that renews `k = renewed` shallow leaves.
pub(super) fn signature_len(params: Params, is_deep: bool, renewed: u32, has_root: bool) -> usize {
    let root = if has_root { 4 + params.n() } else { 0 };
    let proof = match is_deep {
        false => params.shallow.signature_len(),
        true => params.deep.signature_len() + usize::from(params.deep_height) * params.n(),
    };
    1 + 4 + (1 + renewed as usize) * params.n() + root + proof
}

/// The last one-time key that a tier has spent at `position`. That counter must not be 0.
pub(super) fn last_spent(params: Params, is_deep: bool, position: Position) -> (Wots, LeafAddress) {
    let (wots, layer, counter) = match is_deep {
        false => (params.shallow, SHALLOW_LAYER, position.shallow),
        true => (params.deep, DEEP_LAYER, position.deep),
    };
    (wots, LeafAddress::new(layer, counter - 1))
}

impl Announcement<'_> {
    /// `k`: how many shallow leaves are announced.
    pub(super) fn renewed(&self) -> u32 {
        (self.leaves.len() / self.randomiser.len()) as u32
    }

    /// The key that signs.
    pub(super) fn signer(&self, params: Params) -> (Wots, LeafAddress) {
        last_spent(params, self.is_deep, self.position)
    }

    /// The digest covers both counters, even when the deep one is not sent.
    pub(super) fn digest(&self, hasher: &Hasher, message: [&[u8]; 2]) -> Node {
        let parts = [
            b"sd-MSS v1 digest",
            &[self.head()][..],
            &self.position.shallow.to_be_bytes(),
            &self.position.deep.to_be_bytes(),
            self.leaves,
            self.root.unwrap_or_default(),
            message[0],
            message[1],
        ];
        hasher.digest(self.randomiser, &parts)
    }

    /// The signature up to its WOTS+ part, with room for the rest.
    pub(super) fn encode(&self, params: Params) -> Vec<u8> {
        let len = signature_len(params, self.is_deep, self.renewed(), self.root.is_some());
        let mut out = Vec::with_capacity(len);
        out.push(self.head());
        out.extend(self.position.shallow.to_be_bytes());
        if self.root.is_some() {
            out.extend(self.position.deep.to_be_bytes());
        }
        out.extend_from_slice(self.randomiser);
        out.extend_from_slice(self.leaves);
        out.extend_from_slice(self.root.unwrap_or_default());
        out
    }

    fn head(&self) -> u8 {
        let flag = |bit, is_set| if is_set { bit } else { 0 };
        flag(DEEP, self.is_deep) + flag(HAS_ROOT, self.root.is_some()) + (self.renewed() - 1) as u8
    }
}

impl<'a> OneTime<'a> {
    /// `verifier` supplies what is not sent: the epoch, and the deep counter if there is no root.
    pub(super) fn parse(
        params: Params,
        verifier: Position,
        signature: &'a [u8],
    ) -> Result<Self, ParseError> {
        let mut reader = Reader::new(signature);
        let head = reader.byte()?;
        let (is_deep, has_root) = (head & DEEP != 0, head & HAS_ROOT != 0);
        let renewed = u32::from(head & RENEWED) + 1;
        let is_defined = match head >> 6 {
            0 => renewed <= params.shallow_leaves(),
            1 => renewed == params.shallow_leaves() && has_root,
            _ => false,
        };
        if !is_defined {
            return Err(ParseError::Undefined {
                field: "head",
                value: head,
            });
        }
        reader.require_len(signature_len(params, is_deep, renewed, has_root))?;

        let n = params.n();
        let shallow = reader.counter()?;
        let deep = if has_root {
            reader.counter()?
        } else {
            verifier.deep
        };
        let announcement = Announcement {
            is_deep,
            position: Position {
                shallow,
                deep,
                ..verifier
            },
            randomiser: reader.take(n)?,
            leaves: reader.take(renewed as usize * n)?,
            root: has_root.then(|| reader.take(n)).transpose()?,
        };
        let wots = if is_deep { params.deep } else { params.shallow };
        let chains = reader.take(wots.signature_len())?;
        Ok(Self {
            announcement,
            chains,
            path: reader.rest(),
        })
    }

    /// The leaf that made this signature, if it is one of `message`.
    pub(super) fn recover(&self, params: Params, hasher: &Hasher, message: [&[u8]; 2]) -> Node {
        let (wots, leaf) = self.announcement.signer(params);
        wots.recover(
            hasher,
            leaf,
            &self.announcement.digest(hasher, message),
            self.chains,
        )
    }
}
