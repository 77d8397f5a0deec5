//! What vouches that a key's store has not been put back.

use pq_sig::Suite;

/// Which snapshots of a key may be taken and resumed. A leaf that has signed since a snapshot
/// would sign again after it, so the more of them there may be, the fewer leaves the key uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Snapshots {
    /// The store is a chip's own flash.
    #[default]
    Impossible,
    /// The store is a file, and its owner vouches that nothing is ever put back. Leaves sign as on
    /// a chip, but not in an epoch from before the last start in another mode.
    None,
    /// The store may be put back, but the key's memory is never resumed twice. Leaves sign only in
    /// an epoch that was made since the start. Pure suites and tickets wait unchanged.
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
}
