//! The same tests on every store, through two replicas that share nothing else.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::future::try_join_all;
use pqsk_rp::store::{MemoryStore, Store, StoreError, conformance};
use pqsk_rp::{Accounts, Tier};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tokio::sync::Barrier;

use crate::faulty::Fault;
use crate::key::SD_MSS;
use crate::site::{Site, code, key, tamper};

/// Defines each test for a store. `$open` gives two handles on a new one, and a guard to clean up.
macro_rules! on_store {
    ($(#[$attribute:meta])* $open:path) => {
        $crate::stores::on_store!(@each [$(#[$attribute])*] $open: conforms one_of_fifty_submissions_succeeds
            interleaved_tabs_never_move_a_record_back one_of_many_gets_a_new_name the_last_two_keys_cannot_both_be_removed
            a_session_that_ends_on_one_replica_ends_on_the_other);
    };
    (@each $attributes:tt $open:path: $($test:ident)+) => {
        $($crate::stores::on_store!(@one $attributes $open: $test);)+
    };
    (@one [$(#[$attribute:meta])*] $open:path: $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
        $(#[$attribute])*
        async fn $test() {
            let (stores, _guard) = $open().await;
            $crate::stores::$test(stores).await;
        }
    };
}
pub(crate) use on_store;

mod memory {
    async fn open() -> ([super::MemoryStore; 2], ()) {
        let store = super::MemoryStore::new();
        ([store.clone(), store], ())
    }

    on_store!(open);
}

async fn replicas([a, b]: [impl Store; 2]) -> [Site; 2] {
    tokio::join!(Site::on(a, |_| {}), Site::on(b, |_| {})).into()
}

/// Starts every call at the same moment on a task of its own, and sorts their codes.
async fn race<F>(calls: Vec<F>) -> Vec<&'static str>
where
    F: Future<Output = &'static str> + Send + 'static,
{
    let barrier = Arc::new(Barrier::new(calls.len()));
    let tasks = calls.into_iter().map(|call| {
        let barrier = barrier.clone();
        tokio::spawn(async move {
            barrier.wait().await;
            call.await
        })
    });
    let mut codes = try_join_all(tasks).await.unwrap();
    codes.sort_unstable();
    codes
}

pub async fn conforms([store, _]: [impl Store; 2]) {
    conformance::check(&store).await.unwrap();
}

pub async fn a_session_that_ends_on_one_replica_ends_on_the_other(stores: [impl Store; 2]) {
    let [here, there] = replicas(stores).await;
    let token = here.user("alice", SD_MSS).await.1.session;
    // Each look-up can be answered from what the one before it left.
    for _ in 0..3 {
        assert_eq!(code(here.session(token.as_str()).await), "ok");
    }
    there.end_session(token.as_str()).await.unwrap();
    assert_eq!(code(here.session(token.as_str()).await), "not_signed_in");
}

pub async fn one_of_fifty_submissions_succeeds(stores: [impl Store; 2]) {
    let sites = replicas(stores).await;
    let (mut key, _) = sites[0].user("alice", SD_MSS).await;
    for round in 1..=3 {
        let challenge = sites[0].start_login(Some("alice")).await.unwrap();
        let response = key.get(&challenge.public_key);
        let calls = sites.iter().cycle().take(50).map(|site| {
            let (site, challenge, response) = (site.clone(), challenge.clone(), response.clone());
            async move { code(site.submit(&challenge, response).await) }
        });
        assert_eq!(
            race(calls.collect()).await,
            [&["ok"][..], &["unknown_ceremony"; 49]].concat()
        );
        let credential = sites[1].credential("alice").await;
        assert_eq!(
            (credential.sign_ins, credential.health.unwrap().shallow),
            (round.into(), round)
        );
    }
}

pub async fn interleaved_tabs_never_move_a_record_back(stores: [impl Store; 2]) {
    let sites = replicas(stores).await;
    let (mut key, _) = sites[0].user("alice", SD_MSS).await;
    let position = async || {
        let health = sites[1].credential("alice").await.health.unwrap();
        (health.shallow, health.deep)
    };
    let mut random = StdRng::seed_from_u64(1);
    let mut overtaken = 0;
    for round in 0..20 {
        let mut tabs = Vec::new();
        for site in sites.iter().cycle().take(random.random_range(2..=6)) {
            tabs.push(site.start_login(Some("alice")).await.unwrap());
        }
        let mut calls = Vec::new();
        for (tab, site) in tabs.into_iter().zip(sites.iter().rev().cycle()) {
            let (site, response) = (site.clone(), key.get(&tab.public_key));
            calls.push(async move { code(site.submit(&tab, response).await) });
        }
        calls.shuffle(&mut random);

        let mut seen = position().await;
        let codes = if round % 2 == 0 {
            race(calls).await
        } else {
            let mut codes = Vec::new();
            for call in calls {
                codes.push(call.await);
                let now = position().await;
                assert!(now.0 >= seen.0 && now.1 >= seen.1, "{seen:?} to {now:?}");
                seen = now;
            }
            codes
        };
        assert!(
            codes.contains(&"ok") && codes.iter().all(|code| ["ok", "retry"].contains(code)),
            "{codes:?}"
        );
        overtaken += codes.iter().filter(|&&code| code == "retry").count();

        // The newest shallow signature verifies against any record of this round, so nothing
        // older can have been written over it. A deep one may find its root replaced.
        let held = key.flash.0.unwrap().state.position();
        assert_eq!(position().await.0, held.shallow);
        assert_eq!(
            sites[0].login("alice", &mut key).await.unwrap().tier,
            Some(Tier::Shallow)
        );
        assert_eq!(position().await, (held.shallow + 1, held.deep));
    }
    assert!(overtaken > 0);
}

pub async fn one_of_many_gets_a_new_name(stores: [impl Store; 2]) {
    let sites = replicas(stores).await;
    let mut calls = Vec::new();
    for (site, name) in sites
        .iter()
        .cycle()
        .zip(["alice", "Alice", "ALICE ", "alice"].repeat(2))
    {
        let challenge = site.begin(name).await;
        let (site, response) = (site.clone(), key(SD_MSS).create(&challenge.public_key));
        calls.push(async move { code(site.submit_registration(&challenge, response).await) });
    }
    assert_eq!(
        race(calls).await,
        [&["ok"][..], &["username_taken"; 7]].concat()
    );
    assert_eq!(
        sites[0]
            .accounts()
            .get("alice")
            .await
            .unwrap()
            .credentials
            .len(),
        1
    );
}

pub async fn the_last_two_keys_cannot_both_be_removed(stores: [impl Store; 2]) {
    let sites = replicas(stores).await;
    let (_, first) = sites[0].user("alice", SD_MSS).await;
    let second = sites[1].add(&first, &mut key(SD_MSS)).await.unwrap();
    let mut calls = Vec::new();
    for (site, registered) in sites.clone().into_iter().zip([first, second]) {
        let session = site.session(registered.session.as_str()).await.unwrap();
        calls.push(async move {
            code(
                site.remove_credential(&session, &session.credential_id)
                    .await,
            )
        });
    }
    assert_eq!(race(calls).await, ["last_credential", "ok"]);
}

#[tokio::test]
async fn the_conformance_test_names_the_broken_rule() {
    for (fault, rule) in [
        (Fault::IgnoresVersions, "another version"),
        (Fault::NotAtomic, "changes nothing"),
        (Fault::IgnoresCap, "keeps what expires last"),
    ] {
        let failure = conformance::check(&fault.on(MemoryStore::new()))
            .await
            .unwrap_err();
        assert!(failure.to_string().contains(rule), "{failure}");
    }
}

#[tokio::test]
async fn there_is_no_sign_in_without_the_commit() {
    let store = Fault::Outage.on(MemoryStore::new());
    let site = Site::on(store.clone(), |_| {}).await;
    let (mut key, _) = site.user("alice", SD_MSS).await;
    let challenge = site.start_login(Some("alice")).await.unwrap();
    let response = key.get(&challenge.public_key);

    store.countdown.store(1, Ordering::SeqCst);
    let error = site.submit(&challenge, response.clone()).await.unwrap_err();
    assert_eq!((error.code(), error.status()), ("store_unavailable", 503));
    assert!(!error.to_string().contains("hunter2"));
    assert_eq!(site.credential("alice").await.sign_ins, 0);
    assert_eq!(code(site.submit(&challenge, response).await), "ok");
}

#[tokio::test]
async fn newer_and_damaged_entries_are_refused() {
    let store = MemoryStore::new();
    let site = Site::on(store.clone(), |_| {}).await;
    site.user("alice", SD_MSS).await;
    tamper(&store, "account", |entry| entry.value.truncate(99)).await;
    assert_eq!(code(site.start_login(Some("alice")).await), "store_damaged");

    tamper(&store, "format", |entry| {
        entry.value = r#"{"version":4}"#.into()
    })
    .await;
    assert_eq!(code(site.health().await), "store_unavailable");
    let error = Accounts::open(store).await.unwrap_err();
    assert!(matches!(
        error,
        pqsk_rp::Error::Store(StoreError::Newer {
            found: 4,
            supported: 3
        })
    ));
}
