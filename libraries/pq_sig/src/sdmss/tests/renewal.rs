//! `sdmss-128-hash`: its backup key, its renewals, and what restarts and rollbacks cannot do to it.

use core::convert::Infallible;
use std::collections::HashSet;

use sha2::{Digest, Sha256};

use super::*;
use crate::leaves::Effort;
use crate::sdmss::backup::hash::Key;

const RENEWAL: (Tier, Option<Reason>, bool) = (Tier::Backup, Some(Reason::Renewal), true);
const SHALLOW: (Tier, Option<Reason>, bool) = (Tier::Shallow, None, false);

fn pair() -> Pair {
    Pair::new(Suite::Sdmss128Hash.params())
}

fn outcome(verified: Verified) -> (Tier, Option<Reason>, bool) {
    let renewed = verified.new_epoch == Some(Reason::Renewal);
    (verified.tier, verified.new_epoch, renewed)
}

impl Pair {
    fn restart(&mut self) {
        self.reboot(false);
        self.device.run = Run::Since(self.device.rng.random());
    }

    /// A request without a hint, and the hinted one that follows if it fails. Counts the touches.
    fn sign_in_usernameless(&mut self) -> (u32, Verified) {
        let signature = self.sign_with(None);
        let Ok(verified) = self.verify(&signature) else {
            return (2, self.sign_in());
        };
        self.record = verified.record.clone();
        (1, verified)
    }
}

#[test]
fn the_backup_key_gives_the_known_answer() {
    let seed = Seed::from(core::array::from_fn(|i| i as u8));
    let epoch = Epoch(core::array::from_fn(|i| i as u8));
    let key = Key::new::<Infallible>(&seed, epoch, Effort::PLAIN).unwrap();
    let (progress, mut signature) = (&mut || Ok::<_, Infallible>(()), Vec::new());
    key.sign(&[b"abc"], &[0; 16], progress, &mut signature)
        .unwrap();
    assert_eq!(
        hex::encode(&*key.root(progress).unwrap()),
        "89ce372ac6aaa35c04aa7074ed3ee33e"
    );
    assert_eq!(
        hex::encode(Sha256::digest(signature)),
        "c81e07dc34f7097430a2f77ad95a88ef78456feac15b1ace9330d514c14c04be"
    );
}

#[test]
fn it_recovers_from_1000_losses_in_one_new_epoch() {
    let mut pair = pair();
    assert_eq!(pair.record.to_bytes().len(), 150);
    let lengths = Vec::from_iter((0..13).map(|_| pair.sign().len()));
    assert_eq!(
        lengths,
        [
            597, 613, 629, 645, 713, 713, 713, 713, 713, 713, 713, 713, 5473
        ]
    );
    let saves = pair.device.saves;
    pair.lose(1000 - 13);
    assert_eq!(outcome(pair.sign_in()), RENEWAL);
    assert_eq!(pair.device.saves, saves);
    assert_eq!(outcome(pair.sign_in()), SHALLOW);
}

#[test]
fn a_backup_signature_is_accepted_once_whole_and_for_its_message() {
    let mut pair = pair();
    pair.restart();
    let signature = pair.sign();
    for i in (0..145).chain((145..signature.len()).step_by(15)) {
        let mut altered = signature.clone();
        altered[i] ^= 1 << (i % 8);
        assert!(pair.verify(&altered).is_err(), "byte {i}");
    }
    for head in (0..=255).filter(|head| *head != signature[0]) {
        assert!(pair.verify(&[&[head], &signature[1..]].concat()).is_err());
    }
    let mismatch = VerifyError::Mismatch(Tier::Backup);
    assert_eq!(
        pair.record.verify(b"other", &signature).unwrap_err(),
        mismatch
    );
    pair.record = pair.verify(&signature).unwrap().record;
    assert_eq!(pair.verify(&signature).unwrap_err(), VerifyError::Stale);
}

