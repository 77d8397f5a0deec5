//! The kinds of answer that a key gives: a signature of some tier, or a marker in place of one.

use core::fmt;

/// Which of a credential's keys made a signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tier {
    /// A leaf that the verifier holds itself: the usual case.
    Shallow,
    /// A leaf under the verifier's root, after losses have used up the shallow window.
    Deep,
    /// The backup key, after losses have used up both windows or the epoch changed.
    Backup,
}

/// The single byte that a key sends in place of a signature, since a CTAP error would not reach the
/// relying party. Nothing authenticates it: use it to word a message, and for nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    /// The key has no state, and can recover if it is asked with a hint.
    NeedsHint = 0xfc,
    /// The credential has no backup, and its state is lost or was rolled back.
    Retired = 0xfd,
    /// The credential has no backup, and losses have used up both windows.
    Exhausted = 0xfe,
    /// The answer to a client's silent probe.
    Probe = 0xff,
}

impl Tier {
    /// `shallow`, `deep` or `backup`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shallow => "shallow",
            Self::Deep => "deep",
            Self::Backup => "backup",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Marker {
    /// The marker as it is sent.
    pub fn byte(self) -> u8 {
        self as u8
    }

    /// The marker that `signature` is, if it is one.
    pub fn from_signature(signature: &[u8]) -> Option<Self> {
        [Self::NeedsHint, Self::Retired, Self::Exhausted, Self::Probe]
            .into_iter()
            .find(|marker| signature == [marker.byte()])
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeedsHint => "it needs a hint",
            Self::Retired => "the credential's position is lost, and it has no backup",
            Self::Exhausted => "too many sign-ins were lost, and the credential has no backup",
            Self::Probe => "it was only probed, without a touch",
        })
    }
}
