//! The parameters of a forest.

use alloc::vec::Vec;

use crate::error::ParseError;
use crate::reader::Reader;
use crate::window::Window;
use crate::wots::Wots;

const VERSION: u8 = 1;

/// What the verifier holds of a tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    /// Every leaf, so signatures need no path. The height is 0 to 7.
    Leaves,
    /// The root alone. The height is 1 to 10.
    Root,
}

/// A valid list of tiers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub(super) tiers: Vec<Tier>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tier {
    pub(super) held: Held,
    pub(super) wots: Wots,
    pub(super) layer: u8,
    pub(super) height: u8,
}

impl Shape {
    /// Hashes of `n` bytes, and 1 to 255 `tiers` of `(held, height, log2(w))` in order of use.
    pub fn new(n: u8, tiers: &[(Held, u8, u8)]) -> Result<Self, ParseError> {
        let count = u8::try_from(tiers.len()).unwrap_or(0);
        ParseError::require(count > 0, "the number of tiers", "1 to 255", count)?;
        let tier = |(&(held, height, lg_w), layer): (&(Held, u8, u8), u8)| {
            let (heights, allowed) = match held {
                Held::Leaves => (0..=7, "0 to 7 under leaves"),
                Held::Root => (1..=10, "1 to 10 under a root"),
            };
            ParseError::require(heights.contains(&height), "a height", allowed, height)?;
            Ok(Tier {
                held,
                wots: Wots::new(n, lg_w)?,
                layer,
                height,
            })
        };
        let tiers = tiers
            .iter()
            .zip(0..count)
            .map(tier)
            .collect::<Result<_, _>>()?;
        Ok(Self { tiers })
    }

    /// The plain sequentially-updatable MSS: one tier, held as a root.
    pub fn mss(n: u8, height: u8, lg_w: u8) -> Result<Self, ParseError> {
        Self::new(n, &[(Held::Root, height, lg_w)])
    }

    /// How many signatures in a row may be lost. One more is a permanent lockout.
    pub fn losses_tolerated(&self) -> u32 {
        self.tiers.iter().map(|tier| tier.size()).sum::<u32>() - 1
    }

    pub(super) fn n(&self) -> usize {
        self.tiers[0].wots.n()
    }

    /// `0x01 ‖ n ‖ u8 tiers`, and for each `held ‖ height ‖ lgw`.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let tiers = self
            .tiers
            .iter()
            .flat_map(|t| [t.held as u8, t.height, t.wots.lg_w()]);
        [VERSION, self.n() as u8, self.tiers.len() as u8]
            .into_iter()
            .chain(tiers)
            .collect()
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, ParseError> {
        reader.version(VERSION)?;
        let [n, count] = reader.array()?;
        let tier = |_| match reader.array()? {
            [0, height, lg_w] => Ok((Held::Leaves, height, lg_w)),
            [1, height, lg_w] => Ok((Held::Root, height, lg_w)),
            [value, ..] => Err(ParseError::Undefined {
                field: "kind of tier",
                value,
            }),
        };
        Self::new(n, &(0..count).map(tier).collect::<Result<Vec<_>, _>>()?)
    }

    /// A counter for each tier.
    pub(super) fn read_counters(&self, reader: &mut Reader<'_>) -> Result<Vec<u32>, ParseError> {
        self.tiers.iter().map(|_| reader.counter()).collect()
    }
}

impl Tier {
    pub(super) fn size(self) -> u32 {
        1 << self.height
    }

    /// How many hash values the verifier holds.
    pub(super) fn values(self) -> u32 {
        match self.held {
            Held::Leaves => self.size(),
            Held::Root => 1,
        }
    }

    pub(super) fn window(self, start: u32) -> Window {
        Window::new(self.layer, self.height, start)
    }
}

pub(super) fn encode_counters(counters: &[u32]) -> Vec<u8> {
    counters
        .iter()
        .flat_map(|counter| counter.to_be_bytes())
        .collect()
}
