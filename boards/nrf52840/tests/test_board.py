"""The image that would be flashed, in Renode, against python-fido2 and the kit's own verifier."""

import random
import struct
from contextlib import closing
from dataclasses import replace
from itertools import count, islice

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from fido2.ctap2 import Ctap2, LargeBlobs

import pqsk
from pqsk_deploy import bare_metal, build, measure, strain
from pqsk_deploy.account import Account
from pqsk_deploy.attestation import Attestation
from pqsk_deploy.check import ChainSteps
from pqsk_deploy.emulator import CrashError, PowerCutError
from pqsk_deploy.emulator.bench import BenchKey
from pqsk_deploy.emulator.flash import Flash
from pqsk_deploy.emulator.renode.chip import UICR, Chip, CryptoCell
from pqsk_deploy.layout import BARE_METAL_RAM, BARE_METAL_STACK, BOARDS, STORE_SIZE, USB_ID
from support import CBOR, KEEPALIVE, restore, spend, steps

PARAMS = pqsk.SUITES["sdmss-128"].params
SELECTION, TOUCH_NEEDED = bytes([CBOR, 0, 1, 0x0B]), bytes([KEEPALIVE, 0, 1, 2])


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board.name)
def test_each_board_enumerates_and_keeps_a_released_store(plug_in, code, tmp_path, board):
    accounts = restore(tmp_path / "store", 2)
    key = plug_in(image=bare_metal.assemble(code, board))
    assert key.kernel.usb.identity == (*USB_ID, "pqsk security key")
    assert key.kernel.usb.interval == 1
    ctap = Ctap2(key.device)
    signed = [account.accept(account.sign(ctap)) for account in accounts]
    assert [verified and verified.leaf for verified in signed] == [1, 1, 1, 1, None, None]
    assert spend(ctap) == 0
    key.wait(0.005)
    assert not any(key.kernel.lit)
    # The instruction cache is on, and no pin was made the reset pin, which is the MDK's button.
    assert key.kernel.registers[0x4001E540] == 1
    assert key.kernel.renode.read(UICR + 0x200, 8) == b"\xff" * 8


def test_current_uf2_holds_no_secret_and_writing_it_back_changes_nothing(plug_in, code, tmp_path):
    """That file is the flash up to `RESERVED`, which the emulator keeps in `flash`."""
    account, *_ = restore(tmp_path / "store", 2)
    released = (file := tmp_path / "store" / "flash").read_bytes()
    key = plug_in(image=bare_metal.assemble(code, BOARDS[2]))
    assert account.next_leaf(Ctap2(key.device)) == 1
    assert set(key.kernel.flash.content) == {0xFF}
    for leaf, saved in enumerate([file.read_bytes(), released], 2):
        key.close()
        file.write_bytes(saved)
        assert account.next_leaf(key.replug()) == leaf


@pytest.mark.parametrize("suite", ["sdmss-128", "sdmss-128-hash"])
def test_it_signs_in_on_all_three_tiers(key, ctap, suite):
    params = pqsk.SUITES[suite].params
    account = Account(ctap, suite)
    assert account.sign_in(ctap) == "shallow"
    account.lose(ctap, params.shallow_leaves)
    ctap = key.replug()
    assert account.sign_in(ctap) == "deep"
    account.lose(ctap, params.shallow_leaves + params.deep_leaves)
    assert account.sign_in(ctap) == "backup"
    # A chip's flash cannot be put back, so a new start costs neither suite a backup signature.
    assert account.sign_in(key.replug()) == "shallow"


def test_the_assembly_for_p256_gives_the_signatures_of_rfc_6979(ctap):
    attestation = Attestation.generate()
    attestation.install(ctap)
    for number in range(8):
        challenge = bytes([number]) * 32
        made = Account(ctap, "ES256", client_data_hash=challenge).registration
        deterministic = ec.ECDSA(SHA256(), deterministic_signing=True)
        assert made.att_stmt["sig"] == attestation.key.sign(
            made.auth_data + challenge, deterministic
        )


def test_a_store_moves_between_the_runtimes_with_every_position(saved, key, ctap, tmp_path):
    assert saved.next_leaf(ctap) == 1
    saved.lose(ctap, 1)
    key.close()
    with BenchKey(build.build(), tmp_path / "store") as tock:
        assert saved.next_leaf(Ctap2(tock.device)) == 3
    assert saved.next_leaf(key.replug()) == 4


def test_the_tock_image_leaves_a_store_of_the_hash_suite_alone(key, ctap, tmp_path):
    account = Account(ctap, "sdmss-128-hash")
    before = bytes(key.kernel.flash.content)
    key.close()
    with pytest.raises(CrashError, match="the store has format 2"):
        BenchKey(build.build(), tmp_path / "store")
    ctap = key.replug()
    assert key.kernel.flash.content == before
    assert account.sign_in(ctap) == "shallow"


