//! The server's request bodies, whole and field by field, through the real router.
//!
//! Each answer is JSON and no 5xx, and a changed sign-in is never accepted.
#![no_main]

use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use pq_sig::Suite;
use pqsk_assurance::{ORIGIN, create, get, now, request};
use pqsk_browser::{decode, encode};
use pqsk_ctap::testing::TestKey;
use pqsk_fuzz::Cases;
use pqsk_rp::http::Api;
use pqsk_rp::store::MemoryStore;
use pqsk_rp::{Challenge, Config, Registrant, RelyingParty};
use serde_json::{Value, json};
use tower::ServiceExt;

pqsk_fuzz::target!(cases);

fn cases() -> Cases {
    let mut cases = Cases::default();
    let body = json!({"username": "Alice", "discoverable": true}).to_string();
    cases.add(body.as_bytes(), |bytes| {
        _ = post(&site(None).0, "register/start", bytes)
    });
    cases.add(body.as_bytes(), |bytes| {
        _ = post(&site(None).0, "login/start", bytes)
    });

    let mut key = TestKey::new(0);
    // By number, by envelope, ML-DSA-44, and EdDSA with its self-attestation.
    for algorithm in [Suite::DEFAULT.algorithm(), -7, -48, -8] {
        let challenge = site(None).1;
        let (_, registration) = create(&mut key, &challenge, algorithm, None).unwrap();
        add(
            &mut cases,
            None,
            &challenge,
            &registration,
            &["attestationObject", "clientDataJSON"],
        );

        let challenge = site(Some(&registration)).1;
        let (answers, _) = get(&mut key, &challenge.ceremony, &request(&challenge));
        add(
            &mut cases,
            Some(registration),
            &challenge,
            &answers[0].assertion.to_json(),
            &["authenticatorData", "clientDataJSON", "signature"],
        );
    }
    cases
}

/// The cases of one finishing request: its body, and each binary field under its base64.
fn add(
    cases: &mut Cases,
    registered: Option<Value>,
    challenge: &Challenge,
    credential: &Value,
    fields: &[&'static str],
) {
    let is_sign_in = registered.is_some();
    let route = if is_sign_in {
        "login/finish"
    } else {
        "register/finish"
    };
    let finish = move |body: &[u8]| post(&site(registered.as_ref()).0, route, body);
    let body = json!({"ceremony": challenge.ceremony, "credential": credential});
    assert_eq!(finish(body.to_string().as_bytes()), StatusCode::OK);

    for &field in fields {
        let (finish, body, honest) = (
            finish.clone(),
            body.clone(),
            decode(&credential["response"][field]).unwrap(),
        );
        cases.add(&honest.clone(), move |bytes| {
            let mut body = body.clone();
            body["credential"]["response"][field] = encode(bytes).into();
            let is_accepted = finish(body.to_string().as_bytes()).is_success();
            assert!(!(is_sign_in && is_accepted) || bytes == honest);
        });
    }
    cases.add(body.to_string().as_bytes(), move |bytes| _ = finish(bytes));
}

/// The same site each time, with a registration under way or, after it, a sign-in.
fn site(registered: Option<&Value>) -> (RelyingParty, Challenge) {
    pqsk_rp::make_this_thread_predictable(0);
    let mut config = Config::new([ORIGIN]).unwrap();
    (
        config.policy.open_registration,
        config.policy.verify_new_keys,
    ) = (true, false);
    let rp = now(RelyingParty::new(config, MemoryStore::new())).unwrap();
    let mut challenge = now(rp.start_registration(Registrant::named("alice"))).unwrap();
    if let Some(credential) = registered {
        let response = serde_json::from_value(credential.clone()).unwrap();
        now(rp.finish_registration(&challenge.ceremony, &response)).unwrap();
        challenge = now(rp.start_login(Some("alice"))).unwrap();
    }
    (rp, challenge)
}

fn post(rp: &RelyingParty, route: &str, body: &[u8]) -> StatusCode {
    let request = Request::post(format!("/api/{route}")).header("content-type", "application/json");
    let request = request.body(Body::from(body.to_vec())).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(async {
        let response = Api::new(rp.clone())
            .rate_limit(0)
            .router::<()>()
            .oneshot(request)
            .await
            .unwrap();
        let status = response.status();
        let body: Value =
            serde_json::from_slice(&to_bytes(response.into_body(), usize::MAX).await.unwrap())
                .unwrap();
        assert!(
            status.is_success() || status.is_client_error() && body["error"].is_string(),
            "{status} {body}"
        );
        status
    })
}
