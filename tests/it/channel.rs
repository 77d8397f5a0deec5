//! The channel's vendor command. `pq_sig` tests the handshake itself.

use std::collections::{BTreeMap, BTreeSet};

use pq_sig::Suite;
use pq_sig::channel::{self, Channel, Seen, Step, Trust};
use pqsk_ctap::testing::{Error, Registration, TestFlash, TestKey};
use pqsk_ctap::{Action, Answer, Snapshots};

const CBOR: u8 = 0x10;
const CANCEL: u8 = 0x11;
const GET_INFO: &[u8] = &[0x04];
const RESET: &[u8] = &[0x07];

#[derive(Debug, PartialEq)]
enum Failure {
    Key(Error),
    Host(channel::Error),
}

impl From<channel::Error> for Failure {
    fn from(error: channel::Error) -> Self {
        Self::Host(error)
    }
}

fn status(status: u8) -> Option<Failure> {
    Some(Failure::Key(Error::Status(status)))
}

fn send(key: &mut TestKey, step: Step, message: &[u8]) -> Result<Vec<u8>, Failure> {
    let request = [&[0x51, step as u8], message].concat();
    match &key.exchange(CBOR, &request).map_err(Failure::Key)?[..] {
        [0, answer @ ..] => Ok(answer.to_vec()),
        refusal => Err(Failure::Key(Error::Status(refusal[0]))),
    }
}

fn connect(key: &mut TestKey, trust: Trust, seen: &[Seen]) -> Result<(Channel, Seen), Failure> {
    channel::connect(trust, seen, &[1; 32], |step, message| {
        send(key, step, message)
    })
}

fn pair(key: &mut TestKey) -> (Channel, Seen) {
    connect(key, Trust::FirstUse, &[]).unwrap()
}

/// Also fails if the key repeats a one-time key that `seen` has passed.
fn verify(key: &mut TestKey, seen: Seen) -> Result<(Channel, Seen), Failure> {
    connect(key, Trust::Pinned(&[seen.fingerprint()]), &[seen])
}

fn call(key: &mut TestKey, channel: &mut Channel, command: &[u8]) -> Result<Vec<u8>, Failure> {
    let answer = send(key, Step::Record, &channel.seal(command.to_vec())?)?;
    Ok(channel.open(answer)?)
}

#[test]
fn a_command_inside_is_answered_as_outside() {
    let mut key = TestKey::new(1);
    let (mut channel, _) = pair(&mut key);
    for command in [GET_INFO, &[0x02, 0xa0], &[0x77], &[]] {
        let outside = key.exchange(CBOR, command).unwrap();
        assert_eq!(call(&mut key, &mut channel, command), Ok(outside));
    }
    assert_eq!(call(&mut key, &mut channel, &[0x51, 1]), Ok(vec![0x01]));
}

#[test]
fn nothing_is_told_or_spent_without_a_touch() {
    let mut key = TestKey::new(2);
    for _ in ["unpaired", "paired"] {
        let before = key.flash.image();
        for (answer, refusal) in [(Some(Answer::Denied), 0x27), (None, 0x2f)] {
            key.board().answer = answer;
            for (trust, action) in [
                (Trust::FirstUse, Action::Pair),
                (Trust::Pinned(&[]), Action::Identify),
            ] {
                assert_eq!(connect(&mut key, trust, &[]).err(), status(refusal));
                assert_eq!(key.board().last_prompt.take(), Some((action, None)));
            }
        }
        assert_eq!(send(&mut key, Step::Hello, &[1; 67]).err(), status(0x02));
        assert_eq!(key.board().last_prompt, None);
        assert!(key.flash.image() == before);
        key.board().answer = Some(Answer::Approved);
        pair(&mut key);
    }
}

#[test]
fn making_an_identity_sends_keepalives_and_can_be_cancelled() {
    let mut key = TestKey::new(3);
    let before = key.flash.image();
    key.board().tick_ms = 5;
    key.queue(key.channel, CANCEL, &[]);
    assert_eq!(connect(&mut key, Trust::FirstUse, &[]).err(), status(0x2d));
    assert!(key.flash.image() == before);

    let mut keepalives = Vec::new();
    let paired = channel::connect(Trust::FirstUse, &[], &[1; 32], |step, message| {
        send(&mut key, step, message).inspect(|_| keepalives.push(key.keepalives))
    });
    assert!(paired.is_ok() && keepalives[0] > 50, "{keepalives:?}");
}

#[test]
fn the_identity_outlives_batches_resets_and_replugging() {
    let mut key = TestKey::new(4);
    let (_, mut seen) = pair(&mut key);
    for _ in 0..70 {
        key.replug().unwrap();
        let (mut channel, next) = verify(&mut key, seen).unwrap();
        assert_eq!(call(&mut key, &mut channel, RESET), Ok(vec![0]));
        seen = next;
    }
    assert_eq!(pair(&mut key).1.fingerprint(), seen.fingerprint());
}

