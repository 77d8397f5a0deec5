//! What a key does about being put back to an earlier state without noticing.

use pq_sig::{Run, Suite};

use crate::board::Board;

/// Which snapshots of a key may be taken and resumed. A leaf that has signed since a snapshot
/// would sign again after it, so the more of them there may be, the fewer leaves the key uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Snapshots {
    /// The store is a chip's own flash.
    #[default]
    Impossible,
    /// The store is a file, which the board reads only at the start. `sdmss-128-hash` is safe from
    /// its snapshots, since it renews each credential's epoch once after each start.
    Unexpected,
    /// As `Unexpected`, but the other suites with a backup lose their positions at each start too.
    /// Pure suites, the channel and tickets are refused, and stay as they are.
    Disk,
    /// As `Disk`, but the running key may be saved too. Every sd-MSS signature is by a backup key,
    /// and no credential is made ahead.
    Memory,
}

impl Snapshots {
    /// Whether one-time keys that have no way to renew themselves must stay unused.
    pub(crate) fn are_expected(self) -> bool {
        self >= Self::Disk
    }

    /// Whether credentials of `suite` can sign here.
    pub(crate) fn allow(self, suite: Suite) -> bool {
        suite.params().has_backup() || !self.are_expected()
    }

    pub(crate) fn start_run(self, board: &mut impl Board) -> Run {
        match self {
            Self::Impossible => Run::Endless,
            Self::Unexpected | Self::Disk => {
                let mut random = [0; 16];
                board.random(&mut random);
                Run::Since(random)
            }
            Self::Memory => Run::Never,
        }
    }
}
