//! Listing and deleting credentials, with the vendor command that `docs/authenticator.md` gives.

use pq_sig::Suite;
use pqsk_ctap::VENDOR;
use serde::Serialize;
use sha2::{Digest, Sha256};
use sk_cbor::{cbor_map, cbor_map_options};

use crate::cbor::{self, Map};
use crate::ceremony::descriptor;
use crate::pin::PROTOCOL;
use crate::settings::algorithm_name;
use crate::{Client, Error, Token};

const VENDOR_LIST: u8 = 2;
const VENDOR_DELETE: u8 = 3;
const CREDENTIAL_MANAGEMENT: u8 = 0x0A;
const DELETE_CREDENTIAL: u8 = 6;
/// More than any key holds, so that a faulty one cannot list for ever.
const MAX_LIST_PAGES: usize = 4096;

/// A credential of which the key keeps something.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Credential {
    /// Its credential ID if it is discoverable, and otherwise the key's name for its position.
    #[serde(with = "hex")]
    pub id: Vec<u8>,
    /// The RP ID. Like the user's name, it is text that a site chose.
    pub site: String,
    /// The user's name, if the key kept it.
    pub user: Option<String>,
    /// The name of its suite or algorithm.
    pub algorithm: String,
    /// Whether it signs in without a user name.
    pub discoverable: bool,
    /// Whether it takes space until it is deleted.
    pub pinned: bool,
    /// Its position, if it is an sd-MSS credential and has one.
    pub position: Option<Position>,
    /// Whether it is an sd-MSS credential whose position is lost, or frozen.
    pub position_lost: bool,
    /// False once a credential without a backup has lost its position.
    pub can_sign: bool,
}

/// Where an sd-MSS credential stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Position {
    /// Its epoch.
    #[serde(with = "hex")]
    pub epoch: Vec<u8>,
    /// Its next unused shallow leaf.
    pub shallow: u64,
    /// Its next unused deep leaf.
    pub deep: u64,
}

impl Client {
    /// Every discoverable credential and every sd-MSS position, by site and user.
    pub fn credentials(&mut self, token: &Token) -> Result<Vec<Credential>, Error> {
        if !self.describe()?.is_pqsk {
            return Err(Error::Unsupported("pqsk's list of credentials"));
        }
        let mut credentials = Vec::new();
        let mut cursor = Vec::new();
        for _ in 0..MAX_LIST_PAGES {
            let mut page = self.vendor(Some(token), VENDOR_LIST, &cursor)?;
            for entry in page.required::<Vec<Map>>(1, "the list")? {
                credentials.push(Credential::parse(entry)?);
            }
            let Some(next) = page.optional(2) else {
                credentials
                    .sort_by(|a, b| (&a.site, &a.user, &a.id).cmp(&(&b.site, &b.user, &b.id)));
                return Ok(credentials);
            };
            cursor = next;
        }
        Err(Error::Malformed("the end of the list"))
    }

    /// Deletes a pinned credential for good, and frees its space.
    pub fn delete_credential(
        &mut self,
        token: &Token,
        credential: &Credential,
    ) -> Result<(), Error> {
        if !credential.pinned {
            return Err(Error::NotPinned);
        }
        if !credential.discoverable {
            return self
                .vendor(Some(token), VENDOR_DELETE, &credential.id)
                .map(drop);
        }
        let parameters = cbor_map! { 2 => descriptor(&credential.id) };
        let message = [vec![DELETE_CREDENTIAL], cbor::encode(parameters.clone())?].concat();
        let proof = token.authenticate(&message);
        let request =
            cbor_map! { 1 => DELETE_CREDENTIAL, 2 => parameters, 3 => PROTOCOL, 4 => proof };
        self.ask(CREDENTIAL_MANAGEMENT, request).map(drop)
    }

    pub(crate) fn vendor(
        &mut self,
        token: Option<&Token>,
        subcommand: u8,
        argument: &[u8],
    ) -> Result<Map, Error> {
        let digest = Sha256::new_with_prefix([VENDOR, subcommand])
            .chain_update(argument)
            .finalize();
        let message = [vec![0x01], cbor::encode(cbor_map! { 1 => &digest[..] })?].concat();
        let request = cbor_map_options! {
            1 => subcommand,
            2 => argument,
            3 => token.map(|_| PROTOCOL),
            4 => token.map(|token| token.authenticate(&message)),
        };
        self.ask(VENDOR, request)
    }
}

impl Credential {
    fn parse(mut entry: Map) -> Result<Self, Error> {
        let algorithm = entry.required(1, "a credential's algorithm")?;
        let discoverable = entry.required(2, "a credential's kind")?;
        let position = match (entry.optional(8), entry.optional(9), entry.optional(10)) {
            (Some(epoch), Some(shallow), Some(deep)) => Some(Position {
                epoch,
                shallow,
                deep,
            }),
            _ => None,
        };
        let suite = Suite::from_algorithm(algorithm);
        let position_lost =
            suite.is_some() && (position.is_none() || entry.optional(11) == Some(true));
        Ok(Self {
            id: entry.required(if discoverable { 6 } else { 7 }, "a credential's ID")?,
            site: entry.required(4, "a credential's site")?,
            user: entry.optional(5),
            algorithm: algorithm_name(algorithm),
            discoverable,
            pinned: entry.required(3, "a credential's pinned state")?,
            position,
            position_lost,
            can_sign: !position_lost || suite.is_some_and(|suite| suite.params().has_backup()),
        })
    }
}
