//! The key's side: registration and signing (protocol, sections 5 and 7).
//!
//! Every answer is made in the same order. Decide; compute the public values, which is slow,
//! harmless and can be cancelled; save the new position and read it back; and only then touch
//! anything that must stay secret until that position is durable. A slow processor may unfold a
//! leaf's private key while it waits (`ahead`), but that signs only after the same commit.

mod ahead;
mod spending;

use alloc::vec::Vec;
use core::ops::Range;

use zeroize::Zeroizing;

use self::spending::{Spending, Unfolded};
use super::backup::{Body, hash, hybrid};
use super::cache::{Cache, Part};
use super::device::{Device, Saved};
use super::hint::{HINT_LEN, HintKey};
use super::lineage::Lineage;
use super::one_time::{Announcement, OneTime};
use super::params::{Kind, Params};
use super::record::{Record, window};
use super::rules::{self, Action, Leaf};
use super::secrets::Seed;
use super::state::State;
use crate::answer::{Marker, Tier};
use crate::error::SignError;
use crate::hash::Node;
use crate::leaves::{Effort, Keys};
use crate::position::{Epoch, Position};
use crate::reader::COUNTER_LIMIT;
use crate::wots::Points;

/// The private side of one credential.
///
/// It keeps no position of its own: each signature is had in exchange for one that its
/// [`Device`] has saved and read back.
pub struct Signer {
    params: Params,
    seed: Seed,
    hint_key: HintKey,
    effort: Effort,
    keys: Keys,
    cache: Cache,
    /// What the verifier keeps of the backup key of the epoch in `keys`, once it is computed.
    commitment: Option<Node>,
    hybrid: hybrid::Expanded,
    /// An epoch that was prepared for registration, and has never left this signer.
    prepared: Option<Epoch>,
    /// The leaf that is expected to sign next. Being secret, it stays out of the cache.
    unfolded: Option<Unfolded>,
}

/// A key's answer: a signature, or a [`Marker`] in place of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    bytes: Vec<u8>,
    tier: Option<Tier>,
}

/// A state that the device has saved and read back. Only [`Signer::commit`] makes one.
struct Committed(State);

type Outcome<T, D> = Result<T, SignError<<D as Device>::Error>>;

impl Signer {
    /// A signer with an empty cache. This computes no leaf.
    pub fn new(params: Params, seed: Seed) -> Self {
        Self {
            params,
            hint_key: seed.hint_key(),
            effort: Effort::PLAIN,
            keys: Keys::new(&seed.0, params.n(), Epoch::default()),
            cache: Cache::new(params, &seed),
            commitment: None,
            hybrid: hybrid::Expanded::default(),
            prepared: None,
            unfolded: None,
            seed,
        }
    }

    /// Against induced faults: computes each public value twice, and verifies before releasing.
    #[must_use]
    pub fn with_glitch_checks(mut self, on: bool) -> Self {
        self.effort.twice = on;
        self
    }

    /// Generates large windows on up to `threads` threads.
    #[cfg(feature = "std")]
    #[must_use]
    pub fn with_threads(mut self, threads: core::num::NonZeroUsize) -> Self {
        self.effort.threads = threads.get().min(64);
        self
    }

    /// Takes what [`Cache::export`] gave, and says whether it is this credential's and intact.
    pub fn import_cache(&mut self, bytes: &[u8]) -> bool {
        self.cache.import(bytes)
    }

    /// What the device was last offered, for this project's fuzzers.
    #[cfg(feature = "measure")]
    #[doc(hidden)]
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Starts the credential's first epoch, saves it, and returns the public key.
    pub fn register<D: Device>(&mut self, device: &mut D) -> Outcome<Record, D> {
        let epoch = self
            .prepared
            .take()
            .unwrap_or_else(|| Epoch(random(device)));
        let state = State::start_of(epoch, Epoch::default(), None);
        let record = self.record(state.position, device)?;
        let lineage = match self.params.has_backup() {
            true => Lineage::first(device.run()),
            false => Lineage::default(),
        };
        self.commit(device, Saved { state, lineage })?;
        Ok(record)
    }

