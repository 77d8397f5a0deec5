//! The core as the Python extension `pqsk.server._core`. `lib/server/_core.pyi` has its types.
//!
//! Options and states cross as JSON text, and credentials as the bytes that a site stores.

mod answer;
mod stored;

use std::time::SystemTime;

use pqsk_rp_core::{Ceremony, Credential, Error, RelyingParty, User, Verdict};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::answer::Answer;

pyo3::import_exception!(pqsk.server, Refusal);

/// How often a sign-in verifies again after another has replaced its credential first.
const MAX_RACES: usize = 16;

/// A ceremony's options and its state.
type Begun = (String, String);
/// A stored credential, and the transports that the site names for it, if it does.
type Listed<'py> = (Bound<'py, pyo3::types::PyBytes>, Option<Vec<String>>);

/// A site's settings, checked.
#[pyclass(frozen)]
struct Party(RelyingParty);

#[derive(IntoPyObject)]
enum Outcome<'py> {
    /// The credential as it is now stored, whether its user was verified, and the evidence.
    SignedIn(Bound<'py, PyAny>, bool, String),
    /// The credential that the signature did not match, and the one more ceremony.
    Retry(Bound<'py, PyAny>, Begun),
}

enum Failure {
    Refused(Error),
    Raised(PyErr),
}

#[pymethods]
impl Party {
    #[new]
    fn new(settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        let party = RelyingParty::new(argument(settings)?).map(Self);
        party.map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn begin_registration(
        &self,
        user: (Vec<u8>, String),
        existing: Vec<Listed<'_>>,
        request: &Bound<'_, PyAny>,
        challenge: Option<&[u8]>,
    ) -> Result<Begun, Failure> {
        let (id, name) = &user;
        let (existing, request) = (open(existing)?, argument(request)?);
        let (user, now) = (User { id, name }, SystemTime::now());
        let ceremony = (self.0).begin_registration(user, &existing, &request, now, rand::fill)?;
        Ok(begun(&match challenge {
            Some(challenge) => ceremony.with_challenge(challenge)?,
            None => ceremony,
        }))
    }

    fn finish_registration(&self, state: &str, answer: &Answer) -> Result<Vec<u8>, Failure> {
        let (state, response) = (read_state(state)?, answer.read()?);
        let done = (self.0).finish_registration(&state, &response, SystemTime::now())?;
        Ok(stored::write(&done.credential)?)
    }

    fn begin_login(
        &self,
        allowed: Option<Vec<Listed<'_>>>,
        request: &Bound<'_, PyAny>,
        challenge: Option<&[u8]>,
    ) -> Result<Begun, Failure> {
        let (allowed, request) = (allowed.map(open).transpose()?, argument(request)?);
        let now = SystemTime::now();
        let ceremony = (self.0).begin_login(allowed.as_deref(), &request, now, rand::fill)?;
        Ok(begun(&match challenge {
            Some(challenge) => ceremony.with_challenge(challenge)?,
            None => ceremony,
        }))
    }

    /// `load(id)` gives the stored credential. `swap(old, bytes)` is the site's compare-and-swap,
    /// which gives the credential that it stored, or `None`.
    fn finish_login<'py>(
        &self,
        state: &str,
        answer: &Answer,
        load: &Bound<'py, PyAny>,
        swap: &Bound<'py, PyAny>,
    ) -> Result<Outcome<'py>, Failure> {
        let (state, response) = (read_state(state)?, answer.read()?);
        let assertion = self.0.finish_login(&state, &response, SystemTime::now())?;
        for _ in 0..MAX_RACES {
            let old = load.call1((assertion.credential_id(),))?;
            let credential = stored::read(old.extract().map_err(PyErr::from)?)?;
            let change = match (load.py()).detach(|| assertion.verify(&credential, rand::fill))? {
                Verdict::Retry(again) => return Ok(Outcome::Retry(old, begun(&again))),
                Verdict::Valid(change) => change,
            };
            let mut new = old.clone();
            let committed = change.commit(|_, after| {
                new = swap.call1((&old, stored::write(after)?))?;
                Ok::<_, Failure>(!new.is_none())
            });
            if !matches!(committed, Err(Failure::Refused(Error::Conflict))) {
                let done = committed?;
                let evidence = text(&done.evidence);
                return Ok(Outcome::SignedIn(new, done.user_verified, evidence));
            }
        }
        Err(Error::Conflict.into())
    }

    fn decoy(&self, secret: [u8; 32], name: &str) -> Result<Vec<u8>, Failure> {
        Ok(stored::write(&self.0.decoy(&secret, name))?)
    }
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::{Answer, Party};
}

/// One of the site's own arguments, whose faults are no refusal of the browser.
fn argument<T: DeserializeOwned>(object: &Bound<'_, PyAny>) -> PyResult<T> {
    serde_json::from_value(answer::to_json(object, 0)?)
        .map_err(|error| PyValueError::new_err(error.to_string()))
}

fn open(listed: Vec<Listed<'_>>) -> Result<Vec<Credential>, Error> {
    let open = |(bytes, transports): Listed<'_>| {
        let mut credential = stored::read(bytes.as_bytes())?;
        if let Some(transports) = transports {
            credential.set_transports(&transports);
        }
        Ok(credential)
    };
    listed.into_iter().map(open).collect()
}

fn begun(ceremony: &Ceremony<impl Serialize>) -> Begun {
    let options = json!({ "publicKey": ceremony.options });
    (text(&options), text(&ceremony.state))
}

/// A client can make a site look up the state of the other ceremony.
fn read_state<State: DeserializeOwned>(json: &str) -> Result<State, Error> {
    serde_json::from_str(json).map_err(|_| Error::UnknownCeremony)
}

fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the core's maps have text for keys")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Raised(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(why) => Refusal::new_err((why.code(), why.to_string(), why.status())),
            Failure::Raised(error) => error,
        }
    }
}
