//! The client's side of PIN/UV auth protocol 1, and the commands that need it.

use alloc::vec;
use alloc::vec::Vec;

use opensk::api::crypto::aes256::Aes256;
use opensk::api::crypto::ecdh::{SecretKey, SharedSecret};
use opensk::api::crypto::hmac256::Hmac256;
use opensk::api::crypto::software_crypto::{SoftwareAes256, SoftwareHmac256};
use opensk::ctap::data_formats::CoseKey;
use sha2::{Digest, Sha256};
use sk_cbor::{Value, cbor_map, cbor_map_options};

use super::key::encode;
use super::{Error, TestBoard, TestKey, bytes, field};
use crate::env::Platform;
use crate::host::Host;

const CLIENT_PIN: u8 = 0x06;
const CREDENTIAL_MANAGEMENT: u8 = 0x0A;
const VENDOR: u8 = 0x50;

/// A pinUvAuthToken, or a secret shared with the key.
#[derive(Clone, Copy)]
pub struct Token([u8; 32]);

impl Token {
    /// The `pinUvAuthParam` for `message`.
    pub fn authenticate(&self, message: &[u8]) -> Vec<u8> {
        let mut mac = [0; 32];
        SoftwareHmac256::mac(&self.0, message, &mut mac);
        mac[..16].to_vec()
    }

    /// Encrypts whole blocks.
    pub fn encrypt(&self, plaintext: &[u8]) -> Vec<u8> {
        let mut bytes = plaintext.to_vec();
        SoftwareAes256::new(&self.0).encrypt_cbc(&[0; 16], &mut bytes);
        bytes
    }

    /// Decrypts whole blocks.
    pub fn decrypt(&self, ciphertext: &[u8]) -> Vec<u8> {
        let mut bytes = ciphertext.to_vec();
        SoftwareAes256::new(&self.0).decrypt_cbc(&[0; 16], &mut bytes);
        bytes
    }
}

impl TestKey {
    /// Agrees on a secret with the key. Returns it, and the COSE key to send with it.
    pub fn agree(&mut self) -> Result<(Token, Value), Error> {
        let response = self.call(CLIENT_PIN, Some(cbor_map! { 1 => 1, 2 => 2 }))?;
        let theirs = CoseKey::try_from(field(&response, 1).expect("a key agreement"))
            .and_then(CoseKey::try_into_ecdh_public_key::<Platform<TestBoard>>)
            .expect("a P-256 point");
        let mut rng = Host::new(TestBoard::new(u64::from_be_bytes(self.random())));
        let ours = crate::software::SecretKey::random(&mut rng);
        let mut shared = [0; 32];
        ours.diffie_hellman(&theirs).raw_secret_bytes(&mut shared);
        let public = CoseKey::from_ecdh_public_key::<Platform<TestBoard>>(ours.public_key());
        Ok((Token(Sha256::digest(shared).into()), public.into()))
    }

    /// Sets the first PIN, of at most 63 bytes.
    pub fn set_pin(&mut self, pin: &str) -> Result<(), Error> {
        let (secret, public) = self.agree()?;
        let mut padded = [0; 64];
        padded[..pin.len()].copy_from_slice(pin.as_bytes());
        let encrypted = secret.encrypt(&padded);
        let mac = secret.authenticate(&encrypted);
        let request = cbor_map! { 1 => 1, 2 => 3, 3 => public, 4 => mac, 5 => encrypted };
        self.call(CLIENT_PIN, Some(request)).map(drop)
    }

    /// A token for one ceremony at `site` or, without one, for managing credentials.
    pub fn token(&mut self, pin: &str, site: Option<&str>) -> Result<Token, Error> {
        let (secret, public) = self.agree()?;
        let request = cbor_map_options! {
            1 => 1,
            2 => 9,
            3 => public,
            6 => secret.encrypt(&Sha256::digest(pin)[..16]),
            9 => if site.is_some() { 0x03 } else { 0x04 },
            10 => site,
        };
        let response = self.call(CLIENT_PIN, Some(request))?;
        let token = secret.decrypt(&bytes(&response, 2));
        Ok(Token(token.try_into().expect("a token of 32 bytes")))
    }

    /// Sends a subcommand of authenticatorCredentialManagement.
    pub fn manage(
        &mut self,
        token: &Token,
        subcommand: u8,
        parameters: Option<Value>,
    ) -> Result<Value, Error> {
        let mut message = vec![subcommand];
        message.extend(parameters.clone().map(encode).unwrap_or_default());
        let mac = token.authenticate(&message);
        let request = cbor_map_options! { 1 => subcommand, 2 => parameters, 3 => 1, 4 => mac };
        self.call(CREDENTIAL_MANAGEMENT, Some(request))
    }

    /// Sends a subcommand of the vendor command.
    pub fn vendor(
        &mut self,
        token: Option<&Token>,
        subcommand: u8,
        argument: &[u8],
    ) -> Result<Value, Error> {
        let digest = Sha256::digest([&[VENDOR, subcommand], argument].concat());
        let message = [&[0x01, 0xa1, 0x01, 0x58, 0x20], &digest[..]].concat();
        let request = cbor_map_options! {
            1 => subcommand,
            2 => argument,
            3 => token.map(|_| 1),
            4 => token.map(|token| token.authenticate(&message)),
        };
        self.call(VENDOR, Some(request))
    }
}
