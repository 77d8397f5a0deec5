//! What becomes of a request when its client exits, or the bus is reset.

use pqsk_ctap::Packet;

/// A host that leaves a report unread for this long has closed the device.
pub const PATIENCE_MS: u32 = 1000;

/// The fifth byte of a keepalive, which is its command.
pub const KEEPALIVE: u8 = 0xBB;
const CANCEL: u8 = 0x91;

/// Once the host is lost, nothing more is sent until a host speaks again. The request that was
/// under way is cancelled, so that its prompt ends and the next client finds the key free.
#[derive(Default)]
pub struct Link {
    is_lost: bool,
    /// The channel of the latest keepalive.
    waiting: Option<[u8; 4]>,
}

impl Link {
    /// The bus was reset, or a report went unread.
    pub fn lose(&mut self) {
        self.is_lost = true;
    }

    /// The core has been given a report from a host.
    pub fn regain(&mut self) {
        self.is_lost = false;
    }

    /// Whether to send `packet`, or drop it.
    pub fn admits(&mut self, packet: &Packet) -> bool {
        if packet[4] == KEEPALIVE {
            self.waiting = packet.first_chunk().copied();
        }
        !self.is_lost
    }

    /// The report to give the core in place of a host's, if a request may have lost its client.
    pub fn cancellation(&mut self) -> Option<Packet> {
        let channel = self.waiting.take_if(|_| self.is_lost)?;
        let mut packet = [0; 64];
        packet[..4].copy_from_slice(&channel);
        packet[4] = CANCEL;
        Some(packet)
    }
}
