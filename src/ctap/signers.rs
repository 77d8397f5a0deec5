//! sd-MSS signers: how they reach the flash, and those kept in RAM with work done ahead.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use pq_sig::{Cache, Device, HINT_LEN, Marker, Part, Run, Saved, SignError, Signer, State, Suite};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::authenticator::Config;
use crate::board::{Board, Event};
use crate::env::Platform;
use crate::handle::{Algorithm, Handle, RecordId};
use crate::store::{Discoverable, Found, Label, Record};
use crate::waiting::{ExpectedSignIn, Waiting};

/// A seed that no credential has had. It is not `Clone`, so it becomes at most one.
pub(crate) struct NewCredential {
    pub(crate) handle: Handle,
    /// With some or all of its key generated, in the pool or during the wait for the touch.
    pub(crate) signer: Option<Box<Signer>>,
}

/// An approved sign-in.
pub(crate) struct Challenge<'a> {
    pub(crate) site: &'a str,
    pub(crate) discoverable: bool,
    pub(crate) hint: Option<&'a [u8; HINT_LEN]>,
    pub(crate) auth_data: &'a [u8],
    pub(crate) client_data_hash: &'a [u8; 32],
}

/// A recently used signer. `state` only says which leaves to compute ahead: what signs is always
/// the state in flash.
struct Ready {
    id: RecordId,
    signer: Box<Signer>,
    state: State,
}

pub(crate) struct Signers {
    /// The furthest along first.
    pool: VecDeque<NewCredential>,
    /// The most recently used first.
    ready: VecDeque<Ready>,
    max_pool: usize,
    max_ready: usize,
    glitch_checks: bool,
}

