//! Settings, and the policies on post-quantum keys, clones and lazy commits.

use std::time::Duration;

use pqsk_rp::store::MemoryStore;
use pqsk_rp::{Algorithm, Config, OnClone, PostQuantum, Reason, Registrant, Requirement, Tier};

use crate::key::{SD_MSS, unb64};
use crate::site::{ORIGIN, Site, USER_VERIFIED, code, entries, key, retry};

async fn offered(site: &Site) -> Vec<i64> {
    let options = site.begin("new").await.public_key;
    let parameters = options["pubKeyCredParams"].as_array().unwrap();
    parameters
        .iter()
        .map(|parameter| parameter["alg"].as_i64().unwrap())
        .collect()
}

#[tokio::test]
async fn post_quantum_algorithms_are_offered_first() {
    let suites = [-65601, -65603, -65606, -48, -49, -50];
    assert_eq!(
        offered(&Site::new().await).await,
        [&suites[..], &[-7, -8, -35, -257, -36, -37]].concat()
    );
    for (envelope, extra) in [(true, &[-7][..]), (false, &[])] {
        let site = Site::with(|config| {
            (config.policy.post_quantum, config.policy.envelope) =
                (PostQuantum::Required, envelope);
        })
        .await;
        assert_eq!(offered(&site).await, [&suites, extra].concat());
        let registrant = Registrant::named("new").discoverable(Requirement::Required);
        let options = site
            .start_registration(registrant)
            .await
            .unwrap()
            .public_key;
        assert_eq!(
            unb64(&options["user"]["id"]).starts_with(b"sd-MSS\x01\x01"),
            envelope
        );
        assert_eq!(options["authenticatorSelection"]["residentKey"], "required");
    }
}

#[tokio::test]
async fn twelve_algorithms_are_the_most_whatever_suites_are_named() {
    let site = Site::with(|config| config.policy.suites = pqsk_rp::Suite::ALL.repeat(2)).await;
    assert_eq!(
        offered(&site).await[5..],
        [-65606, -48, -49, -50, -7, -8, -257]
    );
}

#[tokio::test]
async fn a_key_that_has_verified_its_user_must_go_on_doing_so() {
    for (algorithm, at_registration) in [(SD_MSS, false), (Algorithm::Es256, true)] {
        let store = MemoryStore::new();
        let site = Site::on(store.clone(), |config| config.policy.lazy_commits = true).await;
        let mut key = key(algorithm);
        key.flags |= if at_registration { USER_VERIFIED } else { 0 };
        site.join("alice", &mut key).await.unwrap();
        if !at_registration {
            site.login("alice", &mut key).await.unwrap();
            key.flags |= USER_VERIFIED;
            site.login("alice", &mut key).await.unwrap();
        }
        for name in [Some("alice"), None] {
            for (flag, outcome) in [(0, "user_not_verified"), (USER_VERIFIED, "ok")] {
                key.flags &= !USER_VERIFIED;
                let first = site.start_login(name).await.unwrap();
                let again = retry(site.answer(&first, &mut key).await);
                assert_eq!(again.public_key["userVerification"], "required");
                key.flags |= flag;
                assert_eq!(code(site.answer(&again, &mut key).await), outcome);
            }
        }
        key.flags &= !USER_VERIFIED;
        let lax = Site::on(store, |config| {
            config.policy.user_verification = Requirement::Discouraged
        });
        assert_eq!(code(lax.await.login("alice", &mut key).await), "ok");
    }
}

#[tokio::test]
async fn a_falling_counter_is_refused_by_default_unless_it_was_already_let_in() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    let lax = Site::on(store, |config| config.policy.on_clone = OnClone::Report).await;
    let (mut key, _) = site.user("bob", Algorithm::Es256).await;
    for (site, counter, outcome) in [
        (&site, 9, "ok"),
        (&site, 3, "stale_counter"),
        (&site, 10, "ok"),
        (&lax, 0, "ok"),
        (&site, 0, "ok"),
        (&site, 11, "ok"),
        (&site, 0, "stale_counter"),
    ] {
        key.counter = counter;
        assert_eq!(
            code(site.login("bob", &mut key).await),
            outcome,
            "{counter}"
        );
    }
    assert_eq!(site.trail("bob").await[1..], ["clone_warning"; 4]);
}

#[tokio::test]
async fn a_site_that_requires_post_quantum_takes_envelopes_and_no_real_es256() {
    let store = MemoryStore::new();
    let (mut old, session) = Site::on(store.clone(), |_| {})
        .await
        .user("old", Algorithm::Es256)
        .await;
    let site = Site::on(store, |config| {
        config.policy.post_quantum = PostQuantum::Required
    })
    .await;
    assert_eq!(
        code(site.login("old", &mut old).await),
        "post_quantum_required"
    );
    assert_eq!(site.standing(&session.session).await, "not_signed_in");

    let mut enveloped = key(SD_MSS);
    enveloped.envelope = true;
    let alice = Registrant::named("alice");
    assert_eq!(
        code(site.register(alice, &mut key(Algorithm::Es256)).await),
        "post_quantum_required"
    );
    assert_eq!(code(site.register(alice, &mut enveloped).await), "ok");
}

