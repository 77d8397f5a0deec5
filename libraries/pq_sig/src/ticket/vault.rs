//! The vault: the only code that makes or opens a ticket, which is `u32 i ‖ secret ‖ rest`.
//!
//! Subkeys are selected only from a [`Spent`] ticket, and only a deletion and its read-back can
//! make one. Selecting consumes it. So a ticket answers one message, whenever the power fails.

use alloc::boxed::Box;
use alloc::vec::Vec;

use zeroize::Zeroizing;

#[cfg(feature = "bilinear")]
use super::bilinear;
use super::{Error, Issuer, MAX_KEYS, N, Scheme, TICKETS_PER_KEY, subsets};
use crate::error::{ParseError, SignError};
use crate::hash::kdf;
use crate::reader::Reader;

const SECRET_LEN: usize = 32;

/// Where a key keeps the tickets of one issuer, as [`Bundle::tickets`] gave them.
///
/// No ticket signs twice as long as nothing brings a deleted one back.
pub trait Device {
    /// Why storage failed.
    type Error;

    /// The intact ticket with the lowest number, if any is left.
    fn lowest(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, Self::Error>;

    /// Erases a ticket, and returns once a power cut can no longer undo that.
    fn delete(&mut self, number: u32) -> Result<(), Self::Error>;

    /// Whether the storage itself, and not a cache of it, still has the ticket.
    fn holds(&mut self, number: u32) -> Result<bool, Self::Error>;
}

/// One key's file: `issuer ‖ 8 tickets`. It is secret, and belongs on one key alone.
pub struct Bundle {
    issuer: Issuer,
    key: u32,
    bytes: Zeroizing<Vec<u8>>,
}

/// Makes the tickets of `keys` keys for the site `rp_id`, in the order of the keys' numbers.
///
/// `seed` must be random and used once. Erase it afterwards: it can make every ticket again.
pub fn issue(
    scheme: Scheme,
    rp_id: &str,
    keys: u32,
    seed: &[u8; 32],
) -> Result<(Issuer, Vec<Bundle>), Error> {
    if !(1..=MAX_KEYS).contains(&keys) {
        return Err(Error::Keys(keys));
    }
    let height = (keys * TICKETS_PER_KEY).next_power_of_two().ilog2() as u8;
    let mint = Mint::new(scheme, height, rp_id, seed)?;
    let bundles = (0..keys).map(|key| mint.bundle(key)).collect();
    Ok((mint.issuer, bundles))
}

impl Bundle {
    /// Reads a key's file, and checks each of its tickets against the issuer's anchor.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes);
        let issuer = Issuer::read(&mut reader)?;
        let len = ticket_len(&issuer);
        reader.require_len(reader.offset() + TICKETS_PER_KEY as usize * len)?;
        let mut key = None;
        for (place, bytes) in (0..).zip(reader.rest().chunks_exact(len)) {
            let Unspent {
                number,
                secret,
                rest,
            } = Unspent::open(&issuer, bytes)?;
            let first = *key.get_or_insert(number / TICKETS_PER_KEY) * TICKETS_PER_KEY;
            if number != first + place
                || number >> issuer.height() != 0
                || !issuer
                    .construction()
                    .is_ticket(&issuer, number, secret, rest)
            {
                return Err(Error::Ticket(place + 1));
            }
        }
        let key = key.expect("the length allows for 8 tickets");
        Ok(Self {
            issuer,
            key,
            bytes: bytes.to_vec().into(),
        })
    }

    /// The encoding, which is secret.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Who issued it.
    pub fn issuer(&self) -> &Issuer {
        &self.issuer
    }

    /// The number by which the site knows the key, and revokes it.
    pub fn key(&self) -> u32 {
        self.key
    }

    /// Each ticket's number and its secret bytes, for a [`Device`] to store.
    pub fn tickets(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let tickets = &self.bytes[self.issuer.as_bytes().len()..];
        (self.key * TICKETS_PER_KEY..).zip(tickets.chunks_exact(ticket_len(&self.issuer)))
    }
}

/// All that ever leaves the vault. Whoever sees it can attest the one message, and no other.
pub(super) struct Released {
    pub(super) number: u32,
    pub(super) randomiser: [u8; N],
    pub(super) selected: Vec<u8>,
}

