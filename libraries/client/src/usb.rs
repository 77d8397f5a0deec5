//! Finding keys among Linux's hidraw devices.

use std::fs;
use std::path::{Path, PathBuf};

use crate::report::REPORT_DESCRIPTOR;

/// A FIDO key on USB.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UsbKey {
    /// Its device, such as `/dev/hidraw3`.
    pub path: PathBuf,
    /// The name that it gives itself.
    pub name: String,
}

/// The FIDO keys that are plugged in, of any make, in the order of their paths.
pub fn usb_keys() -> Vec<UsbKey> {
    // A key's descriptor begins by naming the FIDO usage page.
    let usage_page = &REPORT_DESCRIPTOR[..3];
    let describe = |entry: fs::DirEntry| {
        let device = entry.path().join("device");
        fs::read(device.join("report_descriptor"))
            .ok()
            .filter(|d| d.starts_with(usage_page))?;
        let properties = fs::read_to_string(device.join("uevent")).unwrap_or_default();
        let name = properties
            .lines()
            .find_map(|line| line.strip_prefix("HID_NAME="));
        let name = name.unwrap_or("unnamed key").to_owned();
        Some(UsbKey {
            path: Path::new("/dev").join(entry.file_name()),
            name,
        })
    };
    let entries = fs::read_dir("/sys/class/hidraw")
        .into_iter()
        .flatten()
        .flatten();
    let mut keys: Vec<_> = entries.filter_map(describe).collect();
    keys.sort_by(|a, b| a.path.cmp(&b.path));
    keys
}
