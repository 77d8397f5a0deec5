//! Moving a store with its positions.
//!
//! An exported file could be imported twice, and would then sign each leaf twice. So the
//! destination speaks first: it puts a move token in its anchor, the source retires itself in
//! favour of that token, and the destination's first commit uses the token up.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use sha2::{Digest, Sha256};

use super::anchor::Token;
use super::format::{Standing, field};
use super::{Home, OpenStore, RealDisk, Store, disk};
use crate::{Error, random};

/// A move token: it names the one folder, on one machine, in which a moved store may start. It is
/// no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub(super) Token);

impl Store {
    /// The first step of a move, at the destination. Asking again gives the same token.
    pub fn expect_move(&self) -> Result<Ticket, Error> {
        self.enter_empty()?
            .anchor
            .issue_ticket(&mut RealDisk)
            .map(Ticket)
    }

    /// The second step, at the source. Afterwards the store starts only in the folder that issued
    /// `ticket`, to which it may be copied by any means.
    pub fn retire(&self, ticket: Ticket) -> Result<(), Error> {
        self.open_current()?.retire(ticket.0)
    }

    /// Makes a whole move to another folder on this machine.
    pub fn move_to(&self, folder: impl Into<PathBuf>) -> Result<(), Error> {
        let destination = Self {
            folder: folder.into(),
            ..self.clone()
        };
        let mut source = self.open_current()?;
        if disk::resolve(&destination.folder)?
            .parent()
            .is_some_and(|parent| parent.starts_with(&source.home.path))
        {
            return Err(Error::InsideSource(destination.folder));
        }
        let mut home = destination.enter_empty()?;
        let mut draft = home.draft()?;
        // Finds out whether there is room while the source still works.
        draft.write_durably(&mut RealDisk, 0, &vec![0; 2 * source.sealed.len()])?;

        source.retire(home.anchor.issue_ticket(&mut RealDisk)?)?;
        draft.write_twice(&mut RealDisk, &source.sealed)?;
        home.publish(&mut draft)?;
        drop(draft);
        destination.load(home, Box::new(RealDisk)).map(drop)
    }

    /// Calls off a move. A folder that expects a store stops expecting it. A retired store starts
    /// again, but as a copy, since its positions may be in use elsewhere.
    pub fn abandon_move(&self) -> Result<(), Error> {
        // Entering would create it.
        if !self.folder.exists() {
            return Err(Error::NoStore(self.folder.clone()));
        }
        let mut home = self.enter()?;
        if self.exists() {
            let mut store = self.load(home, Box::new(RealDisk))?;
            if store.header.standing == Standing::Retired {
                return store.commit_as(Standing::Stale, random());
            }
        } else if home.anchor.ticket().is_some() {
            return home.anchor.withdraw_ticket(&mut RealDisk);
        }
        Err(Error::NotMoving(self.folder.clone()))
    }

    pub(super) fn enter_empty(&self) -> Result<Home, Error> {
        let home = self.enter();
        if self.exists() {
            return Err(Error::Occupied(self.folder.clone()));
        }
        home
    }

    fn open_current(&self) -> Result<OpenStore, Error> {
        if !self.exists() {
            return Err(Error::NoStore(self.folder.clone()));
        }
        self.open(Box::new(RealDisk))?.current()
    }
}

impl Ticket {
    /// The token and four check bytes: a store retired for a mistyped token would start nowhere.
    fn to_bytes(self) -> Vec<u8> {
        [&self.0, &Sha256::digest(self.0)[..4]].concat()
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups: Vec<_> = self.to_bytes().chunks(4).map(hex::encode).collect();
        f.write_str(&groups.join("-"))
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let digits: String = text
            .chars()
            .filter(|&c| c != '-' && !c.is_whitespace())
            .collect();
        let bytes = hex::decode(digits).ok().filter(|bytes| bytes.len() == 20);
        let bytes = bytes.ok_or(Error::BadTicket)?;
        let ticket = Self(field(&bytes, 0..16));
        (ticket.to_bytes() == bytes)
            .then_some(ticket)
            .ok_or(Error::BadTicket)
    }
}
