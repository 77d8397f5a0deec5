//! What can go wrong between the host and a key.

use std::path::PathBuf;
use std::{fmt, io};

use crate::Fingerprint;

/// A failure to reach a key, or its refusal.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nothing listens on the socket.
    #[error("no key is listening on {0}; start one with `pqsk key run`")]
    NotRunning(PathBuf),
    /// The user may not open the hidraw device.
    #[error(
        "no permission to open {0}; install the rule that `pqsk key setup udev` prints as \
         /etc/udev/rules.d/70-pqsk.rules, and plug the key in again"
    )]
    Denied(PathBuf),
    /// The socket or device cannot be opened for another reason.
    #[error("cannot open {0}")]
    Open(PathBuf, #[source] io::Error),
    /// The connection broke.
    #[error("the key was unplugged")]
    Unplugged(#[source] io::Error),
    /// The key has sent nothing, not even a keepalive, for a minute.
    #[error("the key does not answer")]
    Silent,
    /// The request is longer than CTAPHID can carry, or nested too deeply.
    #[error("the request is too large to send")]
    TooLarge,
    /// The answer does not follow CTAP.
    #[error("the key's answer is malformed: {0} is missing or invalid")]
    Malformed(&'static str),
    /// The key answered with an error.
    #[error("{0}")]
    Refused(Status),
    /// The key lacks what the call needs.
    #[error("this key does not support {0}")]
    Unsupported(&'static str),
    /// The PIN is wrong.
    #[error("wrong PIN; tries left: {retries}")]
    WrongPin {
        /// How many more wrong PINs block the key.
        retries: u64,
    },
    /// The new PIN is too short for this key, or too long for CTAP.
    #[error("a PIN needs at least {min} characters and at most 63 bytes, with no NUL")]
    PinLength {
        /// The key's minimum, in code points.
        min: u64,
    },
    /// The key has a PIN, so it can only be changed.
    #[error("the key already has a PIN; change it with `pqsk key pin change`")]
    PinAlreadySet,
    /// The key wants a new PIN before anything else.
    #[error("the key requires a new PIN first; run `pqsk key pin change`")]
    PinMustChange,
    /// The minimum PIN length only rises.
    #[error("the minimum PIN length can only be raised, from {current} up to 63")]
    MinPinLength {
        /// The minimum now.
        current: u64,
    },
    /// The key takes a reset only just after it was plugged in.
    #[error("a reset must come within 10 seconds of plugging the key in, or of starting it")]
    ResetTooLate,
    /// The credential lives in its ID, which the site holds.
    #[error(
        "this credential is not pinned: the site holds it, and the key frees its position by \
         itself; remove it at the site"
    )]
    NotPinned,
    /// Installing tickets would discard others.
    #[error("the key has unspent tickets for this site; --replace discards them")]
    UnspentTickets,
    /// The key has had these tickets before, and none of them is left.
    #[error(
        "this key has already spent all these tickets, or lost them in a restore; they must go on no other key"
    )]
    SpentTickets,
    /// A ticket would sign twice if this key's store were put back.
    #[error(
        "a software key takes tickets only with `--snapshots none`, which vouches that its store is never put back"
    )]
    ExpectsSnapshots,
    /// The key has no room for more tickets.
    #[error("the key is full, or has unspent tickets for 8 other sites")]
    NoRoomForTickets,
    /// The key proved an identity that the file does not list.
    #[error(
        "this is not a paired key: its identity is {0}, which {1} does not list. If you did not \
         expect another key, do not pair it or give it your PIN"
    )]
    UnknownKey(Fingerprint, PathBuf),
    /// The key would not begin a handshake.
    #[error(
        "the device refuses the channel, as an old key run with --snapshots does. An impostor can \
         refuse too: unless you know why, do not give it your PIN"
    )]
    ChannelRefused,
    /// The key proved another identity than the one that was asked for.
    #[error("this is another key: its identity is {found}, and not {expected}")]
    OtherKey {
        /// The identity that was asked for.
        expected: Fingerprint,
        /// The key's.
        found: Fingerprint,
    },
    /// The key was refused for going back, and has not been paired since.
    #[error(
        "the key {0} has gone back to one-time keys that it had used: it was cloned or restored, \
         and stays refused until it is paired anew"
    )]
    WentBack(Fingerprint),
    /// The text is not a fingerprint.
    #[error(
        "a fingerprint is SHA256: and 43 characters of base64, as `pqsk key verify` or `pqsk admin audit init` shows it"
    )]
    BadFingerprint,
    /// The host refused a message of the handshake or the channel.
    #[error(transparent)]
    Channel(#[from] pq_sig::channel::Error),
    /// A command went into the channel, and no authentic answer came back.
    #[error("the channel broke, so the last command may or may not have run")]
    Unconfirmed(#[source] Box<Error>),
    /// The file of paired keys cannot be read or written.
    #[error("cannot {0} the known keys in {1}")]
    KnownKeys(&'static str, PathBuf, #[source] io::Error),
}

/// A CTAP status code other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    pub(crate) const UNKNOWN_COMMAND: Self = Self(0x01);
    pub(crate) const BUSY: Self = Self(0x06);
    pub(crate) const NOT_ALLOWED: Self = Self(0x30);
    pub(crate) const PIN_INVALID: Self = Self(0x31);
    pub(crate) const PIN_NOT_SET: Self = Self(0x35);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            0x01 => "the key does not know this command",
            0x06 => "the key is busy with another program",
            0x19 => "the key already has a credential for this account",
            0x26 => "the key supports none of the algorithms",
            0x27 => "the request was denied on the key",
            0x28 => "the key is full",
            0x2D => "the request was cancelled",
            0x2E => "the key has no such credential",
            0x2F => "the key was not touched in time",
            0x31 => "wrong PIN",
            0x32 => "the PIN is blocked; only `pqsk key reset`, which destroys everything, helps",
            0x34 => "too many wrong PINs in a row; plug the key in again before the next try",
            0x35 => "the key has no PIN; set one with `pqsk key pin set`",
            0x36 => "the key needs its PIN for this",
            0x37 => "the key's policy forbids this PIN; a forced change needs a different one",
            0xF3 => "the key cannot write its flash",
            0xF8 => {
                "the device proved no identity. It says that it has none, as a key does whose \
                 store was restored or copied, but an impostor can say so too: unless you know \
                 why, do not trust it or give it your PIN"
            }
            0xF9 => "the key has closed the channel, perhaps to open another program's",
            0xFA => "the key found a message altered, or replayed from another handshake",
            0xFB => "the key found a message repeated, lost or reordered",
            _ => "the key refused the request",
        };
        write!(f, "{meaning} (CTAP status {:#04x})", self.0)
    }
}
