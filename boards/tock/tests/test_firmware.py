"""The image that would be flashed, against python-fido2 and the kit's independent verifier."""

import gzip
import json
import shutil
import threading
from itertools import count, islice
from pathlib import Path

import pytest
from cryptography import x509
from fido2.ctap import STATUS, CtapError
from fido2.ctap1 import APDU, ApduError, Ctap1
from fido2.ctap2 import Ctap2, LargeBlobs

import pqsk
from pqsk import SUITES
from pqsk_deploy import DeployError, attestation, measure, strain
from pqsk_deploy.account import SITE, Account
from pqsk_deploy.attestation import Attestation
from pqsk_deploy.check import check
from pqsk_deploy.emulator import PowerCutError
from pqsk_deploy.emulator.bench import BenchKey
from pqsk_deploy.emulator.drivers import Rng
from pqsk_deploy.layout import APP_RAM_SIZE, RAM_START

FIXTURES = Path(__file__).parent / "fixtures"


def refusal(call):
    with pytest.raises(CtapError) as caught:
        call()
    return caught.value.code


def cancel_at(status):
    event = threading.Event()
    return {"event": event, "on_keepalive": lambda now: now == status and event.set()}


@pytest.mark.parametrize("suite", [name for name in SUITES if name != "sdmss-128-hash"])
def test_each_suite_signs_on_each_of_its_tiers(key, ctap, suite):
    params = SUITES[suite].params
    account = Account(ctap, suite)
    assert account.sign_in(ctap) == "shallow"
    account.lose(ctap, params.shallow_leaves)
    ctap = key.replug()
    assert account.sign_in(ctap) == "deep"
    if params.backup:
        account.lose(ctap, params.shallow_leaves + params.deep_leaves)
        assert account.sign_in(ctap) == "backup"
    assert account.sign_in(ctap) == "shallow"


def test_cancelling_a_prompt_or_a_key_generation_writes_nothing(key, ctap):
    account = Account(ctap, "sdmss-128")
    written = key.kernel.flash.words_written
    cancelled = CtapError.ERR.KEEPALIVE_CANCEL
    slow = "sdmss-128-pure"
    assert refusal(lambda: Account(ctap, slow, **cancel_at(STATUS.PROCESSING))) == cancelled
    key.kernel.buttons.held = False
    assert refusal(lambda: account.sign(ctap, **cancel_at(STATUS.UPNEEDED))) == cancelled
    assert key.kernel.leds.lit == 0
    assert key.kernel.flash.words_written == written
    key.kernel.buttons.held = None
    assert account.accept(account.sign(ctap)).leaf == 0


@pytest.mark.parametrize("held", [False, True], ids=["untouched", "stuck"])
def test_only_a_new_press_is_a_touch(key, ctap, held):
    key.kernel.buttons.held = held
    started = key.kernel.seconds
    assert refusal(ctap.selection) == CtapError.ERR.USER_ACTION_TIMEOUT
    assert key.kernel.seconds - started >= 30


def test_u2f_registers_after_a_touch(key):
    u2f = Ctap1(key.device)
    key.kernel.buttons.held = False
    with pytest.raises(ApduError) as caught:
        u2f.register(bytes(32), bytes(32))
    assert caught.value.code == APDU.USE_NOT_SATISFIED
    key.wait(0.05)
    key.kernel.buttons.held = True
    key.wait(0.1)
    key.kernel.buttons.held = False
    u2f.register(bytes(32), bytes(32)).verify(bytes(32), bytes(32))


def test_a_power_cut_at_any_word_of_a_sign_in_never_reuses_a_leaf(application, tmp_path):
    with BenchKey(application, tmp_path / "before") as key:
        account = Account(ctap := Ctap2(key.device), "sdmss-128")
        assert account.accept(account.sign(ctap)).leaf == 0
    record, leaves = account.record, set()
    for cut in count():
        store = shutil.copytree(tmp_path / "before", tmp_path / str(cut))
        account.record = record
        with BenchKey(application, store) as key:
            key.kernel.flash.cut_after = cut
            try:
                account.sign(Ctap2(key.device))
                break
            except PowerCutError:
                verified = account.accept(account.sign(key.replug()))
        assert verified.tier is pqsk.Tier.SHALLOW
        leaves.add(verified.leaf)
    # A cut before the commit leaves leaf 1 unspent, and one after it loses that leaf.
    assert leaves == {1, 2}


def test_a_power_cut_in_an_erasure_loses_nothing(key, ctap):
    account = Account(ctap, "sdmss-128")
    filler = [{1: bytes(ctap.info.max_large_blob - 22)}]
    flash = key.kernel.flash
    erase = flash.erase

    def erase_without_power(offset):
        flash.cut_after = 0
        erase(offset)

    def fill():
        for _ in range(1000):
            LargeBlobs(ctap).write_blob_array(filler)

    flash.erase = erase_without_power
    with pytest.raises(PowerCutError):
        fill()
    assert account.accept(account.sign(key.replug())).leaf == 0


def test_idling_writes_nothing_and_the_pool_never_repeats_a_seed(key):
    records = []
    for _ in range(2):
        ctap = key.replug()
        for _ in range(2):
            written = key.kernel.flash.words_written
            key.idle()
            assert key.kernel.flash.words_written == written
            records += [Account(ctap, "sdmss-128").record for _ in range(2)]
    assert len({record.hint_key for record in records}) == len(records)


