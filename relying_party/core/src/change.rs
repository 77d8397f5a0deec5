//! What follows from a valid signature: the next credential, the clone rules, and the commit.

use pq_sig::Reason;
use serde::Serialize;

use crate::authenticator_data::AuthenticatorData;
use crate::ceremony::Expected;
use crate::cose::PublicKey;
use crate::credential::Credential;
use crate::encoding::fingerprint;
use crate::error::{Error, Result};
use crate::evidence::Evidence;
use crate::words::{OnClone, Requirement};

/// A valid signature, as the step from the stored credential to the next. It signs nobody in until
/// it is [committed](Self::commit), and there is no other way to a [`SignedIn`]:
///
/// ```compile_fail,E0639
/// fn forge(change: pqsk_rp_core::Change) -> pqsk_rp_core::SignedIn {
///     let (credential, evidence) = (change.after().clone(), *change.evidence());
///     pqsk_rp_core::SignedIn { credential, evidence, user_verified: true }
/// }
/// ```
///
/// Nor can it be committed twice:
///
/// ```compile_fail,E0382
/// fn twice(change: pqsk_rp_core::Change) {
///     let first = change.commit(|_, _| Ok::<_, pqsk_rp_core::Error>(true));
///     let second = change.commit(|_, _| Ok::<_, pqsk_rp_core::Error>(true));
/// }
/// ```
#[derive(Debug)]
#[must_use = "nobody is signed in until the change is committed"]
pub struct Change {
    before: Credential,
    after: Credential,
    evidence: Evidence,
    user_verified: bool,
    can_wait: bool,
    /// The policy's objection, which is raised only after the swap.
    refusal: Option<Error>,
}

/// A sign-in that is verified and committed.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SignedIn {
    /// The credential that signed, as it is now stored. Its owner is the user.
    pub credential: Credential,
    /// Whether the key checked a PIN or a fingerprint.
    pub user_verified: bool,
    /// What the signature showed.
    pub evidence: Evidence,
}

/// A signature, with what it claims to cover.
pub(crate) struct Signed<'a> {
    pub(crate) data: AuthenticatorData<'a>,
    pub(crate) message: Vec<u8>,
    pub(crate) signature: &'a [u8],
}

impl Change {
    /// Exchanges the site's compare-and-swap for the sign-in.
    ///
    /// `swap` gets the credential [before](Self::before) and [after](Self::after). In one atomic,
    /// durable step it must store the second if the first is still what is stored, and say whether
    /// it did: `UPDATE … SET credential = after WHERE id = … AND credential = before`. If it did
    /// not, the error is [`Error::Conflict`].
    ///
    /// The swap runs even when the policy then refuses the sign-in, so do not roll it back on an
    /// error. The key has moved, and each signature left uncommitted brings a pure suite nearer to
    /// its lockout.
    pub fn commit<E: From<Error>>(
        self,
        swap: impl FnOnce(&Credential, &Credential) -> Result<bool, E>,
    ) -> Result<SignedIn, E> {
        let swapped = swap(&self.before, &self.after)?;
        Ok(self.settle(swapped)?)
    }

    /// [`commit`](Self::commit), for a store that is awaited.
    pub async fn commit_async<E: From<Error>, Swap: Future<Output = Result<bool, E>>>(
        self,
        swap: impl FnOnce(Credential, Credential) -> Swap,
    ) -> Result<SignedIn, E> {
        let swapped = swap(self.before.clone(), self.after.clone()).await?;
        Ok(self.settle(swapped)?)
    }

    /// The credential that the signature was checked against.
    pub fn before(&self) -> &Credential {
        &self.before
    }

    /// The credential that must replace it. The two always differ.
    pub fn after(&self) -> &Credential {
        &self.after
    }

    /// What the signature showed, for an audit trail that also records refused sign-ins.
    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    /// Whether the key checked a PIN or a fingerprint.
    pub fn user_verified(&self) -> bool {
        self.user_verified
    }

    /// The error that will follow the swap, for a site that writes a session in the same commit.
    pub fn refusal(&self) -> Option<&Error> {
        self.refusal.as_ref()
    }

