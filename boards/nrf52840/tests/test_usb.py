"""The image in Renode, on a host that sleeps, resets the bus and walks away."""

import struct

import pytest
from fido2 import cbor

from pqsk_deploy.account import SITE
from support import CBOR, KEEPALIVE, steps


def ask_to_sign(key, account):
    """Sends the request, and reads nothing."""
    body = b"\x02" + cbor.encode({1: SITE, 2: bytes(32), 3: [account.descriptor()]})
    channel = key.device._channel_id.to_bytes(4)
    key.write_packet(channel + struct.pack(">BH", CBOR, len(body)) + body[:57])
    for number, start in enumerate(range(57, len(body), 59)):
        key.write_packet((channel + bytes([number]) + body[start : start + 59]).ljust(64, b"\0"))


def read_into_the_answer(key):
    while key.read_packet()[4] != 2:
        pass


@pytest.mark.parametrize("reset", [False, True], ids=["client exits", "and the bus is reset"])
def test_a_prompt_ends_with_its_client(saved, key, ctap, reset):
    chip = key.kernel
    chip.held = False
    ask_to_sign(key, saved)
    assert key.read_packet()[4] == KEEPALIVE
    chip.usb.is_read = False
    for _ in range(2 * reset):
        chip.usb.reset_bus()
        key.wait(0.2)
    key.wait(0.1 if reset else 1.5)
    assert not any(chip.lit)
    chip.usb.is_read, chip.held = True, None
    key.wait(0.05)
    assert len(chip.usb.to_host) == (0 if reset else 1)
    chip.usb.to_host.clear()
    assert saved.next_leaf(ctap) == 1


def test_a_reset_in_mid_answer_loses_only_that_signature(saved, key, ctap):
    ask_to_sign(key, saved)
    read_into_the_answer(key)
    key.kernel.usb.reset_bus()
    key.wait(0.05)
    assert not key.kernel.usb.to_host
    assert saved.next_leaf(ctap) == 2


def test_resets_at_any_moment_never_reuse_a_leaf(saved, key, ctap):
    usb, leaves = key.kernel.usb, [0]
    for frames in range(1, 80, 9):
        ask_to_sign(key, saved)
        key.wait(frames / 1000)
        usb.to_key.clear()
        usb.reset_bus()
        key.wait(0.15)
        usb.to_host.clear()
        leaves.append(saved.next_leaf(ctap))
    assert steps(leaves) == {1, 2}


def test_a_short_suspension_only_delays_an_answer(saved, key, ctap, monkeypatch):
    read = key.read_packet

    def read_then_suspend():
        report = read()
        key.kernel.usb.suspend()
        key.wait(0.02)
        key.kernel.usb.suspend(False)
        return report

    monkeypatch.setattr(key, "read_packet", read_then_suspend)
    assert saved.next_leaf(ctap) == 1


@pytest.mark.parametrize("wake", ["resume", "reset"])
def test_a_long_suspension_leaves_the_key_ready(saved, key, ctap, wake):
    usb = key.kernel.usb
    ask_to_sign(key, saved)
    read_into_the_answer(key)
    usb.suspend()
    key.wait(1.1)
    usb.suspend(False) if wake == "resume" else usb.reset_bus()
    key.wait(0.05)
    usb.to_host.clear()
    assert saved.next_leaf(ctap) == 2


@pytest.mark.parametrize("seconds", [0.3, 1.3], ids=["nap", "night"])
def test_a_host_may_sleep_at_a_prompt(saved, key, ctap, seconds):
    chip = key.kernel
    chip.held = False
    ask_to_sign(key, saved)
    assert key.read_packet()[4] == KEEPALIVE
    chip.usb.suspend()
    key.wait(seconds)
    # After a second, the client counts as gone.
    assert any(chip.lit) == (seconds < 1)
    chip.usb.suspend(False)
    chip.held = None
    key.wait(0.3)
    chip.usb.to_host.clear()
    assert saved.next_leaf(ctap) == (2 if seconds < 1 else 1)


def test_a_suspension_may_end_before_the_firmware_hears_of_it(key):
    key.kernel.usb.suspend()
    key.kernel.usb.suspend(False)
    assert key.device.ping(b"awake") == b"awake"


def test_a_message_that_queues_behind_long_work_arrives_whole(key):
    """The key is filling its pool, so a report waits in the controller, and the host retries."""
    message = bytes(range(256)) * 2
    for _ in range(3):
        key.wait(0.11)
        assert key.device.ping(message) == message


def test_the_workarounds_for_errata_199_and_211_are_in_force(key):
    usb = key.kernel.usb
    usb.suspend()
    key.wait(0.01)
    usb.suspend(False)
    assert key.device.ping(b"awake") == b"awake"
    assert usb.unguarded_transfers == 0


@pytest.mark.parametrize("endpoint", [None, 0x01, 0x81], ids=["configure", "clear OUT", "clear IN"])
def test_no_report_is_lost_when_the_host_restarts_its_data_toggles(key, endpoint):
    usb = key.kernel.usb
    # One report each way turns the toggles, so they are at DATA1 in one of the rounds.
    for _ in range(2):
        usb.clear_halt(endpoint) if endpoint else usb.reconfigure()
        key.wait(0.005)
        assert key.device.ping(b"once") == b"once"
