"""ML-DSA and sd-MSS ceremonies, in the form of the test vectors in WebAuthn Level 3, section 16."""

from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from ..._signature import Tier
from ..._verifier import verify
from ._answer import Answer, Json, client_data, self_attestation
from ._signers import ML_DSA, SD_MSS, name_of, new_signer, tiers_of

RP_ID, ORIGIN = "example.org", "https://example.org"

INTRODUCTION = f"""\
; All examples use the RP ID {RP_ID} and the origin {ORIGIN}.
; Inputs are HKDF-SHA-256(IKM='WebAuthn test vectors', salt=n, info=the example's name), where the
; byte n counts from 0 in the order shown. credential_private_key is the key's seed.
; ML-DSA signatures are hedged and sd-MSS backup signatures too: verify them, do not compare them.
; An sd-MSS sign-in replaces the site's public key with next_public_key."""


def vectors() -> Json:
    """Every value is in hex."""
    return {"rp_id": RP_ID, "origin": ORIGIN, "encoding": "hex", "vectors": dict(_examples())}


def as_text(document: Json) -> str:
    """The specification's own notation, which is CDDL's."""
    parts = [INTRODUCTION]
    for name, example in document["vectors"].items():
        parts.append(f"## {example['title']} ## {{#sctn-test-vectors-{name}}}")
        for ceremony in "registration", "authentication":
            lines = [f"{member} = h'{value}'" for member, value in example[ceremony].items()]
            parts.append("\n".join([f"{ceremony.capitalize()}:", *lines]))
    return "\n\n".join(parts)


def _examples() -> Iterator[tuple[str, Json]]:
    for number in ML_DSA:
        name = name_of(number)
        for kind, words in ("none", "No"), ("packed-self", "Self"):
            title = f"{name} Credential with {words} Attestation"
            yield _example(f"{kind}-{name.lower()}", title, number)
    for number, suite in SD_MSS.items():
        for tier in tiers_of(suite):
            title = f"{suite.name} Credential that Signs on the {tier.capitalize()} Tier"
            yield _example(f"none-{suite.name}-{tier}", title, number, tier)


def _example(name: str, title: str, algorithm: int, tier: Tier | None = None) -> tuple[str, Json]:
    challenge, seed, aaguid, credential_id, second_challenge = (
        HKDF(SHA256(), size, bytes([salt]), name.encode()).derive(b"WebAuthn test vectors")
        for salt, size in enumerate([32, 32, 16, 32, 32])
    )
    key = new_signer(algorithm, seed)
    made = Answer(
        True, client_data(True, challenge, ORIGIN), RP_ID, credential_id, key, aaguid=aaguid
    )
    if name.startswith("packed"):
        made = replace(made, attest=self_attestation)
    registration = {"challenge": challenge, "credential_private_key": seed, "aaguid": aaguid}
    registration |= {"credential_id": credential_id, **made.signed()}
    del registration["authenticatorData"]

    record = key.model.record() if key.model else None
    if record and tier:
        key.lose_until(tier)
        key = key.asked_at(record.position)
    client = client_data(False, second_challenge, ORIGIN)
    signed = Answer(False, client, RP_ID, credential_id, key).signed()
    if record:
        message = signed["authenticatorData"] + sha256(signed["clientDataJSON"]).digest()
        signed["next_public_key"] = bytes(verify(record, message, signed["signature"]).record)
    ceremonies = {
        "registration": registration,
        "authentication": {"challenge": second_challenge, **signed},
    }
    in_hex = {kind: {k: v.hex() for k, v in parts.items()} for kind, parts in ceremonies.items()}
    return name, {"title": title, **in_hex}
