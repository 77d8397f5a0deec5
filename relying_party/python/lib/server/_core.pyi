from collections.abc import Callable, Mapping, Sequence

from fido2.webauthn import AttestedCredentialData as _Credential

_Begun = tuple[str, str]
_Listed = Sequence[tuple[bytes, Sequence[str] | None]]
_Json = Mapping[str, object]

class Answer:
    def __init__(self, response: object) -> None: ...
    def member(self, name: str) -> bytes: ...
    def place(self) -> tuple[str, bool, str | None]: ...

class Party:
    def __init__(self, settings: _Json) -> None: ...
    def begin_registration(
        self, user: tuple[bytes, str], existing: _Listed, request: _Json, challenge: bytes | None
    ) -> _Begun: ...
    def finish_registration(self, state: str, answer: Answer) -> bytes: ...
    def begin_login(
        self, allowed: _Listed | None, request: _Json, challenge: bytes | None
    ) -> _Begun: ...
    def finish_login(
        self,
        state: str,
        answer: Answer,
        load: Callable[[bytes], _Credential],
        swap: Callable[[_Credential, bytes], _Credential | None],
    ) -> tuple[_Credential, bool, str] | tuple[_Credential, _Begun]: ...
    def decoy(self, secret: bytes, name: str) -> bytes: ...
