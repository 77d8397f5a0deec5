//! The store: the key's flash in a file, with an anchor that notices when the file is put back.
//!
//! A commit writes and syncs the file's first copy, then its second, then the anchor. So one copy
//! is always whole, and once the anchor names a commit, neither copy holds an older one to fall
//! back to.

mod anchor;
mod archive;
mod cipher;
mod flash;
mod format;
mod relocate;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use pqsk_client::shared::normalized;
use pqsk_ctap::archive::irreplaceable;
use pqsk_durable::{self as disk, LockedFile};
pub(crate) use pqsk_durable::{Disk, RealDisk};
use zeroize::Zeroizing;

pub use self::anchor::Copied;
use self::anchor::{Anchor, Token, Verdict};
pub use self::archive::Archive;
use self::cipher::Cipher;
use self::flash::ERASED;
pub(crate) use self::flash::Flash;
use self::format::{Header, Intact, MAX_FILE_LEN, MAX_PAGES, PAGE_LEN, Standing};
pub use self::relocate::Ticket;
use crate::error::cannot;
use crate::{Error, random};

const FILE_NAME: &str = "flash";
/// The file's name until it is complete.
const DRAFT_NAME: &str = "flash.new";
const UNLOCKED_READS: usize = 8;

/// Where a software key keeps its secrets, and what it takes to open them.
#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    anchors: Option<PathBuf>,
    passphrase: Option<Zeroizing<String>>,
    afresh: bool,
}

