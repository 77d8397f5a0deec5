//! The settings of `pqsk serve` and `pqsk admin`, as operators really write them.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Command;

pub(crate) const DEFAULT_DATABASE: &str = "sqlite:pqsk.db";

/// Makes the variables of these commands read as if they had no white space around them, as a file
/// from Windows leaves it, and as unset if nothing else is left. It refuses a comment after a
/// value, which systemd and Docker pass on as part of it.
///
/// Clap reads the environment itself and safe Rust cannot change it, so if there is anything to
/// clean, this replaces the process with one that has the clean values.
pub(crate) fn clean_environment(cli: &Command) -> Result<()> {
    let commands = ["serve", "admin"].map(|name| cli.find_subcommand(name));
    let is_read = (env::args_os().nth(1)).is_some_and(|word| word == "serve" || word == "admin");
    let mut changes = Vec::new();
    for name in commands.into_iter().flatten().flat_map(variables) {
        if let Some(value) = env::var_os(name) {
            let clean = OsStr::from_bytes(value.as_bytes().trim_ascii());
            ensure!(
                !(is_read && has_comment(name, &value.to_string_lossy())),
                "{} has a comment after its value; put that on a line of its own",
                name.display()
            );
            if clean.is_empty() || clean != value {
                changes.push((name, clean.to_owned()));
            }
        }
    }
    let Some(&(first, _)) = changes.first() else {
        return Ok(());
    };
    let context = || {
        format!(
            "cannot start again without the spaces in {}",
            first.display()
        )
    };
    let mut again = process::Command::new(env::current_exe().with_context(context)?);
    let mut arguments = env::args_os();
    again
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments);
    for (name, clean) in changes {
        match clean.is_empty() {
            true => again.env_remove(name),
            false => again.env(name, clean),
        };
    }
    Err(again.exec()).with_context(context)
}

fn has_comment(name: &OsStr, value: &str) -> bool {
    let mut words = value.split_whitespace();
    match name.to_str() {
        // The store judges its address, as it knows whether such a file is in use.
        Some("PQSK_DATABASE") => false,
        Some("PQSK_RP_NAME") => words.any(|word| word == "#"),
        _ => words.any(|word| word.starts_with('#')),
    }
}

/// Refuses a `domain` that browsers would not let these origins share, as it lies above a public
/// suffix or is one. Names under `co.uk` or `duckdns.org` belong to strangers.
pub(crate) fn check_shared(flag: &str, domain: &str, origins: &[url::Url]) -> Result<()> {
    let domain = domain.trim().trim_start_matches('.').to_lowercase();
    let hosts = origins.iter().filter_map(url::Url::domain);
    for host in hosts.filter(|host| host.ends_with(&format!(".{domain}"))) {
        if let Some(own) = psl::domain(host.as_bytes()).filter(|own| own.suffix().is_known()) {
            let own = &host[host.len() - own.as_bytes().len()..];
            ensure!(
                own.len() <= domain.len(),
                "browsers refuse {flag} {domain} from {host}, which is under a public suffix; \
                 use {own}, or a name under it"
            );
        }
    }
    Ok(())
}

/// The variables that look like ours and that no command reads, each with the one that it is
/// likely a misspelling of.
pub(crate) fn unknown_variables(cli: &Command) -> Vec<(String, Option<String>)> {
    let text = |name: &OsStr| name.to_string_lossy().into_owned();
    let known: Vec<String> = variables(cli).into_iter().map(text).collect();
    let names = env::vars_os().map(|(name, _)| text(&name));
    let unknown =
        names.filter(|name| name.to_uppercase().contains("PQSK_") && !known.contains(name));
    unknown
        .map(|name| {
            let distance =
                |known: &&String| strsim::damerau_levenshtein(known, &name.to_uppercase());
            let nearest = known
                .iter()
                .min_by_key(distance)
                .filter(|known| distance(known) <= 3);
            (name.clone(), nearest.cloned())
        })
        .collect()
}

/// The variables that `command` and its subcommands read.
fn variables(command: &Command) -> Vec<&OsStr> {
    let own = command.get_arguments().filter_map(clap::Arg::get_env);
    own.chain(command.get_subcommands().flat_map(variables))
        .collect()
}

/// A time that is usually minutes or hours, where `30M` is more likely a slip than 30 months.
pub(crate) fn short_time(text: &str) -> Result<Duration> {
    time(text, "M", "months", |before, after| {
        before.starts_with('y') || after.starts_with(['w', 'd'])
    })
}

/// A time that is usually months, where `6m` is more likely a slip than 6 minutes.
pub(crate) fn long_time(text: &str) -> Result<Duration> {
    time(text, "m", "minutes", |before, after| {
        before.starts_with(['h', 'H']) || after.starts_with('s')
    })
}

/// Refuses the unit `letter`, unless the units before and after it `confirm` its `meaning`.
fn time(
    text: &str,
    letter: &str,
    meaning: &str,
    confirm: fn(&str, &str) -> bool,
) -> Result<Duration> {
    let duration = humantime::parse_duration(text.trim())?;
    let parts = |keep: fn(char) -> bool| {
        text.split(move |c| !keep(c))
            .filter(|part| !part.is_empty())
    };
    let units: Vec<&str> = [""]
        .into_iter()
        .chain(parts(char::is_alphabetic))
        .chain([""])
        .collect();
    for (number, units) in parts(|c| c.is_ascii_digit() || c == '.').zip(units.windows(3)) {
        if units[1] == letter && !confirm(units[0], units[2]) {
            bail!(
                "{number}{letter} would mean {number} {meaning}; type {number}min or {number}months"
            );
        }
    }
    Ok(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ambiguous_forms_are_refused() {
        for text in ["30M", "30 M", " 30M\r", "1h30M", "1d 30M"] {
            let refusal = short_time(text).unwrap_err().to_string();
            assert!(refusal.ends_with("type 30min or 30months"), "{refusal}");
        }
        for text in ["6m", "6 m", "1y6m", "6m 15d"] {
            let refusal = long_time(text).unwrap_err().to_string();
            assert!(refusal.ends_with("type 6min or 6months"), "{refusal}");
        }
        let as_before = |text| humantime::parse_duration(text).ok();
        for text in [
            "30m", "30min", "1h 30m", "30months", "1y6M", "1M 15d", "500ms",
        ] {
            assert_eq!(Some(short_time(text).unwrap()), as_before(text));
        }
        for text in ["6M", "6months", "6min", "1h30m", "5m30s", "400d", "500ms"] {
            assert_eq!(Some(long_time(text).unwrap()), as_before(text));
        }
    }
}
