//! Where the software key's store is, and `pqsk key passphrase`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pqsk_desktop::{Error, Key, Options, Store, Touch, passphrase_dialog};

use super::input::{self, Secret};
use super::print;

/// The name under which systemd hands a service the passphrase that it keeps encrypted.
const CREDENTIAL: &str = "pqsk-passphrase";

#[derive(clap::Args)]
pub(super) struct StoreArgs {
    /// The folder with the key's secrets [default: $XDG_DATA_HOME/pqsk/key]
    #[arg(long = "store", value_name = "DIR")]
    pub(super) folder: Option<PathBuf>,
    /// Read the store's passphrase from the first line of this file
    #[arg(long, value_name = "FILE")]
    pub(super) passphrase_file: Option<PathBuf>,
}

impl StoreArgs {
    pub(super) fn folder(&self) -> Result<PathBuf> {
        let folder = self.folder.clone().or_else(Store::default_folder);
        folder.context("there is no home folder; pass --store DIR")
    }

    /// The store, without its passphrase.
    pub(super) fn locked(&self) -> Result<Store> {
        Ok(Store::new(self.folder()?))
    }

    /// The store, with its passphrase if it needs one.
    pub(super) fn unlocked(&self) -> Result<Store> {
        let store = self.locked()?;
        if self.passphrase_file.is_none() && !store.is_encrypted()? {
            return Ok(store);
        }
        if self.passphrase_file().is_some() || !store.uses_keyring()? {
            return Ok(store.passphrase(&self.passphrase(|| ask_passphrase(""))?));
        }
        let why = match store.unlock_from_keyring() {
            Err(why @ Error::Keyring(_)) => why,
            opened => return Ok(opened?),
        };
        let why = format!("Nothing is lost, but {why}. The store's passphrase opens it too");
        let passphrase = ask_passphrase(&format!("{why}.\n")).context(why)?;
        let store = store.passphrase(&passphrase);
        match store.use_keyring() {
            Ok(()) => eprintln!("The keyring holds the store's key again."),
            Err(Error::Keyring(_) | Error::InUse(_) | Error::WrongPassphrase) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(store)
    }

    /// Encrypts a plain store, or creates an encrypted one, and returns it with its passphrase.
    pub(super) fn encrypt(&self) -> Result<(Store, Secret)> {
        let (store, passphrase) = (self.locked()?, self.passphrase(ask_new_passphrase)?);
        store.change_passphrase(Some(&passphrase))?;
        let store = store.passphrase(&passphrase);
        use_keyring(&store)?;
        Ok((store, passphrase))
    }

    /// The passphrase from a file or from systemd, or else from `ask`.
    pub(super) fn passphrase(&self, ask: impl FnOnce() -> Result<Secret>) -> Result<Secret> {
        self.passphrase_file()
            .map_or_else(ask, |path| input::secret_file(&path))
    }

    pub(super) fn passphrase_file(&self) -> Option<PathBuf> {
        let credential = env::var_os("CREDENTIALS_DIRECTORY")
            .map(|folder| Path::new(&folder).join(CREDENTIAL))
            .filter(|path| path.exists());
        self.passphrase_file.clone().or(credential)
    }
}

/// Runs the key once if it never has, and says so. Until then an archive would restore nothing.
pub(super) fn draw_master_keys(store: &Store) -> Result<bool> {
    let is_blank = store.is_blank()?;
    if is_blank {
        drop(Key::start(Options::new(store.clone()).touch(Touch::Auto))?);
    }
    Ok(is_blank)
}

/// A desktop without a keyring is no failure.
pub(super) fn use_keyring(store: &Store) -> Result<()> {
    match store.use_keyring() {
        Ok(()) => eprintln!("The keyring holds the store's key, so the key starts without asking."),
        Err(why @ Error::Keyring(_)) => {
            eprintln!("The key will ask for the passphrase at each start, as {why}.");
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

pub(super) fn ask_passphrase(preface: &str) -> Result<Secret> {
    eprint!("{preface}");
    passphrase_dialog(&format!("{preface}Passphrase of the key's store:"))
        .map_or_else(|| input::secret("store's passphrase"), Ok)
}

fn ask_new_passphrase() -> Result<Secret> {
    const WHY: &str = "Choose a passphrase for the key's store, and write it down.\n\
        It opens your passkeys if the keyring is ever reset, and it opens their archive.";
    let Some(passphrase) = passphrase_dialog(WHY) else {
        eprintln!("{WHY}");
        return input::new_secret("new passphrase");
    };
    ensure!(
        passphrase_dialog("Enter it again:").as_ref() == Some(&passphrase),
        "the two entries differ, so nothing was changed"
    );
    Ok(passphrase)
}

#[derive(clap::Args)]
pub(super) struct Passphrase {
    #[command(flatten)]
    store: StoreArgs,
    /// Keep the store unencrypted from now on
    #[arg(long)]
    remove: bool,
}

pub(super) fn passphrase(args: &Passphrase) -> Result<()> {
    let store = args.store.unlocked()?;
    let folder = args.store.folder()?;
    let folder = folder.display();
    if args.remove {
        ensure!(
            store.is_encrypted()?,
            "there is no encrypted store in {folder}"
        );
        store.change_passphrase(None)?;
        return print("The store is no longer encrypted.");
    }
    let existed = store.exists();
    store.change_passphrase(Some(&input::new_secret("new passphrase")?))?;
    match existed {
        true => print("The store is encrypted with the new passphrase."),
        false => print(&format!("Created an encrypted store in {folder}.")),
    }
}
