//! The bytes of a record: one sd-MSS credential's position, and its shallow cache.
//!
//! ```text
//! value = version ‖ u8 length of body ‖ body ‖ checksum (8) ‖ shallow cache
//! body  = record ID (16) ‖ algorithm tag ‖ u32 stamp ‖ state [‖ lineage] ‖ u8 length of site ‖ site ‖ user
//! ```
//!
//! A record of `sdmss-128-hash`, or one that names a run, has the lineage and is version 2. All
//! else is version 1, so an earlier release refuses a store only if that holds such a record.
//!
//! The checksum covers the store key and everything before it. The cache has its own MAC, so
//! damage there costs a few leaves and not the position. Every later version must keep the first
//! line, so that this one can tell "newer" from "damaged".

use alloc::string::String;
use alloc::vec::Vec;

use pq_sig::{Lineage, Saved, State, Suite};
use sha2::{Digest, Sha256};

use crate::handle::{Algorithm, RecordId};

/// The version of everything in the store but a record with a lineage.
pub(crate) const VERSION: u8 = 1;
/// The latest version that this build reads.
pub(super) const LATEST_VERSION: u8 = if cfg!(feature = "hash-suite") { 2 } else { 1 };

const CHECKSUM_LEN: usize = 8;
const MAX_SITE_LEN: usize = 64;
const MAX_USER_LEN: usize = 32;

#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) id: RecordId,
    pub(crate) suite: Suite,
    pub(crate) saved: Saved,
    pub(crate) label: Label,
    pub(crate) shallow_cache: Vec<u8>,
    /// When it was written: the least recent is evicted first.
    pub(crate) stamp: u32,
}

impl Record {
    pub(super) fn encode(&self, key: usize) -> Vec<u8> {
        let Saved { state, lineage } = self.saved;
        let is_needed = self.suite.params().has_hash_backup() || lineage != Lineage::default();
        let lineage = is_needed.then(|| lineage.to_bytes());
        let body = [
            &self.id[..],
            &[Algorithm::SdMss(self.suite).tag()],
            &self.stamp.to_be_bytes(),
            &state.to_bytes(),
            lineage.as_slice().as_flattened(),
            &[self.label.site.len() as u8],
            self.label.site.as_bytes(),
            self.label.user.as_bytes(),
        ];
        let version = VERSION + u8::from(lineage.is_some());
        seal(key, version, &body.concat(), &self.shallow_cache)
    }

    pub(super) fn decode(key: usize, value: &[u8]) -> Option<Self> {
        let Unsealed::Intact {
            version,
            body,
            rest: shallow_cache,
        } = unseal(key, value)
        else {
            return None;
        };
        let (&id, body) = body.split_first_chunk()?;
        let (&tag, body) = body.split_first()?;
        let (&stamp, body) = body.split_first_chunk()?;
        let (state, body) = body.split_first_chunk::<{ State::LEN }>()?;
        let (lineage, body) =
            body.split_at_checked(usize::from(version > VERSION) * Lineage::LEN)?;
        let (&site_len, body) = body.split_first()?;
        let (site, user) = body.split_at_checked(site_len.into())?;
        let Algorithm::SdMss(suite) = Algorithm::from_tag(tag)? else {
            return None;
        };
        Some(Self {
            id,
            suite,
            saved: Saved {
                state: State::from_bytes(state).ok()?,
                lineage: Lineage::from_bytes(lineage).unwrap_or_default(),
            },
            label: Label::new(str::from_utf8(site).ok()?, str::from_utf8(user).ok()?),
            shallow_cache: shallow_cache.to_vec(),
            stamp: u32::from_be_bytes(stamp),
        })
    }

    /// The stamp, unchecked: a damaged one can only change which record is evicted first.
    pub(super) fn peek_stamp(value: &[u8]) -> Option<u32> {
        let stamp = value.get(2 + size_of::<RecordId>() + 1..)?.first_chunk()?;
        Some(u32::from_be_bytes(*stamp))
    }
}

/// Tells a non-discoverable credential's owner which one it is. A discoverable credential has its
/// names already, and an empty label.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) site: String,
    pub(crate) user: String,
}

impl Label {
    /// Keeps the end of a long site, where the registered domain is, and the start of a long name.
    pub(crate) fn new(site: &str, user: &str) -> Self {
        let site = if site.len() > MAX_SITE_LEN {
            let start = site.ceil_char_boundary(site.len() - (MAX_SITE_LEN - '…'.len_utf8()));
            ["…", &site[start..]].concat()
        } else {
            site.into()
        };
        let user = user[..user.floor_char_boundary(MAX_USER_LEN)].into();
        Self { site, user }
    }

    pub(crate) fn is_discoverable(&self) -> bool {
        self.site.is_empty()
    }
}

pub(super) enum Unsealed<'a> {
    Intact {
        version: u8,
        body: &'a [u8],
        rest: &'a [u8],
    },
    Newer(u8),
    Damaged,
}

/// Frames `body`, which is at most 255 bytes, and appends `rest` unprotected.
pub(super) fn seal(key: usize, version: u8, body: &[u8], rest: &[u8]) -> Vec<u8> {
    let head = [version, body.len() as u8];
    [&head, body, &checksum(key, head, body), rest].concat()
}

pub(super) fn unseal(key: usize, value: &[u8]) -> Unsealed<'_> {
    let checked = || {
        let (&[version, len], value) = value.split_first_chunk()?;
        let (body, value) = value.split_at_checked(len.into())?;
        let (&sum, rest) = value.split_first_chunk()?;
        (sum == checksum(key, [version, len], body)).then_some((version, body, rest))
    };
    match checked() {
        Some((version @ VERSION..=LATEST_VERSION, body, rest)) => Unsealed::Intact {
            version,
            body,
            rest,
        },
        Some((version, ..)) if version > LATEST_VERSION => Unsealed::Newer(version),
        _ => Unsealed::Damaged,
    }
}

fn checksum(key: usize, head: [u8; 2], body: &[u8]) -> [u8; CHECKSUM_LEN] {
    let digest = Sha256::new_with_prefix((key as u16).to_be_bytes())
        .chain_update(head)
        .chain_update(body)
        .finalize();
    core::array::from_fn(|i| digest[i])
}
