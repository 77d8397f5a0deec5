"""The nRF52840's USB controller, after Nordic's product specification, and a host behind it."""

import struct
from collections import defaultdict, deque
from collections.abc import Generator, Iterator

from fido2.hid.base import parse_report_descriptor

from .. import CrashError
from .link import Renode

_START_IN, _START_OUT, _STATUS, _STALL = 0x004, 0x028, 0x050, 0x054
_EVENTS, _SHORTS, _INTERRUPTS, _INTERRUPTS_SET, _INTERRUPTS_CLEAR = (
    0x100,
    0x200,
    0x300,
    0x304,
    0x308,
)
_CAUSE, _DATA_STATUS, _SETUP, _SIZE_OUT = 0x400, 0x46C, 0x480, 0x4A0
ENABLE, _PULL_UP, _IN_ENABLED, _OUT_ENABLED = 0x500, 0x504, 0x510, 0x514
_IN_BUFFERS, _OUT_BUFFERS, _BUFFER_STRIDE = 0x600, 0x700, 0x14

# Events, by their bits among the interrupts, and the causes of `_OTHER`.
_RESET, _END_IN, _CONTROL_DATA, _END_OUT, _OTHER, _CONTROL_SETUP, _DATA = 0, 2, 10, 12, 22, 23, 24
_SUSPEND, _RESUME, _READY = 1 << 8, 1 << 9, 1 << 11
_STATUS_AFTER_DATA = 1 << 2

_ENDPOINT = 1
_RAM = range(0x20000000, 0x20040000)
_DEVICE, _CONFIGURATION, _STRING, _ENDPOINT_DESCRIPTOR, _REPORT = 1, 2, 3, 5, 0x22
# In frames. USB gives a device this long to recover from a reset, and to answer a request.
_RECOVERY, _CONTROL_PATIENCE = 10, 500


