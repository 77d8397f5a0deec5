//! Touches, keepalives, cancellation, and requests that make no sense.

use pq_sig::Suite;
use pqsk_ctap::testing::{Error, Registration, TestKey};
use pqsk_ctap::{Action, Answer, Fault};
use sk_cbor::{cbor_array, cbor_map};

use crate::support::*;

const PING: u8 = 0x01;
const INIT: u8 = 0x06;
const CBOR: u8 = 0x10;
const CANCEL: u8 = 0x11;

#[test]
fn nothing_is_spent_without_a_touch() {
    let mut key = TestKey::new(1);
    let mut credential = key.register(&Registration::of(PURE)).unwrap();
    assert_eq!(
        key.board().last_prompt,
        Some((Action::Register, Some(SITE.into())))
    );
    let writes = key.flash.writes();

    key.board().answer = Some(Answer::Denied);
    assert_eq!(key.lose(&credential), Err(Error::Status(0x27)));
    key.board().answer = None;
    assert_eq!(key.lose(&credential), Err(Error::Status(0x2F)));
    assert_eq!(key.keepalives, 300, "one every 100 ms for 30 s");
    key.queue(key.channel, CANCEL, &[]);
    assert_eq!(key.lose(&credential), Err(CANCELLED));
    assert!(!key.board().is_asking);

    key.board().answer = Some(Answer::Approved);
    assert_eq!(key.flash.writes(), writes);
    assert_eq!(key.sign_in(&mut credential).unwrap().leaf, Some(0));
}

#[test]
fn long_work_sends_keepalives_and_a_cancelled_sign_in_spends_nothing() {
    let mut key = TestKey::new(2);
    let (credential, leaves) =
        counting_leaves(&mut key, |key| key.register(&Registration::of(PURE)));
    assert_eq!(leaves, 8 + 128);
    let mut credential = credential.unwrap();
    cancel_next(&mut key);
    assert_eq!(key.lose(&credential), Err(CANCELLED));
    assert_eq!(key.sign_in(&mut credential).unwrap().leaf, Some(0));
}

#[test]
fn other_clients_are_told_to_wait_and_cannot_cancel() {
    let mut key = TestKey::new(3);
    let other = key.new_channel().unwrap();
    key.board().tick_ms = 100;
    key.queue(other, CANCEL, &[]);
    key.queue(other, PING, &[0; 100]);
    key.register(&Registration::of(Suite::DEFAULT)).unwrap();
    assert_eq!(key.response(other), Err(Error::Hid(0x06)));
    assert!(
        key.board().outgoing.is_empty(),
        "one refusal for a message of two packets"
    );
}

#[test]
fn an_init_on_the_same_channel_is_answered_in_place_of_the_request() {
    let mut key = TestKey::new(4);
    key.board().answer = None;
    key.queue(key.channel, INIT, b"a nonce!");
    let response = key.exchange(CBOR, &[0x0B]).unwrap();
    assert_eq!(response[..12], [&b"a nonce!"[..], &key.channel].concat());
    assert!(key.board().outgoing.is_empty());
}

#[test]
fn no_signature_leaves_unless_the_board_commits() {
    let mut key = TestKey::new(5);
    let credential = key.register(&Registration::of(PURE)).unwrap();
    key.board().fail_commits = true;
    assert_eq!(key.lose(&credential), Err(Error::Stopped(Fault::Flash)));
    assert_eq!(key.response(key.channel), Ok(vec![0xF3]));
    key.board().fail_commits = false;
    assert_eq!(
        key.call(0x04, None),
        Err(Error::Stopped(Fault::Flash)),
        "it stays stopped"
    );
}

#[test]
fn malformed_requests_get_their_own_errors() {
    let mut key = TestKey::new(6);
    key.config.max_message_len = 2048;
    key.replug().unwrap();
    assert_eq!(key.exchange(PING, &[7; 2048]), Ok(vec![7; 2048]));
    assert_eq!(key.exchange(PING, &[7; 2049]), Err(Error::Hid(0x03)));
    assert_eq!(key.exchange(0x20, &[]), Err(Error::Hid(0x01)));
    key.queue([9; 4], PING, &[]);
    assert_eq!(key.response([9; 4]), Err(Error::Hid(0x0B)));

    let many_items = [&[0x01, 0x99, 0x01, 0x01][..], &[0; 257]].concat();
    let nested = [&[0x01][..], &[0x81; 100], &[0]].concat();
    let cases: [(&[u8], u8); 8] = [
        (&[], 0x03),
        (&[0x77], 0x01),
        (&[0x01], 0x12),
        (&[0x01, 0x80], 0x11),
        (&[0x02, 0xa0], 0x14),
        (&[0x50, 0xa0], 0x14),
        (&nested, 0x12),
        (&many_items, 0x15),
    ];
    for (request, status) in cases {
        assert_eq!(
            key.exchange(CBOR, request),
            Ok(vec![status]),
            "{request:02x?}"
        );
    }
}

#[test]
fn no_change_to_a_byte_of_a_request_stops_the_key() {
    let mut key = TestKey::new(7);
    let credential = key
        .register(&Registration::of(Suite::DEFAULT).discoverable(b"a"))
        .unwrap();
    let id = key.hinted(&credential).allow.unwrap().remove(0);
    let list = cbor_array![pqsk_ctap::testing::descriptor(&id)];
    let algorithms = cbor_array![cbor_map! { "alg" => -65601, "type" => "public-key" }];
    let requests = [
        (
            0x01,
            cbor_map! { 1 => vec![0u8; 32], 2 => cbor_map! { "id" => "a" }, 3 => cbor_map! { "id" => vec![1u8] }, 4 => algorithms },
        ),
        (0x02, cbor_map! { 1 => SITE, 2 => vec![0u8; 32], 3 => list }),
        (0x50, cbor_map! { 1 => 1, 2 => vec![0u8; 2] }),
    ];
    for (command, parameters) in requests {
        let mut request = vec![command];
        sk_cbor::write(parameters, &mut request).unwrap();
        assert_eq!(key.exchange(CBOR, &request).unwrap()[0], 0);
        for i in 0..request.len() {
            let mut changed = request.clone();
            changed[i] ^= 1 << (i % 8);
            for request in [&changed[..], &request[..i]] {
                let status = key.exchange(CBOR, request).unwrap()[0];
                assert!(status < 0xF0, "{status:#x} for {request:02x?}");
            }
        }
    }
}
