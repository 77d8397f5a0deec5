//! What a credential keeps beside its state: who made its epoch, and what came before.

use crate::error::ParseError;
use crate::position::Epoch;
use crate::reader::Reader;

/// How many epochs a credential remembers.
const PAST_EPOCHS: usize = 16;

/// The start of an epoch. A collision can only turn a warning of a clone into a renewal.
type Prefix = [u8; 4];

/// How far back a [`Device`](crate::Device) can vouch that its storage was never rolled back.
///
/// A state from before that is *stale*, and none of its leaves signs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Run {
    /// For ever, as a board's flash can.
    Endless,
    /// Since it drew these random bytes, as a program can at each start if it then keeps the
    /// states in RAM.
    Since([u8; 16]),
    /// Not at all, as when memory may be saved and resumed. Every state of every suite is stale.
    Never,
}

/// What a credential with a backup keeps beside its [`State`](crate::State). Version 1 uses only the
/// run. The default is that of a first epoch in an [endless](Run::Endless) run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lineage {
    /// The run that made the epoch.
    run: [u8; 16],
    /// Whether the epoch is a renewal.
    pub(super) renewed: bool,
    /// The epochs made since a hint last named the current one. The verifier is no further back.
    pub(super) unconfirmed: u8,
    /// The epochs that the key has left, the latest first, and then zeros.
    past: [Prefix; PAST_EPOCHS],
}

impl Run {
    fn name(self) -> [u8; 16] {
        match self {
            Self::Endless => [0; 16],
            Self::Since(random) => random,
            Self::Never => [0xff; 16],
        }
    }
}

impl Lineage {
    /// The length of an encoded lineage.
    pub const LEN: usize = 18 + size_of::<[Prefix; PAST_EPOCHS]>();

    /// Reads `run (16) ‖ renewed ‖ unconfirmed ‖` four bytes of each of 16 past epochs.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(bytes);
        reader.require_len(Self::LEN)?;
        let mut lineage = Self {
            run: reader.array()?,
            renewed: reader.flag("renewed")?,
            unconfirmed: reader.byte()?,
            past: Default::default(),
        };
        lineage
            .past
            .as_flattened_mut()
            .copy_from_slice(reader.rest());
        Ok(lineage)
    }

    /// The bytes that [`from_bytes`](Self::from_bytes) reads.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..16].copy_from_slice(&self.run);
        bytes[16..18].copy_from_slice(&[self.renewed.into(), self.unconfirmed]);
        bytes[18..].copy_from_slice(self.past.as_flattened());
        bytes
    }

    pub(super) fn first(run: Run) -> Self {
        Self {
            run: run.name(),
            ..Self::default()
        }
    }

    /// The lineage of the epoch that `run` makes on leaving `left`.
    pub(super) fn child(mut self, run: Run, left: Epoch, renewed: bool) -> Self {
        self.past.copy_within(..PAST_EPOCHS - 1, 1);
        self.past[0] = prefix(left);
        Self {
            run: run.name(),
            renewed,
            unconfirmed: self.unconfirmed.saturating_add(1),
            past: self.past,
        }
    }

    pub(super) fn is_of(&self, run: Run) -> bool {
        self.run == run.name()
    }

    pub(super) fn has_left(&self, epoch: Epoch) -> bool {
        self.past.contains(&prefix(epoch))
    }
}

fn prefix(epoch: Epoch) -> Prefix {
    epoch.0.as_chunks().0[0]
}
