//! When the sealer seals, and what is left when it is stopped at any step.

use std::collections::HashMap;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pqsk_rp::store::{Entry as Row, StoreError};

use super::*;

/// A disk and a store that fail from some step on. Half of the steps fail after taking effect.
#[derive(Clone)]
struct Failing {
    steps_left: Arc<AtomicI32>,
    store: MemoryStore,
    /// Every seal that was ever shown to the store, by its key.
    shown: Arc<Mutex<HashMap<String, String>>>,
}

impl Failing {
    fn step(&self) -> io::Result<()> {
        match self.steps_left.fetch_sub(1, SeqCst) {
            1.. => Ok(()),
            _ => Err(io::ErrorKind::StorageFull.into()),
        }
    }
}

impl Disk for Failing {
    fn write(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        for (offset, part) in (offset..).step_by(40_960).zip(bytes.chunks(40_960)) {
            self.step()?;
            file.write_all_at(part, offset)?;
        }
        Ok(())
    }

    fn sync(&mut self, _: &File) -> io::Result<()> {
        self.step()
    }
}

impl Store for Failing {
    async fn get(&self, kind: &str, key: &str) -> Result<Option<Row>, StoreError> {
        self.store.get(kind, key).await
    }

    async fn list(&self, kind: &str, after: &str, limit: u32) -> Result<Vec<Row>, StoreError> {
        self.store.list(kind, after, limit).await
    }

    async fn commit(&self, changes: &[Change]) -> Result<bool, StoreError> {
        if let [Change::Insert(row)] = changes {
            let earlier = self
                .shown
                .lock()
                .unwrap()
                .insert(row.key.clone(), row.value.clone());
            assert!(
                earlier.is_none_or(|seal| seal == row.value),
                "a leaf signed twice"
            );
        }
        self.step().map_err(StoreError::unavailable)?;
        let committed = self.store.commit(changes).await;
        self.step().map_err(StoreError::unavailable).and(committed)
    }

    async fn sweep(&self, _: &str, _: i64, _: Option<u32>) -> Result<u64, StoreError> {
        unreachable!("the sealer does not sweep")
    }
}

#[tokio::test]
async fn a_kill_or_a_failure_at_any_step_leaves_no_gap_and_no_leaf_used_twice() {
    for (signer, is_killed) in signers()
        .into_iter()
        .flat_map(|s| [(s.clone(), true), (s, false)])
    {
        let mut log = Log::new(signer).await;
        let failing = Failing {
            steps_left: Arc::default(),
            store: log.store.clone(),
            shown: Arc::default(),
        };
        let folder = log.folder.path().to_owned();
        let open = || Sealer::open_on(failing.clone(), &folder, Box::new(failing.clone())).unwrap();
        let (mut sealer, mut failures) = (open(), 0);
        // A seal has ten steps. The second failure comes during the recovery from the first.
        for (first, second) in (0..=10).flat_map(|a| (0..=10).map(move |b| (a, b))) {
            for steps in [first, second, i32::MAX] {
                log.wait(1);
                log.event(false).await;
                failing.steps_left.store(steps, SeqCst);
                if sealer.step(log.now).await.is_err() {
                    failures += 1;
                    if is_killed {
                        drop(sealer);
                        sealer = open();
                    }
                }
            }
        }
        assert!((220..=242).contains(&failures), "{failures}");
        let report = verdict(&log.store, &log.check()).await.unwrap();
        assert_eq!(
            (report.sealed_events, report.unsealed_events),
            (Some(363), 0)
        );
        assert_eq!(log.store.list(UNSEALED, "", 1).await.unwrap(), []);
    }
}

#[tokio::test]
async fn it_seals_at_once_or_within_a_minute_for_sign_ins_or_after_ten_idle_minutes() {
    let mut log = Log::new(short_signer()).await;
    let mut sealer = log.sealer();
    for (routine, wait) in [(Some(false), 1), (Some(true), 55), (None, 600)] {
        let before = log.seals().await.len();
        if let Some(routine) = routine {
            log.event(routine).await;
        }
        for second in 1..=wait {
            sealer.step(log.wait(1)).await.unwrap();
            assert_eq!(
                log.seals().await.len(),
                before + usize::from(second == wait)
            );
        }
    }
}

#[tokio::test]
async fn init_seals_all_earlier_events_and_replaces_a_log_only_when_told_to() {
    let (store, folder) = (MemoryStore::new(), TempDir::new().unwrap());
    let [first, second] = ["first", "second"].map(|name| folder.path().join(name));
    for i in 0..2500 {
        put(
            &store,
            EVENT,
            &event_key(Now::read().wall - 9000, i),
            Some("{}"),
        )
        .await;
    }
    // A full seal and MT-ANT's leaves are the most that the file must hold.
    let fingerprint = init(store.clone(), &first, Scheme::Ant, false)
        .await
        .unwrap();
    let report = verdict(&store, &Check::new(fingerprint)).await.unwrap();
    assert_eq!(
        (report.checkpoint.number, report.sealed_events),
        (2, Some(2500))
    );

    let again = init(store.clone(), &second, Scheme::Identity, false).await;
    assert!(matches!(again, Err(Error::HasLog)) && !second.exists());
    let elsewhere = init(MemoryStore::new(), &first, Scheme::Identity, false).await;
    assert!(matches!(elsewhere, Err(Error::HasKey(_))));
    let fingerprint = init(store.clone(), &second, Scheme::Identity, true)
        .await
        .unwrap();
    let report = verdict(&store, &Check::new(fingerprint)).await.unwrap();
    assert_eq!(report.sealed_events, Some(2500));
    let old = Sealer::open(store, &first).unwrap().step(Now::read()).await;
    assert!(matches!(old, Err(Error::Diverged(2))));
}

