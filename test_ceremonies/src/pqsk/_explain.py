"""Works out what some bytes or JSON are, and names each field."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from fido2 import cbor
from fido2.cose import CoseKey, UnsupportedKey
from fido2.webauthn import AttestationObject, AuthenticatorData

from ._envelope import split_handle, split_id
from ._input import decode_base64, decode_json, decode_text, decodings, parsing, printable
from ._params import SUITES, Params
from ._reader import Reader
from ._record import HINT_SIZE, IV_SIZE, Record
from ._signature import (
    MARKERS,
    ML_DSA_KEY_SIZE,
    ML_DSA_SIGNATURE_SIZE,
    BackupSignature,
    read_signature,
)
from .cose import SdMssKey
from .tickets import TICKETS_PER_KEY, Issuer, _Statement, is_statement

_MAX_VALUE_SIZE = 1 << 20
_MAX_DEPTH = 16
_BASE_ID_SIZES = (32, 241)


@dataclass
class Node:
    name: str
    value: object = ""
    children: list["Node"] = field(default_factory=list)

    def lines(self, indent: str = "", width: int = 0) -> Iterator[str]:
        value = self.value.hex() if isinstance(self.value, bytes) else str(self.value)
        yield printable(f"{indent}{self.name:{width}}  {value}".rstrip())
        width = max((len(child.name) for child in self.children), default=0)
        for child in self.children:
            yield from child.lines(indent + "  ", min(width, 32))


def explain(data: bytes, record: Record | None = None) -> Node:
    """Explains JSON, hex, base64 or raw bytes. `record` unmasks hints and fixes the suite."""
    if len(data) > _MAX_VALUE_SIZE:
        raise ValueError(f"the value is larger than the limit of {_MAX_VALUE_SIZE >> 20} MiB")
    explainer = _Explainer(record)
    if not data.strip():
        raise ValueError("the value is empty")
    if (document := _as_json(data)) is not None:
        return explainer.json("JSON", document)
    candidates = _candidates(data)
    for candidate in candidates:
        if node := explainer.recognise(candidate):
            return node
    raise ValueError(explainer.diagnose(candidates[0]))


def read_record(data: bytes) -> Record:
    """A record from `public` or from its COSE key, in any encoding that `explain` takes."""
    candidates = _candidates(data)
    for candidate in candidates:
        with suppress(ValueError):
            return Record.from_bytes(candidate)
        with suppress(ValueError), parsing("the key"):
            return SdMssKey(_decode_cbor(candidate)).record
    return Record.from_bytes(candidates[0])


def _as_json(data: bytes) -> Any:
    try:
        text = decode_text(data).strip()
    except ValueError:
        return None
    return decode_json(text) if text.startswith(("{", "[")) else None


def _candidates(data: bytes) -> list[bytes]:
    try:
        text = decode_text(data)
    except ValueError:
        return [data]
    if found := decodings(text):
        return found
    if "\0" in text:
        return [data]
    raise ValueError(f"{text[:24]!r} is not hex, base64, JSON or the name of a file")


def _decode_cbor(data: bytes) -> Any:
    return cbor.decode(data)


def _fields(reader: Reader) -> list[Node]:
    return [Node(name, value) for name, value in reader.fields]


def _algorithm(number: int) -> str:
    for suite in SUITES.values():
        if suite.algorithm == number:
            return f"{number} ({suite.name})"
    known = CoseKey.for_alg(number)
    return f"{number} ({'unknown' if known is UnsupportedKey else known.__name__})"


def _tree(name: str, value: Any, depth: int = 0) -> Node:
    """CBOR or JSON with no further meaning."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, Mapping | list):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return Node(name, children=[_tree(str(k), v, depth + 1) for k, v in items])
    return Node(name, value)


