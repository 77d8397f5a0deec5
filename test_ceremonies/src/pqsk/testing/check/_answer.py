"""What a browser and a key say to a site, in parts that a case can change before it is signed."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

from fido2 import cbor
from fido2.utils import websafe_encode

from ..._reader import u32
from .._stand_in import easy_accessors
from ._signers import ALGORITHM, Signer

Json = dict[str, Any]


def _same(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Answer:
    """An answer to `create` if `creates`, and otherwise to `get`.

    :ivar client: The members of the client data.
    :ivar attest: Gives the attestation's format and statement, for the bytes to be signed.
    :ivar client_bytes: Changes the client data before it is signed. So does `data_bytes` for the
        authenticator data, and `wire` changes the finished JSON.
    """

    creates: bool
    client: Json
    rp_id: str
    id: bytes
    key: Signer
    handle: bytes | None = None
    counter: int = 0
    up: bool = True
    uv: bool = True
    be: bool = False
    bs: bool = False
    aaguid: bytes = bytes(16)
    extensions: Json = field(default_factory=dict)
    client_extensions: Json = field(default_factory=dict)
    attest: Callable[[Signer, bytes], tuple[str, Json]] = lambda key, message: ("none", {})
    client_bytes: Callable[[bytes], bytes] = _same
    data_bytes: Callable[[bytes], bytes] = _same
    wire: Callable[[Json], Json] = _same

    def claiming(self, **members: object) -> "Answer":
        """With other members in the client data."""
        return replace(self, client=self.client | members)

    def signed(self) -> dict[str, bytes]:
        """The binary members of the authenticator's response."""
        client = self.client_bytes(json.dumps(self.client, separators=(",", ":")).encode())
        flags = self.up | self.uv << 2 | self.be << 3 | self.bs << 4
        flags |= self.creates << 6 | bool(self.extensions) << 7
        data = sha256(self.rp_id.encode()).digest() + bytes([flags]) + u32(self.counter)
        if self.creates:
            data += self.aaguid + len(self.id).to_bytes(2) + self.id + cbor.encode(self.key.public)
        data = self.data_bytes(data + (cbor.encode(self.extensions) if self.extensions else b""))
        message = data + sha256(client).digest()
        parts = {"authenticatorData": data, "clientDataJSON": client}
        if not self.creates:
            return parts | {"signature": self.key.sign(message)}
        name, statement = self.attest(self.key, message)
        attestation = {"fmt": name, "attStmt": statement, "authData": data}
        return parts | {"attestationObject": cbor.encode(attestation)}

    def to_json(self) -> Json:
        """What `PublicKeyCredential.toJSON` would give."""
        response: Json = {name: websafe_encode(part) for name, part in self.signed().items()}
        if self.creates:
            response |= easy_accessors(self.key.public)
        elif self.handle is not None:
            response["userHandle"] = websafe_encode(self.handle)
        return self.wire(
            {
                **dict.fromkeys(["id", "rawId"], websafe_encode(self.id)),
                "type": "public-key",
                "authenticatorAttachment": "cross-platform",
                "clientExtensionResults": self.client_extensions,
                "response": response,
            }
        )


Edit = Callable[[Answer], Answer]


def put(**parts: Any) -> Edit:
    return lambda answer: replace(answer, **parts)


def claim(**members: object) -> Edit:
    return lambda answer: answer.claiming(**members)


def client_data(creates: bool, challenge: bytes, origin: str) -> Json:
    return {
        "type": "webauthn.create" if creates else "webauthn.get",
        "challenge": websafe_encode(challenge),
        "origin": origin,
        "crossOrigin": False,
    }


def self_attestation(key: Signer, message: bytes) -> tuple[str, Json]:
    return "packed", {"alg": key.public[ALGORITHM], "sig": key.sign(message)}
