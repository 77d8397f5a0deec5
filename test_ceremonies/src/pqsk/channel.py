"""The encrypted channel to a paired key (docs/channel.md), as a python-fido2 device.

fingerprint = pair(device).fingerprint
...
ClientPin(Ctap2(connect(device, [fingerprint]))).change_pin("1234", "5678")
"""

import base64
import hashlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum
from threading import Event
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from fido2.ctap import STATUS, CtapDevice, CtapError
from fido2.hid import CAPABILITY, CTAPHID

from ._hashing import Hasher, Layer, Wots, kdf
from ._params import SUITES
from ._reader import Reader, u32

__all__ = ["Channel", "ChannelError", "Refusal", "Seen", "connect", "pair"]

_COMMAND = 0x51
_VERSION = 1
_N = 16
# Both trees hash as this suite does, with n = 16 and w = 16.
_PARAMS = SUITES["sdmss-128"].params


class Refusal(Enum):
    """Why a handshake or a channel ended."""

    MALFORMED = "a message is malformed"
    PATH = "the path does not lead from the one-time key to the root of its batch"
    ALTERED = "a message was altered, or replayed from another handshake"
    OUT_OF_ORDER = "a message was repeated, lost or reordered"
    UNKNOWN = "the key's identity is not one that was paired"
    UNSIGNED = "the key's identity did not sign the batch of its one-time key"
    ROLLED_BACK = "the key has gone back to one-time keys that it had used"
    NO_IDENTITY = "the device says that it has no identity, which an impostor can say too"
    CLOSED = "the channel is closed"


_STATUSES = {
    0xF8: Refusal.NO_IDENTITY,
    0xF9: Refusal.CLOSED,
    0xFA: Refusal.ALTERED,
    0xFB: Refusal.OUT_OF_ORDER,
}


class ChannelError(Exception):
    """One end refused a message. A command that was on its way may or may not have run."""

    def __init__(self, refusal: Refusal, detail: object = None) -> None:
        super().__init__(refusal.value if detail is None else f"{refusal.value}: {detail}")
        self.refusal = refusal


@dataclass(frozen=True)
class Seen:
    """What a handshake proved: the identity's `leaf` signed `batch`, whose key `index` answered."""

    fingerprint: str
    leaf: int
    batch: bytes
    index: int


class _Step(IntEnum):
    HELLO = 1
    FINISH = 2
    RECORD = 3


class _Direction:
    """The records that one end sends."""

    def __init__(self, secret: bytes, sender: bytes) -> None:
        self._chain = kdf(secret, sender)
        self._next = 0

    def seal(self, message: bytes) -> bytes:
        number, cipher = self._draw()
        return number + cipher.encrypt(bytes(12), message, number)

    def open(self, record: bytes) -> bytes:
        number, cipher = self._draw()
        if record[:4] != number:
            raise ChannelError(Refusal.OUT_OF_ORDER)
        try:
            return cipher.decrypt(bytes(12), record[4:], number)
        except InvalidTag:
            raise ChannelError(Refusal.ALTERED) from None

    def _draw(self) -> tuple[bytes, ChaCha20Poly1305]:
        number, key = u32(self._next), kdf(self._chain, b"once")
        self._next, self._chain = self._next + 1, kdf(self._chain, b"next")
        return number, ChaCha20Poly1305(key)


class Channel(CtapDevice):
    """A key behind an open channel, from `pair` or `connect`. It takes CTAP2 commands only.

    :ivar seen: What the handshake proved, for the next `connect`.
    """

    def __init__(
        self, device: CtapDevice, sending: _Direction, receiving: _Direction, seen: Seen
    ) -> None:
        self._device = device
        self._directions: tuple[_Direction, _Direction] | None = (sending, receiving)
        self.seen = seen

    @property
    def fingerprint(self) -> str:
        """The key's identity, as `pqsk key pair` shows it."""
        return self.seen.fingerprint

    @property
    def capabilities(self) -> int:
        return CAPABILITY.CBOR | CAPABILITY.NMSG

    def call(
        self,
        cmd: int,
        data: bytes = b"",
        event: Event | None = None,
        on_keepalive: Callable[[STATUS], None] | None = None,
    ) -> bytes:
        if cmd != CTAPHID.CBOR:
            raise CtapError(CtapError.ERR.INVALID_COMMAND)
        # The channel is closed until the answer has opened, so that any failure leaves it closed.
        directions, self._directions = self._directions, None
        if directions is None:
            raise ChannelError(Refusal.CLOSED)
        sending, receiving = directions
        try:
            record = _send(self._device, _Step.RECORD, sending.seal(data), event, on_keepalive)
        except CtapError as error:
            # It came from outside the channel, so it must not pass for the command's own status.
            raise ChannelError(Refusal.CLOSED, error) from error
        answer = receiving.open(record)
        self._directions = directions
        return answer

    def close(self) -> None:
        """Closes the channel, and leaves the device under it open."""
        self._directions = None

    @classmethod
    def list_devices(cls) -> Iterator[Self]:
        return iter(())


def pair(device: CtapDevice) -> Channel:
    """Opens a channel to whichever key answers, after a touch. Keep its `fingerprint`."""
    return _handshake(device, None, None)


