//! The store: the key's flash in a file, in an ordinary folder.
//!
//! A commit writes and syncs the file's first copy, and then its second. So one copy is always
//! whole, and once a commit has returned, neither holds an older one to fall back to.

mod archive;
mod cipher;
mod flash;
mod folder;
mod format;
mod keyring;
mod open;
#[cfg(test)]
mod tests;

pub use self::archive::Archive;
pub(crate) use self::flash::Flash;
pub use self::folder::Store;
pub(crate) use self::open::OpenStore;
