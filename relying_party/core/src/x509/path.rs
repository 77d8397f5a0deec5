//! Path validation (RFC 5280, section 6), by rustls-webpki with our own signature checks.

use std::ptr;
use std::time::Duration;

use rustls_pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
    UnixTime, alg_id,
};
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, VerifiedPath};
use x509_cert::der::Encode;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::ext::pkix::{CertificatePolicies, KeyUsage};

use super::{Certificate, KINDS, Kind, TrustAnchor};
use crate::key::{Hash, Level, Scheme};

const SCHEMES: [(AlgorithmIdentifier, Scheme); 14] = [
    (alg_id::ECDSA_SHA256, Scheme::Ecdsa(Hash::Sha256)),
    (ECDSA_SHA256_WITH_NULL, Scheme::Ecdsa(Hash::Sha256)),
    (alg_id::ECDSA_SHA384, Scheme::Ecdsa(Hash::Sha384)),
    (alg_id::ECDSA_SHA512, Scheme::Ecdsa(Hash::Sha512)),
    (alg_id::ED25519, Scheme::Ed25519),
    (alg_id::RSA_PKCS1_SHA256, Scheme::Pkcs1(Hash::Sha256)),
    (alg_id::RSA_PKCS1_SHA384, Scheme::Pkcs1(Hash::Sha384)),
    (alg_id::RSA_PKCS1_SHA512, Scheme::Pkcs1(Hash::Sha512)),
    (alg_id::RSA_PSS_SHA256, Scheme::Pss(Hash::Sha256)),
    (alg_id::RSA_PSS_SHA384, Scheme::Pss(Hash::Sha384)),
    (alg_id::RSA_PSS_SHA512, Scheme::Pss(Hash::Sha512)),
    (alg_id::ML_DSA_44, Scheme::MlDsa(Level::MlDsa44)),
    (alg_id::ML_DSA_65, Scheme::MlDsa(Level::MlDsa65)),
    (alg_id::ML_DSA_87, Scheme::MlDsa(Level::MlDsa87)),
];

/// Some Android keystores add a NULL parameter, which RFC 5758 forbids.
const ECDSA_SHA256_WITH_NULL: AlgorithmIdentifier =
    AlgorithmIdentifier::from_slice(&[0x06, 8, 0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2, 0x05, 0]);

/// Whether the first of `chain` is an anchor, or has a path to one through the rest, at this time
/// since 1970. `model` is the AAGUID that the statement proves, if it proves one.
pub(crate) fn leads_to(
    chain: &[Certificate],
    anchors: &[TrustAnchor],
    model: Option<&[u8; 16]>,
    now: Duration,
) -> bool {
    let anchors = anchors.iter().filter(|anchor| anchor.covers(model));
    if anchors
        .clone()
        .any(|anchor| says_the_same(&anchor.certificate, &chain[0]))
    {
        return true;
    }
    let issuers: Vec<&TrustAnchor> = anchors
        .filter(|anchor| may_issue(&anchor.certificate))
        .collect();
    let names_and_keys: Vec<_> = issuers.iter().map(|issuer| issuer.anchor.clone()).collect();

    let shown: Vec<CertificateDer<'_>> = chain.iter().map(with_policies_uncritical).collect();
    let verifiers: Vec<Verifier<'_>> = (KINDS.iter())
        .flat_map(|key| {
            SCHEMES.iter().map(|signature| Verifier {
                key: *key,
                signature: *signature,
                shown: &shown,
                chain,
            })
        })
        .collect();
    let verifiers: Vec<&dyn SignatureVerificationAlgorithm> =
        verifiers.iter().map(|verifier| verifier as _).collect();

    // webpki reads neither an intermediate's key usage nor an anchor's limit on the path's length.
    let check_the_rest = |path: &VerifiedPath<'_>| {
        let mut issuers = names_and_keys.iter().zip(&issuers);
        let limit = (issuers.find(|(anchor, _)| ptr::eq(*anchor, path.anchor())))
            .and_then(|(_, issuer)| issuer.certificate.constraints()?.path_len_constraint);
        if limit.is_some_and(|limit| path.intermediate_certificates().count() > limit.into()) {
            return Err(webpki::Error::PathLenConstraintViolated);
        }
        let is_issuer = |link: &webpki::Cert<'_>| {
            Certificate::from_der(&link.der()).is_some_and(|link| may_issue(&link))
        };
        match path.intermediate_certificates().all(is_issuer) {
            true => Ok(()),
            false => Err(webpki::Error::EndEntityUsedAsCa),
        }
    };
    EndEntityCert::try_from(&shown[0]).is_ok_and(|leaf| {
        let now = UnixTime::since_unix_epoch(now);
        leaf.verify_for_usage(
            &verifiers,
            &names_and_keys,
            &shown[1..],
            now,
            AnyPurpose,
            None,
            Some(&check_the_rest),
        )
        .is_ok()
    })
}

