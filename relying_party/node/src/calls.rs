//! The core's ceremonies, as calls. States and browsers' responses cross as JSON text.

use std::time::SystemTime;

use pqsk_rp_core::{
    Ceremony, Credential, Error, LoginRequest, RegistrationRequest, RelyingParty, User, Verdict,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::credential::{Bytes, Facts, Stored, text};
use crate::failure::Failure;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Call {
    BeginRegistration {
        user: Person,
        existing: Vec<Stored>,
        request: RegistrationRequest,
        challenge: Option<Bytes>,
    },
    FinishRegistration {
        state: String,
        response: String,
        #[serde(rename = "mustVerify")]
        must_verify: bool,
    },
    BeginLogin {
        allowed: Option<Vec<Stored>>,
        request: LoginRequest,
        challenge: Option<Bytes>,
    },
    /// Without a credential, this says which one to load.
    FinishLogin {
        state: String,
        response: String,
        credential: Option<Stored>,
    },
    Decoy {
        secret: String,
        name: String,
    },
}

#[derive(Deserialize)]
pub(crate) struct Person {
    id: Bytes,
    name: String,
}

pub(crate) fn answer(
    rp: &RelyingParty,
    call: Call,
    now: SystemTime,
    random: fn(&mut [u8]),
) -> Result<String, Failure> {
    Ok(match call {
        Call::BeginRegistration {
            user,
            existing,
            request,
            challenge,
        } => {
            let user = User {
                id: &user.id.0,
                name: &user.name,
            };
            let ceremony = rp.begin_registration(user, &open(existing)?, &request, now, random)?;
            begun(&match challenge {
                Some(Bytes(challenge)) => ceremony.with_challenge(&challenge)?,
                None => ceremony,
            })
        }
        Call::FinishRegistration {
            state,
            response,
            must_verify,
        } => {
            let (state, response) = (read_state(&state)?, read_response(&response)?);
            // This is the outcome should the ticket be new, and JavaScript withholds it until the
            // store has said so.
            let admission = rp.finish_registration_with_tickets(&state, &response, now)?;
            let mut done = admission.spend(|_| Ok::<_, Failure>(true))?;
            done.credential.user_verified |= must_verify;
            let facts = Facts::new(&done.credential, done.user_verified);
            let if_spent = Failure::from(Error::TicketSpent);
            text(&(Stored::new(&done.credential), facts, done.ticket, if_spent))
        }
        Call::BeginLogin {
            allowed,
            request,
            challenge,
        } => {
            let allowed = allowed.map(open).transpose()?;
            let ceremony = rp.begin_login(allowed.as_deref(), &request, now, random)?;
            begun(&match challenge {
                Some(Bytes(challenge)) => ceremony.with_challenge(&challenge)?,
                None => ceremony,
            })
        }
        Call::Decoy { secret, name } => text(&Stored::new(
            &rp.decoy(&Sha256::digest(secret).into(), &name),
        )),
        Call::FinishLogin {
            state,
            response,
            credential,
        } => {
            let (state, response) = (read_state(&state)?, read_response(&response)?);
            let assertion = rp.finish_login(&state, &response, now)?;
            let Some(credential) = credential else {
                return Ok(text(&Bytes(assertion.credential_id().to_vec())));
            };
            match assertion.verify(&credential.open()?, random)? {
                Verdict::Retry(again) => format!(r#"{{"retry":{}}}"#, begun(&again)),
                // A call cannot wait for a promise. So this is the outcome should the swap succeed,
                // and `verifyAuthenticationResponse` withholds it until the swap has.
                Verdict::Valid(change) => {
                    let next = text(&Stored::new(change.after()));
                    let outcome = match change.commit(|_, _| Ok::<_, Failure>(true)) {
                        Ok(done) => {
                            let facts = Facts::new(&done.credential, done.user_verified);
                            format!(r#"{{"value":{}}}"#, text(&(facts, done.evidence)))
                        }
                        Err(refusal) => text(&refusal),
                    };
                    format!(r#"{{"next":{next},"onceSwapped":{outcome}}}"#)
                }
            }
        }
    })
}

fn begun(ceremony: &Ceremony<impl Serialize>) -> String {
    json!({ "options": ceremony.options, "state": text(&ceremony.state) }).to_string()
}

fn open(credentials: Vec<Stored>) -> Result<Vec<Credential>, Failure> {
    credentials.into_iter().map(Stored::open).collect()
}

/// A client can make a site look up no state, or one of the other ceremony.
fn read_state<State: DeserializeOwned>(json: &str) -> Result<State, Error> {
    serde_json::from_str(json).map_err(|_| Error::UnknownCeremony)
}

fn read_response<Response: DeserializeOwned>(json: &str) -> Result<Response, Error> {
    serde_json::from_str(json).map_err(|error| Error::malformed("response", error))
}
