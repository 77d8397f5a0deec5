//! Why the software key did not start, or stopped.

use std::io;
use std::path::{Path, PathBuf};

/// A failure of the software key or its store. Each message names the fix, where there is one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused an operation.
    #[error("cannot {action} {}", path.display())]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file that it was tried on.
        path: PathBuf,
        /// The refusal.
        source: io::Error,
    },
    /// Another process holds this store or socket.
    #[error("{0} is in use by another running key; stop that one first")]
    InUse(PathBuf),
    /// The store belongs to someone else, or anyone may replace it.
    #[error("{0} is not private: it must be yours, and others must not be able to write to it")]
    NotPrivate(PathBuf),
    /// The folder holds no store.
    #[error("there is no key's store in {0}")]
    NoStore(PathBuf),
    /// Neither copy in the store's file passes its checksum.
    #[error("{0} is damaged, or is not a key's store; it has been left as it is")]
    Damaged(PathBuf),
    /// The file is no archive, or fails its checksum.
    #[error("{0} is not a key's archive, or is damaged; it has been left as it is")]
    NotArchive(PathBuf),
    /// The store or an archive has a later format.
    #[error("{path} has format version {found}, which is newer than this pqsk; upgrade pqsk")]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its version.
        found: u16,
    },
    /// The store's file was deleted or replaced under a running key.
    #[error("{0} was replaced or deleted while the key was running")]
    Replaced(PathBuf),
    /// The store is encrypted, and no passphrase was given.
    #[error("the store is encrypted, and needs its passphrase")]
    PassphraseNeeded,
    /// The passphrase does not open the store.
    #[error("wrong passphrase")]
    WrongPassphrase,
    /// A new passphrase is empty.
    #[error("the passphrase is empty")]
    EmptyPassphrase,
    /// A passphrase was given for a store that has none.
    #[error("the store is not encrypted; `pqsk key passphrase` encrypts it")]
    NotEncrypted,
    /// The Secret Service did not give or take the store's key.
    #[error("the keyring {0}")]
    Keyring(String),
    /// polkit would not ask the user for proof.
    #[error("cannot verify you through polkit: {0}")]
    Polkit(&'static str),
    /// An earlier release moved the store elsewhere.
    #[error(
        "the store in {0} was retired by a move; run the one that it moved to. If that is lost, \
         `pqsk key backup` and `pqsk key restore` make a new store from this one"
    )]
    Retired(PathBuf),
    /// The destination of a restore is taken.
    #[error("{0} already holds a store; choose an empty folder")]
    Occupied(PathBuf),
    /// The kernel offers no UHID.
    #[error(
        "/dev/uhid is missing; run `pqsk key setup`, or load the module and install the rule that `pqsk key setup udev` prints"
    )]
    UhidMissing,
    /// The user may not make HID devices.
    #[error(
        "no permission to open /dev/uhid; run `pqsk key setup`, or install the rule that `pqsk key setup udev` prints"
    )]
    UhidDenied,
    /// Nobody could answer a prompt.
    #[error(
        "there is no way to ask for a touch; run in a terminal's foreground, or on a desktop with \
         zenity installed, or pass `--touch auto` to approve every request"
    )]
    NoPrompt,
    /// The authenticator cannot use what the store holds.
    #[error("cannot use the store's contents")]
    Contents(#[source] pqsk_ctap::OpenError),
    /// The authenticator stopped.
    #[error("the key stopped")]
    Fault(#[source] pqsk_ctap::Fault),
}

impl From<pqsk_durable::Error> for Error {
    fn from(error: pqsk_durable::Error) -> Self {
        match error {
            pqsk_durable::Error::Io {
                action,
                path,
                source,
            } => cannot(action, &path)(source),
            pqsk_durable::Error::InUse(path) => Self::InUse(path),
            pqsk_durable::Error::NotPrivate(path) => Self::NotPrivate(path),
            pqsk_durable::Error::Replaced(path) => Self::Replaced(path),
        }
    }
}

/// For `map_err`: names the action and the file of an I/O error.
pub(crate) fn cannot<E: Into<io::Error>>(
    action: &'static str,
    path: &Path,
) -> impl FnOnce(E) -> Error {
    move |source| Error::Io {
        action,
        path: path.to_owned(),
        source: source.into(),
    }
}
