//! Moving a store to smaller flash, as the MDK dongle does.

use pq_sig::{Suite, Tier};
use pqsk_ctap::testing::{Registration, SignIn, TestFlash, TestKey};
use pqsk_ctap::{Location, Snapshots, relocate};

use crate::support::*;

fn has_moved(old: &TestFlash, new: &TestFlash) -> bool {
    matches!(relocate(old.clone(), new.clone()), Ok(Location::New(_)))
}

#[test]
fn a_power_cut_anywhere_in_the_move_keeps_every_position_and_leaves_nothing_behind() {
    let mut key = TestKey::new(1);
    let discoverable = Registration::of(Suite::DEFAULT).discoverable(b"a");
    let credentials = [Registration::of(Suite::DEFAULT), discoverable].map(|registration| {
        let mut credential = key.register(&registration).unwrap();
        key.sign_in(&mut credential).unwrap();
        credential
    });
    for cuts_old in [false, true] {
        for cut in 0.. {
            let (old, new) = (
                TestFlash::from_image(&key.flash.image()),
                TestFlash::new(10),
            );
            let failing = if cuts_old { &old } else { &new };
            failing.cut_power_after(cut, cut as u64);
            has_moved(&old, &new);
            let was_cut = failing.restore_power();
            assert!(has_moved(&old, &new));
            assert!(old.image().iter().all(|&byte| byte == 0xff));
            let mut moved = key_from(2, new);
            for mut credential in credentials.clone() {
                assert_eq!(moved.sign_in(&mut credential).unwrap().leaf, Some(1));
            }
            if !was_cut {
                break;
            }
        }
    }
}

#[test]
fn a_store_that_is_too_full_waits_whole_and_then_gives_up_the_epochs_of_the_wait() {
    let mut key = TestKey::new(3);
    let mut credential = key.register(&Registration::of(Suite::DEFAULT)).unwrap();
    let users = (0..66).map(|user| Registration::offering(&[EDDSA]).discoverable(&[user]));
    let others: Vec<_> = users.map(|user| key.register(&user).unwrap()).collect();
    let (before, new) = (key.flash.image(), TestFlash::new(10));
    assert!(!has_moved(&key.flash, &new));
    assert_eq!(key.flash.image(), before);

    key.config.snapshots = Snapshots::Disk;
    key.replug().unwrap();
    key.sign_in(&mut credential).unwrap();
    let mut store = wasefire_store::Store::new(key.flash.clone()).ok().unwrap();
    store.remove(1700).unwrap();
    assert!(has_moved(&key.flash, &new));
    let mut moved = key_from(4, new);
    assert_eq!(moved.sign_in(&mut credential).unwrap().tier, Tier::Backup);
    for other in &others[1..] {
        moved.assertion(&SignIn::with(other)).unwrap();
    }
}

#[test]
fn a_copy_that_is_written_back_is_erased_and_no_leaf_that_it_used_signs_again() {
    let mut key = TestKey::new(5);
    let [mut used, mut idle, mut pure] = [Suite::DEFAULT, Suite::DEFAULT, PURE]
        .map(|suite| key.register(&Registration::of(suite)).unwrap());
    let (saved, new) = (key.flash.image(), TestFlash::new(10));
    assert!(has_moved(&key.flash, &new));

    // The file brings the earlier firmware back too. The sites never get what that signs.
    let mut earlier = key_from(6, TestFlash::from_image(&saved));
    for mut credential in [used.clone(), pure.clone()] {
        assert_eq!(earlier.sign_in(&mut credential).unwrap().leaf, Some(0));
    }
    assert!(has_moved(&earlier.flash, &new));
    let mut moved = key_from(7, new.clone());
    assert_eq!(moved.sign_in(&mut used).unwrap().tier, Tier::Backup);
    assert!(moved.sign_in(&mut pure).is_err());
    assert_eq!(moved.sign_in(&mut idle).unwrap().leaf, Some(0));
    assert!(earlier.flash.image().iter().all(|&byte| byte == 0xff));

    let another = TestKey::new(8).flash;
    let before = another.image();
    assert!(has_moved(&another, &new));
    assert_eq!(another.image(), before);
}
