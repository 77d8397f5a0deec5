//! `pqsk key doctor`, which changes nothing.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pqsk_client::{Client, usb_keys};
use pqsk_desktop::{Key, Store, Verification, check_polkit, has_dialogs};

use super::store::StoreArgs;
use super::{print, table};

const SNAPS: [&str; 2] = ["firefox", "chromium"];
const FLATPAKS: [&str; 4] = [
    "org.mozilla.firefox",
    "org.chromium.Chromium",
    "com.google.Chrome",
    "com.brave.Browser",
];

pub(super) fn run(args: &StoreArgs) -> Result<()> {
    let store = args.locked()?;
    let device = Key::check_uhid().map(|()| "you may make a USB device");
    let checks = [
        ("Device", device.map_err(Into::into)),
        ("Store", protection(&store)),
        ("Key", on_usb(&store)),
        ("Prompts", prompts()),
        ("Verification", verification(&store)),
    ];
    let problems = checks.iter().filter(|(_, found)| found.is_err()).count();
    print(&table(&checks.map(|(name, found)| match found {
        Ok(text) => ["ok".into(), format!("{name}:"), text.into()],
        Err(why) => ["FIX".into(), format!("{name}:"), format!("{why:#}")],
    })))?;
    sandboxes().iter().try_for_each(|note| print(note))?;
    ensure!(problems == 0, "{problems} to fix; begin with the first");
    Ok(())
}

/// What to do for each browser here that runs in a sandbox.
pub(super) fn sandboxes() -> Vec<String> {
    let snaps = SNAPS
        .iter()
        .filter(|name| Path::new("/snap/bin").join(name).exists());
    let snaps = snaps.map(|name| {
        format!(
            "The snap {name} opens only devices that are tagged for it, as our udev rule does. If \
             it misses the key, run `sudo snap connect {name}:u2f-devices` and restart both, or \
             install the browser from another package."
        )
    });
    let own = env::home_dir().map(|home| home.join(".local/share/flatpak/app"));
    let folders = Vec::from_iter(
        own.into_iter()
            .chain([PathBuf::from("/var/lib/flatpak/app")]),
    );
    let is_installed = |name: &&&str| folders.iter().any(|folder| folder.join(name).exists());
    let flatpaks = FLATPAKS.iter().filter(is_installed).map(|name| {
        format!(
            "If the Flatpak {name} misses the key, run `flatpak override --user --device=all \
             {name}`, and restart it."
        )
    });
    snaps.chain(flatpaks).collect()
}

fn protection(store: &Store) -> Result<&'static str> {
    ensure!(store.exists(), "there is none; run `pqsk key setup`");
    if store.uses_keyring()? {
        let advice = "nothing is lost: start the key, and give it the store's passphrase";
        store.unlock_from_keyring().context(advice)?;
        return Ok("encrypted, and the keyring opens it");
    }
    Ok(match store.is_encrypted()? {
        true => "encrypted, and asks for its passphrase",
        false => "not encrypted; `pqsk key setup` offers to encrypt it",
    })
}

fn on_usb(store: &Store) -> Result<&'static str> {
    let key = usb_keys().into_iter().find(|key| key.name == Key::USB_NAME);
    let key = key.context(match store.is_in_use() {
        true => "it runs, but not on USB; restart it with --uhid",
        false => {
            "it is not running; run `systemctl --user start pqsk-key`, and if that fails, \
             `journalctl --user -u pqsk-key`"
        }
    })?;
    Client::usb(&key)?.info()?;
    Ok("it answers on USB")
}

pub(super) fn prompts() -> Result<&'static str> {
    ensure!(
        has_dialogs(),
        "the key can ask only in a terminal; on a desktop, install zenity"
    );
    Ok("in a dialog")
}

fn verification(store: &Store) -> Result<&'static str> {
    let store = store
        .unlock_from_keyring()
        .unwrap_or_else(|_| store.clone());
    Ok(match store.verification() {
        Ok(Verification::BuiltIn) => check_polkit().map(|()| "through polkit")?,
        Ok(Verification::Pin) => "by PIN",
        Ok(Verification::None) => "none, and some sites need it; `pqsk key setup` offers it",
        Err(_) => "not checked, as the store is not open",
    })
}
