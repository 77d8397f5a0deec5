//! An OpenID Connect client, whose users have a session already.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;

use crate::client::Client;

pub const ALGORITHMS: [&str; 3] = ["RS256", "ES256", "ML-DSA-44"];
/// Nothing connects to it.
const CALLBACK: &str = "http://localhost/callback";

#[derive(Deserialize)]
pub struct Application {
    client_id: String,
    client_secret: String,
}

impl Application {
    pub fn add(pqsk: &Path, database: &str, algorithm: &str) -> Result<Self> {
        let added = Command::new(pqsk)
            .args(["admin", "client", "add", algorithm, "--alg", algorithm])
            .args(["--redirect-uri", CALLBACK, "--json"])
            .env("PQSK_DATABASE", database)
            .output()?;
        serde_json::from_slice(&added.stdout)
            .with_context(|| String::from_utf8_lossy(&added.stderr).into_owned())
    }

    /// Asks for a code with PKCE, redeems it and reads userinfo. Returns the time of the three.
    pub fn flow(&self, browser: &mut Client) -> Result<Duration> {
        let random = || hex::encode(rand::random::<[u8; 32]>());
        let (id, verifier, state, nonce) = (&*self.client_id, random(), random(), random());
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier));
        let started = Instant::now();

        let address = browser.address(&format!(
            "/oidc/authorize?response_type=code&scope=openid+profile+email+groups&client_id={id}\
             &redirect_uri={CALLBACK}&state={state}&nonce={nonce}\
             &code_challenge={challenge}&code_challenge_method=S256"
        ))?;
        let request = browser.agent.get(address).header("cookie", &browser.cookie);
        let mut sent_on = request.call()?;
        // Reading to the end keeps the connection.
        sent_on.body_mut().read_to_vec()?;
        let back = sent_on.headers().get("location").context("no redirect")?;
        let back = Url::parse(back.to_str()?)?;
        let code = back.query_pairs().find(|(name, _)| name == "code");

        let address = browser.address("/oidc/token")?;
        let mut answer = browser.agent.post(address).send_form([
            ("grant_type", "authorization_code"),
            ("code", &code.with_context(|| format!("sent to {back}"))?.1),
            ("redirect_uri", CALLBACK),
            ("code_verifier", &verifier),
            ("client_id", id),
            ("client_secret", &self.client_secret),
        ])?;
        let tokens: Value = serde_json::from_slice(&answer.body_mut().read_to_vec()?)?;
        ensure!(tokens["id_token"].is_string(), "no tokens: {tokens}");

        let address = browser.address("/oidc/userinfo")?;
        let bearer = format!("Bearer {}", tokens["access_token"].as_str().unwrap_or(""));
        let request = browser.agent.get(address).header("authorization", bearer);
        let info = request.call()?.body_mut().read_to_string()?;
        ensure!(info.contains("preferred_username"), "userinfo gave {info}");
        Ok(started.elapsed())
    }
}
