//! Installing attestation tickets, and counting them (`docs/attestation.md`).

use pq_sig::ticket::{Bundle, Scheme};
use serde::Serialize;
use zeroize::Zeroizing;

use crate::cbor::Map;
use crate::{Client, Error, Status, Token};

const VENDOR_INSTALL_TICKETS: u8 = 5;

/// What a key has left of one issuer's tickets.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tickets {
    /// The issuer's ID.
    #[serde(with = "hex")]
    pub issuer: Vec<u8>,
    /// The scheme's name, which says so if it is not post-quantum.
    pub scheme: String,
    /// How many registrations the key can still attest.
    pub left: u64,
}

impl Client {
    /// Installs one key's tickets, after a touch, and returns how many the key now has for that site.
    ///
    /// The tickets are secret, so open the channel first. A key that has a PIN needs a `token`.
    /// Without `replace`, the key keeps any other unspent tickets for the site, and refuses.
    pub fn install_tickets(
        &mut self,
        token: Option<&Token>,
        bundle: &Bundle,
        replace: bool,
    ) -> Result<u64, Error> {
        let info = self.info()?;
        if info.expects_snapshots {
            return Err(Error::ExpectsSnapshots);
        }
        if info.tickets.is_none() {
            return Err(Error::Unsupported("attestation tickets"));
        }
        let argument = Zeroizing::new([&[replace.into()], bundle.as_bytes()].concat());
        match self.vendor(token, VENDOR_INSTALL_TICKETS, &argument) {
            Ok(mut answer) => answer.required(1, "the number of tickets"),
            Err(Error::Refused(Status::NOT_ALLOWED)) => Err(Error::UnspentTickets),
            Err(Error::Refused(Status(0x2E))) => Err(Error::SpentTickets),
            Err(Error::Refused(Status(0x28))) => Err(Error::NoRoomForTickets),
            Err(Error::Refused(Status(0x26))) => Err(Error::Unsupported(
                "this scheme of tickets; use the hash scheme",
            )),
            Err(error) => Err(error),
        }
    }
}

impl Tickets {
    pub(crate) fn parse(mut entry: Map) -> Result<Self, Error> {
        let number: u64 = entry.required(2, "the tickets' scheme")?;
        let scheme = u8::try_from(number).ok().and_then(Scheme::from_byte);
        Ok(Self {
            issuer: entry.required(1, "the tickets' issuer")?,
            scheme: scheme.map_or_else(|| format!("scheme {number}"), |scheme| scheme.to_string()),
            left: entry.required(3, "the number of tickets")?,
        })
    }
}
