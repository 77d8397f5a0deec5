"""Replays recorded ceremonies: WebAuthn's checks, then the Python and the Rust verifier."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from cryptography.exceptions import InvalidSignature
from fido2.utils import sha256, websafe_encode
from fido2.webauthn import (
    AttestedCredentialData,
    AuthenticationResponse,
    AuthenticatorData,
    CollectedClientData,
    RegistrationResponse,
)

from ._envelope import open_envelope, split_handle
from ._input import decode_base64, parsing
from ._record import HINT_SIZE, Record
from ._rust import Question, Refusal, ask_rust
from ._signature import VerificationError
from ._verifier import Verified, verify
from .cose import SdMssKey
from .recording import Ceremony, Recording
from .tickets import Issuer, verify_registration

__all__ = ["Outcome", "replay"]


@dataclass(frozen=True)
class Outcome:
    """What became of one ceremony.

    :ivar step: The check that failed, or None if all passed.
    :ivar message: What the Python verifier found, or why it refused.
    :ivar rust: The same from the Rust verifier. It is None if that was not asked: it sees only
        sd-MSS keys and signatures, once WebAuthn's checks have passed.
    :ivar agree: False if the verifiers differ in their verdict or in the next record.
    """

    step: str | None
    message: str
    rust: str | None = None
    agree: bool = True


def replay(
    recording: Recording, *, rust: bool = True, ticket_issuers: Sequence[Issuer] = ()
) -> list[Outcome]:
    """An outcome for each ceremony. With `rust`, it needs the `pqsk` program.

    With `ticket_issuers`, a ticket of one of them must attest each registration.
    """
    trials = [_try(ceremony, ticket_issuers) for ceremony in recording.ceremonies]
    questions = [trial.question for trial in trials if trial.question and rust]
    answers = iter(ask_rust(questions) if questions else [])
    outcomes = []
    for trial in trials:
        outcome = trial.outcome
        if trial.question and rust:
            answer = next(answers)
            found = None if isinstance(answer, Refusal) else answer
            outcome = replace(outcome, rust=_describe(answer), agree=found == trial.found)
        outcomes.append(outcome)
    return outcomes


@dataclass(frozen=True)
class _Trial:
    outcome: Outcome
    question: Question | None = None
    found: Verified | Record | None = None


def _try(ceremony: Ceremony, issuers: Sequence[Issuer]) -> _Trial:
    try:
        if ceremony.record is None:
            return _register(ceremony, issuers)
        return _sign_in(ceremony, ceremony.record)
    except VerificationError as error:
        return _Trial(Outcome(error.step, str(error)))


def _register(ceremony: Ceremony, issuers: Sequence[Issuer]) -> _Trial:
    with _step("response"):
        response = RegistrationResponse.from_dict(ceremony.response).response
        data = response.attestation_object.auth_data
        if data.credential_data is None:
            raise ValueError("it holds no credential")
    with _step("options"):
        options = ceremony.options
        offered = [entry["alg"] for entry in options["pubKeyCredParams"]]
        asked, _ = split_handle(decode_base64(options["user"]["id"]))
        rp_id = options["rp"].get("id")
        verification = (options.get("authenticatorSelection") or {}).get("userVerification")
    _check_webauthn(ceremony, "webauthn.create", rp_id, verification, response.client_data, data)
    attested = ""
    if issuers:
        with _step("attestation"):
            issuer, number = verify_registration(
                issuers, response.attestation_object, response.client_data.hash
            )
        attested = f", attested by ticket {number} of issuer {issuer.id.hex()}"

    credential = data.credential_data
    if (algorithm := credential.public_key[3]) not in offered:
        raise VerificationError("algorithm", f"{algorithm} is not among the offered {offered}")
    with _step("public key"):
        key = (open_envelope(credential) if asked else credential).public_key
        if not isinstance(key, SdMssKey):
            return _Trial(Outcome(None, f"a new {type(key).__name__} credential{attested}"))
        record = key.record
    if asked and key[3] != algorithm:
        _expect("algorithm", asked.algorithm, key[3])
    return _Trial(Outcome(None, _describe(record) + attested), Question(bytes(record)), record)


def _sign_in(ceremony: Ceremony, credential: AttestedCredentialData) -> _Trial:
    with _step("response"):
        answer = AuthenticationResponse.from_dict(ceremony.response)
    with _step("options"):
        options = ceremony.options
        allowed = [decode_base64(entry["id"]) for entry in options.get("allowCredentials") or []]
    client_data, data = answer.response.client_data, answer.response.authenticator_data
    rp_id, verification = options.get("rpId"), options.get("userVerification")
    _check_webauthn(ceremony, "webauthn.get", rp_id, verification, client_data, data)

    key, base_id = credential.public_key, credential.credential_id
    if allowed and answer.raw_id not in allowed:
        raise VerificationError("credential ID", "the ID is not one that the server asked for")
    hinted = allowed and isinstance(key, SdMssKey) and answer.raw_id[:-HINT_SIZE] == base_id
    if not hinted and answer.raw_id != base_id:
        raise VerificationError("credential ID", "the ID is not the recorded credential's")

    message, signature = data + client_data.hash, answer.response.signature
    if not isinstance(key, SdMssKey):
        try:
            with _step("record"):
                key.verify(message, signature)
        except (InvalidSignature, NotImplementedError) as error:
            reason = str(error) or f"the {type(key).__name__} key did not sign these bytes"
            raise VerificationError("signature", reason) from None
        return _Trial(Outcome(None, f"a good {type(key).__name__} signature"))
    with _step("record"):
        record = key.record
    question = Question(bytes(record), message, signature)
    try:
        verified = verify(record, message, signature)
    except VerificationError as error:
        advice = _blame_hint(record, answer.raw_id[-HINT_SIZE:] if hinted else None)
        return _Trial(Outcome(error.step, f"{error}{advice}"), question)
    return _Trial(Outcome(None, _describe(verified)), question, verified)


def _check_webauthn(
    ceremony: Ceremony,
    kind: str,
    rp_id: str | None,
    verification: str | None,
    client_data: CollectedClientData,
    data: AuthenticatorData,
) -> None:
    with _step("options"):
        challenge = websafe_encode(decode_base64(ceremony.options["challenge"]))
        rp_id = rp_id or urlsplit(ceremony.origin).hostname or ""
        rp_id_hash = sha256(rp_id.encode())
    _expect("type", kind, client_data.type)
    _expect("challenge", challenge, websafe_encode(client_data.challenge))
    _expect("origin", ceremony.origin, client_data.origin)
    if data.rp_id_hash != rp_id_hash:
        raise VerificationError("RP ID", f"the key answered another site than {rp_id}")
    if not data.is_user_present():
        raise VerificationError("user presence", "nobody touched the key")
    if verification == "required" and not data.is_user_verified():
        raise VerificationError("user verification", "it was required, and not done")


def _expect(step: str, expected: object, found: object) -> None:
    if expected != found:
        raise VerificationError(step, f"expected {expected}, and found {found}")


@contextmanager
def _step(name: str) -> Iterator[None]:
    try:
        with parsing(f"the {name}"):
            yield
    except ValueError as error:
        raise VerificationError(name, str(error)) from None


def _blame_hint(record: Record, hint: bytes | None) -> str:
    """The two causes of failure that one more ceremony cures."""
    if hint is None:
        return "; the key had no hint"
    try:
        position = record.read_hint(hint)
    except ValueError:
        return "; the hint is not this credential's"
    if position == record.position:
        return ""
    return f"; the hint said {position}, but the record was at {record.position}"


def _describe(answer: Verified | Record | Refusal) -> str:
    if isinstance(answer, Refusal):
        return f"refused: {answer.reason}"
    if isinstance(answer, Record):
        suite = answer.params.suite
        return f"a new {suite.name if suite else 'sd-MSS'} credential at {answer.position}"
    signer = "the backup" if answer.leaf is None else f"{answer.tier} leaf {answer.leaf}"
    reason = "renewal" if answer.renewed else answer.new_epoch
    epoch = f", a new epoch ({reason})" if reason else ""
    return f"{signer} signed, and the record moves to {answer.record.position}{epoch}"