impl Store {
    /// The store in `folder`, which is created when first used.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            anchors: None,
            passphrase: None,
            afresh: false,
        }
    }

    /// The folder of the standard store, `$XDG_DATA_HOME/pqsk/key`, unless there is no home.
    pub fn default_folder() -> Option<PathBuf> {
        crate::xdg_folder("XDG_DATA_HOME", ".local/share").map(|data| data.join("pqsk/key"))
    }

    /// Keeps the anchor in `folder`, in place of `$XDG_STATE_HOME/pqsk/anchors`.
    #[must_use]
    pub fn anchors(mut self, folder: impl Into<PathBuf>) -> Self {
        self.anchors = Some(folder.into());
        self
    }

    /// The folder of the anchors unless [`Store::anchors`] names another.
    pub fn default_anchors() -> Result<PathBuf, Error> {
        crate::xdg_folder("XDG_STATE_HOME", ".local/state")
            .map(|state| state.join("pqsk/anchors"))
            .ok_or(Error::NoAnchorFolder)
    }

    /// Opens the store with this passphrase, or encrypts it with it if the store is new.
    #[must_use]
    pub fn passphrase(mut self, passphrase: &str) -> Self {
        self.passphrase = Some(normalized(passphrase));
        self
    }

    /// Lets a new store take the place of one that has gone from this folder. Should the old one
    /// come back, it counts as a copy. A store that is there is opened as usual.
    #[must_use]
    pub fn afresh(mut self) -> Self {
        self.afresh = true;
        self
    }

    /// Whether the store has been created.
    pub fn exists(&self) -> bool {
        // A link whose target is missing counts, as a new store must not take its place.
        self.folder.join(FILE_NAME).symlink_metadata().is_ok()
    }

    /// Whether the store exists and needs a passphrase.
    pub fn is_encrypted(&self) -> Result<bool, Error> {
        if !self.exists() {
            return Ok(false);
        }
        let (file, path) = self.read_unlocked()?;
        Ok(Intact::find(&file, &path)?.is_encrypted())
    }

    /// Encrypts the store with a new passphrase, or decrypts it. A missing store is created.
    ///
    /// A copy is refused: it may be the original under another name, which a commit would spoil.
    pub fn change_passphrase(&self, new: Option<&str>) -> Result<(), Error> {
        let cipher = new.map(|new| Cipher::new(&normalized(new))).transpose()?;
        let mut store = self.open(Box::new(RealDisk))?.current()?;
        store.cipher = cipher;
        store.commit()
    }

    /// Opens the store to run a key from it, creating it if need be.
    pub(crate) fn open(&self, disk: Box<dyn Disk>) -> Result<OpenStore, Error> {
        let home = self.enter()?;
        if !self.exists() {
            if home.anchor.ticket().is_some() {
                return Err(Error::Expecting(self.folder.clone()));
            }
            let cipher = self
                .passphrase
                .as_deref()
                .map(|text| Cipher::new(text))
                .transpose()?;
            let flash = vec![ERASED; MAX_PAGES * PAGE_LEN].into();
            return OpenStore::create(home, disk, cipher, flash, Standing::Live);
        }
        let store = self.load(home, disk)?;
        if store.header.standing == Standing::Retired {
            return Err(Error::Retired(self.folder.clone()));
        }
        Ok(store)
    }

    /// Reads the file and says where it is, while a key may be writing it.
    fn read_unlocked(&self) -> Result<(Zeroizing<Vec<u8>>, PathBuf), Error> {
        if !self.exists() {
            return Err(Error::NoStore(self.folder.clone()));
        }
        let path = self.folder.join(FILE_NAME);
        let mut reads = 1..UNLOCKED_READS;
        loop {
            let file = File::open(&path).map_err(cannot("open", &path))?;
            let bytes = disk::read(&file, &path, MAX_FILE_LEN)?;
            // One copy is whole at any moment, but a slow read can meet the writes of both.
            if Intact::find(&bytes, &path).is_ok() || reads.next().is_none() {
                return Ok((bytes, path));
            }
        }
    }

    /// Locks the folder and its anchor.
    fn enter(&self) -> Result<Home, Error> {
        let anchors = self.anchors.clone();
        let anchors = anchors.map_or_else(Self::default_anchors, Ok)?;
        // An empty folder would be in the way of the real one when that is put back.
        if !self.folder.exists() {
            let whole = self.folder.components().as_path();
            if let Some(link) = whole.ancestors().find(|at| at.is_symlink() && !at.exists()) {
                let cause = "it leads nowhere. Mount its disk, or remove the link";
                return Err(cannot("follow the link", link)(std::io::Error::other(
                    cause,
                )));
            }
            self.check_not_missing(&Anchor::open(&anchors, &disk::resolve(&self.folder)?)?)?;
        }
        let path = disk::create_folder(&self.folder)?;
        let lock = File::open(&path).map_err(cannot("open", &path))?;
        disk::claim(&lock, &path)?;
        if holds_only_a_store(&path)? {
            disk::restrict(&lock, &path, 0o700)?;
        } else if lock.metadata().map_err(cannot("inspect", &path))?.mode() & 0o002 != 0 {
            return Err(Error::NotPrivate(path));
        }
        let anchor = Anchor::open(&anchors, &path)?;
        self.check_not_missing(&anchor)?;
        Ok(Home {
            anchor,
            path,
            _lock: lock,
        })
    }

    /// Whatever started in the place of a missing store would overwrite its anchor.
    fn check_not_missing(&self, anchor: &Anchor) -> Result<(), Error> {
        let draft = self.folder.join(DRAFT_NAME).metadata().ok();
        if !self.exists() && !self.afresh && anchor.has_had_a_store(draft) {
            return Err(Error::Missing(self.folder.clone()));
        }
        Ok(())
    }

    fn load(&self, home: Home, disk: Box<dyn Disk>) -> Result<OpenStore, Error> {
        let path = home.path.join(FILE_NAME);
        let file = LockedFile::open(path.clone(), false)?;
        let bytes = file.read(MAX_FILE_LEN)?;
        let intact = Intact::find(&bytes, &path)?;
        let (flash, cipher) = intact.open(self.passphrase.as_deref().map(String::as_str))?;
        let (header, sealed) = (intact.header, Zeroizing::new(intact.bytes.to_vec()));
        let verdict = home.anchor.judge(&file, header)?;

        let mut store = OpenStore {
            home,
            file,
            disk,
            header,
            cipher,
            flash,
            sealed,
            is_synced: false,
            copied: None,
        };
        match verdict {
            Verdict::Copy(why) => {
                store.copied = Some(why);
                // The original's anchor holds the token that came with the file, and would accept
                // a commit that named it as its old one.
                store.header.new = random();
            }
            Verdict::Arrived => {
                // This commit uses up the move token, so the same file cannot arrive twice.
                store.header.new = anchor::arrival(header.new);
                store.commit()?;
            }
            Verdict::Leaving(token) if header.standing == Standing::Live => store.retire(token)?,
            // What we read may be a commit that was cut short, or that reached only the page
            // cache. Writing the same bytes again completes it, and mends a damaged copy.
            Verdict::Current | Verdict::Leaving(_) => store.write()?,
        }
        if store.header.standing == Standing::Stale {
            store.copied = Some(Copied::Marked);
        }
        Ok(store)
    }
}

