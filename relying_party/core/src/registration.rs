//! Registering a credential (section 7.1).

use std::fmt;
use std::time::SystemTime;

use pq_sig::{HINT_LEN, envelope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::algorithm::Algorithm;
use crate::attestation;
use crate::attestation::ticket::Ticket;
use crate::authenticator_data::{AttestedCredential, MAX_ID_LEN};
use crate::ceremony::{Ceremony, Expected, RelyingParty, Terms};
use crate::cose::PublicKey;
use crate::credential::Credential;
use crate::encoding::{Version, b64, base64url};
use crate::error::{Error, Result};
use crate::request::RegistrationRequest;
use crate::response::{PUBLIC_KEY, RegistrationResponse};
use crate::words::{Mediation, Requirement};

const MAX_HANDLE_LEN: usize = 64;
/// Some keys refuse a request that lists more.
const MAX_ALGORITHMS: usize = 12;

/// One of the site's users.
#[derive(Clone, Copy, Debug)]
pub struct User<'a> {
    /// A lasting ID that says nothing about them, such as 16 random bytes. It may have 56 bytes,
    /// or 64 without the [envelope](crate::Policy::envelope).
    pub id: &'a [u8],
    /// What they type to sign in.
    pub name: &'a str,
}

/// What a registration remembers between its start and its finish. Its serialised form is
/// versioned. It does not say whose registration it is, so keep that beside it.
#[derive(Clone, Serialize, Deserialize)]
pub struct RegistrationState {
    version: Version,
    terms: Terms,
    /// The user handle as it was sent. Its prefix says which envelope was offered, if any.
    #[serde(with = "base64url")]
    handle: Vec<u8>,
    algorithms: Vec<i32>,
    conditional: bool,
}

/// A new credential that has passed every check but one: **the site must refuse it if any user
/// already has its ID**, as a unique index does.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use = "the credential is not registered until the site has stored it"]
#[non_exhaustive]
pub struct Registered {
    /// What to store.
    pub credential: Credential,
    /// Whether the key checked a PIN or a fingerprint.
    pub user_verified: bool,
    /// The ticket that attested it, if one did. The site has [spent](Admission::spend) it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<Ticket>,
}

/// A verified registration that may bear a ticket. It becomes a [`Registered`] only in exchange for
/// the spending of that ticket.
#[derive(Debug)]
#[must_use = "nothing is registered until the ticket is spent"]
pub struct Admission(Registered);

impl Admission {
    /// The ticket that must be spent, unless the key was admitted without one.
    pub fn ticket(&self) -> Option<&Ticket> {
        self.0.ticket.as_ref()
    }

    /// Exchanges the spending of the ticket, if there is one, for the credential.
    ///
    /// `insert` must add the ticket's [`id`](Ticket::id) to a table with a unique index, for good,
    /// and say whether it was new. If it was not, the error is [`Error::TicketSpent`]. Run it in
    /// the transaction that then stores the credential.
    pub fn spend<E: From<Error>>(
        self,
        insert: impl FnOnce(&Ticket) -> Result<bool, E>,
    ) -> Result<Registered, E> {
        match self.ticket().map(insert).transpose()? {
            Some(false) => Err(Error::TicketSpent.into()),
            _ => Ok(self.0),
        }
    }

    /// [`spend`](Self::spend), for a store that is awaited.
    pub async fn spend_async<E: From<Error>, Insert: Future<Output = Result<bool, E>>>(
        self,
        insert: impl FnOnce(Ticket) -> Insert,
    ) -> Result<Registered, E> {
        let is_new = match self.ticket().cloned() {
            Some(ticket) => insert(ticket).await?,
            None => true,
        };
        self.spend(|_| Ok(is_new))
    }
}

impl RelyingParty {
    /// Begins a registration for `user`. Their `existing` keys will decline to register again.
    pub fn begin_registration(
        &self,
        user: User<'_>,
        existing: &[Credential],
        request: &RegistrationRequest,
        now: SystemTime,
        mut random: impl FnMut(&mut [u8]),
    ) -> Result<Ceremony<RegistrationState>> {
        let (config, policy) = (self.config(), &self.config().policy);
        let handle = self.user_handle(user.id);
        if user.id.is_empty() || handle.len() > MAX_HANDLE_LEN {
            let most = MAX_HANDLE_LEN - (handle.len() - user.id.len());
            return Err(Error::malformed(
                "user ID",
                format_args!("it must have 1 to {most} bytes"),
            ));
        }
        let terms = self.terms(
            request.user_verification,
            request.post_quantum,
            now,
            &mut random,
        );
        let algorithms = self.algorithms(terms.post_quantum);
        let parameters = algorithms
            .iter()
            .map(|alg| json!({"type": PUBLIC_KEY, "alg": alg}));
        let excluded = existing.iter().map(|known| known.descriptor(&known.id));
        let discoverable = request.resident_key.unwrap_or(policy.discoverable);
        let display_name = request.display_name.as_deref().unwrap_or(user.name);

        let mut options = json!({
            "rp": {"id": config.rp_id, "name": config.rp_name},
            "user": {"id": b64(&handle), "name": user.name, "displayName": display_name},
            "challenge": b64(&terms.challenge),
            "timeout": self.timeout(),
            "pubKeyCredParams": Value::from_iter(parameters),
            "excludeCredentials": Value::from_iter(excluded),
            "authenticatorSelection": {
                "residentKey": discoverable,
                "requireResidentKey": discoverable == Requirement::Required,
                "userVerification": terms.user_verification,
            },
            "attestation": if attestation::is_demanded(policy) { "direct" } else { "none" },
        });
        if let Some(attachment) = request.authenticator_attachment {
            options["authenticatorSelection"]["authenticatorAttachment"] = json!(attachment);
        }
        request.for_client()?.complete(&mut options);
        let state = RegistrationState {
            version: Version,
            terms,
            handle,
            algorithms,
            conditional: request.mediation == Some(Mediation::Conditional),
        };
        Ok(Ceremony { options, state })
    }

