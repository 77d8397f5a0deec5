//! A USB HID device made through Linux's UHID. The events are those of `linux/uhid.h`.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pqsk_client::report::REPORT_DESCRIPTOR;
use pqsk_ctap::Packet;
use rustix::io::Errno;

use super::{Host, Line};
use crate::Error;
use crate::error::cannot;

const DESTROY: u32 = 1;
const OUTPUT: u32 = 6;
const GET_REPORT: u32 = 9;
const GET_REPORT_REPLY: u32 = 10;
const CREATE2: u32 = 11;
const INPUT2: u32 = 12;
const SET_REPORT: u32 = 13;
const SET_REPORT_REPLY: u32 = 14;

const EVENT_LEN: usize = 4380;
const DATA_MAX: usize = 4096;
const BUS_USB: u16 = 3;
/// The vendor and product that pid.codes sets aside for private use. The udev rule names them.
const USB_ID: [u32; 2] = [0x1209, 0x0001];
const NAME: &str = crate::Key::USB_NAME;

/// hidraw keeps 64 reports for a reader and drops the rest, and a backup signature needs more.
/// So reports are paced, as USB would pace them.
const REPORT_INTERVAL: Duration = Duration::from_millis(1);

/// The device, which is unplugged when this is dropped.
pub(crate) struct Uhid(Arc<Kernel>);

impl Uhid {
    /// Finds out whether a device can be made, without making it yet.
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        match OpenOptions::new().read(true).write(true).open(path) {
            Ok(file) => Ok(Self(Arc::new(Kernel(file)))),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Error::UhidDenied),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::NOENT | Errno::NODEV | Errno::NXIO) => Err(Error::UhidMissing),
                _ => Err(cannot("open", path)(error)),
            },
        }
    }

    pub(crate) fn plug_in(&self, line: Line) -> io::Result<()> {
        // The name, then a physical location and a serial number, which stay empty.
        let mut names = [0; 128 + 64 + 64];
        names[..NAME.len()].copy_from_slice(NAME.as_bytes());
        let [vendor, product] = USB_ID.map(u32::to_ne_bytes);
        let descriptor_len = (REPORT_DESCRIPTOR.len() as u16).to_ne_bytes();
        let (bus, version_and_country) = (BUS_USB.to_ne_bytes(), [0; 8]);
        self.0.write(
            CREATE2,
            &[
                &names,
                &descriptor_len,
                &bus,
                &vendor,
                &product,
                &version_and_country,
                &REPORT_DESCRIPTOR,
            ],
        )?;
        let kernel = self.0.clone();
        thread::spawn(move || {
            // Destroying the device causes an event, so this thread ends with the key.
            while !line.is_unplugged() && kernel.pass_event(&line).is_ok() {}
            line.unplug();
        });
        Ok(())
    }
}

impl Drop for Uhid {
    fn drop(&mut self) {
        let _ = self.0.write(DESTROY, &[]);
    }
}

struct Kernel(File);

impl Kernel {
    fn write(&self, kind: u32, fields: &[&[u8]]) -> io::Result<()> {
        (&self.0).write_all(&[&kind.to_ne_bytes(), &fields.concat()[..]].concat())
    }

    fn pass_event(self: &Arc<Self>, line: &Line) -> io::Result<()> {
        let mut event = [0; EVENT_LEN];
        match (&self.0).read(&mut event) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            other => other?,
        };
        let (kind, body) = event
            .split_first_chunk()
            .expect("an event is longer than its type");
        let refusal = (Errno::IO.raw_os_error() as u16).to_ne_bytes();
        match u32::from_ne_bytes(*kind) {
            OUTPUT => {
                // hidraw passes on the report number that programs put first, which is zero.
                let len = u16::from_ne_bytes([body[DATA_MAX], body[DATA_MAX + 1]]);
                if let (64 | 65, Some(packet)) =
                    (len, body[..DATA_MAX.min(len.into())].last_chunk())
                {
                    line.deliver(self.clone(), [*packet].into());
                }
                Ok(())
            }
            // There are no feature reports, but the kernel waits seconds for an answer.
            GET_REPORT => self.write(GET_REPORT_REPLY, &[&body[..4], &refusal]),
            SET_REPORT => self.write(SET_REPORT_REPLY, &[&body[..4], &refusal]),
            _ => Ok(()),
        }
    }
}

impl Host for Kernel {
    fn send(&self, packet: &Packet) {
        // This fails only while no driver is bound, when nobody is listening.
        let _ = self.write(INPUT2, &[&64u16.to_ne_bytes(), packet]);
        thread::sleep(REPORT_INTERVAL);
    }
}
