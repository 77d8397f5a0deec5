//! What a valid signature showed: the one shape that results, histories, logs and metrics share.

use std::borrow::Cow;

use pq_sig::{Reason, Tier};
use serde::{Deserialize, Serialize};

/// What a valid signature showed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Json", try_from = "Json")]
#[non_exhaustive]
pub struct Evidence {
    /// The tier that signed, for sd-MSS.
    pub tier: Option<Tier>,
    /// The leaf that signed, on the shallow and deep tiers.
    pub leaf: Option<u32>,
    /// How many leaves the key had spent on signatures that were never committed here.
    /// After a renewal nobody knows: this is then zero, [`lost`](Self::lost) is `None`, and JSON has null.
    pub skipped: u64,
    /// Whether the key chose the backup tier, so that it is no sign of lost answers. A software key
    /// does so by default, and every key does to renew its epoch.
    pub chosen: bool,
    /// The key's reason for starting a new epoch, if it did. The reason is the key's own claim.
    pub new_epoch: Option<Reason>,
    /// Whether that reason is [`Reason::Renewal`], which JSON tells only by this member.
    pub renewed: bool,
    /// Whether it showed a sign of cloning or rollback. See [`OnClone`](crate::OnClone).
    pub clone_warning: bool,
    /// The counter that the key reported.
    pub counter: u32,
    /// The size of the signature.
    pub signature_bytes: usize,
}

impl Evidence {
    /// Whether lost answers or a lost position took the key below the shallow tier.
    pub fn fell(&self) -> bool {
        matches!(self.tier, Some(Tier::Deep | Tier::Backup)) && !self.chosen
    }

    /// [`skipped`](Self::skipped), where it is known.
    pub fn lost(&self) -> Option<u64> {
        (!self.renewed).then_some(self.skipped)
    }
}

/// Evidence as pages read it and sites store it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Json {
    tier: Option<Cow<'static, str>>,
    leaf: Option<u32>,
    skipped: Option<u64>,
    #[serde(default)]
    chosen: bool,
    new_epoch: Option<Cow<'static, str>>,
    #[serde(default)]
    renewed: bool,
    #[serde(default)]
    clone_warning: bool,
    #[serde(default)]
    counter: u32,
    signature_bytes: usize,
}

impl From<Evidence> for Json {
    fn from(evidence: Evidence) -> Self {
        Self {
            tier: evidence.tier.map(|tier| tier.name().into()),
            leaf: evidence.leaf,
            skipped: evidence.lost(),
            chosen: evidence.chosen,
            new_epoch: evidence.new_epoch.map(|reason| reason.name().into()),
            renewed: evidence.renewed,
            clone_warning: evidence.clone_warning,
            counter: evidence.counter,
            signature_bytes: evidence.signature_bytes,
        }
    }
}

impl TryFrom<Json> for Evidence {
    type Error = &'static str;

    fn try_from(json: Json) -> Result<Self, Self::Error> {
        use Reason::{ForeignEpoch, Renewal, StateLost, VerifierAhead};

        let mut tiers = [Tier::Shallow, Tier::Deep, Tier::Backup].into_iter();
        let harmless = if json.renewed { Renewal } else { StateLost };
        let mut reasons = [harmless, ForeignEpoch, VerifierAhead].into_iter();
        let tier = |name| tiers.find(|t| name == t.name()).ok_or("unknown tier");
        let reason = |name| reasons.find(|r| name == r.name()).ok_or("unknown reason");
        Ok(Self {
            tier: json.tier.map(tier).transpose()?,
            leaf: json.leaf,
            skipped: json.skipped.unwrap_or_default(),
            chosen: json.chosen || json.renewed,
            new_epoch: json.new_epoch.map(reason).transpose()?,
            renewed: json.renewed,
            clone_warning: json.clone_warning,
            counter: json.counter,
            signature_bytes: json.signature_bytes,
        })
    }
}