def test_noise_that_repeats_at_each_start_repeats_no_epoch(key, monkeypatch):
    monkeypatch.setattr(Rng, "noise", lambda _, size: bytes(range(size)))
    assert len({bytes(Account(key.replug(), "sdmss-128").record) for _ in range(2)}) == 2


def test_reports_that_come_at_the_pace_of_usb_make_one_message(key, monkeypatch):
    write = key.write_packet
    monkeypatch.setattr(key, "write_packet", lambda report: (write(report), key.wait(0.005)))
    assert key.device.ping(bytes(2048)) == bytes(2048)


def test_a_host_that_stops_reading_leaves_one_stale_report(key):
    usb = key.kernel.usb
    usb.is_read = False
    get_info = key.device._channel_id.to_bytes(4) + b"\x90\x00\x01\x04"
    key.write_packet(get_info.ljust(64, b"\0"))
    key.wait(3)
    usb.is_read = True
    key.wait(0.1)
    assert len(usb.to_host) == 1
    usb.to_host.clear()
    assert "FIDO_2_1" in Ctap2(key.device).info.versions


@pytest.mark.parametrize("resets", [0, 1, 2])
def test_a_prompt_ends_with_its_client_and_the_key_serves_the_next(key, ctap, resets):
    usb = key.kernel.usb
    key.kernel.buttons.held = False
    selection = key.device._channel_id.to_bytes(4) + b"\x90\x00\x01\x0b"
    key.write_packet(selection.ljust(64, b"\0"))
    key.read_packet()
    usb.is_read = False
    for _ in range(resets):
        key.wait(0.3)
        usb.reset_bus()
    key.wait(1.5)
    assert key.kernel.leds.lit == 0
    usb.is_read, key.kernel.buttons.held = True, None
    key.wait(0.05)
    assert len(usb.to_host) == (0 if resets else 1)
    usb.to_host.clear()
    assert Account(ctap, "ES256").sign_in(ctap) is None
    usb.reset_bus()
    assert key.device.ping(b"still there") == b"still there"


def test_check_names_an_attestation_that_sites_would_refuse(ctap, monkeypatch):
    monkeypatch.setattr(attestation, "_SUBJECT", "CN=not what WebAuthn prescribes")
    Attestation.generate().install(ctap)
    with pytest.raises(DeployError, match="its attestation is not one that sites accept: Subject"):
        check(ctap)


def test_the_clock_outlives_its_counter(key, ctap):
    key.wait(512 - key.kernel.seconds + 1)
    assert refusal(ctap.reset) == CtapError.ERR.NOT_ALLOWED
    account = Account(ctap, "ES256")
    (ctap := key.replug()).reset()
    assert refusal(lambda: account.sign(ctap)) == CtapError.ERR.NO_CREDENTIALS


def test_an_attestation_key_is_installed_once_and_then_attests(key, ctap):
    first = Attestation.generate()
    assert first.install(ctap)
    ctap = key.replug()
    assert not Attestation.generate().install(ctap)
    [certificate] = Account(ctap, "sdmss-128").registration.att_stmt["x5c"]
    assert x509.load_der_x509_certificate(certificate) == first.certificate


def test_a_store_of_version_1_still_signs(application, tmp_path):
    (tmp_path / "flash").write_bytes(gzip.decompress((FIXTURES / "flash-v1.gz").read_bytes()))
    saved = json.loads((FIXTURES / "flash-v1.json").read_text())
    record = pqsk.Record.from_bytes(bytes.fromhex(saved["record"]))
    allowed = [{"type": "public-key", "id": bytes.fromhex(saved["id"]) + record.hint()}]
    with BenchKey(application, tmp_path) as key:
        answer = Ctap2(key.device).get_assertion(SITE, bytes(32), allowed)
    assert pqsk.verify(record, answer.auth_data + bytes(32), answer.signature).leaf == 1


def test_the_heaviest_use_leaves_4_kib_of_ram(key):
    stack, heap = strain.worst_memory(key)
    stack_size = key.kernel.process.stack_top - RAM_START
    assert stack > 64 * 1024, "ML-DSA must have run"
    assert stack_size - stack >= 1024
    assert APP_RAM_SIZE - stack_size - heap >= 1024
    assert APP_RAM_SIZE - stack - heap >= 4096


def test_modelled_times_stay_within_their_budgets(application, tmp_path):
    """Cycles are counted, so this does not depend on the host's speed."""
    with BenchKey(application, tmp_path / "default") as key:
        rows = islice(measure.timings(key, "sdmss-128", runs=1), 6)
        times = {what: costs[0].milliseconds for what, costs in rows}
    assert times["register, cold"] <= 1200
    assert times["register, from the pool"] <= 150
    # Each has 2 ms of polling the buttons before the prompt shows.
    assert times["shallow sign-in, cold"] <= 77
    assert times["shallow sign-in, warm"] <= 42
    with BenchKey(application, tmp_path / "pure") as key:
        _, [cost] = next(measure.timings(key, "sdmss-128-pure"))
    # Below the lower bound, the glitch checks would be off.
    assert 1500 < cost.cycles / measure.PURE_STEPS <= 2300
