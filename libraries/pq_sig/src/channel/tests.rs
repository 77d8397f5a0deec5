use std::collections::BTreeSet;
use std::vec;
use std::vec::Vec;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use zeroize::Zeroizing;

use super::*;
use crate::error::{ParseError, SignError};
use crate::identity::{self, Params};

#[derive(Debug, PartialEq)]
struct PowerCut;

#[derive(Clone)]
struct Key {
    slots: [Option<Vec<u8>>; 2],
    rng: Xoshiro256PlusPlus,
    /// Counts down before and after each write. The power fails at zero.
    power: Option<u32>,
    size: BatchSize,
}

impl Key {
    fn new(seed: u64) -> Self {
        Self {
            slots: [None, None],
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            power: None,
            size: BatchSize::DEFAULT,
        }
    }

    fn with_batches_of_two(self) -> Self {
        let size = BatchSize::new(1).unwrap();
        Self { size, ..self }
    }

    fn take(&mut self) -> Result<OneTimeKey, SignError<PowerCut>> {
        SequentialBatch::take_to_pair(self, self.size, Params::DEFAULT)
    }

    fn tick(&mut self) -> Result<(), PowerCut> {
        let power = self.power;
        self.power = power.and_then(|power| power.checked_sub(1));
        if power == Some(0) {
            Err(PowerCut)
        } else {
            Ok(())
        }
    }
}

impl Device for Key {
    type Error = PowerCut;

    fn load(&mut self, slot: Slot) -> Result<Option<Zeroizing<Vec<u8>>>, PowerCut> {
        Ok(self.slots[slot as usize].clone().map(Zeroizing::new))
    }

    fn save(&mut self, slot: Slot, state: &[u8]) -> Result<(), PowerCut> {
        self.tick()?;
        self.slots[slot as usize] = Some(state.to_vec());
        self.tick()
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.rng.fill(bytes);
    }
}

struct Handshake {
    host: Channel,
    key: Channel,
    seen: Seen,
    /// Hello, offer, finish and proof, as they arrived.
    messages: Vec<Vec<u8>>,
}

/// Runs a handshake in which `wire` may change message number 0, 1, 2 or 3.
fn handshake_over(
    one_time: OneTimeKey,
    trust: Trust,
    seen: &[Seen],
    mut wire: impl FnMut(usize, &mut Vec<u8>),
) -> Result<Handshake, Error> {
    let mut rng = Xoshiro256PlusPlus::from_seed(*one_time.once);
    let (mut one_time, mut offered, mut key) = (Some(one_time), None, None);
    let mut messages = Vec::new();
    let mut carry = |mut message: Vec<u8>| {
        wire(messages.len(), &mut message);
        messages.push(message.clone());
        message
    };
    let seed = &rng.random();
    let (host, seen) = connect::<Error>(trust, seen, seed, |step, message| {
        let message = carry(message.to_vec());
        let answer = if step == Step::Hello {
            let seed = &rng.random();
            let (next, offer) = Hello::parse(&message)?.offer(one_time.take().unwrap(), seed);
            offered = Some(next);
            offer
        } else {
            let (channel, proof) = offered.take().unwrap().finish(&message)?;
            key = Some(channel);
            proof
        };
        Ok(carry(answer))
    })?;
    let key = key.unwrap();
    Ok(Handshake {
        host,
        key,
        seen,
        messages,
    })
}

fn handshake(key: &mut Key, trust: Trust, seen: &[Seen]) -> Result<Handshake, Error> {
    handshake_over(key.take().unwrap(), trust, seen, |_, _| {})
}

fn pair(key: &mut Key) -> Handshake {
    handshake(key, Trust::FirstUse, &[]).unwrap()
}

#[test]
fn a_signature_is_sent_once_for_each_batch() {
    let mut key = Key::new(1);
    let mut seen = pair(&mut key).seen;
    let sizes = key.slots.each_ref().map(|s| s.as_ref().unwrap().len());
    assert_eq!(sizes, [1656, 1372]);
    for number in 1..70 {
        let pinned = [seen.fingerprint()];
        let stored = Seen::from_bytes(&seen.to_bytes()).unwrap();
        let mut done = handshake(&mut key, Trust::Pinned(&pinned), &[stored]).unwrap();
        let proof = if number % 32 == 0 { 794 } else { 54 };
        let lengths: Vec<_> = done.messages.iter().map(Vec::len).collect();
        assert_eq!(lengths, [67, 1366, 1109, proof]);

        let request = done.host.seal(b"request".to_vec()).unwrap();
        assert_eq!(done.key.open(request).unwrap(), b"request");
        assert_eq!(
            done.host
                .open(done.key.seal(b"".to_vec()).unwrap())
                .unwrap(),
            b""
        );
        seen = done.seen;
    }
}

#[test]
fn a_swapped_key_is_refused() {
    let (mine, mut other) = (pair(&mut Key::new(3)).seen, Key::new(4));
    let fingerprint = pair(&mut other).seen.fingerprint();
    let refusal = handshake(&mut other, Trust::Pinned(&[mine.fingerprint()]), &[mine]).err();
    assert_eq!(refusal, Some(Error::Unknown { fingerprint }));
}

