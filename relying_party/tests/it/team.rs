//! What operators say about accounts: details, disabling, administrators, names and confirmation.

use pqsk_rp::store::MemoryStore;
use pqsk_rp::{
    AccountChange, Actor, Algorithm, Config, Registered, Registrant, RegistrationRequest,
    RelyingParty, Token,
};
use serde_json::{Value, json};

use crate::faulty::Fault;
use crate::key::SD_MSS;
use crate::site::{HOUR, Site, USER_VERIFIED, code, key};

fn change(members: Value) -> AccountChange {
    serde_json::from_value(members).unwrap()
}

async fn set(site: &Site, user: &Registered, members: Value) -> &'static str {
    code(
        site.accounts()
            .update(&user.user_id, &change(members))
            .await,
    )
}

async fn is_post_quantum(site: &Site, token: &Token) -> bool {
    let session = site.session(token.as_str()).await.unwrap();
    session.is_post_quantum()
}

#[tokio::test]
async fn details_are_tidied_reach_open_sessions_and_name_their_actor() {
    let site = Site::new().await;
    let (_, alice) = site.user("alice", SD_MSS).await;
    let details = json!({"email": " Alice@Example.COM\n", "display_name": "Alice  A", "groups": [" dev", "", "DEV", "on call"]});
    let operator = site.accounts().by(Actor::named("tool"));
    operator
        .update(&alice.user_id, &change(details))
        .await
        .unwrap();
    let events = operator.events(Some("alice"), None, 1).await.unwrap();
    assert_eq!(events[0].actor.as_deref(), Some("tool"));

    let mut request = RegistrationRequest::default();
    request.display_name = Some("The boss".into());
    let own = Registrant::signed_in(alice.session.as_str(), None).request(&request);
    site.register(own, &mut key(SD_MSS)).await.unwrap();
    for bad in [
        json!({"email": "Alice <a@example.com>"}),
        json!({"email": "a@b.example,c@d.example"}),
        json!({"email": "alice"}),
        json!({"email": "a..b@example.com"}),
        json!({"email": "[a@example.com]"}),
        json!({"email": "b@example.com", "groups": ["dev,admins"]}),
        json!({"groups": Vec::from_iter((0..300).map(|n| format!("group{n}")))}),
    ] {
        assert_eq!(set(&site, &alice, bad).await, "malformed");
    }
    let session = site.session(alice.session.as_str()).await.unwrap();
    assert_eq!(session.email.as_deref(), Some("Alice@example.com"));
    assert_eq!(session.display_name.as_deref(), Some("Alice A"));
    assert_eq!(session.groups, ["dev", "on call"]);
    assert!(session.in_group("Dev") && !session.in_group("de"));

    set(&site, &alice, json!({"email": null, "groups": []})).await;
    let session = site.session(alice.session.as_str()).await.unwrap();
    assert_eq!((session.email, session.groups.len()), (None, 0));
    assert!(serde_json::from_value::<AccountChange>(json!({"disable": true})).is_err());
}

#[tokio::test]
async fn disabling_ends_sessions_and_links_and_enabling_revives_none() {
    let site = Site::new().await;
    let (mut first, alice) = site.user("alice", SD_MSS).await;
    let link = site.link("alice").await;
    let link = Registrant::enrolment(link.as_str());
    let begun = site.start_registration(link).await.unwrap();

    assert_eq!(site.standing(&alice.session).await, "ok");
    set(&site, &alice, json!({"disabled": true})).await;
    assert_eq!(site.standing(&alice.session).await, "not_signed_in");
    assert_eq!(
        code(site.login("alice", &mut first).await),
        "account_disabled"
    );
    let another = site.accounts().create_enrolment("alice", HOUR).await;
    assert_eq!(code(another), "account_disabled");

    set(&site, &alice, json!({"disabled": false})).await;
    assert_eq!(site.standing(&alice.session).await, "not_signed_in");
    let answer = key(SD_MSS).create(&begun.public_key);
    assert_eq!(
        code(site.submit_registration(&begun, answer).await),
        "invalid_enrolment"
    );
    // The refused signature moved the record on.
    assert_eq!(site.login("alice", &mut first).await.unwrap().skipped, 0);
}

