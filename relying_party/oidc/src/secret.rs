//! The one secret that is not in the database, and sealing under it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use crate::support::{b64, from_b64, random};
use crate::{Error, Result};

const LENGTHS: std::ops::RangeInclusive<usize> = 32..=1024;
const NONCE_LEN: usize = 24;

/// The file under which signing keys and codes are sealed. The default is none, with which the
/// provider serves no client.
#[derive(Default)]
pub struct SecretFile {
    own: Option<PathBuf>,
    secret: OnceLock<Secret>,
}

impl SecretFile {
    /// Reads a file that the operator has made: one line of random text.
    pub fn given(path: &Path) -> Result<Self> {
        let secret = Secret::read(path).map_err(unusable(path))?.into();
        Ok(Self { own: None, secret })
    }

    /// A file that the server makes for itself, if it is missing when a client first needs it.
    pub fn own(path: PathBuf) -> Self {
        Self {
            own: Some(path),
            secret: OnceLock::new(),
        }
    }

    pub(crate) fn get(&self) -> Result<&Secret> {
        if let Some(secret) = self.secret.get() {
            return Ok(secret);
        }
        let path = self.own.as_ref().ok_or(Error::NoSecret)?;
        let secret = match Secret::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create(path).and_then(|()| Secret::read(path))
            }
            read => read,
        };
        let secret = secret.map_err(unusable(path))?;
        Ok(self.secret.get_or_init(|| secret))
    }
}

pub(crate) struct Secret {
    cipher: XChaCha20Poly1305,
    /// Tells this secret from another, in public.
    pub(crate) fingerprint: String,
}

impl Secret {
    fn read(path: &Path) -> io::Result<Self> {
        let mut bytes = Zeroizing::new(Vec::new());
        let enough = 4 * *LENGTHS.end() as u64;
        File::open(path)?.take(enough).read_to_end(&mut bytes)?;
        let text = Zeroizing::new(encoding_rs::UTF_8.decode(&bytes).0.into_owned());
        let text = text.trim();
        if !LENGTHS.contains(&text.len()) || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(io::Error::other(
                "it must be one line of 32 to 1,024 random letters, digits or signs, as from `openssl rand -hex 32`",
            ));
        }
        let derive = |label| Sha256::new_with_prefix(label).chain_update(text).finalize();
        Ok(Self {
            cipher: XChaCha20Poly1305::new(&derive("pqsk oidc seal 1\0")),
            fingerprint: hex::encode(&derive("pqsk oidc fingerprint 1\0")[..8]),
        })
    }

    /// A random nonce and the encryption of `msg`, in base64url. It opens only for the same `purpose`.
    pub(crate) fn seal(&self, purpose: &str, msg: &[u8]) -> String {
        let (nonce, aad) = (rand::random::<[u8; NONCE_LEN]>(), purpose.as_bytes());
        let sealed = (self.cipher.encrypt(&nonce.into(), Payload { msg, aad }))
            .expect("keys and codes are far shorter than the cipher's limit");
        b64(&[&nonce, &*sealed].concat())
    }

    pub(crate) fn open(&self, purpose: &str, sealed: &str) -> Option<Zeroizing<Vec<u8>>> {
        let (sealed, aad) = (from_b64(sealed)?, purpose.as_bytes());
        let (nonce, msg) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let opened = self.cipher.decrypt(nonce.into(), Payload { msg, aad });
        opened.ok().map(Zeroizing::new)
    }
}

/// Makes the file whole and private, unless another process is first.
fn create(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    let mut draft = NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", random())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(&path) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error),
        _ => pqsk_durable::sync_folder(folder).map_err(io::Error::other),
    }
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    |cause| Error::SecretFile(path.to_owned(), cause.to_string())
}
