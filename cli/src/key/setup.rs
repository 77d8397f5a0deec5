//! `pqsk key setup` and `pqsk key polkit`.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use pqsk_client::stored_pin;
use pqsk_desktop::{Key, Snapshots, Store, Verification, check_polkit};

use super::input::{self, Consent, Secret};
use super::run::Disk;
use super::store::{self, StoreArgs};
use super::{doctor, print};

const RULE: &str = include_str!("../../../boards/desktop/linux/70-pqsk.rules");
const POLICY: &str = include_str!("../../../boards/desktop/linux/org.pqsk.key.policy");
const UNIT: &str = include_str!("../../../boards/desktop/linux/pqsk-key.service");
const RULE_PATH: &str = "/etc/udev/rules.d/70-pqsk.rules";
const POLICY_PATH: &str = "/usr/share/polkit-1/actions/org.pqsk.key.policy";
const UNIT_NAME: &str = "pqsk-key.service";
const POLKIT_PATIENCE: Duration = Duration::from_secs(5);

const PRF_WARNING: &str = "A passkey gives a site one secret (its PRF) with verification, and \
    another without. After this change, a site that encrypts your data with it may not open that \
    data until you change back.";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Only print this file
    file: Option<File>,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    disk: Disk,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    /// The rule for /etc/udev/rules.d/70-pqsk.rules
    Udev,
    /// The unit for ~/.config/systemd/user/pqsk-key.service
    Systemd,
    /// The action for /usr/share/polkit-1/actions/org.pqsk.key.policy
    Polkit,
}

pub(super) fn run(args: &Args) -> Result<()> {
    match args.file {
        Some(File::Udev) => print(RULE.trim_end()),
        Some(File::Systemd) => print(args.unit()?.trim_end()),
        Some(File::Polkit) => print(POLICY.trim_end()),
        None => args.set_up(),
    }
}

impl Args {
    /// Each step looks first at what is there, so this can be run again.
    fn set_up(&self) -> Result<()> {
        ensure!(
            env::var_os("SUDO_UID").is_none() || !rustix::process::geteuid().is_root(),
            "run this as yourself, without sudo: it asks before each step that needs root"
        );
        let mut is_complete = true;
        let mut step = |result: Result<()>| {
            if let Err(error) = result {
                eprintln!("That step failed: {error:#}");
                is_complete = false;
            }
        };
        step(self.allow_device());
        while_stopped(&self.store, || {
            let (store, passphrase) = self.protect()?;
            let is_new = store::draw_master_keys(&store)?;
            step(self.offer_polkit(&store, is_new));
            step(self.offer_archive(&store, passphrase));
            Ok(())
        })?;
        step(self.install_unit());
        doctor::sandboxes()
            .iter()
            .try_for_each(|note| print(note))?;
        ensure!(
            is_complete,
            "the set-up is not complete; `pqsk key doctor` says what is missing"
        );
        print("Done. If a browser does not see the key, run `pqsk key doctor`.")
    }

    fn allow_device(&self) -> Result<()> {
        let question = format!(
            "Browsers need the key to be a USB device. Use sudo to install {RULE_PATH}, which lets \
             your programs make such devices, keyboards included?"
        );
        if Key::check_uhid().is_ok() || !self.consent.offer(&question, true)? {
            return Ok(());
        }
        install(RULE_PATH, RULE)?;
        call(&["sudo", "udevadm", "control", "--reload"], "")?;
        call(&["sudo", "modprobe", "uhid"], "")?;
        call(
            &[
                "sudo",
                "udevadm",
                "trigger",
                "--settle",
                "--sysname-match=uhid",
            ],
            "",
        )?;
        Ok(Key::check_uhid()?)
    }

    /// The store, and its passphrase if that is new.
    fn protect(&self) -> Result<(Store, Option<Secret>)> {
        let store = self.store.locked()?;
        if store.is_encrypted()? {
            let store = self.store.unlocked()?;
            let question = "Keep the store's key in the keyring, so that it starts without asking?";
            if !store.uses_keyring()? && self.consent.offer(question, true)? {
                store::use_keyring(&store)?;
            }
            return Ok((store, None));
        }
        if store.exists() && !self.consent.offer("Encrypt the key's store?", true)? {
            return Ok((store, None));
        }
        let (store, passphrase) = self.store.encrypt()?;
        Ok((store, Some(passphrase)))
    }

    fn offer_polkit(&self, store: &Store, is_new: bool) -> Result<()> {
        match store.verification()? {
            Verification::None => {}
            Verification::Pin => return Ok(()),
            // The store may have come from another machine.
            Verification::BuiltIn => return use_polkit(store, &self.consent),
        }
        let mut question =
            "Verify with your login password or fingerprint, in place of a PIN?".to_owned();
        if !is_new {
            question = format!("{PRF_WARNING}\n{question}");
        }
        match self.consent.offer(&question, is_new)? {
            true => use_polkit(store, &self.consent),
            false => print("Some sites need verification: set a PIN with `pqsk key pin set`."),
        }
    }

    fn offer_archive(&self, store: &Store, passphrase: Option<Secret>) -> Result<()> {
        const LATER: &str = "Keep an archive of your passkeys, with `pqsk key backup FILE`.";
        let Some(passphrase) = passphrase else {
            return print(LATER);
        };
        let path = env::home_dir()
            .context("there is no home folder")?
            .join("pqsk-key.archive");
        let question = format!("Write a first archive to {}?", path.display());
        // One that is there may be all that is left of another key.
        if path.exists() || !self.consent.offer(&question, true)? {
            return print(LATER);
        }
        store.archive(&passphrase)?.0.write(&path)?;
        print(
            "Keep it on another machine, and renew it with `pqsk key backup` as you add passkeys.",
        )
    }

