//! Attestation tickets, and what the key remembers of the bundles that it once had.
//!
//! Each site has a *drawer* of nine store keys. Every value is framed as a record is.
//!
//! ```text
//! first value of a drawer = u16 key number ‖ issuer
//! the other eight         = one ticket each, until it is spent
//! history                 = entries of issuer's ID (8) ‖ u16 key number ‖ u8 unspent, oldest first
//! ```
//!
//! A drawer's first value outlives its tickets, and moves into the history when the drawer is given
//! to another bundle. So a bundle that comes a second time brings back no ticket that is gone.

use alloc::vec::Vec;

use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use pq_sig::ticket::{Bundle, Issuer, TICKETS_PER_KEY};
use wasefire_store::{Storage, StoreUpdate};
use zeroize::Zeroizing;

use super::record::{LATEST_VERSION, Unsealed, seal, unseal};
use super::space::words;
use super::{FORMAT, Flash, TICKETS};

const HISTORY: usize = TICKETS.start;
const FIRST_DRAWER: usize = HISTORY + 1;
const DRAWERS: usize = 8;
const DRAWER_LEN: usize = 1 + TICKETS_PER_KEY as usize;
const _: () = assert!(FIRST_DRAWER + DRAWERS * DRAWER_LEN <= TICKETS.end);

const ENTRY_LEN: usize = 11;
/// As many as one frame holds.
const MAX_ENTRIES: usize = u8::MAX as usize / ENTRY_LEN;

/// The tickets for one site.
pub(crate) struct Drawer {
    start: usize,
    pub(crate) issuer: Issuer,
    key: u16,
    /// Bit `j` is set if the bundle's ticket `j` is here and intact.
    unspent: u8,
}

/// What installing a bundle would write.
pub(crate) struct Plan {
    drawer: Drawer,
    /// The new history, or `None` if the bundle is in its drawer already.
    history: Option<Vec<u8>>,
}

impl Drawer {
    pub(crate) fn left(&self) -> u32 {
        self.unspent.count_ones()
    }

    /// The store key of the ticket `number`, or of the one with that place in the bundle.
    fn place(&self, number: u32) -> usize {
        self.start + 1 + (number % TICKETS_PER_KEY) as usize
    }

    /// What tells one bundle from another, as an entry of the history starts.
    fn name(&self) -> Vec<u8> {
        [&self.issuer.id()[..], &self.key.to_be_bytes()].concat()
    }
}

impl<S: Storage> Flash<S> {
    pub(crate) fn drawers(&self) -> CtapResult<Vec<Drawer>> {
        let mut drawers = Vec::new();
        for start in self.keys_in(FIRST_DRAWER..TICKETS.end)? {
            if is_first_of_drawer(start) {
                drawers.extend(self.drawer(start)?);
            }
        }
        Ok(drawers)
    }

    pub(crate) fn lowest_ticket(&self, drawer: &Drawer) -> CtapResult<Option<Zeroizing<Vec<u8>>>> {
        let mut tickets = (0..TICKETS_PER_KEY).map(|j| self.read_sealed(drawer.place(j)));
        tickets.find_map(Result::transpose).transpose()
    }

    /// The store has zeroed the ticket when this returns.
    pub(crate) fn delete_ticket(&mut self, drawer: &Drawer, number: u32) -> CtapResult<()> {
        self.apply(&[StoreUpdate::Remove {
            key: drawer.place(number),
        }])
    }

    pub(crate) fn holds_ticket(&self, drawer: &Drawer, number: u32) -> CtapResult<bool> {
        let key = drawer.place(number);
        Ok(!self.keys_in(key..key + 1)?.is_empty())
    }

    /// For a store that was copied or restored, whose tickets may have been spent since.
    pub(crate) fn discard_tickets(&mut self) -> CtapResult<()> {
        let keys = self.keys_in(FIRST_DRAWER..TICKETS.end)?.into_iter();
        keys.filter(|&key| !is_first_of_drawer(key))
            .try_for_each(|key| self.apply(&[StoreUpdate::Remove { key }]))
    }

