//! A board, as OpenSK sees it.

use alloc::string::String;
use alloc::vec::Vec;

use opensk::api::customization::{CustomizationImpl, DEFAULT_CUSTOMIZATION};
use opensk::api::key_store::{self, CBOR_CREDENTIAL_ID_SIZE, KeyStore};
use opensk::api::persist::Persist;
use opensk::ctap::data_formats::{CredentialProtectionPolicy, PublicKeyCredentialDescriptor};
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use opensk::env::Env;
use pq_sig::Run;
use pq_sig::channel::SequentialBatch;
use sha2::{Digest, Sha256};
use sk_cbor::Value;

use crate::authenticator::Config;
use crate::board::Board;
use crate::handle::{Algorithm, Handle, WithHandles};
use crate::host::Host;
use crate::snapshots::Snapshots;
use crate::store::{Flash, decode_credential};

/// The length of a discoverable credential's ID, which is random.
pub(crate) const DISCOVERABLE_ID_LEN: usize = 32;
/// The length of any other credential's ID, which holds its key, encrypted.
pub(crate) const WRAPPED_ID_LEN: usize = CBOR_CREDENTIAL_ID_SIZE;

/// What getInfo reports as `maxCredentialIdLength`. It also tells our client a key of ours.
pub const MAX_ID_LEN: usize = WRAPPED_ID_LEN + pq_sig::HINT_LEN;

/// The most that a request holds besides its list of credentials, and one hinted entry of that.
const REQUEST_OVERHEAD: usize = 768;
const DESCRIPTOR_LEN: usize = 320;

pub(crate) struct Platform<B: Board> {
    pub(crate) host: Host<B>,
    pub(crate) flash: Flash<B::Flash>,
    pub(crate) customization: CustomizationImpl,
    pub(crate) snapshots: Snapshots,
    pub(crate) run: Run,
    #[cfg(feature = "desktop")]
    extras: bool,
}

impl<B: Board> Platform<B> {
    pub(crate) fn new(board: B, flash: Flash<B::Flash>, config: &Config) -> Self {
        let customization = CustomizationImpl {
            max_msg_size: config.max_message_len,
            max_credential_count_in_list: Some(
                ((config.max_message_len - REQUEST_OVERHEAD) / DESCRIPTOR_LEN).max(1),
            ),
            max_supported_resident_keys: flash.max_discoverable(),
            // The counter is one flash write for each assertion, probes included, and lets sites
            // compare notes about a user. `Flash` reports it as 0, which means "none".
            use_signature_counter: false,
            ..DEFAULT_CUSTOMIZATION
        };
        Self {
            snapshots: config.snapshots,
            run: Run::Never,
            host: Host::new(board),
            flash,
            customization,
            #[cfg(feature = "desktop")]
            extras: config.extras,
        }
    }

    /// Names the run in whose epochs leaves may sign. Until then none does.
    pub(crate) fn start_run(&mut self) -> CtapResult<()> {
        if self.snapshots == Snapshots::Impossible {
            self.run = Run::Endless;
            return Ok(());
        }
        if !cfg!(feature = "hash-suite") {
            // This build could not read a record that names a run.
            return Err(Ctap2StatusCode::CTAP2_ERR_VENDOR_INTERNAL_ERROR);
        }
        let held = self.flash.lasting_run()?;
        if held.is_none() {
            // Either the store is new, or the release that wrote it signed random batches.
            let is_kept = SequentialBatch::leave_random_batches(self);
            if !is_kept.map_err(|_| Ctap2StatusCode::CTAP2_ERR_VENDOR_INTERNAL_ERROR)? {
                self.flash.discard_slots()?;
            }
        }
        let mut name = [0; 16];
        self.host.board.random(&mut name);
        match (self.snapshots, held.as_deref()) {
            (Snapshots::None, Some(held)) if held.len() == name.len() => name.copy_from_slice(held),
            (Snapshots::None, _) => {
                self.flash.disclaim_epochs()?;
                self.flash.set_lasting_run(&name)?;
            }
            (_, Some([])) => {}
            // From now on the store may be an old one, so a later `None` must not trust its epochs.
            _ => self.flash.set_lasting_run(&[])?,
        }
        if self.snapshots != Snapshots::Memory {
            self.run = Run::Since(name);
        }
        Ok(())
    }

    /// The algorithms of the credentials that this key makes, besides OpenSK's.
    pub(crate) fn algorithms(&self) -> impl Iterator<Item = Algorithm> + use<B> {
        let snapshots = self.snapshots;
        #[cfg(feature = "desktop")]
        let extras = self.extras;
        Algorithm::all().filter(move |algorithm| match algorithm {
            Algorithm::SdMss(suite) => snapshots.allow(*suite),
            Algorithm::MlDsa44 => true,
            #[cfg(feature = "desktop")]
            Algorithm::LargeMlDsa(_) => extras,
        })
    }

