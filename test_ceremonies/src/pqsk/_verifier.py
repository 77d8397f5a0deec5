"""Verification (docs/protocol.md, "Verify").

This is written from the protocol alone and shares nothing with the Rust verifier, so that each
checks the other. Keep it so: settle a difference by the protocol, never by the other's code.
"""

from dataclasses import dataclass, replace
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, mldsa
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256

from ._hashing import Hasher, Layer, Wots
from ._reader import Reader, u32
from ._record import TICKET_SIZE, Position, Record
from ._signature import (
    MARKERS,
    BackupSignature,
    HybridProof,
    OneTimeSignature,
    Reason,
    Tier,
    VerificationError,
    read_signature,
)


@dataclass(frozen=True)
class Verified:
    """A good signature.

    :ivar record: The next record. Commit it before reporting success.
    :ivar leaf: The leaf that signed, or None for the backup.
    :ivar new_epoch: Set if the key moved to a new epoch, which may mean a rollback or a clone.
    :ivar renewed: Whether that was a routine renewal, which `new_epoch` reports as `STATE_LOST`.
    """

    record: Record
    tier: Tier
    leaf: int | None
    new_epoch: Reason | None = None
    renewed: bool = False


def verify(record: Record, message: bytes, signature: bytes) -> Verified:
    """Checks a signature of `authData + clientDataHash`, or raises `VerificationError`."""
    message, signature = bytes(message), bytes(signature)
    if signature in MARKERS:
        raise VerificationError("marker", MARKERS[signature])
    try:
        parsed = read_signature(record.params, Reader(signature))
    except ValueError as error:
        raise VerificationError("encoding", f"the signature is malformed: {error}") from None
    if isinstance(parsed, BackupSignature):
        return _verify_backup(record, signature[: -len(parsed.proof)] + message, parsed)
    epoch, deep = record.position.epoch, record.position.deep
    after = Position(epoch, parsed.shallow, deep if parsed.deep is None else parsed.deep)
    _require_forward(record.position, after)
    check = _verify_shallow if parsed.tier is Tier.SHALLOW else _verify_deep
    leaf = check(record, message, parsed, after)
    kept = record.leaves[after.shallow - record.position.shallow :]
    following = replace(
        record,
        position=after,
        ticket=parsed.randomizer[:TICKET_SIZE],
        leaves=kept[: len(record.leaves) - len(parsed.leaves)] + parsed.leaves,
        root=parsed.root or record.root,
    )
    return Verified(following, parsed.tier, leaf)


def _verify_shallow(
    record: Record, message: bytes, signature: OneTimeSignature, after: Position
) -> int:
    first, leaf = record.position.shallow, after.shallow - 1
    _require_in_window(signature.tier, leaf, first, len(signature.leaves))
    if _recover(record, message, signature, after, leaf) != record.leaves[leaf - first]:
        raise VerificationError("one-time key", f"shallow leaf {leaf} did not sign these bytes")
    return leaf


def _verify_deep(
    record: Record, message: bytes, signature: OneTimeSignature, after: Position
) -> int:
    first, leaf = record.position.deep, after.deep - 1
    _require_in_window(signature.tier, leaf, first, record.params.deep_leaves)
    node = _recover(record, message, signature, after, leaf)
    if Hasher(record.params, after.epoch).climb(first, leaf, node, signature.path) != record.root:
        raise VerificationError(
            "deep path",
            f"deep leaf {leaf} did not sign these bytes, or its path leads to a replaced root",
        )
    return leaf


def _recover(
    record: Record, message: bytes, signature: OneTimeSignature, after: Position, leaf: int
) -> bytes:
    """The one-time public key that would have made this signature."""
    layer = Layer.SHALLOW if signature.tier is Tier.SHALLOW else Layer.DEEP
    hasher = Hasher(record.params, after.epoch)
    announced = b"".join(signature.leaves) + (signature.root or b"")
    signed = signature.head + u32(after.shallow) + u32(after.deep) + announced + message
    digits = Wots(record.params, layer).digits(hasher.digest(signature.randomizer, signed))
    return hasher.leaf(layer, leaf, signature.chains, digits)


def _verify_backup(record: Record, body_and_message: bytes, signature: BackupSignature) -> Verified:
    proof, epoch = signature.proof, record.position.epoch
    if isinstance(proof, HybridProof):
        _check_hybrid(record, body_and_message, proof)
    elif signature.position.epoch == epoch:
        raise VerificationError("position", "an epoch's backup key signs only to leave it")
    elif signature.parent != epoch:
        raise VerificationError("position", "the key's epoch does not follow the record's")
    elif not proof.signs(
        epoch, record.backup_commitment or b"", bytes(record.params) + body_and_message
    ):
        raise VerificationError("SLH-DSA", "the epoch's backup key did not sign these bytes")

    following = replace(
        record,
        position=signature.position,
        ticket=signature.ticket,
        leaves=signature.leaves,
        root=signature.root,
        backup_commitment=signature.next_key or record.backup_commitment,
    )
    if signature.position.epoch == record.position.epoch:
        _require_forward(record.position, signature.position)
        return Verified(following, Tier.BACKUP, None)
    if signature.parent != record.position.epoch:
        raise VerificationError("position", "the key's epoch does not follow the record's")
    if signature.reason is None:
        raise VerificationError("position", "the key gives no reason for its new epoch")
    return Verified(following, Tier.BACKUP, None, signature.reason, signature.renewed)


def _check_hybrid(record: Record, body_and_message: bytes, proof: HybridProof) -> None:
    keys = bytes(record.params) + proof.p256_key + proof.ml_dsa_key
    commitment = sha256(b"sd-MSS v1 backup keys" + keys).digest()
    if commitment != record.backup_commitment:
        raise VerificationError("backup keys", "these are not the registered backup keys")
    signed = sha256(b"sd-MSS v1 backup signature").digest() + commitment + body_and_message
    try:
        r, s = int.from_bytes(proof.es256[:32]), int.from_bytes(proof.es256[32:])
        p256 = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), proof.p256_key)
        p256.verify(encode_dss_signature(r, s), signed, ec.ECDSA(SHA256()))
    except (InvalidSignature, ValueError):
        raise VerificationError("ES256", "the P-256 key did not sign these bytes") from None
    try:
        ml_dsa = mldsa.MLDSA44PublicKey.from_public_bytes(proof.ml_dsa_key)
        ml_dsa.verify(proof.ml_dsa, signed, b"sd-MSS v1")
    except InvalidSignature:
        raise VerificationError("ML-DSA-44", "the ML-DSA-44 key did not sign these bytes") from None


def _require_forward(before: Position, after: Position) -> None:
    if after.shallow < before.shallow or after.deep < before.deep:
        raise VerificationError(
            "position", f"the signature is at {after}, behind the record at {before}"
        )


def _require_in_window(tier: Tier, leaf: int, first: int, size: int) -> None:
    if leaf < first:
        raise VerificationError("position", f"{tier} leaf {leaf} is spent: the next is {first}")
    if leaf >= first + size:
        raise VerificationError(
            "position", f"{tier} leaf {leaf} is past the window of {first} to {first + size - 1}"
        )
