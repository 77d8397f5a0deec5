//! Post-quantum credentials, in the shape of ES256 keys that cannot sign.
//!
//! OpenSK knows two kinds of private key, and stores or wraps either as opaque bytes. A [`Handle`]
//! poses as an ES256 key, so it gets credential IDs, credProtect, hmac-secret and the rest for
//! free. Its `sign` returns nothing, so a path that forgets about handles releases nothing.

use alloc::vec::Vec;
use core::marker::PhantomData;

use opensk::api::crypto::Crypto;
use opensk::api::crypto::ec_signing::{EcPublicKey, EcSecretKey, EcSignature, Ecdsa};
use opensk::api::rng::Rng;
use pq_sig::{Seed, Suite};
use sha2::{Digest, Sha256};
use sk_cbor::{Value, cbor_map};
use zeroize::Zeroizing;

#[cfg(feature = "desktop")]
use crate::desktop::Level;
use crate::software::{Der, Point};

/// The algorithms that OpenSK does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    SdMss(Suite),
    MlDsa44,
    #[cfg(feature = "desktop")]
    LargeMlDsa(Level),
}

impl Algorithm {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let all = Suite::ALL
            .iter()
            .copied()
            .filter(|&suite| cfg!(feature = "hash-suite") || suite != Suite::Sdmss128Hash)
            .map(Self::SdMss)
            .chain([Self::MlDsa44]);
        #[cfg(feature = "desktop")]
        let all = all.chain(Level::ALL.map(Self::LargeMlDsa));
        all
    }

    pub(crate) fn cose(self) -> i64 {
        match self {
            Self::SdMss(suite) => suite.algorithm().into(),
            Self::MlDsa44 => -48,
            #[cfg(feature = "desktop")]
            Self::LargeMlDsa(level) => -48 - level as i64,
        }
    }

    /// The COSE key of type AKP, "algorithm key pair", that holds `public`.
    pub(crate) fn cose_key(self, public: Vec<u8>) -> Value {
        cbor_map! { 1 => 7, 3 => self.cose(), -1 => public }
    }

    pub(crate) fn from_tag(tag: u8) -> Option<Self> {
        Self::all().find(|algorithm| algorithm.tag() == tag)
    }

    /// The algorithm's name in flash and in credential IDs.
    pub(crate) fn tag(self) -> u8 {
        match self {
            Self::SdMss(suite) => (-65600 - suite.algorithm()) as u8,
            Self::MlDsa44 => 0x80,
            #[cfg(feature = "desktop")]
            Self::LargeMlDsa(level) => 0x80 + level as u8,
        }
    }
}

/// Names a credential's record in flash, and reveals nothing about its seed.
pub(crate) type RecordId = [u8; 16];

/// The secret of a post-quantum credential. Encoded as `tag ‖ seed`.
#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) algorithm: Algorithm,
    pub(crate) seed: Zeroizing<[u8; 32]>,
}

impl Handle {
    /// One more than the length of a real key, which is how the two are told apart.
    pub(crate) const LEN: usize = 33;

    /// Reads OpenSK's `[algorithm, private key]`.
    pub(crate) fn from_private_key(private_key: Value) -> Option<Self> {
        let bytes = private_key.extract_array()?.pop()?.extract_byte_string()?;
        Self::from_bytes(&Zeroizing::new(bytes))
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&tag, seed) = bytes.split_first()?;
        Some(Self {
            seed: Zeroizing::new(seed.try_into().ok()?),
            algorithm: Algorithm::from_tag(tag)?,
        })
    }

    pub(crate) fn to_bytes(&self) -> Zeroizing<[u8; Self::LEN]> {
        let mut bytes = Zeroizing::new([self.algorithm.tag(); Self::LEN]);
        bytes[1..].copy_from_slice(&*self.seed);
        bytes
    }

    pub(crate) fn suite(&self) -> Option<Suite> {
        match self.algorithm {
            Algorithm::SdMss(suite) => Some(suite),
            Algorithm::MlDsa44 => None,
            #[cfg(feature = "desktop")]
            Algorithm::LargeMlDsa(_) => None,
        }
    }

    pub(crate) fn signer_seed(&self) -> Seed {
        Seed::from(*self.seed)
    }

    pub(crate) fn record_id(&self) -> RecordId {
        let digest = Sha256::new_with_prefix("pqsk record")
            .chain_update(self.to_bytes())
            .finalize();
        core::array::from_fn(|i| digest[i])
    }
}