#[test]
fn an_epochs_backup_key_cannot_sign_within_it() {
    let mut pair = pair();
    let state = pair.device.state.as_mut().unwrap();
    let (epoch, params) = (state.position.epoch, pair.record.params());
    // The body of the key's own position, as if the epoch were its own parent.
    let public = pair.record.to_bytes();
    let mut signature = [
        &[0x84][..],
        &[0; 8],
        &epoch.0,
        &epoch.0,
        &public[30..38],
        &public[54..],
    ]
    .concat();
    let (body, key) = (
        signature.clone(),
        Key::new::<()>(&SEED.into(), epoch, Effort::PLAIN).unwrap(),
    );
    let parts = [&params.to_bytes()[..], &body, &MESSAGE];
    key.sign(&parts, &[0; 16], &mut || Ok::<_, ()>(()), &mut signature)
        .unwrap();
    assert_eq!(pair.verify(&signature).unwrap_err(), VerifyError::Stale);
}

#[test]
fn no_rollback_makes_a_leaf_sign_twice() {
    let (mut pair, mut rng) = (pair(), StdRng::seed_from_u64(2));
    let (mut disks, mut spent) = (Vec::new(), HashSet::new());
    for _ in 0..60 {
        disks.push((pair.device.state, pair.device.lineage));
        for _ in 0..rng.random_range(0..8) {
            let signature = pair.try_sign().unwrap();
            let position = pair.device.state.unwrap().position;
            match signature.tier().unwrap() {
                Tier::Shallow => assert!(spent.insert((position.epoch, 0, position.shallow))),
                Tier::Deep => assert!(spent.insert((position.epoch, 1, position.deep))),
                Tier::Backup => {}
            }
            let verified = pair.verify(signature.as_bytes()).unwrap();
            if rng.random_bool(0.4) {
                pair.record = verified.record;
            }
            disks.push((pair.device.state, pair.device.lineage));
        }
        let back = rng.random_range(1..=disks.len().min(6));
        (pair.device.state, pair.device.lineage) = disks[disks.len() - back];
        pair.restart();
    }
    assert!(spent.len() > 60, "{}", spent.len());
}

#[test]
fn a_usernameless_sign_in_takes_one_touch_after_most_restarts() {
    let mut pair = pair();
    let touches = (0..18).map(|_| {
        pair.restart();
        let (touches, verified) = pair.sign_in_usernameless();
        assert_eq!(outcome(verified), RENEWAL);
        assert_eq!(outcome(pair.sign_in_usernameless().1), SHALLOW);
        touches
    });
    let expected = [1, 1, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1, 1, 1, 1, 2, 1];
    assert_eq!(Vec::from_iter(touches), expected);
}

#[test]
fn an_account_that_is_passed_over_and_old_tabs_raise_no_warning() {
    let mut pair = pair();
    let mut tabs = Vec::new();
    for _ in 0..30 {
        tabs.push(pair.record.hint([0; 12]));
        pair.restart();
        assert_eq!(outcome(pair.sign_in()), RENEWAL);
    }
    for _ in 0..40 {
        pair.restart();
        pair.sign_with(None);
    }
    for tab in tabs.into_iter().step_by(4) {
        let signature = pair.sign_with(Some(tab));
        assert_eq!(
            pair.verify(&signature).unwrap_err(),
            VerifyError::UnrelatedEpoch
        );
    }
    assert_eq!(outcome(pair.sign_in_usernameless().1), RENEWAL);
    assert_eq!(outcome(pair.sign_in()), SHALLOW);
}

#[test]
fn a_clone_and_a_rollback_are_still_reported() {
    let mut pair = pair();
    let copy = (pair.device.state, pair.device.lineage);
    pair.sign_in();
    for reason in [Reason::VerifierAhead, Reason::ForeignEpoch] {
        (pair.device.state, pair.device.lineage) = copy;
        pair.restart();
        assert_eq!(outcome(pair.sign_in()), (Tier::Backup, Some(reason), false));
    }
    pair.device.state = None;
    assert_eq!(
        outcome(pair.sign_in()),
        (Tier::Backup, Some(Reason::StateLost), false)
    );
}

