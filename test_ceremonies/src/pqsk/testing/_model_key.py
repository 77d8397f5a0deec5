"""A seeded signer for testing verifiers. It signs anything at any position, so it is no key."""

from functools import cache
from hashlib import sha256

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, mldsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from .._hashing import Hasher, Layer, Wots, address, kdf
from .._params import Params
from .._reader import u32
from .._record import Position, Record

_WOTS_PRF = 5


class ModelKey:
    """In version 2 it has only the two one-time tiers."""

    def __init__(self, params: Params, seed: bytes, epoch: bytes) -> None:
        self.params, self.seed = params, seed
        self.position = Position(epoch, 0, 0)
        self.parent, self.reason = bytes(16), 0
        self._leaf, self._ring = cache(self._make_leaf), cache(self._make_ring)
        self.commitment = self._kdf("unused")[:16] if params.version == 2 else b""
        if params.backup and params.version == 1:
            scalar = int.from_bytes(self._kdf("p256", u32(0)))
            self._p256 = ec.derive_private_key(scalar, ec.SECP256R1())
            self._ml_dsa = mldsa.MLDSA44PrivateKey.from_seed_bytes(self._kdf("mldsa"))
            self._backup_keys = self._p256.public_key().public_bytes(
                serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
            )
            self._backup_keys += self._ml_dsa.public_key().public_bytes_raw()
            keys = bytes(params) + self._backup_keys
            self.commitment = sha256(b"sd-MSS v1 backup keys" + keys).digest()

    def record(self, at: Position | None = None) -> Record:
        at = at or self.position
        return Record(
            self.params,
            at,
            self._randomizer(at)[:8],
            self._kdf("hint")[:16],
            self._window(at),
            self._root(at),
            self.commitment or None,
        )

    def sign(self, hint: Position | None, message: bytes, fresh_epoch: bytes) -> bytes:
        """The protocol's table for a key that has its state. `hint` is a position or None."""
        here, size = self.position, self.params.shallow_leaves
        if hint and (
            hint.epoch != here.epoch or hint.shallow > here.shallow or hint.deep > here.deep
        ):
            if not self.params.backup:
                return b"\xfd"
            if hint.epoch != self.parent:
                self.new_epoch(fresh_epoch, hint.epoch, 3 if hint.epoch == here.epoch else 2)
            return self.backup(message)
        if hint is None or here.shallow - hint.shallow < size:
            self.position = Position(here.epoch, here.shallow + 1, here.deep)
            count = here.shallow + 1 - hint.shallow if hint else size
            return self.shallow(self.position, message, count, not hint or hint.deep != here.deep)
        if here.deep - hint.deep < self.params.deep_leaves:
            self.position = Position(here.epoch, here.shallow, here.deep + 1)
            return self.deep(self.position, message, hint.deep)
        return self.backup(message) if self.params.backup else b"\xfe"

    def new_epoch(self, epoch: bytes, parent: bytes, reason: int) -> None:
        self.position, self.parent, self.reason = Position(epoch, 0, 0), parent, reason

    def shallow(self, after: Position, message: bytes, count: int, with_root: bool) -> bytes:
        return self.one_time(Layer.SHALLOW, after, message, count, with_root)

    def deep(
        self,
        after: Position,
        message: bytes,
        window: int,
        count: int | None = None,
        with_root: bool = True,
    ) -> bytes:
        count = count or self.params.shallow_leaves
        slot = (after.deep - 1) % self.params.deep_leaves
        path = b"".join(
            self._ring(after.epoch, window, height, slot >> height ^ 1)
            for height in range(self.params.deep_height)
        )
        return self.one_time(Layer.DEEP, after, message, count, with_root) + path

    def one_time(
        self, layer: Layer, after: Position, message: bytes, count: int, with_root: bool
    ) -> bytes:
        head = bytes([layer << 6 | with_root << 5 | count - 1])
        end = after.shallow + self.params.shallow_leaves
        announced = b"".join(
            self._leaf(after.epoch, Layer.SHALLOW, i % 2**32) for i in range(end - count, end)
        )
        announced += self._root(after) if with_root else b""
        randomizer, hasher = self._randomizer(after), Hasher(self.params, after.epoch)
        signed = head + u32(after.shallow) + u32(after.deep) + announced + message
        digits = Wots(self.params, layer).digits(hasher.digest(randomizer, signed))
        leaf = ((after.deep if layer else after.shallow) - 1) % 2**32
        chains = b"".join(
            hasher.chain(layer, leaf, chain, secret, range(digits[chain]))
            for chain, secret in enumerate(self._secrets(after.epoch, layer, leaf))
        )
        counters = u32(after.shallow) + (u32(after.deep) if with_root else b"")
        return head + counters + randomizer + announced + chains

    def backup(
        self,
        message: bytes,
        at: Position | None = None,
        parent: bytes | None = None,
        reason: int | None = None,
    ) -> bytes:
        at, reason = at or self.position, self.reason if reason is None else reason
        body = bytes([0x80 | reason]) + u32(at.shallow) + u32(at.deep) + at.epoch
        body += (parent or self.parent) + self._randomizer(at)[:8]
        body += b"".join(self._window(at)) + self._root(at)
        signed = sha256(b"sd-MSS v1 backup signature").digest() + self.commitment + body + message
        r, s = decode_dss_signature(self._p256.sign(signed, ec.ECDSA(hashes.SHA256())))
        es256 = r.to_bytes(32) + s.to_bytes(32)
        return body + self._backup_keys + es256 + self._ml_dsa.sign(signed, b"sd-MSS v1")

    def _kdf(self, label: str, data: bytes = b"") -> bytes:
        return kdf(self.seed, label.encode(), data)

    def _randomizer(self, at: Position) -> bytes:
        return self._kdf("r", bytes(at))[: self.params.n]

    def _secrets(self, epoch: bytes, layer: Layer, leaf: int) -> list[bytes]:
        n, prefix = self.params.n, epoch.ljust(64, b"\0")
        secret = self._kdf("sk", epoch)[:n]
        return [
            sha256(prefix + address(layer, 0, _WOTS_PRF, leaf, chain, 0) + secret).digest()[:n]
            for chain in range(Wots(self.params, layer).chains)
        ]

    def _make_leaf(self, epoch: bytes, layer: Layer, leaf: int) -> bytes:
        secrets = self._secrets(epoch, layer, leaf)
        return Hasher(self.params, epoch).leaf(layer, leaf, secrets, [0] * len(secrets))

    def _window(self, at: Position) -> tuple[bytes, ...]:
        indices = range(at.shallow, at.shallow + self.params.shallow_leaves)
        return tuple(self._leaf(at.epoch, Layer.SHALLOW, i) for i in indices)

    def _root(self, at: Position) -> bytes:
        return self._ring(at.epoch, at.deep, self.params.deep_height, 0)

    def _make_ring(self, epoch: bytes, window: int, height: int, place: int) -> bytes:
        leaf = window + ((place << height) - window) % self.params.deep_leaves
        if height == 0:
            return self._leaf(epoch, Layer.DEEP, leaf)
        children = b"".join(self._ring(epoch, window, height - 1, 2 * place + i) for i in (0, 1))
        return Hasher(self.params, epoch).node(window, height, leaf, children)
