//! Names as people type them.

use crate::support::unicode;
use crate::{Error, Result};

/// The most characters in a user name or a label.
const MAX_CHARS: usize = 128;
/// Text is refused unread past this size, as normalising is the costly part.
const MAX_BYTES: usize = 1024;

/// A user name, in the form that is shown and the form that is compared.
pub(crate) struct Username {
    pub(crate) shown: String,
    /// The same for all spellings that differ only in case, spacing, width, Unicode form or
    /// invisible characters. Accounts are stored under it, so it is part of the stored format.
    pub(crate) key: String,
}

impl Username {
    pub(crate) fn parse(typed: &str) -> Result<Self> {
        let shown = tidy(typed).map_err(Error::InvalidUsername)?;
        let key = single_spaced(&unicode::fold(&shown));
        match key.len() {
            0 => Err(Error::InvalidUsername("is empty")),
            1..=MAX_BYTES => Ok(Self { shown, key }),
            _ => Err(Error::InvalidUsername(TOO_LONG)),
        }
    }
}

/// The name that a user gives to a key. It may be empty.
pub(crate) fn label(typed: &str) -> Result<String> {
    tidy(typed).map_err(Error::InvalidLabel)
}

/// A display name, tidied as a label is. An empty one is none.
pub(crate) fn display_name(typed: &str) -> Result<Option<String>> {
    let malformed = |fault| Error::malformed("display name", format_args!("it {fault}"));
    Ok(Some(tidy(typed).map_err(malformed)?).filter(|name| !name.is_empty()))
}

/// An e-mail address without a name around it. An empty one is none.
pub(crate) fn email(typed: &str) -> Result<Option<String>> {
    let malformed = |fault| Error::malformed("e-mail address", format_args!("it {fault}"));
    let address = tidy(typed).map_err(malformed)?;
    let is_part = |part: &str| {
        !part.split('.').any(str::is_empty) && !part.contains(|c| r#" @<>()[],;:"\"#.contains(c))
    };
    match address.split_once('@') {
        Some((user, domain)) if is_part(user) && is_part(domain) => {
            Ok(Some(format!("{user}@{}", domain.to_lowercase())))
        }
        _ if address.is_empty() => Ok(None),
        _ => Err(malformed(
            "must be one address alone, such as alice@example.com",
        )),
    }
}

/// A group's name as it is stored, or the reason why it cannot be one.
pub fn group_name(typed: &str) -> Result<String> {
    let name = tidy(typed).and_then(|name| match &*name {
        "" => Err("is empty"),
        // Applications split the gate's list of groups at either sign.
        _ if name.contains([',', '|']) => Err("contains a comma or a bar"),
        _ => Ok(name),
    });
    name.map_err(|fault| Error::malformed("group's name", format_args!("it {fault}")))
}

/// Whether two names of groups, or two addresses, differ at most as spellings of one user name do.
pub(crate) fn alike(one: &str, other: &str) -> bool {
    one == other || unicode::fold(one) == unicode::fold(other)
}

/// An account's groups, without blanks and repeats.
pub(crate) fn groups(typed: &[String]) -> Result<Vec<String>> {
    let mut groups = Vec::<String>::new();
    for name in typed.iter().filter(|name| !name.trim().is_empty()) {
        let name = group_name(name)?;
        if !groups.iter().any(|known| alike(known, &name)) {
            groups.push(name);
        }
        // They go into one header, for which proxies have little room.
        if groups.join(",").len() > MAX_BYTES {
            let cause = format_args!("it is longer than {MAX_BYTES} bytes");
            return Err(Error::malformed("list of groups", cause));
        }
    }
    Ok(groups)
}

const TOO_LONG: &str = "is longer than 128 characters";

/// Composes `typed` and drops what pasting brings along: outer and repeated spaces, zero-width
/// spaces, and the direction marks that could reorder a line of a log.
fn tidy(typed: &str) -> Result<String, &'static str> {
    if typed.len() > MAX_BYTES {
        return Err(TOO_LONG);
    }
    let pasted = |c| {
        matches!(c, '\u{200b}' | '\u{feff}')
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let text = single_spaced(&unicode::compose(&typed.replace(pasted, "")));
    if text.contains(char::is_control) {
        Err("contains a control character")
    } else if text.chars().count() > MAX_CHARS {
        Err(TOO_LONG)
    } else {
        Ok(text)
    }
}

fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
