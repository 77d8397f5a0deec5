"""The cases. Each wrong answer is wrong in one way, and is signed after it was made wrong.

One fault should give one finding. So the ways to show a fault are variants of one case, and a case
that another's fault would also trip names that one in `after`.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from fido2.utils import websafe_encode

from ..._envelope import split_handle
from ..._signature import Tier
from ._answer import Answer, Edit, Json, claim, put, self_attestation
from ._judge import Attempts, Case, Skip, accounts, registrations, sign_ins
from ._signers import (
    ALGORITHM,
    ALGORITHMS,
    EDDSA,
    ES256,
    ML_DSA,
    POST_QUANTUM,
    RSA,
    SD_MSS,
    Signer,
    ecdsa,
    name_of,
    new_signer,
    rsa_key,
    tiers_of,
)
from ._tester import Account, Refused, Tester

ELSEWHERE = "elsewhere.example"
DEFAULT_SUITE = next(iter(SD_MSS))


def cases(offered: list[int]) -> list[Case]:
    """Every case for a site that offers these algorithms."""
    algorithms = [
        Case(f"algorithm/{name_of(number)}", "7.1 step 20", partial(_algorithm, number), True)
        for number in dict.fromkeys([*offered, *ML_DSA, DEFAULT_SUITE])
    ]
    return [*algorithms, *_sd_mss(), *_real_keys(), *_registration(), *_sign_in()]


def _sd_mss() -> Iterator[Case]:
    cause = f"algorithm/{name_of(DEFAULT_SUITE)}"
    case = partial(Case, step="sd-MSS", after=(cause,))
    for tier in Tier.DEEP, Tier.BACKUP:
        yield case(f"sd-mss/{tier}-tier", attempts=partial(_tier, tier), accept=True)
    yield case("sd-mss/envelope", attempts=_envelope, accept=True, after=(cause, "algorithm/ES256"))


def _real_keys() -> Iterator[Case]:
    """What real browsers and authenticators send."""

    def case(name: str, step: str, attempts: Callable[[Tester], Attempts]) -> Case:
        return Case(f"accept/{name}", step, attempts, accept=True)

    long_id = {"an ID of 1,023 bytes": lambda a: replace(a, id=a.id.ljust(1023, b"\xfb"))}
    yield case("long-id", "7.1 step 25", accounts(long_id))
    short_id = {"an ID of 16 bytes": lambda a: replace(a, id=a.id[:16])}
    yield case("short-id", "4, Credential ID", accounts(short_id))
    yield case("short-coordinate", "7.1 step 27", accounts(_short_coordinate))
    yield case("high-s", "7.2 step 21", accounts(_high_s))
    members = {
        "unknown members in the client data": claim(other_keys_can_be_added_here="é", n={"a": [1]}),
        "client data in another order, without crossOrigin": put(client_bytes=_rewritten),
        "unknown members in the credential": put(wire=lambda sent: sent | {"future": {"a": 1}}),
    }
    yield case("unknown-members", "5.8.1", accounts(members))
    marked = {"a byte order mark": put(client_bytes=lambda text: b"\xef\xbb\xbf" + text)}
    yield case("byte-order-mark", "7.1 step 5", accounts(marked))
    yield case("extensions", "7.1 step 28", accounts({"extension outputs": _extension_outputs}))
    synced = {
        "a synced passkey": put(be=True, bs=True),
        "a passkey that is synced later": lambda a: replace(a, be=True, bs=not a.creates),
    }
    yield case("synced-passkey", "7.2 step 19", accounts(synced))
    yield case("no-counter", "7.2 step 22", accounts({"a key without a counter": put(counter=0)}))
    unnamed = {"a listed credential without a user handle": put(handle=None)}
    yield case("no-user-handle", "7.2 step 6", sign_ins(unnamed, _lists))
    yield case("nameless", "7.2 step 6", _nameless)
    attested = registrations({"self attestation": put(attest=self_attestation)})
    yield replace(case("self-attestation", "7.1 step 24", attested), policy=True)
    pinless = {"a key without a PIN, when the options demand none": put(uv=False)}
    attempts = accounts(pinless, lambda options: not _demands(options))
    yield replace(case("no-verification", "7.2 step 17", attempts), policy=True)
    yield replace(case("padded-id", "5.1", accounts(_padded)), policy=True)


def _both(
    kind: str, steps: list[int], each: Callable[..., Callable[[Tester], Attempts]]
) -> Iterator[Case]:
    """The checks that sections 7.1 and 7.2 share, whose numbers there are `steps`."""
    section = "7.1" if kind == "registration" else "7.2"
    other_type = "webauthn.get" if kind == "registration" else "webauthn.create"
    parent = f"https://{ELSEWHERE}"
    table: dict[str, dict[str, Edit]] = {
        "malformed": {
            "client data that is not JSON": put(client_bytes=lambda text: text[:-1]),
            "authenticator data that is cut short": put(data_bytes=lambda data: data[:-1]),
        },
        "type": {f"the type {other_type}": claim(type=other_type)},
        "challenge": {
            "another challenge": claim(challenge=websafe_encode(os.urandom(32))),
            "an empty challenge": claim(challenge=""),
        },
        "origin": {
            "another site's origin": claim(origin=parent),
            "an origin that begins like the site's": _origin(f"{{host}}.{ELSEWHERE}{{port}}"),
            "an origin that ends like the site's": _origin("not{rp_id}{port}"),
        },
        "origin-nearby": {
            "the origin of another port": _origin("{host}:1"),
            "the origin of a subdomain": _origin("anyone.{host}{port}"),
        },
        "frame": {"an answer from a frame in another site": claim(crossOrigin=True)},
        "frame-parent": {
            f"a frame in {parent}": claim(crossOrigin=True, topOrigin=parent),
            "a topOrigin without crossOrigin": claim(topOrigin=parent),
        },
        "rp-id": {"another site's RP ID": put(rp_id=ELSEWHERE)},
        "user-presence": {"an answer without a touch": put(up=False)},
        "user-verification": {"no user verification, which it had demanded": put(uv=False)},
        "backup-flags": {"a backup of a key that can have none": put(be=False, bs=True)},
    }
    for (name, variants), step in zip(table.items(), steps, strict=True):
        attempts = each(variants)
        if name == "user-verification":
            everywhere = {"nameless": True} if kind == "sign-in" else {}
            attempts = each(variants, _demands, demands=True, **everywhere)
        after = (f"{kind}/{name.partition('-')[0]}",) if name[:6] in ("origin", "frame-") else ()
        policy = name == "origin-nearby"  # Section 13.4.9 lets a site accept these.
        yield Case(f"{kind}/{name}", f"{section} step {step}", attempts, False, policy, after)


def _registration() -> Iterator[Case]:
    def case(name: str, step: int, attempts: Callable[[Tester], Attempts]) -> Case:
        return Case(f"registration/{name}", f"7.1 step {step}", attempts)

    yield from _both("registration", [6, 7, 8, 9, 9, 10, 11, 14, 15, 16, 17], registrations)
    yield case("algorithm-not-offered", 20, registrations(_not_offered))
    yield Case("registration/weak-key", "5.8.5, and RFC 8812", registrations(_weak_keys))
    yield Case("registration/invalid-key", "5.8.5", registrations(_invalid_keys))
    unknown = {"an unknown attestation format": put(attest=lambda key, message: ("Packed", {}))}
    yield replace(case("attestation-format", 21, registrations(unknown)), policy=True)
    forged = put(attest=lambda key, message: self_attestation(key, message + b"!"))
    yield case("attestation-signature", 22, registrations({"a forged self attestation": forged}))
    stranger = {"a certificate from an unknown maker": put(attest=_unknown_maker)}
    attempts = registrations(stranger, lambda options: options.get("attestation", "none") != "none")
    yield replace(case("attestation-trust", 24, attempts), policy=True)
    oversized = {"an ID of 1,024 bytes": lambda a: replace(a, id=os.urandom(1024))}
    yield case("oversized-id", 25, registrations(oversized))
    taken = registrations(lambda tester: {"another user's ID": put(id=tester.account().id)})
    yield case("taken-id", 26, taken)
    two_ids = put(wire=lambda sent: sent | dict.fromkeys(["id", "rawId"], _new_id()))
    attempts = registrations({"a rawId that is not the key's ID": two_ids})
    yield replace(case("id-mismatch", 27, attempts), policy=True)


def _sign_in() -> Iterator[Case]:
    def case(name: str, step: int, attempts: Callable[[Tester], Attempts], *after: str) -> Case:
        return Case(f"sign-in/{name}", f"7.2 step {step}", attempts, after=after)

    yield case("other-users-credential", 5, sign_ins(_other_credential, _lists))
    unknown = {"an ID that was never registered": put(id=os.urandom(32))}
    yield case("unknown-credential", 6, sign_ins(unknown))
    yield case("other-users-handle", 6, sign_ins(_other_handle, nameless=True))
    nobody = {"neither a name nor a user handle": put(handle=None)}
    attempts = sign_ins(nobody, lambda options: not _lists(options), nameless=True)
    yield case("missing-handle", 6, attempts, "sign-in/other-users-handle")
    yield from _both("sign-in", [9, 10, 11, 12, 12, 13, 14, 15, 16, 17, 18], sign_ins)
    yield case("replay", 11, _replay, "accept/no-counter", "sign-in/challenge")
    yield case("signature", 21, _forgeries)
    causes = "sign-in/signature", f"algorithm/{name_of(DEFAULT_SUITE)}"
    yield Case("sign-in/spent-leaf", "sd-MSS", _spent_leaf, after=causes)
    dropped = {"no user verification from a key that had shown it": put(uv=False)}
    attempts = sign_ins(dropped, nameless=True)
    for policy in (
        case("verification-dropped", 17, attempts, "sign-in/user-verification"),
        case("backup-eligibility", 19, _eligibility, "accept/synced-passkey"),
        case("counter", 22, _counters),
    ):
        yield replace(policy, policy=True)
    yield Case(
        "sign-in/old-challenge",
        "13.4.3",
        _old_challenge,
        after=("sign-in/challenge", "sign-in/replay"),
    )


def _lists(options: Json) -> bool:
    return bool(options.get("allowCredentials"))


def _demands(options: Json) -> bool:
    return (options.get("authenticatorSelection") or options).get("userVerification") == "required"


def _need(tester: Tester, algorithm: int) -> None:
    if algorithm not in tester.offered:
        raise Skip(f"the site does not offer {name_of(algorithm)}")
    if algorithm == ES256 and tester.usual != ES256:
        raise Skip("the site takes no ES256 keys")


def _working(tester: Tester, algorithm: int) -> Account | None:
    """If the site refuses the algorithm, that is the finding of the algorithm's own case."""
    with suppress(Refused):
        return tester.account(algorithm) if algorithm in tester.offered else None
    return None