/// Trades the lowest ticket for the subkeys that `message` selects.
pub(super) fn release<D: Device>(
    issuer: &Issuer,
    device: &mut D,
    message: &[u8],
) -> Result<Released, SignError<D::Error>> {
    if !message.starts_with(issuer.rp_id_hash()) {
        return Err(SignError::NoKey);
    }
    let bytes = device
        .lowest()
        .map_err(SignError::Device)?
        .ok_or(SignError::NoKey)?;
    let ticket = Unspent::open(issuer, &bytes).map_err(SignError::Unreadable)?;
    ticket
        .spend(device)?
        .select(issuer, message)
        .map_err(|_| SignError::Glitch)
}

/// A ticket that its device or its file still holds.
struct Unspent<'a> {
    number: u32,
    secret: &'a [u8],
    rest: &'a [u8],
}

/// A ticket that is durably gone from its device.
struct Spent<'a>(Unspent<'a>);

impl<'a> Unspent<'a> {
    fn open(issuer: &Issuer, bytes: &'a [u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(bytes);
        reader.require_len(ticket_len(issuer))?;
        Ok(Self {
            number: u32::from_be_bytes(reader.array()?),
            secret: reader.take(SECRET_LEN)?,
            rest: reader.rest(),
        })
    }

    fn spend<D: Device>(self, device: &mut D) -> Result<Spent<'a>, SignError<D::Error>> {
        device.delete(self.number).map_err(SignError::Device)?;
        match device.holds(self.number).map_err(SignError::Device)? {
            true => Err(SignError::NotDurable),
            false => Ok(Spent(self)),
        }
    }
}

impl Spent<'_> {
    /// `R` is derived only now, so nobody could choose `message` with the selection in view.
    fn select(self, issuer: &Issuer, message: &[u8]) -> Result<Released, Error> {
        let Unspent {
            number,
            secret,
            rest,
        } = self.0;
        let randomiser = kdf(secret, "r", &[]).as_chunks().0[0];
        let digest = issuer.selection(number, &randomiser, &rest[..issuer.lengths().aux], message);
        let selected = issuer
            .construction()
            .select(issuer, number, secret, rest, digest)?;
        Ok(Released {
            number,
            randomiser,
            selected,
        })
    }
}

/// An issuer that still has its seed.
pub(super) struct Mint<'a> {
    pub(super) issuer: Issuer,
    seed: &'a [u8; 32],
    source: Source,
}

/// What makes the `rest` of each ticket.
enum Source {
    Hash(Box<subsets::Tree>),
    #[cfg(feature = "bilinear")]
    Bilinear,
}

impl<'a> Mint<'a> {
    pub(super) fn new(
        scheme: Scheme,
        height: u8,
        rp_id: &str,
        seed: &'a [u8; 32],
    ) -> Result<Self, Error> {
        let public_seed = &kdf(seed, "public", &[])[..N];
        let (anchor, source) = match scheme {
            Scheme::Hash => {
                let tree = subsets::Tree::new(public_seed, height, |i| secret(seed, i));
                (tree.root().to_vec(), Source::Hash(Box::new(tree)))
            }
            #[cfg(feature = "bilinear")]
            Scheme::Bilinear => (bilinear::anchor(seed).to_vec(), Source::Bilinear),
            #[cfg(not(feature = "bilinear"))]
            Scheme::Bilinear => return Err(Error::NoBilinear),
        };
        let issuer = Issuer::new(scheme, height, public_seed, rp_id, &anchor);
        Ok(Self {
            issuer,
            seed,
            source,
        })
    }

    pub(super) fn bundle(&self, key: u32) -> Bundle {
        let issuer = self.issuer.clone();
        let numbers = key * TICKETS_PER_KEY..(key + 1) * TICKETS_PER_KEY;
        let rests = match &self.source {
            Source::Hash(tree) => tree.paths(numbers.clone()),
            #[cfg(feature = "bilinear")]
            Source::Bilinear => bilinear::rests(&issuer, self.seed, numbers.clone()),
        };
        // With its length known, the buffer never moves, and so leaves no copy behind.
        let len = issuer.as_bytes().len() + numbers.len() * ticket_len(&issuer);
        let mut bytes = Zeroizing::new(Vec::with_capacity(len));
        bytes.extend(issuer.as_bytes());
        for (number, rest) in numbers.zip(rests) {
            bytes.extend(number.to_be_bytes());
            bytes.extend(secret(self.seed, number).iter());
            bytes.extend(rest.iter());
        }
        Bundle { issuer, key, bytes }
    }
}

fn secret(seed: &[u8; 32], number: u32) -> Zeroizing<[u8; SECRET_LEN]> {
    kdf(seed, "ticket", &[&number.to_be_bytes()])
}

fn ticket_len(issuer: &Issuer) -> usize {
    size_of::<u32>() + SECRET_LEN + issuer.lengths().rest
}
