//! Attestation certificates, and the paths from them to a site's trust anchors.

mod path;
mod trust;

use rustls_pki_types::{AlgorithmIdentifier, alg_id};
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner, Version};
use x509_cert::der::asn1::{AnyRef, ObjectIdentifier, UintRef};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::BasicConstraints;

pub(crate) use self::path::leads_to;
pub use self::trust::TrustAnchor;
use crate::key::{Curve, Key, Level};

/// A certificate, with the bytes that its issuer signed. Encoding it again might give others.
#[derive(Clone)]
pub(crate) struct Certificate {
    der: Vec<u8>,
    parsed: CertificateInner<Raw>,
}

/// The kinds of key that a certificate can hold.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Ecdsa(Curve),
    Ed25519,
    Rsa,
    MlDsa(Level),
}

const KINDS: [(AlgorithmIdentifier, Kind); 8] = [
    (alg_id::ECDSA_P256, Kind::Ecdsa(Curve::P256)),
    (alg_id::ECDSA_P384, Kind::Ecdsa(Curve::P384)),
    (alg_id::ECDSA_P521, Kind::Ecdsa(Curve::P521)),
    (alg_id::ED25519, Kind::Ed25519),
    (alg_id::RSA_ENCRYPTION, Kind::Rsa),
    (alg_id::ML_DSA_44, Kind::MlDsa(Level::MlDsa44)),
    (alg_id::ML_DSA_65, Kind::MlDsa(Level::MlDsa65)),
    (alg_id::ML_DSA_87, Kind::MlDsa(Level::MlDsa87)),
];

impl Certificate {
    pub(crate) fn from_der(der: &[u8]) -> Option<Self> {
        Some(Self {
            der: der.to_vec(),
            parsed: CertificateInner::from_der(der).ok()?,
        })
    }

    pub(crate) fn fields(&self) -> &TbsCertificateInner<Raw> {
        self.parsed.tbs_certificate()
    }

    /// Its key, if that is of a kind that we verify with.
    pub(crate) fn key(&self) -> Option<Key> {
        let info = self.fields().subject_public_key_info();
        let algorithm = info.algorithm.to_der().ok()?;
        let algorithm = AnyRef::from_der(&algorithm).ok()?.value();
        let (_, kind) = KINDS.into_iter().find(|(id, _)| id.as_ref() == algorithm)?;
        kind.key(info.subject_public_key.as_bytes()?)
    }

    pub(crate) fn extension(&self, id: ObjectIdentifier) -> Option<&Extension> {
        self.fields()
            .extensions()?
            .iter()
            .find(|extension| extension.extn_id == id)
    }

    /// Whether it has version 3 and is no authority's, as attestation certificates must.
    pub(crate) fn is_end_entity(&self) -> bool {
        self.fields().version() == Version::V3
            && self.constraints().is_none_or(|constraints| !constraints.ca)
    }

    fn constraints(&self) -> Option<BasicConstraints> {
        let (_critical, constraints) = self.fields().get_extension().ok()??;
        Some(constraints)
    }
}

impl Kind {
    /// Reads the `subjectPublicKey` of a certificate.
    fn key(self, bytes: &[u8]) -> Option<Key> {
        Some(match self {
            Self::Ecdsa(curve) => Key::Ecdsa(curve, bytes.to_vec()),
            Self::Ed25519 => Key::Ed25519(bytes.to_vec()),
            Self::MlDsa(level) => Key::MlDsa(level, bytes.to_vec()),
            Self::Rsa => {
                let [n, e] = Vec::<UintRef<'_>>::from_der(bytes).ok()?.try_into().ok()?;
                Key::rsa(n.as_bytes(), e.as_bytes())
            }
        })
    }
}
