//! Signing in (section 7.2): hints, the checks, and the retry.

use std::fmt;
use std::time::{Duration, SystemTime};

use pq_sig::{HINT_LEN, Marker};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use subtle::ConstantTimeEq;

use crate::algorithm::Algorithm;
use crate::authenticator_data::AuthenticatorData;
use crate::ceremony::{Ceremony, Expected, RelyingParty, Terms};
use crate::change::{Change, Signed};
use crate::client_data;
use crate::credential::Credential;
use crate::encoding::{Version, b64, bounded, fingerprint, from_b64};
use crate::error::{Error, Result};
use crate::request::{ForClient, LoginRequest};
use crate::response::LoginResponse;
use crate::words::Requirement;

/// What a sign-in remembers between its start and its finish. Its serialised form is versioned.
///
/// It holds no copy of any credential: a signature is judged by the credential as it is at the finish.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginState {
    version: Version,
    terms: Terms,
    /// For each entry of `allowCredentials`, the fingerprints of its ID with and without the hint.
    /// It is empty for a usernameless sign-in.
    listed: Vec<(String, String)>,
    is_retry: bool,
    /// Kept so that a retry asks for the same.
    #[serde(default)]
    for_client: ForClient,
}

/// An answer that has passed every check that needs no credential. Nobody is signed in yet: look
/// up its [`credential_id`](Self::credential_id), and [`verify`](Self::verify) it.
#[must_use = "the signature has not been checked"]
pub struct Assertion<'a> {
    expected: Expected<'a>,
    state: &'a LoginState,
    base_id: &'a [u8],
    user_handle: Option<&'a [u8]>,
    signed: Signed<'a>,
}

/// What came of checking a signature.
#[derive(Debug)]
#[must_use]
pub enum Verdict {
    /// It is valid. Commit the change to sign the user in.
    Valid(Box<Change>),
    /// One more touch may succeed: an sd-MSS key was out of step and will be told where the site
    /// stands, or a key that has a PIN did not check it and will be made to. Run this ceremony like
    /// the first, and count it against the rate limit. Its own failure is final.
    Retry(Box<Ceremony<LoginState>>),
}

impl RelyingParty {
    /// Begins a sign-in with one of a user's `credentials` or, given `None`, with whichever
    /// discoverable credential the key offers.
    ///
    /// An empty list is [`Error::UnknownCredential`], since browsers would take it for `None`. To
    /// hide that a name has no keys, list its [decoy](Self::decoy).
    pub fn begin_login(
        &self,
        credentials: Option<&[Credential]>,
        request: &LoginRequest,
        now: SystemTime,
        mut random: impl FnMut(&mut [u8]),
    ) -> Result<Ceremony<LoginState>> {
        if credentials.is_some_and(<[_]>::is_empty) {
            return Err(Error::UnknownCredential);
        }
        let terms = self.terms(
            request.user_verification,
            request.post_quantum,
            now,
            &mut random,
        );
        let (good, outdated): (Vec<_>, Vec<_>) = (credentials.into_iter().flatten())
            .partition(|credential| !terms.post_quantum || credential.algorithm.is_post_quantum());
        // Someone whose every key is refused should get far enough to be told why.
        let listed = if good.is_empty() { outdated } else { good };
        self.challenge(terms, &listed, request.for_client()?, &mut random)
    }

    /// Checks the browser's answer to [`begin_login`](Self::begin_login) or to a retry, as far as
    /// that can be done without the credential.
    pub fn finish_login<'a>(
        &'a self,
        state: &'a LoginState,
        response: &'a LoginResponse,
        now: SystemTime,
    ) -> Result<Assertion<'a>> {
        let expected = self.expect(&state.terms, now)?;
        let (id, response) = (response.id()?, &response.response);
        let client_data_hash =
            client_data::check(&response.client_data, "webauthn.get", &expected)?;
        let data = AuthenticatorData::check(&response.authenticator_data, &expected)?;
        if data.credential.is_some() {
            return Err(Error::malformed(
                "authenticator data",
                "a sign-in carries no new credential",
            ));
        }
        let signed = Signed {
            data,
            message: [&response.authenticator_data[..], &client_data_hash].concat(),
            signature: bounded("signature", &response.signature)?,
        };
        let user_handle = response.user_handle.as_deref();
        if state.listed.is_empty() && user_handle.is_none() {
            return Err(Error::WrongUserHandle);
        }
        Ok(Assertion {
            expected,
            state,
            base_id: state.base_id(id)?,
            user_handle,
            signed,
        })
    }

    /// A ceremony that lists `credentials`, each sd-MSS one with a newly masked hint.
    fn challenge(
        &self,
        terms: Terms,
        credentials: &[&Credential],
        for_client: ForClient,
        random: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Ceremony<LoginState>> {
        let mut sent = Vec::new();
        for &credential in credentials {
            let mut id = credential.id.clone();
            if let Some(record) = credential.record()? {
                let mut iv = [0; _];
                random(&mut iv);
                id.extend(record.hint(iv));
            }
            sent.push((credential, id));
        }
        let allowed = sent
            .iter()
            .map(|(credential, id)| credential.descriptor(id));
        let mut options = json!({
            "rpId": self.config().rp_id,
            "challenge": b64(&terms.challenge),
            "timeout": self.timeout(),
            "allowCredentials": Value::from_iter(allowed),
            "userVerification": terms.user_verification,
        });
        for_client.complete(&mut options);
        if let Some(Value::Object(salts)) = options.pointer_mut("/extensions/prf/evalByCredential")
        {
            *salts = by_sent_id(salts, &sent);
        }
        let listed = sent
            .iter()
            .map(|(credential, id)| (fingerprint(id), credential.fingerprint()));
        let state = LoginState {
            version: Version,
            terms,
            listed: listed.collect(),
            is_retry: false,
            for_client,
        };
        Ok(Ceremony { options, state })
    }
}

