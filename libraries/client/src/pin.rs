//! The platform's half of PIN/UV auth protocol two (CTAP 2.1, section 6.5.7).

use p256::elliptic_curve::rand_core::OsRng;
use pq_sig::es256;
use pqsk_ctap::SoftwareCrypto;
use pqsk_ctap::crypto::Crypto;
use pqsk_ctap::crypto::aes256::Aes256;
use pqsk_ctap::crypto::hkdf256::Hkdf256;
use pqsk_ctap::crypto::hmac256::Hmac256;
use sha2::{Digest, Sha256};
use sk_cbor::{Value, cbor_map};
use zeroize::Zeroizing;

use crate::cbor::Map;
use crate::secret::{normalized, random};
use crate::{Client, Error, PinInfo, Status};

type Aes = <SoftwareCrypto as Crypto>::Aes256;
type Secret = Zeroizing<[u8; 32]>;

pub(crate) const PROTOCOL: u64 = 2;
const MIN_PIN_LEN: u64 = 4;
pub(crate) const MAX_PIN_LEN: usize = 63;

const CLIENT_PIN: u8 = 0x06;
const GET_RETRIES: u8 = 1;
const GET_KEY_AGREEMENT: u8 = 2;
const SET_PIN: u8 = 3;
const CHANGE_PIN: u8 = 4;
const GET_UV_TOKEN: u8 = 6;
const GET_TOKEN: u8 = 9;

const MANAGE_CREDENTIALS: u8 = 0x04;
const CONFIGURE: u8 = 0x20;

/// Proof of the PIN, for managing credentials and settings. A key honours it for a short time
/// only, so ask the user everything else first.
pub struct Token(Secret);

impl Token {
    pub(crate) fn authenticate(&self, message: &[u8]) -> Vec<u8> {
        mac(&self.0, message)
    }
}

impl Client {
    /// Gives a key its first PIN.
    pub fn set_pin(&mut self, pin: &str) -> Result<(), Error> {
        let policy = self.pin_info()?;
        if policy.set {
            return Err(Error::PinAlreadySet);
        }
        let padded = pad(pin, policy.min_length)?;
        let shared = self.agree()?;
        let new = shared.encrypt(&*padded);
        let proof = mac(&shared.mac_key, &new);
        let request =
            cbor_map! { 1 => PROTOCOL, 2 => SET_PIN, 3 => shared.ours, 4 => proof, 5 => new };
        self.ask(CLIENT_PIN, request).map(drop)
    }

    /// Replaces the PIN.
    pub fn change_pin(&mut self, current: &str, new: &str) -> Result<(), Error> {
        let padded = pad(new, self.existing_pin()?.min_length)?;
        let shared = self.agree()?;
        let (new, current) = (shared.encrypt(&*padded), shared.encrypt_hash(current));
        let proof = mac(&shared.mac_key, &[&new[..], &current].concat());
        self.try_pin(cbor_map! {
            1 => PROTOCOL, 2 => CHANGE_PIN, 3 => shared.ours, 4 => proof, 5 => new, 6 => current,
        })
        .map(drop)
    }

    /// Trades the PIN for a token. A wrong PIN uses up one try.
    pub fn unlock(&mut self, pin: &str) -> Result<Token, Error> {
        if self.existing_pin()?.must_change {
            return Err(Error::PinMustChange);
        }
        let shared = self.agree()?;
        let answer = self.try_pin(cbor_map! {
            1 => PROTOCOL,
            2 => GET_TOKEN,
            3 => shared.ours.clone(),
            6 => shared.encrypt_hash(pin),
            9 => MANAGE_CREDENTIALS | CONFIGURE,
        })?;
        shared.token(answer)
    }

    /// Gets a token from a key that verifies its user by itself.
    pub fn verify_user(&mut self) -> Result<Token, Error> {
        let shared = self.agree()?;
        let request = cbor_map! {
            1 => PROTOCOL,
            2 => GET_UV_TOKEN,
            3 => shared.ours.clone(),
            9 => MANAGE_CREDENTIALS | CONFIGURE,
        };
        shared.token(self.ask(CLIENT_PIN, request)?)
    }

    pub(crate) fn pin_retries(&mut self, protocol: u64) -> Result<u64, Error> {
        self.ask(CLIENT_PIN, cbor_map! { 1 => protocol, 2 => GET_RETRIES })?
            .required(3, "pinRetries")
    }

