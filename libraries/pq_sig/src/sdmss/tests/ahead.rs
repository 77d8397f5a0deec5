//! Work during the wait for a touch changes how long a signature takes, and nothing else.

use super::*;
use crate::hash::CALLS;
use crate::wots::TOUCHED;

/// Works for at most `slices`, as if the key were at `state`, and returns how many there were.
fn wait(pair: &mut Pair, state: State, slices: usize) -> usize {
    let hint = pair.record.hint([3; 12]);
    (0..slices)
        .take_while(|_| pair.signer.prepare_signature(&state, Some(&hint)))
        .count()
}

#[test]
fn the_signature_is_the_same_wherever_the_touch_falls() {
    for params in [[1, 16, 1, 2, 0x44, 0], [1, 24, 1, 1, 0x86, 0]] {
        let params = Params::from_bytes(params).unwrap();
        for (glitch_checks, slices) in [(false, 1), (false, 99), (true, 1), (true, 2), (true, 99)] {
            let (mut plain, mut pair) = (Pair::new(params), Pair::new(params));
            for _ in 0..params.shallow_leaves() + params.deep_leaves() + 1 {
                pair.reboot(glitch_checks);
                let (state, saves) = (pair.device.state.unwrap(), pair.device.saves);
                wait(&mut pair, state, slices);
                assert_eq!(pair.device.saves, saves);
                assert_eq!(pair.sign(), plain.sign());
                assert_eq!(pair.device.cache, plain.device.cache);
            }
        }
    }
}

#[test]
fn after_the_wait_a_checked_signature_takes_one_step_of_each_chain() {
    for losses in [0, 4] {
        let mut pair = Pair::new(Suite::DEFAULT.params());
        pair.lose(losses);
        pair.reboot(true);
        let state = pair.device.state.unwrap();
        // The new leaf, on the deep tier its root, and the points.
        assert_eq!(wait(&mut pair, state, 99), if losses == 0 { 2 } else { 3 });
        TOUCHED.take();
        CALLS.set(0);
        let signature = pair.sign();
        let path = if losses == 0 { 0 } else { 15 };
        assert!(CALLS.get() <= 35 + 1 + path, "{}", CALLS.get());
        assert_eq!(TOUCHED.take(), []);
        pair.verify(&signature).unwrap();
    }
}

#[test]
fn points_sign_only_for_the_leaf_that_is_committed_and_only_once() {
    let mut pair = Pair::new(Suite::DEFAULT.params());
    let first = pair.device.state.unwrap();
    pair.lose(1);
    // An older position, and then the same counters in another epoch.
    wait(&mut pair, first, 99);
    assert_eq!(pair.sign_in().leaf, Some(1));
    wait(&mut pair, first, 99);
    pair.record = pair.signer.register(&mut pair.device).unwrap();
    assert_eq!(pair.sign_in().leaf, Some(0));

    // A commit that fails releases nothing, and wipes the points.
    let state = pair.device.state.unwrap();
    wait(&mut pair, state, 99);
    pair.device.fault = Some(Fault::DropWrite);
    assert_eq!(pair.try_sign(), Err(SignError::NotDurable));
    pair.device.fault = None;
    TOUCHED.take();
    assert_eq!(pair.sign_in().leaf, Some(1));
    assert!(TOUCHED.take().contains(&(0, 1)));
}
