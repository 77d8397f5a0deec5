//! Attestation by tickets. `pq_sig` tests the schemes themselves.

use pq_sig::Suite;
use pq_sig::ticket::{self, Bundle, Scheme};
use pqsk_ctap::testing::{Credential, Error, Registration, TestFlash, TestKey, field};
use pqsk_ctap::{Action, Answer, Config, relocate};
use sk_cbor::Value;

use crate::support::*;

const INSTALL: u8 = 5;

/// Key 1 of an issuer, which has the tickets 8 to 15.
fn bundle(site: &str, seed: u8) -> Bundle {
    ticket::issue(Scheme::Hash, site, 2, &[seed; 32])
        .unwrap()
        .1
        .remove(1)
}

fn argument(bundle: &Bundle, replace: bool) -> Vec<u8> {
    [&[replace.into()], bundle.as_bytes()].concat()
}

fn install(key: &mut TestKey, bundle: &Bundle, replace: bool) -> Result<i64, Error> {
    Ok(int(
        &key.vendor(None, INSTALL, &argument(bundle, replace))?,
        1,
    ))
}

fn provisioned(seed: u64) -> (TestKey, Bundle) {
    let (mut key, bundle) = (small_key(seed), bundle(SITE, 1));
    assert_eq!(install(&mut key, &bundle, false), Ok(8));
    (key, bundle)
}

fn left(key: &mut TestKey) -> Vec<i64> {
    let sites = field(&key.vendor(None, 1, &[]).unwrap(), 10).unwrap();
    sites
        .extract_array()
        .unwrap()
        .iter()
        .map(|site| int(site, 3))
        .collect()
}

/// The number of the ticket that attests `credential`, if one does.
fn number(bundle: &Bundle, credential: &Credential) -> Option<u32> {
    let statement = field(&credential.response, 3).unwrap();
    let sig = field(&statement, "sig")?.extract_byte_string().unwrap();
    ticket::claimed_issuer(&sig)?;
    assert_eq!(field(&credential.response, 1), Some("packed".into()));
    assert_eq!(
        (int(&statement, "alg"), field(&statement, "x5c")),
        (ES256, None)
    );
    Some(bundle.issuer().verify(&credential.message, &sig).unwrap())
}

fn spend(key: &mut TestKey, bundle: &Bundle) -> Result<Option<u32>, Error> {
    Ok(number(
        bundle,
        &key.register(&Registration::offering(&[EDDSA]))?,
    ))
}

fn spend_all(key: &mut TestKey, bundle: &Bundle) -> Vec<u32> {
    std::iter::from_fn(|| spend(key, bundle).unwrap())
        .take(9)
        .collect()
}

fn secrets_in_flash(key: &TestKey, bundle: &Bundle) -> Vec<u32> {
    let image = key.flash.image();
    let is_there = |secret: &[u8]| image.windows(16).any(|bytes| bytes == secret);
    // A page's header can split a value, but not both halves of a secret.
    let found = bundle
        .tickets()
        .filter(|(_, ticket)| ticket[4..36].chunks(16).any(is_there));
    found.map(|(number, _)| number).collect()
}

#[test]
fn each_kind_of_credential_takes_one_ticket_and_then_the_key_attests_as_before() {
    let (mut key, bundle) = provisioned(1);
    allow_provisioning(&mut key);
    provision(&mut key).unwrap();
    let kinds = [
        Registration::of(Suite::DEFAULT),
        Registration::of(PURE).discoverable(b"a"),
        Registration::enveloped(Suite::DEFAULT),
        Registration::offering(&[ML_DSA_44]),
        Registration::offering(&[ES256]),
        Registration::offering(&[EDDSA]).discoverable(b"b"),
    ];
    for (expected, kind) in (8..16).zip(kinds.iter().cycle()) {
        assert_eq!(
            number(&bundle, &key.register(kind).unwrap()),
            Some(expected)
        );
        assert_eq!(left(&mut key), [i64::from(15 - expected)]);
        assert_eq!(
            secrets_in_flash(&key, &bundle),
            Vec::from_iter(expected + 1..16)
        );
    }
    let credential = key.register(&kinds[0]).unwrap();
    let sig = bytes(&field(&credential.response, 3).unwrap(), "sig");
    assert!(is_es256(&batch_key(), &credential.message, &sig));
}

