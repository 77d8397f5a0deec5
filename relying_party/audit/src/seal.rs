//! The bytes of a seal.
//!
//! ```text
//! entry = the event's ID (12) ‖ SHA-256("pqsk audit event v1" ‖ its stored JSON)
//! body  = 0x01 ‖ u64 number ‖ u64 seconds ‖ previous ‖ u16 count ‖ entries, by ID [‖ next key]
//! seal  = body ‖ signature of "pqsk audit seal v1" ‖ body
//! ```

use sha2::{Digest as _, Sha256};

use crate::key::PublicKey;

pub(crate) const VERSION: u8 = 1;
pub(crate) const MAX_ENTRIES: usize = 1024;
const ENTRY_LEN: usize = 12 + 32;

pub(crate) type Digest = [u8; 32];

/// An event's key in the store: its time in microseconds, inverted, and four random bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EventId(pub(crate) [u8; 12]);

/// What a seal says of one event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub(crate) id: EventId,
    pub(crate) digest: Digest,
}

/// What a seal's signature covers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Body {
    pub(crate) number: u64,
    pub(crate) seconds: u64,
    /// The digest of the body before or, in seal 0, the fingerprint.
    pub(crate) previous: Digest,
    /// At most [`MAX_ENTRIES`], in the order of their IDs.
    pub(crate) entries: Vec<Entry>,
    /// In exactly the last seal of each key.
    pub(crate) next_key: Option<PublicKey>,
}

impl EventId {
    /// Reads exactly what [`Self::key`] writes, since keys that differ are different events.
    pub(crate) fn parse(key: &str) -> Option<Self> {
        let id = Self(hex::FromHex::from_hex(key).ok()?);
        (id.key() == key).then_some(id)
    }

    pub(crate) fn key(self) -> String {
        hex::encode(self.0)
    }

    /// The key of the event's `unsealed` entry, and back. Those are listed oldest first.
    pub(crate) fn inverted(self) -> Self {
        Self(self.0.map(|byte| !byte))
    }

    pub(crate) fn seconds(self) -> u64 {
        !u64::from_be_bytes(self.0.as_chunks().0[0]) / 1_000_000
    }
}

impl Entry {
    pub(crate) fn new(id: EventId, json: &str) -> Self {
        let digest = Sha256::new_with_prefix("pqsk audit event v1").chain_update(json);
        let digest = digest.finalize().into();
        Self { id, digest }
    }
}

impl Body {
    /// Splits a seal into its body and its signature, which is not checked. `log` is any key of
    /// the log, and says which seals name a next key.
    pub(crate) fn parse(mut seal: &[u8], log: PublicKey) -> Option<(Self, &[u8])> {
        let rest = &mut seal;
        take(rest).filter(|version| *version == [VERSION])?;
        let number = u64::from_be_bytes(take(rest)?);
        let (seconds, previous) = (u64::from_be_bytes(take(rest)?), take(rest)?);
        let count = Some(u16::from_be_bytes(take(rest)?).into()).filter(|n| *n <= MAX_ENTRIES)?;
        let entries = (0..count).map(|_| {
            let (id, digest) = (EventId(take(rest)?), take(rest)?);
            Some(Entry { id, digest })
        });
        let entries = entries.collect::<Option<Vec<_>>>()?;
        let next_key = if number == log.last_seal(number) {
            let key = PublicKey::from_bytes(&take::<{ PublicKey::LEN }>(rest)?);
            Some(key.filter(|key| key.kind() == log.kind())?)
        } else {
            None
        };
        let is_sorted = entries.is_sorted_by(|a, b| a.id < b.id);
        let body = Self {
            number,
            seconds,
            previous,
            entries,
            next_key,
        };
        is_sorted.then_some((body, seal))
    }

    /// The body of `seal`, if it is seal `number` and `key` signed it with that number's leaf.
    pub(crate) fn verify(seal: &[u8], number: u64, key: PublicKey) -> Option<Self> {
        let (body, signature) = Self::parse(seal, key)?;
        (body.number == number && key.signs(number, &body.message(), signature)).then_some(body)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(128 + self.entries.len() * ENTRY_LEN);
        bytes.push(VERSION);
        bytes.extend(self.number.to_be_bytes());
        bytes.extend(self.seconds.to_be_bytes());
        bytes.extend(self.previous);
        bytes.extend((self.entries.len() as u16).to_be_bytes());
        for entry in &self.entries {
            bytes.extend(entry.id.0);
            bytes.extend(entry.digest);
        }
        bytes.extend(self.next_key.iter().flat_map(|key| key.to_bytes()));
        bytes
    }

    /// What is signed.
    pub(crate) fn message(&self) -> Vec<u8> {
        [b"pqsk audit seal v1", &self.to_bytes()[..]].concat()
    }

    pub(crate) fn digest(&self) -> Digest {
        Sha256::digest(self.to_bytes()).into()
    }
}

/// Takes `LEN` bytes off the front.
pub(crate) fn take<const LEN: usize>(rest: &mut &[u8]) -> Option<[u8; LEN]> {
    rest.split_off(..LEN)?.try_into().ok()
}
