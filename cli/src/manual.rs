//! `pqsk manual`.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to write them to, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub(crate) fn run(Args { folder }: Args) -> anyhow::Result<()> {
    fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(crate::Cli::command(), &folder))
        .with_context(|| format!("cannot write the man pages to {folder:?}"))
}