#[tokio::test]
async fn of_two_administrators_who_go_at_once_one_stays() {
    for way in ["demote", "disable", "delete", "revoke"] {
        let site = Site::on(Fault::Interleaves.on(MemoryStore::new()), |_| {}).await;
        let (ann, bob) = (
            site.user("ann", SD_MSS).await.1,
            site.user("bob", SD_MSS).await.1,
        );
        set(&site, &ann, json!({"admin": true})).await;
        set(&site, &bob, json!({"admin": true})).await;
        // An administrator without a key is no successor.
        let invited = change(json!({"username": "cy", "admin": true}));
        site.accounts().create_with(&invited).await.unwrap();
        let accounts = site
            .accounts()
            .by(&site.session(ann.session.as_str()).await.unwrap());
        let go = async |user: &Registered| match way {
            "demote" => set(&site, user, json!({"admin": false})).await,
            "disable" => set(&site, user, json!({"disabled": true})).await,
            "delete" => code(accounts.delete(&user.username).await),
            _ => code(accounts.revoke(&user.credential_id).await),
        };
        let mut outcomes: [_; 2] = tokio::join!(go(&ann), go(&bob)).into();
        outcomes.sort_unstable();
        assert_eq!(outcomes, ["last_administrator", "ok"], "{way}");
    }
}

#[tokio::test]
async fn keys_that_descend_from_a_classical_session_count_as_classical_until_each_is_confirmed() {
    let site = Site::new().await;
    let (_, alice) = site.user("alice", Algorithm::Es256).await;
    let (mut child, mut grandchild) = (key(SD_MSS), key(Algorithm::MlDsa44));
    let added = site.add(&alice, &mut child).await.unwrap();
    let by_child = site.login("alice", &mut child).await.unwrap().session;
    let own = Registrant::signed_in(by_child.as_str(), None);
    site.register(own, &mut grandchild).await.unwrap();
    assert!(!is_post_quantum(&site, &by_child).await);

    site.accounts().confirm(&added.credential_id).await.unwrap();
    assert!(is_post_quantum(&site, &by_child).await);
    let by_grandchild = site.login("alice", &mut grandchild).await.unwrap();
    assert!(!is_post_quantum(&site, &by_grandchild.session).await);
    assert_eq!(
        code(site.accounts().confirm(&alice.credential_id).await),
        "malformed"
    );

    let linked = site.enrol(site.accounts(), "alice", &mut key(SD_MSS)).await;
    assert!(is_post_quantum(&site, &linked.session).await);
    let spare = site.add(&linked, &mut key(SD_MSS)).await.unwrap();
    assert!(is_post_quantum(&site, &spare.session).await);
}

#[tokio::test]
async fn a_classical_session_grants_nothing_post_quantum() {
    let site = Site::new().await;
    let (_, ann) = site.user("ann", Algorithm::Es256).await;
    let weak = site
        .accounts()
        .by(&site.session(ann.session.as_str()).await.unwrap());
    let linked = site.enrol(&weak, "ann", &mut key(SD_MSS)).await;
    assert!(!is_post_quantum(&site, &linked.session).await);
    assert_eq!(
        code(weak.confirm(&linked.credential_id).await),
        "post_quantum_required"
    );
    let (_, twin) = site.user("twin", SD_MSS).await;
    let promoted = weak
        .update(&twin.user_id, &change(json!({"admin": true})))
        .await;
    assert_eq!(code(promoted), "post_quantum_required");
}

