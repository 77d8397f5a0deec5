//! Signing in with sd-MSS: tiers, hints, the envelope, the retry and decoys.

use pq_sig::HINT_LEN;
use pqsk_rp::store::MemoryStore;
use pqsk_rp::{Algorithm, Challenge, Error, Reason, Registrant, Requirement, Suite, Tier};
use serde_json::{Value, json};

use crate::key::{Key, SD_MSS, b64, unb64};
use crate::site::{Site, USER_VERIFIED, code, key, retry};

fn listed(challenge: &Challenge) -> Vec<Vec<u8>> {
    let descriptors = challenge.public_key["allowCredentials"].as_array().unwrap();
    descriptors
        .iter()
        .map(|descriptor| unb64(&descriptor["id"]))
        .collect()
}

fn edit_signature(mut response: Value, edit: impl FnOnce(&mut Vec<u8>)) -> Value {
    let mut signature = unb64(&response["response"]["signature"]);
    edit(&mut signature);
    response["response"]["signature"] = b64(&signature).into();
    response
}

#[tokio::test]
async fn every_suite_registers_by_number_and_by_envelope() {
    for (suite, envelope) in Suite::ALL
        .iter()
        .copied()
        .flat_map(|suite| [(suite, false), (suite, true)])
    {
        let site = Site::with(|config| config.policy.suites = vec![suite]).await;
        let mut key = key(Algorithm::SdMss(suite));
        key.envelope = envelope;
        let registered = site.join("alice", &mut key).await.unwrap();
        assert_eq!(registered.algorithm, Algorithm::SdMss(suite));
        assert_eq!(site.credential("alice").await.envelope, envelope);

        let named = site.login("alice", &mut key).await.unwrap();
        let usernameless = site.login_nameless(&mut key).await.unwrap();
        assert_eq!((named.tier, named.leaf), (Some(Tier::Shallow), Some(0)));
        assert_eq!(
            (usernameless.username.as_str(), usernameless.leaf),
            ("alice", Some(1))
        );
    }
}

#[tokio::test]
async fn losses_push_the_key_down_the_tiers_and_the_record_catches_up() {
    let site = Site::new().await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    for (losses, tier) in [
        (3, Tier::Shallow),
        (4, Tier::Deep),
        (19, Tier::Deep),
        (20, Tier::Backup),
    ] {
        site.lose("alice", &mut key, losses).await;
        let signed = site.login("alice", &mut key).await.unwrap();
        assert_eq!(
            (signed.tier, signed.skipped),
            (Some(tier), u64::from(losses))
        );

        let credential = site.credential("alice").await;
        let (health, position) = (
            credential.health.unwrap(),
            key.flash.0.unwrap().state.position(),
        );
        assert_eq!(
            (health.shallow, health.deep),
            (position.shallow, position.deep)
        );
        assert_eq!(
            (credential.recent[0].tier, credential.recent[0].leaf),
            (signed.tier, signed.leaf)
        );
    }
    assert_eq!(
        site.login("alice", &mut key).await.unwrap().tier,
        Some(Tier::Shallow)
    );
    assert_eq!(
        site.trail("alice").await,
        ["registered", "tier_fall", "tier_fall", "tier_fall"]
    );
}

#[tokio::test]
async fn a_backup_signature_that_was_not_forced_is_no_fall_and_a_repeated_one_only_warns() {
    let site = Site::with(|config| config.policy.on_clone = pqsk_rp::OnClone::Suspend).await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    // A hint of the epoch that the key has left is answered by the backup tier, in the new epoch.
    let old_tabs = [
        site.start_login(Some("alice")).await,
        site.start_login(Some("alice")).await,
    ]
    .map(Result::unwrap);
    key.flash.0 = None;
    site.login("alice", &mut key).await.unwrap();
    site.lose("alice", &mut key, 5).await;
    let (trail, copy) = (site.trail("alice").await, key.flash);

    let signed = site.answer(&old_tabs[0], &mut key).await.unwrap();
    assert_eq!((signed.tier, signed.new_epoch), (Some(Tier::Backup), None));
    assert_eq!(
        (signed.chosen, signed.lost(), signed.clone_warning),
        (true, Some(0), false)
    );
    assert_eq!(site.trail("alice").await, trail);

    key.flash = copy;
    assert!(
        site.answer(&old_tabs[1], &mut key)
            .await
            .unwrap()
            .clone_warning
    );
    assert_eq!(site.trail("alice").await[trail.len()..], ["clone_warning"]);
    assert_eq!(code(site.login("alice", &mut key).await), "ok");
}