/// Whether two certificates bind the same name, key and extensions, however they are encoded.
fn says_the_same(first: &Certificate, second: &Certificate) -> bool {
    let (first, second) = (first.fields(), second.fields());
    first.subject() == second.subject()
        && first.subject_public_key_info() == second.subject_public_key_info()
        && first.extensions() == second.extensions()
}

/// Whether nothing in `certificate` forbids it to sign others. Old roots have neither extension.
fn may_issue(certificate: &Certificate) -> bool {
    let usage = certificate.fields().get_extension::<KeyUsage>();
    certificate
        .constraints()
        .is_none_or(|constraints| constraints.ca)
        && usage.is_ok_and(|usage| usage.is_none_or(|(_critical, usage)| usage.key_cert_sign()))
}

/// `certificate` as webpki is shown it.
///
/// Windows Hello's certificates mark their policies as critical. webpki reads no policies, so it
/// refuses those, though RFC 5280 accepts any policy for a verifier that demands none. We clear
/// that one flag here, and [`Verifier`] checks the signature over the bytes as they were received.
fn with_policies_uncritical(certificate: &Certificate) -> CertificateDer<'static> {
    const CRITICAL_POLICIES: [u8; 8] = [0x06, 3, 0x55, 0x1d, 0x20, 0x01, 1, 0xff];
    let find =
        |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).position(|window| window == part);
    let flag = certificate
        .extension(CertificatePolicies::OID)
        .and_then(|policies| {
            let encoded = policies.to_der().ok()?;
            Some(
                find(&certificate.der, &encoded)?
                    + find(&encoded, &CRITICAL_POLICIES)?
                    + CRITICAL_POLICIES.len()
                    - 1,
            )
        });
    let mut der = certificate.der.clone();
    if let Some(flag) = flag {
        der[flag] = 0;
    }
    der.into()
}

/// One pair of a kind of key and a scheme. A pair that makes no sense verifies nothing.
struct Verifier<'a> {
    key: (AlgorithmIdentifier, Kind),
    signature: (AlgorithmIdentifier, Scheme),
    shown: &'a [CertificateDer<'a>],
    chain: &'a [Certificate],
}

impl Verifier<'_> {
    /// The received bytes that correspond to `part`, which is a slice of a shown certificate.
    fn as_received(&self, part: &[u8]) -> Option<&[u8]> {
        self.shown
            .iter()
            .zip(self.chain)
            .find_map(|(shown, received)| {
                let start = shown.element_offset(part.first()?)?;
                received.der.get(start..start + part.len())
            })
    }
}

impl SignatureVerificationAlgorithm for Verifier<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        match self.key.1.key(key).zip(self.as_received(message)) {
            Some((key, message)) if key.verifies(self.signature.1, message, signature) => Ok(()),
            _ => Err(InvalidSignature),
        }
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.key.0
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.signature.0
    }
}

impl std::fmt::Debug for Verifier<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} with {:?}", self.key.1, self.signature.1)
    }
}

/// Each format of statement has its own demands of the extended key usage.
struct AnyPurpose;

impl ExtendedKeyUsageValidator for AnyPurpose {
    fn validate(&self, _: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        Ok(())
    }
}