    /// Checks the browser's answer to [`begin_registration`](Self::begin_registration).
    ///
    /// A site with ticket issuers always gets [`Error::NoTicketTable`], and must call
    /// [`finish_registration_with_tickets`](Self::finish_registration_with_tickets).
    pub fn finish_registration(
        &self,
        state: &RegistrationState,
        response: &RegistrationResponse,
        now: SystemTime,
    ) -> Result<Registered> {
        if !self.config().policy.ticket_issuers.is_empty() {
            return Err(Error::NoTicketTable);
        }
        Ok(self
            .finish_registration_with_tickets(state, response, now)?
            .0)
    }

    /// [`finish_registration`](Self::finish_registration), for a site that keeps a table of spent tickets.
    pub fn finish_registration_with_tickets(
        &self,
        state: &RegistrationState,
        response: &RegistrationResponse,
        now: SystemTime,
    ) -> Result<Admission> {
        let expected = Expected {
            user_present: !state.conditional,
            ..self.expect(&state.terms, now)?
        };
        let (mut credential, ticket) =
            attestation::check(response, &expected, |new, key| state.credential(new, key))?;
        expected.admit(credential.algorithm)?;
        credential.user_handle = Some(state.handle.clone());
        credential.discoverable = response.reports("credProps", "rk");
        credential.prf = response.reports("prf", "enabled");
        credential.large_blob = response.reports("largeBlob", "supported");
        credential.set_transports(response.transports());
        Ok(Admission(Registered {
            user_verified: credential.user_verified,
            credential,
            ticket,
        }))
    }

    /// The `user.id` that a registration sends for this user.
    pub(crate) fn user_handle(&self, user_id: &[u8]) -> Vec<u8> {
        let policy = &self.config().policy;
        let prefix = policy
            .envelope
            .then(|| envelope::handle_prefix(policy.first_suite()));
        [prefix.as_slice().as_flattened(), user_id].concat()
    }

    /// The COSE numbers to offer, best first. An envelope needs ES256 even where a real ES256 key
    /// will be refused.
    fn algorithms(&self, post_quantum: bool) -> Vec<i32> {
        let policy = &self.config().policy;
        let offered = |&algorithm: &Algorithm| {
            !post_quantum
                || algorithm.is_post_quantum()
                || (policy.envelope && algorithm == Algorithm::Es256)
        };
        let suites = policy.suites.iter().copied().map(Algorithm::SdMss);
        let mut list = Vec::new();
        for algorithm in suites.chain(Algorithm::STATELESS).filter(offered) {
            if !list.contains(&algorithm) {
                list.push(algorithm);
            }
        }
        // The rarest make room for a site's extra suites.
        for rare in [Algorithm::Ps256, Algorithm::Es512, Algorithm::Es384] {
            if list.len() > MAX_ALGORITHMS {
                list.retain(|&algorithm| algorithm != rare);
            }
        }
        list.into_iter().map(Algorithm::cose).collect()
    }
}

impl Ceremony<RegistrationState> {
    /// Replaces the random challenge with the site's own: 16 bytes or more that nobody can guess.
    pub fn with_challenge(mut self, challenge: &[u8]) -> Result<Self> {
        self.options["challenge"] = self.state.terms.set_challenge(challenge)?;
        Ok(self)
    }
}

impl RegistrationState {
    /// The credential's ID and key, taken out of their envelope if they came in one.
    fn credential(&self, attested: AttestedCredential<'_>, key: &PublicKey) -> Result<Credential> {
        let outer = key.algorithm();
        if !self.algorithms.contains(&outer.cose()) {
            return Err(Error::AlgorithmNotOffered(outer.cose().into()));
        }
        let credential = match (outer, envelope::split_handle(&self.handle)) {
            // A damaged envelope must not pass for ES256, as its outer key never signs.
            (Algorithm::Es256, Some((suite, _))) if attested.id.ends_with(b"sd-MSS") => {
                let (base_id, public) = envelope::split_id(attested.id).ok_or_else(|| {
                    Error::malformed("credential ID", "it is too short for its envelope")
                })?;
                let mut inner =
                    Credential::with_key(base_id, &PublicKey::sd_mss(suite, public)?, &[]);
                inner.envelope = true;
                inner
            }
            _ => Credential::with_key(attested.id, key, attested.cose_key),
        };
        if matches!(credential.algorithm, Algorithm::SdMss(_))
            && !(1..=MAX_ID_LEN - HINT_LEN).contains(&credential.id.len())
        {
            return Err(Error::malformed(
                "credential ID",
                "it is empty, or leaves no room for a hint",
            ));
        }
        Ok(credential)
    }
}

impl fmt::Debug for RegistrationState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistrationState").finish_non_exhaustive()
    }
}
