"""The heaviest use that we know of, to find the most RAM that the firmware takes."""

import os
from contextlib import suppress
from typing import Any

from cryptography import x509
from fido2 import cbor
from fido2.ctap import CtapError
from fido2.ctap2 import ClientPin, CredentialManagement, Ctap2, LargeBlobs
from fido2.utils import sha256

from pqsk import SUITES, channel

from .account import SITE, Account, offered
from .attestation import Attestation
from .emulator.bench import Bench

_PIN = "9" * 63
_LONGEST_MESSAGE = 7609
_CHANNEL_OVERHEAD = 22
_PERMISSION = ClientPin.PERMISSION


def worst_memory(key: Bench[Any]) -> tuple[int, int]:
    """The stack, and the heap with the statics, after all of it in one plugging-in.

    The key idles between the steps, so that its pool and its caches are full.
    """
    strain = _Strain(key)
    accounts = {name: strain.register(name) for name in offered(Ctap2(key.device))}
    # The suite with the largest cache leaves it behind for whatever follows.
    largest = accounts["sdmss-256-pure"]
    strain.sign_in(largest, "deep", losses=SUITES["sdmss-256-pure"].params.shallow_leaves)
    strain.send_largest_requests()
    strain.manage()
    # Inside the channel, each command has one more frame above it.
    strain.open_channel()
    strain.send_largest_requests()
    for name in ("ES256", "ML-DSA-44"):
        strain.sign_in(accounts[name], None)
    strain.register("ML-DSA-44")
    for name, account in accounts.items():
        if name in SUITES and (params := SUITES[name].params).backup:
            strain.sign_in(account, "backup", params.shallow_leaves + params.deep_leaves)
    strain.sign_in(largest, "deep", losses=SUITES["sdmss-256-pure"].params.shallow_leaves)
    return key.memory_used()


class _Strain:
    """Discoverable credentials under a PIN, with every extension and the longest of fields."""

    def __init__(self, key: Bench[Any]) -> None:
        self._key = key
        self._ctap = ctap = Ctap2(key.device)
        filler = x509.UnrecognizedExtension(x509.ObjectIdentifier("2.999"), bytes(560))
        Attestation.generate(filler).install(ctap)
        self._pin = ClientPin(ctap)
        self._pin.set_pin(_PIN)

    def open_channel(self) -> None:
        self._ctap = Ctap2(channel.pair(self._key.device))
        # A PIN token works only on the side of the channel that got it.
        self._pin = ClientPin(self._ctap)

    def register(self, algorithm: str) -> Account:
        self._key.idle()
        user = {"id": os.urandom(64), "name": "n" * 64, "displayName": "d" * 64}
        extensions = {"hmac-secret": True, "credProtect": 2, "credBlob": bytes(32)}
        return Account(
            self._ctap,
            algorithm,
            user=user,
            exclude_list=self._strangers(self._ctap.info.max_creds_in_list),
            extensions=extensions | {"largeBlobKey": True},
            options={"rk": True},
            **self._verified(_PERMISSION.MAKE_CREDENTIAL),
        )

    def sign_in(self, account: Account, tier: str | None, losses: int = 0) -> None:
        account.lose(self._ctap, losses)
        self._key.idle()
        protocol = self._pin.protocol
        agreement, secret = self._pin._get_shared_secret()
        salts = protocol.encrypt(secret, bytes(64))
        proof = protocol.authenticate(secret, salts)
        extensions = {"hmac-secret": {1: agreement, 2: salts, 3: proof, 4: protocol.VERSION}}
        others = self._strangers(self._ctap.info.max_creds_in_list - 1)
        actual = account.sign_in(
            self._ctap,
            allow_list=[*others, account.descriptor()],
            extensions=extensions | {"credBlob": True, "largeBlobKey": True},
            **self._verified(_PERMISSION.GET_ASSERTION),
        )
        if actual != tier:
            raise ValueError(f"expected the {tier} tier, and got {actual}")

    def send_largest_requests(self) -> None:
        """Up to and past each limit, in the shapes that cost the parser most."""
        self._key.idle()
        limit = self._ctap.info.max_msg_size
        with suppress(CtapError):
            self._key.device.ping(bytes(_LONGEST_MESSAGE))
        self._key.device.ping(bytes(limit))
        shapes: tuple[Any, ...] = (0, [0], {0: 0}, [[0]], b"x")
        for shape in shapes:
            for count in (32, 44, 64, 80, 128, 256):
                # Key 4 is the list of algorithms, which a registration copies.
                items = {1: SITE, 4: [shape] * count, 9: b""}
                items[9] = bytes(limit - _CHANNEL_OVERHEAD - len(cbor.encode(items)) - 3)
                with suppress(CtapError):
                    self._ctap.send_cbor(Ctap2.CMD.MAKE_CREDENTIAL, items)

    def manage(self) -> None:
        """Fills the large blob, and lists the credentials."""
        self._key.idle()
        ctap, protocol = self._ctap, self._pin.protocol
        blobs = LargeBlobs(ctap, protocol, self._token(_PERMISSION.LARGE_BLOB_WRITE))
        blob = [{1: bytes(ctap.info.max_large_blob - 22)}]
        blobs.write_blob_array(blob)
        if blobs.read_blob_array() != blob:
            raise ValueError("the large blob came back changed")
        manager = CredentialManagement(ctap, protocol, self._token(_PERMISSION.CREDENTIAL_MGMT))
        manager.enumerate_creds(sha256(SITE.encode()))

    def _token(self, permission: ClientPin.PERMISSION) -> bytes:
        site = (
            SITE if permission & (_PERMISSION.MAKE_CREDENTIAL | _PERMISSION.GET_ASSERTION) else None
        )
        return self._pin.get_pin_token(_PIN, permission, site)

    def _verified(self, permission: ClientPin.PERMISSION) -> dict[str, Any]:
        challenge, protocol = os.urandom(32), self._pin.protocol
        return {
            "client_data_hash": challenge,
            "pin_uv_param": protocol.authenticate(self._token(permission), challenge),
            "pin_uv_protocol": protocol.VERSION,
        }

    def _strangers(self, count: int) -> list[dict[str, Any]]:
        size = self._ctap.info.max_cred_id_length
        return [{"type": "public-key", "id": os.urandom(size)} for _ in range(count)]
