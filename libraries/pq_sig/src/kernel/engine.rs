//! Chain steps on a board's SHA-256 engine, which is trusted only while it agrees with software.

use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use core::{array, ptr};

use zeroize::Zeroize;

use super::{Chain, Kernel, block};

/// After this many chains, software repeats one step.
const BATCH: usize = 18;

/// The installed engine, or null.
static INSTALLED: AtomicPtr<Engine> = AtomicPtr::new(ptr::null_mut());

/// SHA-256's compression function on a state and a block of big-endian words.
pub type Compress = fn(state: &[u32; 8], block: &[u32; 16]) -> Option<[u32; 8]>;

/// Hardware that runs SHA-256's compression function from any state.
#[derive(Debug)]
pub struct Engine(Compress);

impl Engine {
    /// `compress` must never wait for ever. It returns `None` if the hardware fails.
    pub const fn new(compress: Compress) -> Self {
        Self(compress)
    }

    /// Tests the engine against software. If it passes, it takes every chain step of this program
    /// until it first fails or is caught out, and then software takes over for good.
    pub fn install(&'static self) -> bool {
        let passes = self.agrees::<4>() && self.agrees::<6>() && self.agrees::<8>();
        if passes {
            INSTALLED.store(ptr::from_ref(self).cast_mut(), Relaxed);
        }
        passes
    }

    /// Whether this engine is taking the chain steps.
    pub fn is_in_use(&self) -> bool {
        ptr::eq(INSTALLED.load(Relaxed), self)
    }

    /// Takes `steps` steps of a public chain on this engine, to time it. False if it failed.
    pub fn exercise(&self, steps: u32) -> bool {
        let (midstate, mut chain) = sample(steps);
        self.advance::<4>(&midstate, &mut chain).is_some()
    }

    /// Takes the steps of [`exercise`](Self::exercise) in software.
    pub fn exercise_software(steps: u32) {
        let (midstate, mut chain) = sample(steps);
        Kernel::current().in_software::<4>(&midstate, core::hint::black_box(&mut chain));
    }

    fn agrees<const N: usize>(&self) -> bool {
        let (midstate, mut ours) = sample(15);
        let mut theirs = ours;
        Kernel::current().in_software::<N>(&midstate, &mut ours);
        self.advance::<N>(&midstate, &mut theirs).is_some()
            && ours[0].value[..N] == theirs[0].value[..N]
    }

    /// Advances all of `chains`, a batch at most, or none. The last step is also taken in software.
    fn advance<const N: usize>(&self, midstate: &[u32; 8], chains: &mut [Chain]) -> Option<()> {
        let mut ends = zeroize::Zeroizing::new([[0; 8]; BATCH]);
        let mut last = None;
        for (index, (chain, value)) in chains.iter().zip(ends.iter_mut()).enumerate() {
            *value = chain.value;
            for step in chain.step..chain.end {
                if step + 1 == chain.end {
                    let value = *value;
                    last = Some((
                        index,
                        [Chain {
                            step,
                            value,
                            ..*chain
                        }],
                    ));
                }
                *value = self.0(midstate, &block::<N>(chain.address, step, *value))?;
            }
        }
        if let Some((index, repeated)) = &mut last {
            Kernel::current().in_software::<N>(midstate, repeated);
            let agrees = repeated[0].value[..N] == ends[*index][..N];
            repeated[0].value.zeroize();
            agrees.then_some(())?;
        }
        for (chain, value) in chains.iter_mut().zip(ends.iter()) {
            (chain.value, chain.step) = (*value, chain.end);
        }
        Some(())
    }
}

/// Advances as many of `chains` as the installed engine can. Software does the rest.
pub(super) fn advance<const N: usize>(midstate: &[u32; 8], chains: &mut [Chain]) {
    // SAFETY: the pointer is null, or `install` made it from a reference that lives for ever.
    let Some(engine) = (unsafe { INSTALLED.load(Relaxed).as_ref() }) else {
        return;
    };
    let mut batches = chains.chunks_mut(BATCH);
    if !batches.all(|batch| engine.advance::<N>(midstate, batch).is_some()) {
        INSTALLED.store(ptr::null_mut(), Relaxed);
    }
}

/// A state and a chain in which no two words are alike, so that a wrong order shows.
fn sample(steps: u32) -> ([u32; 8], [Chain; 1]) {
    let word = |i: usize| 0x9e37_79b9_u32.wrapping_mul(i as u32 + 1);
    let chain = Chain {
        address: array::from_fn(|i| word(8 + i)),
        value: array::from_fn(|i| word(16 + i)),
        step: 0,
        end: steps,
    };
    (array::from_fn(word), [chain])
}
