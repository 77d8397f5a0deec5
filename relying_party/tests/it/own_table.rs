//! The core by itself, as a site with its own table calls it.

use std::time::{Duration, SystemTime};

use pqsk_rp_core::{
    Algorithm, Ceremony, Change, Config, Credential, Error, LoginResponse, LoginState, OnClone,
    RegistrationState, RelyingParty, Result, Tier, User, Verdict,
};
use serde_json::{Value, json};

use crate::key::{Key, SD_MSS};
use crate::site::ORIGIN;

const NOW: SystemTime = SystemTime::UNIX_EPOCH;
pub const ALICE: User = User {
    id: b"user 1",
    name: "alice",
};

fn party(configure: impl FnOnce(&mut Config)) -> RelyingParty {
    let mut config = Config::new([ORIGIN]).unwrap();
    configure(&mut config);
    RelyingParty::new(config).unwrap()
}

/// `value` after a stay in a database.
fn stored<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_value(json!(value)).unwrap()
}

fn register(rp: &RelyingParty, algorithm: Algorithm) -> (Key, Credential) {
    let mut key = Key::from_seed([7; 32], algorithm, ORIGIN);
    let begun = rp
        .begin_registration(ALICE, &[], &Default::default(), NOW, rand::fill)
        .unwrap();
    let response = serde_json::from_value(key.create(&begun.options)).unwrap();
    let registered = rp
        .finish_registration(&stored(&begun.state), &response, NOW)
        .unwrap();
    (key, stored(&registered.credential))
}

fn begin(rp: &RelyingParty, credential: &Credential) -> Ceremony<LoginState> {
    rp.begin_login(
        Some(std::slice::from_ref(credential)),
        &Default::default(),
        NOW,
        rand::fill,
    )
    .unwrap()
}

fn answer(key: &mut Key, begun: &Ceremony<LoginState>) -> LoginResponse {
    serde_json::from_value(key.get(&begun.options)).unwrap()
}

fn verify(
    rp: &RelyingParty,
    state: &LoginState,
    response: &LoginResponse,
    credential: &Credential,
) -> Result<Verdict> {
    rp.finish_login(&stored(state), response, NOW)?
        .verify(credential, rand::fill)
}

fn change(rp: &RelyingParty, key: &mut Key, credential: &Credential) -> Change {
    let begun = begin(rp, credential);
    match verify(rp, &begun.state, &answer(key, &begun), credential).unwrap() {
        Verdict::Valid(change) => *change,
        Verdict::Retry(_) => panic!("the signature did not verify"),
    }
}

fn commit(change: Change, row: &mut Credential) -> Result<Option<Tier>> {
    let swap = |before: &Credential, after: &Credential| {
        let unchanged = row == before;
        if unchanged {
            *row = stored(after);
        }
        Ok(unchanged)
    };
    change.commit(swap).map(|signed_in| signed_in.evidence.tier)
}

#[test]
fn of_racing_copies_of_an_answer_one_wins_even_without_a_counter() {
    for algorithm in [SD_MSS, Algorithm::Es256] {
        let rp = party(|_| {});
        let (mut key, mut row) = register(&rp, algorithm);
        let begun = begin(&rp, &row);
        let response = answer(&mut key, &begun);
        let outcomes = [(); 8]
            .map(|()| verify(&rp, &begun.state, &response, &row))
            .map(|verdict| match verdict {
                Ok(Verdict::Valid(change)) => commit(*change, &mut row).err(),
                other => panic!("{other:?}"),
            });
        assert_eq!(outcomes[0], None);
        assert!(
            outcomes[1..]
                .iter()
                .all(|outcome| *outcome == Some(Error::Conflict))
        );
        assert_eq!(
            verify(&rp, &begun.state, &response, &row).unwrap_err(),
            Error::UnknownCeremony
        );
    }
}

#[test]
fn a_refusal_by_the_policy_comes_after_the_swap() {
    let rp = party(|config| config.policy.on_clone = OnClone::Suspend);
    let (mut key, mut row) = register(&rp, SD_MSS);
    let snapshot = key.flash;
    commit(change(&rp, &mut key, &row), &mut row).unwrap();
    key.flash = snapshot;
    for _ in 0..2 {
        let before = row.public_key.clone();
        assert_eq!(
            commit(change(&rp, &mut key, &row), &mut row),
            Err(Error::Suspended)
        );
        assert!(row.suspended && row.public_key != before);
    }
}

