//! What both ends of a handshake compute: the P-256 exchange, the transcript and the keys.

use p256::ecdh::SharedSecret;
use sha2::{Digest, Sha256};

use super::{Error, kem};
use crate::es256;
use crate::hash::kdf;
use crate::identity::generator::Generator;
use crate::reader::Reader;
use crate::sdmss::secrets::Seed;

pub(super) const VERSION: u8 = 1;
const POINT_LEN: usize = 65;

/// One side's fresh P-256 key.
pub(super) struct Share(p256::SecretKey);

impl Share {
    pub(super) fn new(random: &[u8; 32]) -> Self {
        Self(Seed(*kdf(random, "ecdh", &[])).p256_key())
    }

    pub(super) fn point(&self) -> p256::EncodedPoint {
        es256::public_key(&self.0, false)
    }

    pub(super) fn agree(self, other: &p256::PublicKey) -> SharedSecret {
        es256::agree(&self.0, other)
    }
}

pub(super) fn read_point(reader: &mut Reader) -> Result<p256::PublicKey, Error> {
    p256::PublicKey::from_sec1_bytes(reader.take(POINT_LEN)?).map_err(|_| Error::InvalidKey)
}

/// A handshake up to its offer.
pub(super) struct Schedule {
    transcript: Sha256,
    ecdh: SharedSecret,
}

impl Schedule {
    pub(super) fn new(hello: &[u8], offer: &[u8], ecdh: SharedSecret) -> Self {
        let transcript = Sha256::new_with_prefix("pqsk channel v1");
        Self {
            transcript: transcript.chain_update(hello).chain_update(offer),
            ecdh,
        }
    }

    /// The keys of the host's records, and of the key's.
    pub(super) fn finish(self, ciphertext: &kem::Ciphertext, kem: &[u8; 32]) -> [Generator; 2] {
        let transcript = self.transcript.chain_update(ciphertext).finalize();
        let secret = kdf(&transcript, "secret", &[kem, self.ecdh.raw_secret_bytes()]);
        ["host", "key"].map(|sender| Generator(*kdf(&*secret, sender, &[])))
    }
}
