//! The key's side of the handshake.

use alloc::vec::Vec;

use super::schedule::{Schedule, Share, VERSION, read_point};
use super::{Channel, Error, OneTimeKey, kem};
use crate::error::ParseError;
use crate::identity::PublicKey;
use crate::identity::generator::Once;
use crate::reader::Reader;

/// A host's first message, checked before anyone is asked for a touch or any key is spent.
pub struct Hello<'a> {
    bytes: &'a [u8],
    pair: u8,
    point: p256::PublicKey,
}

impl<'a> Hello<'a> {
    /// Refuses a message that is malformed, or of another version.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes);
        reader.version(VERSION)?;
        let pair = reader.byte()?;
        ParseError::require(pair <= 2, "pair", "0, 1 or 2", pair)?;
        let point = read_point(&mut reader)?;
        reader.finish()?;
        Ok(Self { bytes, pair, point })
    }

    /// Whether the host wants to pair, and so asks for an identity to be made if there is none.
    pub fn pairs(&self) -> bool {
        self.pair != 0
    }

    /// Whether it asks for a new identity even if there is one.
    pub fn replaces_identity(&self) -> bool {
        self.pair == 2
    }

    /// Answers with `key` and a P-256 key from fresh `random` bytes. Returns the offer to send.
    pub fn offer(self, key: OneTimeKey, random: &[u8; 32]) -> (Offered, Vec<u8>) {
        let share = Share::new(random);
        let offer = [
            share.point().as_bytes(),
            &key.batch.to_bytes(),
            &key.index.to_be_bytes(),
            &kem::public_key(&key.once),
            &key.path,
        ]
        .concat();
        let offered = Offered {
            schedule: Schedule::new(self.bytes, &offer, share.agree(&self.point)),
            once: key.once,
            certificate: key.certificate,
        };
        (offered, offer)
    }
}

/// A handshake that waits for the host's second message. It decapsulates at most once.
pub struct Offered {
    schedule: Schedule,
    once: Once,
    certificate: Vec<u8>,
}

impl Offered {
    /// Takes the host's `finish`. Returns the open channel, and the proof to send.
    pub fn finish(self, finish: &[u8]) -> Result<(Channel, Vec<u8>), Error> {
        let mut reader = Reader::new(finish);
        let ciphertext = reader.borrow()?;
        let shared = kem::decapsulate(&self.once, ciphertext);
        let [host, key] = self.schedule.finish(ciphertext, &shared);
        let mut channel = Channel::new(key, host);

        let request = channel.open(reader.rest().to_vec())?;
        let mut reader = Reader::new(&request);
        let wants_signature = reader.flag("wanted")?;
        reader.finish()?;
        let mut proof = self.certificate;
        if !wants_signature {
            proof.truncate(PublicKey::LEN);
        }
        let proof = channel.seal(proof)?;
        Ok((channel, proof))
    }
}
