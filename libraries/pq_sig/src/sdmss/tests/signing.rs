//! The signer: what it computes, what it saves, and when it releases nothing.

use super::*;

#[test]
fn every_kind_of_parameter_set_signs_on_both_windows() {
    for (n, heights) in [16, 24, 32]
        .into_iter()
        .flat_map(|n| [(0, 1), (2, 3), (5, 2)].map(|h| (n, h)))
    {
        for lg_w in [0x44, 0x46, 0x68, 0x84] {
            let mut pair =
                Pair::new(Params::from_bytes([1, n, heights.0, heights.1, lg_w, 0]).unwrap());
            let s = pair.record.params().shallow_leaves();
            for (losses, tier) in [
                (0, Tier::Shallow),
                (s - 1, Tier::Shallow),
                (s + 1, Tier::Deep),
                (0, Tier::Shallow),
            ] {
                pair.lose(losses);
                let verified = pair.sign_in();
                assert_eq!((verified.tier, verified.skipped), (tier, u64::from(losses)));
            }
        }
    }
    assert_eq!(
        Pair::new(Params::from_bytes([1, 16, 0, 10, 0x44, 0]).unwrap())
            .sign_in()
            .leaf,
        Some(0)
    );
}

#[test]
fn the_pure_suite_survives_exactly_135_losses() {
    let mut pair = Pair::new(Suite::Sdmss128Pure.params());
    pair.lose(135);
    let last = pair.sign();
    assert_eq!(pair.verify(&last).unwrap().leaf, Some(127));
    let saves = pair.device.saves;
    assert_eq!(pair.sign(), [Marker::Exhausted.byte()]);
    assert_eq!(pair.device.saves, saves);
}

#[test]
fn the_default_suite_recovers_from_any_number_of_losses() {
    let mut pair = Pair::new(Suite::DEFAULT.params());
    pair.lose(25);
    let verified = pair.sign_in();
    assert_eq!(
        (
            verified.tier,
            verified.leaf,
            verified.skipped,
            verified.new_epoch
        ),
        (Tier::Backup, None, 20, None)
    );
    assert_eq!(pair.sign_in().tier, Tier::Shallow);
}

#[test]
fn a_stored_cache_leaves_one_new_leaf_and_those_since_the_hint() {
    for glitch_checks in [false, true] {
        let mut pair = Pair::new(Suite::DEFAULT.params());
        for _ in 0..3 {
            let mut signature = Vec::new();
            for lost in 0..20usize {
                pair.reboot(glitch_checks);
                assert_eq!(
                    pair.leaves(|pair| signature = pair.sign()),
                    1 + lost.saturating_sub(4)
                );
            }
            pair.record = pair.verify(&signature).unwrap().record;
        }
        pair.reboot(glitch_checks);
        assert_eq!(pair.leaves(|pair| pair.sign_with(None)), 1);
    }
}

#[test]
fn a_leafs_secrets_are_touched_twice_unless_it_must_be_computed_again() {
    // Glitch checks, losses before each sign-in, and the most for one shallow and one deep leaf.
    for (glitch_checks, losses, most) in [
        (false, 0, [2, 1]),
        (false, 4, [2, 2]),
        (false, 19, [2, 17]),
        (true, 0, [3, 2]),
        (true, 4, [3, 3]),
        (true, 19, [3, 33]),
    ] {
        let mut pair = Pair::new(Suite::DEFAULT.params());
        crate::wots::TOUCHED.take();
        pair.reboot(glitch_checks);
        pair.record = pair.signer.register(&mut pair.device).unwrap();
        for _ in 0..6 {
            pair.lose(losses);
            pair.sign_in();
            pair.reboot(glitch_checks);
        }
        let mut touched = crate::wots::TOUCHED.take();
        touched.sort();
        let on = |layer| {
            touched
                .chunk_by(|a, b| a == b)
                .filter(|same| same[0].0 == layer)
                .map(<[_]>::len)
                .max()
                .unwrap()
        };
        assert_eq!([on(0), on(1)], most, "{glitch_checks} {losses}");
    }
}

#[test]
fn only_the_part_of_the_cache_that_changed_is_offered() {
    let mut pair = Pair::new(Suite::DEFAULT.params());
    for reboot in [false, true] {
        if reboot {
            pair.reboot(false);
        }
        let deep = core::mem::take(&mut pair.device.cache[1]);
        let shallow = pair.device.cache[0].clone();
        pair.sign_in();
        assert!(pair.device.cache[1].is_empty());
        assert!(pair.device.cache[0] != shallow && pair.device.cache[0].len() == shallow.len());
        pair.device.cache[1] = deep;
    }
}