def _new_id() -> str:
    return websafe_encode(os.urandom(32))


def _algorithm(number: int, tester: Tester) -> Attempts:
    if number not in ALGORITHMS:
        raise Skip("the kit has no key of this algorithm")
    is_wrapper = set(tester.offered) - set(POST_QUANTUM) == {number} and tester.usual != number
    if number != ES256 or is_wrapper:  # A site for post-quantum keys lists ES256 for envelopes.
        _need(tester, number)
    what = f"a key of {name_of(number)}"
    try:
        yield what, tester.sign_in(tester.account(number))
    except Refused as refusal:
        yield what, replace(refusal.visit, accepted=False)


def _tier(tier: Tier, tester: Tester) -> Attempts:
    for suite in SD_MSS.values():
        if tier in tiers_of(suite) and (account := _working(tester, suite.algorithm)):
            account.key.lose_until(tier)
            yield f"the {tier} tier of {suite.name}", tester.sign_in(account)
            yield "the sign-in after it", tester.sign_in(account)


def _envelope(tester: Tester) -> Attempts:
    """What our key sends through Firefox, which passes on no algorithm that it does not know."""
    suite = split_handle(tester.account().handle)[0]
    if suite is None:
        raise Skip("the site's user handles ask for no envelope")
    key, base_id, what = new_signer(suite.algorithm), os.urandom(32), "sd-MSS inside ES256"
    wrapped = base_id + key.public[-1] + len(key.public[-1]).to_bytes(2) + b"sd-MSS"
    visit, account = tester.register(put(id=wrapped, key=new_signer(ES256)))
    yield what, visit
    assert account
    yield what, tester.sign_in(replace(account, id=base_id, key=key))


