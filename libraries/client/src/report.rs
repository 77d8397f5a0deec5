//! CTAPHID's reports, as both ends of the cable see them.

use std::io;
use std::time::Duration;

use pqsk_ctap::Packet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// Marks the first packet of a message, in the byte after the channel.
pub const FIRST_PACKET: u8 = 0x80;

/// The FIDO usage page, with one 64-byte report each way (CTAP 2.1, section 11.2.8.2).
#[rustfmt::skip]
pub const REPORT_DESCRIPTOR: [u8; 34] = [
    0x06, 0xD0, 0xF1, 0x09, 0x01, 0xA1, 0x01,
    0x09, 0x20, 0x15, 0x00, 0x26, 0xFF, 0x00, 0x75, 0x08, 0x95, 0x40, 0x81, 0x02,
    0x09, 0x21, 0x15, 0x00, 0x26, 0xFF, 0x00, 0x75, 0x08, 0x95, 0x40, 0x91, 0x02,
    0xC0,
];

/// The CTAPHID channel that a packet is on.
pub fn channel(packet: &Packet) -> [u8; 4] {
    [packet[0], packet[1], packet[2], packet[3]]
}

/// The length of the message that `first` begins.
pub fn message_len(first: &Packet) -> usize {
    u16::from_be_bytes([first[5], first[6]]).into()
}

/// Waits until a read would not block.
pub fn is_readable(file: impl std::os::fd::AsFd, timeout: Duration) -> io::Result<bool> {
    let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
    loop {
        match poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&timeout)) {
            Err(Errno::INTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}
