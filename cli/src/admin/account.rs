//! `pqsk admin account`: what an operator says about an account.

use std::io::Write;

use anyhow::Result;
use pqsk_rp::{AccountChange, Accounts};

use super::Quoted;

#[derive(clap::Args)]
pub(super) struct Args {
    username: String,
    #[command(flatten)]
    details: Details,
    /// Make the user no longer an administrator
    #[arg(long, conflicts_with = "admin")]
    no_admin: bool,
    /// Shut the account out, and end its sessions, links, codes and tokens
    #[arg(long, conflicts_with = "enable")]
    disable: bool,
    /// Let its keys sign in again
    #[arg(long)]
    enable: bool,
    /// Give the account another user name
    #[arg(long, value_name = "USERNAME")]
    rename: Option<String>,
    /// Print the account as JSON
    #[arg(long)]
    json: bool,
}

/// The flags that `enrol` has too.
#[derive(clap::Args)]
pub(super) struct Details {
    /// The e-mail address, which applications will trust; '' clears it
    #[arg(long, value_name = "ADDRESS")]
    email: Option<String>,
    /// The user's full name; '' clears it
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// All of the account's groups; '' clears them
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    groups: Option<Vec<String>>,
    /// Make the user an administrator
    #[arg(long)]
    admin: bool,
    /// Allow a user name that a deleted or renamed account has had
    #[arg(long)]
    reuse_name: bool,
}

impl From<Details> for AccountChange {
    fn from(details: Details) -> Self {
        let mut change = Self::default();
        (change.email, change.display_name) = (details.email, details.name);
        (change.groups, change.admin) = (details.groups, details.admin.then_some(true));
        change.reuse_name = details.reuse_name;
        change
    }
}

pub(super) async fn run(args: Args, accounts: &Accounts, out: &mut impl Write) -> Result<()> {
    let mut change = AccountChange::from(args.details);
    change.username = args.rename;
    change.admin = change.admin.or(args.no_admin.then_some(false));
    change.disabled = (args.disable || args.enable).then_some(args.disable);
    let user_id = accounts.get(&args.username).await?.user_id;
    let account = accounts.update(&user_id, &change).await?;
    if args.json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&account)?)?);
    }
    let quoted = |text: &str| match text {
        "" => "-".to_owned(),
        _ => Quoted(text).to_string(),
    };
    let word = |flag, yes: &str, no: &str| if flag { yes } else { no }.to_owned();
    for (label, value) in [
        ("User", quoted(&account.username)),
        ("ID", account.user_id),
        ("Name", quoted(&account.display_name.unwrap_or_default())),
        ("E-mail", quoted(&account.email.unwrap_or_default())),
        ("Groups", quoted(&account.groups.join(","))),
        ("Role", word(account.admin, "administrator", "user")),
        ("State", word(account.disabled, "disabled", "enabled")),
        ("Keys", account.credentials.len().to_string()),
    ] {
        writeln!(out, "{label:8}{value}")?;
    }
    Ok(())
}