#[test]
fn a_damaged_foreign_or_stale_cache_is_never_signed() {
    let mut pair = Pair::new(Suite::DEFAULT.params());
    let old = pair.device.cache.clone();
    for (part, i) in old
        .iter()
        .flat_map(|part| (0..part.len()).map(move |i| (part, i)))
    {
        let mut damaged = part.clone();
        damaged[i] ^= 1;
        assert!(!pair.signer.import_cache(&damaged) && !pair.signer.import_cache(&part[..i]));
    }
    assert!(!Signer::new(Suite::DEFAULT.params(), [9; 32].into()).import_cache(&old[0]));
    assert!(!Signer::new(Suite::Sdmss128Compact.params(), SEED.into()).import_cache(&old[0]));

    for new_epoch in [false, true] {
        for stale in [&[0, 1][..], &[0], &[1]] {
            pair.device.state = pair.device.state.filter(|_| !new_epoch);
            pair.lose(7);
            pair.sign_in();
            stale
                .iter()
                .for_each(|&part| pair.device.cache[part] = old[part].clone());
            pair.reboot(false);
            if stale == [1] {
                // An old deep part does not displace the current shallow one.
                assert_eq!(pair.leaves(|pair| pair.sign_with(None)), 1);
            }
            pair.lose(5);
            assert_eq!(pair.sign_in().tier, Tier::Deep);
        }
    }
}

#[test]
fn idle_work_leaves_nothing_to_compute() {
    let mut pair = Pair::new(Suite::DEFAULT.params());
    for (missing, glitch_checks) in [(1, false), (1, true), (5, true)] {
        if missing == 5 {
            pair.signer = Signer::new(Suite::DEFAULT.params(), SEED.into());
            pair.sign_in();
        } else {
            pair.reboot(glitch_checks);
        }
        let state = pair.device.state.unwrap();
        assert!(!pair.signer.prepare(&state.frozen()));
        let slices = (0..9).take_while(|_| pair.signer.prepare(&state)).count();
        assert_eq!(slices, missing.min(4));
        assert_eq!(pair.leaves(Pair::sign_in), 0);
    }

    for (suite, slices) in [(Suite::DEFAULT, 20 + 2), (Suite::Sdmss128Pure, 136 + 1)] {
        pair.signer = Signer::new(suite.params(), SEED.into());
        assert_eq!(
            (0..200)
                .take_while(|i| pair.signer.prepare_registration(|bytes| bytes.fill(*i)))
                .count(),
            slices
        );
        assert_eq!(
            pair.leaves(|pair| pair.record = pair.signer.register(&mut pair.device).unwrap()),
            0
        );
        assert_eq!(pair.sign_in().record.position().epoch, Epoch([0; 16]));
        // A prepared epoch is handed out once.
        assert_ne!(
            pair.signer
                .register(&mut pair.device)
                .unwrap()
                .position()
                .epoch,
            Epoch([0; 16])
        );
    }
}

#[test]
fn nothing_is_released_unless_the_position_reads_back() {
    for losses in [0, 4] {
        for (fault, error) in [
            (Fault::Save, SignError::Device("save")),
            (Fault::Load, SignError::Device("load")),
            (Fault::DropWrite, SignError::NotDurable),
            (Fault::Cancel, SignError::Device("cancelled")),
        ] {
            let mut pair = Pair::new(Suite::DEFAULT.params());
            pair.lose(losses);
            let before = pair.device.state;
            pair.device.fault = Some(fault);
            assert_eq!(pair.try_sign(), Err(error));
            assert_eq!(pair.device.state, before);

            // The same goes for a new epoch, and for registration.
            pair.device.state = None;
            assert_eq!(pair.try_sign(), Err(error));
            assert_eq!(pair.signer.register(&mut pair.device), Err(error));

            (pair.device.state, pair.device.fault) = (before, None);
            assert_eq!(pair.sign_in().skipped, u64::from(losses));
        }
    }
}