    fn install_unit(&self) -> Result<()> {
        let config = pqsk_durable::xdg_folder("XDG_CONFIG_HOME", ".config");
        let folder = config
            .context("there is no home folder")?
            .join("systemd/user");
        let (path, unit) = (folder.join(UNIT_NAME), self.unit()?);
        let is_wanted = match fs::read_to_string(&path) {
            Ok(held) if held == unit => true,
            Ok(_) => self
                .consent
                .offer(&format!("Replace your own {}?", path.display()), false)?,
            Err(_) => self
                .consent
                .offer("Start the key now, and with your desktop?", true)?,
        };
        if !is_wanted {
            return Ok(());
        }
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&path, unit))
            .with_context(|| format!("cannot write {}", path.display()))?;
        call(&["systemctl", "--user", "daemon-reload"], "")
            .and_then(|()| call(&["systemctl", "--user", "enable", "--now", UNIT_NAME], ""))
            .context("start the key yourself, with `pqsk key run`")?;
        // Without dialogs the unit exits at once, and has no way to say so.
        doctor::prompts().map(drop)
    }

    fn unit(&self) -> Result<String> {
        // systemd expands variables in arguments, but not in the program's path.
        let store = quoted(&std::path::absolute(self.store.folder()?)?)?.replace('$', "$$");
        let snapshots = match self.disk.snapshots() {
            Snapshots::Disk => " --snapshots disk",
            Snapshots::None => " --snapshots none",
            _ => "",
        };
        Ok(UNIT
            .replace(" --uhid --socket", &format!("{snapshots} --uhid --socket"))
            .replace("%h/.cargo/bin/pqsk", &quoted(&env::current_exe()?)?)
            .replace("%h/.local/share/pqsk/key", &store))
    }
}

#[derive(clap::Args)]
pub(super) struct Polkit {
    /// Whether to do so
    #[arg(value_parser = ["on", "off"])]
    state: String,
    /// With `off`, set no PIN in its place. Any program can then set one, and pass for you
    #[arg(long)]
    no_pin: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    consent: Consent,
}

pub(super) fn polkit(args: &Polkit) -> Result<()> {
    let (store, on) = (args.store.unlocked()?, args.state == "on");
    let now = store.verification()?;
    ensure!(
        now != Verification::Pin,
        "the key has a PIN, which only a reset removes"
    );
    if on != (now == Verification::BuiltIn) {
        let pin = if on || args.no_pin {
            eprintln!("{PRF_WARNING}");
            None
        } else {
            eprintln!("A PIN takes its place, until the key is reset.");
            Some(stored_pin(&input::new_secret("new PIN")?)?)
        };
        let question = format!("Turn verification through polkit {}?", args.state);
        args.consent.confirm(&question)?;
        while_stopped(&args.store, || match on {
            true => use_polkit(&store, &args.consent),
            false => Ok(store.leave_polkit(pin)?),
        })?;
    }
    // Read again, as a client may have changed the key while the question waited.
    print(match store.verification()? {
        Verification::BuiltIn => "Verification through polkit is on.",
        Verification::Pin => "Verification through polkit is off, and the key has a PIN.",
        Verification::None => {
            "Verification through polkit is off, and the key has no PIN. Until you run `pqsk key \
             pin set`, any program can give it one, and sites then take that program for you."
        }
    })
}

fn use_polkit(store: &Store, consent: &Consent) -> Result<()> {
    let question = format!("Use sudo to install {POLICY_PATH}?");
    if !Path::new(POLICY_PATH).exists() && consent.offer(&question, true)? {
        install(POLICY_PATH, POLICY)?;
        // polkit reads a new file a moment later.
        let start = Instant::now();
        while check_polkit().is_err() && start.elapsed() < POLKIT_PATIENCE {
            thread::sleep(POLKIT_PATIENCE / 50);
        }
    }
    check_polkit()?;
    Ok(store.verify_through_polkit()?)
}

/// Changes the store with the unit stopped, if the unit is running on it.
fn while_stopped(store: &StoreArgs, change: impl FnOnce() -> Result<()>) -> Result<()> {
    let systemctl = |verb| call(&["systemctl", "--user", "--quiet", verb, UNIT_NAME], "");
    if !store.locked()?.is_in_use() || systemctl("is-active").is_err() {
        return change();
    }
    systemctl("stop")?;
    let changed = change();
    changed.and(systemctl("start"))
}

fn install(path: &str, text: &str) -> Result<()> {
    // Not `install /dev/stdin`: root may be refused another user's pipe by its name.
    let script = r#"umask 022 && mkdir -p "${0%/*}" && cat >"$0""#;
    call(&["sudo", "sh", "-c", script, path], text)
}

fn call(command: &[&str], input: &str) -> Result<()> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(input.as_bytes())?;
    drop(writer);
    let status = Command::new(command[0])
        .args(&command[1..])
        .stdin(Stdio::from(reader))
        .status()
        .with_context(|| format!("cannot run {}", command[0]))?;
    ensure!(status.success(), "`{}` failed", command.join(" "));
    Ok(())
}

/// A path as one word of a unit's command line.
fn quoted(path: &Path) -> Result<String> {
    let text = path
        .to_str()
        .filter(|text| !text.contains(char::is_control))
        .with_context(|| format!("a systemd unit cannot name the path {path:?}"))?;
    let text = text.replace('\\', r"\\").replace('"', r#"\""#);
    Ok(format!("\"{}\"", text.replace('%', "%%")))
}
