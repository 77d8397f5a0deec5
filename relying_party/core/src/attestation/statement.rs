//! What the formats of statement have in common.

use std::fmt;

use serde_cbor_2::Value;
use x509_cert::der::Decode;
use x509_cert::der::asn1::{ObjectIdentifier, OctetStringRef};

use super::ticket::Ticket;
use crate::authenticator_data::AttestedCredential;
use crate::cose::PublicKey;
use crate::error::{Error, Result, excerpt};
use crate::key::{Key, Scheme};
use crate::x509::Certificate;

/// The most certificates in a statement.
const MAX_CHAIN_LEN: usize = 8;
/// `id-fido-gen-ce-aaguid`.
const AAGUID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.45724.1.1.4");

pub(super) const BAD_SIGNATURE: &str = "its signature does not verify";

/// A statement, with all that it may cover.
pub(super) struct Statement<'a> {
    pub(super) members: &'a Value,
    pub(super) credential: AttestedCredential<'a>,
    pub(super) key: &'a PublicKey,
    pub(super) rp_id_hash: &'a [u8; 32],
    pub(super) client_data_hash: &'a [u8; 32],
    /// The authenticator data, then the client data's hash.
    pub(super) message: &'a [u8],
}

/// What a statement that is not false shows.
pub(super) enum Proof {
    /// It is absent, is signed by the credential itself, or uses something that we cannot check.
    Nothing,
    /// The first of these certificates vouches for the credential, and for its model if that is given.
    Chain {
        chain: Vec<Certificate>,
        model: Option<[u8; 16]>,
    },
    /// This ticket, of one of the site's issuers, vouches for the credential.
    Ticket(Ticket),
}

impl Statement<'_> {
    pub(super) fn member(&self, name: &str) -> Option<&Value> {
        match self.members {
            Value::Map(members) => members.get(&Value::Text(name.to_owned())),
            _ => None,
        }
    }

    pub(super) fn bytes(&self, name: &str) -> Result<&[u8]> {
        match self.member(name) {
            Some(Value::Bytes(bytes)) => Ok(bytes),
            _ => Err(invalid(format_args!("it has no {name}"))),
        }
    }

    /// The COSE number in `alg`.
    pub(super) fn algorithm(&self) -> Result<i128> {
        match self.member("alg") {
            Some(&Value::Integer(number)) => Ok(number),
            _ => Err(invalid("it names no algorithm")),
        }
    }

    /// The certificates in `x5c`, of which there is at least one.
    pub(super) fn chain(&self) -> Result<Vec<Certificate>> {
        let read = |value: &Value| match value {
            Value::Bytes(der) => Certificate::from_der(der),
            _ => None,
        };
        let chain = match self.member("x5c") {
            Some(Value::Array(chain)) if (1..=MAX_CHAIN_LEN).contains(&chain.len()) => {
                chain.iter().map(read).collect()
            }
            _ => None,
        };
        chain.ok_or_else(|| {
            invalid(format_args!(
                "x5c must hold 1 to {MAX_CHAIN_LEN} certificates"
            ))
        })
    }

    /// Checks that `sig` is `key`'s signature of `message`.
    pub(super) fn check_signature(&self, key: &Key, scheme: Scheme, message: &[u8]) -> Result<()> {
        require(
            key.verifies(scheme, message, self.bytes("sig")?),
            BAD_SIGNATURE,
        )
    }

    /// Checks that `key` is the credential's own.
    pub(super) fn check_subject(&self, key: Option<Key>) -> Result<()> {
        require(
            key.is_some() && key.as_ref() == self.key.stateless(),
            "it is for another key than the credential's",
        )
    }

    /// The proof of a chain whose first certificate signed for the model too, which it must not contradict.
    pub(super) fn of_model(&self, chain: Vec<Certificate>) -> Result<Proof> {
        let model = *self.credential.aaguid;
        require(
            chain[0].is_end_entity(),
            "its certificate must have version 3 and be no authority's",
        )?;
        if let Some(extension) = chain[0].extension(AAGUID) {
            let named = <&OctetStringRef>::from_der(extension.extn_value.as_bytes());
            require(
                named.is_ok_and(|named| named.as_bytes() == model),
                "its certificate is for another model",
            )?;
            require(
                !extension.critical,
                "its certificate's AAGUID must not be critical",
            )?;
        }
        Ok(Proof::Chain {
            chain,
            model: Some(model),
        })
    }
}

pub(super) fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(invalid(otherwise))
    }
}

pub(super) fn invalid(cause: impl fmt::Display) -> Error {
    Error::InvalidAttestation(excerpt(cause))
}
