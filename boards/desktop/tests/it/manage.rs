//! The client's calls for the PIN, settings, credentials and reset.

use pqsk_client::{Error, Status};

use crate::rig::{Account, PIN, Rig, suite};

#[test]
fn a_pin_is_measured_and_compared_in_nfc() {
    let rig = Rig::new();
    let mut client = rig.client();
    assert!(matches!(
        client.unlock(PIN),
        Err(Error::Refused(Status(0x35)))
    ));
    for bad in [
        "e\u{301}e\u{301}e\u{301}",
        &"\u{e9}".repeat(32),
        "12\u{0}34",
    ] {
        assert!(matches!(
            client.set_pin(bad),
            Err(Error::PinLength { min: 4 })
        ));
    }
    client.set_pin("cafe\u{301}").unwrap();
    assert!(matches!(client.set_pin(PIN), Err(Error::PinAlreadySet)));
    assert!(matches!(
        client.unlock("cafe"),
        Err(Error::WrongPin { retries: 7 })
    ));
    client.change_pin("caf\u{e9}", PIN).unwrap();
    client.unlock(PIN).unwrap();
    assert_eq!(client.info().unwrap().pin.retries, Some(8));
}

#[test]
fn no_verdict_on_a_pin_leaves_before_the_try_is_counted() {
    let mut rig = Rig::with_pin();
    for pin in [PIN, "4321"] {
        rig.control("cut 0");
        assert!(matches!(rig.client().unlock(pin), Err(Error::Unplugged(_))));
        let error = rig.key.take().unwrap().wait().unwrap_err();
        assert!(matches!(error, pqsk_desktop::Error::Io { .. }), "{error}");
        rig.replug();
    }
}

#[test]
fn settings_take_effect() {
    let rig = Rig::with_pin();
    let mut client = rig.client();
    assert!(matches!(
        client.set_always_uv(None, true),
        Err(Error::Refused(Status(0x36)))
    ));
    let token = client.unlock(PIN).unwrap();
    for on in [true, true, false] {
        client.set_always_uv(Some(&token), on).unwrap();
        assert_eq!(client.info().unwrap().always_uv, on);
    }
    client
        .set_min_pin_length(Some(&token), 6, &["example.com".into()])
        .unwrap();
    let lowered = client.set_min_pin_length(Some(&token), 5, &[]);
    assert!(matches!(lowered, Err(Error::MinPinLength { current: 6 })));
    assert!(matches!(client.unlock(PIN), Err(Error::PinMustChange)));

    client.change_pin(PIN, "123456").unwrap();
    let token = client.unlock("123456").unwrap();
    client.force_pin_change(&token).unwrap();
    assert!(client.info().unwrap().pin.must_change);
}

#[test]
fn deleting_a_pinned_credential_frees_its_space() {
    let rig = Rig::with_pin();
    let mut client = rig.client();
    // More than one page of the list.
    (0..5).for_each(|_| drop(Account::register(&rig, suite("sdmss-128"))));
    let free = client.info().unwrap().storage.unwrap().free_bytes;
    let pure = Account::register(&rig, suite("sdmss-128-pure"));
    assert!(client.info().unwrap().storage.unwrap().free_bytes < free);

    let token = client.unlock(PIN).unwrap();
    let (pinned, evictable): (Vec<_>, Vec<_>) = client
        .credentials(&token)
        .unwrap()
        .into_iter()
        .partition(|credential| credential.pinned);
    assert_eq!((pinned.len(), evictable.len()), (1, 5));
    assert_eq!(
        (&*pinned[0].site, &*pinned[0].algorithm),
        ("example.com", "sdmss-128-pure")
    );
    assert!(matches!(
        client.delete_credential(&token, &evictable[0]),
        Err(Error::NotPinned)
    ));

    client.delete_credential(&token, &pinned[0]).unwrap();
    assert_eq!(client.info().unwrap().storage.unwrap().free_bytes, free);
    assert_eq!(pure.ask(&rig, true).unwrap().signature, [0xFD]);
}

#[test]
fn a_reset_needs_a_replug_and_a_touch() {
    let mut rig = Rig::with_pin();
    let account = Account::register(&rig, suite("sdmss-128"));
    assert!(matches!(rig.client().reset(), Err(Error::ResetTooLate)));
    rig.replug();
    rig.control("next deny");
    assert!(matches!(
        rig.client().reset(),
        Err(Error::Refused(Status(0x27)))
    ));
    assert!(rig.client().info().unwrap().pin.set);

    rig.replug();
    rig.client().reset().unwrap();
    assert!(!rig.client().info().unwrap().pin.set);
    assert!(matches!(
        account.ask(&rig, true),
        Err(Error::Refused(Status(0x2E)))
    ));
}
