"""The KDF, WOTS+ and the deep window, after FIPS 205's SHA2 suite (docs/protocol.md, "Leaves")."""

import hashlib
import hmac
import struct
from collections.abc import Sequence
from enum import IntEnum

from ._params import Params
from ._reader import u32


class Layer(IntEnum):
    SHALLOW = 0
    DEEP = 1
    IDENTITY = 128
    BATCH = 129
    TICKET = 130


class AddressType(IntEnum):
    WOTS_HASH = 0
    WOTS_PK = 1
    TREE = 2
    FORS_TREE = 3
    FORS_ROOTS = 4


address = struct.Struct(">BQBIII").pack
"""FIPS 205's compressed address: layer, tree, type, and the type's three words."""
_BYTES = [bytes([byte]) for byte in range(256)]


def kdf(key: bytes, label: bytes, data: bytes = b"") -> bytes:
    """The protocol's `KDF`."""
    return hmac.digest(key, label + b"\0" + data, "sha256")


class Wots:
    """The shape of one layer's one-time signatures."""

    def __init__(self, params: Params, layer: int) -> None:
        self._bits = 8 * params.n
        self._lgw = params.deep_lgw if layer else params.shallow_lgw
        self.last_digit = (1 << self._lgw) - 1
        self._len1 = -(-self._bits // self._lgw)
        self._len2 = ((self._len1 * self.last_digit).bit_length() - 1) // self._lgw + 1
        self.chains = self._len1 + self._len2

    def digits(self, digest: bytes) -> list[int]:
        """The digest's base-w digits, then those of their checksum."""
        padded = int.from_bytes(digest) << (self._len1 * self._lgw - self._bits)
        digits = self._base_w(padded, self._len1)
        return digits + self._base_w(sum(self.last_digit - d for d in digits), self._len2)

    def _base_w(self, value: int, count: int) -> list[int]:
        return [value >> (i * self._lgw) & self.last_digit for i in reversed(range(count))]


class Hasher:
    """The public hash functions of one epoch, or of one `tree` of an SLH-DSA key."""

    def __init__(self, params: Params, epoch: bytes, tree: int = 0) -> None:
        self._params, self._tree = params, tree
        self._seed = epoch.ljust(params.n, b"\0")
        self._wide = hashlib.sha256 if params.n == 16 else hashlib.sha512
        self._f = hashlib.sha256(self._seed.ljust(64, b"\0"))
        self._h = self._wide(self._seed.ljust(self._wide().block_size, b"\0"))

    def digest(
        self, randomizer: bytes, message: bytes, label: bytes = b"sd-MSS v1 digest"
    ) -> bytes:
        """What a leaf signs."""
        prefix = randomizer + self._seed
        inner = self._wide(prefix + label + message).digest()
        return self._wide(prefix + inner + u32(0)).digest()[: self._params.n]

    def chain(self, layer: int, leaf: int, chain: int, value: bytes, steps: range) -> bytes:
        """FIPS 205, Algorithm 5."""
        # Most of the time goes here. Only the last byte of the address, the step, varies.
        start, n = self._f.copy(), self._params.n
        start.update(address(layer, self._tree, AddressType.WOTS_HASH, leaf, chain, 0)[:-1])
        for step in _BYTES[steps.start : steps.stop]:
            state = start.copy()
            state.update(step + value)
            value = state.digest()[:n]
        return value

    def leaf(self, layer: int, leaf: int, values: Sequence[bytes], digits: list[int]) -> bytes:
        """The WOTS+ key whose chains pass through `values` at `digits`: FIPS 205, Algorithm 8."""
        last = Wots(self._params, layer).last_digit
        ends = b"".join(
            self.chain(layer, leaf, chain, value, range(digit, last))
            for chain, (value, digit) in enumerate(zip(values, digits, strict=True))
        )
        return self.compress_leaf(layer, leaf, ends)

    def compress_leaf(self, layer: int, leaf: int, key: bytes) -> bytes:
        """The leaf that stands for a one-time public key."""
        return self.compress(address(layer, self._tree, AddressType.WOTS_PK, leaf, 0, 0), key)

    def node(
        self, window: int, height: int, leaf: int, children: bytes, layer: int = Layer.DEEP
    ) -> bytes:
        """The node at `height` above `leaf`, in the window that starts at `window`."""
        size = self._params.deep_leaves
        same_node = (leaf % size) >> height == (window % size) >> height
        holds_seam = same_node and window % (1 << height) != 0
        tree, index = (window, window >> height) if holds_seam else (self._tree, leaf >> height)
        place = address(layer, tree, AddressType.TREE, 0, height, index)
        return self.compress(place, children)

    def climb(
        self, window: int, leaf: int, node: bytes, path: Sequence[bytes], layer: int = Layer.DEEP
    ) -> bytes:
        """The root that `path` leads to from `node`, the value of `leaf`."""
        for height, sibling in enumerate(path):
            children = sibling + node if leaf >> height & 1 else node + sibling
            node = self.node(window, height + 1, leaf, children, layer)
        return node

    def compress(self, place: bytes, data: bytes) -> bytes:
        """`H` or `T_l`, and for n = 16 also `F`."""
        state = self._h.copy()
        state.update(place + data)
        return state.digest()[: self._params.n]
