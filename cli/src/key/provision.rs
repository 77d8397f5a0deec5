//! `pqsk key provision`: moving one file of attestation tickets onto a key.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::pair::Private;
use super::{Target, input};
use crate::attest::read_bundle;

#[derive(clap::Args)]
pub(super) struct Args {
    /// One key's file from `pqsk attest init`. It is deleted once the key has the tickets
    file: PathBuf,
    /// Discard the key's unspent tickets for the same site, if it has any
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    route: Private,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let (bundle, name) = (read_bundle(&args.file)?, args.file.display());
    let install = || -> Result<u64> {
        let mut client = args.route.connect(&args.target)?;
        let token = input::token_if_needed(&mut client)?;
        eprintln!("Touch the key again, to install the tickets.");
        Ok(client.install_tickets(token.as_ref(), &bundle, args.replace)?)
    };
    let left = install().with_context(|| format!("{name} is kept"))?;
    delete(&args.file).with_context(|| {
        format!("the key has the tickets, but {name} is still there; delete it, and put it on no other key")
    })?;

    let (issuer, number) = (bundle.issuer(), bundle.key());
    args.target.report(
        &json!({
            "ok": true,
            "issuer": hex::encode(issuer.id()),
            "scheme": issuer.scheme().to_string(),
            "key": number,
            "left": left,
        }),
        &format!("This is now key number {number} of issuer {issuer}. Tickets left: {left}.\nDeleted {name}."),
    )
}

/// Deletes the file itself, and not just a link to it. A pipe leaves nothing to delete.
fn delete(path: &Path) -> std::io::Result<()> {
    match path.metadata()?.is_file() {
        true => fs::remove_file(path.canonicalize()?),
        false => Ok(()),
    }
}