#[test]
fn a_key_cannot_borrow_another_identity() {
    let (mut mine, mut other) = (Key::new(5), Key::new(6));
    let (seen, others) = (pair(&mut mine).seen, pair(&mut other).seen);
    let pinned = [seen.fingerprint()];
    // Not even when the host has checked this batch, for the identity that did sign it.
    for remembered in [&[][..], &[seen], &[seen, others]] {
        let mut one_time = other.take().unwrap();
        one_time.certificate = mine.take().unwrap().certificate;
        let done = handshake_over(one_time, Trust::Pinned(&pinned), remembered, |_, _| {});
        assert_eq!(done.err(), Some(Error::Unsigned));
    }
}

#[test]
fn any_change_to_a_handshake_is_refused() {
    let mut key = Key::new(7);
    let lengths = pair(&mut key).messages.into_iter().map(|m| m.len());
    let mut attempt = |target: usize, change: &dyn Fn(&mut Vec<u8>)| {
        let wire = |number, message: &mut Vec<u8>| {
            if number == target {
                change(message)
            }
        };
        let done = handshake_over(key.take().unwrap(), Trust::FirstUse, &[], wire);
        done.err().expect("a changed handshake was accepted")
    };
    for (number, len) in lengths.enumerate() {
        for at in (0..8).chain((8..len).step_by(23)).chain([len - 1]) {
            attempt(number, &|message| message[at] ^= 1);
            attempt(number, &|message| message.truncate(at));
        }
        attempt(number, &|message| message.push(0));
    }
    let mut flip = |number, at: usize| attempt(number, &|message| message[at] ^= 1);
    assert_eq!(flip(0, 1), Error::Altered, "the pair flag");
    assert_eq!(flip(0, 66), Error::InvalidKey, "X");
    assert_eq!(flip(1, 101), Error::Path, "the index");
    assert_eq!(flip(1, 200), Error::Path, "the one-time key");
    assert_eq!(flip(1, 1365), Error::Path, "the path");
    assert_eq!(flip(2, 0), Error::Altered, "the ciphertext");
    assert_eq!(flip(3, 100), Error::Altered, "the signature");
}

#[test]
fn a_replayed_handshake_is_refused() {
    let mut key = Key::new(8);
    let old = pair(&mut key).messages;

    let mut answers = [&old[1], &old[3]].into_iter().cloned();
    let replay = |_, _: &[u8]| Ok(answers.next().unwrap());
    let to_host = connect(Trust::FirstUse, &[], &[1; 32], replay);
    assert_eq!(to_host.err(), Some(Error::Altered));

    let hello = Hello::parse(&old[0]).unwrap();
    let (offered, _) = hello.offer(key.take().unwrap(), &[2; 32]);
    assert_eq!(offered.finish(&old[2]).err(), Some(Error::Altered));
}

#[test]
fn a_key_that_goes_back_is_refused() {
    let mut key = Key::new(9).with_batches_of_two();
    let first = pair(&mut key).seen;
    let mut copy = Key {
        rng: Xoshiro256PlusPlus::seed_from_u64(10),
        ..key.clone()
    };
    let next = |key: &mut Key, seen| handshake(key, Trust::FirstUse, &[seen]).map(|h| h.seen);
    let second = next(&mut key, first).unwrap();
    let third = next(&mut key, second).unwrap();
    // The same key again, an older batch, and another batch under the same leaf.
    assert_eq!(next(&mut copy.clone(), second), Err(Error::RolledBack));
    assert_eq!(next(&mut copy, third), Err(Error::RolledBack));
    assert_eq!(next(&mut copy, third), Err(Error::RolledBack));
}

#[test]
fn a_record_out_of_place_closes_the_channel() {
    let mut key = Key::new(11);
    let out_of_order = |expected, found| Some(Error::OutOfOrder { expected, found });
    for case in 0..6 {
        let mut done = pair(&mut key);
        let [mut first, mut second] = [b"one", b"two"].map(|m| done.host.seal(m.to_vec()).unwrap());
        let intact = first.clone();
        let mut open = |record: &[u8]| done.key.open(record.to_vec()).err();
        match case {
            0 => assert_eq!(open(&second), out_of_order(1, 2)),
            1 => assert_eq!([open(&first), open(&first)], [None, out_of_order(2, 1)]),
            2 => {
                second[3] = 1;
                assert_eq!(open(&second), Some(Error::Altered));
            }
            3 => {
                first[5] ^= 1;
                assert_eq!(open(&first), Some(Error::Altered));
            }
            4 => assert!(matches!(open(&first[..19]), Some(Error::Malformed(_)))),
            _ => {
                let reflected = done.key.seal(b"one".to_vec()).unwrap();
                assert_eq!(done.key.open(reflected).err(), Some(Error::Altered));
            }
        }
        assert_eq!(done.key.open(intact).err(), Some(Error::Closed));
        assert_eq!(done.key.seal(b"".to_vec()).err(), Some(Error::Closed));
    }
}