#[tokio::test]
async fn only_a_trial_lets_strangers_and_keys_without_a_pin_in() {
    let open = |origins: &[&str], guards| {
        let mut config = Config::new(origins).unwrap();
        if guards {
            config.guard_applications();
        }
        (
            config.policy.open_registration,
            !config.policy.verify_new_keys,
        )
    };
    assert_eq!(
        open(&["http://localhost:1", "https://a.localhost"], false),
        (true, true)
    );
    assert_eq!(open(&["http://localhost:1"], true), (false, false));
    assert_eq!(
        open(&["http://localhost:1", "https://localhost.example"], false),
        (false, false)
    );

    let store = MemoryStore::new();
    let (mut old, _) = Site::on(store.clone(), |_| {})
        .await
        .user("alice", SD_MSS)
        .await;
    let site = Site::by_default(store).await;
    assert_eq!(
        site.may_begin(Registrant::named("admin")).await,
        "registration_closed"
    );
    let session = site.login("alice", &mut old).await.unwrap().session;
    let (own, mut new) = (Registrant::signed_in(session.as_str(), None), key(SD_MSS));
    assert_eq!(
        code(site.register(own, &mut new).await),
        "user_not_verified"
    );
    new.flags |= USER_VERIFIED;
    assert_eq!(code(site.register(own, &mut new).await), "ok");
}

#[cfg(feature = "axum")]
#[tokio::test]
async fn guarding_an_application_ends_a_trial() {
    let config = Config::new(["http://localhost:1"]).unwrap();
    let api = pqsk_rp::http::Api::new(RelyingParty::new(config, MemoryStore::new()).await.unwrap());
    let api = api.guard(["http://localhost:2"], None).unwrap();
    let begun = api
        .relying_party()
        .start_registration(Registrant::named("admin"));
    assert_eq!(code(begun.await), "registration_closed");
}

#[tokio::test]
async fn a_name_that_was_given_up_is_given_out_again_only_on_request() {
    let site = Site::new().await;
    let (alice, bob) = (
        site.user("alice", SD_MSS).await.1,
        site.user("bob", SD_MSS).await.1,
    );
    site.accounts().delete_by_id(&alice.user_id).await.unwrap();
    set(&site, &bob, json!({"username": "rob"})).await;
    for name in ["Alice", "BOB"] {
        assert_eq!(code(site.accounts().create(name).await), "name_retired");
        assert_eq!(
            site.may_begin(Registrant::named(name)).await,
            "name_retired"
        );
    }
    assert_eq!(
        set(&site, &bob, json!({"username": "alice"})).await,
        "name_retired"
    );
    assert_eq!(set(&site, &bob, json!({"username": "bob"})).await, "ok");
    assert_eq!(
        set(
            &site,
            &bob,
            json!({"username": "alice", "reuse_name": true})
        )
        .await,
        "ok"
    );
}

#[tokio::test]
async fn two_hundred_sign_ins_to_one_account_all_succeed() {
    let site = Site::on(Fault::Interleaves.on(MemoryStore::new()), |_| {}).await;
    let (mut key, _) = site.user("alice", Algorithm::EdDsa).await;
    let mut answers = Vec::new();
    for _ in 0..200 {
        let challenge = site.start_login(Some("alice")).await.unwrap();
        answers.push((key.get(&challenge.public_key), challenge));
    }
    let pending = answers
        .iter()
        .map(|(answer, challenge)| site.submit(challenge, answer.clone()));
    let outcomes = futures_util::future::join_all(pending).await;
    assert_eq!(Vec::from_iter(outcomes.into_iter().map(code)), ["ok"; 200]);
}

#[tokio::test]
async fn renames_hide_an_account_from_no_session_sign_in_link_or_revocation() {
    let site = Site::on(Fault::Interleaves.on(MemoryStore::new()), |_| {}).await;
    let (mut first, alice) = site.user("alice", SD_MSS).await;
    let begun = site.start_login(Some("alice")).await.unwrap();
    set(&site, &alice, json!({"username": "a"})).await;
    site.heir("alice", &mut key(SD_MSS)).await;
    assert_eq!(site.answer(&begun, &mut first).await.unwrap().username, "a");

    let link = site.link("a").await;
    let renames = async {
        for round in 0..200 {
            let name = ["b", "a rather long name", "a"][round % 3];
            assert_eq!(set(&site, &alice, json!({"username": name})).await, "ok");
        }
    };
    let reads = async {
        for _ in 0..40 {
            assert_eq!(site.standing(&alice.session).await, "ok");
            assert_eq!(
                site.may_begin(Registrant::enrolment(link.as_str())).await,
                "ok"
            );
        }
        assert_eq!(
            code(site.accounts().revoke(&alice.credential_id).await),
            "ok"
        );
    };
    tokio::join!(renames, reads);
}