#[tokio::test]
async fn a_new_key_that_cannot_be_saved_leaves_the_old_log_going() {
    let mut log = Log::new(short_signer()).await;
    log.grow(&mut log.sealer(), 2).await;
    let full = Failing {
        steps_left: Arc::new(1.into()),
        store: log.store.clone(),
        shown: Arc::default(),
    };
    let file = StateFile::open(log.folder.path(), true, Box::new(full)).unwrap();
    let [signer, _] = signers();
    let begun = Sealer::begin(Trail(log.store.clone()), file, signer, log.now).await;
    assert!(matches!(begun, Err(Error::File(_))));
    log.grow(&mut log.sealer(), 1).await;
    assert_eq!((log.seals().await.len(), log.verdict().await), (4, "ok"));
}

#[tokio::test]
async fn a_restored_database_or_key_stops_the_sealer() {
    let mut log = Log::new(short_signer()).await;
    let path = log.folder.path().join("sealer");
    let old_key = std::fs::read(&path).unwrap();
    let mut sealer = log.sealer();
    assert!(matches!(
        Sealer::open(log.store.clone(), log.folder.path()),
        Err(Error::File(_))
    ));
    log.grow(&mut sealer, 3).await;

    // While it runs, one missing seal stops it. At a start, that may have been a crash.
    put_seal(&log.store, 3, None).await;
    assert!(matches!(
        sealer.step(log.wait(600)).await,
        Err(Error::Diverged(3))
    ));
    drop(sealer);
    log.sealer().step(log.now).await.unwrap();
    assert_eq!(log.seals().await, [0, 1, 2, 3, 4]);
    put_seal(&log.store, 4, None).await;
    put_seal(&log.store, 3, None).await;
    assert!(matches!(
        log.sealer().step(log.now).await,
        Err(Error::Diverged(4))
    ));

    std::fs::write(&path, old_key).unwrap();
    assert!(matches!(
        log.sealer().step(log.now).await,
        Err(Error::Diverged(0))
    ));
    assert_eq!(log.seals().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_clock_that_jumps_ahead_neither_seals_nor_prunes() {
    let mut log = Log::new(short_signer()).await;
    let retention = Some(Duration::from_secs(3600));
    let mut sealer = log.sealer().prune_after(retention);
    log.grow(&mut sealer, 5).await;
    log.event(false).await;
    let ahead = |now: Now, by| Now {
        wall: now.wall + by,
        ..now
    };
    assert!(matches!(
        sealer.step(ahead(log.now, 301)).await,
        Err(Error::ClockAhead { .. })
    ));
    drop(sealer);
    let mut sealer = log.sealer().prune_after(retention);
    assert!(matches!(
        sealer.step(ahead(log.now, 86_401)).await,
        Err(Error::ClockAhead { .. })
    ));
    assert_eq!(log.seals().await, [0, 1, 2, 3, 4, 5]);

    // One that is set back goes on, and its seals keep the last date.
    sealer
        .step(Now {
            wall: START,
            ..log.now
        })
        .await
        .unwrap();
    assert_eq!(
        verdict(&log.store, &log.check())
            .await
            .unwrap()
            .checkpoint
            .seconds,
        log.now.wall
    );
    drop(sealer);
    let mut sealer = log.sealer().prune_after(retention).accept_clock(true);
    sealer.step(log.wait(86_401)).await.unwrap();
    assert_eq!(log.seals().await, [0, 3, 4, 5, 6, 7]);
}

#[tokio::test]
async fn keys_roll_over_and_old_ones_expire() {
    for signer in signers() {
        let leaves = signer.key.leaves();
        let mut log = Log::new(signer).await;
        let mut sealer = log.sealer().prune_after(Some(Duration::from_secs(150)));
        let keys = log.grow(&mut sealer, leaves as usize + 2).await;
        let expected = [0, leaves - 1, leaves, leaves + 1, leaves + 2];
        assert_eq!(log.seals().await, expected);
        for key in &keys[..keys.len() - 3] {
            put(&log.store, EVENT, key, None).await;
        }
        let check = Check {
            retention: Duration::from_secs(149),
            ..log.check()
        };
        assert_eq!(
            verdict(&log.store, &check).await.unwrap().sealed_events,
            Some(3)
        );
        assert_eq!(log.verdict().await, "missing_seal");
    }
}

#[tokio::test]
async fn marks_without_an_event_are_dropped() {
    let mut log = Log::new(short_signer()).await;
    let (swept, _) = (log.event(false).await, log.event(false).await);
    put(&log.store, EVENT, &swept, None).await;
    put(&log.store, UNSEALED, "no ID", Some("{}")).await;
    log.sealer().step(log.now).await.unwrap();
    assert_eq!(log.store.list(UNSEALED, "", 1).await.unwrap(), []);
    assert_eq!(
        verdict(&log.store, &log.check())
            .await
            .unwrap()
            .sealed_events,
        Some(1)
    );
}