#[tokio::test]
async fn a_renewal_is_no_fall_and_its_count_of_skipped_leaves_is_unknown() {
    let site = Site::new().await;
    let (mut key, _) = site
        .user("alice", Algorithm::SdMss(Suite::Sdmss128Hash))
        .await;
    site.lose("alice", &mut key, 12).await;
    let signed = site.login("alice", &mut key).await.unwrap();
    assert_eq!(
        (signed.new_epoch, signed.lost()),
        (Some(Reason::Renewal), None)
    );
    assert_eq!(site.trail("alice").await, ["registered", "epoch_change"]);
    let stored = site.credential("alice").await.recent.remove(0);
    assert_eq!(stored.evidence, signed.evidence);
    let shown =
        ["skipped", "chosen", "newEpoch", "renewed"].map(|name| json!(stored)[name].clone());
    assert_eq!(json!(shown), json!([null, true, "state_lost", true]));
}

#[tokio::test]
async fn evicted_state_is_a_new_epoch_and_no_alarm() {
    let site = Site::new().await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    key.flash.0 = None;
    let first = site.login_nameless(&mut key).await;
    let signed = site.answer(&retry(first), &mut key).await.unwrap();
    assert_eq!(
        (signed.new_epoch, signed.clone_warning),
        (Some(Reason::StateLost), false)
    );
    assert_eq!(
        site.trail("alice").await,
        ["registered", "tier_fall", "epoch_change"]
    );
}

#[tokio::test]
async fn an_exhausted_pure_key_is_told_so_when_the_retry_fails() {
    let site = Site::with(|config| config.policy.suites = vec![Suite::Sdmss128Pure]).await;
    let (mut key, _) = site
        .user("alice", Algorithm::SdMss("sdmss-128-pure".parse().unwrap()))
        .await;
    site.lose("alice", &mut key, 136).await;
    let error = site
        .answer(&retry(site.login("alice", &mut key).await), &mut key)
        .await
        .unwrap_err();
    assert_eq!(error.code(), "invalid_signature");
    assert!(
        error
            .to_string()
            .contains("too many of its answers were lost"),
        "{error}"
    );
}

#[tokio::test]
async fn the_retry_lists_only_the_presented_key_and_keeps_the_verification_policy() {
    let store = MemoryStore::new();
    let strict = Site::on(store.clone(), |config| {
        config.policy.user_verification = Requirement::Required
    })
    .await;
    let lax = Site::on(store, |_| {}).await;
    let (_, alice) = lax.user("alice", SD_MSS).await;
    let mut spare = key(SD_MSS);
    lax.add(&alice, &mut spare).await.unwrap();

    for (flags, outcome) in [(0, "user_not_verified"), (USER_VERIFIED, "ok")] {
        let challenge = strict.start_login(None).await.unwrap();
        // The browser passes this account over four times, which takes the key out of the window.
        (0..4).for_each(|_| drop(spare.get(&challenge.public_key)));
        spare.flags = 1 | USER_VERIFIED;
        let again = retry(lax.answer(&challenge, &mut spare).await);
        let [id] = &listed(&again)[..] else {
            panic!("the retry lists one credential")
        };
        assert_eq!(id[..id.len() - HINT_LEN], spare.base_id);
        assert_eq!(again.public_key["userVerification"], "required");
        spare.flags = 1 | flags;
        assert_eq!(code(lax.answer(&again, &mut spare).await), outcome);
    }
}

#[tokio::test]
async fn the_returned_id_must_be_exactly_one_that_was_listed() {
    let site = Site::new().await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    let (mut bobs, _) = site.user("bob", SD_MSS).await;
    assert_eq!(
        code(site.login("alice", &mut bobs).await),
        "unknown_credential"
    );

    let other_hint = listed(&site.start_login(Some("alice")).await.unwrap()).remove(0);
    for (name, id) in [
        (Some("alice"), key.base_id.clone()),
        (Some("alice"), other_hint.clone()),
        (None, other_hint),
    ] {
        let challenge = site.start_login(name).await.unwrap();
        let mut response = key.get(&challenge.public_key);
        (response["id"], response["rawId"]) = (b64(&id).into(), b64(&id).into());
        assert_eq!(
            code(site.submit(&challenge, response).await),
            "unknown_credential"
        );
    }
}

#[tokio::test]
async fn a_new_key_must_be_whole_and_of_a_suite_that_was_offered() {
    let pure = Algorithm::SdMss("sdmss-128-pure".parse().unwrap());
    let site = Site::with(|config| config.policy.suites = vec![Suite::DEFAULT]).await;
    let register = async |mut key: Key| code(site.join("alice", &mut key).await);
    assert_eq!(register(key(pure)).await, "algorithm_not_offered");

    let mut mislabelled = key(pure);
    mislabelled.algorithm = SD_MSS;
    assert_eq!(register(mislabelled).await, "malformed");
    let mut enveloped = key(pure);
    enveloped.envelope = true;
    assert_eq!(register(enveloped).await, "malformed");
    let mut damaged = key(Algorithm::Es256);
    damaged.base_id.extend(b"\xff\xffsd-MSS");
    assert_eq!(register(damaged).await, "malformed");
    let mut roomless = key(SD_MSS);
    roomless.base_id = vec![7; 1023 - HINT_LEN + 1];
    assert_eq!(register(roomless).await, "malformed");
}