impl Assertion<'_> {
    /// The [ID](Credential::id) of the credential that claims to have signed, without its hint.
    /// If the ceremony listed credentials, it is one of them.
    pub fn credential_id(&self) -> &[u8] {
        self.base_id
    }

    /// That credential's [fingerprint](Credential::fingerprint).
    pub fn fingerprint(&self) -> String {
        fingerprint(self.base_id)
    }

    /// What the key sent in place of a signature, if anything. Anyone can send this, so it may
    /// choose the words of a warning and must decide nothing.
    pub fn marker(&self) -> Option<Marker> {
        Marker::from_signature(self.signed.signature)
    }

    /// Demands a post-quantum key after all, for a user who was not known when the sign-in began.
    pub fn require_post_quantum(&mut self) {
        self.expected.post_quantum = true;
    }

    /// Checks the signature against `credential` as the site has it now. After an
    /// [`Error::Conflict`], call it again with the newer credential.
    pub fn verify(
        &self,
        credential: &Credential,
        mut random: impl FnMut(&mut [u8]),
    ) -> Result<Verdict> {
        if credential.id != self.base_id {
            return Err(Error::UnknownCredential);
        }
        let handles = self.user_handle.zip(credential.user_handle.as_deref());
        let is_misnamed = handles.is_some_and(|(sent, known)| !bool::from(sent.ct_eq(known)));
        match Change::new(credential, &self.signed, &self.expected)? {
            Some(_) if is_misnamed => return Err(Error::WrongUserHandle),
            // A stranger who tries an ID without its handle learns nothing: a decoy's is unknown too.
            None if is_misnamed => return Err(Error::UnknownCredential),
            // Only now is verification demanded, as the first options must not tell who has a PIN.
            Some(change)
                if change.refusal() == Some(&Error::UserNotVerified) && !self.state.is_retry =>
            {
                return self.retry(credential, Requirement::Required, &mut random);
            }
            Some(change) => return Ok(Verdict::Valid(Box::new(change))),
            None => {}
        }

        // The cause of a failure would reveal the record's position, and tell a decoy from a real
        // credential, so every cause has the same answer.
        if !matches!(credential.algorithm, Algorithm::SdMss(_)) {
            return Err(Error::InvalidSignature(None));
        }
        if self.state.is_retry {
            return Err(Error::InvalidSignature(self.marker()));
        }
        self.retry(credential, self.expected.verification, &mut random)
    }

    fn retry(
        &self,
        credential: &Credential,
        verification: Requirement,
        random: &mut dyn FnMut(&mut [u8]),
    ) -> Result<Verdict> {
        let Expected { rp, now, .. } = self.expected;
        let terms = rp.terms(Some(verification), self.expected.post_quantum, now, random);
        let mut retry =
            rp.challenge(terms, &[credential], self.state.for_client.clone(), random)?;
        retry.state.is_retry = true;
        Ok(Verdict::Retry(Box::new(retry)))
    }
}

impl Ceremony<LoginState> {
    /// Replaces the random challenge with the site's own: 16 bytes or more that nobody can guess.
    pub fn with_challenge(mut self, challenge: &[u8]) -> Result<Self> {
        self.options["challenge"] = self.state.terms.set_challenge(challenge)?;
        Ok(self)
    }
}

impl LoginState {
    /// When the ceremony expires, as the time since 1970.
    pub fn expires(&self) -> Duration {
        Duration::from_millis(self.terms.expires)
    }

    /// This state expecting another challenge, for a site that derives the challenge from the
    /// stored state and gave it to [`Ceremony::with_challenge`](Ceremony<LoginState>::with_challenge).
    pub fn with_challenge(mut self, challenge: &[u8]) -> Result<Self> {
        self.terms.set_challenge(challenge)?;
        Ok(self)
    }

    /// The base ID in `presented`, which must be an ID that was listed, if any was.
    fn base_id<'a>(&self, presented: &'a [u8]) -> Result<&'a [u8]> {
        if self.listed.is_empty() {
            return Ok(presented);
        }
        let name = fingerprint(presented);
        match self.listed.iter().find(|(sent, _)| *sent == name) {
            Some((sent, base)) if sent == base => Ok(presented),
            Some(_) => Ok(&presented[..presented.len().saturating_sub(HINT_LEN)]),
            None => Err(Error::UnknownCredential),
        }
    }
}

/// A PRF's salts under the IDs that were sent, hints and all. Browsers refuse any other ID.
fn by_sent_id(salts: &Map<String, Value>, sent: &[(&Credential, Vec<u8>)]) -> Map<String, Value> {
    let entry = |(credential, id): &(&Credential, Vec<u8>)| {
        let fingerprint = credential.fingerprint();
        let is_its =
            |name: &str| name == fingerprint || from_b64(name).as_ref() == Some(&credential.id);
        let (_, salt) = salts.iter().find(|(name, _)| is_its(name))?;
        Some((b64(id), salt.clone()))
    };
    sent.iter().filter_map(entry).collect()
}

impl fmt::Debug for LoginState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoginState").finish_non_exhaustive()
    }
}

impl fmt::Debug for Assertion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Assertion").finish_non_exhaustive()
    }
}
