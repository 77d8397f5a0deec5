//! The anchor: a note, kept apart from the store, of which file and which commit are current.
//!
//! An anchor accepts a file by its tokens, and files travel. So no file that another folder can
//! start from may carry a token that this anchor holds: a copy's first commit draws its old token
//! at random, an arrival's is not the move token, and a source that retires keeps no token at all.

use std::fs::{self, Metadata};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use pqsk_durable::{self as disk, Disk, LockedFile};
use sha2::{Digest, Sha256};

use super::format::{Header, Standing, field};
use crate::{Error, random};

/// Drawn at random for each commit. A counter would be reached again by a restored store.
pub(super) type Token = [u8; 16];

/// The token of a place that has no store to wait for: it moved away, or a move was called off.
const VACANT: Token = [0; 16];

const SIGNATURE: &[u8; 8] = b"pqsk-anc";
const CURRENT_VERSION: u16 = 1;

const VERSION: Range<usize> = 8..10;
const BINDING: Range<usize> = 10..42;
const TOKEN: Range<usize> = 42..58;

/// Why a store counts as copied or restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Copied {
    /// No anchor exists for this path.
    #[error("this machine has no anchor for its path")]
    NoAnchor,
    /// The anchor was made for another file, or on another machine.
    #[error("its anchor is for another file or machine")]
    OtherFile,
    /// The file does not hold the commit that the anchor names.
    #[error("it does not hold the commit that its anchor names")]
    OtherCommit,
    /// The store was known to be a copy when it was last written.
    #[error("it was marked as one earlier")]
    Marked,
}

impl Copied {
    /// A sentence, with a space before it, on how to undo a mistake. Empty if nothing would help.
    pub(crate) fn way_back(self) -> &'static str {
        match self {
            Self::Marked => "",
            _ => {
                " If this is a mistake, put the store back where it was, or name its anchors with \
                 --anchors, before the key is used: nothing has been written yet."
            }
        }
    }
}

/// What an anchor makes of the file in its folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It holds the last commit that was made here, or one that was cut short.
    Current,
    /// It was retired in favour of this folder, and has not started here yet.
    Arrived,
    /// It was current when it began to retire in favour of this move token.
    Leaving(Token),
    Copy(Copied),
}

/// The old token of the commit with which a store arrives. It cannot be the move token itself,
/// which the first release left in the source's anchor.
pub(super) fn arrival(move_token: Token) -> Token {
    move_token.map(|byte| !byte)
}

pub(super) struct Anchor {
    file: LockedFile,
    place: Place,
    held: Option<Held>,
}

#[derive(Clone, Copy)]
struct Held {
    binding: [u8; 32],
    token: Token,
}

impl Anchor {
    /// Opens the anchor of the store at the canonical path `store`.
    pub(super) fn open(folder: &Path, store: &Path) -> Result<Self, Error> {
        let canonical = disk::create_folder(folder)?;
        if canonical.starts_with(store) {
            return Err(Error::AnchorInStore(folder.to_owned()));
        }
        let place = Place::new(&machine_id(), store);
        let file = LockedFile::open(canonical.join(place.file_name()), true)?;
        disk::sync_folder(&canonical)?;

        let held = Held::parse(&file.read(TOKEN.end)?, &file.path)?;
        Ok(Self { file, place, held })
    }

    /// Judges the file in the store's folder, whose first intact copy has this `header`.
    ///
    /// The old token counts too: the anchor still has it after a crash in mid-commit, and nothing
    /// was released then.
    pub(super) fn judge(&self, store: &LockedFile, header: Header) -> Result<Verdict, Error> {
        let Some(held) = self.held else {
            return Ok(Verdict::Copy(Copied::NoAnchor));
        };
        let is_retired = header.standing == Standing::Retired;
        let binding = self.place.binding_of(&store.metadata()?);
        let last_live = if is_retired { header.old } else { header.new };
        Ok(match self.ticket() {
            Some(token) if is_retired && header.new == token => Verdict::Arrived,
            Some(token) if [arrival(token), token].contains(&header.old) => Verdict::Current,
            Some(_) => Verdict::Copy(Copied::OtherCommit),
            None if held.binding == leaving(binding, last_live) => Verdict::Leaving(held.token),
            None if held.binding != binding => Verdict::Copy(Copied::OtherFile),
            None if [header.old, header.new].contains(&held.token) => Verdict::Current,
            None => Verdict::Copy(Copied::OtherCommit),
        })
    }

    /// Whether a store has lived here, and has not moved away. The `draft` of one that was never
    /// finished does not count.
    pub(super) fn has_had_a_store(&self, draft: Option<Metadata>) -> bool {
        let draft = draft.map(|draft| self.place.binding_of(&draft));
        let is_settled = |held: Held| held.token != VACANT && Some(held.binding) != draft;
        self.ticket().is_none() && self.held.is_some_and(is_settled)
    }

    /// The token of a store that is on its way here. It is bound to the place, but to no file yet.
    pub(super) fn ticket(&self) -> Option<Token> {
        self.held
            .filter(|held| held.binding == self.place.binding(None))
            .map(|held| held.token)
    }

