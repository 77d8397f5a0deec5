"""Loaded into the run of python-fido2's device suite, to stand in for USB and for the person."""

import sys
from dataclasses import replace

import fido2.hid
from fido2.ctap2 import Ctap2

from pqsk.testing import Key
from pqsk.transport import SocketConnection, _describe

key = Key()
plugged_in = [_describe(key.socket)]

fido2.hid.list_descriptors = lambda: list(plugged_in)
fido2.hid.get_descriptor = _describe
fido2.hid.open_connection = lambda descriptor: SocketConnection(descriptor.path)

# The suite skips each algorithm that getInfo does not list, and this key lists none there.
ALGORITHMS = [{"type": "public-key", "alg": number} for number in (-7, -8, -48)]
get_info = Ctap2.get_info
Ctap2.get_info = lambda ctap: replace(get_info(ctap), algorithms=ALGORITHMS)


def remove(printer, nfc=False):
    plugged_in.clear()
    key.unplug()


def insert(printer, nfc=False):
    key.plug_in()
    plugged_in.append(_describe(key.socket))


def pytest_collection_finish():
    # These two print the suite's requests to pull the key out and to put it back.
    printer = sys.modules["tests.device"].Printer
    printer.remove, printer.insert = remove, insert


def pytest_unconfigure():
    key.close()
