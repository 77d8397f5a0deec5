//! `pqsk key backup` and `pqsk key restore`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use pqsk_desktop::{Archive, Error, Irreplaceable, printable};
use serde_json::json;

use super::input::{self, Consent};
use super::store::{StoreArgs, ask_passphrase, draw_master_keys};
use super::{done, report};

#[derive(clap::Args)]
#[command(after_help = "\
The archive of an encrypted store has the store's passphrase. Otherwise it gets a new one, typed
or from --passphrase-file.")]
pub(super) struct Backup {
    /// The archive to write
    file: PathBuf,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    consent: Consent,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn backup(args: &Backup) -> Result<()> {
    let (store, file) = (args.store.locked()?, args.file.display());
    ensure!(store.exists(), Error::NoStore(args.store.folder()?));
    if args.file.exists() {
        Archive::read(&args.file)?;
        // It may be all that is left of another key.
        args.consent
            .confirm(&format!("Replace the archive {file}?"))?;
    }
    let (store, passphrase) = if store.is_encrypted()? {
        let passphrase = args.store.passphrase(|| ask_passphrase(""))?;
        (store.passphrase(&passphrase), passphrase)
    } else {
        let new = || input::new_secret("archive's new passphrase");
        (store, args.store.passphrase(new)?)
    };
    draw_master_keys(&store)?;
    let (archive, lost) = store.archive(&passphrase)?;
    archive.write(&args.file)?;

    let entry = |Irreplaceable {
                     suite, site, user, ..
                 }: &Irreplaceable| {
        json!({ "site": site, "user": user, "algorithm": suite.to_string() })
    };
    let entries: Vec<_> = lost.iter().map(entry).collect();
    let mut text = format!(
        "Wrote {file}.\n\
         A restore brings back the PIN, the settings, and every credential {}.\n\
         It has no discoverable credential that you register later, so write it again then.\n\
         The key's identity and any attestation tickets stay out, so a restored key must be paired anew.",
        if lost.is_empty() {
            "on the key"
        } else {
            "but those below"
        }
    );
    if !lost.is_empty() {
        text += "\nThese would not survive, so keep another way to sign in there:";
        text.extend(lost.iter().map(|one| {
            let (site, user) = (printable(&one.site), printable(&one.user));
            format!("\n  {site}, as \"{user}\" ({})", one.suite)
        }));
    }
    let json = json!({ "ok": true, "would_not_survive": entries });
    report(args.json, &json, &text)
}

#[derive(clap::Args)]
pub(super) struct Restore {
    /// The archive that `pqsk key backup` wrote
    file: PathBuf,
    #[command(flatten)]
    store: StoreArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn restore(args: &Restore) -> Result<()> {
    let (store, folder) = (args.store.locked()?, args.store.folder()?);
    let archive = Archive::read(&args.file)?;
    ensure!(!store.exists(), Error::Occupied(folder));
    let ask = || input::secret("archive's passphrase");
    store.restore(&archive, &args.store.passphrase(ask)?)?;
    let protection = match store.is_encrypted()? {
        true => "It is encrypted with the archive's passphrase",
        false => "Like the original, it is not encrypted",
    };
    let text = format!(
        "Restored to {}. {protection}.\n\
         Run the key, and sign in to each site once with your user name.",
        folder.display()
    );
    done(args.json, &text)
}
