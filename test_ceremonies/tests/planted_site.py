"""A site that follows sections 7.1 and 7.2 to the letter, but for the one fault that it is given.

It stands on python-fido2's parsers and shares nothing with the kit's cases but their names.
"""

import json
import os
import re
from hashlib import sha256
from types import SimpleNamespace
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from fido2 import cbor
from fido2.attestation import PackedAttestation
from fido2.cose import CoseKey
from fido2.utils import websafe_decode, websafe_encode
from fido2.webauthn import AuthenticatorData

from pqsk import Record, verify
from pqsk._envelope import split_id

OFFERED = {-65601: "sdmss-128", -48: "ML-DSA-44", -49: "ML-DSA-65", -50: "ML-DSA-87"}
OFFERED |= {-7: "ES256", -8: "EdDSA", -257: "RS256"}


class PlantedSite:
    def __init__(self, fault=None, origin="https://site.test"):
        self.fault, self.origin, self.rp_id = fault, origin, urlsplit(origin).hostname
        self.ceremonies, self.keys = {}, {}

    def post(self, path, body):
        """The status and the answer, for one of the four routes."""
        _, kind, step = path.strip("/").split("/")
        self.kind = "registration" if kind == "register" else "sign-in"
        try:
            return 200, self.start(body) if step == "start" else self.finish(**body)
        except Exception as error:
            return 400, {"error": "refused", "message": repr(error)}

    def require(self, name, is_right):
        assert is_right or self.fault == f"{self.kind}/{name}", name

    def choke(self, name, is_there=True):
        assert not (is_there and self.fault in (name, f"accept/{name}")), name

    def start(self, body):
        name, ceremony = body.get("username"), os.urandom(8).hex()
        challenge = bytes(32) if self.fault == "sign-in/old-challenge" else os.urandom(32)
        wish = {"userVerification": body.get("userVerification", "preferred")}
        options = {"challenge": websafe_encode(challenge), "rpId": self.rp_id, **wish}
        if self.kind == "registration":
            handle = websafe_encode(b"sd-MSS\1\1" + os.urandom(16))
            options |= {"rp": {"id": self.rp_id, "name": "Site"}, "attestation": "direct"}
            options |= {"user": {"id": handle, "name": name, "displayName": name}}
            options["pubKeyCredParams"] = [{"type": "public-key", "alg": a} for a in OFFERED]
            options["authenticatorSelection"] = wish
        else:
            own = [id + hint(key.public) for id, key in self.keys.items() if key.name == name]
            listed = [{"type": "public-key", "id": websafe_encode(id)} for id in own]
            options["allowCredentials"] = listed
        self.ceremonies[ceremony] = SimpleNamespace(name=name, options=options, is_spent=False)
        return {"ceremony": ceremony, "publicKey": options}

    def finish(self, ceremony, credential):
        state, response = self.ceremonies[ceremony], credential["response"]
        self.require("replay", not state.is_spent)
        state.is_spent = True
        self.choke("padded-id", "=" in credential["rawId"])
        sent = {k: websafe_decode(v) for k, v in response.items() if isinstance(v, str)}
        id, text = websafe_decode(credential["rawId"]), sent["clientDataJSON"]
        self.check_client_data(text, state.options)
        if self.kind == "registration":
            self.register(state, id, cbor.decode(sent["attestationObject"]), sha256(text).digest())
        else:
            self.sign_in(state, id, sent, sha256(text).digest())
        return {"username": state.name}

    def check_client_data(self, text, options):
        self.choke("byte-order-mark", text.startswith(b"\xef"))
        self.require("malformed", text.endswith(b"}"))
        client = json.loads(text if text.endswith(b"}") else text + b"}")
        self.choke(
            "unknown-members",
            set(client) - {*["type", "challenge", "origin", "crossOrigin", "topOrigin"]},
        )
        self.require(
            "type", client["type"] == f"webauthn.{'create' if 'user' in options else 'get'}"
        )
        self.require("challenge", client["challenge"] == options["challenge"])
        is_near = re.fullmatch(rf"https?://(\w+\.)?{self.rp_id}(:\d+)?", client["origin"])
        if self.fault != f"{self.kind}/origin":
            self.require("origin-nearby" if is_near else "origin", client["origin"] == self.origin)
        if self.fault != f"{self.kind}/frame":
            self.require("frame-parent", "topOrigin" not in client)
            self.require("frame", "topOrigin" in client or not client.get("crossOrigin"))

    def check_data(self, raw, options):
        data = AuthenticatorData(raw)
        self.require("rp-id", data.rp_id_hash == sha256(self.rp_id.encode()).digest())
        self.require("user-presence", data.is_user_present())
        is_optional = options["userVerification"] != "required"
        self.require("user-verification", data.is_user_verified() or is_optional)
        self.require("backup-flags", data.is_backup_eligible() or not data.is_backed_up())
        self.choke("synced-passkey", data.is_backed_up())
        self.choke("no-verification", not data.is_user_verified())
        self.choke("extensions", data.extensions)
        return data

    def register(self, state, id, attestation, client_hash):
        data = self.check_data(attestation["authData"], state.options)
        public, statement = data.credential_data.public_key, attestation["attStmt"]
        self.require("id-mismatch", id == data.credential_data.credential_id)
        self.require("algorithm-not-offered", public[3] in OFFERED)
        self.choke(f"algorithm/{OFFERED.get(public[3])}")
        if public[3] == -257:
            self.require("weak-key", len(public[-1]) >= 256 and int.from_bytes(public[-2]) > 1)
        self.require("weak-key", public.get(-2) != b"\1" + bytes(31))
        if public[3] == -7:
            self.choke("short-coordinate", len(public[-2]) < 32)
            point = (int.from_bytes(public[label]) for label in (-2, -3))
            key = ec.EllipticCurvePublicNumbers(*point, ec.SECP256R1())
            self.require("invalid-key", works(key.public_key))
        self.require("attestation-format", attestation["fmt"] in ("none", "packed"))
        if attestation["fmt"] == "packed":
            is_signed = works(PackedAttestation().verify, statement, data, client_hash)
            self.require("attestation-signature", is_signed)
            self.require("attestation-trust", "x5c" not in statement)
            self.choke("self-attestation")
        if inside := split_id(id):
            self.choke("sd-mss/envelope")
            id, public = inside[0], {3: -65601, -1: inside[1]}
        self.require("oversized-id", len(id) <= 1023)
        self.choke("short-id", len(id) < 32)
        self.choke("no-counter", data.counter == 0)
        self.require("taken-id", id not in self.keys)
        handle = websafe_decode(state.options["user"]["id"])
        kept = id[:255] if self.fault == "accept/long-id" else id  # As a narrow column would.
        self.keys[kept] = SimpleNamespace(name=state.name, handle=handle, public=public, data=data)

    def sign_in(self, state, id, sent, client_hash):
        key = self.keys.get(id) or self.keys.get(id[:-44])
        self.require("unknown-credential", key)
        key = key or next(key for key in self.keys.values() if key.name == state.name)
        self.require("other-users-credential", state.name in (None, key.name))
        self.require("other-users-handle", sent.get("userHandle", key.handle) == key.handle)
        self.require("missing-handle", state.name or "userHandle" in sent)
        self.choke("no-user-handle", "userHandle" not in sent)
        self.choke("nameless", not state.name)
        data, before = self.check_data(sent["authenticatorData"], state.options), key.data
        if self.fault != "sign-in/user-verification":
            self.require(
                "verification-dropped", data.is_user_verified() >= before.is_user_verified()
            )
        self.require("backup-eligibility", data.is_backup_eligible() == before.is_backup_eligible())
        message, signature, public = data + client_hash, sent["signature"], key.public
        if public[3] == -65601:
            verified = verify(Record.from_bytes(public[-1]), message, signature)
            self.choke(f"sd-mss/{verified.tier}-tier")
            if self.fault != "sign-in/spent-leaf":
                key.public = {**public, -1: bytes(verified.record)}
            return
        self.require("signature", works(CoseKey.parse(public).verify, message, signature))
        if public[3] == -7 and signature:
            self.choke("high-s", decode_dss_signature(signature)[1] >> 255)
        self.require(
            "counter", data.counter > before.counter or data.counter == before.counter == 0
        )
        key.data = data


def hint(public):
    return Record.from_bytes(public[-1]).hint() if public[3] == -65601 else b""


def works(call, *arguments):
    try:
        call(*arguments)
    except Exception:
        return False
    return True
