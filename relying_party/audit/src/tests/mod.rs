//! A store in memory, a clock that is moved by hand, and an intruder who can write anything.

mod formats;
mod sealing;
mod verifying;

use std::fs::File;
use std::io;

use pq_sig::ant::tree::Height;
use pqsk_durable::Disk;
use pqsk_rp::store::kind::{EVENT, SEAL, UNSEALED};
use pqsk_rp::store::{Change, MemoryStore, Store};
use tempfile::TempDir;

use crate::clock::Now;
use crate::key::Signer;
use crate::seal::EventId;
use crate::state::StateFile;
use crate::trail::{self, Trail, seal_key};
use crate::*;

const START: u64 = 1_800_000_000;

/// A disk whose syncs cost nothing, since no test loses power under it.
struct Unsynced;

impl Disk for Unsynced {
    fn sync(&mut self, _: &File) -> io::Result<()> {
        Ok(())
    }
}

struct Log {
    store: MemoryStore,
    folder: TempDir,
    fingerprint: Fingerprint,
    now: Now,
    events: u32,
}

/// The identity's scheme, and ANT with keys of four seals.
fn signers() -> [Signer; 2] {
    [
        Signer::generate(Scheme::Identity, &[1; 32]).unwrap(),
        short_signer(),
    ]
}

fn short_signer() -> Signer {
    Signer::ant(Height::new(2).unwrap(), &[2; 32]).unwrap()
}

impl Log {
    async fn new(signer: Signer) -> Self {
        let log = Self {
            store: MemoryStore::new(),
            folder: TempDir::new().unwrap(),
            fingerprint: signer.key.fingerprint(),
            now: Now {
                wall: START,
                monotonic: 0,
            },
            events: 0,
        };
        let file = StateFile::open(log.folder.path(), true, Box::new(Unsynced)).unwrap();
        Sealer::begin(Trail(log.store.clone()), file, signer, log.now)
            .await
            .unwrap();
        log
    }

    fn sealer(&self) -> Sealer<MemoryStore> {
        Sealer::open_on(self.store.clone(), self.folder.path(), Box::new(Unsynced)).unwrap()
    }

    fn wait(&mut self, seconds: u64) -> Now {
        self.now.wall += seconds;
        self.now.monotonic += seconds;
        self.now
    }

    /// Commits an event as the relying party does, and returns its key.
    async fn event(&mut self, routine: bool) -> String {
        self.events += 1;
        let (key, at) = (event_key(self.now.wall, self.events), self.now.wall);
        put(&self.store, EVENT, &key, Some(&format!(r#"{{"at":{at}}}"#))).await;
        let mark = EventId::parse(&key).unwrap().inverted().key();
        let value = if routine { r#"{"routine":true}"# } else { "{}" };
        put(&self.store, UNSEALED, &mark, Some(value)).await;
        key
    }

    /// So many seals, a minute apart and each of one event. Returns the events' keys.
    async fn grow(&mut self, sealer: &mut Sealer<MemoryStore>, seals: usize) -> Vec<String> {
        let mut keys = Vec::new();
        for _ in 0..seals {
            self.wait(60);
            keys.push(self.event(false).await);
            sealer.step(self.now).await.unwrap();
        }
        keys
    }

    async fn seals(&self) -> Vec<u64> {
        let rows = self.store.list(SEAL, "", u32::MAX).await.unwrap();
        rows.iter()
            .map(|row| u64::from_str_radix(&row.key, 16).unwrap())
            .collect()
    }

    fn check(&self) -> Check {
        Check {
            now: self.now.wall,
            seal_life: std::time::Duration::ZERO,
            ..Check::new(self.fingerprint)
        }
    }

    async fn verdict(&self) -> &'static str {
        name(&verdict(&self.store, &self.check()).await)
    }
}

fn event_key(seconds: u64, tail: u32) -> String {
    format!("{:016x}{tail:08x}", !(seconds * 1_000_000))
}

/// Replaces or deletes an entry.
async fn put(store: &MemoryStore, kind: &str, key: &str, value: Option<&str>) {
    let old = store.get(kind, key).await.unwrap();
    let new = value.map(|value| Change::Insert(trail::row(kind, key, value, None)));
    for change in old.iter().map(trail::delete).chain(new) {
        assert!(store.commit(&[change]).await.unwrap());
    }
}

async fn put_seal(store: &MemoryStore, number: u64, bytes: Option<&[u8]>) {
    let value = bytes.map(|bytes| format!("\"{}\"", hex::encode(bytes)));
    put(store, SEAL, &seal_key(number), value.as_deref()).await;
}

/// Verifies the store and an export of it, which must agree.
async fn verdict(store: &MemoryStore, check: &Check) -> Result<Report, Fault> {
    let fault = |error| match error {
        Error::Fault(fault) => fault,
        error => panic!("{error}"),
    };
    let verdict = verify(store.clone(), check, drop).await.map_err(fault);
    let mut file = Vec::new();
    export(store.clone(), true, &mut file).await.unwrap();
    assert_eq!(
        verify_export(&file[..], check, drop).map_err(fault),
        verdict
    );
    verdict
}

fn name(verdict: &Result<Report, Fault>) -> &'static str {
    verdict.as_ref().map_or_else(Fault::name, |_| "ok")
}
