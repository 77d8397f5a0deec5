//! The applications that may ask who a user is.

use icu_normalizer::ComposingNormalizerBorrowed;
use pqsk_rp::database::{Database, Document, Stored, Transaction, transact};
use pqsk_rp::store::kind;
use pqsk_rp::{Accounts, EventKind, Session};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::support::{digest, now, random};
use crate::{Algorithm, Error, Result, address, keys};

const MAX_CLIENTS: u32 = 1000;
/// Of each kind of address, and of groups.
const MAX_LIST: usize = 32;
const MAX_NAME: usize = 64;
const ID_BYTES: usize = 16;

/// The clients in a store. These calls do not ask who is calling.
/// Where a call takes a `client`, that is its name or its ID.
#[derive(Clone)]
pub struct Clients {
    accounts: Accounts,
}

/// What an operator decides about a client.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// What people call it. No two clients' names differ only in case.
    pub name: String,
    /// Where a browser may be sent with a code.
    pub redirect_uris: Vec<String>,
    /// Where it may be sent after signing out. With none, the addresses above and their sites' front pages.
    pub post_logout_redirect_uris: Vec<String>,
    /// A user must be in one of these, unless there are none.
    pub groups: Vec<String>,
    /// Whether it admits only post-quantum sign-ins.
    pub post_quantum: bool,
    /// Whether it runs on users' devices, and so can keep no secret.
    pub public: bool,
    /// How its ID tokens are signed.
    pub alg: Algorithm,
}

/// A registered client.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Client {
    /// It follows from the name, so a client that is removed and added again keeps it.
    pub client_id: String,
    /// What was decided about it.
    #[serde(flatten)]
    pub settings: Settings,
    /// Whether it must use PKCE: if it is public, or has once done so with its present secret.
    pub requires_pkce: bool,
    /// When it was added, in seconds since 1970.
    pub created_at: u64,
}

/// What to tell an application. The secret cannot be shown again.
#[derive(Serialize)]
pub struct Issued {
    /// Its [ID](Client::client_id).
    pub client_id: String,
    /// `None` for a public client.
    pub client_secret: Option<String>,
}

/// A client in the store, under its ID.
#[derive(Serialize, Deserialize)]
pub(crate) struct Registration {
    pub(crate) client: Client,
    /// Codes and tokens carry this, so that they die with the client even if its name comes back.
    pub(crate) stamp: String,
    secret_digest: Option<String>,
}

impl Document for Registration {
    const KIND: &str = kind::OIDC_CLIENT;
}

impl Clients {
    /// The clients in the store that holds `accounts`, whose [actor](Accounts::by) the audit trail names.
    pub fn new(accounts: Accounts) -> Self {
        Self { accounts }
    }

    /// Registers a client. Running servers take it up at once.
    pub async fn add(&self, settings: Settings) -> Result<Issued> {
        let settings = settings.checked()?;
        let detail = settings.announcement();
        let mut new = Registration {
            client: Client {
                client_id: id_of(&settings.name),
                requires_pkce: settings.public,
                created_at: now(),
                settings,
            },
            stamp: random(),
            secret_digest: None,
        };
        let issued = new.issue();
        if self.list().await?.len() >= MAX_CLIENTS as usize {
            return Err(Error::TooManyClients(MAX_CLIENTS));
        }
        transact!(self.db(), tx => {
            if self.db().find::<Registration>(&issued.client_id).await?.is_some() {
                return Ok(Err(Error::NameTaken));
            }
            tx.insert(&issued.client_id, &new, None);
            self.record(tx, &detail);
            Ok(Ok(()))
        })??;
        Ok(issued)
    }

    /// All clients, in the order of their names.
    pub async fn list(&self) -> Result<Vec<Client>> {
        let stored = self.db().list::<Registration>("", 2 * MAX_CLIENTS).await?;
        let mut clients = Vec::from_iter(stored.into_iter().map(|one| one.into_inner().client));
        clients.sort_by_cached_key(|client| client.settings.name.to_lowercase());
        Ok(clients)
    }

    /// Removes a client, even a damaged one, and ends its codes and tokens.
    pub async fn remove(&self, client: &str) -> Result<()> {
        transact!(self.db(), tx => {
            let Some(found) = self.named(client).await? else {
                return Ok(Err(Error::UnknownClient));
            };
            tx.delete(&found);
            let name = found.as_ref().map_or(&found.key, |found| &found.client.settings.name);
            let detail = format!("the client \"{name}\" was removed");
            self.record(tx, &detail);
            Ok(Ok(()))
        })?
    }

    /// Replaces a client's secret. The old one stops working at once.
    pub async fn new_secret(&self, client: &str) -> Result<Issued> {
        transact!(self.db(), tx => {
            let mut stored = match self.named(client).await?.map(Stored::intact).transpose()? {
                None => return Ok(Err(Error::UnknownClient)),
                Some(found) if found.client.settings.public => return Ok(Err(Error::PublicClient)),
                Some(found) => found,
            };
            let issued = stored.issue();
            stored.client.requires_pkce = false;
            tx.replace(&stored);
            let name = &stored.client.settings.name;
            let detail = format!("the client \"{name}\" was given a new secret");
            self.record(tx, &detail);
            Ok(Ok(issued))
        })?
    }

