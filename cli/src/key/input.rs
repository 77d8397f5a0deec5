//! Secrets and confirmations: typed in a terminal, or piped in a line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use pqsk_client::{Client, Token};
use zeroize::Zeroizing;

const MAX_LINE_LEN: usize = 1024;

pub(super) const NO_PIN: &str = "the key has no PIN; set one with `pqsk key pin set`";

pub(super) type Secret = Zeroizing<String>;

pub(super) fn is_interactive() -> bool {
    io::stdin().is_terminal()
}

/// Reads a secret without showing it. `what` is its name in mid-sentence, such as "current PIN".
pub(super) fn secret(what: &str) -> Result<Secret> {
    let secret = if is_interactive() {
        hidden(&format!("Enter the {what}: "))
    } else {
        stdin_line()
    };
    let secret = secret.with_context(|| format!("cannot read the {what}"))?;
    // An empty PIN would cost a try.
    ensure!(!secret.is_empty(), "no {what} was given");
    Ok(secret)
}

/// Reads a secret, twice if it is typed.
pub(super) fn new_secret(what: &str) -> Result<Secret> {
    let secret = secret(what)?;
    if is_interactive() && hidden("Enter it again: ")? != secret {
        bail!("the two entries differ, so nothing was changed");
    }
    Ok(secret)
}

/// Reads the first line of a file.
pub(super) fn secret_file(path: &Path) -> Result<Secret> {
    let read = || -> Result<Secret> {
        let secret = line(File::open(path)?)?;
        ensure!(!secret.is_empty(), "its first line is empty");
        Ok(secret)
    };
    read().with_context(|| format!("cannot read a passphrase from {}", path.display()))
}

/// What a key takes for a token.
pub(super) enum Proof {
    Pin(Secret),
    /// The key verifies the user by itself.
    BuiltIn,
}

impl Proof {
    /// Asks for the key's PIN, if it has one. `None` if the key verifies nobody.
    pub(super) fn ask(client: &mut Client) -> Result<Option<Self>> {
        let info = client.info()?;
        Ok(match info.pin.set {
            true => Some(Self::Pin(secret("PIN")?)),
            false => info.built_in_uv.then_some(Self::BuiltIn),
        })
    }

    pub(super) fn token(&self, client: &mut Client) -> Result<Token> {
        Ok(match self {
            Self::Pin(pin) => client.unlock(pin)?,
            Self::BuiltIn => client.verify_user()?,
        })
    }
}

/// Asks for the key's PIN, which it must have.
pub(super) fn required_pin(client: &mut Client, what: &str) -> Result<Secret> {
    ensure!(client.info()?.pin.set, NO_PIN);
    secret(what)
}

pub(super) fn token_if_needed(client: &mut Client) -> Result<Option<Token>> {
    Proof::ask(client)?
        .map(|proof| proof.token(client))
        .transpose()
}

/// Agreement to something that cannot be undone.
#[derive(clap::Args)]
pub(super) struct Consent {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

impl Consent {
    pub(super) fn confirm(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(
            is_interactive(),
            "nothing was changed; pass --yes to confirm: {question}"
        );
        ensure!(self.offer(question, false)?, "nothing was changed");
        Ok(())
    }

    /// Offers a step. `--yes` takes the `advised` answer, and so does Enter in a terminal.
    pub(super) fn offer(&self, question: &str, advised: bool) -> Result<bool> {
        if self.yes {
            eprintln!("{question} {}", if advised { "Yes." } else { "No." });
            return Ok(advised);
        }
        eprint!("{question} {} ", if advised { "[Y/n]" } else { "[y/N]" });
        // A terminal gives one line at a time, and its Ctrl-D must not pass for Enter.
        let mut answer = Secret::default();
        if !is_interactive() {
            answer = stdin_line()?;
        } else if io::stdin().read_line(&mut answer)? == 0 {
            return Ok(false);
        }
        Ok(match &*answer.trim().to_lowercase() {
            "" => advised && is_interactive(),
            answer => answer == "y" || answer == "yes",
        })
    }
}

fn hidden(prompt: &str) -> Result<Secret> {
    Ok(rpassword::prompt_password(prompt)?.into())
}

/// Reads no further than the line, so that the next command in a script gets the next one, and no
/// secret stays behind in a buffer.
fn stdin_line() -> Result<Secret> {
    line(File::from(io::stdin().as_fd().try_clone_to_owned()?))
}

/// One line, without its ending or a byte order mark. Spaces belong to the secret.
fn line(file: File) -> Result<Secret> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_LINE_LEN + 1));
    let mut reader = BufReader::with_capacity(1, file.take(MAX_LINE_LEN as u64 + 1));
    reader.read_until(b'\n', &mut bytes)?;
    ensure!(
        bytes.len() <= MAX_LINE_LEN,
        "the line is longer than {MAX_LINE_LEN} bytes"
    );
    let (text, has_errors) = UTF_8.decode_with_bom_removal(&bytes);
    let mut secret = Secret::new(text.into_owned());
    ensure!(
        !has_errors && !secret.contains('\0'),
        "it is not UTF-8 text"
    );
    let len = secret.trim_end_matches(['\r', '\n']).len();
    secret.truncate(len);
    Ok(secret)
}