#[test]
fn a_counter_from_an_earlier_release_counts_once_it_has_risen() {
    let rp = party(|_| {});
    let (mut key, row) = register(&rp, Algorithm::Es256);
    let mut old = json!(row);
    old.as_object_mut()
        .unwrap()
        .remove("trustsCounter")
        .unwrap();
    old["counter"] = 9.into();
    let mut row: Credential = serde_json::from_value(old.clone()).unwrap();
    assert_eq!(json!(row), old);
    for (counter, refusal) in [(3, None), (10, None), (4, Some(Error::StaleCounter))] {
        key.counter = counter;
        assert_eq!(commit(change(&rp, &mut key, &row), &mut row).err(), refusal);
    }
}

#[test]
fn a_ceremony_holds_to_its_time_its_credentials_and_its_challenge() {
    let rp = party(|config| config.timeout = Duration::from_secs(60));
    let (mut key, row) = register(&rp, Algorithm::Es256);
    let begun = begin(&rp, &row);
    let response = answer(&mut key, &begun);
    let after = |seconds| {
        rp.finish_login(&begun.state, &response, NOW + Duration::from_secs(seconds))
            .err()
    };
    assert_eq!([after(59), after(60)], [None, Some(Error::UnknownCeremony)]);

    let mut another = row.clone();
    another.id.push(0);
    assert_eq!(
        verify(&rp, &begun.state, &response, &another).unwrap_err(),
        Error::UnknownCredential
    );
    assert_eq!(
        rp.begin_login(Some(&[]), &Default::default(), NOW, rand::fill)
            .unwrap_err(),
        Error::UnknownCredential
    );

    let drawn = begun.state.clone();
    let response = answer(&mut key, &begun.with_challenge(&[1; 16]).unwrap());
    assert_eq!(
        verify(&rp, &drawn, &response, &row).unwrap_err(),
        Error::WrongChallenge
    );
    assert!(
        verify(
            &rp,
            &drawn.clone().with_challenge(&[1; 16]).unwrap(),
            &response,
            &row
        )
        .is_ok()
    );
    assert_eq!(
        drawn.with_challenge(&[1; 15]).unwrap_err().code(),
        "malformed"
    );
}

#[test]
fn a_site_that_stores_cose_keys_can_keep_doing_so() {
    for algorithm in [SD_MSS, Algorithm::EdDsa] {
        let rp = party(|_| {});
        let (mut key, mut row) = register(&rp, algorithm);
        for _ in 0..2 {
            row = Credential::from_cose(&row.id, &row.cose_key()).unwrap();
            commit(change(&rp, &mut key, &row), &mut row).unwrap();
        }
    }
}

#[test]
fn settings_are_read_from_json_and_a_misspelt_one_is_named() {
    let read = |settings: Value| {
        serde_json::from_value::<Config>(settings).map_err(|error| error.to_string())
    };
    let policy = json!({"suites": ["SDMSS-128-pure", -65601], "onClone": "suspend"});
    let config = read(json!({"origins": [" HTTPS://Login.Example.com:443/"], "rpId": "example.com", "timeout": 1500, "policy": policy})).unwrap();
    assert_eq!(
        (&config.origins[0][..], &config.rp_name[..]),
        ("https://login.example.com", "example.com")
    );
    assert_eq!(
        (config.timeout.as_millis(), config.policy.suites.len()),
        (1500, 2)
    );
    for (policy, cause) in [
        (json!({"userVerifcation": "required"}), "userVerifcation"),
        (json!({"suites": ["ES256"]}), "not an sd-MSS suite"),
    ] {
        assert!(
            read(json!({"origins": [ORIGIN], "policy": policy}))
                .unwrap_err()
                .contains(cause)
        );
    }
}

/// The fixture must never be made again: it stands for what sites have stored.
#[test]
fn version_1_of_a_credential_and_of_both_states_still_works() {
    let text = include_str!("../fixtures/core-1.json");
    let fixture: Value = serde_json::from_str(text).unwrap();
    fn read<T: serde::de::DeserializeOwned>(fixture: &Value, name: &str) -> T {
        serde_json::from_value(fixture[name].clone()).unwrap()
    }
    let rp = party(|_| {});
    let mut row: Credential = read(&fixture, "credential");
    let state: RegistrationState = read(&fixture, "registrationState");
    assert_eq!(
        rp.finish_registration(&state, &read(&fixture, "registrationResponse"), NOW)
            .unwrap()
            .credential,
        row
    );
    let Ok(Verdict::Valid(change)) = verify(
        &rp,
        &read(&fixture, "loginState"),
        &read(&fixture, "loginResponse"),
        &row,
    ) else {
        panic!("the stored answer did not verify");
    };
    assert_eq!(commit(*change, &mut row), Ok(Some(Tier::Shallow)));

    let mut newer = fixture["credential"].clone();
    newer["version"] = 2.into();
    assert!(
        serde_json::from_value::<Credential>(newer)
            .unwrap_err()
            .to_string()
            .contains("upgrade")
    );
}
