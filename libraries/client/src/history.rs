//! What earlier handshakes showed of each key, in a file beside the known keys.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use pq_sig::channel::Seen;

use crate::Fingerprint;
use crate::known_keys::read;

const REFUSED: &str = "refused ";

/// If it is lost, the next handshake fetches a signature again, and cannot notice a rollback.
pub(crate) struct History {
    path: PathBuf,
    /// Each key's last handshake.
    pub(crate) seen: Vec<Seen>,
    /// The keys that have gone back. Such a key soon passes what was seen of it, and would then
    /// look sound again.
    refused: Vec<Fingerprint>,
}

impl History {
    pub(crate) fn open(path: PathBuf) -> Self {
        // It stands in for signatures, so it must be a file that nobody else could have written.
        let is_ours = |file: &File| {
            let me = rustix::process::geteuid().as_raw();
            file.metadata()
                .is_ok_and(|file| file.uid() == me && file.mode() & 0o022 == 0)
        };
        let file = File::open(&path).ok().filter(is_ours);
        let bytes = file.and_then(|file| read(&file).ok()).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let seen = |line| Seen::from_bytes(&hex::decode(line).ok()?).ok();
        let refused = |line: &str| line.strip_prefix(REFUSED)?.parse().ok();
        Self {
            seen: text.lines().filter_map(seen).collect(),
            refused: text.lines().filter_map(refused).collect(),
            path,
        }
    }

    pub(crate) fn is_refused(&self, key: Fingerprint) -> bool {
        self.refused.contains(&key)
    }

    /// Keeps `latest` in place of all that was known of its key.
    pub(crate) fn remember(mut self, latest: Seen) {
        let key = latest.fingerprint();
        self.refused.retain(|other| other.0 != key);
        self.seen.retain(|other| other.fingerprint() != key);
        self.seen.push(latest);
        self.save();
    }

    pub(crate) fn refuse(mut self, key: Fingerprint) {
        self.refused.push(key);
        self.save();
    }

    /// The known keys may lie in a folder that cannot be written, and still serve.
    fn save(&self) {
        let seen = self.seen.iter().map(|seen| hex::encode(seen.to_bytes()));
        let refused = self.refused.iter().map(|key| format!("{REFUSED}{key}"));
        let text: String = seen.chain(refused).map(|line| line + "\n").collect();
        pqsk_durable::replace(&self.path, text.as_bytes()).ok();
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn what_was_seen_is_trusted_only_from_a_private_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("known_keys.seen");
        let open = || History::open(path.clone());
        let seen = Seen::from_bytes(include_bytes!("../../pq_sig/tests/seen-v1.bin")).unwrap();
        open().remember(seen);
        open().remember(seen);
        assert_eq!(open().seen, [seen]);

        fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
        assert_eq!(open().seen, []);
        open().remember(seen);
        fs::write(&path, "01ab\ndamaged").unwrap();
        assert_eq!(open().seen, []);
    }
}