#[test]
fn power_cuts_repeat_no_leaf_and_no_key() {
    let mut key = Key::new(12).with_batches_of_two();
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(13);
    let (mut secrets, mut signed) = (BTreeSet::new(), vec![None; 1024]);
    let mut cuts = 0;
    for _ in 0..400 {
        key.power = Some(rng.random_range(0..7));
        match key.take() {
            Ok(one_time) => {
                assert!(secrets.insert(*one_time.once));
                let identity = identity::PublicKey::from_bytes(&one_time.certificate[..34]);
                let (message, signature) = (one_time.batch.message(), &one_time.certificate[34..]);
                let leaf = identity.unwrap().verify(&message, signature).unwrap();
                assert_eq!(
                    *signed[leaf as usize].get_or_insert(message.clone()),
                    message
                );
            }
            Err(error) => {
                assert_eq!(error, SignError::Device(PowerCut));
                cuts += 1;
            }
        }
    }
    assert!(cuts > 100 && secrets.len() > 100);
}

#[test]
fn a_spent_key_leaves_no_seed_behind() {
    let mut key = Key::new(14);
    key.take().unwrap();
    let before = key.slots[1].clone().unwrap();
    let once = *key.take().unwrap().once;
    let leads_to_key = |state: &[u8]| {
        state
            .array_windows()
            .any(|seed| *seed == once || *identity::generator::Generator(*seed).draw() == once)
    };
    assert!(leads_to_key(&before));
    assert!(!leads_to_key(key.slots[1].as_ref().unwrap()));
}

#[test]
fn only_pairing_replaces_an_identity_and_only_a_used_up_one() {
    let mut key = Key::new(15).with_batches_of_two();
    let take = |key: &mut Key| SequentialBatch::take(key, key.size).err();
    assert_eq!(take(&mut key), Some(SignError::NoKey));
    assert_eq!(key.slots, [None, None]);

    let first = pair(&mut key).seen.fingerprint();
    (1..2045).for_each(|_| assert_eq!(take(&mut key), None));
    assert_eq!(pair(&mut key).seen.fingerprint(), first);
    let last = [(); 3].map(|()| take(&mut key));
    assert_eq!(last, [None, None, Some(SignError::UsedUp)]);
    assert_ne!(pair(&mut key).seen.fingerprint(), first);
}

#[test]
fn pairing_never_pins_a_damaged_identity_for_its_leftover_batch() {
    for power in 0..6 {
        let mut key = Key::new(18);
        let first = pair(&mut key).seen.fingerprint();
        key.slots[0].as_mut().unwrap()[16] ^= 2;
        key.power = Some(power);
        assert!(key.take().is_err());
        assert_ne!(pair(&mut key).seen.fingerprint(), first);
    }
}

#[test]
fn a_newer_state_is_refused_and_left_alone() {
    for slot in 0..2 {
        let mut key = Key::new(16);
        key.slots[slot] = Some(crate::storage::of_version_2());
        let before = key.slots.clone();
        let newer = SignError::Unreadable(ParseError::Version(2));
        assert_eq!((key.take().err(), key.slots), (Some(newer), before));
    }
}

#[test]
fn a_version_1_batch_opens_a_channel() {
    let mut key = Key::new(17);
    key.slots[1] = Some(include_bytes!("../../tests/batch-v1.bin").to_vec());
    let seen = Seen::from_bytes(include_bytes!("../../tests/seen-v1.bin")).unwrap();
    let one_time = SequentialBatch::take(&mut key, BatchSize::DEFAULT).unwrap();
    let done = handshake_over(
        one_time,
        Trust::Pinned(&[seen.fingerprint()]),
        &[seen],
        |_, _| {},
    );
    assert_eq!(done.unwrap().messages[3].len(), 54);
}

/// Were this to change, an identity that goes back across the upgrade would sign two messages.
#[test]
fn a_leaf_always_signs_the_same_batch() {
    let mut first = Key::new(20);
    let storage = &mut first.slots[Slot::Identity as usize];
    identity::generate(storage, Params::DEFAULT, &[7; 32]).unwrap();
    let mut second = Key::new(21);
    second.slots = first.slots.clone();
    let [first, second] = [first, second].map(|mut key| key.take().unwrap());
    assert_eq!(first.certificate, second.certificate);
    assert_eq!(
        hex::encode(first.batch.to_bytes()),
        "051e5163c5812b2a660c7dd69f7af99b4122e85e041a6dd075159d112d8d4aa63e"
    );
}

#[test]
fn an_identity_with_random_batches_skips_to_leaf_512_once() {
    let mut key = Key::new(22);
    let seen = pair(&mut key).seen;
    key.slots[Slot::Batch as usize] = None;
    assert_eq!(SequentialBatch::leave_random_batches(&mut key), Ok(true));
    let pinned = Trust::Pinned(&[seen.fingerprint()]);
    let now = handshake(&mut key, pinned, &[seen]).unwrap().seen;
    assert_eq!(now.to_bytes()[33..37], 512u32.to_be_bytes());
    assert_eq!(SequentialBatch::leave_random_batches(&mut key), Ok(false));
}
