"""The relying party's record and its hints (docs/protocol.md, "Registration" and "Hint")."""

import os
from dataclasses import dataclass, field
from typing import Self

from ._hashing import kdf
from ._params import PARAMS_SIZE, Params
from ._reader import Reader, u32

EPOCH_SIZE = 16
TICKET_SIZE = 8
IV_SIZE = 12
HINT_SIZE = 44


@dataclass(frozen=True)
class Position:
    """An epoch, and the next unused shallow and deep leaves."""

    epoch: bytes
    shallow: int
    deep: int

    def __bytes__(self) -> bytes:
        return self.epoch + u32(self.shallow) + u32(self.deep)

    def __str__(self) -> str:
        return f"({self.epoch[:4].hex()}, {self.shallow}, {self.deep})"


@dataclass(frozen=True)
class Record:
    """The public key of one position. `bytes(record)` is the protocol's `public`.

    :ivar backup_commitment: The hash of the backup keys, or in version 2 the epoch's backup key.
    """

    params: Params
    position: Position
    ticket: bytes
    hint_key: bytes = field(repr=False)
    leaves: tuple[bytes, ...]
    root: bytes
    backup_commitment: bytes | None

    @classmethod
    def from_bytes(cls, public: bytes) -> Self:
        """Raises `ValueError` unless `public` is exactly one record."""
        try:
            return cls._read(Reader(public))
        except ValueError as error:
            raise ValueError(f"not an sd-MSS public key: {error}") from None

    def __bytes__(self) -> bytes:
        head = bytes(self.params) + bytes(self.position) + self.ticket + self.hint_key
        return head + b"".join(self.leaves) + self.root + (self.backup_commitment or b"")

    def hint(self) -> bytes:
        """The 44 bytes to append to the base ID, masked afresh at each call."""
        iv = os.urandom(IV_SIZE)
        return iv + self._mask(iv, bytes(self.position) + self.ticket)

    def read_hint(self, hint: bytes) -> Position:
        """Unmasks a hint of this credential. Only the key can tell if its proof is right."""
        if len(hint) != HINT_SIZE:
            raise ValueError(f"a hint has {HINT_SIZE} bytes, not {len(hint)}")
        return _read_position(Reader(self._mask(hint[:IV_SIZE], hint[IV_SIZE:])))

    @classmethod
    def _read(cls, reader: Reader) -> Self:
        params = Params.from_bytes(reader.take("parameters", PARAMS_SIZE))
        position = _read_position(reader)
        window = range(position.shallow, position.shallow + params.shallow_leaves)
        backup = ("backup commitment", 32) if params.version == 1 else ("backup key", 16)
        record = cls(
            params,
            position,
            reader.take("hint proof", TICKET_SIZE),
            reader.take("hint key", 16),
            reader.take_each("shallow leaf", window, params.n),
            reader.take("deep root", params.n),
            reader.take(*backup) if params.backup else None,
        )
        reader.finish()
        return record

    def _mask(self, iv: bytes, data: bytes) -> bytes:
        mask = kdf(self.hint_key, b"mask", iv)
        return bytes(a ^ b for a, b in zip(data, mask, strict=True))


def _read_position(reader: Reader) -> Position:
    epoch = reader.take("epoch", EPOCH_SIZE)
    return Position(epoch, reader.counter("shallow counter"), reader.counter("deep counter"))
