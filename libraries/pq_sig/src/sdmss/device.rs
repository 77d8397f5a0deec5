//! What a signer asks of the key that it runs on.

use super::cache::Cache;
use super::lineage::{Lineage, Run};
use super::state::State;

/// What a [`Device`] holds of a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Saved {
    /// Where the credential is.
    pub state: State,
    /// Which run made its epoch. A device need not store the default.
    pub lineage: Lineage,
}

impl From<State> for Saved {
    fn from(state: State) -> Self {
        let lineage = Lineage::default();
        Self { state, lineage }
    }
}

/// The world as one credential's [`Signer`](crate::Signer) sees it.
///
/// No one-time key signs twice as long as one signer at a time uses a credential's state, and
/// within a [`run`](Self::run), `load` never returns anything older than the last `save`.
pub trait Device {
    /// Why storage failed, or why the work was cancelled.
    type Error;

    /// What was last saved, from storage. If that is damaged, `None`.
    fn load(&mut self) -> Result<Option<Saved>, Self::Error>;

    /// Replaces it atomically, and returns once a power cut can no longer undo that.
    ///
    /// Storing `cache` is optional. It already holds what the next signature will need.
    fn save(&mut self, saved: &Saved, cache: &Cache) -> Result<(), Self::Error>;

    /// Since when something other than the storage vouches that it has not gone back.
    ///
    /// A leaf signs only in an epoch that this run made. A pure suite has only one epoch, so it
    /// signs in any run but [`Run::Never`]: give it no other unless nothing is ever put back.
    fn run(&mut self) -> Run;

    /// Fills `bytes` from a cryptographic random number generator.
    fn random(&mut self, bytes: &mut [u8]);

    /// Called before each leaf is computed. An error cancels the work, and nothing is spent.
    fn progress(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}
