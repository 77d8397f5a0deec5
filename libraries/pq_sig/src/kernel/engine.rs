//! Chain steps on a board's SHA-256 engine, which is trusted only while it agrees with software.

use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use core::{array, ptr};

use zeroize::{Zeroize, Zeroizing};

use super::{Chain, Kernel, block};

/// After this many chains, software repeats one step.
const BATCH: usize = 18;

/// The installed engine, or null.
static INSTALLED: AtomicPtr<Engine> = AtomicPtr::new(ptr::null_mut());

/// SHA-256's compression function. It writes as many words of the new state as `out` has.
pub type Compress = fn(state: &[u32; 8], block: &[u8; 64], out: &mut [u32]) -> Option<()>;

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
        let mut ends = Zeroizing::new([[0; N]; BATCH]);
        let mut last = None;
        let mut message = Zeroizing::new(Aligned([0; 64]));
        for (index, (chain, value)) in chains.iter().zip(ends.iter_mut()).enumerate() {
            value.copy_from_slice(&chain.value[..N]);
            put(&mut message.0, &block::<N>(chain.address, 0, chain.value));
            for step in chain.step..chain.end {
                message.0[20..22].copy_from_slice(&(step as u16).to_be_bytes());
                put(&mut message.0[22..], value);
                if step + 1 == chain.end {
                    let (_, [repeated]) = last.insert((index, [Chain { step, ..*chain }]));
                    repeated.value[..N].copy_from_slice(value);
                }
                self.0(midstate, &message.0, value)?;
            }
        }
        if let Some((index, repeated)) = &mut last {
            Kernel::current().in_software::<N>(midstate, repeated);
            let agrees = repeated[0].value[..N] == ends[*index];
            repeated[0].value.zeroize();
            agrees.then_some(())?;
        }
        for (chain, value) in chains.iter_mut().zip(ends.iter()) {
            chain.value[..N].copy_from_slice(value);
            chain.step = chain.end;
        }
        Some(())
    }
}

/// A block where a DMA can read it by words.
#[derive(Zeroize)]
#[repr(align(4))]
struct Aligned([u8; 64]);

#[inline(always)]
fn put<const N: usize>(bytes: &mut [u8], words: &[u32; N]) {
    for (bytes, word) in bytes.chunks_exact_mut(4).zip(words) {
        bytes.copy_from_slice(&word.to_be_bytes());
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