def test_a_short_press_during_long_work_is_a_touch(key, ctap):
    chip = key.kernel
    chip.held = False

    def tap(_):
        if any(chip.lit) and not chip.touched_at:
            chip.held = True
            key.wait(0.003)
            chip.held = False

    Account(ctap, "sdmss-128", on_keepalive=tap)
    assert chip.seconds < 5


def test_a_stuck_button_approves_nothing(key, ctap):
    key.kernel.held = True
    key.wait(0.01)
    key.write_packet((key.device._channel_id.to_bytes(4) + SELECTION).ljust(64, b"\0"))
    assert [key.read_packet()[4:8] for _ in range(5)] == [TOUCH_NEEDED] * 5
    # Nor does its contact, which bounces as it opens.
    for is_down, seconds in (False, 0.003), (True, 0.003), (False, 0.05):
        key.kernel.held = is_down
        key.wait(seconds)
    assert [key.read_packet()[4:8] for _ in range(3)] == [TOUCH_NEEDED] * 3
    key.kernel.held = True
    assert bytes([CBOR, 0, 1, 0]) in (key.read_packet()[4:8] for _ in range(3))


def test_a_prompt_that_starts_within_a_bounce_is_not_touched(key):
    key.kernel.held = False
    key.write_packet((key.device._channel_id.to_bytes(4) + SELECTION).ljust(64, b"\0"))
    for is_down in False, True, False:
        key.kernel.held = is_down
        key.wait(0.005)
    assert [key.read_packet()[4:8] for _ in range(3)] == [TOUCH_NEEDED] * 3


def test_noise_that_repeats_at_each_start_repeats_no_epoch(plug_in, monkeypatch):
    numbers = count()
    monkeypatch.setattr(Chip, "noise", lambda _: next(numbers) % 256)
    key = plug_in()
    records = {bytes(Account(key.replug(), "sdmss-128").record) for _ in range(3)}
    assert (len(records), next(numbers) % 256) == (3, 0)


def test_two_new_boards_make_different_keys(plug_in, tmp_path):
    accounts = (Account(Ctap2(plug_in(tmp_path / name).device), "ES256") for name in "ab")
    assert len({account.id for account in accounts}) == 2


def test_a_power_cut_at_any_word_of_a_sign_in_never_reuses_a_leaf(saved, key, ctap):
    leaves = [0]
    for cut in count():
        key.kernel.flash.cut_after = cut
        try:
            saved.sign(ctap)
            break
        except PowerCutError:
            leaves.append(saved.next_leaf(ctap := key.replug()))
    # A cut before the commit leaves its leaf unspent, and one after it loses that leaf.
    assert steps(leaves) == {1, 2}


def test_a_power_cut_in_an_erasure_loses_nothing(saved, plug_in, tmp_path):
    # The other emulator fills the store much sooner.
    with BenchKey(build.build(), tmp_path / "store") as tock:
        blobs, blob = LargeBlobs(Ctap2(tock.device)), [{1: bytes(2000)}]
        while not tock.kernel.flash.pages_erased:
            blobs.write_blob_array(blob)
    key = plug_in()
    flash = key.kernel.flash
    erase = flash.erase

    def erase_without_power(offset):
        flash.cut_after = 0
        erase(offset)

    def fill():
        for _ in range(10):
            LargeBlobs(Ctap2(key.device)).write_blob_array(blob)

    flash.erase = erase_without_power
    with pytest.raises(PowerCutError):
        fill()
    assert saved.next_leaf(key.replug()) == 1


@pytest.mark.parametrize(
    ("health", "engine"),
    [
        (CryptoCell.WORKING, "the CryptoCell"),
        (CryptoCell.ABSENT, "software, as no"),
        (CryptoCell.HANGS, "software, as the CryptoCell hung"),
        (CryptoCell.WRONG, "software, as the CryptoCell hung"),
    ],
)
def test_only_a_working_cryptocell_is_used(saved, plug_in, renode, health, engine):
    key = plug_in(cryptocell=health)
    before = renode.latest.cryptocell_blocks
    assert saved.next_leaf(Ctap2(key.device)) == 1
    assert (renode.latest.cryptocell_blocks > before + 1000) == (health is CryptoCell.WORKING)
    steps = ChainSteps.ask(key.device)
    assert steps.engine.startswith(engine)
    assert steps.software_ns > 0
    assert (steps.cryptocell_ns > 0) == (health is CryptoCell.WORKING)


@pytest.mark.parametrize("health", [CryptoCell.ABSENT, CryptoCell.HANGS, CryptoCell.WRONG])
def test_a_cryptocell_that_fails_in_use_costs_no_signature(saved, plug_in, health):
    key = plug_in(cryptocell=CryptoCell.WORKING)
    assert saved.next_leaf(ctap := Ctap2(key.device)) == 1
    key.kernel.set_cryptocell(health)
    # The last of these leaves was announced after the failure.
    leaves = range(2, 3 + PARAMS.shallow_leaves)
    assert [saved.next_leaf(ctap) for _ in leaves] == list(leaves)
    key.kernel.set_cryptocell(CryptoCell.WORKING)
    assert ChainSteps.ask(key.device).engine.startswith("software")


