//! A key with its test controls, and a site that verifies its signatures.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pq_sig::{Record, Suite, Tier};
use pqsk_client::{self as client, Client};
use pqsk_desktop::{Key, Options, Snapshots, Store};
use serde_json::Value;
use tempfile::TempDir;

pub const SITE: &str = "example.com";
pub const PIN: &str = "1234";
pub const HASH: [u8; 32] = [7; 32];
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rig {
    pub key: Option<Key>,
    pub store: Store,
    pub snapshots: Snapshots,
    dir: TempDir,
}

impl Rig {
    pub fn unplugged() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::new(dir.path().join("store"));
        Self {
            key: None,
            store,
            snapshots: Snapshots::None,
            dir,
        }
    }

    pub fn new() -> Self {
        let mut rig = Self::unplugged();
        rig.replug();
        rig
    }

    pub fn with_pin() -> Self {
        let rig = Self::new();
        rig.client().set_pin(PIN).unwrap();
        rig
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn replug(&mut self) {
        self.key = None;
        let options = Options::new(self.store.clone())
            .snapshots(self.snapshots)
            .socket(self.path("key.sock"));
        self.key = Some(Key::start(options.test_control(self.path("control.sock"))).unwrap());
    }

    pub fn client(&self) -> Client {
        Client::socket(self.path("key.sock")).unwrap()
    }

    pub fn control(&self, line: &str) -> Value {
        let mut stream = UnixStream::connect(self.path("control.sock")).unwrap();
        stream.write_all(format!("{line}\n").as_bytes()).unwrap();
        let answer = BufReader::new(stream).lines().next().unwrap().unwrap();
        serde_json::from_str(&answer).unwrap()
    }

    pub fn until_waiting(&self) {
        let start = Instant::now();
        while self.control("status")["waiting"] != true {
            assert!(start.elapsed() < PATIENCE);
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn backup(&self) -> Vec<u8> {
        fs::read(self.path("store/flash")).unwrap()
    }

    /// Writes over the store's file, keeping its inode, and starts the key.
    pub fn restore(&mut self, backup: &[u8]) {
        self.key = None;
        fs::create_dir_all(self.path("store")).unwrap();
        fs::write(self.path("store/flash"), backup).unwrap();
        self.replug();
    }
}

pub fn suite(name: &str) -> Suite {
    name.parse().unwrap()
}

/// What a site holds of one credential.
pub struct Account {
    pub id: Vec<u8>,
    pub record: Record,
}

impl Account {
    pub fn register(rig: &Rig, suite: Suite) -> Self {
        let algorithms = [suite.algorithm().into()];
        let made = rig
            .client()
            .make_credential(&HASH, SITE, b"id", "alice", &algorithms)
            .unwrap();
        // The COSE key ends the authenticator data, and the record ends the key.
        let public = &made.auth_data[made.auth_data.len() - suite.params().public_key_len()..];
        Self::known(made.credential_id, public)
    }

    pub fn known(id: Vec<u8>, record: &[u8]) -> Self {
        Self {
            id,
            record: Record::from_bytes(record).unwrap(),
        }
    }

    pub fn ask(&self, rig: &Rig, hinted: bool) -> Result<client::Assertion, client::Error> {
        let hint = hinted.then(|| self.record.hint([1; 12]));
        let id = self
            .id
            .iter()
            .chain(hint.iter().flatten())
            .copied()
            .collect();
        rig.client().get_assertion(&HASH, SITE, &[id])
    }

    pub fn sign_in(&mut self, rig: &Rig, hinted: bool) -> Tier {
        let assertion = self.ask(rig, hinted).unwrap();
        let message = [&assertion.auth_data[..], &HASH].concat();
        let verified = self.record.verify(&message, &assertion.signature).unwrap();
        self.record = verified.record;
        verified.tier
    }
}