#[test]
fn other_sites_get_the_same_bytes_as_from_a_key_without_tickets() {
    let transcript = |mut key: TestKey| {
        key = key_from(7, key.flash);
        let mut info = key.call(0x04, None).unwrap().extract_map().unwrap();
        // Like anything stored, tickets leave less room for credentials. No site is told that.
        info.retain(|(name, _)| *name != Value::from(0x14));
        let mut seen = vec![Value::map(info)];
        for algorithm in [Suite::DEFAULT.algorithm().into(), ML_DSA_44, ES256] {
            for site in ["example.org", "www.example.com"] {
                let mut request = Registration::offering(&[algorithm]);
                request.site = site.into();
                seen.push(key.register(&request).unwrap().response);
            }
        }
        (seen, left(&mut key))
    };
    let (with, without): ((Vec<Value>, _), _) =
        (transcript(provisioned(2).0), transcript(small_key(2)));
    assert!(with.0 == without.0);
    assert_eq!((with.1, without.1), (vec![8], vec![]));
}

#[test]
fn a_refused_registration_spends_nothing() {
    let (mut key, bundle) = provisioned(3);
    let mut request = Registration::of(Suite::DEFAULT);
    cancel_next(&mut key);
    assert_eq!(key.register(&request).err(), Some(CANCELLED));
    request.exclude = vec![key.register(&request).unwrap().id];
    assert_eq!(key.register(&request).err(), Some(CREDENTIAL_EXCLUDED));
    key.board().answer = Some(Answer::Denied);
    assert_eq!(spend(&mut key, &bundle), Err(Error::Status(0x27)));
    assert_eq!(left(&mut key), [7]);
}

#[test]
fn installing_needs_a_good_file_a_touch_and_any_pin() {
    let (mut key, bundle) = (small_key(4), bundle(SITE, 1));
    let (good, before) = (argument(&bundle, false), key.flash.image());
    let changed = |at: usize, byte: u8| [&good[..at], &[good[at] ^ byte], &good[at + 1..]].concat();
    for (bad, error) in [
        (Vec::new(), INVALID_PARAMETER),
        (changed(0, 2), INVALID_PARAMETER),
        (changed(1, 2), Error::Status(0x26)),
        (changed(good.len() - 1, 1), INVALID_PARAMETER),
        (good[..good.len() - 1].to_vec(), INVALID_PARAMETER),
    ] {
        assert_eq!(key.vendor(None, INSTALL, &bad), Err(error));
        assert_eq!(key.board().last_prompt, None);
    }
    key.board().answer = Some(Answer::Denied);
    assert_eq!(install(&mut key, &bundle, false), Err(Error::Status(0x27)));
    assert_eq!(
        key.board().last_prompt,
        Some((Action::InstallTickets, None))
    );
    assert!(key.flash.image() == before);

    key.board().answer = Some(Answer::Approved);
    let token = manager(&mut key);
    assert_eq!(install(&mut key, &bundle, false), Err(Error::Status(0x36)));
    assert_eq!(
        int(&key.vendor(Some(&token), INSTALL, &good).unwrap(), 1),
        8
    );
}

#[test]
fn the_largest_file_fits_a_board_with_the_pin_and_the_channel() {
    let mut config = Config::default();
    // The channel adds its command, its step and its record's overhead.
    config.max_message_len = 2048 - 2 - pq_sig::channel::Channel::OVERHEAD;
    let mut key = TestKey::open(5, TestFlash::new(8), config).unwrap();
    let bundle = ticket::issue(Scheme::Hash, SITE, 512, &[1; 32])
        .unwrap()
        .1
        .remove(511);
    let token = manager(&mut key);
    key.vendor(Some(&token), INSTALL, &argument(&bundle, false))
        .unwrap();
    assert_eq!(spend(&mut key, &bundle), Ok(Some(4088)));
}

