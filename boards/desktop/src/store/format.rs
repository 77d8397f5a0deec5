//! The bytes of a store's file: two equal copies, each a header page and then the flash.
//!
//! `docs/software-key.md` has the layout as a table.

use std::ops::Range;
use std::path::Path;

use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::cipher::{Cipher, SEAL_LEN, Seal, Secret, field};
use crate::Error;

pub(super) const PAGE_LEN: usize = 4096;
pub(super) const MAX_PAGES: usize = 64;
pub(super) const MAX_FILE_LEN: usize = 2 * (1 + MAX_PAGES) * PAGE_LEN;

const SIGNATURE: &[u8; 8] = b"pqsk-key";
/// Version 3 differs only in its encryption, so a plain store stays at 2.
const PLAIN_VERSION: u16 = 2;
const CURRENT_VERSION: u16 = 3;

const MAGIC: Range<usize> = 0..8;
const VERSION: Range<usize> = 8..10;
const STANDING: usize = 10;
const ENCRYPTED: usize = 11;
/// From version 3. Version 1 has random bytes from here to the cipher's fields.
const IN_KEYRING: usize = 12;
const CIPHER_END: usize = 44 + Cipher::FIELDS_LEN;
const SEALS: Range<usize> = CIPHER_END..CIPHER_END + MAX_PAGES * SEAL_LEN;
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

/// A store's encryption. Each page is encrypted alone, so that a commit changes few of them. Their
/// seals are encrypted together, so that no page can be moved, or replaced by an older one.
pub(super) struct Encryption {
    pub(super) cipher: Cipher,
    /// Whether the user keeps the cipher's key in the keyring.
    pub(super) in_keyring: bool,
    seals: [Seal; MAX_PAGES],
    /// The flash that `seals` are for. Empty until there are any.
    sealed: Zeroizing<Vec<u8>>,
}

impl Encryption {
    pub(super) fn new(cipher: Cipher) -> Self {
        Self {
            cipher,
            in_keyring: false,
            seals: [[0; SEAL_LEN]; MAX_PAGES],
            sealed: Zeroizing::default(),
        }
    }

    fn update(&mut self, flash: &[u8], page: &mut [u8], body: &mut [u8]) {
        let mut before = self.sealed.chunks(PAGE_LEN);
        let pages = flash.chunks(PAGE_LEN).zip(body.chunks_mut(PAGE_LEN));
        for ((plain, encrypted), seal) in pages.zip(&mut self.seals) {
            if before.next() != Some(plain) {
                encrypted.copy_from_slice(plain);
                *seal = self.cipher.encrypt_page(encrypted);
            }
        }
        flash.clone_into(&mut self.sealed);
        page[VERSION].copy_from_slice(&CURRENT_VERSION.to_be_bytes());
        page[ENCRYPTED] = 1;
        page[IN_KEYRING] = self.in_keyring.into();
        let (head, seals) = page[..SEALS.end].split_at_mut(SEALS.start);
        seals.copy_from_slice(self.seals.as_flattened());
        self.cipher.encrypt(head, seals);
    }
}

/// Encodes one copy into `copy`, which is a page longer than `flash`. It must still hold whatever
/// `encryption` last made or opened.
pub(super) fn seal(
    standing: Standing,
    encryption: Option<&mut Encryption>,
    flash: &[u8],
    copy: &mut [u8],
) {
    let (page, body) = copy.split_at_mut(PAGE_LEN);
    page.fill(0);
    page[MAGIC].copy_from_slice(SIGNATURE);
    page[VERSION].copy_from_slice(&PLAIN_VERSION.to_be_bytes());
    page[STANDING] = standing as u8;
    match encryption {
        Some(encryption) => encryption.update(flash, page, body),
        None => body.copy_from_slice(flash),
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

    /// The name of the store's key in the keyring, if the user keeps it there.
    pub(super) fn keyring_name(&self) -> Option<[u8; 16]> {
        (self.has_seals() && self.bytes[IN_KEYRING] != 0)
            .then(|| Cipher::salt(&self.bytes[..CIPHER_END]))
    }

    /// The flash, and the encryption with which to seal it again.
    pub(super) fn open(
        &self,
        secret: Option<&Secret>,
    ) -> Result<(Zeroizing<Vec<u8>>, Option<Encryption>), Error> {
        let (page, body) = self.bytes.split_at(PAGE_LEN);
        let mut flash = Zeroizing::new(body.to_vec());
        let secret = match (self.is_encrypted(), secret) {
            (false, None) => return Ok((flash, None)),
            (false, Some(_)) => return Err(Error::NotEncrypted),
            (true, None) => return Err(Error::PassphraseNeeded),
            (true, Some(secret)) => secret,
        };
        let head = &page[..CIPHER_END];
        if !self.has_seals() {
            let cipher = Cipher::decrypt(secret, head, &mut flash, self.path)?;
            return Ok((flash, Some(Encryption::new(cipher))));
        }
        let mut seals = [[0; SEAL_LEN]; MAX_PAGES];
        seals.as_flattened_mut().copy_from_slice(&page[SEALS]);
        let cipher = Cipher::decrypt(secret, head, seals.as_flattened_mut(), self.path)?;
        let mut remaining = seals.iter();
        let is_whole = flash.chunks_mut(PAGE_LEN).all(|page| {
            remaining
                .next()
                .is_some_and(|seal| cipher.decrypt_page(page, seal))
        });
        // A seal that is left over belongs to a page that was cut off.
        if !is_whole || remaining.any(|seal| *seal != [0; SEAL_LEN]) {
            return Err(Error::Damaged(self.path.to_owned()));
        }
        let encryption = Encryption {
            cipher,
            in_keyring: self.keyring_name().is_some(),
            seals,
            sealed: flash.clone(),
        };
        Ok((flash, Some(encryption)))
    }

    /// Versions 1 and 2 encrypt the flash in one piece.
    fn has_seals(&self) -> bool {
        u16::from_be_bytes(field(self.bytes, VERSION)) > PLAIN_VERSION
    }
}

/// Tells a torn or damaged copy from a wrong passphrase.
pub(super) fn checksum(copy: &[u8]) -> [u8; 32] {
    Sha256::new_with_prefix(&copy[..CHECKSUM.start])
        .chain_update(&copy[CHECKSUM.end..])
        .finalize()
        .into()
}
