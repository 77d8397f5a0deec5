"""`Fido2Server`'s counterpart, for Python sites that accept sd-MSS beside ordinary passkeys."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from cryptography.exceptions import InvalidSignature
from fido2.cose import ES256
from fido2.server import DEFAULT_ALLOWED_ALGORITHMS, Fido2Server
from fido2.utils import websafe_encode
from fido2.webauthn import (
    AttestedCredentialData,
    AuthenticationResponse,
    AuthenticatorData,
    CredentialCreationOptions,
    CredentialRequestOptions,
    PublicKeyCredentialDescriptor,
    PublicKeyCredentialParameters,
    PublicKeyCredentialRpEntity,
    PublicKeyCredentialType,
    PublicKeyCredentialUserEntity,
    RegistrationResponse,
)

from ._envelope import handle_prefix, open_envelope, split_handle
from ._params import SUITES
from ._refusal import Refusal, RetryError, checking, reading
from ._signature import VerificationError
from ._store import CredentialStore, MemoryStore, SqlStore
from ._verifier import Verified, verify
from .cose import SdMssKey

__all__ = [
    "BROWSER_MODULE",
    "CredentialStore",
    "MemoryStore",
    "Refusal",
    "RetryError",
    "SdMssServer",
    "SignIn",
    "SqlStore",
    "user_id",
    "user_id_in",
]

BROWSER_MODULE = Path(__file__).with_name("static") / "pqsk.js"
"""The script that runs the ceremonies in a page. Serve it beside the site's `api/` routes."""

_ML_DSA = (-48, -49, -50)
# A key takes the first algorithm that it has, so the post-quantum ones lead.
_OTHER_ALGORITHMS = tuple(sorted(DEFAULT_ALLOWED_ALGORITHMS, key=lambda n: n not in _ML_DSA))
_MAX_HANDLE_SIZE = 64
_MAX_COMMITS = 16
_BINARY_MEMBERS = (
    "clientDataJSON",
    "attestationObject",
    "authenticatorData",
    "signature",
    "userHandle",
)

_Response = TypeVar("_Response", RegistrationResponse, AuthenticationResponse)


@dataclass(frozen=True)
class SignIn:
    """A verified and committed sign-in.

    :ivar credential: The credential as it is now stored.
    :ivar verified: The tier and any change of epoch, or None if it is not sd-MSS.
    """

    credential: AttestedCredentialData
    verified: Verified | None


def user_id(user_handle: bytes) -> bytes:
    """The site's own user ID in a handle that came back, with or without an envelope's prefix."""
    return split_handle(user_handle)[1]


def user_id_in(response: AuthenticationResponse | Mapping[str, Any]) -> bytes | None:
    """The user whom a sign-in's response names, if any. It is only a claim until it is verified:
    pass that user's credentials, and no others, to `SdMssServer.sign_in`.
    """
    with reading():
        handle = _parse(AuthenticationResponse, response).response.user_handle
    return user_id(handle) if handle else None


