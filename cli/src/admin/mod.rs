//! `pqsk admin`: what an operator does to a server's database, while it runs or not.

mod account;
mod archive;
mod audit;
mod client;
mod enrol;
mod list;

use std::fmt::{self, Write as _};
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use pqsk_rp::store::{SqlStore, StoreError};
use pqsk_rp::{Accounts, Actor, Error};

use crate::attest::read_issuer;
use crate::settings::DEFAULT_DATABASE;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The server's database: sqlite:FILE or postgres://USER@HOST/DATABASE
    #[arg(long, global = true, env = "PQSK_DATABASE", value_name = "URL", default_value = DEFAULT_DATABASE, hide_env_values = true)]
    database: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List credentials, of one user or of all
    List(list::Args),
    /// Show an account, or change its e-mail address, name, groups or standing
    Account(account::Args),
    /// Let a key that a classical session added count as post-quantum; first ask its owner
    Confirm {
        /// As `list` prints it
        id: String,
    },
    /// Delete a credential for good, end its sessions, and cancel the account's link
    Revoke {
        /// As `list` prints it
        id: String,
    },
    /// Revoke an issued key: mark its tickets as spent, and delete the credentials that they admitted
    RevokeKey {
        /// The file `issuer` from `pqsk attest init`
        issuer: PathBuf,
        /// The key's number, as `key provision` and `audit` print it
        number: u32,
    },
    /// Delete an account and its credentials for good, and end its sessions
    Delete { username: String },
    /// Let a credential that was suspended as a possible clone sign in again
    Unsuspend {
        /// As `list` prints it
        id: String,
    },
    /// Print a one-time link that adds a key to an account
    #[command(alias = "enroll")]
    Enrol(enrol::Args),
    /// Manage the applications that sign in with OpenID Connect
    #[command(subcommand)]
    Client(client::Command),
    /// Show the audit trail, newest first, of one user or of all; or seal and verify it
    Audit(audit::Args),
    /// Save the whole database in a new file, while the server runs or not
    Backup { file: PathBuf },
    /// Go back to what `backup` saved, but for later removals and suspensions; end all sessions and links
    Restore { file: PathBuf },
}

pub(crate) fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    // The library's own message is for a site's users, and leaves the cause out.
    runtime
        .block_on(open_and_execute(args))
        .map_err(|error| match error.downcast() {
            Ok(Error::Store(cause)) => cause.into(),
            Ok(Error::NameRetired) => anyhow::anyhow!(
                "another account has had that name, and applications that go by names would hand \
                 over what was theirs; --reuse-name gives it out all the same"
            ),
            Ok(error) => error.into(),
            Err(error) => error,
        })
}

async fn open_and_execute(Args { database, command }: Args) -> Result<()> {
    let out = &mut stdout();
    match command {
        // The database may be missing or damaged.
        Command::Restore { file } => archive::restore(&database, &file, out).await,
        // Opening the accounts would migrate them, and an archive is wanted before that.
        Command::Backup { file } => archive::backup(&database, &file, out).await,
        Command::Audit(audit::Args {
            command: Some(command),
            username,
            user,
            ..
        }) => {
            ensure!(
                username.or(user).is_none(),
                "the log is sealed as a whole: name no user"
            );
            audit::sealed::run(command, &database).await
        }
        command => {
            let opening = SqlStore::open_existing(&database);
            with_store(opening, async |store| execute(command, store, out).await).await
        }
    }
}

async fn with_store<T>(
    opening: impl Future<Output = Result<SqlStore, StoreError>>,
    work: impl AsyncFnOnce(&SqlStore) -> Result<T>,
) -> Result<T> {
    let store = opening.await.context("cannot open the database")?;
    let result = work(&store).await;
    store.close().await;
    result
}

async fn execute(command: Command, store: &SqlStore, out: &mut impl Write) -> Result<()> {
    let accounts = Accounts::open(store.clone()).await?;
    let accounts = accounts.by(Actor::named("command line"));
    match command {
        Command::Account(args) => account::run(args, &accounts, out).await?,
        Command::Confirm { id } => {
            let username = accounts.confirm(&id).await?;
            let name = Quoted(&username);
            writeln!(out, "That credential of {name} counts as post-quantum.")?;
        }
        Command::List(args) => list::run(args, &accounts, out).await?,
        Command::Revoke { id } => {
            let username = accounts.revoke(&id).await?;
            writeln!(out, "Revoked a credential of {}.", Quoted(&username))?;
        }
        Command::RevokeKey { issuer, number } => {
            let issuer = read_issuer(&issuer)?;
            let usernames = accounts.revoke_key(&issuer, number).await?;
            writeln!(out, "Revoked key number {number} of issuer {issuer}.")?;
            if usernames.is_empty() {
                writeln!(out, "It has no credential in this database.")?;
            }
            for username in usernames {
                writeln!(out, "Revoked a credential of {}.", Quoted(&username))?;
            }
        }
        Command::Unsuspend { id } => {
            let username = accounts.unsuspend(&id).await?;
            writeln!(out, "That credential of {} can sign in.", Quoted(&username))?;
        }
        Command::Delete { username } => {
            accounts.delete(&username).await?;
            writeln!(out, "Deleted the account {}.", Quoted(&username))?;
        }
        Command::Enrol(args) => enrol::run(args, &accounts, out).await?,
        Command::Backup { .. } | Command::Restore { .. } => unreachable!("the caller runs these"),
        Command::Client(command) => client::run(command, &accounts, out).await?,
        Command::Audit(args) => audit::run(args, &accounts, out).await?,
    }
    Ok(())
}

/// A user's text between double quotes. Only what could end the quotes or steer a terminal is
/// escaped: `Debug` would escape the vowel signs of many scripts too.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            let moves_text = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            match c.is_control() || moves_text || matches!(c, '"' | '\\') {
                true => write!(f, "{}", c.escape_default())?,
                false => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}

fn time(unix_seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_seconds)).to_string()
}
