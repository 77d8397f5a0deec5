"""python-fido2's calls and types, with every check left to the core."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import Any, cast

from fido2.cose import ES256
from fido2.server import Fido2Server, reject_cross_origin
from fido2.webauthn import (
    AttestationObject,
    AttestedCredentialData,
    AuthenticatorData,
    CredentialCreationOptions,
    CredentialRequestOptions,
    PublicKeyCredentialDescriptor,
    PublicKeyCredentialRpEntity,
    PublicKeyCredentialUserEntity,
)

from .._envelope import split_handle
from .._input import parsing
from .._params import SUITES
from .._signature import Reason, Tier
from .._verifier import Verified
from ..cose import SdMssKey
from ._lazy import CreationOptions, RequestOptions, Stored
from ._refusal import Refusal, RetryError
from ._store import CredentialStore

try:
    from . import _core
except ImportError as error:  # An editable install compiles nothing, and the kit needs none of it.
    _NOT_BUILT: ImportError | None = error
else:
    _NOT_BUILT = None

Json = Mapping[str, Any]
Known = Sequence[AttestedCredentialData | PublicKeyCredentialDescriptor]

_SD_MSS = {suite.algorithm for suite in SUITES.values()}


@dataclass(frozen=True)
class SignIn:
    """A verified and committed sign-in.

    :ivar credential: The credential as it is now stored. Its owner is the user.
    :ivar user_verified: Whether the key checked a PIN or a fingerprint.
    """

    credential: AttestedCredentialData
    user_verified: bool
    _evidence: str = field(repr=False)

    @property
    def tier(self) -> Tier | None:
        """What signed, or None if it is not sd-MSS."""
        name = json.loads(self._evidence)["tier"]
        return Tier(name) if name else None

    @property
    def clone_warning(self) -> bool:
        """Whether the signature suggests that the key was copied or rolled back."""
        return bool(json.loads(self._evidence)["cloneWarning"])

    @property
    def verified(self) -> Verified | None:
        """The tier, the next record and any change of epoch, or None if it is not sd-MSS."""
        if (tier := self.tier) is None:
            return None
        seen, record = json.loads(self._evidence), cast(SdMssKey, self.credential.public_key).record
        reason = Reason(seen["newEpoch"]) if seen["newEpoch"] else None
        return Verified(record, tier, seen["leaf"], reason, seen["renewed"])


def user_id(user_handle: bytes) -> bytes:
    """The site's own user ID in a handle that came back, with or without an envelope's prefix."""
    return split_handle(user_handle)[1]


def user_id_in(response: Json) -> bytes | None:
    """The user whom a sign-in's response names, if any. It is only a claim until it is verified:
    pass that user's credentials, and no others, to `SdMssServer.sign_in`.
    """
    return user_id(_core.Answer(response).member("userHandle")) or None


class SdMssServer(Fido2Server):
    """A `Fido2Server` with the same four calls, which prefers sd-MSS.

    As with `Fido2Server`, use each ceremony's state once, and refuse to register a credential ID
    that you already have. A response that fails a check raises `Refusal`, a `ValueError`.

    :param store: Where each sign-in is committed before it succeeds.
    :param origins: Where ceremonies may run, unless `verify_origin` decides. By default that is
        `https://` and the RP ID, or any port of localhost.
    :param suites: The suites to offer by name, most preferred first.
    :param envelope: Whether browsers that strip unknown algorithms, such as Firefox, get the
        first suite too. It puts 8 bytes before each user handle, which `user_id` takes off.
    :param allowed_algorithms: Narrows the other algorithms that may register. It may be empty.
    :param require_post_quantum: Whether only post-quantum keys register and sign in.
    :param on_clone: What to do on a sign that a key was copied, as `pqsk serve --on-clone`.
    :param trust_anchors: Certificates in PEM. A new key's attestation must lead to one of them.
    :param options: `Fido2Server`'s: `timeout`, `attestation` and the three callbacks.
    """

    def __init__(
        self,
        rp: PublicKeyCredentialRpEntity | Json,
        *,
        store: CredentialStore,
        origins: Sequence[str] = (),
        suites: Sequence[str] | None = None,
        envelope: bool = True,
        allowed_algorithms: Sequence[int] | None = None,
        require_post_quantum: bool = False,
        on_clone: str | None = None,
        trust_anchors: Sequence[str] = (),
        **options: Any,
    ) -> None:
        if _NOT_BUILT:
            advice = "pqsk's extension is not built: install the wheel of `./package.sh wheel`"
            raise ImportError(advice) from _NOT_BUILT
        if suites is not None and not (suites and set(suites) <= set(SUITES)):
            raise ValueError(f"suites must be a list of {', '.join(SUITES)}, not {suites!r}")
        if isinstance(origins, str):
            raise ValueError(f"origins must be a list, such as [{origins!r}]")
        entity = PublicKeyCredentialRpEntity.from_dict(rp)
        super().__init__(entity, **{"verify_top_origin": reject_cross_origin, **options})
        self._store, self._envelope, self._allowed = store, envelope, allowed_algorithms
        self._is_origin: Callable[[str], object] | None = options.get("verify_origin")
        self._may_frame: Callable[[str | None], bool] | None = options.get("verify_top_origin")
        if not (origins or self._is_origin) and f".{entity.id}".endswith(".localhost"):
            self._is_origin = re.compile(rf"https?://{re.escape(str(entity.id))}(:\d+)?").fullmatch

        policy = _given(
            suites=suites,
            envelope=envelope,
            requirePostQuantum=require_post_quantum,
            onClone=on_clone,
            trustAnchors=trust_anchors,
            # Each ceremony chooses these two. The second also gives decoys their shape.
            userVerification="discouraged",
            discoverable="preferred",
        )
        settings = _given(rpId=entity.id, rpName=entity.name, timeout=self.timeout, policy=policy)
        listed = origins or [f"https://{entity.id}"]

        @lru_cache(maxsize=64)
        def party(origin: str | None, top: str | None) -> "_core.Party":
            """The core takes lists, so each place that the callbacks accept gets its own."""
            places = {"origins": [*listed, origin or listed[0]], "topOrigins": [top] if top else []}
            return _core.Party(settings | places)

        self._party_at, self._party = party, party(None, None)

    def register_begin(
        self,
        user: PublicKeyCredentialUserEntity | Json,
        credentials: Known | None = None,
        resident_key_requirement: str | None = None,
        user_verification: str | None = None,
        authenticator_attachment: str | None = None,
        challenge: bytes | None = None,
        extensions: Json | None = None,
        *,
        hints: Sequence[str] | None = None,
        attestation_formats: Sequence[str] | None = None,
    ) -> tuple[CredentialCreationOptions, Any]:
        """As `Fido2Server.register_begin`."""
        person = PublicKeyCredentialUserEntity.from_dict(user)
        request = _request(user_verification, extensions, hints) | {
            "displayName": person.display_name,
            "residentKey": resident_key_requirement or "discouraged",
            "authenticatorAttachment": authenticator_attachment,
        }
        text, state = self._party.begin_registration(
            (person.id, person.name or ""), self._listed(credentials or ()), request, challenge
        )
        options = json.loads(text)["publicKey"]
        if self._allowed is not None:
            offered = {entry["alg"]: entry for entry in options["pubKeyCredParams"]}
            suites = [number for number in offered if number in _SD_MSS]
            wanted = [*suites, *self._allowed, *([ES256.ALGORITHM] if self._envelope else [])]
            options["pubKeyCredParams"] = [offered.pop(n) for n in wanted if n in offered]
        if options["attestation"] == "none":
            options |= _given(attestation=self.attestation)
        options |= _given(attestationFormats=attestation_formats)
        return CreationOptions.of({"publicKey": options}), {"pqsk": state}

    def register_complete(self, state: Any, response: Json) -> AuthenticatorData:
        """As `Fido2Server.register_complete`. An envelope comes back as the credential in it."""
        answer = _core.Answer(response)
        stored = Stored(self._party_for(answer).finish_registration(state.get("pqsk", ""), answer))
        algorithm = stored.public_key[3]
        if self._allowed is not None and algorithm not in (*_SD_MSS, *self._allowed):
            message = f"The key chose algorithm {algorithm}, which this site does not accept."
            raise Refusal("algorithm_not_offered", message)
        try:
            with parsing("The attestation object"):
                attestation = AttestationObject(answer.member("attestationObject"))
        except ValueError:
            raise Refusal("malformed", "python-fido2 cannot read the attestation object.") from None
        if self.attestation not in (None, "none"):
            self._verify_attestation(attestation, sha256(answer.member("clientDataJSON")).digest())
        data = attestation.auth_data
        fields = data.rp_id_hash, data.flags, data.counter, stored, data.extensions
        return cast(AuthenticatorData, AuthenticatorData.create(*fields))

    def authenticate_begin(
        self,
        credentials: Known | None = None,
        user_verification: str | None = None,
        challenge: bytes | None = None,
        extensions: Json | None = None,
        *,
        hints: Sequence[str] | None = None,
    ) -> tuple[CredentialRequestOptions, Any]:
        """As `Fido2Server.authenticate_begin`, with a hint after each sd-MSS credential's ID."""
        allowed = self._listed(credentials or ()) or None
        request = _request(user_verification, extensions, hints)
        return _sign_in_ceremony(*self._party.begin_login(allowed, request, challenge))

    def retry_begin(self, state: Any, error: RetryError) -> tuple[CredentialRequestOptions, Any]:
        """The one more ceremony that follows `error`, on the terms of `state`. It is the last."""
        return _sign_in_ceremony(*error._ceremony)

    def authenticate_complete(
        self, state: Any, credentials: Sequence[AttestedCredentialData], response: Json
    ) -> AttestedCredentialData:
        """As `Fido2Server.authenticate_complete`. It may raise `RetryError`, a `Refusal`."""
        return self.sign_in(state, credentials or (), response).credential

    def sign_in(
        self, state: Any, credentials: Sequence[AttestedCredentialData], response: Json
    ) -> SignIn:
        """`authenticate_complete`, for sites that also want the tier and any change of epoch."""

        def among(credential_id: bytes) -> AttestedCredentialData | None:
            for credential in credentials:
                if credential.credential_id == credential_id:
                    return credential
            return None

        return self._sign_in(state, among, response)

    def decoy(self, secret: bytes, name: str) -> AttestedCredentialData:
        """A credential that never signs in, to list for a name that has none, so that nobody learns
        which names have. It depends only on `name` and on 32 secret bytes that the site keeps.
        """
        return Stored(self._party.decoy(secret, name))

    def _sign_in(
        self, state: Any, find: Callable[[bytes], AttestedCredentialData | None], response: Json
    ) -> SignIn:
        store, answer, is_stored = self._store, _core.Answer(response), True

        def load(credential_id: bytes) -> AttestedCredentialData:
            nonlocal is_stored
            if (given := find(credential_id)) is None:
                raise unknown_credential()
            stored = store.load(credential_id)
            is_stored = stored is not None
            return stored or given

        def swap(old: AttestedCredentialData, following: bytes) -> AttestedCredentialData | None:
            if is_stored:
                new = Stored(following)
                return new if store.replace(old, new) else None
            # Only a passkey that another library registered may be kept elsewhere.
            if isinstance(old.public_key, SdMssKey) or "pqsk" in old.public_key:
                raise unknown_credential()
            return old

        outcome = self._party_for(answer).finish_login(state.get("pqsk", ""), answer, load, swap)
        if len(outcome) == 3:
            return SignIn(*outcome)
        client_data_hash = sha256(answer.member("clientDataJSON")).digest()
        message = answer.member("authenticatorData") + client_data_hash
        raise RetryError(outcome[0], message, answer.member("signature"), outcome[1])

    def _party_for(self, answer: "_core.Answer") -> "_core.Party":
        if not (self._is_origin or self._may_frame):
            return self._party
        origin, is_framed, top = answer.place()
        may_frame = is_framed and self._may_frame and self._may_frame(top)
        if not self._is_origin or self._is_origin(origin):
            vouched = origin if self._is_origin else None
            try:
                return self._party_at(vouched, (top or origin) if may_frame else None)
            except ValueError:
                pass  # WebAuthn cannot run there, whatever the callbacks say.
        message = f"The response comes from {origin[:160]!r}, which is not an origin of this site."
        raise Refusal("wrong_origin", message)

    def _listed(self, credentials: Known) -> list[tuple[bytes, Sequence[str] | None]]:
        """Each credential as it is stored now, since a stale hint would cost a second touch."""
        listed: list[tuple[bytes, Sequence[str] | None]] = []
        for known in credentials:
            if isinstance(known, AttestedCredentialData):
                listed.append((self._store.load(known.credential_id) or known, None))
            else:
                named = PublicKeyCredentialDescriptor.from_dict(known)
                keyless = bytes(16) + len(named.id).to_bytes(2) + named.id
                listed.append((self._store.load(named.id) or keyless, named.transports))
        return listed


def unknown_credential() -> Refusal:
    return Refusal("unknown_credential", "This key is not registered for that account.", 401)


def _request(verification: str | None, extensions: Json | None, hints: object) -> dict[str, Any]:
    wish = verification or "preferred"
    return {"userVerification": wish, "extensions": extensions, "hints": hints}


def _sign_in_ceremony(options: str, state: str) -> tuple[CredentialRequestOptions, Any]:
    return RequestOptions.of(json.loads(options)), {"pqsk": state}


def _given(**members: object) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}
