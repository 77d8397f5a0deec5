import gzip
import json
import os
from itertools import pairwise
from pathlib import Path

from fido2 import cbor
from fido2.cose import CoseKey

import pqsk
from pqsk import tickets
from pqsk_deploy.account import ALGORITHMS, Account
from pqsk_deploy.layout import CRATE

CBOR, KEEPALIVE = 0x90, 0xBB
FILES = (Path(__file__).parents[3] / "tests/it/fixtures/tickets-v1.bundles").read_bytes()
FILE = FILES[: len(FILES) // 2]  # Key number 0, for example.com.
ISSUER = tickets.Issuer.from_bytes(FILE[:66])


def restore(store, version):
    """A released store and its credentials, each of which has signed once.

    The Tock image wrote version 1. Version 2 is the bare-metal image's, and holds 8 tickets too.
    """
    fixtures = (CRATE / "tests" if version == 1 else Path(__file__).parent) / "fixtures"
    store.mkdir()
    (store / "flash").write_bytes(gzip.decompress((fixtures / f"flash-v{version}.gz").read_bytes()))
    saved = json.loads((fixtures / f"flash-v{version}.json").read_text())
    return [SavedAccount(**entry) for entry in ([saved] if version == 1 else saved)]


class SavedAccount(Account):
    def __init__(self, id, record=None, key=None):
        self.id = bytes.fromhex(id)
        self.record = record and pqsk.Record.from_bytes(bytes.fromhex(record))
        self._key = key and CoseKey.parse(cbor.decode(bytes.fromhex(key)))

    def next_leaf(self, ctap):
        verified = self.accept(self.sign(ctap))
        assert verified.tier is pqsk.Tier.SHALLOW
        return verified.leaf


def spend(ctap, algorithm="ES256"):
    challenge, offer = os.urandom(32), {"type": "public-key", "alg": ALGORITHMS[algorithm]}
    made = ctap.make_credential(challenge, {"id": "example.com"}, {"id": b"1"}, [offer])
    return ISSUER.verify(made.auth_data + challenge, made.att_stmt["sig"])


def steps(leaves):
    return {after - before for before, after in pairwise(leaves)}
