//! The sealer's key and its last seal, which are only ever saved together.
//!
//! The file has two equal copies of the following, each padded with zeros to a fixed length so
//! that a save overwrites every byte of the key before it:
//!
//! ```text
//! "pqsk-aud" ‖ u16 version ‖ first key ‖ present key ‖ u32 length ‖ signer ‖ u32 length ‖ last seal
//! ... ‖ SHA-256 of all before it
//! ```

use std::path::Path;

use pqsk_durable::{Disk, LockedFile};
use sha2::{Digest as _, Sha256};
use zeroize::Zeroizing;

use crate::Error;
use crate::key::{PublicKey, Signer};
use crate::seal::{Body, Digest, Entry, take};

const FILE_NAME: &str = "sealer";
const MAGIC: [u8; 8] = *b"pqsk-aud";
const VERSION: u16 = 1;
/// Enough for MT-ANT's leaves and a full seal.
const COPY_LEN: usize = 17 * 4096;

pub(crate) struct State {
    pub(crate) first_key: PublicKey,
    /// The key that will sign the next seal.
    pub(crate) signer: Signer,
    /// The last seal, and its body.
    pub(crate) seal: Vec<u8>,
    pub(crate) last: Body,
}

/// The locked file in a key's folder.
pub(crate) struct StateFile {
    file: LockedFile,
    disk: Box<dyn Disk>,
}

/// What goes into a new seal.
pub(crate) struct Batch<'a> {
    pub(crate) seconds: u64,
    pub(crate) entries: Vec<Entry>,
    /// A fresh seed, which becomes the next key if this seal is its key's last.
    pub(crate) seed: &'a [u8; 32],
}

impl State {
    /// Seal 0 of a new log.
    pub(crate) fn first(signer: &Signer, batch: Batch<'_>) -> Result<Self, Error> {
        Self::seal(signer.key, signer, 0, signer.key.fingerprint(), batch)
    }

    /// The state one seal later. A failure leaves this one as it was, and shows nobody a signature.
    pub(crate) fn next(&self, mut batch: Batch<'_>) -> Result<Self, Error> {
        batch.seconds = batch.seconds.max(self.last.seconds);
        let (number, previous) = (self.last.number + 1, self.last.digest());
        Self::seal(self.first_key, &self.signer, number, previous, batch)
    }

    fn seal(
        first_key: PublicKey,
        signer: &Signer,
        number: u64,
        previous: Digest,
        mut batch: Batch<'_>,
    ) -> Result<Self, Error> {
        let is_last = number == first_key.last_seal(number);
        let successor = is_last.then(|| signer.successor(batch.seed)).transpose()?;
        batch.entries.sort();
        let body = Body {
            number,
            seconds: batch.seconds,
            previous,
            entries: batch.entries,
            next_key: successor.as_ref().map(|signer| signer.key),
        };
        let (signature, advanced) = signer.sign(&body.message())?;
        let seal = [body.to_bytes(), signature].concat();
        let last = Body::verify(&seal, number, signer.key);
        Ok(Self {
            first_key,
            signer: successor.unwrap_or(advanced),
            last: last.ok_or_else(|| Error::Signing("it does not verify".into()))?,
            seal,
        })
    }

    fn encode(&self) -> Zeroizing<Vec<u8>> {
        let mut copy = Zeroizing::new(Vec::with_capacity(COPY_LEN));
        copy.extend(MAGIC);
        copy.extend(VERSION.to_be_bytes());
        copy.extend(self.first_key.to_bytes());
        copy.extend(self.signer.key.to_bytes());
        for part in [&*self.signer.secret, &self.seal] {
            copy.extend((part.len() as u32).to_be_bytes());
            copy.extend_from_slice(part);
        }
        assert!(copy.len() <= COPY_LEN - 32, "both schemes' states fit");
        copy.resize(COPY_LEN - 32, 0);
        let checksum = Sha256::digest(&copy);
        copy.extend(checksum);
        copy
    }

    fn decode(mut copy: &[u8]) -> Option<Self> {
        let rest = &mut copy;
        take::<{ MAGIC.len() + 2 }>(rest)?;
        let mut key = || PublicKey::from_bytes(&take::<{ PublicKey::LEN }>(rest)?);
        let (first_key, key) = (key()?, key()?);
        let mut part = || {
            let len = u32::from_be_bytes(take(rest)?);
            rest.split_off(..len as usize).map(<[u8]>::to_vec)
        };
        let (secret, seal) = (Zeroizing::new(part()?), part()?);
        Some(Self {
            first_key,
            signer: Signer { key, secret },
            last: Body::parse(&seal, first_key)?.0,
            seal,
        })
    }
}

impl StateFile {
    /// Locks the file in `folder`. With `create`, it makes both if they are missing.
    pub(crate) fn open(folder: &Path, create: bool, disk: Box<dyn Disk>) -> Result<Self, Error> {
        let path = folder.join(FILE_NAME);
        if create {
            pqsk_durable::create_folder(folder)?;
        } else if path.try_exists().is_ok_and(|exists| !exists) {
            return Err(Error::NoKey(folder.to_owned()));
        }
        let file = LockedFile::open(path, create)?;
        if create {
            pqsk_durable::sync_folder(folder)?;
        }
        Ok(Self { file, disk })
    }

    pub(crate) fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.file.metadata()?.len() == 0)
    }

    pub(crate) fn load(&self) -> Result<State, Error> {
        let (bytes, path) = (self.file.read(2 * COPY_LEN)?, &self.file.path);
        if bytes.is_empty() {
            return Err(Error::NoKey(path.clone()));
        }
        let sound = pqsk_durable::first_sound_copy(&bytes, COPY_LEN, |copy| {
            let (content, checksum) = copy.split_at(COPY_LEN - 32);
            Sha256::digest(content)[..] == *checksum
        });
        // A later format may have another checksum, so its version is believed without one.
        let header = sound.unwrap_or(&bytes).strip_prefix(&MAGIC);
        match header.and_then(|mut rest| take(&mut rest).map(u16::from_be_bytes)) {
            Some(found) if found > VERSION => Err(Error::Newer {
                what: path.display().to_string(),
                found: found.into(),
            }),
            _ => sound
                .and_then(State::decode)
                .ok_or_else(|| Error::Damaged(path.clone())),
        }
    }

    /// Overwrites both copies, which erases the leaf that signed.
    pub(crate) fn save(&mut self, state: &State) -> Result<(), Error> {
        Ok(self.file.write_twice(&mut *self.disk, &state.encode())?)
    }
}
