"""A key in memory for each COSE algorithm."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, mldsa, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import (
    decode_dss_signature,
    encode_dss_signature,
)
from cryptography.hazmat.primitives.hashes import SHA1, SHA256, SHA384, SHA512, HashAlgorithm

from ..._params import SUITES, Suite
from ..._record import HINT_SIZE, Position
from ..._signature import Tier
from .._model_key import ModelKey

ES256, EDDSA = -7, -8
KEY_TYPE, ALGORITHM = 1, 3


@dataclass(frozen=True)
class Signer:
    """:ivar public: The COSE key."""

    public: dict[int, Any]
    sign: Callable[[bytes], bytes]
    model: ModelKey | None = None

    def but(self, members: dict[int, Any]) -> "Signer":
        """The same signer, with other members in its public key."""
        return replace(self, public=self.public | members)

    def hinted(self, hint: bytes) -> "Signer":
        """This sd-MSS key as it signs for a site that sent `hint`."""
        if (model := self.model) is None or len(hint) != HINT_SIZE:
            return self
        return self.asked_at(model.record().read_hint(hint))

    def asked_at(self, position: Position | None) -> "Signer":
        """This sd-MSS key as it signs for a site whose record is at `position`."""
        assert self.model
        return replace(self, sign=partial(self.model.sign, position, fresh_epoch=os.urandom(16)))

    def lose_until(self, tier: Tier) -> None:
        """Moves an sd-MSS key on, as the lost answers would after which `tier` signs."""
        assert self.model
        at, params = self.model.position, self.model.params
        shallow = params.shallow_leaves * (tier is not Tier.SHALLOW)
        deep = params.deep_leaves * (tier is Tier.BACKUP)
        self.model.position = Position(at.epoch, at.shallow + shallow, at.deep + deep)


def ecdsa(
    number: int, curve: ec.EllipticCurve, digest: HashAlgorithm, seed: bytes, high_s: bool = False
) -> Signer:
    key = ec.derive_private_key(int.from_bytes(seed[:31]) + 1, curve)
    point, size = key.public_key().public_numbers(), (curve.key_size + 7) // 8

    def sign(message: bytes) -> bytes:
        # Either s is right. Chance must not choose, or a site that takes only one would flicker.
        r, s = decode_dss_signature(key.sign(message, ec.ECDSA(digest)))
        return encode_dss_signature(r, sorted([s, curve.group_order - s])[high_s])

    x, y = point.x.to_bytes(size), point.y.to_bytes(size)
    return Signer({KEY_TYPE: 2, -1: number, -2: x, -3: y}, sign)


def _eddsa(number: int, key: ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey) -> Signer:
    return Signer({KEY_TYPE: 1, -1: number, -2: key.public_key().public_bytes_raw()}, key.sign)


@cache
def rsa_key(bits: int) -> rsa.RSAPrivateKey:
    """One key serves every credential, since RSA keys are slow to make."""
    return rsa.generate_private_key(65537, bits)


def _rsa(digest: HashAlgorithm, pss: bool, _seed: bytes) -> Signer:
    key = rsa_key(2048)
    pad = padding.PSS(padding.MGF1(digest), digest.digest_size) if pss else padding.PKCS1v15()
    public = {KEY_TYPE: 3, -1: key.public_key().public_numbers().n.to_bytes(256), -2: b"\1\0\1"}
    return Signer(public, lambda message: key.sign(message, pad, digest))


def _ml_dsa(kind: Any, seed: bytes) -> Signer:
    key = kind.from_seed_bytes(seed)
    return Signer({KEY_TYPE: 7, -1: key.public_key().public_bytes_raw()}, key.sign)


def _sd_mss(suite: Suite, seed: bytes) -> Signer:
    model = ModelKey(suite.params, seed, epoch=bytes(reversed(seed))[:16])
    return Signer({KEY_TYPE: 7, -1: bytes(model.record())}, bytes, model).asked_at(None)


def _ed25519(seed: bytes) -> Signer:
    return _eddsa(6, ed25519.Ed25519PrivateKey.from_private_bytes(seed))


ALGORITHMS: dict[int, tuple[str, Callable[[bytes], Signer]]] = {
    ES256: ("ES256", partial(ecdsa, 1, ec.SECP256R1(), SHA256())),
    EDDSA: ("EdDSA", _ed25519),
    -257: ("RS256", partial(_rsa, SHA256(), False)),
    -35: ("ES384", partial(ecdsa, 2, ec.SECP384R1(), SHA384())),
    -36: ("ES512", partial(ecdsa, 3, ec.SECP521R1(), SHA512())),
    -37: ("PS256", partial(_rsa, SHA256(), True)),
    -65535: ("RS1", partial(_rsa, SHA1(), False)),
    -258: ("RS384", partial(_rsa, SHA384(), False)),
    -259: ("RS512", partial(_rsa, SHA512(), False)),
    -38: ("PS384", partial(_rsa, SHA384(), True)),
    -39: ("PS512", partial(_rsa, SHA512(), True)),
    -9: ("ESP256", partial(ecdsa, 1, ec.SECP256R1(), SHA256())),
    -51: ("ESP384", partial(ecdsa, 2, ec.SECP384R1(), SHA384())),
    -52: ("ESP512", partial(ecdsa, 3, ec.SECP521R1(), SHA512())),
    -47: ("ES256K", partial(ecdsa, 8, ec.SECP256K1(), SHA256())),
    -19: ("Ed25519", _ed25519),
    -53: ("Ed448", lambda _: _eddsa(7, ed448.Ed448PrivateKey.generate())),
    -48: ("ML-DSA-44", partial(_ml_dsa, mldsa.MLDSA44PrivateKey)),
    -49: ("ML-DSA-65", partial(_ml_dsa, mldsa.MLDSA65PrivateKey)),
    -50: ("ML-DSA-87", partial(_ml_dsa, mldsa.MLDSA87PrivateKey)),
    **{suite.algorithm: (suite.name, partial(_sd_mss, suite)) for suite in SUITES.values()},
}
"""Each algorithm's name, and its key from a seed of 32 bytes. The most widely known come first."""

RSA = (-257, -37, -258, -259, -38, -39, -65535)
ML_DSA = (-48, -49, -50)
SD_MSS = {suite.algorithm: suite for suite in SUITES.values()}
POST_QUANTUM = (*ML_DSA, *SD_MSS)


def new_signer(algorithm: int, seed: bytes | None = None) -> Signer:
    return ALGORITHMS[algorithm][1](seed or os.urandom(32)).but({ALGORITHM: algorithm})


def name_of(algorithm: int) -> str:
    return ALGORITHMS[algorithm][0] if algorithm in ALGORITHMS else str(algorithm)


def tiers_of(suite: Suite) -> list[Tier]:
    """Those on which the kit can sign."""
    return list(Tier)[: 3 if suite.params.backup and suite.params.version == 1 else 2]
