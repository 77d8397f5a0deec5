//! `pqsk admin list`: accounts and their credentials.

use std::io::Write;

use anyhow::Result;
use pqsk_rp::{AccountInfo, Accounts};

use super::{Quoted, time};

const PAGE: u32 = 500;

#[derive(clap::Args)]
pub(super) struct Args {
    username: Option<String>,
    /// Print one JSON object a line, for each account
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, accounts: &Accounts, out: &mut impl Write) -> Result<()> {
    let only = match &args.username {
        Some(username) => Some(accounts.get(username).await?),
        None => None,
    };
    if !args.json {
        row(
            out,
            ["ID", "ALGORITHM", "STATE", "LAST USED", "USER AND LABEL"],
        )?;
    }
    if let Some(account) = only {
        return print(&account, args.json, out);
    }
    let mut page = accounts.survey(None, PAGE).await?;
    while let Some(last) = page.last() {
        for listing in &page {
            let Some(account) = &listing.account else {
                let name = Quoted(&listing.key).to_string();
                eprintln!("warning: the account {name} is damaged; `pqsk admin delete` removes it");
                if !args.json {
                    row(out, ["-", "-", "damaged", "-", &name])?;
                }
                continue;
            };
            print(account, args.json, out)?;
        }
        page = accounts.survey(Some(&last.key), PAGE).await?;
    }
    Ok(())
}

fn print(account: &AccountInfo, json: bool, out: &mut impl Write) -> Result<()> {
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string(account)?)?);
    }
    let name = Quoted(&account.username).to_string();
    if account.credentials.is_empty() {
        let state = if account.disabled {
            "disabled"
        } else {
            "no keys"
        };
        row(out, ["-", "-", state, "-", &name])?;
    }
    for key in &account.credentials {
        let state = match () {
            _ if account.disabled => "disabled",
            _ if key.suspended => "suspended",
            _ if key.unconfirmed => "unconfirmed",
            _ => "active",
        };
        let used = key.last_used_at.map_or("never".to_owned(), time);
        let names = format!("{name} {}", Quoted(&key.label));
        row(out, [&key.id, key.algorithm.name(), state, &used, &names])?;
    }
    Ok(())
}

fn row(out: &mut impl Write, [id, algorithm, state, used, names]: [&str; 5]) -> Result<()> {
    Ok(writeln!(
        out,
        "{id:32}  {algorithm:17}  {state:11}  {used:20}  {names}"
    )?)
}
