//! A relying party with shorthands for whole ceremonies.

use std::ops::Deref;
use std::time::Duration;

use pqsk_rp::store::{Change, Entry, MemoryStore, Store};
use pqsk_rp::{
    AccountChange, Accounts, Algorithm, Challenge, Config, CredentialInfo, Error, Registered,
    Registrant, RelyingParty, Result, SignedIn, Token,
};
use serde_json::Value;

use crate::key::Key;

pub const ORIGIN: &str = "https://example.com";
pub const HOUR: Duration = Duration::from_secs(3600);
pub const USER_VERIFIED: u8 = 0x04;

pub fn key(algorithm: Algorithm) -> Key {
    Key::new(algorithm, ORIGIN)
}

/// The error's code, or "ok".
pub fn code<T>(result: Result<T>) -> &'static str {
    result.map_or_else(|error| error.code(), |_| "ok")
}

pub fn retry(result: Result<SignedIn>) -> Challenge {
    match result {
        Err(Error::Retry(challenge)) => *challenge,
        other => panic!("expected a retry, got {other:?}"),
    }
}

#[derive(Clone)]
pub struct Site(pub RelyingParty);

impl Site {
    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(configure: impl FnOnce(&mut Config)) -> Self {
        Self::on(MemoryStore::new(), configure).await
    }

    pub async fn on(store: impl Store, configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::new([ORIGIN]).unwrap();
        (
            config.policy.open_registration,
            config.policy.verify_new_keys,
        ) = (true, false);
        configure(&mut config);
        Self(RelyingParty::new(config, store).await.unwrap())
    }

    /// With the library's own policy, under which registration is closed and new keys need a PIN.
    pub async fn by_default(store: impl Store) -> Self {
        let config = Config::new([ORIGIN]).unwrap();
        Self(RelyingParty::new(config, store).await.unwrap())
    }

    /// A new account with a new key.
    pub async fn user(&self, name: &str, algorithm: Algorithm) -> (Key, Registered) {
        let mut key = key(algorithm);
        let registered = self.join(name, &mut key).await.unwrap();
        (key, registered)
    }

    /// A new account with `key`.
    pub async fn join(&self, name: &str, key: &mut Key) -> Result<Registered> {
        self.register(Registrant::named(name), key).await
    }

    /// The first half of that.
    pub async fn begin(&self, name: &str) -> Challenge {
        self.start_registration(Registrant::named(name))
            .await
            .unwrap()
    }

    /// The code that starting a registration gives.
    pub async fn may_begin(&self, registrant: Registrant<'_>) -> &'static str {
        code(self.start_registration(registrant).await)
    }

    /// The code that using a session gives.
    pub async fn standing(&self, session: &Token) -> &'static str {
        code(self.session(session.as_str()).await)
    }

    /// An operator's enrolment link.
    pub async fn link(&self, name: &str) -> Token {
        self.accounts().create_enrolment(name, HOUR).await.unwrap()
    }

    /// A new account with a key, under a name that another has had.
    pub async fn heir(&self, name: &str, key: &mut Key) -> Registered {
        let mut change = AccountChange::named(name);
        change.reuse_name = true;
        self.accounts().create_with(&change).await.unwrap();
        self.enrol(self.accounts(), name, key).await
    }

    /// Adds a key with a link that `issuer` makes.
    pub async fn enrol(&self, issuer: &Accounts, name: &str, key: &mut Key) -> Registered {
        let link = issuer.create_enrolment(name, HOUR).await.unwrap();
        let registrant = Registrant::enrolment(link.as_str());
        self.register(registrant, key).await.unwrap()
    }

    /// Another key for the account of `session`.
    pub async fn add(&self, session: &Registered, key: &mut Key) -> Result<Registered> {
        let registrant =
            Registrant::named(&session.username).session(Some(session.session.as_str()));
        self.register(registrant, key).await
    }

    pub async fn register(&self, registrant: Registrant<'_>, key: &mut Key) -> Result<Registered> {
        let challenge = self.start_registration(registrant).await?;
        self.submit_registration(&challenge, key.create(&challenge.public_key))
            .await
    }

    pub async fn submit_registration(
        &self,
        challenge: &Challenge,
        response: Value,
    ) -> Result<Registered> {
        self.finish_registration(
            &challenge.ceremony,
            &serde_json::from_value(response).unwrap(),
        )
        .await
    }

    pub async fn login(&self, name: &str, key: &mut Key) -> Result<SignedIn> {
        self.answer(&self.start_login(Some(name)).await?, key).await
    }

    pub async fn login_nameless(&self, key: &mut Key) -> Result<SignedIn> {
        self.answer(&self.start_login(None).await?, key).await
    }

    pub async fn answer(&self, challenge: &Challenge, key: &mut Key) -> Result<SignedIn> {
        self.submit(challenge, key.get(&challenge.public_key)).await
    }

    pub async fn submit(&self, challenge: &Challenge, response: Value) -> Result<SignedIn> {
        self.finish_login(
            &challenge.ceremony,
            &serde_json::from_value(response).unwrap(),
        )
        .await
    }

    /// Has the key sign `count` responses that never arrive.
    pub async fn lose(&self, name: &str, key: &mut Key, count: u32) {
        let challenge = self.start_login(Some(name)).await.unwrap();
        (0..count).for_each(|_| drop(key.get(&challenge.public_key)));
    }

    /// The account's first credential.
    pub async fn credential(&self, name: &str) -> CredentialInfo {
        self.accounts()
            .get(name)
            .await
            .unwrap()
            .credentials
            .remove(0)
    }

    /// The kinds of event in the account's audit trail, oldest first.
    pub async fn trail(&self, name: &str) -> Vec<&'static str> {
        let events = self.accounts().events(Some(name), None, 100).await.unwrap();
        events.iter().rev().map(|event| event.kind.name()).collect()
    }
}

impl Deref for Site {
    type Target = RelyingParty;

    fn deref(&self) -> &RelyingParty {
        &self.0
    }
}

pub async fn entries(store: &impl Store, kind: &str) -> Vec<Entry> {
    store.list(kind, "", u32::MAX).await.unwrap()
}

/// Rewrites every entry of a kind behind the library's back.
pub async fn tamper(store: &impl Store, kind: &str, edit: impl Fn(&mut Entry)) {
    for mut entry in entries(store, kind).await {
        edit(&mut entry);
        let version = std::mem::replace(&mut entry.version, rand::random());
        let change = Change::Replace { version, entry };
        assert!(store.commit(&[change]).await.unwrap());
    }
}

pub fn entry(kind: &str, key: &str, value: &str) -> Entry {
    Entry {
        kind: kind.into(),
        key: key.into(),
        version: rand::random(),
        expires: None,
        value: value.into(),
    }
}

/// Replaces or deletes one entry behind the library's back.
pub async fn put(store: &impl Store, kind: &str, key: &str, value: Option<Value>) {
    let old = store
        .get(kind, key)
        .await
        .unwrap()
        .map(|old| Change::Delete {
            kind: old.kind,
            key: old.key,
            version: old.version,
        });
    let new = value.map(|value| Change::Insert(entry(kind, key, &value.to_string())));
    for change in old.into_iter().chain(new) {
        assert!(store.commit(&[change]).await.unwrap());
    }
}

pub async fn remove_all(store: &impl Store, kind: &str) {
    for entry in entries(store, kind).await {
        put(store, kind, &entry.key, None).await;
    }
}
