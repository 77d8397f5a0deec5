"""python-fido2's types, parsed only on demand. Its parsing takes far longer than a ceremony."""

from collections.abc import Iterator
from typing import Any, Self

from fido2.webauthn import (
    AttestedCredentialData,
    CredentialCreationOptions,
    CredentialRequestOptions,
)


class Stored(AttestedCredentialData):
    def __init__(self, _: bytes) -> None:
        vars(self)["credential_id"] = self[18 : 18 + int.from_bytes(self[16:18])]

    def __getattr__(self, name: str) -> Any:
        if name in ("aaguid", "public_key"):
            super().__init__(self)
        return object.__getattribute__(self, name)

    __eq__ = bytes.__eq__


class _Options:
    """As a mapping it gives the core's JSON, until someone reads or sets `public_key`."""

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        made = cls.__new__(cls)
        vars(made)["_json"] = options
        return made

    def __getattr__(self, name: str) -> Any:
        if name == "public_key" and "_json" in vars(self):
            vars(self)[name] = self.from_dict(self._json).public_key
        return object.__getattribute__(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(["publicKey"])

    def __getitem__(self, name: str) -> Any:
        if "public_key" not in vars(self):
            return self._json[name]
        return {"publicKey": dict(self.public_key)}[name]


class CreationOptions(_Options, CredentialCreationOptions):
    pass


class RequestOptions(_Options, CredentialRequestOptions):
    pass
