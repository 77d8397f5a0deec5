//! Parameter sets, and those that have names (protocol, section 1).

use core::fmt;
use core::ops::Range;
use core::str::FromStr;

use super::hint::HINT_KEY_LEN;
use crate::error::{ParseError, UnknownSuite};
use crate::position::HINT_PROOF_LEN;
use crate::window::Window;
use crate::wots::Wots;

/// The kinds of backup key, by their number in the parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// ES256 and ML-DSA-44 together, for the credential's life.
    Hybrid = 1,
    /// An SLH-DSA key for each epoch.
    Hash = 2,
}

impl Kind {
    /// How much the verifier keeps of the key: a SHA-256 hash, or SLH-DSA's root.
    fn commitment_len(self) -> usize {
        match self {
            Self::Hybrid => 32,
            Self::Hash => crate::slh_dsa::N,
        }
    }
}

const MAX_SHALLOW_HEIGHT: u8 = 5;
pub(super) const MAX_SHALLOW_LEAVES: usize = 1 << MAX_SHALLOW_HEIGHT;
pub(super) const SHALLOW_LAYER: u8 = 0;
pub(super) const DEEP_LAYER: u8 = 1;

/// A valid set of sd-MSS parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Params {
    pub(crate) shallow: Wots,
    pub(crate) deep: Wots,
    shallow_height: u8,
    pub(crate) deep_height: u8,
    pub(super) backup: Option<Kind>,
}

/// A parameter set with a name and a COSE algorithm number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Suite {
    /// Quick to register, and losses never lock it out.
    Sdmss128,
    /// The thesis's reference. It relies on SHA-256 alone.
    Sdmss128Pure,
    /// The smallest signatures.
    Sdmss128Compact,
    /// Hashes of NIST's category 3, and no backup.
    Sdmss192Pure,
    /// Hashes of NIST's category 5, and no backup.
    Sdmss256Pure,
    /// Relies on SHA-256 alone, never locks out, and survives a restored disk.
    Sdmss128Hash,
}

impl Params {
    /// Reads `version ‖ n ‖ hs ‖ hd ‖ (lgw_shallow << 4 | lgw_deep) ‖ backup`.
    pub fn from_bytes(bytes: [u8; 6]) -> Result<Self, ParseError> {
        let [version, n, shallow_height, deep_height, lg_w, backup] = bytes;
        let kind = match (version, backup) {
            (1, 0) => None,
            (1, _) => Some(Kind::Hybrid),
            (2, 2) => Some(Kind::Hash),
            _ => return Err(ParseError::Version(version)),
        };
        let (shallow, deep) = (Wots::new(n, lg_w >> 4)?, Wots::new(n, lg_w & 15)?);
        let require = ParseError::require;
        require(
            shallow_height <= MAX_SHALLOW_HEIGHT,
            "the shallow height",
            "0 to 5",
            shallow_height,
        )?;
        require(
            matches!(deep_height, 1..=10),
            "the deep height",
            "1 to 10",
            deep_height,
        )?;
        require(backup <= version, "backup", "0 or 1", backup)?;
        require(backup == 0 || n == 16, "n", "16 with a backup", n)?;
        Ok(Self {
            shallow,
            deep,
            shallow_height,
            deep_height,
            backup: kind,
        })
    }

    /// The six bytes that [`from_bytes`](Self::from_bytes) reads.
    pub fn to_bytes(self) -> [u8; 6] {
        let lg_w = self.shallow.lg_w() << 4 | self.deep.lg_w();
        [
            1 + u8::from(self.has_hash_backup()),
            self.n() as u8,
            self.shallow_height,
            self.deep_height,
            lg_w,
            self.backup.map_or(0, |kind| kind as u8),
        ]
    }

    /// The length of a hash value, in bytes.
    pub fn n(self) -> usize {
        self.shallow.n()
    }

    /// `S`: the leaves in the shallow window.
    pub fn shallow_leaves(self) -> u32 {
        1 << self.shallow_height
    }

    /// `D`: the leaves in the deep window.
    pub fn deep_leaves(self) -> u32 {
        1 << self.deep_height
    }

    /// Whether a backup key stands behind the two windows, so that losses never lock out.
    pub fn has_backup(self) -> bool {
        self.backup.is_some()
    }

    /// Whether the backup key is each epoch's own SLH-DSA key, as in version 2 of the protocol.
    /// Any other is ES256 and ML-DSA-44 together.
    pub fn has_hash_backup(self) -> bool {
        self.backup == Some(Kind::Hash)
    }

    /// The length of an encoded [`Record`](crate::Record).
    pub fn public_key_len(self) -> usize {
        let commitment = self.backup.map_or(0, Kind::commitment_len);
        6 + 24 + HINT_PROOF_LEN + HINT_KEY_LEN + self.windows_len() + commitment
    }

    /// The length of the shallow leaves and the deep root together.
    pub(super) fn windows_len(self) -> usize {
        (self.shallow_leaves() as usize + 1) * self.n()
    }

    pub(super) fn shallow_window(self, start: u32) -> Range<u32> {
        start..start + self.shallow_leaves()
    }

    pub(super) fn deep_window(self, start: u32) -> Window {
        Window::new(DEEP_LAYER, self.deep_height, start)
    }
}

impl Suite {
    /// Every suite, in the order of their algorithm numbers.
    pub const ALL: &[Self] = &[
        Self::Sdmss128,
        Self::Sdmss128Pure,
        Self::Sdmss128Compact,
        Self::Sdmss192Pure,
        Self::Sdmss256Pure,
        Self::Sdmss128Hash,
    ];

    /// The suite for those who have no reason to choose another.
    pub const DEFAULT: Self = Self::Sdmss128;

    /// The name, such as `sdmss-128`.
    pub fn name(self) -> &'static str {
        self.definition().0
    }

    /// The COSE algorithm number, from the range for private use.
    pub fn algorithm(self) -> i32 {
        -65600 - i32::from(self.number())
    }

    /// The suite with this COSE algorithm number.
    pub fn from_algorithm(algorithm: i64) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|suite| i64::from(suite.algorithm()) == algorithm)
    }

    /// The suite's parameters.
    pub fn params(self) -> Params {
        Params::from_bytes(self.definition().1).expect("the suites' parameters are valid")
    }

    /// From 1 up: the suite's place in [`ALL`](Self::ALL).
    pub(super) fn number(self) -> u8 {
        self as u8 + 1
    }

    fn definition(self) -> (&'static str, [u8; 6]) {
        match self {
            Self::Sdmss128 => ("sdmss-128", [1, 16, 2, 4, 0x44, 1]),
            Self::Sdmss128Pure => ("sdmss-128-pure", [1, 16, 3, 7, 0x44, 0]),
            Self::Sdmss128Compact => ("sdmss-128-compact", [1, 16, 2, 4, 0x84, 1]),
            Self::Sdmss192Pure => ("sdmss-192-pure", [1, 24, 3, 7, 0x44, 0]),
            Self::Sdmss256Pure => ("sdmss-256-pure", [1, 32, 3, 7, 0x44, 0]),
            Self::Sdmss128Hash => ("sdmss-128-hash", [2, 16, 2, 3, 0x44, 2]),
        }
    }
}

impl FromStr for Suite {
    type Err = UnknownSuite;

    /// Finds a suite by name, whatever its case and the space around it.
    fn from_str(name: &str) -> Result<Self, UnknownSuite> {
        let mut suites = Self::ALL.iter().copied();
        suites
            .find(|suite| suite.name().eq_ignore_ascii_case(name.trim()))
            .ok_or(UnknownSuite)
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
