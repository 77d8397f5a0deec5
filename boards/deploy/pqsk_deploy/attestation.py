"""Gives a key the P-256 key and certificate that it attests registrations with."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import webencodings
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    load_der_private_key,
    load_pem_private_key,
)
from fido2.ctap import CtapError
from fido2.ctap2 import Ctap2

from . import DeployError

_T = TypeVar("_T")

_VENDOR_COMMAND, _PROVISION = 0x50, 4
_MAX_CERTIFICATE_SIZE = 1023
_MAX_FILE_SIZE = 64 * 1024
_AAGUID = x509.ObjectIdentifier("1.3.6.1.4.1.45724.1.1.4")
# WebAuthn's packed format prescribes these fields. ZZ is a country code for private use.
_SUBJECT = "CN=pqsk,OU=Authenticator Attestation,O=pqsk,C=ZZ"


@dataclass(frozen=True, repr=False)
class Attestation:
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def generate(cls, *extensions: x509.ExtensionType) -> Self:
        """A self-signed key for tests and measurements. Sites would know a board by it."""
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string(_SUBJECT)
        # Fixed dates, so that they do not tell when the board was set up.
        start, end = (datetime.datetime(year, 1, 1) for year in (2020, 9999))
        builder = x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), start, end
        ).add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        return cls(key, builder.sign(key, SHA256()))

    @classmethod
    def load(cls, key_file: Path, certificate_file: Path) -> Self:
        """Reads a batch's key and certificate, each in PEM or DER."""
        key = _parse(
            key_file,
            "an unencrypted private key",
            lambda data: load_pem_private_key(data, None),
            lambda data: load_der_private_key(data, None),
        )
        if not isinstance(key, ec.EllipticCurvePrivateKey) or key.curve.name != "secp256r1":
            raise DeployError(f"{key_file} is not a P-256 key")
        certificate = _parse(
            certificate_file,
            "a certificate",
            x509.load_pem_x509_certificate,
            x509.load_der_x509_certificate,
        )
        if certificate.public_key() != key.public_key():
            raise DeployError(f"{certificate_file} does not certify the key in {key_file}")
        if (size := len(certificate.public_bytes(Encoding.DER))) > _MAX_CERTIFICATE_SIZE:
            raise DeployError(
                f"{certificate_file} has {size} bytes in DER, "
                f"and a key stores {_MAX_CERTIFICATE_SIZE}"
            )
        return cls(key, certificate)

    def install(self, ctap: Ctap2, on_keepalive: Callable[[int], None] | None = None) -> bool:
        """Needs a touch. False if the key has an attestation key already, which it then keeps."""
        secret = self.key.private_numbers().private_value.to_bytes(32)
        aaguid = self._aaguid() or bytes(ctap.info.aaguid)
        argument = aaguid + secret + self.certificate.public_bytes(Encoding.DER)
        try:
            ctap.send_cbor(_VENDOR_COMMAND, {1: _PROVISION, 2: argument}, on_keepalive=on_keepalive)
        except CtapError as error:
            if error.code != CtapError.ERR.NOT_ALLOWED:
                raise
            return False
        return True

    def _aaguid(self) -> bytes | None:
        """Sites refuse an attestation whose certificate names another model than the key does."""
        named = (
            e.value.public_bytes()[-16:] for e in self.certificate.extensions if e.oid == _AAGUID
        )
        return next(named, None)


def _parse(
    path: Path, what: str, from_pem: Callable[[bytes], _T], from_der: Callable[[bytes], _T]
) -> _T:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_SIZE)
    text, _ = webencodings.decode(data, "utf-8")
    for parser, content in (from_pem, text.encode()), (from_der, data):
        try:
            return parser(content)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            continue
    raise DeployError(f"{path} is not {what} in PEM or DER")