class SdMssServer(Fido2Server):
    """A `Fido2Server` with the same four calls, which prefers sd-MSS.

    As with `Fido2Server`, use each ceremony's state once, and refuse to register a credential ID
    that you already have. A response that fails a check raises `Refusal`, a `ValueError`.

    :param store: Where each sd-MSS sign-in is committed before it succeeds.
    :param suites: The suites to offer by name, most preferred first.
    :param envelope: Whether browsers that strip unknown algorithms, such as Firefox, get the
        first suite too. It puts 8 bytes before each user handle, which `user_id` takes off.
    :param allowed_algorithms: The other algorithms to accept, most preferred first. It may be
        empty. The default is python-fido2's list, with ML-DSA moved to the front.
    :param options: Passed on to `Fido2Server`.
    """

    def __init__(
        self,
        rp: PublicKeyCredentialRpEntity,
        *,
        store: CredentialStore,
        suites: Sequence[str] = ("sdmss-128",),
        envelope: bool = True,
        allowed_algorithms: Sequence[int] = _OTHER_ALGORITHMS,
        **options: Any,
    ) -> None:
        if not suites or not set(suites) <= set(SUITES):
            raise ValueError(f"suites must be a list of {', '.join(SUITES)}, not {suites!r}")
        algorithms = [*(SUITES[name].algorithm for name in suites), *allowed_algorithms]
        super().__init__(rp, allowed_algorithms=algorithms, **options)
        self._store = store
        self._envelope = SUITES[suites[0]] if envelope else None

    def register_begin(
        self, user: PublicKeyCredentialUserEntity, *args: Any, **options: Any
    ) -> tuple[CredentialCreationOptions, Any]:
        """As `Fido2Server.register_begin`."""
        creation, state = super().register_begin(user, *args, **options)
        state["accepted_algorithms"] = list(state["allowed_algorithms"])
        if self._envelope is None:
            return creation, state
        request = creation.public_key
        prefix = handle_prefix(self._envelope)
        if len(prefix + request.user.id) > _MAX_HANDLE_SIZE:
            raise ValueError(
                f"a user ID of {len(request.user.id)} bytes leaves no room for the envelope: "
                f"use at most {_MAX_HANDLE_SIZE - len(prefix)}, or pass envelope=False"
            )
        offered = list(request.pub_key_cred_params)
        if ES256.ALGORITHM not in state["allowed_algorithms"]:
            state["allowed_algorithms"].append(ES256.ALGORITHM)
            kind = PublicKeyCredentialType.PUBLIC_KEY
            offered.append(PublicKeyCredentialParameters(type=kind, alg=ES256.ALGORITHM))
        user = replace(request.user, id=prefix + request.user.id)
        request = replace(request, user=user, pub_key_cred_params=offered)
        return replace(creation, public_key=request), state

    def register_complete(
        self, state: Any, response: RegistrationResponse | Mapping[str, Any]
    ) -> AuthenticatorData:
        """As `Fido2Server.register_complete`. An envelope comes back as the credential in it."""
        with reading():
            answer = _parse(RegistrationResponse, response)
            if answer.response.attestation_object.auth_data.credential_data is None:
                raise ValueError("it holds no credential")
        with checking():
            data = super().register_complete(state, answer)
        _check_backup_flags(data)
        with reading():
            credential = cast(AttestedCredentialData, data.credential_data)
            if self._envelope is not None:
                credential = open_envelope(credential)
            key = credential.public_key
            if isinstance(key, SdMssKey):
                credential = _with_key(credential, SdMssKey.from_record(key.record))
            else:
                # A key that cannot be loaded would otherwise fail only at its first sign-in.
                with suppress(InvalidSignature, NotImplementedError):
                    key.verify(b"", b"")
        if key[3] not in state.get("accepted_algorithms", [key[3]]):
            raise Refusal("algorithm_not_offered", f"this site does not accept algorithm {key[3]}")
        fields = data.rp_id_hash, data.flags, data.counter, credential, data.extensions
        return cast(AuthenticatorData, AuthenticatorData.create(*fields))

    def authenticate_begin(
        self,
        credentials: Sequence[AttestedCredentialData | PublicKeyCredentialDescriptor] | None = None,
        *args: Any,
        **options: Any,
    ) -> tuple[CredentialRequestOptions, Any]:
        """As `Fido2Server.authenticate_begin`, with a hint after each sd-MSS credential's ID."""
        ceremony, state = super().authenticate_begin(credentials, *args, **options)
        request = ceremony.public_key
        if not request.allow_credentials:
            return ceremony, state
        allowed = [self._with_hint(descriptor) for descriptor in request.allow_credentials]
        sent_ids = {
            websafe_encode(base.id): websafe_encode(sent.id)
            for base, sent in zip(request.allow_credentials, allowed, strict=True)
        }
        state["credential_ids"] = sent_ids
        extensions = _with_sent_ids(request.extensions, sent_ids)
        request = replace(request, allow_credentials=allowed, extensions=extensions)
        return replace(ceremony, public_key=request), state

    def retry_begin(
        self, state: Any, error: RetryError, **options: Any
    ) -> tuple[CredentialRequestOptions, Any]:
        """The one more ceremony that follows `error` in the ceremony `state`. Its failure is final.

        :param options: For `authenticate_begin`, such as the first ceremony's `extensions`.
        """
        options = {"user_verification": state["user_verification"], **options}
        ceremony, following = self.authenticate_begin([error.credential], **options)
        return ceremony, following | {"is_retry": True}

    def authenticate_complete(
        self,
        state: Any,
        credentials: Sequence[AttestedCredentialData],
        response: AuthenticationResponse | Mapping[str, Any],
    ) -> AttestedCredentialData:
        """As `Fido2Server.authenticate_complete`. It may raise `RetryError`, a `Refusal`."""
        return self.sign_in(state, credentials, response).credential

    def sign_in(
        self,
        state: Any,
        credentials: Sequence[AttestedCredentialData],
        response: AuthenticationResponse | Mapping[str, Any],
    ) -> SignIn:
        """`authenticate_complete`, for sites that also want the tier and any change of epoch."""
        with reading():
            answer = _parse(AuthenticationResponse, response)
        _check_backup_flags(answer.response.authenticator_data)
        credential = _find(state.get("credential_ids"), credentials, answer.id)
        if not isinstance(credential.public_key, SdMssKey):
            with checking():
                return SignIn(super().authenticate_complete(state, [credential], answer), None)

        # Fido2Server makes WebAuthn's checks and then calls `verify`, but drops what it returns.
        signed: list[tuple[bytes, bytes]] = []
        key = SimpleNamespace(verify=lambda message, signature: signed.append((message, signature)))
        stand_in = SimpleNamespace(credential_id=answer.raw_id, public_key=key)
        with checking():
            super().authenticate_complete(state, [cast(AttestedCredentialData, stand_in)], answer)
        [(message, signature)] = signed
        try:
            return self._commit(credential.credential_id, message, signature)
        except RetryError:
            if not state.get("is_retry"):
                raise
        raise Refusal("invalid_signature", "The key's signature could not be verified.", 401)

    def _commit(self, credential_id: bytes, message: bytes, signature: bytes) -> SignIn:
        for _ in range(_MAX_COMMITS):
            old = self._store.load(credential_id)
            if old is None or not isinstance(old.public_key, SdMssKey):
                raise Refusal("unknown_credential", "the credential is not in the store", 401)
            try:
                verified = verify(old.public_key.record, message, signature)
            except VerificationError as error:
                raise RetryError(error.step, str(error), old) from None
            new = _with_key(old, SdMssKey.from_record(verified.record))
            if self._store.replace(old, new):
                return SignIn(new, verified)
        raise RuntimeError(f"the store refused to replace a credential {_MAX_COMMITS} times")

    def _with_hint(
        self, descriptor: PublicKeyCredentialDescriptor
    ) -> PublicKeyCredentialDescriptor:
        stored = self._store.load(descriptor.id)
        if stored is None or not isinstance(stored.public_key, SdMssKey):
            return descriptor
        return replace(descriptor, id=descriptor.id + stored.public_key.record.hint())


