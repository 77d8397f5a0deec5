//! A vendor command of CTAPHID, by which `deploy.py check` learns what takes the chain steps.
//!
//! The request is empty. `docs/firmware-reference.md` gives the bytes of the answer.

use core::sync::atomic::Ordering::Relaxed;

use embassy_time::Instant;
use pq_sig::Engine;
use pqsk_ctap::Packet;

use crate::cryptocell::{ENGINE, IS_PRESENT};

const COMMAND: u8 = 0x80 | 0x68;
const VERSION: u8 = 1;
const STEPS: u32 = 2000;

enum CryptoCell {
    InUse = 0,
    Absent = 1,
    Failed = 2,
}

/// The answer to `request`, if it is this command.
pub(crate) fn answer(request: &Packet) -> Option<Packet> {
    if request[4..7] != [COMMAND, 0, 0] {
        return None;
    }
    let software = nanoseconds_a_step(|| Engine::exercise_software(STEPS));
    let mut works = ENGINE.is_in_use();
    let hardware = nanoseconds_a_step(|| works = works && ENGINE.exercise(STEPS));
    let (state, hardware) = match (works, IS_PRESENT.load(Relaxed)) {
        (true, _) => (CryptoCell::InUse, hardware),
        (false, false) => (CryptoCell::Absent, 0),
        (false, true) => (CryptoCell::Failed, 0),
    };
    let mut answer = [0; 64];
    answer[..5].copy_from_slice(&request[..5]);
    answer[5..9].copy_from_slice(&[0, 10, VERSION, state as u8]);
    answer[9..13].copy_from_slice(&software.to_be_bytes());
    answer[13..17].copy_from_slice(&hardware.to_be_bytes());
    Some(answer)
}

fn nanoseconds_a_step(work: impl FnOnce()) -> u32 {
    let started = Instant::now();
    work();
    (started.elapsed().as_micros() * 1000 / u64::from(STEPS)) as u32
}
