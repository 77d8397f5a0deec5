//! What a signer asks of the key that it runs on.

use super::cache::Cache;
use super::lineage::{Lineage, Run};
use super::state::State;

/// The world as one credential's [`Signer`](crate::Signer) sees it.
///
/// No one-time key signs twice as long as `load` never returns anything older than the last
/// successful `save`, and one signer at a time uses a credential's state. A device that cannot
/// promise that for ever says how long it can, in [`run`](Self::run).
pub trait Device {
    /// Why storage failed, or why the work was cancelled.
    type Error;

    /// The last saved state, from storage. One that is damaged or may be stale is `None`.
    fn load(&mut self) -> Result<Option<State>, Self::Error>;

    /// Replaces the state atomically, and returns once a power cut can no longer undo that.
    ///
    /// Storing `cache` is optional. It already holds what the next signature will need.
    fn save(&mut self, state: &State, cache: &Cache) -> Result<(), Self::Error>;

    /// Fills `bytes` from a cryptographic random number generator.
    fn random(&mut self, bytes: &mut [u8]);

    /// Called before each leaf is computed. An error cancels the work, and nothing is spent.
    fn progress(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Since when the storage is sure not to have been rolled back.
    fn run(&mut self) -> Run {
        Run::Endless
    }

    /// The lineage that was saved with the state that [`load`](Self::load) has just given.
    ///
    /// Only a suite with a hash-based backup has one. A device that keeps none is still safe, but
    /// an old tab can then look like a clone, and only an endless run ever uses a leaf.
    fn load_lineage(&mut self) -> Result<Option<Lineage>, Self::Error> {
        Ok(None)
    }

    /// [`save`](Self::save), with a lineage in the same atomic write.
    fn save_with_lineage(
        &mut self,
        state: &State,
        _lineage: &Lineage,
        cache: &Cache,
    ) -> Result<(), Self::Error> {
        self.save(state, cache)
    }
}
