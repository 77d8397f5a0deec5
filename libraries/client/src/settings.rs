//! What a key says of itself, its settings, and its reset.

use pq_sig::Suite;
use pqsk_ctap::{MAX_ID_LEN, VENDOR};
use serde::Serialize;
use sk_cbor::{Value, cbor_array_vec, cbor_map_options};

use crate::cbor::{self, Map};
use crate::pin::{MAX_PIN_LEN, PROTOCOL};
use crate::{Client, Error, Status, Tickets, Token};

const GET_INFO: u8 = 0x04;
const RESET: u8 = 0x07;
const CONFIG: u8 = 0x0D;
const TOGGLE_ALWAYS_UV: u8 = 2;
const SET_MIN_PIN_LENGTH: u8 = 3;
const VENDOR_STATUS: u8 = 1;

/// A key's description of itself.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// The versions of U2F and CTAP that it speaks.
    pub versions: Vec<String>,
    /// The CTAP extensions that it has.
    pub extensions: Vec<String>,
    /// Its model's identifier.
    #[serde(with = "hex")]
    pub aaguid: Vec<u8>,
    /// Its firmware's version.
    pub firmware_version: Option<u64>,
    /// The names of its signature algorithms.
    pub algorithms: Vec<String>,
    /// Its PIN.
    pub pin: PinInfo,
    /// Whether it verifies its user by itself, and so needs no PIN.
    pub built_in_uv: bool,
    /// Whether every request needs the PIN.
    pub always_uv: bool,
    /// Whether its store may be put back, so that it uses neither pure suites nor tickets.
    pub expects_snapshots: bool,
    /// Its space and wear, which only a pqsk key reports.
    pub storage: Option<StorageInfo>,
    /// Its attestation tickets, by issuer, if it is a key that takes them.
    pub tickets: Option<Vec<Tickets>>,
}

/// The state of a key's PIN.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PinInfo {
    /// Whether there is one.
    pub set: bool,
    /// How many wrong PINs would block the key.
    pub retries: Option<u64>,
    /// The least number of code points in a new PIN.
    pub min_length: u64,
    /// Whether the key refuses the PIN until it is changed.
    pub must_change: bool,
}

/// A pqsk key's space and wear.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StorageInfo {
    /// The space for pinned credentials.
    pub total_bytes: u64,
    /// How much of it is unused.
    pub free_bytes: u64,
    /// How many more discoverable credentials fit.
    pub free_discoverable_credentials: u64,
    /// Positions that stay until their credential is deleted.
    pub pinned_positions: u64,
    /// Positions that the key drops when it needs their space.
    pub evictable_positions: u64,
    /// The share of the flash's life that is left, in thousandths.
    pub flash_life_permille: u64,
    /// The key's estimate of how many shallow sign-ins that is.
    pub sign_ins_left: u64,
}

impl Client {
    /// Describes the key. This needs no PIN and no touch.
    pub fn info(&mut self) -> Result<Info, Error> {
        let mut described = self.describe()?;
        if let (true, Some(&protocol)) = (described.info.pin.set, described.pin_protocols.first()) {
            described.info.pin.retries = Some(self.pin_retries(protocol)?);
        }
        if described.is_pqsk {
            let mut status = self.ask(VENDOR, cbor_map_options! { 1 => VENDOR_STATUS })?;
            let tickets = status.optional::<Vec<Map>>(10);
            let tickets = tickets.map(|all| all.into_iter().map(Tickets::parse).collect());
            described.info.tickets = tickets.transpose()?;
            if let Some(algorithms) = status.optional::<Vec<i64>>(11) {
                described.info.algorithms = algorithms.into_iter().map(algorithm_name).collect();
            }
            described.info.expects_snapshots = status.optional(12) == Some(true);
            described.info.storage = Some(Self::storage(status)?);
        }
        Ok(described.info)
    }

    /// Makes the key ask for its PIN at every request, or stop doing so.
    ///
    /// Like the other settings, this needs a token if the key has a PIN.
    pub fn set_always_uv(&mut self, token: Option<&Token>, on: bool) -> Result<(), Error> {
        if self.describe()?.info.always_uv == on {
            return Ok(());
        }
        self.configure(token, TOGGLE_ALWAYS_UV, None)
    }