#[tokio::test]
async fn an_account_with_a_post_quantum_key_cannot_be_downgraded() {
    let site = Site::with(|config| config.policy.post_quantum = PostQuantum::PerAccount).await;
    let (mut passkey, first) = site.user("alice", Algorithm::Es256).await;
    site.login("alice", &mut passkey).await.unwrap();
    let begun_before = site.start_login(Some("alice")).await.unwrap();
    let upgraded = site
        .add(&first, &mut key(Algorithm::MlDsa44))
        .await
        .unwrap();

    assert_eq!(
        code(site.answer(&begun_before, &mut passkey).await),
        "post_quantum_required"
    );
    assert_eq!(
        code(site.login("alice", &mut passkey).await),
        "unknown_credential"
    );
    assert_eq!(site.standing(&first.session).await, "not_signed_in");
    assert_eq!(
        code(site.add(&upgraded, &mut key(Algorithm::Es256)).await),
        "post_quantum_required"
    );
    let session = site.session(upgraded.session.as_str()).await.unwrap();
    assert_eq!(
        code(
            site.remove_credential(&session, &upgraded.credential_id)
                .await
        ),
        "last_credential"
    );

    site.accounts()
        .revoke(&upgraded.credential_id)
        .await
        .unwrap();
    assert_eq!(
        code(site.login("alice", &mut passkey).await),
        "post_quantum_required"
    );
}

#[tokio::test]
async fn a_rollback_is_reported_and_accepted_by_default() {
    let site = Site::new().await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    let snapshot = key.flash;
    site.login("alice", &mut key).await.unwrap();
    let twin = std::mem::replace(&mut key.flash, snapshot);

    let signed = site.login("alice", &mut key).await.unwrap();
    assert_eq!(
        (signed.new_epoch, signed.clone_warning),
        (Some(Reason::VerifierAhead), true)
    );
    assert_eq!(
        site.trail("alice").await,
        ["registered", "tier_fall", "epoch_change", "clone_warning"]
    );
    key.flash = twin;
    let signed = site.login("alice", &mut key).await.unwrap();
    assert_eq!(
        (signed.new_epoch, signed.clone_warning),
        (Some(Reason::ForeignEpoch), true)
    );
}

#[tokio::test]
async fn a_suspension_holds_on_every_tier_until_an_operator_lifts_it() {
    let site = Site::with(|config| config.policy.on_clone = OnClone::Suspend).await;
    let (mut key, alice) = site.user("alice", SD_MSS).await;
    let snapshot = key.flash;
    site.login("alice", &mut key).await.unwrap();
    key.flash = snapshot;
    for losses in [0, 0, 4, 20] {
        if losses > 0 {
            site.lose("alice", &mut key, losses).await;
        }
        assert_eq!(code(site.login("alice", &mut key).await), "suspended");
    }
    let credential = site.credential("alice").await;
    assert_eq!((credential.suspended, credential.sign_ins), (true, 1));

    site.accounts()
        .unsuspend(&alice.credential_id)
        .await
        .unwrap();
    assert_eq!(
        site.login("alice", &mut key).await.unwrap().tier,
        Some(Tier::Shallow)
    );
    assert_eq!(site.standing(&alice.session).await, "not_signed_in");
    let trail = site.trail("alice").await;
    assert_eq!(
        trail
            .iter()
            .filter(|kind| kind.ends_with("suspended"))
            .collect::<Vec<_>>(),
        [&"suspended", &"unsuspended"]
    );
}

#[tokio::test]
async fn lost_state_and_counters_suspend_only_as_the_policy_says() {
    for (on_clone, lost_state, fallen_counter) in [
        (OnClone::Refuse, "ok", "stale_counter"),
        (OnClone::Report, "ok", "ok"),
        (OnClone::Suspend, "ok", "suspended"),
        (OnClone::SuspendOnNewEpoch, "suspended", "suspended"),
    ] {
        let site = Site::with(|config| config.policy.on_clone = on_clone).await;
        let (mut evicted, _) = site.user("alice", SD_MSS).await;
        evicted.flash.0 = None;
        assert_eq!(code(site.login("alice", &mut evicted).await), lost_state);

        let mut stuck = key(Algorithm::Es256);
        stuck.counter = 7;
        site.join("bob", &mut stuck).await.unwrap();
        assert_eq!(code(site.login("bob", &mut stuck).await), fallen_counter);
    }
}