    /// The public key at the saved position, unless the device has none.
    pub fn public_key<D: Device>(&mut self, device: &mut D) -> Outcome<Option<Record>, D> {
        let saved = device.load().map_err(SignError::Device)?;
        saved
            .map(|saved| self.record(saved.state.position, device))
            .transpose()
    }

    /// Signs `auth_data ‖ client_data_hash` with the key that `hint` calls for.
    ///
    /// A hint that this credential's verifier did not make counts as none.
    pub fn sign<D: Device>(
        &mut self,
        device: &mut D,
        hint: Option<&[u8; HINT_LEN]>,
        auth_data: &[u8],
        client_data_hash: &[u8; 32],
    ) -> Outcome<Signature, D> {
        let unfolded = self.unfolded.take();
        let saved = device.load().map_err(SignError::Device)?;
        let hint = hint.and_then(|hint| self.authenticate(hint));
        let message = [auth_data, client_data_hash];
        match rules::decide(self.params, device.run(), saved, hint) {
            Action::Refuse(marker) => Ok(marker.into()),
            Action::Freeze(frozen) => self.commit(device, frozen).map(|_| Marker::Retired.into()),
            Action::Spend(saved, leaf) => self.spend(device, saved, leaf, unfolded, message),
            Action::Backup(saved) => self.sign_backup(device, &saved, message),
            Action::Skip(mut saved) => {
                saved.state.position.shallow += 1;
                if saved.state.position.shallow >= COUNTER_LIMIT {
                    return Err(SignError::CounterLimit);
                }
                self.move_and_sign_backup(device, &saved, message)
            }
            Action::NewEpoch {
                parent,
                reason,
                lineage,
            } => {
                let epoch = self.seed.epoch(&random(device), client_data_hash);
                let state = State::start_of(epoch, parent, Some(reason));
                self.move_and_sign_backup(device, &Saved { state, lineage }, message)
            }
        }
    }

    /// The public key at `position`. It holds the hint proof, so it leaves only once that is durable.
    fn record<D: Device>(&mut self, position: Position, device: &mut D) -> Outcome<Record, D> {
        let root = self.cover_public_key(position, device)?;
        Ok(Record {
            params: self.params,
            position,
            commitment: self.commitment(&mut || device.progress())?,
            hint_proof: self.effort.checked(|| self.seed.hint_proof(position))?,
            hint_key: self.effort.checked(|| self.seed.hint_key())?,
            leaves: window(self.shallow_window(position), &[]),
            root,
        })
    }

    /// The position in `hint`, if this key has been there.
    fn authenticate(&self, hint: &[u8; HINT_LEN]) -> Option<Position> {
        let (position, hint_proof) = self.hint_key.unmask(hint)?;
        (self.seed.hint_proof(position) == hint_proof).then_some(position)
    }

    /// Saves the next position, then signs with the one-time key just passed.
    #[inline(never)] // Keeps this frame off the stack under a backup signature.
    fn spend<D: Device>(
        &mut self,
        device: &mut D,
        Saved { state, lineage }: Saved,
        leaf: Leaf,
        unfolded: Option<Unfolded>,
        message: [&[u8]; 2],
    ) -> Outcome<Signature, D> {
        let spending = Spending::new(self.params, state, leaf).ok_or(SignError::CounterLimit)?;
        let (part, index, next) = (spending.part, spending.index, spending.next.position);
        let unfolded = unfolded.filter(|unfolded| unfolded.is_for(&spending));
        let points = unfolded.as_ref().map(|unfolded| &unfolded.points);

        self.enter(next.epoch)?;
        for (part, range) in spending.needs(self.effort) {
            self.cover(part, range, device)?;
        }
        let leaves = self.cache.leaves(part);
        let path = spending.proof.map_or_else(Vec::new, |window| {
            window.path(&self.keys.hasher, leaves.get(window.leaves()), index)
        });
        let twice = self.effort.twice;
        let expected = twice.then(|| Node::new(leaves.get(index..index + 1)));
        let root = spending
            .with_root
            .then(|| self.cover_root(next.deep, device))
            .transpose()?;

        let state = spending.next;
        let committed = self.commit(device, Saved { state, lineage })?;
        let mut bytes = self.sign_one_time(committed, &spending, root, points, message)?;
        bytes.extend(path);

        if twice && self.recover(next, &bytes, points, message) != expected {
            return Err(SignError::Glitch);
        }
        let tier = match part {
            Part::Shallow => Tier::Shallow,
            Part::Deep => Tier::Deep,
        };
        Ok(Signature {
            bytes,
            tier: Some(tier),
        })
    }

