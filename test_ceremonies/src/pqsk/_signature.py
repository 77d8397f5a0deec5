"""The encodings of a signature (docs/protocol.md, "Sign")."""

from dataclasses import dataclass
from enum import StrEnum

from ._hashing import Layer, Wots
from ._params import Params
from ._reader import Reader
from ._record import EPOCH_SIZE, TICKET_SIZE, Position
from ._slh_dsa import SlhDsaSignature

ML_DSA_KEY_SIZE = 1312
ML_DSA_SIGNATURE_SIZE = 2420

MARKERS = {
    b"\xff": "this answers a silent probe, and is no signature",
    b"\xfe": "the key has lost more responses than this suite tolerates",
    b"\xfd": "the key has retired this credential, or lost its state",
    b"\xfc": "the key needs a hint",
}


class Tier(StrEnum):
    """What made a signature."""

    SHALLOW = "shallow"
    DEEP = "deep"
    BACKUP = "backup"


class Reason(StrEnum):
    """Why the key says that it began a new epoch."""

    STATE_LOST = "state_lost"
    FOREIGN_EPOCH = "foreign_epoch"
    VERIFIER_AHEAD = "verifier_ahead"


class VerificationError(ValueError):
    """A refused signature or ceremony.

    :ivar step: The check that failed. For a signature it is `marker`, `encoding`, `position`,
        `one-time key`, `deep path`, `backup keys`, `ES256`, `ML-DSA-44` or `SLH-DSA`.
    """

    def __init__(self, step: str, message: str) -> None:
        super().__init__(step, message)
        self.step = step

    def __str__(self) -> str:
        return str(self.args[1])


@dataclass(frozen=True)
class OneTimeSignature:
    tier: Tier
    head: bytes
    shallow: int
    deep: int | None
    randomizer: bytes
    leaves: tuple[bytes, ...]
    root: bytes | None
    chains: tuple[bytes, ...]
    path: tuple[bytes, ...]


@dataclass(frozen=True)
class HybridProof:
    p256_key: bytes
    ml_dsa_key: bytes
    es256: bytes
    ml_dsa: bytes

    def __len__(self) -> int:
        return len(self.p256_key + self.ml_dsa_key + self.es256 + self.ml_dsa)


@dataclass(frozen=True)
class BackupSignature:
    """:ivar next_key: In version 2, the backup key of the announced epoch."""

    reason: Reason | None
    renewed: bool
    position: Position
    parent: bytes
    ticket: bytes
    leaves: tuple[bytes, ...]
    root: bytes
    next_key: bytes | None
    proof: HybridProof | SlhDsaSignature


def read_signature(params: Params, reader: Reader) -> OneTimeSignature | BackupSignature:
    """Raises `ValueError` unless the reader holds exactly one signature."""
    (head,) = reader.take("head", 1)
    signature = (_read_backup if head & 0x80 else _read_one_time)(params, head, reader)
    reader.finish()
    return signature


def _read_one_time(params: Params, head: int, reader: Reader) -> OneTimeSignature:
    layer, has_root, count = Layer(head >> 6), head & 0x20, (head & 0x1F) + 1
    n, window = params.n, params.shallow_leaves
    if count > window:
        raise ValueError(f"it announces {count} leaves, and the window holds {window}")
    if layer is Layer.DEEP and not (has_root and count == window):
        raise ValueError(f"it is deep, so it must announce {window} leaves and a root")
    shallow = reader.counter("shallow counter")
    return OneTimeSignature(
        Tier.DEEP if layer else Tier.SHALLOW,
        bytes([head]),
        shallow,
        reader.counter("deep counter") if has_root else None,
        reader.take("randomizer R", n),
        reader.take_each("shallow leaf", range(shallow + window - count, shallow + window), n),
        reader.take("deep root", n) if has_root else None,
        reader.take_each("WOTS+ chain", range(Wots(params, layer).chains), n),
        reader.take_each("path node", range(params.deep_height if layer else 0), n),
    )


def _read_backup(params: Params, head: int, reader: Reader) -> BackupSignature:
    is_v2 = params.version == 2
    reasons = [None, *Reason, Reason.STATE_LOST] if is_v2 else [None, *Reason]
    if head - 0x80 >= len(reasons):
        raise ValueError(f"its head 0x{head:02x} is undefined")
    if not params.backup:
        raise ValueError("it is a backup signature, and this suite has no backup")
    shallow, deep = reader.counter("shallow counter"), reader.counter("deep counter")
    return BackupSignature(
        reasons[head - 0x80],
        head == 0x84,
        Position(reader.take("epoch", EPOCH_SIZE), shallow, deep),
        reader.take("parent epoch", EPOCH_SIZE),
        reader.take("hint proof", TICKET_SIZE),
        reader.take_each("shallow leaf", range(shallow, shallow + params.shallow_leaves), params.n),
        reader.take("deep root", params.n),
        reader.take("backup key", params.n) if is_v2 else None,
        SlhDsaSignature.read(reader) if is_v2 else _read_hybrid(reader),
    )


def _read_hybrid(reader: Reader) -> HybridProof:
    return HybridProof(
        reader.take("P-256 key", 33),
        reader.take("ML-DSA-44 key", ML_DSA_KEY_SIZE),
        reader.take("ES256 signature", 64),
        reader.take("ML-DSA-44 signature", ML_DSA_SIGNATURE_SIZE),
    )
