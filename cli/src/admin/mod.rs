//! `pqsk admin`: what an operator does to a server's database, while it runs or not.

use std::io::{Write, stdout};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use clap::Subcommand;
use pqsk_rp::store::SqlStore;
use pqsk_rp::{AccountInfo, Accounts, Config, Error};

use crate::serve::DEFAULT_DATABASE;

const PAGE: u32 = 500;
const DEFAULT_ORIGIN: &str = "http://localhost:8080";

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
    List {
        username: Option<String>,
        /// Print one JSON object a line, for each account
        #[arg(long)]
        json: bool,
    },
    /// Delete a credential for good, and end its sessions
    Revoke {
        /// As `list` prints it
        id: String,
    },
    /// Delete an account and its credentials for good, end its sessions and free its name
    Delete { username: String },
    /// Let a credential that was suspended as a possible clone sign in again
    Unsuspend {
        /// As `list` prints it
        id: String,
    },
    /// Print a one-time link that adds a key to an account
    #[command(alias = "enroll")]
    Enrol {
        username: String,
        /// Make the account, which must not exist yet
        #[arg(long)]
        new: bool,
        /// The site's address as browsers see it; of several, the first is used [default: http://localhost:8080]
        #[arg(long, env = "PQSK_ORIGIN", value_name = "URL", value_delimiter = ',')]
        origin: Vec<String>,
        /// How long the link works
        #[arg(long, value_name = "TIME", default_value = "24h", value_parser = duration_as_typed)]
        valid_for: (Duration, String),
    },
    /// Show the audit trail, newest first, of one user or of all
    Audit {
        username: Option<String>,
        /// How many events to show
        #[arg(long, value_name = "COUNT", default_value_t = 100)]
        limit: u32,
        /// Print one JSON object a line, for each event
        #[arg(long)]
        json: bool,
    },
}

pub(crate) fn run(args: Args) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let store = SqlStore::open_existing(&args.database)
            .await
            .context("cannot open the database")?;
        let result = execute(
            args.command,
            Accounts::open(store.clone()).await?,
            &mut stdout(),
        )
        .await;
        store.close().await;
        result
    })
}

async fn execute(command: Command, accounts: Accounts, out: &mut impl Write) -> Result<()> {
    match command {
        Command::List { username, json } => list(&accounts, username.as_deref(), json, out).await?,
        Command::Revoke { id } => {
            let username = accounts.revoke(&id.trim().to_ascii_lowercase()).await?;
            writeln!(out, "Revoked a credential of {username:?}.")?;
        }
        Command::Unsuspend { id } => {
            let username = accounts.unsuspend(&id.trim().to_ascii_lowercase()).await?;
            writeln!(out, "That credential of {username:?} can sign in.")?;
        }
        Command::Delete { username } => {
            accounts.delete(&username).await?;
            writeln!(out, "Deleted the account {username:?}.")?;
        }
        Command::Enrol {
            username,
            new,
            origin,
            valid_for: (lifetime, typed),
        } => {
            let origin = origin
                .iter()
                .map(|url| url.trim())
                .find(|url| !url.is_empty());
            let site = Config::new([origin.unwrap_or(DEFAULT_ORIGIN)])?;
            if new {
                match accounts.create(&username).await {
                    Err(Error::UsernameTaken) => {
                        bail!("{username:?} exists; leave out --new to add a key to that account")
                    }
                    created => created?,
                };
            }
            let token = match accounts.create_enrolment(&username, lifetime).await {
                Err(Error::UnknownAccount) => {
                    bail!("there is no account {username:?}; --new makes one")
                }
                issued => issued?,
            };
            writeln!(out, "{}#enrol={}", site.origins[0], token.as_str())?;
            eprintln!("Whoever opens this link within {typed} can add one key to the account.");
            if origin.is_none() {
                eprintln!(
                    "warning: the link is for {DEFAULT_ORIGIN}; name your site with --origin or PQSK_ORIGIN"
                );
            }
        }
        Command::Audit {
            username,
            limit,
            json,
        } => {
            for event in accounts.events(username.as_deref(), None, limit).await? {
                if json {
                    writeln!(out, "{}", serde_json::to_string(&event)?)?;
                } else {
                    let (kind, id) = (
                        event.kind.name(),
                        event.credential_id.as_deref().unwrap_or("-"),
                    );
                    writeln!(
                        out,
                        "{}  {kind:16}  {id:32}  {:?}  {}",
                        time(event.at),
                        event.username,
                        event.detail
                    )?;
                }
            }
        }
    }
    Ok(())
}

async fn list(
    accounts: &Accounts,
    username: Option<&str>,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let mut page = match username {
        Some(username) => vec![accounts.get(username).await?],
        None => accounts.list(None, PAGE).await?,
    };
    if !json {
        writeln!(
            out,
            "{:32}  {:17}  {:9}  {:20}  USER AND LABEL",
            "ID", "ALGORITHM", "STATE", "LAST USED"
        )?;
    }
    while let Some(last) = page.last() {
        for account in &page {
            if json {
                writeln!(out, "{}", serde_json::to_string(account)?)?;
            } else {
                print_account(account, out)?;
            }
        }
        if username.is_some() {
            break;
        }
        page = accounts.list(Some(&last.username), PAGE).await?;
    }
    Ok(())
}

/// Names are quoted and escaped, since users chose them.
fn print_account(account: &AccountInfo, out: &mut impl Write) -> Result<()> {
    if account.credentials.is_empty() {
        writeln!(
            out,
            "{:32}  {:17}  {:9}  {:20}  {:?}",
            "-", "-", "no keys", "-", account.username
        )?;
    }
    for key in &account.credentials {
        let state = if key.suspended { "suspended" } else { "active" };
        let used = key.last_used_at.map_or("never".to_owned(), time);
        let (id, algorithm) = (&key.id, key.algorithm.name());
        writeln!(
            out,
            "{id:32}  {algorithm:17}  {state:9}  {used:20}  {:?} {:?}",
            account.username, key.label
        )?;
    }
    Ok(())
}

fn duration_as_typed(text: &str) -> Result<(Duration, String), humantime::DurationError> {
    Ok((humantime::parse_duration(text)?, text.trim().to_owned()))
}

fn time(unix_seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_seconds)).to_string()
}