#[test]
fn a_file_that_comes_again_brings_back_no_spent_ticket() {
    let (mut key, first) = provisioned(6);
    let sibling = ticket::issue(Scheme::Hash, SITE, 2, &[1; 32])
        .unwrap()
        .1
        .remove(0);
    assert_eq!(spend(&mut key, &first), Ok(Some(8)));
    assert_eq!(install(&mut key, &first, false), Ok(7));
    for other in [&sibling, &bundle(SITE, 2)] {
        assert_eq!(install(&mut key, other, false), Err(NOT_ALLOWED));
        assert_eq!(install(&mut key, other, true), Ok(8));
        assert_eq!(secrets_in_flash(&key, &first), []);
    }
    assert_eq!(install(&mut key, &first, true), Ok(7));
    assert_eq!(spend_all(&mut key, &first), Vec::from_iter(9..16));
    assert_eq!(install(&mut key, &first, true), Err(NO_CREDENTIALS));

    // The key remembers 23 files besides those that it holds.
    for seed in 10..33 {
        assert_eq!(install(&mut key, &bundle(SITE, seed), seed > 10), Ok(8));
        assert_eq!(install(&mut key, &first, true), Err(NO_CREDENTIALS));
    }
}

#[test]
fn a_key_serves_eight_sites_and_a_used_up_one_makes_room() {
    let (mut key, first) = provisioned(7);
    for site in 1..8 {
        assert_eq!(
            install(&mut key, &bundle(&format!("{site}.example"), 1), false),
            Ok(8)
        );
    }
    let ninth = bundle("9.example", 1);
    assert_eq!(install(&mut key, &ninth, true), Err(KEY_STORE_FULL));
    assert_eq!(spend_all(&mut key, &first).len(), 8);
    assert_eq!(install(&mut key, &ninth, false), Ok(8));
    assert_eq!(left(&mut key), [8; 8]);
}

#[test]
fn a_reset_keeps_tickets_and_a_restored_store_has_none() {
    let (mut key, bundle) = provisioned(8);
    key.replug().unwrap();
    key.call(0x07, None).unwrap();
    let copy = key.flash.image();
    assert_eq!(spend(&mut key, &bundle), Ok(Some(8)));

    key.flash = TestFlash::from_image(&copy);
    key.config.restored = true;
    key.replug().unwrap();
    assert_eq!(secrets_in_flash(&key, &bundle), []);
    assert_eq!(spend(&mut key, &bundle), Ok(None));
    assert_eq!(install(&mut key, &bundle, true), Err(NO_CREDENTIALS));
}

#[test]
fn a_moved_store_gives_up_the_tickets_of_a_copy_that_is_written_back() {
    let (key, bundle) = provisioned(8);
    let (saved, new) = (key.flash.image(), TestFlash::new(10));
    assert!(relocate(key.flash, new.clone()).is_ok());
    let mut undisturbed = key_from(9, TestFlash::from_image(&new.image()));
    assert_eq!(spend(&mut undisturbed, &bundle), Ok(Some(8)));

    let mut earlier = key_from(10, TestFlash::from_image(&saved));
    assert_eq!(spend(&mut earlier, &bundle), Ok(Some(8)));
    assert!(relocate(earlier.flash, new.clone()).is_ok());
    assert_eq!(spend(&mut key_from(11, new), &bundle), Ok(None));
}

#[test]
fn tickets_shut_out_a_release_that_would_keep_them_in_a_copy() {
    let version = |key: TestKey| {
        let store = wasefire_store::Store::new(key.flash).ok().unwrap();
        store.find(19).unwrap().unwrap()[0]
    };
    assert_eq!((version(small_key(9)), version(provisioned(9).0)), (1, 2));
}

#[test]
fn a_damaged_ticket_is_passed_over() {
    let (key, bundle) = provisioned(9);
    let (mut image, ticket) = (key.flash.image(), bundle.tickets().next().unwrap().1);
    let at = image
        .windows(36)
        .position(|bytes| bytes == &ticket[..36])
        .unwrap();
    image[at + 10] ^= 1;
    let mut key = key_from(9, TestFlash::from_image(&image));
    assert_eq!(spend_all(&mut key, &bundle), Vec::from_iter(9..16));
}