def connect(device: CtapDevice, fingerprints: Collection[str], seen: Seen | None = None) -> Channel:
    """Opens a channel to one of the paired keys, after a touch.

    :param seen: From the key's last channel. It saves fetching a signature that was checked then,
        and exposes a key that has gone back since.
    :raises ChannelError: If the key is another, or the handshake was tampered with.
    :raises CtapError: If the key was not touched, or does not have the channel.
    """
    if isinstance(fingerprints, str):
        raise TypeError("fingerprints is a collection of strings, not one string")
    return _handshake(device, fingerprints, seen)


def _handshake(device: CtapDevice, pinned: Collection[str] | None, seen: Seen | None) -> Channel:
    share = ec.generate_private_key(ec.SECP256R1())
    point = share.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    hello = bytes([_VERSION, pinned is None]) + point
    offer = _send(device, _Step.HELLO, hello)
    try:
        other, batch, index, one_time_key = _check_offer(offer)
    except ValueError as error:
        raise ChannelError(Refusal.MALFORMED, error) from error

    shared, ciphertext = one_time_key.encapsulate()
    transcript = hashlib.sha256(b"pqsk channel v1" + hello + offer + ciphertext).digest()
    secret = kdf(transcript, b"secret", shared + share.exchange(ec.ECDH(), other))
    sending, receiving = _Direction(secret, b"host"), _Direction(secret, b"key")
    wanted = seen is None or seen.batch != batch
    proof = receiving.open(_send(device, _Step.FINISH, ciphertext + sending.seal(bytes([wanted]))))

    identity, signature = proof[:34], proof[34:]
    fingerprint = "SHA256:" + base64.b64encode(hashlib.sha256(identity).digest()).decode()[:-1]
    if pinned is not None and fingerprint not in pinned:
        raise ChannelError(Refusal.UNKNOWN, fingerprint)
    if seen is not None and seen.fingerprint != fingerprint:
        seen = None
    try:
        checked = None if wanted else seen
        leaf = checked.leaf if checked else _verify(identity, b"pqsk batch v1" + batch, signature)
    except ValueError as error:
        raise ChannelError(Refusal.UNSIGNED, error) from error
    if seen is not None and (leaf <= seen.leaf if wanted else index <= seen.index):
        raise ChannelError(Refusal.ROLLED_BACK)
    return Channel(device, sending, receiving, Seen(fingerprint, leaf, batch, index))


def _check_offer(offer: bytes) -> tuple[ec.EllipticCurvePublicKey, bytes, int, MLKEM768PublicKey]:
    reader = Reader(offer)
    point = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), reader.take("Y", 65))
    batch = reader.take("batch", 1 + 2 * _N)
    height, seed, root = _split_tree(batch, range(1, 11))
    index = reader.counter("index")
    key = reader.take("one-time key", 1184)
    path = reader.take_each("path", range(height), _N)
    reader.finish()
    hasher = Hasher(_PARAMS, seed)
    leaf = hasher.compress_leaf(Layer.BATCH, index, key)
    if index >> height or hasher.climb(0, index, leaf, path, Layer.BATCH) != root:
        raise ChannelError(Refusal.PATH)
    return point, batch, index, MLKEM768PublicKey.from_public_bytes(key)


def _verify(identity: bytes, message: bytes, signature: bytes) -> int:
    """The leaf of `identity` that signed `message`."""
    if len(identity) != 2 + 2 * _N or identity[0] != _VERSION:
        raise ValueError("the identity is not of version 1")
    height, seed, root = _split_tree(identity[1:], range(10, 21))
    wots, hasher, reader = Wots(_PARAMS, Layer.IDENTITY), Hasher(_PARAMS, seed), Reader(signature)
    leaf = reader.counter("leaf")
    digest = hasher.digest(reader.take("R", _N), root + u32(leaf) + message, b"pqsk identity v1")
    chains = reader.take_each("chain", range(wots.chains), _N)
    path = reader.take_each("path", range(height), _N)
    reader.finish()
    node = hasher.leaf(Layer.IDENTITY, leaf, chains, wots.digits(digest))
    if leaf >> height or hasher.climb(0, leaf, node, path, Layer.IDENTITY) != root:
        raise ValueError("the signature leads to another root")
    return leaf


def _split_tree(tree: bytes, heights: range) -> tuple[int, bytes, bytes]:
    """The height, public seed and root."""
    if tree[0] not in heights:
        raise ValueError(f"the height is {tree[0]}, not {heights[0]} to {heights[-1]}")
    return tree[0], tree[1 : 1 + _N], tree[1 + _N :]


def _send(
    device: CtapDevice,
    step: _Step,
    message: bytes,
    event: Event | None = None,
    on_keepalive: Callable[[STATUS], None] | None = None,
) -> bytes:
    answer = device.call(CTAPHID.CBOR, bytes([_COMMAND, step]) + message, event, on_keepalive)
    if not answer:
        raise ChannelError(Refusal.MALFORMED, "it has no status")
    if answer[0] in _STATUSES:
        raise ChannelError(_STATUSES[answer[0]])
    if answer[0]:
        raise CtapError(answer[0])
    return answer[1:]
