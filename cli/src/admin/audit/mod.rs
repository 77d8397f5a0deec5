//! `pqsk admin audit`: the audit trail.

pub(super) mod sealed;

use std::io::{BufWriter, Write};

use anyhow::Result;
use pqsk_rp::{Accounts, Event};

use super::{Quoted, time};

/// How many events are held at a time.
const PAGE: u32 = 1000;

#[derive(clap::Args)]
#[command(disable_help_subcommand = true)]
pub(super) struct Args {
    #[command(subcommand)]
    pub(super) command: Option<sealed::Command>,
    /// Show only this user's events
    pub(super) username: Option<String>,
    /// The same, for a user who has the name of a command
    #[arg(long, value_name = "USERNAME", conflicts_with = "username")]
    pub(super) user: Option<String>,
    /// How many events to show
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    limit: u32,
    /// Print one JSON object a line, for each event
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args, accounts: &Accounts, out: &mut impl Write) -> Result<()> {
    let username = args.username.as_deref().or(args.user.as_deref());
    let (mut out, mut after, mut left) = (BufWriter::new(out), None, args.limit);
    while let wanted @ 1.. = left.min(PAGE) {
        let mut page = accounts.events(username, after.as_deref(), wanted).await?;
        print(&page, args.json, &mut out)?;
        let Some(last) = page.pop() else { break };
        (after, left) = (Some(last.id), left - wanted);
    }
    Ok(out.flush()?)
}

fn print(events: &[Event], json: bool, out: &mut impl Write) -> Result<()> {
    for event in events {
        if json {
            writeln!(out, "{}", serde_json::to_string(event)?)?;
        } else {
            let (at, kind, name) = (time(event.at), event.kind, Quoted(&event.username));
            let id = event.credential_id.as_deref().unwrap_or("-");
            let by = event
                .actor
                .as_ref()
                .map(|actor| format!(" (by {})", Quoted(actor)));
            let detail = event.detail.clone() + &by.unwrap_or_default();
            writeln!(out, "{at}  {kind:16}  {id:32}  {name}  {detail}")?;
        }
    }
    Ok(())
}