    fn existing_pin(&mut self) -> Result<PinInfo, Error> {
        let pin = self.pin_info()?;
        if pin.set {
            Ok(pin)
        } else {
            Err(Error::Refused(Status::PIN_NOT_SET))
        }
    }

    fn try_pin(&mut self, request: Value) -> Result<Map, Error> {
        match self.ask(CLIENT_PIN, request) {
            Err(Error::Refused(Status::PIN_INVALID)) => Err(Error::WrongPin {
                retries: self.pin_retries(PROTOCOL)?,
            }),
            result => result,
        }
    }

    fn agree(&mut self) -> Result<Shared, Error> {
        let request = cbor_map! { 1 => PROTOCOL, 2 => GET_KEY_AGREEMENT };
        let mut theirs: Map = self.ask(CLIENT_PIN, request)?.required(1, "keyAgreement")?;
        let (x, y): ([u8; 32], [u8; 32]) = (theirs.required(-2, "x")?, theirs.required(-3, "y")?);
        let theirs = p256::PublicKey::from_sec1_bytes(&[&[4][..], &x, &y].concat());
        let theirs = theirs.map_err(|_| Error::Malformed("keyAgreement"))?;

        let secret = p256::SecretKey::random(&mut OsRng);
        let z = es256::agree(&secret, &theirs);
        let derive = |info: &[u8]| {
            let mut key = Secret::default();
            <SoftwareCrypto as Crypto>::Hkdf256::hkdf_empty_salt_256(
                z.raw_secret_bytes(),
                info,
                &mut key,
            );
            key
        };
        let point = es256::public_key(&secret, false);
        let (x, y) = point.as_bytes()[1..].split_at(32);
        Ok(Shared {
            ours: cbor_map! { 1 => 2, 3 => -25, -1 => 1, -2 => x, -3 => y },
            aes: Aes::new(&derive(b"CTAP2 AES key")),
            mac_key: derive(b"CTAP2 HMAC key"),
        })
    }
}

/// The outcome of one key agreement.
struct Shared {
    /// Our public key, as COSE.
    ours: Value,
    aes: Aes,
    mac_key: Secret,
}

impl Shared {
    fn token(&self, mut answer: Map) -> Result<Token, Error> {
        let token = answer
            .optional::<Vec<u8>>(2)
            .and_then(|token| self.decrypt(&token));
        token.map(Token).ok_or(Error::Malformed("pinUvAuthToken"))
    }

    fn encrypt(&self, plaintext: &[u8]) -> Vec<u8> {
        let iv = random::<16>();
        let mut message = [&iv, plaintext].concat();
        self.aes.encrypt_cbc(&iv, &mut message[iv.len()..]);
        message
    }

    fn encrypt_hash(&self, pin: &str) -> Vec<u8> {
        self.encrypt(&*hash(pin))
    }

    fn decrypt(&self, message: &[u8]) -> Option<Secret> {
        let (iv, ciphertext) = message.split_first_chunk()?;
        let mut secret = Secret::new(ciphertext.try_into().ok()?);
        self.aes.decrypt_cbc(iv, &mut *secret);
        Some(secret)
    }
}

fn mac(key: &Secret, message: &[u8]) -> Vec<u8> {
    let mut tag = [0; 32];
    <SoftwareCrypto as Crypto>::Hmac256::mac(key, message, &mut tag);
    tag.to_vec()
}

/// What a key stores of a new PIN: its hash, and its length in characters.
pub fn stored_pin(pin: &str) -> Result<([u8; 16], u8), Error> {
    pad(pin, MIN_PIN_LEN)?;
    Ok((*hash(pin), normalized(pin).chars().count() as u8))
}

fn hash(pin: &str) -> Zeroizing<[u8; 16]> {
    let digest = Secret::new(Sha256::digest(normalized(pin).as_bytes()).into());
    Zeroizing::new(*digest.first_chunk().expect("it has 32 bytes"))
}

/// The minimum counts code points and the maximum counts bytes, both in NFC.
fn pad(pin: &str, min: u64) -> Result<Zeroizing<[u8; 64]>, Error> {
    let pin = normalized(pin);
    if (pin.chars().count() as u64) < min || pin.len() > MAX_PIN_LEN || pin.contains('\0') {
        return Err(Error::PinLength { min });
    }
    let mut padded = Zeroizing::new([0; 64]);
    padded[..pin.len()].copy_from_slice(pin.as_bytes());
    Ok(padded)
}