    /// Whether a site that spends each state atomically may report the swap as done without
    /// writing. To the key that is a lost answer, and a rollback across it goes unnoticed.
    pub fn can_wait(&self) -> bool {
        self.can_wait
    }

    /// The change that `signed` makes to `before`, or `None` if it does not verify.
    pub(crate) fn new(
        before: &Credential,
        signed: &Signed<'_>,
        expected: &Expected<'_>,
    ) -> Result<Option<Self>> {
        let Signed {
            data,
            message,
            signature,
        } = signed;
        let last_challenge = Some(fingerprint(expected.challenge));
        if before.last_challenge == last_challenge {
            return Err(Error::UnknownCeremony);
        }
        let mut after = before.clone();
        let mut evidence = Evidence {
            counter: data.counter,
            signature_bytes: signature.len(),
            ..Evidence::default()
        };
        let (mut can_wait, mut is_stale) = (false, false);
        match before.key()? {
            PublicKey::SdMss(_, record) => {
                let Ok(verified) = record.verify(message, signature) else {
                    return Ok(None);
                };
                after.public_key = verified.record.to_bytes();
                evidence.tier = Some(verified.tier);
                evidence.leaf = verified.leaf;
                evidence.skipped = verified.skipped;
                evidence.chosen = verified.chosen;
                evidence.new_epoch = verified.new_epoch;
                evidence.renewed = verified.new_epoch == Some(Reason::Renewal);
                evidence.clone_warning =
                    verified.repeated || verified.new_epoch.is_some_and(Reason::suggests_clone);
                // Waiting any longer would push the key's next signature to the deep tier.
                let window_has_room =
                    verified.skipped + 1 < u64::from(record.params().shallow_leaves());
                can_wait = verified.commit_optional && window_has_room;
            }
            key if !key.made(message, signature) => return Ok(None),
            // A key without a counter reports zero every time.
            _ => {
                evidence.clone_warning = before.counter > 0 && data.counter <= before.counter;
                is_stale = evidence.clone_warning && before.trusts_counter;
                after.trusts_counter |= data.counter > before.counter;
            }
        }

        after.last_challenge = last_challenge;
        after.counter = before.counter.max(data.counter);
        // Eligibility should never change, but two providers that share a passkey can disagree.
        after.backup_eligible = data.backup_eligible;
        after.backed_up = data.backed_up;
        after.user_verified |= data.user_verified;
        can_wait &= after.user_verified == before.user_verified;
        let on_clone = expected.rp.config().policy.on_clone;
        after.suspended |= evidence.suspends(on_clone);
        let must_verify = before.user_verified && expected.verification == Requirement::Preferred;
        let refusal = if after.suspended {
            Some(Error::Suspended)
        } else if is_stale && on_clone == OnClone::Refuse {
            Some(Error::StaleCounter)
        } else {
            let unverified = (must_verify && !data.user_verified).then_some(Error::UserNotVerified);
            expected.admit(after.algorithm).err().or(unverified)
        };
        Ok(Some(Self {
            before: before.clone(),
            after,
            evidence,
            user_verified: data.user_verified,
            can_wait,
            refusal,
        }))
    }

    fn settle(self, swapped: bool) -> Result<SignedIn> {
        match self.refusal {
            _ if !swapped => Err(Error::Conflict),
            Some(refusal) => Err(refusal),
            None => Ok(SignedIn {
                credential: self.after,
                user_verified: self.user_verified,
                evidence: self.evidence,
            }),
        }
    }
}

impl Evidence {
    fn suspends(&self, on_clone: OnClone) -> bool {
        // An honest key of an earlier release can repeat its position, so that alone only warns.
        let is_strong = self.clone_warning && (self.tier.is_none() || self.new_epoch.is_some());
        match on_clone {
            OnClone::Refuse | OnClone::Report => false,
            OnClone::Suspend => is_strong,
            OnClone::SuspendOnNewEpoch => is_strong || self.new_epoch.is_some(),
        }
    }
}
