"""A COSE key class for each suite. python-fido2 finds them by their algorithm numbers."""

from cryptography.exceptions import InvalidSignature
from fido2.cose import CoseKey

from ._params import SUITES
from ._record import Record
from ._signature import VerificationError
from ._verifier import verify

_KEY_TYPE, _ALGORITHM, _PUBLIC = 1, 3, -1
_ALGORITHM_KEY_PAIR = 7


class SdMssKey(CoseKey):
    """An sd-MSS public key, which is the record of one position."""

    @property
    def record(self) -> Record:
        """Raises `ValueError` unless this is a whole key of its algorithm's suite."""
        public = self.get(_PUBLIC)
        if self.get(_KEY_TYPE) != _ALGORITHM_KEY_PAIR or not isinstance(public, bytes):
            raise ValueError("an sd-MSS key has key type 7, and bytes under the label -1")
        record = Record.from_bytes(public)
        suite = record.params.suite
        if suite is None or suite.algorithm != self.get(_ALGORITHM):
            raise ValueError(
                f"the parameters {bytes(record.params).hex()} are not those of "
                f"algorithm {self.get(_ALGORITHM)}"
            )
        return record

    @classmethod
    def from_record(cls, record: Record) -> "SdMssKey":
        """The key of the record's suite."""
        suite = record.params.suite
        if suite is None:
            raise ValueError(f"the parameters {bytes(record.params).hex()} have no COSE number")
        fields = {_KEY_TYPE: _ALGORITHM_KEY_PAIR, _ALGORITHM: suite.algorithm}
        key_class = next(c for c in SdMssKey.__subclasses__() if suite.algorithm == c.ALGORITHM)
        return key_class({**fields, _PUBLIC: bytes(record)})

    def verify(self, message: bytes, signature: bytes) -> None:
        """Checks one signature, and forgets the next record.

        That is not enough to sign someone in, since the key soon leaves this record's window.
        Use `pqsk.server.SdMssServer`, or `pqsk.verify` and commit what it returns.
        """
        try:
            verify(self.record, message, signature)
        except VerificationError as error:
            raise InvalidSignature(str(error)) from error


class SdMss128(SdMssKey):
    ALGORITHM = SUITES["sdmss-128"].algorithm


class SdMss128Pure(SdMssKey):
    ALGORITHM = SUITES["sdmss-128-pure"].algorithm


class SdMss128Compact(SdMssKey):
    ALGORITHM = SUITES["sdmss-128-compact"].algorithm


class SdMss192Pure(SdMssKey):
    ALGORITHM = SUITES["sdmss-192-pure"].algorithm


class SdMss256Pure(SdMssKey):
    ALGORITHM = SUITES["sdmss-256-pure"].algorithm


class SdMss128Hash(SdMssKey):
    ALGORITHM = SUITES["sdmss-128-hash"].algorithm