class _Explainer:
    """Each method explains one kind of value, or raises if it is given another."""

    def __init__(self, record: Record | None) -> None:
        self._record = record

    def recognise(self, data: bytes) -> Node | None:
        # Kinds that must parse exactly come before those known only by their size.
        return _first(
            data,
            *(self.ticket_statement, self.ticket_issuer),
            *(self.envelope, self.public, self.params, self.handle, self.signature),
            *(self.attestation, self.cose, self.client_data, self.ecdsa, self.authenticator_data),
            *(self.hint, self.hinted_id, self.sized),
        )

    def diagnose(self, data: bytes) -> str:
        """Why `data` is not the thing that it most resembles."""
        message = f"these {len(data)} bytes are no key, hint, signature or response that pqsk knows"
        params = self._record.params if self._record else SUITES["sdmss-128"].params
        try:
            if is_statement(data):
                kind = "a ticket's statement"
                _Statement.read(Reader(data), len(data))
            elif data[:2] in (b"\1\x10", b"\2\x10", b"\1\x18", b"\1\x20"):
                kind = "a public key"
                Record._read(Reader(data))
            else:
                kind = f"an {params.suite.name if params.suite else 'sd-MSS'} signature"
                read_signature(params, Reader(data))
        except ValueError as error:
            message += f" (as {kind}, {error})"
        return message

    def json(self, name: str, value: Any, depth: int = 0) -> Node:
        """A browser's response, a server's options, or anything that holds them."""
        if depth > _MAX_DEPTH:
            raise ValueError(f"the JSON is nested more than {_MAX_DEPTH} deep")
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            return Node(name, children=[self.json(str(k), v, depth + 1) for k, v in items])
        if name in ("alg", "publicKeyAlgorithm") and isinstance(value, int):
            return Node(name, _algorithm(value))
        ids = (self.envelope, self.handle, self.hinted_id)
        kinds: dict[str, tuple[Callable[[bytes], Node], ...]] = {
            "id": ids,
            "rawId": ids,
            "userHandle": (self.handle,),
            "clientDataJSON": (self.client_data,),
            "attestationObject": (self.attestation,),
            "authenticatorData": (self.authenticator_data,),
            "signature": (self.signature, self.ecdsa, self.sized),
            "key": (self.cose,),
        }
        if name not in kinds or not isinstance(value, str):
            return Node(name, value)
        try:
            data = decode_base64(value)
        except ValueError:
            return Node(name, value)
        if node := _first(data, *kinds[name]):
            return Node(name, f"{node.name}  {node.value}".rstrip(), node.children)
        opaque = name in ("id", "rawId", "userHandle")
        return Node(name, value if opaque else f"not recognised: {data.hex()}")

    def params(self, data: bytes) -> Node:
        params = Params.from_bytes(data)
        backup = "ES256 and ML-DSA-44" if params.version == 1 else "an SLH-DSA key for each epoch"
        return Node(
            "sd-MSS parameters",
            params.suite.name if params.suite else "of no named suite",
            [
                Node("hash size n", params.n),
                Node("shallow leaves", f"{params.shallow_leaves}, w = {1 << params.shallow_lgw}"),
                Node("deep leaves", f"{params.deep_leaves}, w = {1 << params.deep_lgw}"),
                Node("backup", backup if params.backup else "none"),
            ],
        )

    def public(self, data: bytes) -> Node:
        reader = Reader(data)
        record = Record._read(reader)
        fields = [self.params(bytes(record.params)), *_fields(reader)[1:]]
        return Node("sd-MSS public key", f"{len(data)} bytes", fields)

    def cose(self, data: bytes) -> Node:
        key = _decode_cbor(data)
        fields = [Node("key type", key[1]), Node("algorithm", _algorithm(key[3]))]
        for label, value in key.items():
            if label not in (1, 3):
                is_public = label == -1 and issubclass(CoseKey.for_alg(key[3]), SdMssKey)
                inner = _first(value, self.public, self.params) if is_public else None
                fields.append(inner or _tree(f"label {label}", value))
        return Node("COSE key", children=fields)

    def signature(self, data: bytes) -> Node:
        if data in MARKERS:
            return Node("sd-MSS marker", f"0x{data.hex()}: {MARKERS[data]}")
        known = [self._record.params] if self._record else [s.params for s in SUITES.values()]
        fits = []
        for params in known:
            with suppress(ValueError):
                reader = Reader(data)
                fits.append((params, read_signature(params, reader), reader))
        if not fits:
            raise ValueError("not an sd-MSS signature")
        _, signature, reader = fits[0]
        if isinstance(signature, BackupSignature):
            reason = "renewal" if signature.renewed else signature.reason
            head = f"backup, in {f'a later epoch ({reason})' if reason else 'the first epoch'}"
        else:
            counter = signature.deep if signature.path else signature.shallow
            head = f"{signature.tier} leaf {(counter or 0) - 1} signs, and announces "
            head += f"{len(signature.leaves)} shallow{' and a root' if signature.root else ''}"
        fields = [Node("head", f"0x{data[0]:02x}: {head}"), *_fields(reader)[1:]]
        if len({params.shallow_leaves for params, _, _ in fits}) > 1:
            # Which leaves are announced depends on the size of the window.
            for node in fields:
                if node.name.startswith("shallow leaf"):
                    node.name = "announced leaf"
        names = " or ".join(p.suite.name if p.suite else bytes(p).hex() for p, _, _ in fits)
        return Node("sd-MSS signature", f"{len(data)} bytes, of {names}", fields)

    def ecdsa(self, data: bytes) -> Node:
        r, s = decode_dss_signature(data)
        return Node("ECDSA signature", children=[Node("r", f"{r:x}"), Node("s", f"{s:x}")])

    def sized(self, data: bytes) -> Node:
        kind = {
            64: "Ed25519 signature",
            ML_DSA_KEY_SIZE: "ML-DSA-44 public key",
            ML_DSA_SIGNATURE_SIZE: "ML-DSA-44 signature",
            **dict.fromkeys(_BASE_ID_SIZES, "base ID"),
        }[len(data)]
        return Node(kind, f"judging by its {len(data)} bytes", [Node("bytes", data)])

    def hint(self, data: bytes) -> Node:
        if len(data) != HINT_SIZE:
            raise ValueError("not a hint")
        fields = [
            Node("iv", data[:IV_SIZE]),
            Node("masked position and hint proof", data[IV_SIZE:]),
        ]
        if self._record is None:
            return Node("sd-MSS hint", "give --record to unmask it", fields)
        try:
            position = self._record.read_hint(data)
        except ValueError:
            return Node("sd-MSS hint", "not of this record's credential", fields)
        fields.append(Node("epoch", position.epoch))
        fields += [Node("shallow counter", position.shallow), Node("deep counter", position.deep)]
        if position.epoch != self._record.position.epoch:
            return Node("sd-MSS hint", "of another epoch, or another credential", fields)
        same = position == self._record.position
        return Node("sd-MSS hint", f"{'at' if same else 'not at'} the record's position", fields)

    def hinted_id(self, data: bytes) -> Node:
        base_id, hint = data[:-HINT_SIZE], data[-HINT_SIZE:]
        if len(base_id) not in _BASE_ID_SIZES:
            raise ValueError("not a hinted ID")
        return Node("hinted credential ID", children=[Node("base ID", base_id), self.hint(hint)])

    def envelope(self, data: bytes) -> Node:
        if (parts := split_id(data)) is None:
            raise ValueError("not an envelope")
        return Node("ES256 envelope", children=[Node("base ID", parts[0]), self.public(parts[1])])

    def handle(self, data: bytes) -> Node:
        suite, user_id = split_handle(data)
        if suite is None:
            raise ValueError("not an envelope's user handle")
        return Node("user handle", f"asks for {suite.name}", [Node("user ID", user_id)])

    def client_data(self, data: bytes) -> Node:
        fields = decode_json(data.decode())
        return _tree("client data", {"type": fields["type"], **fields})

    def attestation(self, data: bytes) -> Node:
        parsed = AttestationObject(data)
        statement = _tree("statement", parsed.att_stmt)
        for member in statement.children:
            if isinstance(sig := member.value, bytes) and (
                node := _first(sig, self.ticket_statement)
            ):
                member.value, member.children = f"{node.name}  {node.value}", node.children
        fields = [Node("format", parsed.fmt), statement]
        fields.append(self.authenticator_data(parsed.auth_data))
        return Node("attestation object", children=fields)

    def ticket_statement(self, data: bytes) -> Node:
        reader = Reader(data)
        statement = _Statement.read(reader, len(data))
        _, issuer, number, *proof = _fields(reader)
        number.value = f"{statement.number}, of key number {statement.number // TICKETS_PER_KEY}"
        scheme = "hash" if statement.path else "bilinear, not post-quantum"
        return Node("ticket statement", f"{len(data)} bytes, {scheme}", [issuer, number, *proof])

    def ticket_issuer(self, data: bytes) -> Node:
        issuer = Issuer.from_bytes(data)
        fields = [
            Node("issuer ID", issuer.id),
            Node("tickets", 1 << issuer.height),
            Node("public seed", issuer.public_seed),
            Node("RP ID hash", issuer.rp_id_hash),
            Node("anchor", issuer.anchor),
        ]
        return Node("ticket issuer", issuer._scheme, fields)

    def authenticator_data(self, data: bytes) -> Node:
        parsed = AuthenticatorData(data)
        flags = " ".join(str(flag.name) for flag in AuthenticatorData.FLAG if parsed.flags & flag)
        fields = [
            Node("RP ID hash", parsed.rp_id_hash),
            Node("flags", f"0x{parsed.flags:02x} {flags}"),
            Node("signature count", parsed.counter),
        ]
        if credential := parsed.credential_data:
            credential_id = credential.credential_id
            fields += [
                Node("AAGUID", str(credential.aaguid)),
                _first(credential_id, self.envelope) or Node("credential ID", credential_id),
                self.cose(cbor.encode(credential.public_key)),
            ]
        if parsed.extensions is not None:
            fields.append(_tree("extensions", parsed.extensions))
        return Node("authenticator data", children=fields)


def _first(data: bytes, *kinds: Callable[[bytes], Node]) -> Node | None:
    for kind in kinds:
        with suppress(ValueError), parsing("the value"):
            return kind(data)
    return None
