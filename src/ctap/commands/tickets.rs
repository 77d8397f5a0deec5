//! Attestation by tickets (`docs/attestation.md`): installing them, counting them, spending one.

use alloc::vec::Vec;

use opensk::ctap::data_formats::{ES256_ALGORITHM, PackedAttestationStatement};
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use pq_sig::SignError;
use pq_sig::ticket::{self, Bundle};
use sk_cbor::{Value, cbor_map};
use zeroize::Zeroizing;

use super::{INTERNAL, INVALID_PARAMETER};
use crate::authenticator::Authenticator;
use crate::board::{Action, Board, Event};
use crate::cbor;
use crate::store::Drawer;

impl<B: Board> Authenticator<B> {
    /// Spends a ticket on this registration, if the key has one for its site.
    ///
    /// Firefox passes on no other format or algorithm, so the statement goes as `packed` ES256.
    #[inline(never)]
    pub(super) fn ticket_statement(
        &mut self,
        auth_data: &[u8],
        client_data_hash: &[u8],
    ) -> CtapResult<Option<PackedAttestationStatement>> {
        let mut drawers = self.env.flash.drawers()?.into_iter();
        let Some(drawer) = drawers.find(|d| auth_data.starts_with(d.issuer.rp_id_hash())) else {
            return Ok(None);
        };
        if self.env.snapshots.are_expected() {
            // A rollback would bring back a ticket that has signed.
            self.env.host.board.observe(&Event::TicketWithheld);
            return Ok(None);
        }
        let message = [auth_data, client_data_hash].concat();
        match ticket::attest(&drawer.issuer, &mut Opened(self, &drawer), &message) {
            Ok(sig) => Ok(Some(PackedAttestationStatement {
                alg: ES256_ALGORITHM,
                sig,
                x5c: None,
                ecdaa_key_id: None,
            })),
            Err(SignError::NoKey) => Ok(None),
            Err(SignError::Device(status)) => Err(status),
            Err(_) => Err(INTERNAL),
        }
    }

    /// Takes `u8 replace ‖ bundle`. The touch comes last, so nobody is asked for one in vain.
    #[inline(never)]
    pub(super) fn install_tickets(&mut self, argument: &[u8]) -> CtapResult<Vec<u8>> {
        if self.env.snapshots.are_expected() {
            return Err(Ctap2StatusCode::CTAP2_ERR_NOT_ALLOWED);
        }
        let [replace @ (0 | 1), bundle @ ..] = argument else {
            return Err(INVALID_PARAMETER);
        };
        let bundle = Bundle::from_bytes(bundle).map_err(|error| match error {
            ticket::Error::NoBilinear | ticket::Error::UnknownScheme(_) => {
                Ctap2StatusCode::CTAP2_ERR_UNSUPPORTED_ALGORITHM
            }
            _ => INVALID_PARAMETER,
        })?;
        let plan = self.env.flash.plan(&bundle, *replace == 1)?;
        self.require_touch(Action::InstallTickets)?;
        let left = self.env.flash.install(&bundle, plan)?;
        cbor::success(cbor_map! { 1 => left }, 0)
    }

    /// For the status, which anyone may read: so it has neither the site nor the key's number.
    pub(super) fn tickets_left(&self) -> CtapResult<Value> {
        let entry = |drawer: &Drawer| {
            cbor_map! {
                1 => &drawer.issuer.id()[..],
                2 => drawer.issuer.scheme() as u8,
                3 => drawer.left(),
            }
        };
        Ok(Value::array(
            self.env.flash.drawers()?.iter().map(entry).collect(),
        ))
    }
}

/// One drawer of a key, as the vault sees it.
struct Opened<'a, B: Board>(&'a mut Authenticator<B>, &'a Drawer);

impl<B: Board> ticket::Device for Opened<'_, B> {
    type Error = Ctap2StatusCode;

    fn lowest(&mut self) -> CtapResult<Option<Zeroizing<Vec<u8>>>> {
        self.0.env.flash.lowest_ticket(self.1)
    }

    fn delete(&mut self, number: u32) -> CtapResult<()> {
        self.0.env.flash.delete_ticket(self.1, number)?;
        self.0.commit()
    }

    fn holds(&mut self, number: u32) -> CtapResult<bool> {
        self.0.env.flash.holds_ticket(self.1, number)
    }
}