/// Whether the folder is ours to make private: the user may have named one with other uses.
fn holds_only_a_store(folder: &Path) -> Result<bool, Error> {
    let mut entries = fs::read_dir(folder)
        .map_err(cannot("list", folder))?
        .flatten();
    Ok(entries.all(|entry| {
        let name = entry.file_name();
        name == FILE_NAME || name == DRAFT_NAME || entry.file_type().is_ok_and(|t| t.is_socket())
    }))
}

/// A store's folder and anchor, both locked.
struct Home {
    path: PathBuf,
    anchor: Anchor,
    _lock: File,
}

impl Home {
    fn draft(&self) -> Result<LockedFile, Error> {
        let draft = LockedFile::open(self.path.join(DRAFT_NAME), true)?;
        draft
            .file
            .set_len(0)
            .map_err(cannot("empty", &draft.path))?;
        Ok(draft)
    }

    /// Renaming keeps the inode, to which the anchor may already be bound.
    fn publish(&self, draft: &mut LockedFile) -> Result<(), Error> {
        let path = self.path.join(FILE_NAME);
        disk::publish(&draft.path, &path)?;
        draft.path = path;
        Ok(())
    }
}

/// A store that this process holds. After a failed commit it must be dropped.
pub(crate) struct OpenStore {
    home: Home,
    file: LockedFile,
    disk: Box<dyn Disk>,
    header: Header,
    cipher: Option<Cipher>,
    /// The flash as the key sees it, which reaches the disk at the next commit.
    pub(crate) flash: Zeroizing<Vec<u8>>,
    /// One copy of the last commit, as it is in the file.
    sealed: Zeroizing<Vec<u8>>,
    /// Whether the last write succeeded, so that what the file holds is on the disk.
    is_synced: bool,
    /// Set if the flash was not current when it was opened.
    pub(crate) copied: Option<Copied>,
}

impl AsMut<[u8]> for OpenStore {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.flash
    }
}

impl OpenStore {
    fn create(
        home: Home,
        disk: Box<dyn Disk>,
        cipher: Option<Cipher>,
        flash: Zeroizing<Vec<u8>>,
        standing: Standing,
    ) -> Result<Self, Error> {
        let mut store = Self {
            file: home.draft()?,
            home,
            disk,
            header: Header {
                standing,
                old: random(),
                new: random(),
            },
            cipher,
            sealed: Zeroizing::new(vec![0; PAGE_LEN + flash.len()]),
            flash,
            is_synced: false,
            copied: None,
        };
        store.commit_as(standing, random())?;
        store.home.publish(&mut store.file)?;
        Ok(store)
    }

    /// Refuses a copy whose first commit would retire credentials that putting it back would save.
    pub(crate) fn check_harmless(&self) -> Result<(), Error> {
        let Some(why) = self.copied.filter(|&why| why != Copied::Marked) else {
            return Ok(());
        };
        let lost = irreplaceable(Flash::copy_of(&self.flash)).map_err(Error::Contents)?;
        match lost.is_empty() {
            true => Ok(()),
            false => Err(Error::WouldRetire(why, lost)),
        }
    }

    /// Refuses a copy.
    fn current(self) -> Result<Self, Error> {
        self.copied
            .map_or(Ok(self), |why| Err(Error::NotCurrent(why)))
    }

    /// Makes the flash durable and current. If it was a copy, its positions must be gone from it.
    pub(crate) fn commit(&mut self) -> Result<(), Error> {
        self.commit_as(Standing::Live, random())
    }

    /// Hands the positions to the folder that issued the move `token`.
    fn retire(&mut self, token: Token) -> Result<(), Error> {
        let anchor = &mut self.home.anchor;
        anchor.set_leaving(&mut *self.disk, &self.file, self.header, token)?;
        self.commit_as(Standing::Retired, token)
    }

    fn commit_as(&mut self, standing: Standing, token: Token) -> Result<(), Error> {
        self.header = Header {
            standing,
            old: self.header.new,
            new: token,
        };
        format::seal(
            self.header,
            self.cipher.as_ref(),
            &self.flash,
            &mut self.sealed,
        );
        self.write()
    }

    fn write(&mut self) -> Result<(), Error> {
        match std::mem::take(&mut self.is_synced) {
            true => self.file.update_twice(&mut *self.disk, &self.sealed)?,
            false => self.file.write_twice(&mut *self.disk, &self.sealed)?,
        }
        self.is_synced = true;
        self.home
            .anchor
            .set(&mut *self.disk, &self.file, self.header)
    }
}
