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
pub(super) fn work(chains: &[Chain]) -> (u32, u32) {
    let lengths = chains.iter().map(remaining);
    (lengths.clone().sum(), lengths.max().unwrap_or(0))
}

/// Advances every chain to its end on `WIDTH` lanes.
#[inline(always)]
pub(super) fn run<const WIDTH: usize>(lanes: &mut impl Lanes, chains: &mut [Chain]) {
    let (total, longest) = work(chains);
    let share = longest.max(total.div_ceil(WIDTH as u32));

    // The chain in each lane, and the time at which the lane is done with it.
    let mut holds = [chains.len(); WIDTH];
    let mut until = [share; WIDTH];
    let (mut lane, mut offset) = (0, 0);
    for (index, chain) in chains.iter_mut().enumerate() {
        offset += remaining(chain);
        let cut = lane as u32 * share;
        if offset > cut {
            (holds[lane], until[lane]) = (index, offset - cut);
            lanes.load(lane, chain);
            chain.step += offset - cut;
            lane += 1;
        }
    }

    let mut now = 0;
    while now < share {
        let next = until.into_iter().fold(share, u32::min);
        lanes.step(next - now);
        now = next;
        // A bit for each lane, as a branch for each would be mispredicted.
        let mut due = (0..WIDTH).fold(0, |due, lane| due | u32::from(until[lane] == now) << lane);
        // Downwards, so that a cut chain is put back before the lane below picks it up.
        while let Some(lane) = due.checked_ilog2().map(|lane| lane as usize) {
            due ^= 1 << lane;
            let Some((done, rest)) = chains[holds[lane]..].split_first_mut() else {
                continue;
            };
            lanes.store(lane, &mut done.value);
            until[lane] = share;
            if now == share {
                continue;
            }
            let skipped = rest.iter().take_while(|c| remaining(c) == 0).count();
            holds[lane] += 1 + skipped;
            if let Some(chain) = rest.get_mut(skipped) {
                until[lane] = now + remaining(chain);
                lanes.load(lane, chain);
                chain.step = chain.end;
            }
        }
    }
}

fn remaining(chain: &Chain) -> u32 {
    chain.end - chain.step
}
