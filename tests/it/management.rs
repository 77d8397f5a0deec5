use pq_sig::{Marker, Record, Suite};
use pqsk_ctap::Action;
use pqsk_ctap::testing::{Error, Registration, SignIn, TestKey, descriptor, field};
use sha2::{Digest, Sha256};
use sk_cbor::{Value, cbor_map};

use crate::support::*;

/// The public key of the site's only discoverable credential.
fn enumerated_key(key: &mut TestKey) -> Value {
    let token = manager(key);
    let site = cbor_map! { 1 => &Sha256::digest(SITE)[..] };
    field(&key.manage(&token, 4, Some(site)).unwrap(), 8).unwrap()
}

#[test]
fn the_status_lists_every_algorithm_and_get_info_has_room_for_a_hint() {
    let mut key = TestKey::new(1);
    key.config.max_message_len = 2048;
    key.replug().unwrap();
    let info = key.call(0x04, None).unwrap();
    assert_eq!(
        field(&info, 0x0A),
        None,
        "Firefox 140 would fall back to U2F"
    );
    assert_eq!(
        algorithms(&mut key),
        [
            -65601, -65602, -65603, -65604, -65605, -65606, ML_DSA_44, ES256, EDDSA
        ]
    );
    assert_eq!([5, 7, 8].map(|name| int(&info, name)), [2048, 4, 285]);
}

#[test]
fn enumeration_gives_the_current_public_key_or_the_parameters_alone() {
    let mut key = TestKey::new(2);
    let mut credential = key
        .register(&Registration::of(Suite::DEFAULT).discoverable(b"a"))
        .unwrap();
    assert_eq!(enumerated_key(&mut key), credential.cose_key);
    let record = key.sign_in(&mut credential).unwrap().record;
    key.replug().unwrap();
    assert!(Record::from_bytes(&bytes(&enumerated_key(&mut key), -1)).unwrap() == record);
    key.config.restored = true;
    key.replug().unwrap();
    assert_eq!(
        bytes(&enumerated_key(&mut key), -1),
        Suite::DEFAULT.params().to_bytes()
    );

    let mut key = TestKey::new(3);
    let credential = key
        .register(&Registration::offering(&[ML_DSA_44]).discoverable(b"a"))
        .unwrap();
    assert_eq!(enumerated_key(&mut key), credential.cose_key);
}

#[test]
fn renaming_keeps_the_position_and_deleting_frees_all_the_space() {
    let mut key = TestKey::new(4);
    let token = manager(&mut key);
    let room = |key: &mut TestKey| (status(key, 2), int(&key.call(0x04, None).unwrap(), 0x14));
    let empty = room(&mut key);
    let mut request = Registration::of(PURE).discoverable(b"a");
    request.token = Some(key.token(PIN, Some(SITE)).unwrap());
    let mut credential = key.register(&request).unwrap();
    key.sign_in(&mut credential).unwrap();
    assert!(room(&mut key).0 < empty.0 && room(&mut key).1 == empty.1 - 1);
    assert_eq!(
        key.manage(&token, 1, None),
        Err(Error::Status(0x33)),
        "a stale token"
    );

    let token = manager(&mut key);
    let user = cbor_map! { "id" => &b"a"[..], "name" => "bob" };
    key.manage(
        &token,
        7,
        Some(cbor_map! { 2 => descriptor(&credential.id), 3 => user }),
    )
    .unwrap();
    assert_eq!(field(&list(&mut key)[0], 5), Some("bob".into()));
    assert_eq!(key.sign_in(&mut credential).unwrap().leaf, Some(1));

    let token = manager(&mut key);
    key.manage(
        &token,
        6,
        Some(cbor_map! { 2 => descriptor(&credential.id) }),
    )
    .unwrap();
    assert_eq!(key.lose(&credential), Err(NO_CREDENTIALS));
    assert_eq!(room(&mut key), empty);
    let epoch = credential.record.unwrap().position().epoch.0;
    assert!(
        !key.flash.image().windows(16).any(|bytes| bytes == epoch),
        "record and cache are wiped"
    );
}

#[test]
fn overwriting_a_credential_frees_its_position_unless_it_is_cancelled() {
    let mut key = TestKey::new(5);
    let request = Registration::of(PURE).discoverable(b"a");
    let mut old = key.register(&request).unwrap();
    let writes = key.flash.writes();
    cancel_next(&mut key);
    assert_eq!(key.register(&request).err(), Some(CANCELLED));
    assert_eq!(key.flash.writes(), writes);
    key.sign_in(&mut old).unwrap();

    let mut new = key.register(&request).unwrap();
    assert_eq!(
        (key.lose(&old), status(&mut key, 3)),
        (Err(NO_CREDENTIALS), 1)
    );
    key.sign_in(&mut new).unwrap();
    key.register(&Registration::offering(&[ES256]).discoverable(b"a"))
        .unwrap();
    assert_eq!(status(&mut key, 3), 0);
}

