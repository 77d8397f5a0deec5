//! `pqsk key`: running the software key, and managing any key.

mod archive;
mod credentials;
mod doctor;
mod info;
mod input;
mod pair;
mod provision;
mod run;
mod settings;
mod setup;
mod store;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use pqsk_client::{self as client, Client, UsbKey};
use pqsk_desktop::{Store, printable};
use serde_json::json;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Plug in the software key, until it is interrupted
    Run(run::Args),
    /// Show a key's algorithms, PIN, free space, flash life and tickets
    Info(Target),
    /// Pin a key's identity, so that it can be verified and managed over the channel
    Pair(pair::Pair),
    /// Check that the key is a paired one
    Verify(pair::Verify),
    /// Set or change the PIN
    Pin(Managed<settings::Pin>),
    /// List and delete credentials
    Credentials(Managed<credentials::Command>),
    /// Change a key's settings
    Config(Managed<settings::Config>),
    /// Install one file of attestation tickets from `pqsk attest init`, and delete it
    Provision(provision::Args),
    /// Destroy every credential and the PIN
    Reset(settings::Reset),
    /// Encrypt the software key's store, or change or remove its passphrase
    Passphrase(store::Passphrase),
    /// Write an encrypted archive of the software key, whether or not it is running
    Backup(archive::Backup),
    /// Create the software key's store from an archive
    Restore(archive::Restore),
    /// Set the software key up on this Linux desktop, or print one of its files
    Setup(setup::Args),
    /// Say why a browser cannot see or use the software key
    Doctor(store::StoreArgs),
    /// Verify with the login password or a fingerprint, in place of a PIN
    Polkit(setup::Polkit),
}

pub(crate) fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Run(args) => run::run(&args),
        Command::Info(target) => info::run(&target),
        Command::Pair(args) => pair::pair(&args),
        Command::Verify(args) => pair::verify(&args),
        Command::Pin(args) => args.run(settings::pin),
        Command::Credentials(args) => args.run(credentials::run),
        Command::Config(args) => args.run(settings::config),
        Command::Provision(args) => provision::run(&args),
        Command::Reset(args) => settings::reset(&args),
        Command::Passphrase(args) => store::passphrase(&args),
        Command::Backup(args) => archive::backup(&args),
        Command::Restore(args) => archive::restore(&args),
        Command::Setup(args) => setup::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Polkit(args) => setup::polkit(&args),
    }
}

/// A group of commands that take the key's address before or after their name.
#[derive(clap::Args)]
struct Managed<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    route: pair::Route,
}

impl<C: clap::Subcommand> Managed<C> {
    fn run(self, run: fn(C, Client, &Target) -> Result<()>) -> Result<()> {
        let client = self.route.connect(&self.target)?;
        run(self.command, client, &self.target)
    }
}

/// Which key to manage, and how to print what it says.
#[derive(clap::Args)]
struct Target {
    /// The key's socket [default: the key on USB, or else the standard store's socket]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// The key's hidraw device, when several are plugged in
    #[arg(long, global = true, value_name = "PATH", conflicts_with = "socket")]
    device: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Target {
    fn connect(&self) -> Result<Client> {
        Ok(match self.socket() {
            Some(path) => Client::socket(path)?,
            None => Client::usb(&self.usb_key()?)?,
        })
    }

    /// Where `pqsk key run` listens without flags counts only while no key is on USB.
    fn socket(&self) -> Option<PathBuf> {
        self.socket.clone().or_else(|| {
            let standard = Store::default_folder()?.join(run::SOCKET_NAME);
            let is_alone = self.device.is_none() && client::usb_keys().is_empty();
            (is_alone && standard.exists()).then_some(standard)
        })
    }

    /// The key's name, for a question about it.
    fn name(&self) -> Result<String> {
        Ok(match self.socket() {
            Some(path) => format!("the key on {}", path.display()),
            None => describe(&self.usb_key()?),
        })
    }

    fn usb_key(&self) -> Result<UsbKey> {
        let mut keys = client::usb_keys();
        if let Some(device) = &self.device {
            let path = device.canonicalize().unwrap_or_else(|_| device.clone());
            keys.retain(|key| key.path == path);
        }
        match (&keys[..], &self.device) {
            ([key], _) => Ok(key.clone()),
            ([], Some(device)) => {
                bail!("{} is not a FIDO key that is plugged in", device.display())
            }
            ([], None) => {
                bail!("no key is plugged in; start one with `pqsk key run`, or pass --socket PATH")
            }
            _ => {
                let names: Vec<_> = keys.iter().map(describe).collect();
                bail!("choose one key with --device: {}", names.join(", "))
            }
        }
    }

    fn report(&self, json: &serde_json::Value, text: &str) -> Result<()> {
        report(self.json, json, text)
    }

    fn done(&self, message: &str) -> Result<()> {
        done(self.json, message)
    }
}

fn describe(key: &UsbKey) -> String {
    format!("{} ({})", printable(&key.name), key.path.display())
}

fn report(as_json: bool, json: &serde_json::Value, text: &str) -> Result<()> {
    if as_json {
        print(&printable_json(json))
    } else {
        print(text)
    }
}

/// JSON must escape only the C0 controls. A site's text can drive a terminal with others too.
fn printable_json(json: &serde_json::Value) -> String {
    let mut text = String::new();
    for c in format!("{json:#}").chars() {
        if c > '~' && c.escape_debug().len() > 1 {
            for unit in c.encode_utf16(&mut [0; 2]) {
                text += &format!("\\u{unit:04x}");
            }
        } else {
            text.push(c);
        }
    }
    text
}

fn done(as_json: bool, message: &str) -> Result<()> {
    report(as_json, &json!({ "ok": true, "message": message }), message)
}

fn print(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Lines up the columns of `rows`.
fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