#[test]
fn a_device_that_vouches_for_nothing_never_uses_a_leaf() {
    let mut pair = pair();
    pair.device.run = Run::Never;
    for _ in 0..3 {
        assert_eq!(outcome(pair.sign_in_usernameless().1), RENEWAL);
    }
    // Version 1 leaves an epoch that names no run, and then stays in the next.
    let mut pair = Pair::new(Suite::DEFAULT.params());
    pair.device.run = Run::Never;
    for shallow in 0..3 {
        let (touches, verified) = pair.sign_in_usernameless();
        assert_eq!((touches, verified.tier), (1, Tier::Backup));
        assert_eq!(
            verified.new_epoch,
            (shallow == 0).then_some(Reason::StateLost)
        );
        assert_eq!(verified.record.position().shallow, shallow);
    }
    let mut pure = Pair::new(Suite::Sdmss128Pure.params());
    pure.device.run = Run::Never;
    assert_eq!(pure.sign(), [Marker::Retired.byte()]);
    pure.device.run = Run::Endless;
    assert_eq!(pure.sign_in().leaf, Some(0));
}

#[test]
fn a_renewal_that_is_cancelled_at_any_point_can_be_asked_again() {
    struct Impatient<'a>(&'a mut Ram, usize);
    impl Device for Impatient<'_> {
        type Error = &'static str;
        fn load(&mut self) -> Result<Option<Saved>, Self::Error> {
            self.0.load()
        }
        fn save(&mut self, saved: &Saved, cache: &Cache) -> Result<(), Self::Error> {
            self.0.save(saved, cache)
        }
        fn run(&mut self) -> Run {
            self.0.run
        }
        fn random(&mut self, bytes: &mut [u8]) {
            self.0.random(bytes);
        }
        fn progress(&mut self) -> Result<(), Self::Error> {
            self.1 = self.1.checked_sub(1).ok_or("cancelled")?;
            Ok(())
        }
    }
    // 12 leaves of the windows, 8 of the new backup key, 32 of the old, and its 20 FORS trees.
    for patience in (0..72).step_by(7).chain([71, 72]) {
        let mut pair = pair();
        pair.lose(12);
        let hint = pair.record.hint([0; 12]);
        let device = &mut Impatient(&mut pair.device, patience);
        let answer = pair.signer.sign(device, Some(&hint), &[], &[0; 32]);
        assert_eq!(answer.is_ok(), patience == 72);
        assert_eq!(pair.sign_in().tier, Tier::Backup);
    }
}

#[test]
fn no_glitch_gets_a_wrong_backup_key_announced() {
    let mut caught = 0;
    for run in (0..).step_by(3) {
        let mut pair = Pair::new(Params::from_bytes([2, 16, 0, 1, 0x44, 2]).unwrap());
        pair.restart();
        pair.reboot(true);
        let hint = pair.record.hint([0; 12]);
        crate::hash::GLITCH_IN.set(Some(run));
        let answer = pair.ask(Some(hint));
        if crate::hash::GLITCH_IN.take().is_some() {
            break;
        }
        caught += usize::from(answer == Err(SignError::Glitch));
        if let Ok(Ok(verified)) = answer.map(|signature| pair.verify(signature.as_bytes())) {
            let mut honest = Signer::new(pair.record.params(), SEED.into());
            assert_eq!(
                honest.public_key(&mut pair.device),
                Ok(Some(verified.record))
            );
        }
    }
    assert!(caught > 100, "{caught}");
}

#[test]
fn a_lineage_of_a_wrong_length_is_refused() {
    let accepted = (0..100).filter(|&len| Lineage::from_bytes(&[1; 100][..len]).is_ok());
    assert_eq!(Vec::from_iter(accepted), [82]);
}
