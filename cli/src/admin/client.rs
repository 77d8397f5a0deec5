//! `pqsk admin client`: the applications that sign their users in with OpenID Connect.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Subcommand;
use pqsk_oidc::{Algorithm, Client, Clients, Issued, Settings};
use pqsk_rp::Accounts;

use super::Quoted;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Register an application, and print its ID and secret
    Add(Add),
    /// List the applications
    List {
        /// Print one JSON object a line, for each
        #[arg(long)]
        json: bool,
    },
    /// Remove an application, and end its tokens
    Remove {
        /// Its name or ID
        client: String,
    },
    /// Replace an application's secret, and print the new one
    #[command(alias = "secret")]
    NewSecret {
        /// Its name or ID
        client: String,
        /// Print {client_id, client_secret}
        #[arg(long)]
        json: bool,
    },
    /// Sign ID tokens with the next keys, which applications already know
    RotateKeys,
}

#[derive(clap::Args)]
pub(super) struct Add {
    /// What users call it
    name: String,
    /// Exactly where it has browsers sent back to; repeat for several
    #[arg(long, value_name = "URL", required = true)]
    redirect_uri: Vec<String>,
    /// The same, after signing out [default: each --redirect-uri, and its site's front page]
    #[arg(long, value_name = "URL")]
    post_logout_redirect_uri: Vec<String>,
    /// Admit only members of this group; repeat to admit those of any of several
    #[arg(long, value_name = "GROUP", value_delimiter = ',')]
    group: Vec<String>,
    /// Admit only sign-ins with a post-quantum key
    #[arg(long)]
    post_quantum: bool,
    /// It runs in a browser or on a user's device, and gets no secret
    #[arg(long)]
    public: bool,
    /// How its ID tokens are signed: RS256, ES256 or ML-DSA-44
    #[arg(long, default_value_t)]
    alg: Algorithm,
    /// Print {client_id, client_secret}
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(command: Command, accounts: &Accounts, out: &mut impl Write) -> Result<()> {
    let clients = Clients::new(accounts.clone());
    match command {
        Command::Add(add) => {
            let settings = Settings {
                name: add.name,
                redirect_uris: add.redirect_uri,
                post_logout_redirect_uris: add.post_logout_redirect_uri,
                groups: add.group,
                post_quantum: add.post_quantum,
                public: add.public,
                alg: add.alg,
            };
            show(&clients.add(settings).await?, add.json, out)?;
        }
        Command::List { json } => {
            for client in clients.list().await? {
                match json {
                    true => writeln!(out, "{}", serde_json::to_string(&client)?)?,
                    false => describe(&client, out)?,
                }
            }
        }
        Command::Remove { client } => {
            clients.remove(&client).await?;
            writeln!(out, "Removed the client {}.", Quoted(&client))?;
        }
        Command::NewSecret { client, json } => {
            show(&clients.new_secret(&client).await?, json, out)?;
        }
        Command::RotateKeys => {
            ensure!(
                clients.rotate_keys().await?,
                "there are no next keys yet: a running server that has a client makes them within a minute"
            );
            writeln!(out, "The next keys sign from now on.")?;
        }
    }
    Ok(())
}

fn show(issued: &Issued, json: bool, out: &mut impl Write) -> Result<()> {
    if json {
        return Ok(writeln!(out, "{}", serde_json::to_string(issued)?)?);
    }
    writeln!(out, "client_id: {}", issued.client_id)?;
    if let Some(secret) = &issued.client_secret {
        writeln!(out, "client_secret: {secret}")?;
        eprintln!("The secret cannot be shown again.");
    }
    eprintln!("The application finds the rest at /.well-known/openid-configuration on your site.");
    Ok(())
}

fn describe(client: &Client, out: &mut impl Write) -> Result<()> {
    let settings = &client.settings;
    let traits = [
        Some(settings.alg.name()),
        settings.public.then_some("public"),
        settings.post_quantum.then_some("post-quantum"),
        client.requires_pkce.then_some("PKCE required"),
    ];
    let traits = Vec::from_iter(traits.into_iter().flatten()).join(", ");
    writeln!(
        out,
        "{}  {}  {traits}",
        client.client_id,
        Quoted(&settings.name)
    )?;
    for (label, list) in [
        ("group", &settings.groups),
        ("redirect", &settings.redirect_uris),
        ("after logout", &settings.post_logout_redirect_uris),
    ] {
        for entry in list {
            writeln!(out, "    {label:12}  {}", Quoted(entry))?;
        }
    }
    Ok(())
}
