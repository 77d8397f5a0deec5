//! What a verifier remembers between runs.

use serde::{Deserialize, Serialize};

use crate::seal::Digest;
use crate::{Error, Fingerprint};

const VERSION: u64 = 1;

/// The newest seal that a verifier has seen. Every later run must find it again, which shows a
/// cut end at once, and a second history at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The fingerprint of its log.
    #[serde(with = "hex")]
    pub log: Fingerprint,
    /// The seal's number.
    pub number: u64,
    /// Its date, in seconds since 1970.
    pub seconds: u64,
    #[serde(with = "hex")]
    pub(crate) digest: Digest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    pqsk_audit_checkpoint: u64,
    #[serde(flatten)]
    checkpoint: Option<Checkpoint>,
}

impl Checkpoint {
    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        match serde_json::from_str::<File>(text) {
            Ok(file) if file.pqsk_audit_checkpoint > VERSION => Err(Error::Newer {
                what: "the checkpoint".into(),
                found: file.pqsk_audit_checkpoint,
            }),
            file => file.ok().and_then(|file| file.checkpoint).ok_or_else(|| {
                Error::Checkpoint("it is not as `pqsk admin audit verify` wrote it".into())
            }),
        }
    }

    /// One line of JSON.
    pub fn to_json(self) -> String {
        let file = File {
            pqsk_audit_checkpoint: VERSION,
            checkpoint: Some(self),
        };
        serde_json::to_string(&file).expect("it holds only numbers and text") + "\n"
    }
}
