//! Keeps a kernel's lanes full when chains have uneven lengths.
//!
//! This is McNaughton's wrap-around rule ("Scheduling with Deadlines and Loss Functions"). Lay
//! the chains end to end, and cut that line into one equal share for each lane. A chain that is
//! cut in two starts in the later lane, as its first job, and finishes in the earlier lane, as its
//! last. No share is shorter than the longest chain, so the two pieces never overlap in time, and
//! no schedule can finish sooner. Chain lengths are public, so the timing reveals nothing.

use super::Chain;

/// The registers of a kernel that steps several chains in lockstep.
pub(super) trait Lanes {
    fn load(&mut self, lane: usize, chain: &Chain);
    fn step(&mut self, count: u32);
    fn store(&self, lane: usize, value: &mut [u32; 8]);
}

/// The steps that `chains` still need: in all, and in the longest one.
#[inline(never)] // Inlined into a kernel, this becomes gathers, which are slower.
pub(super) fn work(chains: &[Chain]) -> (u32, u32) {
    let add = |(total, longest): (u32, u32), length| (total + length, longest.max(length));
    chains.iter().map(remaining).fold((0, 0), add)
}

/// Whether all `chains` need as many steps.
#[cfg(any(test, target_arch = "x86_64"))]
pub(super) fn are_even(chains: &[Chain]) -> bool {
    let length = chains.first().map(remaining);
    chains.iter().all(|chain| Some(remaining(chain)) == length)
}

/// Groups of equally long chains that need no schedule, and the rest. No step is wasted by that.
#[cfg(any(test, target_arch = "x86_64"))]
pub(super) fn split_even<const WIDTH: usize>(
    chains: &mut [Chain],
) -> (&mut [[Chain; WIDTH]], &mut [Chain]) {
    let length = chains.first().map_or(0, remaining);
    let groups = match are_even(chains) {
        // A part of a group needs a whole one to share the lanes with.
        true if length > 1 && !chains.len().is_multiple_of(WIDTH) => {
            (chains.len() / WIDTH).saturating_sub(1)
        }
        true => chains.len() / WIDTH,
        false => 0,
    };
    let (even, rest) = chains.split_at_mut(groups * WIDTH);
    (even.as_chunks_mut().0, rest)
}

/// Lets `wide` take the chains only as far as they keep three quarters of its `WIDTH` lanes busy.
/// `narrow` finishes the few that are left, sooner than a kernel that is mostly idle would.
#[cfg(any(test, target_arch = "x86_64"))]
pub(super) fn relay<const WIDTH: usize>(
    chains: &mut [Chain],
    wide: impl FnOnce(&mut [Chain]),
    narrow: impl FnOnce(&mut [Chain]),
) {
    // More chains than this are a batch of keys, which fills the lanes.
    let mut ends = [0; 80];
    let Some(ends) = ends.get_mut(..chains.len()) else {
        return wide(chains);
    };
    let (busy, (mut total, mut limit)) = (WIDTH as u32 * 3 / 4, work(chains));
    if total >= busy * limit {
        return wide(chains);
    }
    while total < busy * limit {
        limit = total / busy;
        total = chains.iter().map(|chain| remaining(chain).min(limit)).sum();
    }
    for (chain, end) in chains.iter_mut().zip(&mut *ends) {
        (*end, chain.end) = (chain.end, chain.end.min(chain.step + limit));
    }
    wide(chains);
    for (chain, end) in chains.iter_mut().zip(ends) {
        chain.end = *end;
    }
    narrow(chains);
}

/// Advances every chain to its end on `WIDTH` lanes.
#[inline(always)]
pub(super) fn run<const WIDTH: usize>(lanes: &mut impl Lanes, chains: &mut [Chain]) {
    let (total, longest) = work(chains);
    let share = longest.max(total.div_ceil(WIDTH as u32));

    // The chain in each lane, and for each time, a bit for each lane whose chain is then done.
    // Those times are at most a chain's length ahead, so they fit in a ring.
    const { assert!(WIDTH <= u16::BITS as usize) };
    assert!(longest < 256, "`w` is at most 256");
    let mut holds = [chains.len(); WIDTH];
    let mut calendar = [0_u16; 256];
    let slot = |time: u32| usize::from(time as u8);
    let (mut lane, mut offset) = (0, 0);
    for (index, chain) in chains.iter_mut().enumerate() {
        offset += remaining(chain);
        let cut = lane as u32 * share;
        if offset > cut {
            holds[lane] = index;
            calendar[slot(offset - cut)] |= 1 << lane;
            lanes.load(lane, chain);
            chain.step += offset - cut;
            lane += 1;
        }
    }

    let mut now = 0;
    while now < share {
        let is_due = |&time: &u32| calendar[slot(time)] != 0;
        let next = (now + 1..share).find(is_due).unwrap_or(share);
        lanes.step(next - now);
        now = next;
        let mut due = core::mem::take(&mut calendar[slot(now)]);
        // Downwards, so that a cut chain is put back before the lane below picks it up.
        while let Some(lane) = due.checked_ilog2().map(|lane| lane as usize) {
            due ^= 1 << lane;
            let (done, rest) = chains[holds[lane]..].split_at_mut(1);
            lanes.store(lane, &mut done[0].value);
            if now == share {
                continue;
            }
            let skipped = rest.iter().take_while(|c| remaining(c) == 0).count();
            holds[lane] += 1 + skipped;
            if let Some(chain) = rest.get_mut(skipped) {
                calendar[slot(now + remaining(chain))] |= 1 << lane;
                lanes.load(lane, chain);
                chain.step = chain.end;
            }
        }
    }
}

fn remaining(chain: &Chain) -> u32 {
    chain.end - chain.step
}
