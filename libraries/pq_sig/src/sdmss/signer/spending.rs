//! What a one-time signature uses up and announces, worked out before anything is computed.

use core::ops::Range;

use crate::address::LeafAddress;
use crate::leaves::Effort;
use crate::position::Epoch;
use crate::reader::COUNTER_LIMIT;
use crate::sdmss::cache::Part;
use crate::sdmss::one_time;
use crate::sdmss::params::Params;
use crate::sdmss::rules::Leaf;
use crate::sdmss::state::State;
use crate::window::Window;
use crate::wots::{Points, Wots};

pub(super) struct Spending {
    /// The state to commit: one leaf further on.
    pub(super) next: State,
    /// The tier and the number of the leaf that signs.
    pub(super) part: Part,
    pub(super) index: u32,
    /// The shallow leaves that the signature carries.
    pub(super) announced: Range<u32>,
    pub(super) with_root: bool,
    /// The deep window under whose root the verifier will look for the leaf.
    pub(super) proof: Option<Window>,
}

/// The private key of one leaf, ready to sign.
pub(super) struct Unfolded {
    pub(super) leaf: (Epoch, Part, u32),
    pub(super) points: Points,
}

impl Spending {
    /// `None` if the tier's counter has run out.
    pub(super) fn new(params: Params, mut next: State, leaf: Leaf) -> Option<Self> {
        let (part, renewed, with_root, proof) = match leaf {
            Leaf::Shallow { renewed, with_root } => (Part::Shallow, renewed, with_root, None),
            Leaf::Deep { window } => {
                let proof = Some(params.deep_window(window));
                (Part::Deep, params.shallow_leaves(), true, proof)
            }
        };
        let counter = match part {
            Part::Shallow => &mut next.position.shallow,
            Part::Deep => &mut next.position.deep,
        };
        let index = *counter;
        *counter += 1;
        (*counter < COUNTER_LIMIT).then(|| {
            let end = params.shallow_window(next.position.shallow).end;
            Self {
                next,
                part,
                index,
                announced: end - renewed..end,
                with_root,
                proof,
            }
        })
    }

    /// The leaves that must be in the cache. Glitch checks need the one that signs, too.
    pub(super) fn needs(&self, effort: Effort) -> impl Iterator<Item = (Part, Range<u32>)> + use<> {
        let signing = match self.proof {
            Some(window) => Some(window.leaves()),
            None => effort.twice.then_some(self.index..self.announced.end),
        };
        let signing = signing.map(|range| (self.part, range));
        signing
            .into_iter()
            .chain([(Part::Shallow, self.announced.clone())])
    }

    pub(super) fn key(&self, params: Params) -> (Wots, LeafAddress) {
        one_time::last_spent(params, self.part == Part::Deep, self.next.position)
    }

    pub(super) fn leaf(&self) -> (Epoch, Part, u32) {
        (self.next.position.epoch, self.part, self.index)
    }
}

impl Unfolded {
    pub(super) fn is_for(&self, spending: &Spending) -> bool {
        self.leaf == spending.leaf()
    }
}