def _find(
    sent_ids: Mapping[str, str] | None, credentials: Sequence[AttestedCredentialData], returned: str
) -> AttestedCredentialData:
    """Matches an ID exactly against the ceremony's list or, usernameless, against base IDs."""
    for credential in credentials:
        base = websafe_encode(credential.credential_id)
        if returned == (base if sent_ids is None else sent_ids.get(base)):
            return credential
    raise Refusal("unknown_credential", "Unknown credential ID.", 401)


def _parse(kind: type[_Response], response: _Response | Mapping[str, Any]) -> _Response:
    """python-fido2 takes a number where bytes belong as a length, and allocates that many."""
    for value in response["rawId"], *map(response["response"].get, _BINARY_MEMBERS):
        if not isinstance(value, str | bytes | None):
            raise ValueError(f"expected base64url, and got a {type(value).__name__}")
    answer = kind.from_dict(response)
    if not isinstance(answer.response.client_data.origin, str):
        raise ValueError("its origin is not text")
    return answer


def _check_backup_flags(data: AuthenticatorData) -> None:
    if data.is_backed_up() and not data.is_backup_eligible():
        raise Refusal("backup_flags", "The key reports an impossible backup state.")


def _with_key(credential: AttestedCredentialData, key: SdMssKey) -> AttestedCredentialData:
    return AttestedCredentialData.create(credential.aaguid, credential.credential_id, key)


def _with_sent_ids(
    extensions: Mapping[str, Any] | None, sent_ids: Mapping[str, str]
) -> Mapping[str, Any] | None:
    """Clients look up PRF inputs by the ID in `allowCredentials`, which now ends in a hint."""
    if not extensions or not extensions.get("prf", {}).get("evalByCredential"):
        return extensions
    prf = extensions["prf"]
    inputs = {sent_ids.get(base, base): value for base, value in prf["evalByCredential"].items()}
    return {**extensions, "prf": {**prf, "evalByCredential": inputs}}
