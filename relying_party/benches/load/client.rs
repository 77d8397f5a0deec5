//! A browser that keeps its connections and its cookie.

use std::iter::Cycle;
use std::mem;
use std::slice::Iter;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::seed::User;
use crate::server::Server;

/// It sends each request to the next server, so with two replicas one finishes what the other began.
pub struct Client<'a> {
    pub agent: ureq::Agent,
    servers: Cycle<Iter<'a, Server>>,
    pub cookie: String,
    waited: Duration,
}

impl<'a> Client<'a> {
    pub fn new(servers: &'a [Server]) -> Self {
        let settings = (ureq::Agent::config_builder().proxy(None))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_recv_response(Some(Duration::from_secs(60)));
        let mut cycle = servers.iter().cycle();
        cycle.nth(rand::random_range(..servers.len()));
        Self {
            agent: settings.build().new_agent(),
            servers: cycle,
            cookie: "none=".into(),
            waited: Duration::ZERO,
        }
    }

    pub fn sign_in(&mut self, user: &mut User) -> Result<Duration> {
        let challenge = self.start(&user.name)?;
        self.finish(user, &challenge)
    }

    pub fn start(&mut self, name: &str) -> Result<Value> {
        self.post("start", json!({"username": name}))
    }

    /// Ends a sign-in, which must succeed. Returns the time of its requests, without the signing.
    pub fn finish(&mut self, user: &mut User, challenge: &Value) -> Result<Duration> {
        let credential = user.answer(&challenge["publicKey"]);
        let body = json!({"ceremony": challenge["ceremony"], "credential": credential});
        let signed = self.post("finish", body)?;
        ensure!(
            signed["username"] == user.name,
            "{} was signed in as {signed}",
            user.name
        );
        Ok(mem::take(&mut self.waited))
    }

    /// Asks the gate, as a proxy does for each request. It must admit the user.
    pub fn pass_gate(&mut self) -> Result<Duration> {
        let (address, sent) = (self.address("/api/auth")?, Instant::now());
        let mut response = self
            .agent
            .get(address)
            .header("cookie", &self.cookie)
            .call()?;
        let answer = response.body_mut().read_to_string()?;
        ensure!(
            response.headers().contains_key("remote-user"),
            "the gate said {answer}"
        );
        Ok(sent.elapsed())
    }

    /// Where the next request for `route` goes.
    pub fn address(&mut self, route: &str) -> Result<String> {
        let server = self.servers.next().context("there is no server")?;
        Ok(format!("http://{}{route}", server.address))
    }

    fn post(&mut self, step: &str, body: Value) -> Result<Value> {
        let address = self.address(&format!("/api/login/{step}"))?;
        let request = (self.agent.post(address))
            .content_type("application/json")
            .header("cookie", &self.cookie);
        let (body, sent) = (body.to_string(), Instant::now());
        let mut response = request.send(body)?;
        let answer = response.body_mut().read_to_string()?;
        self.waited += sent.elapsed();
        let status = response.status();
        ensure!(status == 200, "{step} gave {status}: {answer}");
        if let Some(line) = response.headers().get("set-cookie") {
            self.cookie = line.to_str()?.split(';').take(1).collect();
        }
        Ok(serde_json::from_str(&answer)?)
    }
}
