//! `pqsk key info`.

use anyhow::Result;
use pqsk_client::{PinInfo, StorageInfo, Tickets};
use pqsk_desktop::printable;

use super::{Target, table};

pub(super) fn run(target: &Target) -> Result<()> {
    let info = target.connect()?.info()?;
    let mut rows = vec![
        ("Versions", printable(&info.versions.join(", "))),
        ("Algorithms", info.algorithms.join(", ")),
        ("Extensions", printable(&info.extensions.join(", "))),
        ("AAGUID", hex::encode(&info.aaguid)),
    ];
    rows.extend(
        info.firmware_version
            .map(|version| ("Firmware", version.to_string())),
    );
    rows.push(match info.built_in_uv && !info.pin.set {
        true => ("PIN", "none, as the key verifies you by itself".into()),
        false => ("PIN", pin(&info.pin)),
    });
    rows.push((
        "Always ask for PIN",
        if info.always_uv { "on" } else { "off" }.into(),
    ));
    rows.extend(info.storage.iter().flat_map(storage));
    rows.extend(info.tickets.iter().flatten().map(tickets));
    let rows: Vec<_> = rows
        .into_iter()
        .map(|(name, value)| [format!("{name}:"), value])
        .collect();
    target.report(&serde_json::to_value(&info)?, &table(&rows))
}

fn pin(pin: &PinInfo) -> String {
    let state = match (pin.set, pin.must_change) {
        (false, _) => "not set",
        (true, _) if pin.retries == Some(0) => "blocked",
        (true, true) => "must be changed",
        (true, false) => "set",
    };
    let retries = pin
        .retries
        .map(|left| format!(", tries left: {left}"))
        .unwrap_or_default();
    format!("{state}{retries}, minimum length: {}", pin.min_length)
}

fn tickets(tickets: &Tickets) -> (&'static str, String) {
    let (left, issuer, scheme) = (tickets.left, hex::encode(&tickets.issuer), &tickets.scheme);
    (
        "Tickets",
        format!("{left} left, of issuer {issuer} ({scheme})"),
    )
}

fn storage(storage: &StorageInfo) -> [(&'static str, String); 3] {
    let StorageInfo {
        free_bytes,
        total_bytes,
        pinned_positions,
        evictable_positions,
        ..
    } = storage;
    let (room, sign_ins) = (storage.free_discoverable_credentials, storage.sign_ins_left);
    let life = storage.flash_life_permille as f64 / 10.0;
    [
        (
            "Free space",
            format!(
                "{free_bytes} of {total_bytes} bytes, for {room} more discoverable credentials"
            ),
        ),
        (
            "Positions",
            format!("{pinned_positions} pinned, {evictable_positions} evictable"),
        ),
        (
            "Flash life",
            format!("{life:.1}% left, about {sign_ins} sign-ins"),
        ),
    ]
}
