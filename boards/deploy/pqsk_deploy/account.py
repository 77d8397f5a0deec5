"""A site's side of one credential, straight over CTAP2, with every answer verified."""

import os
from typing import Any

from fido2.attestation import Attestation
from fido2.attestation.base import InvalidAttestation
from fido2.cose import ES256, MLDSA44
from fido2.ctap2 import AssertionResponse, Ctap2

import pqsk
from pqsk.cose import SdMssKey

ALGORITHMS = {name: suite.algorithm for name, suite in pqsk.SUITES.items()} | {
    "ES256": ES256.ALGORITHM,
    "ML-DSA-44": MLDSA44.ALGORITHM,
}

SITE = "pqsk.invalid"


def offered(ctap: Ctap2) -> list[str]:
    """The names among `ALGORITHMS` that a key offers. The Tock image leaves some out."""
    # Firmware that has no list in getInfo has it in its vendor status.
    numbers = [entry["alg"] for entry in ctap.info.algorithms] or ctap.send_cbor(0x50, {1: 1})[11]
    return [name for name, number in ALGORITHMS.items() if number in numbers]


class Account:
    """Registers at once. Further `options` go to python-fido2's `Ctap2`."""

    def __init__(self, ctap: Ctap2, algorithm: str, **options: Any) -> None:
        self._challenge = options.pop("client_data_hash", os.urandom(32))
        user = options.pop("user", {"id": os.urandom(16), "name": "check"})
        offer = {"type": "public-key", "alg": ALGORITHMS[algorithm]}
        made = ctap.make_credential(self._challenge, {"id": SITE}, user, [offer], **options)
        try:
            Attestation.for_type(made.fmt)().verify(made.att_stmt, made.auth_data, self._challenge)
        except InvalidAttestation as error:
            reason = str(error) or type(error).__name__
            raise ValueError(f"its attestation is not one that sites accept: {reason}") from None
        credential = made.auth_data.credential_data
        if credential is None or credential.public_key[3] != ALGORITHMS[algorithm]:
            raise ValueError(f"the key did not make a credential for {algorithm}")
        self.registration = made
        self.id = credential.credential_id
        self._key = credential.public_key
        self.record = self._key.record if isinstance(self._key, SdMssKey) else None

    def descriptor(self) -> dict[str, Any]:
        return {"type": "public-key", "id": self.id + (self.record.hint() if self.record else b"")}

    def sign(self, ctap: Ctap2, **options: Any) -> AssertionResponse:
        """Asks for a signature. Unless it goes on to `accept`, it is a lost one."""
        self._challenge = options.pop("client_data_hash", os.urandom(32))
        options.setdefault("allow_list", [self.descriptor()])
        return ctap.get_assertion(SITE, self._challenge, **options)

    def accept(self, answer: AssertionResponse) -> pqsk.Verified | None:
        """Verifies the latest signature, or raises. None if the credential is not sd-MSS."""
        message = answer.auth_data + self._challenge
        if self.record is None:
            self._key.verify(message, answer.signature)
            return None
        verified = pqsk.verify(self.record, message, answer.signature)
        self.record = verified.record
        return verified

    def sign_in(self, ctap: Ctap2, **options: Any) -> str | None:
        """One whole sign-in. Returns its tier."""
        verified = self.accept(self.sign(ctap, **options))
        return verified.tier.value if verified else None

    def lose(self, ctap: Ctap2, count: int, **options: Any) -> None:
        for _ in range(count):
            self.sign(ctap, **options)