    /// The one place where a leaf signs. It is the last one spent at the committed position, and
    /// `points` must be that leaf's.
    fn sign_one_time<E>(
        &self,
        Committed(state): Committed,
        spending: &Spending,
        root: Option<Node>,
        points: Option<&Points>,
        message: [&[u8]; 2],
    ) -> Result<Vec<u8>, SignError<E>> {
        let announced = spending.announced.clone();
        let announcement = Announcement {
            is_deep: spending.part == Part::Deep,
            position: state.position,
            randomiser: &self
                .effort
                .checked(|| self.seed.randomiser(self.params.n(), state.position))?,
            leaves: self.cache.leaves(Part::Shallow).get(announced),
            root: root.as_deref(),
        };
        let Keys { hasher, secret, .. } = &self.keys;
        let (wots, leaf) = announcement.signer(self.params);
        let digest = announcement.digest(hasher, message);
        let mut bytes = announcement.encode(self.params);
        match points {
            Some(points) => points.sign(hasher, &digest, &mut bytes),
            None => wots.sign(hasher, secret, leaf, &digest, &mut bytes),
        }
        Ok(bytes)
    }

    /// The leaf that a verifier would find behind our own signature.
    fn recover(
        &self,
        position: Position,
        signature: &[u8],
        points: Option<&Points>,
        message: [&[u8]; 2],
    ) -> Option<Node> {
        let hasher = &self.keys.hasher;
        let signature = OneTime::parse(self.params, position, signature).ok()?;
        match points {
            Some(points) => {
                let digest = signature.announcement.digest(hasher, message);
                points.recover(hasher, &digest, signature.chains)
            }
            None => Some(signature.recover(self.params, hasher, message)),
        }
    }

    fn move_and_sign_backup<D: Device>(
        &mut self,
        device: &mut D,
        saved: &Saved,
        message: [&[u8]; 2],
    ) -> Outcome<Signature, D> {
        self.cover_public_key(saved.state.position, device)?;
        self.commit(device, *saved)?;
        self.sign_backup(device, saved, message)
    }

    /// Announces `saved`, which is durable, under the backup key that its verifier holds.
    fn sign_backup<D: Device>(
        &mut self,
        device: &mut D,
        saved: &Saved,
        message: [&[u8]; 2],
    ) -> Outcome<Signature, D> {
        let params = self.params;
        let mut bytes = self.announce(device, saved)?;
        if params.has_hash_backup() {
            self.prove_by_hash(device, saved.state.parent, message, &mut bytes)?;
        } else {
            let randomness = Zeroizing::new([random(device), random(device)]);
            hybrid::sign(
                params,
                &self.seed,
                &mut self.hybrid,
                message,
                &randomness,
                &mut bytes,
            );
            if self.effort.twice && !hybrid::is_consistent(params, &bytes, message) {
                self.hybrid = hybrid::Expanded::default();
                return Err(SignError::Glitch);
            }
        }
        Ok(Signature {
            bytes,
            tier: Some(Tier::Backup),
        })
    }

    /// The body of a backup signature.
    #[inline(never)] // Keeps this frame off the stack under ML-DSA's very large one.
    fn announce<D: Device>(&mut self, device: &mut D, saved: &Saved) -> Outcome<Vec<u8>, D> {
        let position = saved.state.position;
        let root = self.cover_public_key(position, device)?;
        let next_key = self.commitment.filter(|_| self.params.has_hash_backup());
        let body = Body {
            state: saved.state,
            renewed: saved.lineage.renewed,
            hint_proof: self.effort.checked(|| self.seed.hint_proof(position))?,
            leaves: self.shallow_window(position),
            root: &root,
            next_key: next_key.as_deref(),
        };
        Ok(body.encode(self.params))
    }

