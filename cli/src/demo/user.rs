//! The demonstration's user, whose stand-in browser talks to the server and to the key.

use anyhow::{Context, Result, ensure};
use pq_sig::{Record, Suite};
use pqsk_browser::{Assertion, Browser};
use pqsk_client::{Attestation, Client};
use serde_json::{Value, json};
use ureq::http::Response;
use ureq::{Agent, Body};

use super::stage::Stage;

const USERNAME: &str = "alice";

pub(super) struct User {
    key: Client,
    http: Agent,
    url: String,
    origin: String,
    cookie: String,
}

/// A key's answer to a sign-in, which the server may never see.
pub(super) struct Signed {
    ceremony: Value,
    pub(super) assertion: Assertion,
}

pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) body: Value,
}

impl User {
    pub(super) fn new(stage: &Stage) -> Result<Self> {
        Ok(Self {
            key: Client::socket(&stage.socket)?,
            http: Agent::config_builder()
                .http_status_as_error(false)
                .proxy(None)
                .build()
                .into(),
            url: format!("http://{}/api", stage.address),
            origin: stage.origin.clone(),
            cookie: String::new(),
        })
    }

    /// Returns the public key that the server was sent.
    pub(super) fn register(&mut self, suite: Suite) -> Result<Record> {
        let start = self
            .post("register/start", json!({ "username": USERNAME }))?
            .accepted()?;
        let creation = Browser::at(&self.origin).create(&start["publicKey"])?;
        let made = self.key.make_credential(
            &creation.client_data.hash(),
            &creation.rp_id,
            &creation.user_id,
            &creation.user_name,
            &creation.algorithms,
        )?;
        let credential = creation.answer(&made.credential_id, &made.attestation_object);
        let body = json!({ "ceremony": start["ceremony"], "credential": credential });
        let done = self.post("register/finish", body)?.accepted()?;
        ensure!(
            done["algorithm"] == suite.algorithm(),
            "expected a {suite} credential, but the server said {done}"
        );
        Ok(Record::from_bytes(
            &public_key(&made).context("the key sent no sd-MSS public key")?,
        )?)
    }

    /// Starts a sign-in and has the key answer it, but does not tell the server.
    pub(super) fn sign(&mut self) -> Result<Signed> {
        let start = self
            .post("login/start", json!({ "username": USERNAME }))?
            .accepted()?;
        let request = Browser::at(&self.origin).get(&start["publicKey"])?;
        let hash = request.client_data.hash();
        let got = self
            .key
            .get_assertion(&hash, &request.rp_id, &request.allowed)?;
        Ok(Signed {
            ceremony: start["ceremony"].clone(),
            assertion: Assertion {
                id: got.credential_id,
                client_data: request.client_data,
                auth_data: got.auth_data,
                signature: got.signature,
                user_handle: got.user_handle,
            },
        })
    }

    pub(super) fn submit(&mut self, signed: &Signed) -> Result<Answer> {
        let body = json!({ "ceremony": signed.ceremony, "credential": signed.assertion.to_json() });
        self.post("login/finish", body)
    }

    /// The shallow and deep counters of the server's record, as the account's page would show them.
    pub(super) fn server_position(&mut self) -> Result<(u64, u64)> {
        let response = self
            .http
            .get(format!("{}/keys", self.url))
            .header("cookie", &self.cookie)
            .call()?;
        let health = &self.receive(response)?.accepted()?["keys"][0]["health"];
        health["shallow"]
            .as_u64()
            .zip(health["deep"].as_u64())
            .context("the server sent no position")
    }

    fn post(&mut self, route: &str, body: Value) -> Result<Answer> {
        let response = self
            .http
            .post(format!("{}/{route}", self.url))
            .header("origin", &self.origin)
            .send_json(body)?;
        self.receive(response)
    }

    fn receive(&mut self, mut response: Response<Body>) -> Result<Answer> {
        if let Some(cookie) = response.headers().get("set-cookie") {
            self.cookie = cookie.to_str()?.split(';').take(1).collect();
        }
        Ok(Answer {
            status: response.status().as_u16(),
            body: response.body_mut().read_json()?,
        })
    }
}

impl Answer {
    pub(super) fn accepted(self) -> Result<Value> {
        ensure!(
            self.status == 200,
            "the server refused with {}: {}",
            self.status,
            self.body["message"]
        );
        Ok(self.body)
    }
}

/// Member -1 of the COSE key, which follows the credential ID in the authenticator data.
fn public_key(made: &Attestation) -> Option<Vec<u8>> {
    const ID_OFFSET: usize = 55;
    let cose_key =
        sk_cbor::read(made.auth_data.get(ID_OFFSET + made.credential_id.len()..)?).ok()?;
    let (_, public) = cose_key
        .extract_map()?
        .into_iter()
        .find(|(label, _)| *label == sk_cbor::Value::from(-1))?;
    public.extract_byte_string()
}