#[test]
fn a_reset_destroys_every_credential_and_position() {
    let mut key = TestKey::new(6);
    let free = status(&mut key, 2);
    let requests = [
        Registration::of(Suite::DEFAULT),
        Registration::of(PURE),
        Registration::of(PURE).discoverable(b"a"),
    ];
    let credentials = requests.map(|request| key.register(&request).unwrap());
    key.set_pin(PIN).unwrap();
    assert_eq!(
        key.call(0x07, None),
        Err(NOT_ALLOWED),
        "only just after plugging in"
    );
    key.replug().unwrap();
    key.call(0x07, None).unwrap();
    assert_eq!(key.board().last_prompt, Some((Action::Reset, None)));
    for credential in &credentials {
        assert_eq!(key.lose(credential), Err(NO_CREDENTIALS));
    }
    assert_eq!([2, 3, 4].map(|name| status(&mut key, name)), [free, 0, 0]);
    key.set_pin("5678").unwrap();
}

#[test]
fn the_list_shows_each_credential_s_suite_position_and_pinned_state() {
    let mut key = TestKey::new(7);
    let mut pure = key.register(&Registration::of(PURE)).unwrap();
    key.sign_in(&mut pure).unwrap();
    for user in [b"a", b"b", b"c"] {
        key.register(&Registration::of(Suite::DEFAULT).discoverable(user))
            .unwrap();
    }
    key.register(&Registration::offering(&[EDDSA]).discoverable(b"d"))
        .unwrap();
    let mut long = Registration::of(Suite::DEFAULT);
    long.site = format!("{}.example.com", "é".repeat(100));
    key.register(&long).unwrap();

    let entries = list(&mut key);
    let flag = |entry: &Value, name| field(entry, name).unwrap().extract_bool().unwrap();
    let summary: Vec<_> = entries
        .iter()
        .map(|e| (int(e, 1), flag(e, 2), flag(e, 3)))
        .collect();
    assert_eq!(summary[..3], [(-65601, true, true); 3]);
    assert_eq!(
        summary[3..],
        [
            (EDDSA, true, true),
            (-65602, false, true),
            (-65601, false, false)
        ]
    );
    let expected = cbor_map! {
        1 => -65602, 2 => false, 3 => true, 4 => SITE, 5 => "alice", 7 => bytes(&entries[4], 7),
        8 => &pure.record.unwrap().position().epoch.0[..], 9 => 1, 10 => 0, 11 => false,
    };
    assert_eq!(entries[4], expected);
    assert_eq!(
        field(&entries[5], 4),
        Some(format!("…{}.example.com", "é".repeat(24)).into())
    );
}

#[test]
fn only_pinned_non_discoverable_credentials_are_deleted_and_only_after_the_pin() {
    let mut key = TestKey::new(8);
    let pure = key.register(&Registration::of(PURE)).unwrap();
    key.register(&Registration::of(PURE).discoverable(b"a"))
        .unwrap();
    key.register(&Registration::of(Suite::DEFAULT)).unwrap();
    let ids: Vec<_> = list(&mut key).iter().map(|entry| bytes(entry, 7)).collect();

    assert_eq!(key.vendor(None, 2, &[]), Err(Error::Status(0x36)));
    assert_eq!(key.vendor(None, 3, &ids[1]), Err(Error::Status(0x36)));
    let for_a_site = key.token(PIN, Some(SITE)).unwrap();
    assert_eq!(
        key.vendor(Some(&for_a_site), 3, &ids[1]),
        Err(Error::Status(0x33))
    );

    let token = manager(&mut key);
    assert_eq!(key.vendor(Some(&token), 3, &ids[0]), Err(NOT_ALLOWED));
    assert_eq!(key.vendor(Some(&token), 3, &ids[2]), Err(NOT_ALLOWED));
    assert_eq!(
        key.vendor(Some(&token), 3, &[0; 15]),
        Err(Error::Status(0x02))
    );
    assert_eq!(key.vendor(Some(&token), 9, &[]), Err(Error::Status(0x3E)));
    key.vendor(Some(&token), 3, &ids[1]).unwrap();
    assert_eq!(key.vendor(Some(&token), 3, &ids[1]), Err(NO_CREDENTIALS));
    assert_eq!(marker(key.lose(&pure)), Some(Marker::Retired));
    assert_eq!(
        marker(key.assertion(&SignIn::with(&pure))),
        Some(Marker::Retired)
    );
}
