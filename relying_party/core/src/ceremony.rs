//! The relying party itself, and what its two ceremonies share.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::algorithm::Algorithm;
use crate::config::{Config, parse_all};
use crate::encoding::{b64, base64url};
use crate::error::{ConfigError, Error, Result};
use crate::origin::Origin;
use crate::words::Requirement;

const CHALLENGE_LEN: usize = 32;
/// Section 13.4.3's least.
const MIN_CHALLENGE_LEN: usize = 16;

/// A site's settings, checked. It holds nothing else, so any replica can finish what another began.
///
/// Its calls take `now`, the present time, and `random`, which must fill a buffer from a
/// cryptographic generator, as `rand::fill` does.
#[derive(Clone, Debug)]
pub struct RelyingParty {
    config: Config,
    pub(crate) origins: Vec<Origin>,
    pub(crate) top_origins: Vec<Origin>,
}

/// The first half of a ceremony.
#[derive(Clone, Serialize)]
#[must_use]
#[non_exhaustive]
pub struct Ceremony<State> {
    /// For the browser: the `publicKey` of `navigator.credentials`, in WebAuthn's JSON form.
    pub options: Value,
    /// For the finish. Keep it where the client cannot change it, and use it once.
    pub state: State,
}

/// What every ceremony remembers between its start and its finish.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Terms {
    #[serde(with = "base64url")]
    pub(crate) challenge: Vec<u8>,
    /// In milliseconds since 1970.
    pub(crate) expires: u64,
    pub(crate) user_verification: Requirement,
    pub(crate) post_quantum: bool,
}

/// What a ceremony that is still open expects of its response.
///
/// Where the policy is stricter than the terms it wins, as it may have changed since they were set.
#[derive(Clone, Copy)]
pub(crate) struct Expected<'a> {
    pub(crate) rp: &'a RelyingParty,
    pub(crate) now: SystemTime,
    pub(crate) challenge: &'a [u8],
    pub(crate) user_present: bool,
    pub(crate) verification: Requirement,
    pub(crate) post_quantum: bool,
}

impl RelyingParty {
    /// Checks `config`.
    pub fn new(mut config: Config) -> Result<Self, ConfigError> {
        let origins = parse_all(&config.origins)?;
        let top_origins = parse_all(&config.top_origins)?;
        config.check(&origins)?;
        if config.rp_name.is_empty() {
            config.rp_name.clone_from(&config.rp_id);
        }
        Ok(Self {
            config,
            origins,
            top_origins,
        })
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The terms of a new ceremony: the policy's, and whatever more its request asks for.
    pub(crate) fn terms(
        &self,
        user_verification: Option<Requirement>,
        post_quantum: bool,
        now: SystemTime,
        random: &mut dyn FnMut(&mut [u8]),
    ) -> Terms {
        let policy = &self.config.policy;
        let mut challenge = vec![0; CHALLENGE_LEN];
        random(&mut challenge);
        Terms {
            challenge,
            expires: millis(since_1970(now) + self.config.timeout),
            user_verification: policy.user_verification.raised_to(user_verification),
            post_quantum: policy.require_post_quantum || post_quantum,
        }
    }

    pub(crate) fn timeout(&self) -> u64 {
        millis(self.config.timeout)
    }

    pub(crate) fn expect<'a>(&'a self, terms: &'a Terms, now: SystemTime) -> Result<Expected<'a>> {
        if millis(since_1970(now)) >= terms.expires {
            return Err(Error::UnknownCeremony);
        }
        let policy = &self.config.policy;
        Ok(Expected {
            rp: self,
            now,
            challenge: &terms.challenge,
            user_present: true,
            verification: policy
                .user_verification
                .raised_to(Some(terms.user_verification)),
            post_quantum: policy.require_post_quantum || terms.post_quantum,
        })
    }
}

impl Terms {
    /// Replaces the challenge, and returns it as the options show it.
    pub(crate) fn set_challenge(&mut self, challenge: &[u8]) -> Result<Value> {
        if challenge.len() < MIN_CHALLENGE_LEN {
            let cause = format_args!("it must have at least {MIN_CHALLENGE_LEN} bytes");
            return Err(Error::malformed("challenge", cause));
        }
        self.challenge = challenge.to_vec();
        Ok(b64(challenge).into())
    }
}

impl Expected<'_> {
    pub(crate) fn admit(&self, algorithm: Algorithm) -> Result<()> {
        if self.post_quantum && !algorithm.is_post_quantum() {
            return Err(Error::PostQuantumRequired(algorithm));
        }
        Ok(())
    }
}

impl<State> fmt::Debug for Ceremony<State> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ceremony").finish_non_exhaustive()
    }
}

pub(crate) fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