@pytest.mark.parametrize("kind", ["noise", "zeros", "code", "one word"])
def test_foreign_data_is_erased_only_by_a_long_press(renode, image, code, tmp_path, kind):
    foreign = {
        "noise": random.Random(0).randbytes(STORE_SIZE),
        "zeros": bytes(STORE_SIZE),
        "code": code[:STORE_SIZE],
        "one word": b"\xff" * 0x5008 + b"data",
    }[kind]
    with closing(Flash(tmp_path)) as flash:
        flash.write(0, foreign)
        before = bytes(flash.content)
        chip = Chip(renode, image, flash)

        def hold(is_down, seconds):
            chip.held = is_down
            for _ in range(round(seconds * 20)):
                chip.sleep(0.05)

        # A button that is down from the start does not count, nor does a short press.
        presses = [(True, 6), (False, 0.1), (True, 4)] if kind == "noise" else []
        for is_down, seconds in [*presses, (False, 0.5)]:
            hold(is_down, seconds)
        assert (flash.content, chip.usb.interval) == (before, 0)
        chip.held = True
        while not flash.pages_erased:
            chip.sleep(0.05)
            assert chip.seconds < 20
        chip.start()
        assert flash.pages_erased == STORE_SIZE // 4096


@pytest.mark.parametrize(
    ("locks", "reset_pin", "port"),
    [(False, None, 0x5A), (True, None, 0), (True, 18, 0x5A)],
    ids=["open", "locked", "not while the button resets the chip"],
)
def test_the_debug_port_is_locked_as_the_image_says(renode, code, tmp_path, locks, reset_pin, port):
    with closing(Flash(tmp_path)) as flash:
        chip = Chip(renode, bare_metal.assemble(code, BOARDS[2], locks), flash)
        if reset_pin:
            renode.write(UICR + 0x200, struct.pack("<2I", reset_pin, reset_pin))
        chip.start()
    assert renode.read(UICR + 0x208, 1)[0] == chip.registers[0x40000558] == port


def test_a_write_below_the_stack_stops_the_key(plug_in, image):
    """A real overflow would hang Renode, which cannot take a fault without a stack."""
    # The executor's interrupt becomes: ldr r0, [pc, #4]; str r0, [r0]; 1: wfi; b 1b. One of the
    # highest priority would not do, as Renode lets no fault interrupt it.
    handler = bytes.fromhex("0148 0060 30bf fde7") + struct.pack("<I", BARE_METAL_STACK.start - 4)
    content = bytearray(image.content + handler)
    struct.pack_into("<I", content, 4 * (16 + 20), image.end + 1)
    with pytest.raises(CrashError, match="the processor faulted"):
        plug_in(image=replace(image, content=bytes(content)))


def test_the_heaviest_use_leaves_16_kib_of_stack_and_of_heap(key):
    stack, heap = strain.worst_memory(key)
    assert 64 * 1024 < stack <= len(BARE_METAL_STACK) - 16 * 1024
    assert heap <= len(BARE_METAL_RAM) - 16 * 1024


def test_modelled_times_stay_within_their_budgets(plug_in, tmp_path):
    """From a touch after a second to the last byte. Cycles are counted, so no host is too slow."""
    times = {}
    for algorithm in ("sdmss-128", "ES256"):
        key = plug_in(tmp_path / algorithm)
        key.touch_after = measure.TOUCH_AFTER
        for what, [cost] in islice(measure.timings(key, algorithm), 2):
            times[algorithm, what] = cost.after_touch_ms
            assert cost.instructions < cost.cycles < 2 * cost.instructions
    assert times["sdmss-128", "register, cold"] <= 250
    assert 14 <= times["sdmss-128", "shallow sign-in, cold"] <= 35
    assert times["ES256", "sign in, cold"] <= 40


def test_ml_dsa_signs_during_the_wait_and_no_keepalive_is_late(key, ctap, monkeypatch):
    account = Account(ctap, "ML-DSA-44")
    key.touch_after = measure.TOUCH_AFTER
    ctap, read, frames = key.replug(count=True), key.read_packet, []

    def read_and_note():
        report = read()
        frames.append(key.kernel.frame)
        return report

    monkeypatch.setattr(key, "read_packet", read_and_note)
    account.sign_in(ctap)
    assert max(steps(frames)) <= 100
    # The answer's 47 reports take a millisecond each. Signing is slow, but its time is random.
    assert key.cost.after_touch_ms <= 60 or key.cost.milliseconds > 900