def _spent_leaf(tester: Tester) -> Attempts:
    _need(tester, DEFAULT_SUITE)
    account = tester.new_account(put(key=new_signer(DEFAULT_SUITE)), once=True)
    model = account.key.model
    assert model
    model.position = replace(model.position, shallow=0)
    again = put(key=account.key.asked_at(model.position))
    yield "a second signature by a one-time key", tester.sign_in(account, again)


def _short_coordinate(tester: Tester) -> dict[str, Edit]:
    _need(tester, ES256)
    while (key := new_signer(ES256)).public[-2][0]:
        pass
    return {"a coordinate without its leading zero": put(key=key.but({-2: key.public[-2][1:]}))}


def _high_s(tester: Tester) -> dict[str, Edit]:
    _need(tester, ES256)
    key = ecdsa(1, ec.SECP256R1(), SHA256(), os.urandom(32), high_s=True)
    return {"an ECDSA signature whose s is high": put(key=key.but({ALGORITHM: ES256}))}


def _rewritten(text: bytes) -> bytes:
    members = {name: value for name, value in json.loads(text).items() if name != "crossOrigin"}
    return json.dumps(members, sort_keys=True, indent=1).replace("/", "\\/").encode()


def _extension_outputs(answer: Answer) -> Answer:
    made = {"credProtect": 2, "hmac-secret": True}
    outputs = made if answer.creates else {"hmac-secret": os.urandom(48)}
    return replace(answer, extensions=outputs, client_extensions={"credProps": {"rk": True}})


