//! The identities that the user has paired with, in a text file like ssh's `known_hosts`.

use std::fmt;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use pq_sig::channel::Seen;

use crate::Error;
use crate::shared::{random, xdg_folder};

const HEADER: &str = "# pqsk known keys, version ";
const VERSION: u32 = 1;
const MAX_FILE_LEN: u64 = 1 << 20;
const HASH_NAME: &str = "SHA256:";

/// The hash of a key's identity. It is shown as ssh shows a host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub(crate) [u8; 32]);

impl Fingerprint {
    fn parse(text: &str) -> Option<Self> {
        let (hash_name, hash) = text.split_at_checked(HASH_NAME.len())?;
        let hash = STANDARD_NO_PAD.decode(hash.trim_end_matches('=')).ok()?;
        let fingerprint = Self(hash.try_into().ok()?);
        hash_name
            .eq_ignore_ascii_case(HASH_NAME)
            .then_some(fingerprint)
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
        match bytes.and_then(|bytes| parse(&Encoding::of(&bytes).decode(&bytes))) {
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

    /// What earlier handshakes proved. If that is lost, the next one fetches a signature again.
    pub(crate) fn seen(&self) -> Vec<Seen> {
        // It stands in for signatures, so it must be a file that nobody else could have written.
        let is_ours = |file: &File| {
            let me = rustix::process::geteuid().as_raw();
            file.metadata()
                .is_ok_and(|file| file.uid() == me && file.mode() & 0o022 == 0)
        };
        let file = File::open(self.seen_path()).ok().filter(is_ours);
        let bytes = file.and_then(|file| read(&file).ok()).unwrap_or_default();
        let lines = bytes.split(|&byte| byte == b'\n');
        lines
            .filter_map(|line| Seen::from_bytes(&hex::decode(line).ok()?).ok())
            .collect()
    }

    /// Keeps `latest` for next time, if the folder can be written.
    pub(crate) fn remember(&self, latest: Seen) {
        let mut seen = self.seen();
        seen.retain(|other| other.fingerprint() != latest.fingerprint());
        seen.push(latest);
        let text: String = seen
            .iter()
            .map(|seen| hex::encode(seen.to_bytes()) + "\n")
            .collect();
        let draft = self
            .seen_path()
            .with_added_extension(hex::encode(random::<8>()));
        let written = create(&draft, OpenOptions::new().write(true).create_new(true))
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .and_then(|()| fs::rename(&draft, self.seen_path()));
        if written.is_err() {
            fs::remove_file(draft).ok();
        }
    }

    fn seen_path(&self) -> PathBuf {
        self.path.with_added_extension("seen")
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let mut file = create(
            &self.path,
            OpenOptions::new().read(true).append(true).create(true),
        )?;
        let bytes = read(&file)?;
        let encoding = Encoding::of(&bytes);
        let before = match encoding.decode(&bytes).chars().next_back() {
            None => format!("{HEADER}{VERSION}\n"),
            Some('\n') => String::new(),
            Some(_) => "\n".into(),
        };
        file.write_all(&encoding.encode(&format!("{before}{line}\n")))?;
        file.sync_all()
    }
}

fn parse(text: &str) -> io::Result<Vec<(Fingerprint, String)>> {
    let mut keys = Vec::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let line = line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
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
        let fingerprint = Fingerprint::parse(first).ok_or_else(|| {
            io::Error::other(format!(
                "line {number} does not start with a fingerprint ({HASH_NAME} and 43 characters \
                 of base64); correct it, or put # before it"
            ))
        })?;
        keys.push((fingerprint, name.trim_start().into()));
    }
    Ok(keys)
}

fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_LEN {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

/// Opens a file for this user alone, making its folder if need be.
fn create(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    options.mode(0o600).open(path)
}

/// How an editor saved the file. Fingerprints are ASCII, so a wrong guess can only garble a name.
#[derive(Clone, Copy)]
enum Encoding {
    Utf8,
    Utf16 { swap: fn(u16) -> u16 },
}

impl Encoding {
    fn of(bytes: &[u8]) -> Self {
        match bytes {
            [0xFF, 0xFE, ..] => Self::Utf16 { swap: u16::to_le },
            [0xFE, 0xFF, ..] => Self::Utf16 { swap: u16::to_be },
            _ => Self::Utf8,
        }
    }

    fn decode(self, bytes: &[u8]) -> String {
        let Self::Utf16 { swap } = self else {
            return String::from_utf8_lossy(bytes).into();
        };
        let units = bytes
            .as_chunks()
            .0
            .iter()
            .map(|&unit| swap(u16::from_ne_bytes(unit)));
        String::from_utf16_lossy(&units.collect::<Vec<_>>())
    }

    fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Self::Utf8 => text.into(),
            Self::Utf16 { swap } => text
                .encode_utf16()
                .flat_map(|unit| swap(unit).to_ne_bytes())
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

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
        let utf16 = |swap| Encoding::Utf16 { swap }.encode(&format!("\u{feff}{VERSION_1}"));
        let typed = VERSION_1
            .replace("SHA256", " \tsha256")
            .replace(" Zo", "=\u{a0} Zo");
        for bytes in [
            VERSION_1.into(),
            VERSION_1.trim_end().into(),
            format!("\u{feff}{}", VERSION_1.replace('\n', " \r\n\r\n")).into(),
            VERSION_1.replace('\n', "\r").into(),
            typed.into(),
            utf16(u16::to_le),
            utf16(u16::to_be),
        ] {
            let (_folder, known) = open(&bytes);
            let mut known = known.unwrap();
            for byte in [1, 3, 3] {
                known
                    .pin(Fingerprint([byte; 32]), " new\r\n# key ")
                    .unwrap();
            }
            assert!(fs::read(known.path()).unwrap().starts_with(&bytes));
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

    #[test]
    fn what_was_seen_is_trusted_only_from_a_private_file() {
        let (_folder, known) = open(b"");
        let known = known.unwrap();
        let seen = include_bytes!("../../pq_sig/tests/seen-v1.bin");
        let seen = Seen::from_bytes(seen).unwrap();
        known.remember(seen);
        known.remember(seen);
        assert_eq!(known.seen(), [seen]);

        fs::set_permissions(known.seen_path(), fs::Permissions::from_mode(0o666)).unwrap();
        assert_eq!(known.seen(), []);
        known.remember(seen);
        fs::write(known.seen_path(), "01ab\ndamaged").unwrap();
        assert_eq!(known.seen(), []);
    }
}