    /// Whether this is a pure credential that can never sign again.
    fn is_retired(&mut self, handle: &Handle) -> CtapResult<bool> {
        if handle
            .suite()
            .is_none_or(|suite| suite.params().has_backup())
        {
            return Ok(false);
        }
        let found = self.flash.find_record(&handle.record_id())?;
        Ok(found.is_none_or(|found| found.record.saved.state.is_frozen()))
    }

    /// Whether this credential would answer with a marker: it is retired, or unsafe among snapshots.
    pub(crate) fn cannot_sign(&mut self, handle: &Handle) -> CtapResult<bool> {
        let is_refused = handle
            .suite()
            .is_some_and(|suite| !self.snapshots.allow(suite));
        Ok(is_refused || self.is_retired(handle)?)
    }

    /// OpenSK draws its master keys on first use. Doing it now keeps probes from writing.
    pub(crate) fn make_master_keys(&mut self) -> CtapResult<()> {
        self.cred_random(false)?;
        Ok(())
    }

    /// The credProtect policy and the private key behind a base ID, if it is this key's for `site`.
    pub(crate) fn credential(
        &mut self,
        site: &str,
        id: &[u8],
    ) -> CtapResult<Option<(Option<CredentialProtectionPolicy>, Value)>> {
        Ok(if id.len() == DISCOVERABLE_ID_LEN {
            let credential = self.flash.discoverable(id)?.filter(|c| c.rp_id == site);
            credential.map(|c| (c.cred_protect_policy, c.wrapped_private_key))
        } else {
            let credential = self.unwrap_credential(id, &Sha256::digest(site))?;
            credential.map(|c| (c.cred_protect_policy, c.wrapped_private_key))
        })
    }

    /// The handle behind a base ID, if that credential is post-quantum.
    pub(crate) fn handle(&mut self, site: &str, id: &[u8]) -> CtapResult<Option<Handle>> {
        let credential = self.credential(site, id)?;
        Ok(credential.and_then(|(_, key)| Handle::from_private_key(key)))
    }

    /// The base ID and handle of the credential that OpenSK will pick for a sign-in, if it is
    /// post-quantum: of those that credProtect allows, the first in `list`, or else the newest.
    pub(crate) fn first_choice(
        &mut self,
        site: &str,
        list: Option<&[PublicKeyCredentialDescriptor]>,
        has_uv: bool,
    ) -> CtapResult<Option<(Vec<u8>, Handle)>> {
        let choice = |id, key| Ok(Handle::from_private_key(key).map(|handle| (id, handle)));
        let Some(list) = list else {
            let stored = self.flash.iter_credentials()?;
            let newest = stored
                .filter_map(|entry| decode_credential(entry.ok()?.1))
                .filter(|c| c.rp_id == site && (has_uv || c.is_discoverable()))
                .max_by_key(|c| c.creation_order);
            return newest.map_or(Ok(None), |c| choice(c.credential_id, c.wrapped_private_key));
        };
        for PublicKeyCredentialDescriptor { key_id: id, .. } in list {
            if let Some((policy, key)) = self.credential(site, id)?
                && (has_uv || policy != Some(CredentialProtectionPolicy::UserVerificationRequired))
            {
                return choice(id.clone(), key);
            }
        }
        Ok(None)
    }

    pub(crate) fn wrapped_handle(
        &mut self,
        site_hash: &[u8],
        id: &[u8],
    ) -> CtapResult<Option<Handle>> {
        let credential = self.unwrap_credential(id, site_hash)?;
        Ok(credential.and_then(|c| Handle::from_private_key(c.wrapped_private_key)))
    }
}

impl<B: Board> key_store::Helper for Platform<B> {}

impl<B: Board> Env for Platform<B> {
    type Rng = Host<B>;
    type UserPresence = Host<B>;
    type Persist = Flash<B::Flash>;
    type KeyStore = Self;
    type Write = String;
    type Customization = CustomizationImpl;
    type HidConnection = Host<B>;
    type Clock = Host<B>;
    type Crypto = WithHandles<B::Crypto>;
    #[cfg(feature = "desktop")]
    type Fingerprint = Host<B>;

    #[cfg(feature = "desktop")]
    fn fingerprint(&mut self) -> &mut Host<B> {
        &mut self.host
    }

    fn rng(&mut self) -> &mut Host<B> {
        &mut self.host
    }

    fn user_presence(&mut self) -> &mut Host<B> {
        &mut self.host
    }

    fn persist(&mut self) -> &mut Flash<B::Flash> {
        &mut self.flash
    }

    fn key_store(&mut self) -> &mut Self {
        self
    }

    fn clock(&mut self) -> &mut Host<B> {
        &mut self.host
    }

    /// OpenSK's debugging output holds secrets, so it goes nowhere.
    fn write(&mut self) -> String {
        String::new()
    }

    fn customization(&self) -> &CustomizationImpl {
        &self.customization
    }

    fn hid_connection(&mut self) -> &mut Host<B> {
        &mut self.host
    }

    fn boots_after_soft_reset(&self) -> bool {
        false
    }
}