#[tokio::test]
async fn an_envelope_is_known_by_its_base_id_alone() {
    let site = Site::new().await;
    let (mut key, alice) = site.user("alice", SD_MSS).await;
    key.envelope = true;
    assert_eq!(code(site.join("bob", &mut key).await), "credential_exists");

    key.base_id[5] ^= 1;
    site.add(&alice, &mut key).await.unwrap();
    let registrant = Registrant::named("alice").session(Some(alice.session.as_str()));
    let options = site
        .start_registration(registrant)
        .await
        .unwrap()
        .public_key;
    assert_eq!(unb64(&options["excludeCredentials"][1]["id"]), key.base_id);
}

#[tokio::test]
async fn a_decoy_looks_like_a_real_credential_on_every_replica() {
    let store = MemoryStore::new();
    let (site, replica) = (
        Site::on(store.clone(), |_| {}).await,
        Site::on(store, |_| {}).await,
    );
    site.user("alice", SD_MSS).await;
    let start = async |site: &Site, name| site.start_login(Some(name)).await.unwrap();
    let shape = |challenge: &Challenge| {
        let (mut options, id) = (challenge.public_key.clone(), listed(challenge).remove(0));
        options["challenge"].take();
        options["allowCredentials"][0]["id"] = json!([id.len(), id[0]]);
        options
    };
    assert_eq!(
        shape(&start(&site, "alice").await),
        shape(&start(&site, "nobody").await)
    );

    let id = async |site, name| listed(&start(site, name).await).remove(0);
    let (first, second) = (id(&site, "nobody").await, id(&replica, " NoBody ").await);
    assert_eq!(first[..241], second[..241]);
    assert!(
        first[241..]
            .chunks(11)
            .zip(second[241..].chunks(11))
            .all(|(a, b)| a != b)
    );
    assert_ne!(first[..241], id(&site, "somebody").await[..241]);
    assert_ne!(first[..241], id(&Site::new().await, "nobody").await[..241]);
}

#[tokio::test]
async fn a_decoy_fails_exactly_as_a_real_credential_does() {
    let site = Site::new().await;
    let (mut real, _) = site.user("alice", SD_MSS).await;
    site.lose("alice", &mut real, 9).await;
    site.login("alice", &mut real).await.unwrap();
    let (_, emptied) = site.user("emptied", SD_MSS).await;
    site.accounts()
        .revoke(&emptied.credential_id)
        .await
        .unwrap();

    let forgeries: [fn(Value) -> Value; 5] = [
        |response| response,
        |response| edit_signature(response, |signature| *signature = vec![0xfe]),
        |response| edit_signature(response, Vec::clear),
        |response| edit_signature(response, |signature| signature[4] = 10),
        |mut response| {
            response["response"]["userHandle"] = b64(b"a guess").into();
            response
        },
    ];
    let mut stranger = key(SD_MSS);
    stranger.generate();
    for forge in forgeries {
        let mut transcripts = Vec::new();
        for name in ["alice", "nobody", "emptied"] {
            let mut transcript = Vec::new();
            let mut next = Some(site.start_login(Some(name)).await.unwrap());
            while let Some(challenge) = next.take() {
                stranger.base_id = listed(&challenge)[0][..241].to_vec();
                let error = site
                    .submit(&challenge, forge(stranger.get(&challenge.public_key)))
                    .await
                    .unwrap_err();
                transcript.push((error.code(), error.to_string()));
                if let Error::Retry(again) = error {
                    assert_eq!(listed(&again)[0][..241], stranger.base_id);
                    next = Some(*again);
                }
            }
            transcripts.push(transcript);
        }
        assert!(transcripts[0].len() <= 2);
        assert_eq!([&transcripts[1], &transcripts[2]], [&transcripts[0]; 2]);
    }
}

#[tokio::test]
async fn without_a_name_a_decoys_id_gets_the_same_answer_as_a_real_one() {
    let site = Site::new().await;
    site.user("alice", SD_MSS).await;
    let mut stranger = key(SD_MSS);
    stranger.generate();
    for (handle, expected) in [
        (&b"a guess"[..], "unknown_credential"),
        (b"", "wrong_user_handle"),
    ] {
        for name in ["alice", "nobody"] {
            let id = listed(&site.start_login(Some(name)).await.unwrap()).remove(0);
            (stranger.base_id, stranger.handle) = (id[..241].to_vec(), handle.to_vec());
            let nameless = site.start_login(None).await.unwrap();
            assert_eq!(code(site.answer(&nameless, &mut stranger).await), expected);
        }
    }
}