    /// Decides where `bundle` goes and which of its tickets count, or refuses it. Writes nothing.
    pub(crate) fn plan(&self, bundle: &Bundle, replace: bool) -> CtapResult<Plan> {
        let drawers = self.drawers()?;
        let same_site = |old: &&Drawer| old.issuer.rp_id_hash() == bundle.issuer().rp_id_hash();
        let mut starts = (FIRST_DRAWER..).step_by(DRAWER_LEN).take(DRAWERS);
        let start = (drawers.iter().find(same_site).map(|old| old.start))
            .or_else(|| starts.find(|&start| drawers.iter().all(|old| old.start != start)))
            .or_else(|| {
                drawers
                    .iter()
                    .find(|old| old.left() == 0)
                    .map(|old| old.start)
            })
            .ok_or(Ctap2StatusCode::CTAP2_ERR_KEY_STORE_FULL)?;
        let mut drawer = Drawer {
            start,
            issuer: bundle.issuer().clone(),
            key: bundle.key() as u16,
            unspent: u8::MAX,
        };

        let old = drawers.iter().find(|old| old.start == start);
        let history = match old {
            Some(old) if old.name() == drawer.name() => {
                drawer.unspent = old.unspent;
                None
            }
            Some(old) if old.left() > 0 && !replace => {
                return Err(Ctap2StatusCode::CTAP2_ERR_NOT_ALLOWED);
            }
            _ => Some(self.history_after(old, &mut drawer)?),
        };
        if drawer.left() == 0 {
            return Err(Ctap2StatusCode::CTAP2_ERR_NO_CREDENTIALS);
        }
        Ok(Plan { drawer, history })
    }

    /// Carries out `plan` in one transaction. Returns how many tickets the drawer has then.
    pub(crate) fn install(&mut self, bundle: &Bundle, plan: Plan) -> CtapResult<u32> {
        let Plan { drawer, history } = plan;
        let Some(history) = history else {
            return Ok(drawer.left());
        };
        let first = [&drawer.key.to_be_bytes(), drawer.issuer.as_bytes()].concat();
        let tickets = bundle.tickets().map(|(number, ticket)| {
            let is_unspent = drawer.unspent >> (number % TICKETS_PER_KEY) & 1 == 1;
            (drawer.place(number), is_unspent.then_some(ticket))
        });
        let values: Vec<_> = [(HISTORY, Some(&history[..])), (drawer.start, Some(&first))]
            .into_iter()
            .chain(tickets)
            .map(|(key, body)| {
                (
                    key,
                    body.map(|body| Zeroizing::new(seal(key, super::VERSION, body, &[]))),
                )
            })
            .collect();

        // A release that knows no tickets would make a copy current without discarding them.
        let format = seal(FORMAT, LATEST_VERSION, &[], &[]);
        let mut updates = Vec::from([StoreUpdate::Insert {
            key: FORMAT,
            value: &format[..],
        }]);
        let (mut added, mut freed) = (0, 0);
        for &(key, ref value) in &values {
            let old = self.read(key)?.map(Zeroizing::new);
            freed += old.map_or(0, |old| words(old.len()));
            added += value.as_ref().map_or(0, |value| words(value.len()));
            updates.push(match value {
                Some(value) => StoreUpdate::Insert {
                    key,
                    value: &value[..],
                },
                None => StoreUpdate::Remove { key },
            });
        }
        self.admit(added, freed)?;
        self.apply(&updates)?;
        Ok(drawer.left())
    }

    /// The history once `old` has left and `new` has come. If `new` was here before, it gets back
    /// only the tickets that it had then.
    fn history_after(&self, old: Option<&Drawer>, new: &mut Drawer) -> CtapResult<Vec<u8>> {
        let (history, name) = (self.read_sealed(HISTORY)?.unwrap_or_default(), new.name());
        let mut kept = Vec::new();
        for entry in history.chunks_exact(ENTRY_LEN) {
            match entry.strip_prefix(&name[..]) {
                Some(&[unspent]) => new.unspent = unspent,
                _ => kept.extend(entry),
            }
        }
        if let Some(old) = old {
            kept.extend(old.name());
            kept.push(old.unspent);
        }
        Ok(kept.split_off(kept.len().saturating_sub(MAX_ENTRIES * ENTRY_LEN)))
    }

    fn drawer(&self, start: usize) -> CtapResult<Option<Drawer>> {
        let first = self.read_sealed(start)?.unwrap_or_default();
        let Some((&key, Ok(issuer))) = first
            .split_first_chunk()
            .map(|(key, rest)| (key, Issuer::from_bytes(rest)))
        else {
            return Ok(None);
        };
        let mut drawer = Drawer {
            start,
            issuer,
            key: u16::from_be_bytes(key),
            unspent: 0,
        };
        for j in 0..TICKETS_PER_KEY {
            drawer.unspent |= u8::from(self.read_sealed(drawer.place(j))?.is_some()) << j;
        }
        Ok(Some(drawer))
    }

    /// The body of a value. A damaged one counts as missing.
    fn read_sealed(&self, key: usize) -> CtapResult<Option<Zeroizing<Vec<u8>>>> {
        let value = self.read(key)?.map(Zeroizing::new);
        Ok(value.and_then(|value| match unseal(key, &value) {
            Unsealed::Intact { body, .. } => Some(body.to_vec().into()),
            _ => None,
        }))
    }
}

fn is_first_of_drawer(key: usize) -> bool {
    (key - FIRST_DRAWER).is_multiple_of(DRAWER_LEN)
}
