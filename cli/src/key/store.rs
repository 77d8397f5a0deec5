//! `pqsk key passphrase` and `pqsk key move`, which work on a software key that is not running.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pqsk_desktop::{Store, Ticket};
use serde_json::json;

use super::input::{self, Consent, Secret};
use super::{done, print, report};

/// The name under which systemd hands a service the passphrase that it keeps encrypted.
const CREDENTIAL: &str = "pqsk-passphrase";

#[derive(clap::Args)]
pub(super) struct StoreArgs {
    /// The folder with the key's secrets [default: $XDG_DATA_HOME/pqsk/key]
    #[arg(long = "store", value_name = "DIR")]
    pub(super) folder: Option<PathBuf>,
    /// The folder with the anchor that notices a restore [default: $XDG_STATE_HOME/pqsk/anchors]
    #[arg(long, value_name = "DIR")]
    anchors: Option<PathBuf>,
    /// Read the store's passphrase from the first line of this file
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// Give up a store that has gone from this folder, so that another can take its place
    #[arg(long)]
    afresh: bool,
}

impl StoreArgs {
    pub(super) fn folder(&self) -> Result<PathBuf> {
        let folder = self.folder.clone().or_else(Store::default_folder);
        folder.context("there is no home folder; pass --store DIR")
    }

    /// The store, without its passphrase.
    pub(super) fn locked(&self) -> Result<Store> {
        let mut store = Store::new(self.folder()?);
        if let Some(folder) = &self.anchors {
            store = store.anchors(folder);
        }
        Ok(if self.afresh { store.afresh() } else { store })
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

#[derive(clap::Args)]
#[command(after_help = "\
To move to another machine:
  1. There:  pqsk key move --store NEW --expect          prints a move token
  2. Here:   pqsk key move --store OLD --ticket TOKEN    retires OLD
  3. Copy OLD/flash into NEW by any means, and run the key there.")]
pub(super) struct Move {
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    step: Step,
    #[command(flatten)]
    consent: Consent,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Step {
    /// Move the store to this folder on the same machine
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Make the empty --store expect a moved store, and print its move token
    #[arg(long)]
    expect: bool,
    /// Retire the store, so that it starts only in the folder that printed this move token
    #[arg(long, value_name = "TOKEN")]
    ticket: Option<Ticket>,
    /// Call a move off: stop expecting, or revive a retired store without its positions
    #[arg(long)]
    abandon: bool,
}

pub(super) fn relocate(args: Move) -> Result<()> {
    let store = args.store.unlocked()?;
    let folder = args.store.folder()?;
    let folder = folder.display();
    match args.step {
        Step { to: Some(to), .. } => {
            store.move_to(&to)?;
            done(
                args.json,
                &format!(
                    "Moved to {}. The retired {folder} still holds your secrets, so delete it.",
                    to.display()
                ),
            )
        }
        Step {
            ticket: Some(ticket),
            ..
        } => {
            args.consent.confirm(&format!(
                "Retire {folder}, so that it never starts here again?"
            ))?;
            store.retire(ticket)?;
            done(
                args.json,
                &format!(
                    "Retired. Copy {folder}/flash into the folder that printed the token, run the \
                 key there, and then delete {folder}."
                ),
            )
        }
        Step { expect: true, .. } => {
            let ticket = store.expect_move()?.to_string();
            report(args.json, &json!({ "ticket": ticket }), &ticket)
        }
        Step { .. } => {
            if store.exists() {
                args.consent.confirm(&format!(
                    "Revive {folder} as a copy, whose credentials of pure suites never sign again?"
                ))?;
            }
            store.abandon_move()?;
            done(args.json, "The move is called off.")
        }
    }
}
