//! Where the software key's store is, and `pqsk key passphrase`.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pqsk_desktop::Store;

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
    passphrase_file: Option<PathBuf>,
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
        Ok(store.passphrase(&self.passphrase(ask_passphrase)?))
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

pub(super) fn ask_passphrase() -> Result<Secret> {
    pqsk_desktop::passphrase_dialog().map_or_else(|| input::secret("store's passphrase"), Ok)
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