/// A board's algorithms, with handles among the ES256 keys.
pub(crate) struct WithHandles<C>(PhantomData<C>);

impl<C: Crypto> Crypto for WithHandles<C> {
    type Aes256 = C::Aes256;
    type Ecdh = C::Ecdh;
    type Ecdsa = Self;
    type Ed25519 = C::Ed25519;
    type Sha256 = C::Sha256;
    type Hmac256 = C::Hmac256;
    type Hkdf256 = C::Hkdf256;
}

impl<C: Crypto> Ecdsa for WithHandles<C> {
    type SecretKey = SecretKey<C>;
    type PublicKey = Point;
    type Signature = Der;
}

/// A board's own ES256 key.
pub(crate) type Es256Key<C> = <<C as Crypto>::Ecdsa as Ecdsa>::SecretKey;

pub(crate) enum SecretKey<C: Crypto> {
    Es256(Es256Key<C>),
    Handle(Handle),
}

impl<C: Crypto> EcSecretKey for SecretKey<C> {
    type PublicKey = Point;
    type Signature = Der;

    /// The generator is all that OpenSK passes here, so that is how a staged handle arrives: see
    /// [`Host::try_fill_bytes`](crate::host::Host). Making a real key and swapping it afterwards
    /// would cost two scalar multiplications, more than a whole registration from the pool.
    fn random(rng: &mut impl Rng) -> Self {
        let mut bytes = Zeroizing::new([0; Handle::LEN]);
        let staged = rng.try_fill_bytes(&mut *bytes).ok();
        match staged.and_then(|()| Handle::from_bytes(&*bytes)) {
            Some(handle) => Self::Handle(handle),
            None => Self::Es256(Es256Key::<C>::random(rng)),
        }
    }

    fn public_key(&self) -> Point {
        match self {
            Self::Es256(key) => Point::of(key),
            Self::Handle(_) => Point::NEVER_SIGNS,
        }
    }

    fn sign(&self, message: &[u8]) -> Der {
        Der(match self {
            Self::Es256(key) => key.sign(message).to_der(),
            Self::Handle(_) => Vec::new(),
        })
    }

    fn export(&self) -> Vec<u8> {
        match self {
            Self::Es256(key) => key.export(),
            Self::Handle(handle) => handle.to_bytes().to_vec(),
        }
    }

    fn import(bytes: &[u8]) -> Option<Self> {
        match bytes.len() {
            Handle::LEN => Handle::from_bytes(bytes).map(Self::Handle),
            _ => Es256Key::<C>::import(bytes).map(Self::Es256),
        }
    }
}

impl Point {
    /// The public key of every ES256 envelope. Its `x` is SHA-256("sd-MSS v1 envelope"), so nobody
    /// knows its private key.
    const NEVER_SIGNS: Self = Self {
        x: [
            0x5f, 0xc0, 0x33, 0x02, 0x5f, 0x00, 0xe1, 0x49, 0xaa, 0x8b, 0xaf, 0x1b, 0xcf, 0x45,
            0xcf, 0xbb, 0x88, 0xab, 0x0d, 0x26, 0xfc, 0x92, 0x7d, 0x90, 0xd8, 0xe4, 0x56, 0xcc,
            0xce, 0x8b, 0x03, 0x21,
        ],
        y: [
            0x1b, 0xa7, 0xa4, 0x74, 0x67, 0xee, 0x06, 0x6a, 0x88, 0xcd, 0xca, 0x91, 0xb5, 0x71,
            0xac, 0x39, 0x0a, 0x37, 0xe9, 0x3e, 0xb1, 0x98, 0xac, 0x04, 0x58, 0xf2, 0x4f, 0x5d,
            0x7f, 0xb6, 0xd6, 0xa0,
        ],
    };

    pub(crate) fn of(key: &impl EcSecretKey) -> Self {
        let (mut x, mut y) = ([0; 32], [0; 32]);
        key.public_key().to_coordinates(&mut x, &mut y);
        Self { x, y }
    }
}
