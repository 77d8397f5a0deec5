//! `pqsk key pair` and `pqsk key verify`, and the channel under the commands that take a PIN.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use pqsk_client::{Client, Error, Fingerprint, KnownKeys, Waiting};
use pqsk_desktop::printable;
use serde_json::json;

use super::Target;
use super::input::{self, Consent};

const NO_HOME: &str = "there is no home folder; pass --known-keys FILE";

/// Where the paired keys are listed.
#[derive(clap::Args)]
struct Known {
    /// The file of paired keys [default: $XDG_CONFIG_HOME/pqsk/known_keys]
    #[arg(long, global = true, value_name = "FILE", env = "PQSK_KNOWN_KEYS")]
    known_keys: Option<PathBuf>,
}

impl Known {
    fn path(&self) -> Option<PathBuf> {
        self.known_keys.clone().or_else(KnownKeys::default_path)
    }

    fn open(&self) -> Result<KnownKeys> {
        let path = self.path().context(NO_HOME)?;
        Ok(KnownKeys::open(path)?)
    }
}

#[derive(clap::Args)]
pub(super) struct Pair {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    known: Known,
    /// What to call the key in the file
    #[arg(long)]
    name: Option<String>,
    /// Pair only with the key that has this fingerprint, as `verify` shows it where it is paired
    #[arg(long)]
    fingerprint: Option<Fingerprint>,
    /// Have the key destroy its identity and make a new one, as after its store was stolen
    #[arg(long, conflicts_with = "fingerprint")]
    new_identity: bool,
    #[command(flatten)]
    consent: Consent,
}

pub(super) fn pair(args: &Pair) -> Result<()> {
    let (target, mut known) = (&args.target, args.known.open()?);
    let before = known.keys().len();
    let name = args.name.as_deref().unwrap_or_default();
    let key = target.connect()?;
    let key = match args.new_identity {
        true => key.meet_anew(&known, progress())?,
        false => key.meet(&known, args.fingerprint, progress())?,
    };
    let fingerprint = key.fingerprint();
    let is_new = known.keys().all(|(other, _)| other != fingerprint);
    let was_refused = key.was_refused();
    let doubt = if was_refused {
        Some(format!(
            "{} was refused for going back to used one-time keys, so a clone of it may exist.",
            describe(&known, fingerprint)
        ))
    } else if is_new && before > 0 && args.fingerprint.is_none() {
        Some(format!(
            "{fingerprint} is not among your paired keys. Once it is, it can be given your PIN."
        ))
    } else {
        None
    };
    if let Some(doubt) = doubt {
        eprintln!("{doubt}");
        if input::is_interactive() {
            args.consent.confirm("Pair with it?")?;
        }
    }
    key.pin(&mut known, name)?;
    let (count, path) = (known.keys().len(), known.path().display());
    let verb = if is_new || was_refused {
        "Paired"
    } else {
        "Already paired"
    };
    let kept = self::name(&known, fingerprint).unwrap_or_default();
    if !name.is_empty() && !name.split_whitespace().eq(kept.split_whitespace()) {
        eprintln!("--name does not rename a paired key; edit its line in {path}.");
    }
    let mut text = format!("{verb} with {}.", describe(&known, fingerprint));
    if count > 1 {
        text += &format!(
            "\n{path} lists {count} keys. Delete the line of any that is lost or replaced."
        );
    }
    report(target, &known, fingerprint, &text)
}

#[derive(clap::Args)]
pub(super) struct Verify {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    known: Known,
    /// Accept only the paired key that has this fingerprint
    #[arg(long)]
    fingerprint: Option<Fingerprint>,
}

pub(super) fn verify(args: &Verify) -> Result<()> {
    let (target, known) = (&args.target, args.known.open()?);
    let (_, fingerprint) = open_channel(target, &known, args.fingerprint)?;
    let text = format!("This is the paired key {}.", describe(&known, fingerprint));
    report(target, &known, fingerprint, &text)
}

/// How a command that may carry a PIN reaches the key.
#[derive(clap::Args)]
pub(super) struct Route {
    #[command(flatten)]
    known: Known,
    /// Do without the channel, as for a key that is not paired. The PIN then rests on ECDH alone
    #[arg(long, global = true)]
    no_channel: bool,
    /// Accept only the paired key that has this fingerprint
    #[arg(long, global = true, conflicts_with = "no_channel")]
    fingerprint: Option<Fingerprint>,
}

