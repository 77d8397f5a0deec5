//! `pqsk key credentials`.

use anyhow::{Context, Result, bail};
use pqsk_client::{Client, Credential, Error};
use pqsk_desktop::printable;

use super::input::{self, Consent, Proof};
use super::{Target, table};

/// How much of an ID the list shows.
const SHORT_ID_LEN: usize = 6;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show each credential's suite, position and pinned state
    List,
    /// Delete a pinned credential for good
    Delete {
        /// Its ID from the list, or enough of the ID's start to tell it from the others
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        id: String,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(super) fn run(command: Command, mut client: Client, target: &Target) -> Result<()> {
    let proof = Proof::ask(&mut client)?.context(input::NO_PIN)?;
    let token = proof.token(&mut client)?;
    let credentials = client.credentials(&token)?;
    let Command::Delete { id, consent } = command else {
        return target.report(&serde_json::to_value(&credentials)?, &list(&credentials));
    };

    let credential = find(&credentials, &id)?;
    if !credential.pinned {
        bail!(Error::NotPinned);
    }
    let user = credential
        .user
        .as_deref()
        .map(|user| format!(" of \"{}\"", printable(user)));
    let name = format!(
        "the credential{} for {}",
        user.unwrap_or_default(),
        printable(&credential.site)
    );
    consent.confirm(&format!("Delete {name}? It can never sign in again."))?;
    // The first token may have expired while the user was thinking.
    let token = proof.token(&mut client)?;
    client.delete_credential(&token, credential)?;
    target.done(&format!("Deleted {name}."))
}

fn find<'a>(credentials: &'a [Credential], id: &str) -> Result<&'a Credential> {
    let start = id.trim().to_lowercase();
    let is_named = |credential: &&Credential| hex::encode(&credential.id).starts_with(&start);
    match credentials.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [credential] if !start.is_empty() => Ok(credential),
        [] | [_] => bail!("no credential has the ID {id:?}; see `pqsk key credentials list`"),
        _ => bail!("several IDs start with {id:?}; give more of it"),
    }
}

fn list(credentials: &[Credential]) -> String {
    if credentials.is_empty() {
        return "The key keeps no credentials.".into();
    }
    let head = [
        "ID",
        "SITE",
        "USER",
        "ALGORITHM",
        "DISCOVERABLE",
        "PINNED",
        "POSITION",
    ];
    let mut rows = vec![head.map(String::from)];
    let yes_or_no = |flag| if flag { "yes" } else { "no" }.to_owned();
    rows.extend(credentials.iter().map(|credential| {
        [
            short(&credential.id),
            printable(&credential.site),
            credential.user.as_deref().map_or("-".into(), printable),
            credential.algorithm.clone(),
            yes_or_no(credential.discoverable),
            yes_or_no(credential.pinned),
            position(credential),
        ]
    }));
    table(&rows)
}

fn position(credential: &Credential) -> String {
    match &credential.position {
        _ if !credential.can_sign => "lost: it cannot sign, so register again".into(),
        _ if credential.position_lost => "lost: it recovers at the next sign-in".into(),
        Some(at) => format!(
            "epoch {}, shallow {}, deep {}",
            short(&at.epoch),
            at.shallow,
            at.deep
        ),
        None => "-".into(),
    }
}

fn short(id: &[u8]) -> String {
    hex::encode(&id[..id.len().min(SHORT_ID_LEN)])
}
