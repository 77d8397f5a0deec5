//! `pqsk admin enrol`: a link that adds a key to an account.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use pqsk_rp::{AccountChange, Accounts, Config, Error};

use super::Quoted;
use super::account::Details;
use crate::settings::short_time;

const DEFAULT_ORIGIN: &str = "http://localhost:8080";

#[derive(clap::Args)]
pub(super) struct Args {
    username: String,
    /// Make the account, which must not exist yet
    #[arg(long)]
    new: bool,
    #[command(flatten)]
    details: Details,
    /// The site's address as browsers see it; of several, the first is used [default: http://localhost:8080]
    #[arg(long, env = "PQSK_ORIGIN", value_name = "URL", value_delimiter = ',')]
    origin: Vec<String>,
    /// How long the link works
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = time_as_typed)]
    valid_for: (Duration, String),
}

pub(super) async fn run(args: Args, accounts: &Accounts, out: &mut impl Write) -> Result<()> {
    let (name, (lifetime, typed)) = (Quoted(&args.username), args.valid_for);
    let mut origins = args.origin.iter().map(|url| url.trim());
    let origin = origins.find(|url| !url.is_empty());
    let site = Config::new([origin.unwrap_or(DEFAULT_ORIGIN)])?;
    let mut change = AccountChange::from(args.details);
    let account = if args.new {
        change.username = Some(args.username.clone());
        accounts.create_with(&change).await
    } else {
        match accounts.get(&args.username).await {
            Ok(account) if !account.disabled => accounts.update(&account.user_id, &change).await,
            Ok(_) => bail!("{name} is disabled; `pqsk admin account --enable` lets it in again"),
            failed => failed,
        }
    };
    let user_id = match account {
        Err(Error::UsernameTaken) => {
            bail!("{name} exists; leave out --new to add a key to that account")
        }
        Err(Error::UnknownAccount) => bail!("there is no account {name}; --new makes one"),
        account => account?.user_id,
    };
    let token = accounts.create_enrolment_by_id(&user_id, lifetime).await?;
    writeln!(out, "{}#enrol={}", site.origins[0], token.as_str())?;
    eprintln!("Whoever opens this link within {typed} can add one key to the account.");
    if origin.is_none() {
        eprintln!(
            "warning: the link is for {DEFAULT_ORIGIN}; name your site with --origin or PQSK_ORIGIN"
        );
    }
    Ok(())
}

fn time_as_typed(text: &str) -> Result<(Duration, String)> {
    Ok((short_time(text)?, text.trim().to_owned()))
}