    /// Appends to `bytes`, which hold the body, the signature by `epoch`'s backup key.
    #[inline(never)]
    fn prove_by_hash<D: Device>(
        &self,
        device: &mut D,
        epoch: Epoch,
        message: [&[u8]; 2],
        bytes: &mut Vec<u8>,
    ) -> Outcome<(), D> {
        let key = hash::Key::new(&self.seed, epoch, self.effort)?;
        let (params, body) = (self.params.to_bytes(), bytes.clone());
        let parts = hash::signed_parts(&params, &body, message);
        let randomness = Zeroizing::new(random(device));
        key.sign(&parts, &randomness, &mut || device.progress(), bytes)
    }

    fn commit<D: Device>(&mut self, device: &mut D, saved: Saved) -> Outcome<Committed, D> {
        self.cache.trim(saved.state.position);
        device
            .save(&saved, &self.cache)
            .map_err(SignError::Device)?;
        self.cache.mark_saved();
        if device.load().map_err(SignError::Device)? != Some(saved) {
            return Err(SignError::NotDurable);
        }
        Ok(Committed(saved.state))
    }

    fn enter<E>(&mut self, epoch: Epoch) -> Result<(), SignError<E>> {
        self.cache.enter(epoch);
        if self.keys.epoch != epoch {
            self.keys = self
                .effort
                .checked(|| Keys::new(&self.seed.0, self.params.n(), epoch))?;
            self.commitment.take_if(|_| self.params.has_hash_backup());
        }
        Ok(())
    }

    /// Computes all that a backup signature announces at `position`, and returns the deep root.
    fn cover_public_key<D: Device>(
        &mut self,
        position: Position,
        device: &mut D,
    ) -> Outcome<Node, D> {
        self.enter(position.epoch)?;
        self.cover(
            Part::Shallow,
            self.params.shallow_window(position.shallow),
            device,
        )?;
        if self.params.has_hash_backup() {
            self.commitment(&mut || device.progress())?;
        }
        self.cover_root(position.deep, device)
    }

    fn cover<D: Device>(
        &mut self,
        part: Part,
        range: Range<u32>,
        device: &mut D,
    ) -> Outcome<(), D> {
        self.cache
            .cover(part, range, &self.keys, self.effort, &mut || {
                device.progress()
            })
    }

    fn cover_root<D: Device>(&mut self, deep: u32, device: &mut D) -> Outcome<Node, D> {
        self.cache
            .cover_root(deep, &self.keys, self.effort, &mut || device.progress())
    }

    fn shallow_window(&self, position: Position) -> &[u8] {
        self.cache
            .leaves(Part::Shallow)
            .get(self.params.shallow_window(position.shallow))
    }

    /// What the verifier keeps of the backup key of the entered epoch.
    fn commitment<E>(
        &mut self,
        progress: &mut dyn FnMut() -> Result<(), E>,
    ) -> Result<Node, SignError<E>> {
        let (params, seed, effort) = (self.params, &self.seed, self.effort);
        let commitment = match (self.commitment, params.backup) {
            (Some(known), _) => known,
            (None, None) => Node::default(),
            (None, Some(Kind::Hybrid)) => effort.checked(|| hybrid::commitment(params, seed))?,
            (None, Some(Kind::Hash)) => {
                hash::Key::new(seed, self.keys.epoch, effort)?.root(progress)?
            }
        };
        Ok(*self.commitment.insert(commitment))
    }
}

impl Signature {
    /// The bytes to send.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The bytes to send.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Which key signed; `None` for a marker.
    pub fn tier(&self) -> Option<Tier> {
        self.tier
    }
}

impl From<Marker> for Signature {
    fn from(marker: Marker) -> Self {
        Self {
            bytes: [marker.byte()].into(),
            tier: None,
        }
    }
}

fn random<const LEN: usize>(device: &mut impl Device) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    device.random(&mut bytes);
    bytes
}
