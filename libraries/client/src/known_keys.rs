//! The identities that the user has paired with, in a text file like ssh's `known_hosts`.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use encoding_rs::UTF_8;
use pqsk_durable::{create_folder, replace, xdg_folder};

use crate::Error;
use crate::history::History;

const HEADER: &str = "# pqsk known keys, version ";
const VERSION: u32 = 1;
const MAX_FILE_LEN: u64 = 1 << 20;
const HASH_NAME: &str = "SHA256:";

/// The hash of a key's identity. It is shown as ssh shows a host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub(crate) [u8; 32]);

impl From<[u8; 32]> for Fingerprint {
    fn from(hash: [u8; 32]) -> Self {
        Self(hash)
    }
}

impl From<Fingerprint> for [u8; 32] {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.0
    }
}

impl FromStr for Fingerprint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (hash_name, hash) = text.trim().split_at_checked(HASH_NAME.len())?;
            let hash = STANDARD_NO_PAD.decode(hash.trim_end_matches('=')).ok()?;
            let fingerprint = Self(hash.try_into().ok()?);
            hash_name
                .eq_ignore_ascii_case(HASH_NAME)
                .then_some(fingerprint)
        };
        parse().ok_or(Error::BadFingerprint)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{HASH_NAME}{}", STANDARD_NO_PAD.encode(self.0))
    }
}

/// A file with a fingerprint and a name on each line. It is only ever added to.
#[derive(Debug)]
pub struct KnownKeys {
    path: PathBuf,
    keys: Vec<(Fingerprint, String)>,
}

impl KnownKeys {
    /// `$XDG_CONFIG_HOME/pqsk/known_keys`, unless there is no home.
    pub fn default_path() -> Option<PathBuf> {
        xdg_folder("XDG_CONFIG_HOME", ".config").map(|config| config.join("pqsk/known_keys"))
    }

    /// Reads the file, which need not exist yet. A line that makes no sense is an error.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self, Error> {
        let path = path.into();
        let bytes = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            file => file.and_then(|file| read(&file)),
        };
        match bytes.and_then(|bytes| parse(&UTF_8.decode(&bytes).0)) {
            Ok(keys) => Ok(Self { path, keys }),
            Err(error) => Err(Error::KnownKeys("read", path, error)),
        }
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Each key's fingerprint, and its name, which may be empty.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = (Fingerprint, &str)> {
        self.keys
            .iter()
            .map(|(fingerprint, name)| (*fingerprint, name.as_str()))
    }

    pub(crate) fn fingerprints(&self) -> Vec<[u8; 32]> {
        self.keys().map(|(fingerprint, _)| fingerprint.0).collect()
    }

    pub(crate) fn pin(&mut self, fingerprint: Fingerprint, name: &str) -> Result<(), Error> {
        if self.fingerprints().contains(&fingerprint.0) {
            return Ok(());
        }
        // No name may start a line of its own.
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
        self.append(format!("{fingerprint} {name}").trim_end())
            .map_err(|error| Error::KnownKeys("write", self.path.clone(), error))?;
        self.keys.push((fingerprint, name));
        Ok(())
    }

    pub(crate) fn history(&self) -> History {
        History::open(self.path.with_added_extension("seen"))
    }

    fn append(&self, line: &str) -> io::Result<()> {
        create_folder(&std::path::absolute(&self.path)?.with_file_name(""))?;
        let mut file = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&self.path)?;
        let bytes = read(&file)?;
        let (text, encoding, _) = UTF_8.decode(&bytes);
        let before = match text.chars().next_back() {
            None => format!("{HEADER}{VERSION}\n"),
            Some('\n') => String::new(),
            Some(_) => "\n".into(),
        };
        if encoding != UTF_8 {
            let text = format!("{text}{before}{line}\n");
            return Ok(replace(&self.path.canonicalize()?, text.as_bytes())?);
        }
        file.write_all(format!("{before}{line}\n").as_bytes())?;
        file.sync_all()
    }
}

fn parse(text: &str) -> io::Result<Vec<(Fingerprint, String)>> {
    let mut keys = Vec::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.trim();
        let version = line
            .strip_prefix(HEADER)
            .and_then(|text| text.parse::<u32>().ok());
        if let Some(version) = version.filter(|&version| version > VERSION) {
            return Err(io::Error::other(format!(
                "it has version {version}, and this release reads version {VERSION}: upgrade pqsk"
            )));
        }
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (first, name) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let fingerprint = first.parse().map_err(|_| {
            io::Error::other(format!(
                "line {number} does not start with a fingerprint ({HASH_NAME} and 43 characters \
                 of base64); correct it, or put # before it"
            ))
        })?;
        keys.push((fingerprint, name.trim_start().into()));
    }
    Ok(keys)
}

pub(crate) fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_LEN {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const VERSION_1: &str = include_str!("../tests/fixtures/known_keys-v1");

    fn open(bytes: &[u8]) -> (tempfile::TempDir, Result<KnownKeys, Error>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("known_keys");
        fs::write(&path, bytes).unwrap();
        (folder, KnownKeys::open(path))
    }

    #[test]
    fn a_file_is_read_and_added_to_however_it_was_saved() {
        let marked = format!("\u{feff}{VERSION_1}");
        let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
        let typed = VERSION_1
            .replace("SHA256", " \tsha256")
            .replace(" Zo", "=\u{a0} Zo");
        let saved: [Vec<u8>; 7] = [
            VERSION_1.into(),
            VERSION_1.trim_end().into(),
            format!("\u{feff}{}", VERSION_1.replace('\n', " \r\n\r\n")).into(),
            VERSION_1.replace('\n', "\r").into(),
            typed.into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
        ];
        for bytes in saved {
            let (_folder, known) = open(&bytes);
            let mut known = known.unwrap();
            for byte in [1, 3, 3] {
                known
                    .pin(Fingerprint([byte; 32]), " new\r\n# key ")
                    .unwrap();
            }
            let after = fs::read(known.path()).unwrap();
            assert!(UTF_8.decode(&after).0.starts_with(&*UTF_8.decode(&bytes).0));
            let expected = [(1, "Zoë's key"), (2, ""), (3, "new # key")];
            let expected = expected.map(|(byte, name)| (Fingerprint([byte; 32]), name));
            assert!(KnownKeys::open(known.path()).unwrap().keys().eq(expected));
        }
    }

    #[test]
    fn a_file_that_makes_no_sense_is_refused() {
        for (text, cause) in [
            (
                VERSION_1.replace("version 1", "version 2"),
                "it has version 2",
            ),
            (
                VERSION_1.replacen("AQEB", "AQE", 1),
                "line 2 does not start with a fingerprint",
            ),
            (
                VERSION_1.replace("SHA256", "SHA512"),
                "line 2 does not start with a fingerprint",
            ),
            ("#".repeat(2 << 20), "it is larger than 1 MiB"),
        ] {
            let Err(Error::KnownKeys("read", _, error)) = open(text.as_bytes()).1 else {
                panic!("accepted although {cause}");
            };
            assert!(error.to_string().starts_with(cause), "{error}");
        }
    }
}
