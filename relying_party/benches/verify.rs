//! The native half of `relying_party/node/bench/verify.js`, which runs this and says what it times.
//!
//! It reads sign-ins as JSON from standard input, and prints the microseconds that each takes.

use std::hint::black_box;
use std::io;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use pqsk_rp_core::{Config, Credential, Error, LoginRequest, RelyingParty, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use webauthn_rs_core::WebauthnCore;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    origin: String,
    rounds: usize,
    round_ms: u64,
    sd_mss: SignIn,
    es256: SignIn,
    /// The registration of the ES256 key, as webauthn-rs makes its own credentials.
    registration: Value,
    /// The challenge of both ES256 ceremonies, in base64url.
    challenge: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SignIn {
    id: Vec<u8>,
    public_key: Vec<u8>,
    challenge: Vec<u8>,
    response: String,
}

fn main() -> Result<()> {
    let input: Input = serde_json::from_reader(io::stdin())
        .context("run this through relying_party/node/bench/verify.js")?;
    let times = json!({
        "webauthn-rs, ES256": webauthn_rs(&input)?,
        "pqsk in Rust, ES256": core(&input, &input.es256)?,
        "pqsk in Rust, sd-MSS": core(&input, &input.sd_mss)?,
    });
    println!("{times}");
    Ok(())
}

fn core(input: &Input, sign_in: &SignIn) -> Result<f64> {
    let rp = RelyingParty::new(Config::new([&input.origin])?)?;
    let credential = Credential::from_cose(&sign_in.id, &sign_in.public_key)?;
    let now = SystemTime::now();
    let ceremony = rp.begin_login(None, &LoginRequest::default(), now, rand::fill)?;
    let state = ceremony.with_challenge(&sign_in.challenge)?.state;
    time(input, || {
        let response = serde_json::from_str(&sign_in.response)?;
        let assertion = rp.finish_login(&state, &response, now)?;
        let Verdict::Valid(change) = assertion.verify(&credential, rand::fill)? else {
            bail!("the signature does not verify");
        };
        Ok(change.commit(|_, _| Ok::<_, Error>(true))?)
    })
}

fn webauthn_rs(input: &Input) -> Result<f64> {
    let (origins, timeout) = (vec![input.origin.parse()?], Duration::from_secs(300));
    let rp =
        WebauthnCore::new_unsafe_experts_only("Site", "localhost", origins, timeout, None, None);
    let builder = rp.new_challenge_register_builder(b"alice", "alice", "Alice")?;
    let state = with_challenge(rp.generate_challenge_register(builder)?.1, input)?;
    let registration = serde_json::from_value(input.registration.clone())?;
    let credential = rp.register_credential(&registration, &state, None)?;
    let builder = rp.new_challenge_authenticate_builder(vec![credential], None)?;
    let state = with_challenge(rp.generate_challenge_authenticate(builder)?.1, input)?;
    time(input, || {
        let response = serde_json::from_str(&input.es256.response)?;
        Ok(rp.authenticate_credential(&response, &state)?)
    })
}

fn with_challenge<State: Serialize + DeserializeOwned>(
    state: State,
    input: &Input,
) -> Result<State> {
    let mut fields = json!(state);
    fields["challenge"] = json!(input.challenge);
    Ok(serde_json::from_value(fields)?)
}

/// The median of the rounds' means, in microseconds.
fn time<T>(input: &Input, verify: impl Fn() -> Result<T>) -> Result<f64> {
    let mut means = Vec::new();
    for _ in 0..input.rounds {
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(input.round_ms) {
            black_box(verify()?);
            count += 1;
        }
        means.push(start.elapsed().as_secs_f64() * 1e6 / f64::from(count));
    }
    means.sort_by(f64::total_cmp);
    Ok(means[means.len() / 2])
}
