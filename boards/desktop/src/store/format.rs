//! The bytes of a store's file: two equal copies, each a header page and then the flash.
//!
//! `docs/software-key.md` has the layout as a table.

use std::ops::Range;
use std::path::Path;

use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::cipher::Cipher;
use crate::Error;

pub(super) const PAGE_LEN: usize = 4096;
pub(super) const MAX_PAGES: usize = 64;
pub(super) const MAX_FILE_LEN: usize = 2 * (1 + MAX_PAGES) * PAGE_LEN;

const SIGNATURE: &[u8; 8] = b"pqsk-key";
const CURRENT_VERSION: u16 = 2;

const MAGIC: Range<usize> = 0..8;
const VERSION: Range<usize> = 8..10;
const STANDING: usize = 10;
const ENCRYPTED: usize = 11;
/// The 32 bytes before the cipher's fields are zero. Version 1 has random ones there.
const CIPHER_END: usize = 44 + Cipher::FIELDS_LEN;
const CHECKSUM: Range<usize> = PAGE_LEN - 32..PAGE_LEN;

/// What the store says of its own positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Live = 0,
    /// An earlier release found it to be a copy, so they are stale.
    Copy = 1,
    /// An earlier release moved them to another store.
    Retired = 2,
}

/// Encodes one copy into `copy`, which is a page longer than `flash`.
pub(super) fn seal(standing: Standing, cipher: Option<&Cipher>, flash: &[u8], copy: &mut [u8]) {
    let (page, body) = copy.split_at_mut(PAGE_LEN);
    page.fill(0);
    page[MAGIC].copy_from_slice(SIGNATURE);
    page[VERSION].copy_from_slice(&CURRENT_VERSION.to_be_bytes());
    page[STANDING] = standing as u8;
    body.copy_from_slice(flash);
    if let Some(cipher) = cipher {
        page[ENCRYPTED] = 1;
        cipher.encrypt(&mut page[..CIPHER_END], body);
    }
    let checksum = checksum(copy);
    copy[CHECKSUM].copy_from_slice(&checksum);
}

/// A copy that has passed its checksum, in a version that we read.
pub(super) struct Intact<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) standing: Standing,
    path: &'a Path,
}

impl<'a> Intact<'a> {
    /// Finds the first intact copy.
    pub(super) fn find(file: &'a [u8], path: &'a Path) -> Result<Self, Error> {
        let damaged = || Error::Damaged(path.to_owned());
        let is_sound = |copy: &[u8]| copy.len() > PAGE_LEN && copy[CHECKSUM] == checksum(copy);
        let intact = pqsk_durable::first_sound_copy(file, PAGE_LEN, is_sound);
        // A later format may have another checksum, so its version is believed without one.
        let bytes = intact.unwrap_or(file);
        if bytes.len() < VERSION.end || bytes[MAGIC] != *SIGNATURE {
            return Err(damaged());
        }
        let found = u16::from_be_bytes(field(bytes, VERSION));
        if found > CURRENT_VERSION {
            return Err(Error::Newer {
                path: path.to_owned(),
                found,
            });
        }
        let bytes = intact.ok_or_else(damaged)?;
        let standing = [Standing::Live, Standing::Copy, Standing::Retired]
            .into_iter()
            .find(|&standing| standing as u8 == bytes[STANDING])
            .ok_or_else(damaged)?;
        Ok(Self {
            bytes,
            standing,
            path,
        })
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.bytes[ENCRYPTED] != 0
    }

    /// The flash, and the cipher with which to seal it again.
    pub(super) fn open(
        &self,
        passphrase: Option<&str>,
    ) -> Result<(Zeroizing<Vec<u8>>, Option<Cipher>), Error> {
        let (page, body) = self.bytes.split_at(PAGE_LEN);
        let mut flash = Zeroizing::new(body.to_vec());
        let passphrase = match (self.is_encrypted(), passphrase) {
            (false, None) => return Ok((flash, None)),
            (false, Some(_)) => return Err(Error::NotEncrypted),
            (true, None) => return Err(Error::PassphraseNeeded),
            (true, Some(passphrase)) => passphrase,
        };
        let cipher = Cipher::decrypt(passphrase, &page[..CIPHER_END], &mut flash, self.path)?;
        Ok((flash, Some(cipher)))
    }
}

/// Tells a torn or damaged copy from a wrong passphrase.
fn checksum(copy: &[u8]) -> [u8; 32] {
    Sha256::new_with_prefix(&copy[..CHECKSUM.start])
        .chain_update(&copy[CHECKSUM.end..])
        .finalize()
        .into()
}

pub(super) fn field<const N: usize>(bytes: &[u8], range: Range<usize>) -> [u8; N] {
    bytes[range]
        .try_into()
        .expect("a field's range is as long as its type")
}
