import gzip
import json
from itertools import pairwise

import pqsk
from pqsk_deploy.account import Account
from pqsk_deploy.layout import CRATE

CBOR, KEEPALIVE = 0x90, 0xBB


class SavedAccount(Account):
    """The credential in the store that the first release's Tock image wrote. Leaf 0 is spent."""

    def __init__(self, store):
        fixtures = CRATE / "tests" / "fixtures"
        store.mkdir()
        (store / "flash").write_bytes(gzip.decompress((fixtures / "flash-v1.gz").read_bytes()))
        saved = json.loads((fixtures / "flash-v1.json").read_text())
        self.id = bytes.fromhex(saved["id"])
        self.record = pqsk.Record.from_bytes(bytes.fromhex(saved["record"]))

    def next_leaf(self, ctap):
        verified = self.accept(self.sign(ctap))
        assert verified.tier is pqsk.Tier.SHALLOW
        return verified.leaf


def steps(leaves):
    return {after - before for before, after in pairwise(leaves)}
