//! What the bare-metal firmware and the Tock application share.
#![no_std]

mod link;
mod panel;
mod random;

pub use link::{KEEPALIVE, Link, PATIENCE_MS};
pub use panel::{Panel, Pins};
pub use random::{NOISE_LEN, Random};

use pqsk_ctap::Config;

/// How a key on a chip differs from one on a desktop.
pub fn config() -> Config {
    let mut config = Config::default();
    config.glitch_checks = true;
    config.idle_compaction = true;
    config.provisioning = true;
    config
}