impl Signers {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            pool: VecDeque::new(),
            ready: VecDeque::new(),
            max_pool: config.pool,
            max_ready: config.ready_signers,
            glitch_checks: config.glitch_checks,
        }
    }

    /// Does one slice of idle work, sign-ins before registrations. Returns whether there was any.
    pub(crate) fn prepare(&mut self, board: &mut impl Board) -> bool {
        if self
            .ready
            .iter_mut()
            .any(|ready| ready.signer.prepare(&ready.state))
        {
            return true;
        }
        if self.pool.len() < self.max_pool {
            let handle = draw_handle(Algorithm::SdMss(Suite::DEFAULT), &[], board);
            let signer = Some(self.new_signer(&handle, Suite::DEFAULT));
            self.pool.push_back(NewCredential { handle, signer });
            return true;
        }
        let mut signers = self.pool.iter_mut().filter_map(|new| new.signer.as_mut());
        signers.any(|signer| signer.prepare_registration(|bytes| board.random(bytes)))
    }

    pub(crate) fn new_credential(
        &mut self,
        algorithm: Algorithm,
        client_data_hash: &[u8],
        board: &mut impl Board,
    ) -> NewCredential {
        let pooled = self
            .pool
            .pop_front_if(|new| new.handle.algorithm == algorithm);
        pooled.unwrap_or_else(|| NewCredential {
            handle: draw_handle(algorithm, client_data_hash, board),
            signer: None,
        })
    }

    /// Returns to the pool a credential whose seed was never used, if it belongs there.
    pub(crate) fn put_back(&mut self, credential: NewCredential) {
        if credential.signer.is_some()
            && credential.handle.suite() == Some(Suite::DEFAULT)
            && self.pool.len() < self.max_pool
        {
            self.pool.push_front(credential);
        }
    }

    /// Lends the key generation of an sd-MSS credential to the wait for the touch.
    #[inline(never)]
    pub(crate) fn expect_registration(&self, credential: &mut NewCredential) -> Option<Waiting> {
        let NewCredential { handle, signer } = credential;
        let suite = handle.suite()?;
        let signer = signer.take();
        Some(Waiting::Registration(
            signer.unwrap_or_else(|| self.new_signer(handle, suite)),
        ))
    }

    /// Lends the signer of an sd-MSS credential that has a position to the wait for the touch.
    #[inline(never)]
    pub(crate) fn expect_sign_in<B: Board>(
        &mut self,
        env: &mut Platform<B>,
        handle: &Handle,
        hint: Option<[u8; HINT_LEN]>,
    ) -> CtapResult<Option<Waiting>> {
        let Some(suite) = handle.suite() else {
            return Ok(None);
        };
        let mut slot = Slot::new(env, handle, suite, Place::Lost, Label::default());
        let signer = self.resume(&mut slot, handle, None)?;
        Ok(slot.load()?.map(|Saved { state, .. }| {
            Waiting::SignIn(ExpectedSignIn {
                id: slot.id,
                signer,
                state,
                hint,
            })
        }))
    }

    /// Wipes the seeds in use from RAM, since a credential was deleted.
    pub(crate) fn forget(&mut self) {
        self.ready.clear();
    }

    /// Generates the key, and saves its first position together with `discoverable`.
    #[inline(never)]
    pub(crate) fn register<B: Board>(
        &mut self,
        env: &mut Platform<B>,
        credential: NewCredential,
        suite: Suite,
        discoverable: Option<Discoverable>,
        label: Label,
    ) -> CtapResult<pq_sig::Record> {
        let NewCredential { handle, signer } = credential;
        self.ready.truncate(self.max_ready.saturating_sub(1));
        let mut signer = signer.unwrap_or_else(|| self.new_signer(&handle, suite));
        let mut slot = Slot::new(env, &handle, suite, Place::New(discoverable), label);
        let record = signer.register(&mut slot).map_err(status)?;
        self.keep(&slot, signer);
        Ok(record)
    }

    /// Returns a signature, or the marker that says why there is none.
    #[inline(never)]
    pub(crate) fn sign<B: Board>(
        &mut self,
        env: &mut Platform<B>,
        handle: &Handle,
        suite: Suite,
        challenge: &Challenge<'_>,
        expected: Option<ExpectedSignIn>,
    ) -> CtapResult<Vec<u8>> {
        let site = challenge.site;
        let label = if challenge.discoverable {
            Label::default()
        } else {
            Label::new(site, "")
        };
        let mut slot = Slot::new(env, handle, suite, Place::Lost, label);
        let mut signer = self.resume(&mut slot, handle, expected)?;
        let signature = signer
            .sign(
                &mut slot,
                challenge.hint,
                challenge.auth_data,
                challenge.client_data_hash,
            )
            .map_err(status)?;
        self.keep(&slot, signer);

        if let Some(marker) = Marker::from_signature(signature.as_bytes()) {
            env.host.board.observe(&Event::Refused {
                site,
                suite,
                marker,
            });
        }
        Ok(signature.into_bytes())
    }

    /// The public key at the current position, or the parameters alone if that is lost.
    #[inline(never)]
    pub(crate) fn public_key<B: Board>(
        &mut self,
        env: &mut Platform<B>,
        handle: &Handle,
        suite: Suite,
    ) -> CtapResult<Vec<u8>> {
        let mut slot = Slot::new(env, handle, suite, Place::Lost, Label::default());
        let mut signer = self.resume(&mut slot, handle, None)?;
        Ok(match signer.public_key(&mut slot).map_err(status)? {
            Some(record) => record.to_bytes(),
            None => suite.params().to_bytes().to_vec(),
        })
    }

    /// Points `slot` at the credential's record, and returns its signer with all known leaves.
    #[inline(never)]
    fn resume<B: Board>(
        &mut self,
        slot: &mut Slot<'_, B>,
        handle: &Handle,
        expected: Option<ExpectedSignIn>,
    ) -> CtapResult<Box<Signer>> {
        let found = slot.env.flash.find_record(&slot.id)?;
        let index = self.ready.iter().position(|ready| ready.id == slot.id);
        let ready = index.and_then(|index| self.ready.remove(index));
        let expected = expected.filter(|expected| expected.id == slot.id);
        let signer = match expected.map(|e| e.signer).or(ready.map(|r| r.signer)) {
            Some(signer) => signer,
            None => {
                self.ready.truncate(self.max_ready.saturating_sub(1));
                let mut signer = self.new_signer(handle, slot.suite);
                if let Some(Found { key, record }) = &found {
                    signer.import_cache(&record.shallow_cache);
                    signer.import_cache(&slot.env.flash.deep_cache(*key)?);
                }
                signer
            }
        };
        if let Some(Found { key, record }) = found {
            slot.place = Place::At(key);
            slot.label = record.label;
        }
        Ok(signer)
    }

    fn keep<B: Board>(&mut self, slot: &Slot<'_, B>, signer: Box<Signer>) {
        if let Some(state) = slot.last_read {
            self.ready.push_front(Ready {
                id: slot.id,
                signer,
                state,
            });
            self.ready.truncate(self.max_ready);
        }
    }

    #[inline(never)]
    fn new_signer(&self, handle: &Handle, suite: Suite) -> Box<Signer> {
        let signer = Signer::new(suite.params(), handle.signer_seed());
        Box::new(signer.with_glitch_checks(self.glitch_checks))
    }
}