    /// Draws a move token, unless one is out already.
    pub(super) fn issue_ticket(&mut self, disk: &mut dyn Disk) -> Result<Token, Error> {
        let (binding, token) = (
            self.place.binding(None),
            self.ticket().unwrap_or_else(random),
        );
        self.write(disk, Held { binding, token })?;
        Ok(token)
    }

    pub(super) fn withdraw_ticket(&mut self, disk: &mut dyn Disk) -> Result<(), Error> {
        self.write(
            disk,
            Held {
                binding: [0; 32],
                token: VACANT,
            },
        )
    }

    /// Names the commit with this `header` as the last one.
    pub(super) fn set(
        &mut self,
        disk: &mut dyn Disk,
        store: &LockedFile,
        header: Header,
    ) -> Result<(), Error> {
        let binding = self.place.binding_of(&store.metadata()?);
        let token = match header.standing {
            Standing::Retired => VACANT,
            Standing::Live | Standing::Stale => header.new,
        };
        self.write(disk, Held { binding, token })
    }

    /// Notes that the commit with this `header` is good for nothing but retiring in favour of
    /// `token`. The retired file can start elsewhere as soon as it is written, so this comes first.
    pub(super) fn set_leaving(
        &mut self,
        disk: &mut dyn Disk,
        store: &LockedFile,
        header: Header,
        token: Token,
    ) -> Result<(), Error> {
        let binding = leaving(self.place.binding_of(&store.metadata()?), header.new);
        self.write(disk, Held { binding, token })
    }

    /// The record lies within one sector, which a disk writes whole or not at all.
    fn write(&mut self, disk: &mut dyn Disk, held: Held) -> Result<(), Error> {
        let version = CURRENT_VERSION.to_be_bytes();
        let bytes = [&SIGNATURE[..], &version, &held.binding, &held.token].concat();
        self.file.write_durably(disk, 0, &bytes)?;
        self.held = Some(held);
        Ok(())
    }
}

impl Held {
    /// An anchor that is empty or damaged holds nothing.
    fn parse(bytes: &[u8], path: &Path) -> Result<Option<Self>, Error> {
        if bytes.len() < VERSION.end || !bytes.starts_with(SIGNATURE) {
            return Ok(None);
        }
        let found = u16::from_be_bytes(field(bytes, VERSION));
        if found > CURRENT_VERSION {
            let path = path.to_owned();
            return Err(Error::Newer { path, found });
        }
        Ok((bytes.len() == TOKEN.end).then(|| Self {
            binding: field(bytes, BINDING),
            token: field(bytes, TOKEN),
        }))
    }
}

/// The binding of a file that is retiring from the commit `last_live`.
fn leaving(binding: [u8; 32], last_live: Token) -> [u8; 32] {
    Sha256::new_with_prefix(binding)
        .chain_update(last_live)
        .finalize()
        .into()
}

/// A path on a machine, each as its hash.
struct Place {
    machine: [u8; 32],
    path: [u8; 32],
}

impl Place {
    fn new(machine: &[u8], path: &Path) -> Self {
        let path = Sha256::digest(path.as_os_str().as_bytes()).into();
        Self {
            machine: Sha256::digest(machine).into(),
            path,
        }
    }

    fn file_name(&self) -> String {
        hex::encode(&self.path[..16])
    }

    /// A file is known by its inode and, as file systems reuse those at once, its time of birth.
    /// The device number is left out, because it can change at a reboot.
    fn binding_of(&self, file: &Metadata) -> [u8; 32] {
        let born = file.created().ok();
        let born = born.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        self.binding(Some((file.ino(), born.unwrap_or_default())))
    }

    fn binding(&self, file: Option<(u64, Duration)>) -> [u8; 32] {
        let mut hash = Sha256::new_with_prefix(self.machine).chain_update(self.path);
        if let Some((inode, born)) = file {
            hash.update(inode.to_be_bytes());
            hash.update(born.as_nanos().to_be_bytes());
        }
        hash.finalize().into()
    }
}

/// Empty on a system that has none, where the path and the file's identity must do.
fn machine_id() -> Vec<u8> {
    let id = fs::read("/etc/machine-id").or_else(|_| fs::read("/var/lib/dbus/machine-id"));
    id.unwrap_or_default().trim_ascii().to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Any change to the name or the binding would make every user's store look like a copy.
    #[test]
    fn an_anchor_of_version_1_opens_and_a_newer_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("6096c3622f819efb414f50c805f86573");
        let store = Path::new("/home/alice/key");
        let mut fixture = include_bytes!("../../tests/fixtures/anchor-v1").to_vec();
        fs::write(&path, &fixture).unwrap();
        let held = Anchor::open(folder.path(), store).unwrap().held.unwrap();
        let file = (42, Duration::from_secs(1_700_000_000));
        assert_eq!(
            held.binding,
            Place::new(b"machine", store).binding(Some(file))
        );
        assert_eq!(held.token, [7; 16]);

        fixture[VERSION.end - 1] = 2;
        fs::write(&path, &fixture).unwrap();
        assert!(matches!(
            Anchor::open(folder.path(), store),
            Err(Error::Newer { found: 2, .. })
        ));
    }
}