#[tokio::test]
async fn lifting_a_suspension_starts_a_fallen_counter_afresh() {
    let site = Site::with(|config| config.policy.on_clone = OnClone::Suspend).await;
    let mut key = key(Algorithm::Es256);
    key.counter = 100;
    let bob = site.join("bob", &mut key).await.unwrap();
    key.counter = 3;
    assert_eq!(code(site.login("bob", &mut key).await), "suspended");
    site.accounts().unsuspend(&bob.credential_id).await.unwrap();
    key.counter = 4;
    assert!(!site.login("bob", &mut key).await.unwrap().clone_warning);
    // A key that is not suspended keeps its counter.
    site.accounts().unsuspend(&bob.credential_id).await.unwrap();
    assert_eq!(code(site.login("bob", &mut key).await), "suspended");
}

#[tokio::test]
async fn closed_registration_takes_only_links_and_sessions() {
    let store = MemoryStore::new();
    let open = Site::on(store.clone(), |_| {}).await;
    let begun = open.begin("admin").await;
    let site = Site::on(store, |config| config.policy.open_registration = false).await;
    let response = key(Algorithm::Es256).create(&begun.public_key);
    assert_eq!(
        code(site.submit_registration(&begun, response).await),
        "registration_closed"
    );

    let made = site.accounts().create("Alice").await.unwrap();
    assert_eq!(
        code(site.accounts().create("ALICE").await),
        "username_taken"
    );
    for name in ["admin", "alice"] {
        assert_eq!(
            site.may_begin(Registrant::named(name)).await,
            "registration_closed"
        );
    }
    let token = site.link("alice").await;
    let link = format!("{ORIGIN}/#enrol={}\r\n", token.as_str());
    let alice = site
        .register(Registrant::enrolment(&link), &mut key(Algorithm::Es256))
        .await
        .unwrap();
    assert_eq!(alice.user_id, made.user_id);
    site.add(&alice, &mut key(Algorithm::Es256)).await.unwrap();
    let other = Registrant::named("admin").session(Some(alice.session.as_str()));
    assert_eq!(site.may_begin(other).await, "registration_closed");
    assert_eq!(
        site.trail("alice").await,
        [
            "account_created",
            "enrolment_issued",
            "registered",
            "registered"
        ]
    );
}

#[tokio::test]
async fn an_unverified_signature_suspends_nothing() {
    let site = Site::with(|config| config.policy.on_clone = OnClone::SuspendOnNewEpoch).await;
    let (mut real, _) = site.user("alice", SD_MSS).await;
    let mut stranger = key(SD_MSS);
    stranger.generate();
    stranger.base_id = real.base_id.clone();
    let again = retry(site.login("alice", &mut stranger).await);
    assert_eq!(
        code(site.answer(&again, &mut stranger).await),
        "invalid_signature"
    );
    assert_eq!(code(site.login("alice", &mut real).await), "ok");
}

#[tokio::test]
async fn lazy_commits_write_once_a_window_and_keep_the_key_shallow() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |config| config.policy.lazy_commits = true).await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    for leaf in 0..10 {
        let before = entries(&store, "account").await;
        let signed = site.login("alice", &mut key).await.unwrap();
        assert_eq!(
            (signed.tier, signed.leaf),
            (Some(Tier::Shallow), Some(leaf))
        );
        assert_eq!(
            entries(&store, "account").await != before,
            leaf % 4 == 3,
            "leaf {leaf}"
        );
    }
    // A signature that carries a root is always committed.
    site.login_nameless(&mut key).await.unwrap();
    assert_eq!(site.credential("alice").await.health.unwrap().shallow, 11);
}

#[test]
fn unusable_settings_are_refused_with_their_cause() {
    for (origin, cause) in [
        ("example.com", "must look like"),
        ("localhost:8080", "must look like"),
        ("http://example.com", "only on localhost"),
        ("http://127.0.0.1:8080", "not an IP address"),
        ("https://example.com/login", "nothing else"),
        ("https://*.example.com", "wildcard"),
    ] {
        let error = Config::new([origin]).unwrap_err().to_string();
        assert!(error.contains(origin) && error.contains(cause), "{error}");
    }
    assert_eq!(
        Config::new([" HTTPS://Example.com:443/ "]).unwrap().rp_id,
        "example.com"
    );

    let refusal = |edit: fn(&mut Config)| {
        let mut config = Config::new([ORIGIN]).unwrap();
        edit(&mut config);
        config.check().unwrap_err().to_string()
    };
    assert!(refusal(|config| config.rp_id = "ample.com".into()).contains("RP ID"));
    assert!(refusal(|config| config.rp_id = "com".into()).contains("top-level"));
    Config::new(["https://intranet"]).unwrap().check().unwrap();
    assert!(refusal(|config| config.policy.suites.clear()).contains("suite"));
    assert!(refusal(|config| config.ceremony_timeout = Duration::ZERO).contains("timeout"));
    assert_eq!(
        " Per_Account".parse::<PostQuantum>().unwrap(),
        PostQuantum::PerAccount
    );
    assert!(
        "yes"
            .parse::<OnClone>()
            .unwrap_err()
            .to_string()
            .contains("report, suspend")
    );
}