/// The request is mixed in because resumed memory may bring back the generator too.
fn draw_handle(algorithm: Algorithm, client_data_hash: &[u8], board: &mut impl Board) -> Handle {
    let mut seed = Zeroizing::new([0; 32]);
    board.random(&mut *seed);
    let hash = Sha256::new_with_prefix(seed.as_slice()).chain_update(client_data_hash);
    hash.finalize_into((&mut *seed).into());
    Handle { algorithm, seed }
}

fn status(error: SignError<Ctap2StatusCode>) -> Ctap2StatusCode {
    match error {
        SignError::Device(status) => status,
        SignError::CounterLimit => Ctap2StatusCode::CTAP2_ERR_LIMIT_EXCEEDED,
        _ => Ctap2StatusCode::CTAP2_ERR_VENDOR_HARDWARE_FAILURE,
    }
}

/// One credential's view of the key.
struct Slot<'a, B: Board> {
    env: &'a mut Platform<B>,
    id: RecordId,
    suite: Suite,
    place: Place,
    label: Label,
    last_read: Option<State>,
}

/// Where a credential's record is.
enum Place {
    /// It is being registered, and a discoverable credential waits to be written with it.
    New(Option<Discoverable>),
    /// It was evicted, damaged or dropped after a restore.
    Lost,
    At(usize),
}

impl<'a, B: Board> Slot<'a, B> {
    fn new(
        env: &'a mut Platform<B>,
        handle: &Handle,
        suite: Suite,
        place: Place,
        label: Label,
    ) -> Self {
        Self {
            env,
            id: handle.record_id(),
            suite,
            place,
            label,
            last_read: None,
        }
    }
}

impl<B: Board> Device for Slot<'_, B> {
    type Error = Ctap2StatusCode;

    #[inline(never)]
    fn load(&mut self) -> CtapResult<Option<Saved>> {
        let found = match self.place {
            Place::At(key) => self.env.flash.record_at(key)?,
            Place::New(_) | Place::Lost => None,
        };
        let found = found.filter(|found| found.record.id == self.id);
        let saved = found.map(|found| found.record.saved);
        self.last_read = saved.map(|saved| saved.state);
        Ok(saved)
    }

    #[inline(never)]
    fn save(&mut self, saved: &Saved, cache: &Cache) -> CtapResult<()> {
        let flash = &mut self.env.flash;
        let record = Record {
            id: self.id,
            suite: self.suite,
            saved: *saved,
            label: self.label.clone(),
            shallow_cache: cache.export(Part::Shallow),
            stamp: flash.next_stamp(),
        };
        let key = match &self.place {
            Place::New(discoverable) => flash.add_record(&record, discoverable.as_ref())?,
            Place::Lost => flash.revive_record(&record)?,
            Place::At(key) => flash.replace_record(*key, &record).map(|()| *key)?,
        };
        self.place = Place::At(key);
        if cache.changed(Part::Deep) {
            flash.save_deep_cache(key, cache.export(Part::Deep))?;
        }
        Ok(())
    }

    fn run(&mut self) -> Run {
        match self.env.snapshots.allow(self.suite) {
            true => self.env.run,
            false => Run::Never,
        }
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.env.host.board.random(bytes);
    }

    fn progress(&mut self) -> CtapResult<()> {
        self.env.host.keep_alive()
    }
}
