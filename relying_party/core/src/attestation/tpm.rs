//! The format `tpm` (section 8.3), as Windows Hello sends it. The structures are those of the
//! TPM 2.0 Library, part 2.

use serde_cbor_2::Value;
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::ext::pkix::{ExtendedKeyUsage, SubjectAltName};

use super::statement::{Proof, Statement, invalid, require};
use crate::cose;
use crate::error::Result;
use crate::key::{Curve, Hash, Key, Scheme};
use crate::x509::Certificate;

/// `tcg-kp-AIKCertificate`.
const ATTESTATION_KEY: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.8.3");
/// RSA with SHA-1, which COSE registers for these statements alone.
const RS1: i128 = -65535;
/// `TPM_GENERATED_VALUE`, then `TPM_ST_ATTEST_CERTIFY`.
const CERTIFY: &[u8] = b"\xffTCG\x80\x17";
const ALG_RSA: u16 = 0x0001;
const ALG_NULL: u16 = 0x0010;
const ALG_ECC: u16 = 0x0023;

pub(super) fn verify(statement: &Statement<'_>) -> Result<Proof> {
    if statement.member("x5c").is_none() && statement.member("ecdaaKeyId").is_some() {
        return Ok(Proof::Nothing);
    }
    require(
        statement.member("ver") == Some(&Value::Text("2.0".into())),
        "its TPM version is not 2.0",
    )?;
    let chain = statement.chain()?;
    let scheme = match statement.algorithm()? {
        RS1 => Some(Scheme::Pkcs1(Hash::Sha1)),
        number => cose::scheme(number),
    };
    let (Some(key), Some(scheme @ (Scheme::Ecdsa(hash) | Scheme::Pkcs1(hash) | Scheme::Pss(hash)))) =
        (chain[0].key(), scheme)
    else {
        return Ok(Proof::Nothing);
    };

    let (area, info) = (statement.bytes("pubArea")?, statement.bytes("certInfo")?);
    let (subject, name) =
        read_public_area(area).ok_or_else(|| invalid("its pubArea cannot be read"))?;
    let (extra_data, certified) = read_certification(info)
        .ok_or_else(|| invalid("its certInfo is not a TPM's certification"))?;
    statement.check_subject(Some(subject))?;
    require(
        certified == name,
        "it certifies another key than its pubArea",
    )?;
    require(
        extra_data == hash.digest(statement.message),
        "it certifies another registration",
    )?;
    statement.check_signature(&key, scheme, info)?;
    require(
        is_for_a_tpm(&chain[0]),
        "its certificate is not for a TPM's attestation key",
    )?;
    statement.of_model(chain)
}

/// The key in a `TPMT_PUBLIC`, and the name by which a TPM refers to it.
fn read_public_area(area: &[u8]) -> Option<(Key, Vec<u8>)> {
    let mut fields = Fields(area);
    let (key_type, name_algorithm) = (fields.u16()?, fields.u16()?);
    let (_attributes, _policy) = (fields.take(4)?, fields.sized()?);
    // Only a key for storage has a symmetric algorithm.
    fields.u16().filter(|&symmetric| symmetric == ALG_NULL)?;
    fields.skip_scheme()?;
    let key = match key_type {
        ALG_RSA => {
            let (_bits, exponent, modulus) = (fields.u16()?, fields.take(4)?, fields.sized()?);
            // Zero stands for 65537.
            Key::rsa(
                modulus,
                if exponent == [0; 4] {
                    &[1, 0, 1]
                } else {
                    exponent
                },
            )
        }
        ALG_ECC => {
            let curve = match fields.u16()? {
                3 => Curve::P256,
                4 => Curve::P384,
                5 => Curve::P521,
                _ => return None,
            };
            fields.skip_scheme()?;
            Key::ecdsa(curve, fields.sized()?, fields.sized()?)?
        }
        _ => return None,
    };
    let hash = match name_algorithm {
        0x04 => Hash::Sha1,
        0x0b => Hash::Sha256,
        0x0c => Hash::Sha384,
        0x0d => Hash::Sha512,
        _ => return None,
    };
    let name = [&name_algorithm.to_be_bytes()[..], &hash.digest(area)].concat();
    fields.0.is_empty().then_some((key, name))
}

/// The extra data in a `TPMS_ATTEST`, and the name of the key that it certifies.
fn read_certification(info: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut fields = Fields(info.strip_prefix(CERTIFY)?);
    let (_signer, extra_data) = (fields.sized()?, fields.sized()?);
    let (_clock, _firmware) = (fields.take(17)?, fields.take(8)?);
    let (name, _qualified_name) = (fields.sized()?, fields.sized()?);
    fields.0.is_empty().then_some((extra_data, name))
}

/// The demands of section 8.3.1 that `packed` does not share.
fn is_for_a_tpm(certificate: &Certificate) -> bool {
    let usage = certificate.fields().get_extension::<ExtendedKeyUsage>();
    certificate.fields().subject().is_empty()
        && certificate.extension(SubjectAltName::OID).is_some()
        && matches!(usage, Ok(Some((_, usage))) if usage.0.contains(&ATTESTATION_KEY))
}

/// The rest of a TPM's structure.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn u16(&mut self) -> Option<u16> {
        self.take(2)?.try_into().ok().map(u16::from_be_bytes)
    }

    /// A `TPM2B`: bytes after their length.
    fn sized(&mut self) -> Option<&'a [u8]> {
        let len = self.u16()?;
        self.take(len.into())
    }

    /// A scheme names a hash after itself, unless it is null.
    fn skip_scheme(&mut self) -> Option<()> {
        if self.u16()? != ALG_NULL {
            self.u16()?;
        }
        Some(())
    }
}
