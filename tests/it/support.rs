use std::collections::HashSet;

use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, SigningKey, VerifyingKey};
use pq_sig::{Epoch, Marker, Suite, Tier, Verified};
use pqsk_ctap::Config;
pub use pqsk_ctap::testing::bytes;
use pqsk_ctap::testing::{Assertion, Credential, Error, TestFlash, TestKey, Token, field};
use sk_cbor::Value;

pub const SITE: &str = "example.com";
pub const PIN: &str = "1234";
pub const PURE: Suite = Suite::ALL[1];
pub const ES256: i64 = -7;
pub const EDDSA: i64 = -8;
pub const ML_DSA_44: i64 = -48;

pub const INVALID_PARAMETER: Error = Error::Status(0x02);
pub const CREDENTIAL_EXCLUDED: Error = Error::Status(0x19);
pub const KEY_STORE_FULL: Error = Error::Status(0x28);
pub const CANCELLED: Error = Error::Status(0x2D);
pub const NO_CREDENTIALS: Error = Error::Status(0x2E);
pub const NOT_ALLOWED: Error = Error::Status(0x30);

/// A key with the least flash, so that it fills and compacts soon.
pub fn small_key(seed: u64) -> TestKey {
    key_from(seed, TestFlash::new(8))
}

pub fn key_from(seed: u64, flash: TestFlash) -> TestKey {
    TestKey::open(seed, flash, Config::default()).unwrap()
}

/// Sets the PIN if there is none, and returns a token for managing credentials.
pub fn manager(key: &mut TestKey) -> Token {
    let _ = key.set_pin(PIN);
    key.token(PIN, None).unwrap()
}

/// Every entry of the vendor command's list.
pub fn list(key: &mut TestKey) -> Vec<Value> {
    let token = manager(key);
    let (mut entries, mut cursor) = (Vec::new(), Some(Vec::new()));
    while let Some(from) = cursor {
        let page = key.vendor(Some(&token), 2, &from).unwrap();
        entries.extend(field(&page, 1).unwrap().extract_array().unwrap());
        cursor = field(&page, 2).and_then(Value::extract_byte_string);
    }
    entries
}

/// One number from the vendor command's status.
pub fn status(key: &mut TestKey, name: i64) -> i64 {
    int(&key.vendor(None, 1, &[]).unwrap(), name)
}

pub fn int(map: &Value, key: impl Into<Value>) -> i64 {
    field(map, key).unwrap().extract_integer().unwrap()
}

/// What the key says, in its vendor status, that it can register.
pub fn algorithms(key: &mut TestKey) -> Vec<i64> {
    let list = field(&key.vendor(None, 1, &[]).unwrap(), 11).unwrap();
    let list = list.extract_array().unwrap().into_iter();
    list.map(|number| number.extract_integer().unwrap())
        .collect()
}

pub fn marker(assertion: Result<Assertion, Error>) -> Option<Marker> {
    Marker::from_signature(&assertion.unwrap().signature)
}

/// Runs one request that needs a touch, and counts the leaves that it computes: on a slow enough
/// clock, the key sends a keepalive after the touch and one for each leaf.
pub fn counting_leaves<T>(
    key: &mut TestKey,
    request: impl FnOnce(&mut TestKey) -> T,
) -> (T, usize) {
    key.board().tick_ms = 100;
    let result = request(key);
    key.board().tick_ms = 0;
    (result, key.keepalives - 1)
}

/// Queues a CANCEL that arrives during the next request, on a clock slow enough to notice it.
pub fn cancel_next(key: &mut TestKey) {
    key.board().tick_ms = 100;
    key.queue(key.channel, 0x11, &[]);
}

pub fn is_es256(key: &VerifyingKey, message: &[u8], der: &[u8]) -> bool {
    Signature::from_der(der).is_ok_and(|signature| key.verify(message, &signature).is_ok())
}

/// Verifies under an ES256, EdDSA or ML-DSA-44 COSE key.
pub fn is_signed(cose_key: &Value, message: &[u8], signature: &[u8]) -> bool {
    use libcrux_ml_dsa::ml_dsa_44::{MLDSA44Signature, MLDSA44VerificationKey, verify};
    match int(cose_key, 3) {
        ES256 => is_es256(&es256_key(cose_key), message, signature),
        EDDSA => {
            let key = ed25519_compact::PublicKey::from_slice(&bytes(cose_key, -2)).unwrap();
            let signature = ed25519_compact::Signature::from_slice(signature).unwrap();
            key.verify(message, &signature).is_ok()
        }
        _ => {
            let key = MLDSA44VerificationKey::new(bytes(cose_key, -1).try_into().unwrap());
            verify(
                &key,
                message,
                &[],
                &MLDSA44Signature::new(signature.try_into().unwrap()),
            )
            .is_ok()
        }
    }
}

pub fn es256_key(cose_key: &Value) -> VerifyingKey {
    VerifyingKey::from_sec1_bytes(&[vec![4], bytes(cose_key, -2), bytes(cose_key, -3)].concat())
        .unwrap()
}

pub fn batch_key() -> VerifyingKey {
    *SigningKey::from_slice(&[7; 32]).unwrap().verifying_key()
}

/// Installs [`batch_key`], and returns its stand-in for a certificate: the key only looks for the point.
pub fn provision(key: &mut TestKey) -> Result<Vec<u8>, Error> {
    let certificate = batch_key().to_encoded_point(false).as_bytes().to_vec();
    key.vendor(None, 4, &[&[9; 16][..], &[7; 32], &certificate].concat())?;
    Ok(certificate)
}

/// Plugs the key in again as one that takes a batch key.
pub fn allow_provisioning(key: &mut TestKey) {
    key.config.provisioning = true;
    key.replug().unwrap();
}

/// Every leaf whose signature has left the key.
#[derive(Clone, Default)]
pub struct Ledger(HashSet<(Epoch, Tier, u32)>);

impl Ledger {
    /// A hinted sign-in that reaches the relying party.
    pub fn sign_in(
        &mut self,
        key: &mut TestKey,
        credential: &mut Credential,
    ) -> Result<Verified, Error> {
        let verified = key.sign_in(credential)?;
        if let Some(leaf) = verified.leaf {
            let entry = (verified.record.position().epoch, verified.tier, leaf);
            assert!(self.0.insert(entry), "{entry:?} signed twice");
        }
        Ok(verified)
    }

    /// One that does not, so that no later hint can tell the key that the leaf is spent.
    pub fn lose(&mut self, key: &mut TestKey, credential: &Credential) -> Result<Verified, Error> {
        self.sign_in(key, &mut credential.clone())
    }
}