#[test]
fn a_hint_with_a_wrong_hint_proof_counts_as_none() {
    let mut pair = Pair::new(Suite::Sdmss128Pure.params());
    for i in 0..HINT_LEN {
        let mut hint = pair.record.hint([0; 12]);
        hint[i] ^= 0x80;
        let signature = pair.sign_with(Some(hint));
        assert_eq!(signature.len(), 729);
        pair.record = pair.verify(&signature).unwrap().record;
    }
}

#[test]
fn counters_stop_below_the_limit() {
    let mut pair = Pair::new(Params::from_bytes([1, 16, 0, 1, 0x44, 0]).unwrap());
    let last = (1 << 31) - 1;
    for (shallow, deep, losses) in [(last - 1, 0, 0), (0, last - 1, 1)] {
        let state = pair.device.state.as_mut().unwrap();
        (state.position.shallow, state.position.deep) = (shallow, deep);
        pair.record = pair.signer.public_key(&mut pair.device).unwrap().unwrap();
        pair.lose(losses);
        assert_eq!(pair.sign_in().leaf, Some(last - 1));
        pair.lose(losses);
        assert_eq!(pair.try_sign(), Err(SignError::CounterLimit));
    }
}

/// Makes each run of the kernel or the KDF in `work` go wrong in turn, until none is left. Returns
/// how many of them `work` reported as glitches.
fn glitch_each_run(
    setup: impl Fn() -> Pair,
    work: impl Fn(&mut Pair) -> Result<(), SignError<&'static str>>,
) -> usize {
    let mut caught = 0;
    for run in 0.. {
        let mut pair = setup();
        crate::hash::GLITCH_IN.set(Some(run));
        let result = work(&mut pair);
        if crate::hash::GLITCH_IN.take().is_some() {
            assert_eq!(result, Ok(()));
            break;
        }
        assert!(matches!(result, Ok(()) | Err(SignError::Glitch)));
        caught += usize::from(result.is_err());
        // Whatever the verifier took is the truth: its hints work, and so do both its windows.
        pair.signer = Signer::new(pair.record.params(), SEED.into());
        pair.lose(1);
        assert_ne!(pair.sign_in().tier, Tier::Shallow, "run {run}");
        assert_eq!(pair.sign_in().tier, Tier::Shallow, "run {run}");
        assert!(pair.sign_in().commit_optional, "run {run}");
    }
    caught
}

#[test]
fn no_single_fault_gets_a_wrong_value_past_the_glitch_checks() {
    let params = Params::from_bytes([1, 16, 0, 1, 0x44, 1]).unwrap();
    let after = |losses| {
        let mut pair = Pair::new(params);
        pair.lose(losses);
        pair.reboot(true);
        pair
    };
    let sign_in = |pair: &mut Pair, waits: bool| {
        // The verifier's own work is not glitched.
        let left = crate::hash::GLITCH_IN.take();
        let hint = pair.record.hint([0; 12]);
        crate::hash::GLITCH_IN.set(left);
        let state = pair.device.state.unwrap();
        while waits && pair.signer.prepare_signature(&state, Some(&hint)) {}
        let signature = pair.ask(Some(hint))?;
        let left = crate::hash::GLITCH_IN.take();
        let verdict = pair.verify(signature.as_bytes());
        crate::hash::GLITCH_IN.set(left);
        // A fault in the hint, or in a backup key, gives a signature that is merely refused.
        match verdict {
            Ok(verified) => pair.record = verified.record,
            Err(error) => assert!(
                error == VerifyError::OutsideWindow || signature.tier() == Some(Tier::Backup)
            ),
        }
        Ok(())
    };
    for losses in [0, 1, 3] {
        assert!(glitch_each_run(|| after(losses), |pair| sign_in(pair, false)) >= 4);
        assert!(glitch_each_run(|| after(losses), |pair| sign_in(pair, true)) >= 2);
    }
    let register = |pair: &mut Pair| {
        let before = pair.device.state;
        pair.record = pair
            .signer
            .register(&mut pair.device)
            .inspect_err(|_| assert_eq!(pair.device.state, before))?;
        Ok(())
    };
    assert!(glitch_each_run(|| after(0), register) >= 14);
}

#[test]
#[cfg(feature = "std")]
fn threads_make_the_same_key() {
    let params = Params::from_bytes([1, 16, 3, 8, 0x44, 0]).unwrap();
    let mut signer = Signer::new(params, SEED.into()).with_threads(3.try_into().unwrap());
    assert_eq!(
        signer.register(&mut Ram::new(None)).unwrap(),
        Pair::new(params).record
    );
}
