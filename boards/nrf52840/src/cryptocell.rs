//! SHA-256's compression function on the CryptoCell 310, from any state.
//!
//! The registers are in Nordic's product specification, from version 1.10. No board has run this.

use core::sync::atomic::{AtomicBool, Ordering, compiler_fence};

use embassy_nrf::pac::cc_ctl::vals::{CryptoBusyStatus, HashBusyStatus, Mode as Flow};
use embassy_nrf::pac::cc_hash::vals::Mode;
use embassy_nrf::pac::{CC_CTL, CC_DIN, CC_HASH, CC_HOST_RGF, CC_MISC, CRYPTOCELL};
use pq_sig::Engine;

/// What `HOST_SIGNATURE` reads on a CryptoCell 310.
const SIGNATURE: u32 = 0x20E0_0000;

/// A block takes a few hundred cycles, and this many polls take a millisecond or more.
const POLLS: u32 = 10_000;

pub(crate) static ENGINE: Engine = Engine::new(compress);

/// Whether the chip has a CryptoCell at all.
pub(crate) static IS_PRESENT: AtomicBool = AtomicBool::new(false);

/// Hands the chain steps to the CryptoCell, if it is there and passes its test.
pub(crate) fn start() {
    CRYPTOCELL.enable().write(|w| w.set_enable(true));
    let is_present = wait(|| CC_HOST_RGF.host_signature().read() == SIGNATURE).is_some();
    IS_PRESENT.store(is_present, Ordering::Relaxed);
    if !(is_present && configure().is_some() && ENGINE.install()) {
        power_down();
    }
}

fn configure() -> Option<()> {
    CC_MISC.hash_clk().write(|w| w.set_enable(true));
    CC_MISC.dma_clk().write(|w| w.set_enable(true));
    wait(is_idle)?;
    CC_HOST_RGF.imr().write(|w| w.0 = !0);
    CC_HOST_RGF.icr().write(|w| w.0 = !0);
    CC_CTL.crypto_ctl().write(|w| w.set_mode(Flow::HashActive));
    CC_HASH.hash_control().write(|w| w.set_mode(Mode::Sha256));
    CC_HASH.hash_cur_len_0().write_value(0);
    CC_HASH.hash_cur_len_1().write_value(0);
    // A step's block has its padding already.
    CC_HASH.hash_pad_auto().write(|w| w.set_hwpad(false));
    Some(())
}

fn compress(state: &[u32; 8], block: &[u8; 64], out: &mut [u32]) -> Option<()> {
    // The engine takes a state only from its last word to its first. A loop would double the cost.
    let load = |i| CC_HASH.hash_h(i).write_value(state[i]);
    let _ = (load(7), load(6), load(5), load(4));
    let _ = (load(3), load(2), load(1), load(0));
    let address = block.as_ptr().expose_provenance();
    compiler_fence(Ordering::SeqCst);
    CC_DIN.src_mem_addr().write_value(address as u32);
    CC_DIN.src_mem_size().write(|w| w.set_size(64));
    let done = wait(|| CC_HOST_RGF.irr().read().mem_to_din_int()).and_then(|()| wait(is_idle));
    compiler_fence(Ordering::SeqCst);
    if done.is_none() {
        power_down();
        return None;
    }
    CC_HOST_RGF.icr().write(|w| w.set_mem_to_din_clear(true));
    for (i, word) in out.iter_mut().take(8).enumerate() {
        *word = CC_HASH.hash_h(i).read();
    }
    Some(())
}

#[inline(always)]
fn is_idle() -> bool {
    CC_CTL.crypto_busy().read().status() == CryptoBusyStatus::Idle
        && CC_CTL.hash_busy().read().status() == HashBusyStatus::Idle
}

#[inline(always)]
fn wait(is_done: impl Fn() -> bool) -> Option<()> {
    (0..POLLS).any(|_| is_done()).then_some(())
}

fn power_down() {
    CRYPTOCELL.enable().write(|w| w.set_enable(false));
}