#[test]
fn a_restored_store_must_be_paired_again() {
    let mut key = TestKey::new(5);
    let (_, seen) = pair(&mut key);
    let backup = key.flash.image();
    let (_, seen) = verify(&mut key, seen).unwrap();

    // A restore that the board cannot notice is left to the host.
    key.flash = TestFlash::from_image(&backup);
    key.replug().unwrap();
    assert_eq!(
        verify(&mut key, seen).err(),
        Some(channel::Error::RolledBack.into())
    );

    key.flash = TestFlash::from_image(&backup);
    key.config.restored = true;
    for _ in 0..2 {
        key.replug().unwrap();
        assert_eq!(verify(&mut key, seen).err(), status(0xf8));
    }
    assert_ne!(pair(&mut key).1.fingerprint(), seen.fingerprint());
}

#[test]
fn a_bad_record_closes_the_channel() {
    let mut key = TestKey::new(6);
    assert_eq!(send(&mut key, Step::Finish, &[0; 1109]).err(), status(0xf9));
    for (flipped, refusal) in [(3, 0xfb), (4, 0xfa)] {
        let record = pair(&mut key).0.seal(GET_INFO.to_vec()).unwrap();
        let mut bad = record.clone();
        bad[flipped] ^= 2;
        assert_eq!(send(&mut key, Step::Record, &bad).err(), status(refusal));
        assert_eq!(send(&mut key, Step::Record, &record).err(), status(0xf9));
    }
}

#[test]
fn a_full_key_pairs_and_renews_its_batch() {
    let mut key = TestKey::open(7, TestFlash::new(8), Default::default()).unwrap();
    let register = |_| key.register(&Registration::of(Suite::Sdmss128Pure)).err();
    assert_eq!((0..1000).find_map(register), Some(Error::Status(0x28)));
    let (_, seen) = pair(&mut key);
    (0..40).fold(seen, |seen, _| verify(&mut key, seen).unwrap().1);
}

#[test]
fn power_cuts_repeat_no_leaf_and_no_key() {
    let mut key = TestKey::new(8);
    let (_, mut seen) = pair(&mut key);
    let (mut offered, mut signed) = (BTreeSet::new(), BTreeMap::new());
    let mut cuts = 0;
    for round in 0..600 {
        // Every seventh handshake runs whole, so that no cut blocks the way to the next batch.
        if round % 7 != 0 {
            key.flash.cut_power_after(round * 5 % 47, round as u64);
        }
        let pinned = [seen.fingerprint()];
        let outcome = channel::connect(
            Trust::Pinned(&pinned),
            &[seen],
            &[1; 32],
            |step, message| {
                let answer = send(&mut key, step, message)?;
                assert!(step != Step::Hello || offered.insert(answer[102..1286].to_vec()));
                Ok::<_, Failure>(answer)
            },
        );
        if key.flash.restore_power() {
            assert!(matches!(outcome, Err(Failure::Key(Error::Stopped(_)))));
            cuts += 1;
            key.replug().unwrap();
        } else {
            seen = outcome.unwrap().1;
            let bytes = seen.to_bytes();
            let (leaf, batch) = (bytes[33..37].to_vec(), bytes[37..70].to_vec());
            assert_eq!(*signed.entry(leaf).or_insert(batch.clone()), batch);
        }
    }
    assert!(
        cuts > 100 && signed.len() > 8,
        "{cuts} cuts, {} batches",
        signed.len()
    );
}

#[test]
fn a_spent_seed_is_gone_from_flash_even_after_a_cut() {
    let mut key = TestKey::new(9);
    let (_, seen) = pair(&mut key);
    let before = key.flash.image();
    let batch = &seen.to_bytes()[37..70];
    let at = before.windows(33).position(|bytes| bytes == batch).unwrap();
    // The stored batch has the seed of its next key just before its public part.
    let seed = &before[at - 32..at];
    let holds_seed = |key: &TestKey| key.flash.image().windows(32).any(|bytes| bytes == seed);

    for operations in 0.. {
        key.flash = TestFlash::from_image(&before);
        key.replug().unwrap();
        key.flash.cut_power_after(operations, 0);
        let is_done = verify(&mut key, seen).is_ok();
        assert!(!(is_done && holds_seed(&key)));

        key.flash.restore_power();
        key.replug().unwrap();
        let is_kept = holds_seed(&key);
        let is_unspent = verify(&mut key, seen).unwrap().1.to_bytes().ends_with(&[1]);
        assert_eq!(is_kept, is_unspent, "after {operations} operations");
        if is_done {
            break;
        }
    }
}

#[test]
fn the_identity_survives_every_mode_until_a_host_asks_for_another() {
    let mut key = TestKey::new(40);
    let (_, mut seen) = pair(&mut key);
    for snapshots in [Snapshots::Memory, Snapshots::None, Snapshots::Disk] {
        key.config.snapshots = snapshots;
        key.replug().unwrap();
        seen = verify(&mut key, seen).unwrap().1;
    }
    let (_, new) = connect(&mut key, Trust::NewIdentity, &[]).unwrap();
    assert_eq!(key.board().last_prompt, Some((Action::NewIdentity, None)));
    assert_ne!(new.fingerprint(), seen.fingerprint());
}
