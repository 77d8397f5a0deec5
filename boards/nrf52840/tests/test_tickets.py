"""Attestation tickets on the image that would be flashed, checked by the kit's own verifier."""

import pytest

from pqsk_deploy.emulator import PowerCutError
from pqsk_deploy.layout import BARE_METAL_RAM, BARE_METAL_STACK
from support import FILE, spend


def install(ctap):
    """Returns how many tickets are left."""
    return ctap.send_cbor(0x50, {1: 5, 2: b"\0" + FILE})[1]


def test_a_ticket_attests_the_largest_credentials_with_memory_to_spare(key, ctap):
    assert install(ctap) == 8
    algorithms = ("sdmss-128", "sdmss-128-hash", "ML-DSA-44")
    assert [spend(ctap, algorithm) for algorithm in algorithms] == [0, 1, 2]
    stack, heap = key.memory_used()
    assert stack <= len(BARE_METAL_STACK) - 16 * 1024
    assert heap <= len(BARE_METAL_RAM) - 16 * 1024


def test_a_power_cut_while_a_ticket_is_deleted_releases_nothing(key, ctap):
    """The core's own tests tear every write. These are the first ones, and one of the wiping."""
    assert install(ctap) == 8
    for writes in 0, 1, 20:
        key.kernel.flash.cut_after = writes
        with pytest.raises(PowerCutError):
            spend(ctap)
        ctap = key.replug()
    left = install(ctap)
    assert left in (5, 6)
    assert spend(ctap) == 8 - left
    assert install(key.replug()) == left - 1