    /// Raises the minimum length of the PIN. Only a reset lowers it again. Any `sites` replace
    /// those that may read the minimum.
    pub fn set_min_pin_length(
        &mut self,
        token: Option<&Token>,
        length: u64,
        sites: &[String],
    ) -> Result<(), Error> {
        let current = self.pin_info()?.min_length;
        if !(current..=MAX_PIN_LEN as u64).contains(&length) {
            return Err(Error::MinPinLength { current });
        }
        let sites = (!sites.is_empty()).then(|| cbor_array_vec!(sites.iter().cloned()));
        self.configure(
            token,
            SET_MIN_PIN_LENGTH,
            Some(cbor_map_options! { 1 => length, 2 => sites }),
        )
    }

    /// Makes the key refuse its PIN until that is changed.
    pub fn force_pin_change(&mut self, token: &Token) -> Result<(), Error> {
        self.configure(
            Some(token),
            SET_MIN_PIN_LENGTH,
            Some(cbor_map_options! { 3 => true }),
        )
    }

    /// Destroys every credential and the PIN, after a touch. It must be the first thing asked of
    /// a key that was just plugged in.
    pub fn reset(&mut self) -> Result<(), Error> {
        match self.call(RESET, None) {
            Err(Error::Refused(Status::NOT_ALLOWED)) => Err(Error::ResetTooLate),
            result => result.map(drop),
        }
    }

    pub(crate) fn pin_info(&mut self) -> Result<PinInfo, Error> {
        let described = self.describe()?;
        if !described.pin_protocols.contains(&PROTOCOL) {
            return Err(Error::Unsupported("the PIN protocol of CTAP 2.1"));
        }
        Ok(described.info.pin)
    }

    pub(crate) fn describe(&mut self) -> Result<Described, Error> {
        let mut answer = Map::new(self.call(GET_INFO, None)?)?;
        let mut options: Option<Map> = answer.optional(4);
        let mut option = |name| options.as_mut().and_then(|map| map.optional(name)) == Some(true);
        let algorithms = answer.optional::<Vec<Map>>(10).into_iter().flatten();
        let algorithms: Vec<i64> = algorithms
            .filter_map(|mut entry| entry.optional("alg"))
            .collect();
        Ok(Described {
            is_pqsk: answer.optional(8) == Some(MAX_ID_LEN as u64),
            pin_protocols: answer.optional(6).unwrap_or_default(),
            info: Info {
                versions: answer.required(1, "versions")?,
                extensions: answer.optional(2).unwrap_or_default(),
                aaguid: answer.required(3, "aaguid")?,
                firmware_version: answer.optional(14),
                algorithms: algorithms.into_iter().map(algorithm_name).collect(),
                pin: PinInfo {
                    set: option("clientPin"),
                    retries: None,
                    min_length: answer.optional(13).unwrap_or(4),
                    must_change: answer.optional(12) == Some(true),
                },
                built_in_uv: option("uv"),
                always_uv: option("alwaysUv"),
                expects_snapshots: false,
                storage: None,
                tickets: None,
            },
        })
    }

    fn storage(mut status: Map) -> Result<StorageInfo, Error> {
        let mut figure = |key: u8| status.required(key, "a figure of its storage");
        Ok(StorageInfo {
            total_bytes: figure(1)?,
            free_bytes: figure(2)?,
            pinned_positions: figure(3)?,
            evictable_positions: figure(4)?,
            flash_life_permille: figure(5)?,
            sign_ins_left: figure(6)?,
            free_discoverable_credentials: figure(7)?,
        })
    }

    fn configure(
        &mut self,
        token: Option<&Token>,
        subcommand: u8,
        parameters: Option<Value>,
    ) -> Result<(), Error> {
        let encoded = parameters.clone().map_or(Ok(Vec::new()), cbor::encode)?;
        let message = [&[0xFF; 32][..], &[CONFIG, subcommand], &encoded].concat();
        let request = cbor_map_options! {
            1 => subcommand,
            2 => parameters,
            3 => token.map(|_| PROTOCOL),
            4 => token.map(|token| token.authenticate(&message)),
        };
        self.ask(CONFIG, request).map(drop)
    }
}

/// The answer to getInfo.
pub(crate) struct Described {
    info: Info,
    pin_protocols: Vec<u64>,
    /// Another make of key may give our vendor command any meaning, so it is never sent one.
    pub(crate) is_pqsk: bool,
}

pub(crate) fn algorithm_name(algorithm: i64) -> String {
    match (Suite::from_algorithm(algorithm), algorithm) {
        (Some(suite), _) => suite.name().into(),
        (None, -7) => "ES256".into(),
        (None, -8) => "EdDSA".into(),
        (None, -48) => "ML-DSA-44".into(),
        (None, -49) => "ML-DSA-65".into(),
        (None, -50) => "ML-DSA-87".into(),
        (None, _) => format!("COSE {algorithm}"),
    }
}
