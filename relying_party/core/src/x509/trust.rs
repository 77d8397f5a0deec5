//! The certificates that a site trusts.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls_pki_types::CertificateDer;

use super::Certificate;
use crate::error::ConfigError;

/// A certificate that vouches for keys: a maker's root, an intermediate, or an attestation
/// certificate itself (section 7.1).
///
/// As in RFC 5280, an anchor stands for a name and a key. Its own dates and signature are not
/// checked, so remove one that should no longer count.
#[derive(Clone)]
pub struct TrustAnchor {
    pub(super) certificate: Certificate,
    pub(super) anchor: rustls_pki_types::TrustAnchor<'static>,
    models: Option<Vec<[u8; 16]>>,
}

impl TrustAnchor {
    /// Trusts one certificate, for every model of key. Refuses one that could never match.
    pub fn from_der(der: &[u8]) -> Result<Self, ConfigError> {
        Self::read(der, 1)
    }

    /// Trusts every certificate in a PEM file, however an editor or a mail has wrapped its lines.
    /// Refuses a file that has any other block.
    pub fn from_pem(pem: &str) -> Result<Vec<Self>, ConfigError> {
        const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
        const END: &str = "-----END CERTIFICATE-----";
        for (number, piece) in pem.split(BEGIN).enumerate() {
            let after_end = piece.split_once(END).map_or("", |(_, rest)| rest);
            if let Some(marker) = marker(if number == 0 { piece } else { after_end }) {
                return Err(ConfigError::OtherBlock(marker));
            }
        }
        if !pem.contains(BEGIN) {
            return Err(ConfigError::NoRoot);
        }
        let read = |(number, block): (usize, &str)| {
            let body: String = block
                .split(END)
                .take(1)
                .flat_map(str::split_whitespace)
                .collect();
            let der = BASE64_STANDARD
                .decode(body)
                .map_err(|_| ConfigError::Root(number))?;
            Self::read(&der, number)
        };
        pem.split(BEGIN).enumerate().skip(1).map(read).collect()
    }

    /// Trusts it only for the models with these AAGUIDs. Only `packed` and `tpm` statements prove a model.
    pub fn for_models(
        self,
        aaguids: impl IntoIterator<Item = [u8; 16]>,
    ) -> Result<Self, ConfigError> {
        let models = Vec::from_iter(aaguids);
        if models.is_empty() {
            return Err(unusable(
                &self.certificate,
                "it is trusted for no model of key",
            ));
        }
        Ok(Self {
            models: Some(models),
            ..self
        })
    }

    /// The certificate.
    pub fn der(&self) -> &[u8] {
        &self.certificate.der
    }

    /// Whether it vouches for a key that has proved to be this model, or has proved none.
    pub(super) fn covers(&self, model: Option<&[u8; 16]>) -> bool {
        (self.models.as_ref())
            .is_none_or(|models| model.is_some_and(|model| models.contains(model)))
    }

    fn read(der: &[u8], number: usize) -> Result<Self, ConfigError> {
        let certificate = Certificate::from_der(der).ok_or(ConfigError::Root(number))?;
        let fault = match certificate.key() {
            Some(key) => key.fault(),
            None => Some("its key is not ECDSA on a NIST curve, Ed25519, RSA or ML-DSA"),
        };
        if let Some(problem) = fault {
            return Err(unusable(&certificate, problem));
        }
        let der = CertificateDer::from(der);
        let anchor =
            webpki::anchor_from_trusted_cert(&der).map_err(|_| ConfigError::Root(number))?;
        Ok(Self {
            certificate,
            anchor: anchor.to_owned(),
            models: None,
        })
    }
}

/// The words of the first line in `text` that begins or ends a block, even if it is mangled.
fn marker(text: &str) -> Option<String> {
    let text = text.to_ascii_uppercase();
    let signs = ["--BEGIN", "--END", "- BEGIN", "BEGIN CERTIFICATE"];
    let start = signs.iter().filter_map(|sign| text.find(sign)).min()?;
    let words = text[start..].trim_start_matches(['-', ' ']).chars();
    let words = words.take_while(|&c| c.is_ascii_alphanumeric() || c == ' ');
    Some(words.take(40).collect())
}

fn unusable(certificate: &Certificate, problem: &'static str) -> ConfigError {
    ConfigError::UnusableRoot {
        subject: certificate.fields().subject().to_string(),
        problem,
    }
}

impl fmt::Debug for TrustAnchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrustAnchor")
            .field("subject", &self.certificate.fields().subject().to_string())
            .field("models", &self.models)
            .finish()
    }
}