    /// Has the next signing keys, which clients already know, take over. It is false if no server
    /// has made any since the last time.
    pub async fn rotate_keys(&self) -> Result<bool> {
        keys::rotate(&self.accounts).await
    }

    /// The client with exactly this ID, which may be anyone's text.
    pub(crate) async fn get(&self, id: &str) -> Result<Option<Stored<Registration>>> {
        match is_id(id) {
            true => Ok(self.db().get(id).await?),
            false => Ok(None),
        }
    }

    fn record(&self, tx: &mut Transaction, detail: &str) {
        (self.accounts).audit(tx, EventKind::ClientChanged, "", None, detail);
    }

    fn db(&self) -> &Database {
        self.accounts.database()
    }

    async fn named(&self, client: &str) -> pqsk_rp::Result<Option<Stored<Option<Registration>>>> {
        match self.db().find(&id_of(client)).await? {
            None if is_id(client.trim()) => self.db().find(client.trim()).await,
            found => Ok(found),
        }
    }
}

impl Client {
    /// Where a user can go to open it. An app with a scheme of its own has no such place.
    pub fn front_page(&self) -> Option<String> {
        (self.settings.redirect_uris.iter()).find_map(|uri| address::front_page(uri))
    }

    /// Where a browser may be sent after signing out. Applications spell a front page with or
    /// without its slash.
    pub(crate) fn after_logout(&self) -> Vec<String> {
        let mut addresses = self.settings.post_logout_redirect_uris.clone();
        if addresses.is_empty() {
            for uri in &self.settings.redirect_uris {
                let page = address::front_page(uri);
                addresses.extend(page.as_ref().map(|page| page.trim_end_matches('/').into()));
                addresses.extend(page.into_iter().chain([uri.clone()]));
            }
        }
        addresses
    }

    pub(crate) fn is_open_to(&self, session: &Session) -> bool {
        let wanted = &self.settings.groups;
        wanted.is_empty() || wanted.iter().any(|group| session.in_group(group))
    }

    pub(crate) fn admits(&self, session: &Session) -> bool {
        self.is_open_to(session) && (session.is_post_quantum() || !self.settings.post_quantum)
    }
}

impl Registration {
    /// Whether `secret` is the client's. A public client must bring none.
    pub(crate) fn is_proved_by(&self, secret: Option<&str>) -> bool {
        secret.map(digest) == self.secret_digest
    }

    /// The secret is in hexadecimal, which no client escapes and no command takes for an option.
    fn issue(&mut self) -> Issued {
        let secret = hex::encode(rand::random::<[u8; 32]>());
        let client_secret = (!self.client.settings.public).then_some(secret);
        self.secret_digest = client_secret.as_deref().map(digest);
        Issued {
            client_id: self.client.client_id.clone(),
            client_secret,
        }
    }
}

impl Settings {
    /// For the audit trail. Adding a client again is how it is changed, so this says whom it admits.
    fn announcement(&self) -> String {
        let (name, addresses) = (&self.name, self.redirect_uris.join(" "));
        let public = if self.public { "public " } else { "" };
        let key = if self.post_quantum {
            "a post-quantum"
        } else {
            "any"
        };
        let users = match &self.groups[..] {
            [] => "everyone".to_owned(),
            groups => format!("members of \"{}\"", groups.join(",")),
        };
        format!(
            "the {public}client \"{name}\" was added, for {users} with {key} key, at {addresses}"
        )
    }

    fn checked(mut self) -> Result<Self> {
        self.name = tidy(&self.name);
        let is_invisible = |c: char| {
            c.is_control()
                || matches!(c, '\u{200b}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
        };
        if !(1..=MAX_NAME).contains(&self.name.chars().count()) || self.name.contains(is_invisible)
        {
            return Err(Error::InvalidName);
        }
        let (uris, after) = (&mut self.redirect_uris, &mut self.post_logout_redirect_uris);
        if uris.is_empty() || uris.len().max(after.len()).max(self.groups.len()) > MAX_LIST {
            return Err(Error::OutOfRange(MAX_LIST));
        }
        for uri in uris.iter_mut().chain(after.iter_mut()) {
            *uri = address::check(uri)?;
        }
        for group in &mut self.groups {
            *group = pqsk_rp::group_name(group)?;
        }
        Ok(self)
    }
}

fn tidy(name: &str) -> String {
    let composed = ComposingNormalizerBorrowed::new_nfc().normalize(name);
    Vec::from_iter(composed.split_whitespace()).join(" ")
}

fn id_of(name: &str) -> String {
    let hash =
        Sha256::new_with_prefix("pqsk oidc client\0").chain_update(tidy(name).to_lowercase());
    hex::encode(&hash.finalize()[..ID_BYTES])
}

fn is_id(text: &str) -> bool {
    text.len() == 2 * ID_BYTES && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
