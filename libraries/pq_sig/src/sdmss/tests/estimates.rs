//! The formulas against real signatures.

use super::*;
use crate::hash::CALLS;

fn counted<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let before = CALLS.get();
    (work(), (CALLS.get() - before) as f64)
}

#[test]
fn estimates_match_real_signatures() {
    for (bytes, loss) in [
        ([1, 16, 1, 2, 0x44, 1], 0.6f64),
        ([2, 16, 0, 1, 0x44, 2], 0.7),
        ([1, 16, 3, 7, 0x66, 0], 0.5),
        ([1, 24, 0, 3, 0x48, 0], 0.3),
        ([1, 32, 2, 1, 0x64, 0], 0.0),
    ] {
        let params = Params::from_bytes(bytes).unwrap();
        let estimate = Estimate::new(params, loss).unwrap();
        let (mut pair, keygen) = counted(|| Pair::new(params));
        assert_eq!(keygen as usize, estimate.keygen_hashes);
        assert_eq!(pair.record.to_bytes().len(), estimate.record_bytes);
        assert_eq!(pair.device.cache.concat().len(), estimate.cache_bytes);

        // Runs of losses as long as matters, each signature weighted by its probability.
        let (mut sums, mut total, mut worst) = ([0.0; 3], 0.0, 0);
        let longest = (estimate.losses_tolerated + 2 * u32::from(params.has_backup())).min(16);
        for _ in 0..60 {
            let mut last = None;
            for lost in 0..=longest {
                let (signature, sign) = counted(|| pair.sign());
                let (verified, verify) = counted(|| pair.verify(&signature).unwrap());
                let is_tail = verified.tier == Tier::Backup && lost == longest;
                let chance = loss.powi(lost as i32) * if is_tail { 1.0 } else { 1.0 - loss };
                for (sum, value) in sums.iter_mut().zip([signature.len() as f64, sign, verify]) {
                    *sum += chance * value;
                }
                (total, worst, last) = (total + chance, worst.max(signature.len()), Some(verified));
            }
            pair.record = last.unwrap().record;
        }
        let [bytes, sign, verify] = sums.map(|sum| sum / total);
        assert!(
            (bytes - estimate.mean_bytes).abs() < 0.01,
            "{bytes} {estimate:?}"
        );
        assert!(
            (sign / estimate.sign_hashes - 1.0).abs() < 0.015,
            "{sign} {estimate:?}"
        );
        assert!(
            (verify / estimate.verify_hashes - 1.0).abs() < 0.04,
            "{verify} {estimate:?}"
        );
        assert_eq!(worst.max(pair.sign_with(None).len()), estimate.worst_bytes);
    }
}

#[test]
fn the_windows_run_out_after_as_many_real_losses_as_estimated() {
    for suite in Suite::ALL {
        let estimate = Estimate::new(suite.params(), 0.5).unwrap();
        let mut pair = Pair::new(suite.params());
        let by_a_leaf = |_: &i32| {
            matches!(
                pair.try_sign().unwrap().tier(),
                Some(Tier::Shallow | Tier::Deep)
            )
        };
        let signatures = (0..).take_while(by_a_leaf).count();
        assert_eq!(
            estimate.losses_tolerated as usize,
            signatures - 1,
            "{suite}"
        );
        assert_eq!(
            estimate.exhaustion,
            0.5f64.powi(signatures as i32),
            "{suite}"
        );
    }
}

#[test]
fn means_at_half_loss_are_at_most_the_thesis() {
    let rows = [
        (0x44, [613.4, 619.3], [624.4, 630.7]),
        (0x66, [437.4, 443.3], [437.5, 443.7]),
        (0x88, [341.4, 347.3], [352.4, 358.7]),
    ];
    for (lg_w, ours, thesis) in rows {
        for (i, height) in [3, 2].into_iter().enumerate() {
            let params = Params::from_bytes([1, 16, height, 7, lg_w, 0]).unwrap();
            let estimate = Estimate::new(params, 0.5).unwrap();
            assert!(
                (estimate.mean_bytes - ours[i]).abs() < 0.06 && estimate.mean_bytes <= thesis[i]
            );
            assert_eq!(lg_w == 0x66, estimate.security_bits.floor() == 102.0);
        }
    }
    for loss in [-0.1, 1.0, f64::NAN] {
        assert_eq!(Estimate::new(Suite::DEFAULT.params(), loss), None);
    }
}
