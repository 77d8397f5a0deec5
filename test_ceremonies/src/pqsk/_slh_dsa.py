"""Verifies the backup key of version 2: FIPS 205's SLH-DSA, at the protocol's own shape."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from ._hashing import AddressType, Hasher, Wots, address
from ._params import Params
from ._reader import Reader, u32

N, LAYERS, HEIGHT, FORS_TREES, FORS_HEIGHT = 16, 4, 3, 20, 8
CONTEXT = b"sd-MSS v2"
# One tree of the hypertree is a deep window that never slides.
TREE = Params(N, 0, HEIGHT, 4, 4, backup=False)
WOTS = Wots(TREE, 0)


@dataclass(frozen=True)
class SlhDsaSignature:
    """:ivar fors: Each FORS tree's secret and path. `layers` has each layer's chains and path."""

    randomizer: bytes
    fors: tuple[bytes, ...]
    layers: tuple[bytes, ...]

    @classmethod
    def read(cls, reader: Reader) -> Self:
        return cls(
            reader.take("SLH-DSA randomizer", N),
            reader.take_each("FORS tree", range(FORS_TREES), (1 + FORS_HEIGHT) * N),
            reader.take_each("hypertree layer", range(LAYERS), (WOTS.chains + HEIGHT) * N),
        )

    def __len__(self) -> int:
        return sum(map(len, (self.randomizer, *self.fors, *self.layers)))

    def signs(self, epoch: bytes, root: bytes, message: bytes) -> bool:
        """FIPS 205, Algorithm 24, under the backup key `root` of `epoch`."""
        seed = public_seed(epoch)
        indices, tree, leaf = pick(self.randomizer + seed, root, message)
        node = self._fors_key(Hasher(TREE, seed), tree, leaf, indices)
        for layer, values in enumerate(map(_split, self.layers)):
            hasher = Hasher(TREE, seed, tree)
            key = hasher.leaf(layer, leaf, values[: WOTS.chains], WOTS.digits(node))
            node = hasher.climb(0, leaf, key, values[WOTS.chains :], layer)
            tree, leaf = divmod(tree, 1 << HEIGHT)
        return node == root

    def _fors_key(self, hasher: Hasher, tree: int, leaf: int, indices: bytes) -> bytes:
        """FIPS 205, Algorithm 17."""
        roots = b""
        for number, (secret, *path) in enumerate(map(_split, self.fors)):
            index = number << FORS_HEIGHT | indices[number]
            node = hasher.compress(address(0, tree, AddressType.FORS_TREE, leaf, 0, index), secret)
            for height, sibling in enumerate(path, 1):
                index, is_right = divmod(index, 2)
                place = address(0, tree, AddressType.FORS_TREE, leaf, height, index)
                node = hasher.compress(place, sibling + node if is_right else node + sibling)
            roots += node
        return hasher.compress(address(0, tree, AddressType.FORS_ROOTS, leaf, 0, 0), roots)


def public_seed(epoch: bytes) -> bytes:
    return sha256(b"sd-MSS v2 backup seed" + epoch).digest()[:N]


def pick(prefix: bytes, root: bytes, message: bytes) -> tuple[bytes, int, int]:
    """From `H_msg` after `R + PK.seed`: a byte for each FORS tree, and the FORS key's place."""
    inner = sha256(prefix + root + bytes([0, len(CONTEXT)]) + CONTEXT + message).digest()
    digest = sha256(prefix + inner + u32(0)).digest()
    tree = int.from_bytes(digest[FORS_TREES : FORS_TREES + 2]) % (1 << HEIGHT * (LAYERS - 1))
    return digest[:FORS_TREES], tree, digest[FORS_TREES + 2] % (1 << HEIGHT)


def _split(data: bytes) -> list[bytes]:
    return [data[start : start + N] for start in range(0, len(data), N)]
