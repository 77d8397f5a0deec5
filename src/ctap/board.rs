//! What the core asks of a board.

use core::fmt;

use opensk::api::crypto::Crypto;
use pq_sig::{Marker, Suite};
use wasefire_store::Storage;

/// One CTAPHID report, without a report ID.
pub type Packet = [u8; 64];

/// The world outside the core. Only [`receive`](Self::receive), [`send`](Self::send) and
/// [`commit`](Self::commit) may block.
pub trait Board {
    /// The flash: 8 to 64 pages of 4 KiB, in words of 4 bytes that can be written twice.
    type Flash: Storage;

    /// The classical algorithms: [`SoftwareCrypto`](crate::SoftwareCrypto), or faster ones. An
    /// ES256 secret key must export as its 32-byte scalar.
    type Crypto: Crypto;

    /// Fills `bytes` from a cryptographically secure generator.
    fn random(&mut self, bytes: &mut [u8]);

    /// Milliseconds on a clock that never goes back.
    fn now_ms(&mut self) -> u64;

    /// Sends a packet. A client that has gone away is no fault: drop its packets.
    fn send(&mut self, packet: &Packet) -> Result<(), Fault>;

    /// Waits for a packet, at most `timeout_ms`. It may give up early, and should on a touch.
    fn receive(&mut self, timeout_ms: u32) -> Result<Option<Packet>, Fault>;

    /// Starts asking the user for a touch.
    fn ask(&mut self, prompt: &Prompt<'_>);

    /// The answer given since [`ask`](Self::ask), if any.
    fn answer(&mut self) -> Option<Answer>;

    /// Stops asking. Called once for each [`ask`](Self::ask), however it ended.
    fn dismiss(&mut self);

    /// Starts verifying the user, who has just approved a prompt, or returns `false` if it cannot.
    /// [`answer`](Self::answer) gives the verdict, and [`dismiss`](Self::dismiss) follows.
    #[cfg(feature = "desktop")]
    fn verify(&mut self) -> bool {
        false
    }

    /// Makes every flash operation so far durable. Once the flash has changed, no response leaves
    /// before this succeeds. Real flash has nothing to do here.
    fn commit(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// A CTAP2 request has come on `channel`, and its answer will be sent there. The core sends
    /// keepalives only between slices of work, so a board that can interrupt it may add its own.
    fn begin(&mut self, _channel: [u8; 4]) {}

    /// Shows which key this is, because a client asked.
    fn wink(&mut self) {}

    /// Hears what the key refused, to tell its user why.
    fn observe(&mut self, _event: &Event<'_>) {}

    /// The flags to put in authenticator data. Only a key under a tester's control changes them.
    #[doc(hidden)]
    fn flags(&mut self, honest: u8) -> u8 {
        honest
    }
}

/// What a touch would approve. The text comes from the client: escape it before showing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt<'a> {
    /// What the key would do.
    pub action: Action,
    /// The relying party's ID. U2F sends only its hash, so there is none then.
    pub site: Option<&'a str>,
    /// The name of the account being registered.
    pub user: Option<&'a str>,
    /// Whether the credential being registered would be post-quantum.
    pub post_quantum: bool,
}

/// The things that need a touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Make a credential.
    Register,
    /// Sign with a credential.
    SignIn,
    /// Tell the client that this is the key to use.
    Select,
    /// Destroy every credential and the PIN.
    Reset,
    /// Install an attestation key.
    Provision,
    /// Show the key's identity to a host that will pin it, making one first if there is none.
    Pair,
    /// Destroy the key's identity, and pair with a new one.
    NewIdentity,
    /// Prove the key's identity to a host, and open a channel to it.
    Identify,
    /// Install attestation tickets.
    InstallTickets,
    /// Verify the user, and then make a credential or sign with one.
    #[cfg(feature = "desktop")]
    RegisterOrSignIn,
    /// Verify the user, and then manage credentials, large blobs or settings.
    #[cfg(feature = "desktop")]
    Manage,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Register => "register",
            Self::SignIn => "sign in",
            Self::Select => "select this key",
            Self::Reset => "erase every credential and the PIN",
            Self::Provision => "install an attestation key",
            Self::InstallTickets => "install attestation tickets",
            #[cfg(feature = "desktop")]
            Self::RegisterOrSignIn => "register or sign in",
            #[cfg(feature = "desktop")]
            Self::Manage => "manage this key's credentials and settings",
            Self::Pair => "pair this key with the computer",
            Self::NewIdentity => "replace this key's identity, which undoes every pairing",
            Self::Identify => "prove this key's identity to the computer",
        })
    }
}

/// The user's answer to a [`Prompt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The user touched the key.
    Approved,
    /// The user refused.
    Denied,
}

/// Why a request for one-time keys came to nothing. `site` comes from the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The credential could not sign, and sent a marker in place of a signature.
    Refused {
        /// The relying party's ID.
        site: &'a str,
        /// The credential's suite.
        suite: Suite,
        /// Why not.
        marker: Marker,
    },
    /// A registration offered no post-quantum algorithm but pure suites, which
    /// [`Snapshots`](crate::Snapshots) forbids.
    PureSuiteWithheld,
    /// A registration went without its ticket, for the same reason.
    TicketWithheld,
}

/// Why a key stopped. It stays stopped: plug it in again with a new
/// [`Authenticator`](crate::Authenticator).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The flash could not be written or made durable. No signature left the key after that.
    #[error("the key's storage could not be written")]
    Flash,
    /// Packets can no longer be sent or received.
    #[error("the key's connection failed")]
    Transport,
    /// The board was told to stop.
    #[error("the key was unplugged")]
    Unplugged,
}