impl Route {
    /// Once any key is paired, or a file or a key is named, this is the channel or an error.
    pub(super) fn connect(&self, target: &Target) -> Result<Client> {
        if self.no_channel {
            return target.connect();
        }
        let is_named = self.known.known_keys.is_some() || self.fingerprint.is_some();
        match self.known.path().map(KnownKeys::open).transpose()? {
            Some(known) if known.keys().len() > 0 || is_named => {
                open_and_name(target, &known, self.fingerprint).map_err(|error| {
                    // Any other failure may be an impostor's, who must not be offered the PIN.
                    let hint = match error.downcast_ref() {
                        Some(Error::Unsupported(_)) => {
                            " (for a key that you never paired, --no-channel does without)"
                        }
                        _ => "",
                    };
                    error.context(format!("no channel, so nothing was sent{hint}"))
                })
            }
            None if is_named => bail!(NO_HOME),
            _ => target.connect().inspect(|_| {
                eprintln!(
                    "No key is paired, so this goes without the channel; see `pqsk key pair`."
                )
            }),
        }
    }
}

/// How a command that carries secrets reaches the key: never without the channel.
#[derive(clap::Args)]
pub(super) struct Private {
    #[command(flatten)]
    known: Known,
    /// Trust whichever key is plugged in, even though other keys are paired
    #[arg(long)]
    unpaired: bool,
    /// Accept only the paired key that has this fingerprint
    #[arg(long, conflicts_with = "unpaired")]
    fingerprint: Option<Fingerprint>,
}

impl Private {
    /// Once any key is paired, or a file is named, this reaches only a paired key by default.
    pub(super) fn connect(&self, target: &Target) -> Result<Client> {
        let known = self.known.open()?;
        let is_named = self.known.known_keys.is_some() || self.fingerprint.is_some();
        if !self.unpaired && (known.keys().len() > 0 || is_named) {
            return open_and_name(target, &known, self.fingerprint);
        }
        let key = target.connect()?.meet(&known, None, progress())?;
        eprintln!(
            "Trusting the key that is plugged in, {}, without pairing.",
            key.fingerprint()
        );
        Ok(key.trust_once()?)
    }
}

/// Any of the paired keys may answer, and each has a PIN of its own, so this says which one did.
fn open_and_name(
    target: &Target,
    known: &KnownKeys,
    expected: Option<Fingerprint>,
) -> Result<Client> {
    let (client, fingerprint) = open_channel(target, known, expected)?;
    eprintln!("This is the paired key {}.", describe(known, fingerprint));
    Ok(client)
}

fn open_channel(
    target: &Target,
    known: &KnownKeys,
    expected: Option<Fingerprint>,
) -> Result<(Client, Fingerprint)> {
    let path = known.path().display();
    ensure!(
        known.keys().len() > 0,
        "{path} lists no key; run `pqsk key pair` first"
    );
    let (client, found) = target.connect()?.verify(known, progress())?;
    match expected {
        Some(expected) if expected != found => bail!(Error::OtherKey { expected, found }),
        _ => Ok((client, found)),
    }
}

/// Asks for the touch, and counts the seconds of any long work after it.
fn progress() -> impl FnMut(Waiting) {
    let (mut has_asked, mut since, mut shown) = (false, Instant::now(), 0);
    move |waiting| {
        let seconds = since.elapsed().as_secs();
        if waiting == Waiting::Touch {
            since = Instant::now();
            if !std::mem::replace(&mut has_asked, true) {
                eprintln!("Touch the key.");
            }
        } else if seconds > shown && (shown == 0 || io::stderr().is_terminal()) {
            let rewind = if shown == 0 { "" } else { "\x1b[F" };
            eprintln!(
                "{rewind}The key is making one-time keys; a board's first take half a minute ({seconds} s)."
            );
            shown = seconds;
        }
    }
}

fn name(known: &KnownKeys, fingerprint: Fingerprint) -> Option<&str> {
    let mut names = known
        .keys()
        .filter(|&(key, _)| key == fingerprint)
        .map(|(_, name)| name);
    names.find(|name| !name.is_empty())
}

fn describe(known: &KnownKeys, fingerprint: Fingerprint) -> String {
    match name(known, fingerprint) {
        Some(name) => format!("{fingerprint} ({})", printable(name)),
        None => fingerprint.to_string(),
    }
}

fn report(target: &Target, known: &KnownKeys, fingerprint: Fingerprint, text: &str) -> Result<()> {
    let name = name(known, fingerprint);
    target.report(
        &json!({ "ok": true, "fingerprint": fingerprint.to_string(), "name": name }),
        text,
    )
}
