//! `pqsk key pin`, `pqsk key config` and `pqsk key reset`.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use pqsk_client::{Client, Error};
use sk_cbor::Value;

use super::Target;
use super::input::{self, Consent};

const GET_INFO: u8 = 0x04;
const AAGUID: u64 = 3;
const REPLUG_TIMEOUT: Duration = Duration::from_secs(120);
const REPLUG_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Subcommand)]
pub(super) enum Pin {
    /// Give the key its first PIN. Without a terminal, it is read from standard input
    Set,
    /// Replace the PIN. Without a terminal, standard input gives the current PIN, then the new
    Change,
}

pub(super) fn pin(command: Pin, mut client: Client, target: &Target) -> Result<()> {
    match command {
        Pin::Set => {
            let info = client.info()?;
            ensure!(!info.pin.set, Error::PinAlreadySet);
            ensure!(
                !info.built_in_uv,
                "the key verifies you by itself; for a PIN instead, run `pqsk key polkit off`"
            );
            client.set_pin(&input::new_secret("new PIN")?)?;
            target.done("The PIN is set.")
        }
        Pin::Change => {
            let current = input::required_pin(&mut client, "current PIN")?;
            client.change_pin(&current, &input::new_secret("new PIN")?)?;
            target.done("The PIN is changed.")
        }
    }
}

#[derive(clap::Subcommand)]
pub(super) enum Config {
    /// Ask for the PIN at every registration and sign-in, whatever the site wants
    AlwaysUv {
        /// Whether to do so
        #[arg(value_parser = ["on", "off"])]
        state: String,
    },
    /// Raise the minimum length of the PIN. Only a reset lowers it again
    MinPinLength {
        /// The new minimum, in characters
        length: u64,
        /// A site that may read the minimum; repeat for several
        #[arg(long = "site", value_name = "RP_ID")]
        sites: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Refuse the PIN until it is changed
    ForcePinChange,
}

pub(super) fn config(command: Config, mut client: Client, target: &Target) -> Result<()> {
    match command {
        Config::AlwaysUv { state } => {
            let token = input::token_if_needed(&mut client)?;
            client.set_always_uv(token.as_ref(), state == "on")?;
            target.done(&format!("Always asking for the PIN is {state}."))
        }
        Config::MinPinLength {
            length,
            sites,
            consent,
        } => {
            consent.confirm(&format!(
                "Require PINs of {length} characters until the next reset?"
            ))?;
            let token = input::token_if_needed(&mut client)?;
            client.set_min_pin_length(token.as_ref(), length, &sites)?;
            let must_change = client.info()?.pin.must_change;
            let advice = if must_change {
                " Now run `pqsk key pin change`."
            } else {
                ""
            };
            target.done(&format!("The minimum PIN length is {length}.{advice}"))
        }
        Config::ForcePinChange => {
            let pin = input::required_pin(&mut client, "PIN")?;
            let token = client.unlock(&pin)?;
            client.force_pin_change(&token)?;
            target.done("The PIN must be changed before it is used again.")
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Reset {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    consent: Consent,
}

pub(super) fn reset(Reset { target, consent }: &Reset) -> Result<()> {
    let name = target.name()?;
    let mut client = target.connect()?;
    let agreed = model(&mut client, target)?;
    consent.confirm(&format!("Destroy every credential and the PIN of {name}?"))?;
    eprintln!("Touch the key when it asks.");
    match client.reset() {
        Err(Error::ResetTooLate) if input::is_interactive() => {
            eprintln!("First unplug it and plug it in again, or restart the software key.");
            let mut client = replugged(client, target)?;
            ensure!(
                model(&mut client, target)? == agreed,
                "another key came back in place of {name}, so nothing was changed"
            );
            client.reset()?;
        }
        result => result?,
    }
    target.done("The key is reset.")
}

/// The key's USB name and its AAGUID. Its device's path may change when it is plugged in again.
fn model(client: &mut Client, target: &Target) -> Result<(Option<String>, Value)> {
    let name = match target.socket() {
        Some(_) => None,
        None => Some(target.usb_key()?.name),
    };
    // `Client::info` sends further commands, after which a key refuses a reset.
    let info = client.call(GET_INFO, None)?.extract_map();
    let mut fields = info.into_iter().flatten();
    let aaguid = fields.find(|(key, _)| *key == Value::from(AAGUID));
    Ok((name, aaguid.ok_or(Error::Malformed("aaguid"))?.1))
}

fn replugged(mut client: Client, target: &Target) -> Result<Client> {
    let start = Instant::now();
    let pause = || {
        thread::sleep(REPLUG_POLL);
        start.elapsed() < REPLUG_TIMEOUT
    };
    while !matches!(client.info(), Err(Error::Unplugged(_))) {
        if !pause() {
            bail!("the key was not unplugged, so nothing was changed");
        }
    }
    loop {
        let connected = target.connect();
        if connected.is_ok() || !pause() {
            return connected.context("the key did not come back");
        }
    }
}