def _padded(tester: Tester) -> dict[str, Edit]:
    if not tester.reach.has_json:
        raise Skip("the site's own page writes the JSON")
    return {"a padded rawId": put(wire=lambda sent: sent | {"rawId": f"{sent['rawId']}="})}


def _nameless(tester: Tester) -> Attempts:
    if "sign_in_nameless" not in tester.reach.functions:
        raise Skip("there is no function sign_in_nameless")
    if (visit := tester.sign_in(tester.account(), function="sign_in_nameless")).sent:
        yield "a sign-in without a name", visit


def _origin(authority: str) -> Edit:
    def edit(answer: Answer) -> Answer:
        own = urlsplit(answer.client["origin"])
        port = f":{own.port}" if own.port else ""
        other = authority.format(host=own.hostname, port=port, rp_id=answer.rp_id)
        return answer.claiming(origin=f"{own.scheme}://{other}")

    return edit


def _not_offered(tester: Tester) -> dict[str, Edit]:
    others = [number for number in ALGORITHMS if number not in tester.offered][:4]
    return {f"a key of {name_of(number)}": put(key=new_signer(number)) for number in others}


def _weak_keys(tester: Tester) -> dict[str, Edit]:
    """Keys for which anyone can sign."""
    weak = {}
    if number := next((number for number in RSA if number in tester.offered), None):
        key, small = new_signer(number), rsa_key(1024).public_key().public_numbers().n
        # Libraries no longer make keys of 512 bits, so this is the product of two known primes.
        for bits, modulus in (512, (2**256 - 189) * (2**256 - 357)), (1024, small):
            weak[f"an RSA key of {bits} bits"] = key.but({-1: modulus.to_bytes(bits // 8)})
        weak["an RSA key whose exponent is 1"] = key.but({-2: b"\1"})
    if EDDSA in tester.offered:
        weak["an Ed25519 key of small order"] = new_signer(EDDSA).but({-2: b"\1" + bytes(31)})
    return {what: put(key=key) for what, key in weak.items()}


def _invalid_keys(tester: Tester) -> dict[str, Edit]:
    _need(tester, ES256)
    return {
        "a point that is not on its curve": put(key=new_signer(ES256).but({-3: os.urandom(32)})),
        "an ES256 key on P-384": put(key=new_signer(-35).but({ALGORITHM: ES256})),
    }


def _unknown_maker(_: Signer, message: bytes) -> tuple[str, Json]:
    """Packed attestation, with a certificate that meets section 8.2.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Key,OU=Authenticator Attestation,O=Unknown,C=AA")
    valid = now - timedelta(days=1), now + timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, SHA256())
    )
    signature = key.sign(message, ec.ECDSA(SHA256()))
    return "packed", {
        "alg": ES256,
        "sig": signature,
        "x5c": [certificate.public_bytes(Encoding.DER)],
    }


def _other_credential(tester: Tester) -> dict[str, Edit]:
    other = tester.account("other")
    its = partial(put, id=other.id, key=other.key, counter=other.counter + 1)
    return {
        "another user's credential": its(handle=None),
        "another user's credential and handle": its(handle=other.handle),
        "another user's credential with this user's handle": its(),
    }


def _other_handle(tester: Tester) -> dict[str, Edit]:
    return {"another user's handle": put(handle=tester.account("other").handle)}


def _replay(tester: Tester) -> Attempts:
    # Without a counter, as in most passkeys, only the spent challenge can stop it.
    visit = tester.sign_in(tester.new_account(put(counter=0)), twice=True)
    if not visit.copied:
        raise Skip("the kit could not send a copy of the request that carried the answer")
    yield "the same request a second time, with the same cookies", visit


def _forgeries(tester: Tester) -> Attempts:
    def signing(forge: Callable[[Signer, bytes], bytes]) -> Edit:
        return lambda a: replace(a, key=replace(a.key, sign=partial(forge, a.key)))

    yield "an empty signature", tester.sign_in(tester.account(), signing(lambda key, message: b""))
    other_bytes = signing(lambda key, message: key.sign(message + b"!"))
    for number in ALGORITHMS:
        if not (account := _working(tester, number)):
            continue
        for tier in tiers_of(SD_MSS[number]) if number == DEFAULT_SUITE else [None]:
            if tier:
                account.key.lose_until(tier)
            what = f"a signature of other bytes, in {name_of(number)}"
            yield f"{what} ({tier})" if tier else what, tester.sign_in(account, other_bytes)


def _eligibility(tester: Tester) -> Attempts:
    # These use accounts of their own, since a site may suspend a key that it takes for a clone.
    for what, before in ("a key that has gained", False), ("a key that has lost", True):
        account = tester.new_account(put(be=before))
        yield f"{what} its backup eligibility", tester.sign_in(account, put(be=not before))


def _counters(tester: Tester) -> Attempts:
    for what, counter in ("fell", 15), ("stood still", 20), ("went back to zero", 0):
        account = tester.new_account()  # It has said 10, and then 20.
        yield f"a counter that {what}", tester.sign_in(account, put(counter=counter))


def _old_challenge(tester: Tester) -> Attempts:
    """An answer that was overheard once must be of no use in a later ceremony."""
    account = tester.account()
    tester.must_sign_in(account)
    earlier = claim(challenge=websafe_encode(tester.challenge))
    yield "the challenge of the sign-in before", tester.sign_in(account, earlier)
