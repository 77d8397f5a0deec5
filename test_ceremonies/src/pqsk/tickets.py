"""Verifies the statements of attestation tickets, in the hash scheme (docs/attestation.md)."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from math import comb

from fido2.webauthn import AttestationObject

from ._hashing import Hasher, Layer
from ._params import SUITES
from ._reader import Reader, u32
from ._signature import VerificationError

__all__ = ["TICKETS_PER_KEY", "Issuer", "is_statement", "verify_registration"]

TICKETS_PER_KEY = 8

_MAGIC = b"pqsk-tkt"
_HASH, _BILINEAR = 1, 2
_N = 16
_SUBKEYS, _CHOSEN = 132, 66
_HEIGHTS = range(1, 13)
_HEAD_SIZE = 36
_G1_SIZE, _G2_SIZE = 48, 96


def is_statement(signature: bytes) -> bool:
    """Whether the `sig` of a `packed` attestation claims to be a ticket's statement."""
    return signature.startswith(_MAGIC)


@dataclass(frozen=True)
class Issuer:
    """The public file of `pqsk attest init`."""

    scheme: int
    height: int
    public_seed: bytes
    rp_id_hash: bytes
    anchor: bytes

    @classmethod
    def from_bytes(cls, data: bytes) -> "Issuer":
        """Raises `ValueError` unless `data` is a whole issuer."""
        reader = Reader(data)
        issuer = cls._read(reader)
        reader.finish()
        return issuer

    def __bytes__(self) -> bytes:
        return bytes([self.scheme, self.height]) + self.public_seed + self.rp_id_hash + self.anchor

    @property
    def id(self) -> bytes:
        """How statements and people name the issuer."""
        return hashlib.sha256(bytes(self)).digest()[:8]

    def verify(self, message: bytes, statement: bytes) -> int:
        """The number of the ticket that attests `message`, which is `authData ‖ clientDataHash`.

        Raises `VerificationError` otherwise. A site must accept each number only once.
        """
        if self.scheme != _HASH:
            raise VerificationError("issuer", f"the kit cannot verify the scheme {self._scheme}")
        try:
            parsed = _Statement.read(Reader(statement), len(statement))
        except ValueError as error:
            raise VerificationError("statement", str(error)) from None
        if parsed.issuer != self.id:
            raise VerificationError("issuer", f"it is {parsed.issuer.hex()}, not {self.id.hex()}")
        if len(parsed.path) != self.height:
            raise VerificationError("statement", f"its path must have {self.height} nodes")
        number = parsed.number
        if number >> self.height:
            raise VerificationError("ticket number", f"the issuer has no ticket {number}")
        if not message.startswith(self.rp_id_hash):
            raise VerificationError("RP ID", "the ticket is for another site")

        hasher = Hasher(SUITES["sdmss-128"].params, self.public_seed)
        signed = bytes(self) + u32(number) + message
        chosen = _subset(
            int.from_bytes(hasher.digest(parsed.randomizer, signed, b"pqsk ticket v1"))
        )
        images = b"".join(
            hasher.chain(Layer.TICKET, number, j, value, range(j in chosen))
            for j, value in enumerate(parsed.values)
        )
        leaf = hasher.compress_leaf(Layer.TICKET, number, images)
        if hasher.climb(0, number, leaf, parsed.path, Layer.TICKET) != self.anchor:
            raise VerificationError("anchor", "the statement does not lead to the issuer's anchor")
        return number

    @property
    def _scheme(self) -> str:
        return "hash" if self.scheme == _HASH else "bilinear, not post-quantum"

    @classmethod
    def _read(cls, reader: Reader) -> "Issuer":
        scheme, height = reader.take("scheme and height", 2)
        if scheme not in (_HASH, _BILINEAR):
            raise ValueError(f"it names scheme {scheme}: it is no issuer, or needs a later pqsk")
        if height not in _HEIGHTS:
            raise ValueError(f"its height must be 1 to 12, not {height}")
        seed, site = reader.take("public seed", _N), reader.take("RP ID hash", 32)
        anchor = reader.take("anchor", _N if scheme == _HASH else _G2_SIZE)
        return cls(scheme, height, seed, site, anchor)


def verify_registration(
    issuers: Iterable[Issuer], attestation: AttestationObject, client_data_hash: bytes
) -> tuple[Issuer, int]:
    """The one of `issuers` whose ticket attests a registration, and the ticket's number."""
    statement = attestation.att_stmt.get("sig") if attestation.fmt == "packed" else None
    if not isinstance(statement, bytes) or not is_statement(statement):
        raise VerificationError("statement", "no ticket attests this registration")
    for issuer in issuers:
        if statement.startswith(_MAGIC + issuer.id):
            return issuer, issuer.verify(attestation.auth_data + client_data_hash, statement)
    raise VerificationError("issuer", f"the ticket's issuer {statement[8:16].hex()} is unknown")


@dataclass(frozen=True)
class _Statement:
    """A statement of the bilinear scheme has no values and no path."""

    issuer: bytes
    number: int
    randomizer: bytes
    values: tuple[bytes, ...] = ()
    path: tuple[bytes, ...] = ()

    @classmethod
    def read(cls, reader: Reader, size: int) -> "_Statement":
        if reader.take("prefix", len(_MAGIC)) != _MAGIC:
            raise ValueError("it does not start as a ticket's statement does")
        issuer, number = reader.take("issuer ID", 8), int.from_bytes(reader.take("number", 4))
        head = issuer, number, reader.take("randomizer R", _N)
        if size == _HEAD_SIZE + _G2_SIZE + _G1_SIZE:
            reader.take("aux", _G2_SIZE)
            reader.take("sum z", _G1_SIZE)
            return cls(*head)
        values = reader.take_each("subkey or image", range(_SUBKEYS), _N)
        height = min(max((size - _HEAD_SIZE) // _N - _SUBKEYS, _HEIGHTS[0]), _HEIGHTS[-1])
        path = reader.take_each("path node", range(height), _N)
        reader.finish()
        return cls(*head, values, path)


def _subset(rank: int) -> set[int]:
    """The 66 of 132 subkeys that come at `rank`, with all such choices in lexicographic order."""
    chosen: set[int] = set()
    for j in range(_SUBKEYS):
        wanted = _CHOSEN - len(chosen)
        with_this = comb(_SUBKEYS - 1 - j, wanted - 1) if wanted else 0
        if rank < with_this:
            chosen.add(j)
        else:
            rank -= with_this
    return chosen
