"""The software key among restores, copies and upgrades."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from fido2.webauthn import AttestedCredentialData

from desk import DEFAULT, HASH, PURE, register, sign, unplug
from pqsk import Reason, verify
from pqsk.cose import SdMssKey

AUTO = ("--touch", "auto")
FIXTURES = Path(__file__).parents[2] / "boards/desktop/tests/fixtures"


class Passkey:
    """What a site holds of a credential."""

    def __init__(self, data):
        self.data = data
        self.record = data.public_key.record if isinstance(data.public_key, SdMssKey) else None

    @classmethod
    def new(cls, ctap, algorithm):
        offer = [{"type": "public-key", "alg": algorithm}]
        made = ctap.make_credential(HASH, {"id": "example.com"}, {"id": b"a"}, offer)
        return cls(made.auth_data.credential_data)

    def sign_in(self, ctap, hinted=True, heard=True):
        hint = self.record.hint() if hinted and self.record else b""
        allowed = [{"type": "public-key", "id": self.data.credential_id + hint}]
        answer = ctap.get_assertion("example.com", HASH, allowed)
        if not self.record:
            return answer.verify(HASH, self.data.public_key)
        verified = verify(self.record, answer.auth_data + HASH, answer.signature)
        self.record = verified.record if heard else self.record
        return verified


def start(desk, mode=None, store="store"):
    desk.env.pop("PQSK_SNAPSHOTS", None)
    return desk.plug_in(*AUTO, *(["--snapshots", mode] if mode else []), store=store), desk.ctap()


@pytest.mark.skipif(not shutil.which("restic"), reason="restic is not installed")
def test_a_home_restored_by_restic_repeats_a_leaf_only_under_none(desk, tmp_path):
    def restic(*arguments):
        env = desk.env | {"RESTIC_PASSWORD": "-", "RESTIC_REPOSITORY": str(tmp_path)}
        command = ["restic", "-q", "--no-cache", *arguments]
        subprocess.run(command, cwd=desk.home, env=env, check=True)

    def leaves(modes):
        for mode, passkey in modes.items():
            key, ctap = start(desk, mode, store=str(mode))
            yield passkey.sign_in(ctap, hinted=False, heard=False).leaf
            unplug(key)

    passkeys = {}
    for mode in None, "disk", "none":
        key, ctap = start(desk, mode, store=str(mode))
        passkeys[mode] = Passkey.new(ctap, DEFAULT)
        unplug(key)
    restic("init")
    restic("backup", ".")
    before = list(leaves(passkeys))
    restic("restore", "latest", "--target", ".")
    assert before == list(leaves(passkeys)) == [None, None, 0]


def test_two_copies_that_take_turns_show_at_every_turn(desk):
    key, ctap = start(desk)
    passkey = Passkey.new(ctap, DEFAULT)
    first = passkey.sign_in(ctap)
    assert (first.tier, first.new_epoch, first.record.position.shallow) == ("backup", None, 1)
    unplug(key)
    shutil.copytree(desk.home / "store", desk.home / "copy")
    reasons = []
    for store in ["store", "copy"] * 2:
        key, ctap = start(desk, store=store)
        reasons.append(passkey.sign_in(ctap).new_epoch)
        unplug(key)
    assert reasons == [None, Reason.VERIFIER_AHEAD, Reason.FOREIGN_EPOCH, Reason.FOREIGN_EPOCH]


def test_a_pure_credential_waits_for_none_and_says_so(desk):
    key, ctap = start(desk, "none")
    pure = register(ctap, PURE)
    unplug(key)
    key, ctap = start(desk)
    assert sign(ctap, pure) == b"\xfd"
    assert "sdmss-128-pure" not in json.loads(desk.manage("info", "--json"))["algorithms"]
    assert "--snapshots none" in unplug(key)
    assert len(sign(start(desk, "none")[1], pure)) > 1


@pytest.mark.parametrize(("name", "leaf"), [("store-bb78df4", 512), ("store-v2", 1)])
def test_an_old_store_opens_with_every_credential_and_its_fingerprint(desk, name, leaf):
    known = json.loads((FIXTURES / f"{name}.json").read_text())
    passkeys = [Passkey(AttestedCredentialData(bytes.fromhex(c))) for c in known["credentials"]]
    (desk.home / "store").mkdir()
    shutil.copy(FIXTURES / name, desk.home / "store/flash")
    _, ctap = start(desk, "none")
    for passkey in passkeys:
        first, second = passkey.sign_in(ctap), passkey.sign_in(ctap)
        if passkey.record:
            renews = name == "store-bb78df4" and passkey.data.public_key[3] != PURE
            assert (first.new_epoch is not None, second.tier) == (renews, "shallow")

    # Its batch has 31 keys left, and then the identity signs another.
    for _ in range(32):
        desk.manage("pair", "--fingerprint", known["fingerprint"])
    seen = bytes.fromhex((desk.home / ".config/pqsk/known_keys.seen").read_text())
    assert int.from_bytes(seen[33:37]) == leaf