/// Tears each flash operation of `command` in four ways, and then one of the recovery. `check` gets
/// the key, plugged in again, and what the command returned. Returns the number of operations.
fn cut_everywhere<T>(
    start: &TestKey,
    command: impl Fn(&mut TestKey) -> Result<T, Error>,
    check: impl Fn(&mut TestKey, Option<T>),
) -> u64 {
    for seed in 0.. {
        let mut key = key_from(seed, TestFlash::from_image(&start.flash.image()));
        key.flash.cut_power_after(seed as usize / 4, seed);
        let outcome = command(&mut key);
        let was_cut = key.flash.restore_power();
        assert_eq!(outcome.is_err(), was_cut);
        let is_status = |packet: &[u8; 64]| packet[5..7] == [0, 1];
        assert!(key.board().outgoing.iter().all(is_status));
        key.flash.cut_power_after(seed as usize % 3, seed + 1);
        assert_ne!(key.replug().is_ok(), key.flash.restore_power());
        key.replug().unwrap();
        check(&mut key, outcome.ok());
        if !was_cut {
            return seed / 4;
        }
    }
    unreachable!()
}

#[test]
fn a_power_cut_in_a_registration_never_releases_a_ticket_twice() {
    let (mut key, bundle) = provisioned(10);
    (0..6).for_each(|_| assert!(spend(&mut key, &bundle).is_ok()));
    let request = Registration::of(Suite::DEFAULT).discoverable(b"a");
    let operations = cut_everywhere(
        &key,
        |key| Ok(number(&bundle, &key.register(&request)?).unwrap()),
        |key, released| {
            let held = secrets_in_flash(key, &bundle);
            assert_eq!(install(key, &bundle, true), Ok(held.len() as i64));
            assert_eq!(spend_all(key, &bundle), held);
            assert!(matches!(
                (released, &held[..]),
                (None, [14, 15]) | (None | Some(14), [15])
            ));
        },
    );
    assert!(operations > 5, "{operations}");
}

#[test]
fn a_power_cut_in_a_replacement_leaves_one_file_whole_and_forgets_nothing() {
    let ((mut key, old), new) = (provisioned(11), bundle(SITE, 2));
    (0..7).for_each(|_| assert!(spend(&mut key, &old).is_ok()));
    let operations = cut_everywhere(
        &key,
        |key| install(key, &new, true),
        |key, installed| {
            assert!(matches!(
                (installed, &left(key)[..]),
                (None, [1]) | (_, [8])
            ));
            assert_eq!(install(key, &old, true), Ok(1));
            assert_eq!(spend_all(key, &old), [15]);
            assert_eq!(install(key, &new, false), Ok(8));
        },
    );
    assert!(operations > 20, "{operations}");
}

/// The store had key 0 of `bundle(SITE, 1)`'s issuer and spent two tickets, then got key 1 and spent one.
#[test]
fn tickets_of_version_1_open() {
    let mut image = include_bytes!("fixtures/tickets-v1.flash").to_vec();
    image.resize(8 * 4096, 0xff);
    let (mut key, files) = (
        key_from(12, TestFlash::from_image(&image)),
        include_bytes!("fixtures/tickets-v1.bundles"),
    );
    let [earlier, held] =
        [0, 1].map(|i| Bundle::from_bytes(files.chunks(files.len() / 2).nth(i).unwrap()).unwrap());
    assert_eq!(spend_all(&mut key, &held), Vec::from_iter(9..16));
    assert_eq!(install(&mut key, &earlier, false), Ok(6));
    assert_eq!(spend_all(&mut key, &earlier), Vec::from_iter(2..8));
}

#[test]
fn among_snapshots_no_ticket_is_spent_or_installed() {
    let (mut key, bundle) = provisioned(40);
    key.config.snapshots = pqsk_ctap::Snapshots::Disk;
    key.replug().unwrap();
    assert_eq!(spend(&mut key, &bundle), Ok(None));
    assert_eq!(install(&mut key, &bundle, true), Err(NOT_ALLOWED));
    assert_eq!(left(&mut key), [8]);
}