class Usb:
    """The host enumerates the key after every reset, then moves reports at the key's interval."""

    def __init__(self, renode: Renode) -> None:
        self.to_key: deque[bytes] = deque()
        self.to_host: deque[bytes] = deque()
        # Whether the host has the device open, and so collects its reports.
        self.is_read = True
        self.is_suspended = False
        # What enumeration found. The interval is in milliseconds, and 0 until then.
        self.identity = (0, 0, "")
        self.interval = 0
        self._renode = renode
        self._registers: dict[int, int] = defaultdict(int)
        self._events = 0
        self._enumeration: Iterator[None] | None = None
        self._answer, self._outcome = b"", 0
        self._in: bytes | None = None
        self._out: bytes | None = None
        self._accepts = False

    @property
    def is_busy(self) -> bool:
        """Whether the next frame may have anything to do."""
        has_report = (self._in is not None and self.is_read) or (self._accepts and self.to_key)
        return not self.is_suspended and bool(self._enumeration or has_report)

    def reset_bus(self) -> None:
        self._in = self._out = None
        self._accepts = self.is_suspended = False
        self._registers[_IN_ENABLED] = self._registers[_OUT_ENABLED] = 1
        self._registers[_DATA_STATUS] = self.interval = 0
        self._enumeration = self._enumerate()
        self._raise(_RESET)

    def suspend(self, is_suspended: bool = True) -> None:
        self.is_suspended = is_suspended
        self._cause(_SUSPEND if is_suspended else _RESUME)

    def become_ready(self) -> None:
        self._cause(_READY)

    def frame(self, number: int) -> None:
        if self.is_suspended:
            return
        if self._enumeration and next(self._enumeration, "done"):
            self._enumeration = None
        if not self.interval or number % self.interval:
            return
        if self._in is not None and self.is_read:
            self.to_host.append(self._in)
            self._in = None
            self._transferred(1 << _ENDPOINT)
        if self._accepts and self.to_key:
            self._out, self._accepts = self.to_key.popleft(), False
            self._registers[_SIZE_OUT + 4 * _ENDPOINT] = len(self._out)
            self._transferred(1 << 16 + _ENDPOINT)

    def read(self, offset: int) -> int:
        if _EVENTS <= offset < _SHORTS:
            return self._events >> (offset - _EVENTS) // 4 & 1
        return self._registers[offset]

    def write(self, offset: int, value: int) -> None:
        registers = self._registers
        if _EVENTS <= offset < _SHORTS:
            self._events &= ~(1 << (offset - _EVENTS) // 4)
        elif offset == _INTERRUPTS_SET:
            registers[_INTERRUPTS] |= value
        elif offset == _INTERRUPTS_CLEAR:
            registers[_INTERRUPTS] &= ~value
        elif offset in (_CAUSE, _DATA_STATUS):
            registers[offset] &= ~value
        elif offset in (_STATUS, _STALL):
            self._outcome = offset
        elif offset == _START_IN:
            self._answer += self._fetch(0)
            self._raise(_CONTROL_DATA)
            if registers[_SHORTS] & _STATUS_AFTER_DATA:
                self._outcome = _STATUS
        elif offset == _START_IN + 4 * _ENDPOINT:
            if self._in is not None:
                raise CrashError("a report was overwritten before the host had read it")
            report = self._fetch(_ENDPOINT)
            self._in = report if registers[_IN_ENABLED] >> _ENDPOINT & 1 else None
        elif offset == _START_OUT + 4 * _ENDPOINT:
            address, size = self._buffer(_OUT_BUFFERS, _ENDPOINT)
            self._renode.write(address, (self._out or b"")[:size])
            self._raise(_END_OUT + _ENDPOINT)
        elif offset == _SIZE_OUT + 4 * _ENDPOINT:
            self._out, self._accepts = None, bool(registers[_OUT_ENABLED] >> _ENDPOINT & 1)
        elif offset < _EVENTS:
            raise CrashError(f"the USB controller's task at {offset:#x} is not emulated")
        else:
            registers[offset] = value
            if offset == _PULL_UP and value:
                self.reset_bus()
        self._update_interrupt()

    def _enumerate(self) -> Iterator[None]:
        yield from [None] * _RECOVERY
        device = yield from self._control(0x80, 6, _DEVICE << 8, 64)
        yield from self._control(0x00, 5, 1, 0)
        configuration = yield from self._control(0x80, 6, _CONFIGURATION << 8, 255)
        product = yield from self._control(0x80, 6, _STRING << 8 | device[15], 255)
        yield from self._control(0x00, 9, configuration[5], 0)
        report = yield from self._control(0x81, 6, _REPORT << 8, 255)
        endpoints = {}
        while configuration:
            if configuration[1] == _ENDPOINT_DESCRIPTOR:
                endpoints[configuration[2]] = configuration[6]
            configuration = configuration[configuration[0] :]
        if parse_report_descriptor(report) != (64, 64) or set(endpoints) != {0x01, 0x81}:
            raise CrashError("the descriptors are not those of a FIDO key")
        vendor, model = struct.unpack_from("<HH", device, 8)
        self.identity = (vendor, model, product[2:].decode("utf-16-le"))
        self.interval = max(endpoints.values())

    def _control(
        self, kind: int, request: int, value: int, length: int
    ) -> Generator[None, None, bytes]:
        setup = struct.pack("<BBHHH", kind, request, value, 0, length)
        self._registers.update((_SETUP + 4 * i, byte) for i, byte in enumerate(setup))
        self._answer, self._outcome = b"", 0
        self._raise(_CONTROL_SETUP)
        for _ in range(_CONTROL_PATIENCE):
            yield
            if self._outcome:
                break
        if self._outcome != _STATUS:
            raise CrashError(f"enumeration failed at the request {setup.hex()}")
        return self._answer

    def _fetch(self, endpoint: int) -> bytes:
        self._raise(_END_IN + endpoint)
        return self._renode.read(*self._buffer(_IN_BUFFERS, endpoint))

    def _buffer(self, first: int, endpoint: int) -> tuple[int, int]:
        at = first + _BUFFER_STRIDE * endpoint
        if self._registers[at] not in _RAM:
            raise CrashError("the USB controller's DMA reaches only RAM")
        return self._registers[at], self._registers[at + 4]

    def _transferred(self, status: int) -> None:
        self._registers[_DATA_STATUS] |= status
        self._raise(_DATA)

    def _cause(self, cause: int) -> None:
        self._registers[_CAUSE] |= cause
        self._raise(_OTHER)

    def _raise(self, event: int) -> None:
        self._events |= 1 << event
        self._update_interrupt()

    def _update_interrupt(self) -> None:
        self._renode.set_interrupt(bool(self._events & self._registers[_INTERRUPTS]))
