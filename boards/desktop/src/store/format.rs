//! The bytes of a store's file: two equal copies, each a header page and then the flash.
//!
//! `docs/software-key.md` has the layout as a table.

use std::ops::Range;
use std::path::Path;

use argon2::{Algorithm, Argon2, Block, Params, Version};
use chacha20poly1305::{AeadInPlace, KeyInit, XChaCha20Poly1305};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::anchor::Token;
use crate::{Error, random};

pub(crate) const PAGE_LEN: usize = 4096;
pub(super) const MAX_PAGES: usize = 64;
pub(super) const MAX_FILE_LEN: usize = 2 * (1 + MAX_PAGES) * PAGE_LEN;

const SIGNATURE: &[u8; 8] = b"pqsk-key";
const CURRENT_VERSION: u16 = 1;

const MAGIC: Range<usize> = 0..8;
const VERSION: Range<usize> = 8..10;
const STANDING: usize = 10;
const ENCRYPTED: usize = 11;
const OLD_TOKEN: Range<usize> = 12..28;
const NEW_TOKEN: Range<usize> = 28..44;
const COSTS: Range<usize> = 44..56;
const SALT: Range<usize> = 56..72;
const NONCE: Range<usize> = 72..96;
const TAG: Range<usize> = 96..112;
const CHECKSUM: Range<usize> = PAGE_LEN - 32..PAGE_LEN;

/// Argon2id's memory in KiB, passes and lanes: the second recommendation of RFC 9106.
const NEW_COSTS: [u32; 3] = [64 * 1024, 3, 4];
/// What a file may ask for.
const MAX_COSTS: [u32; 3] = [2 * 1024 * 1024, 16, 16];

/// What the store says of its own positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// They are current, if the anchor agrees.
    Live = 0,
    /// They are not to be used, whatever the anchor says.
    Stale = 1,
    /// They belong to the folder that issued the new token for a move.
    Retired = 2,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) standing: Standing,
    /// The anchor's token before this commit.
    pub(super) old: Token,
    /// The anchor's token after it.
    pub(super) new: Token,
}

/// The key that a passphrase gives, and how to derive it again.
pub(super) struct Cipher {
    costs: [u32; 3],
    salt: [u8; 16],
    aead: XChaCha20Poly1305,
}

impl Cipher {
    pub(super) fn new(passphrase: &str) -> Result<Self, Error> {
        if passphrase.is_empty() {
            return Err(Error::EmptyPassphrase);
        }
        Ok(Self::derive(passphrase, NEW_COSTS, random()).expect("the default costs are valid"))
    }

    fn derive(passphrase: &str, costs: [u32; 3], salt: [u8; 16]) -> Option<Self> {
        if costs.iter().zip(MAX_COSTS).any(|(&cost, max)| cost > max) {
            return None;
        }
        let params = Params::new(costs[0], costs[1], costs[2], None).ok()?;
        let mut memory = Zeroizing::new(vec![Block::new(); params.block_count()]);
        let mut key = Zeroizing::new([0; 32]);
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into_with_memory(passphrase.as_bytes(), &salt, &mut *key, &mut *memory)
            .ok()?;
        Some(Self {
            costs,
            salt,
            aead: XChaCha20Poly1305::new((&*key).into()),
        })
    }
}

/// Encodes one copy into `copy`, which is a page longer than `flash`.
pub(super) fn seal(header: Header, cipher: Option<&Cipher>, flash: &[u8], copy: &mut [u8]) {
    let (page, body) = copy.split_at_mut(PAGE_LEN);
    page.fill(0);
    page[MAGIC].copy_from_slice(SIGNATURE);
    page[VERSION].copy_from_slice(&CURRENT_VERSION.to_be_bytes());
    page[STANDING] = header.standing as u8;
    page[OLD_TOKEN].copy_from_slice(&header.old);
    page[NEW_TOKEN].copy_from_slice(&header.new);
    body.copy_from_slice(flash);
    if let Some(cipher) = cipher {
        page[ENCRYPTED] = 1;
        page[COSTS].copy_from_slice(cipher.costs.map(u32::to_be_bytes).as_flattened());
        page[SALT].copy_from_slice(&cipher.salt);
        // Copies of a store share a key, so a counter would repeat.
        page[NONCE].copy_from_slice(&random::<24>());
        let tag = cipher
            .aead
            .encrypt_in_place_detached(page[NONCE].into(), &page[..TAG.start], body)
            .expect("the flash is far below the cipher's limit");
        page[TAG].copy_from_slice(&tag);
    }
    let checksum = checksum(copy);
    copy[CHECKSUM].copy_from_slice(&checksum);
}

/// A copy that has passed its checksum, in a version that we read.
pub(super) struct Intact<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) header: Header,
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
        let standing = [Standing::Live, Standing::Stale, Standing::Retired]
            .into_iter()
            .find(|&standing| standing as u8 == bytes[STANDING])
            .ok_or_else(damaged)?;
        let (old, new) = (field(bytes, OLD_TOKEN), field(bytes, NEW_TOKEN));
        Ok(Self {
            bytes,
            header: Header { standing, old, new },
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
        let costs = [0, 4, 8].map(|at| u32::from_be_bytes(field(&page[COSTS], at..at + 4)));
        let cipher = Cipher::derive(passphrase, costs, field(page, SALT))
            .ok_or_else(|| Error::Damaged(self.path.to_owned()))?;
        let (nonce, tag) = (page[NONCE].into(), page[TAG].into());
        cipher
            .aead
            .decrypt_in_place_detached(nonce, &page[..TAG.start], &mut flash, tag)
            .map_err(|_| Error::WrongPassphrase)?;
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
