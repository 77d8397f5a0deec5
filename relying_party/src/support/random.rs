//! Randomness, from a generator that the operating system seeds.

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    fill(&mut bytes);
    bytes
}

pub(crate) fn fill(bytes: &mut [u8]) {
    #[cfg(feature = "simulation")]
    if SEEDED.with_borrow_mut(|rng| {
        rng.as_mut()
            .map(|rng| rand::RngExt::fill(rng, bytes))
            .is_some()
    }) {
        return;
    }
    rand::fill(bytes);
}

#[cfg(feature = "simulation")]
pub(super) fn is_predictable() -> bool {
    SEEDED.with_borrow(Option::is_some)
}

#[cfg(feature = "simulation")]
thread_local! {
    static SEEDED: std::cell::RefCell<Option<rand::rngs::StdRng>> = const { std::cell::RefCell::new(None) };
}

/// Derives this thread's challenges, tokens and secrets from `seed`, so that a simulation repeats.
#[cfg(feature = "simulation")]
pub fn make_this_thread_predictable(seed: u64) {
    SEEDED.set(Some(rand::SeedableRng::seed_from_u64(seed)));
}
