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
_TOGGLE, _LOW_POWER, _ERRATUM_199 = 0x50C, 0x52C, 0xC1C
_IN_BUFFERS, _OUT_BUFFERS, _BUFFER_STRIDE = 0x600, 0x700, 0x14

# Events, by their bits among the interrupts, and the causes of `_OTHER`.
_RESET, _END_IN, _CONTROL_DATA, _END_OUT, _OTHER, _CONTROL_SETUP, _DATA = 0, 2, 10, 12, 22, 23, 24
_SUSPEND, _RESUME, _READY = 1 << 8, 1 << 9, 1 << 11
_STATUS_AFTER_DATA = 1 << 2

_ENDPOINT = 1
_OUT, _IN = _ENDPOINT, 0x80 | _ENDPOINT
_CLEAR_FEATURE, _SET_CONFIGURATION = 1, 9
_RAM = range(0x20000000, 0x20040000)
_DEVICE, _CONFIGURATION, _STRING, _ENDPOINT_DESCRIPTOR, _REPORT = 1, 2, 3, 5, 0x22
# In frames. USB gives a device this long to recover from a reset, and to answer a request.
_RECOVERY, _CONTROL_PATIENCE = 10, 500
# A firmware that reads this often the event of a DMA that cannot end is stuck.
_SPINS = 100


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
        # Whether the workaround for erratum 211 is in force. Without it, the controller oversleeps.
        self.wakes = False
        # How many reports have moved without the workaround for erratum 199.
        self.unguarded_transfers = 0
        self._renode = renode
        self._registers: dict[int, int] = defaultdict(int)
        self._events = 0
        self._requests: Iterator[None] | None = None
        self._answer, self._outcome = b"", 0
        self._in: bytes | None = None
        self._out: bytes | None = None
        self._accepts = False
        # The frame in which the host last delivered a report.
        self._delivered = 0
        # Each end's data toggles, by endpoint. A receiver drops a packet with the wrong one.
        self._toggles: dict[int, int] = defaultdict(int)
        self._host_toggles: dict[int, int] = defaultdict(int)
        # The event of a DMA that was started in low power, and how often it has been read since.
        self._stalled: int | None = None
        self._spins = 0

    @property
    def is_busy(self) -> bool:
        """Whether the next frame may have anything to do."""
        has_report = (self._in is not None and self.is_read) or (self._accepts and self.to_key)
        return not self.is_suspended and bool(self._requests or has_report)

    def reset_bus(self) -> None:
        self._in = self._out = None
        self._accepts = self.is_suspended = False
        self._registers[_IN_ENABLED] = self._registers[_OUT_ENABLED] = 1
        self._registers[_DATA_STATUS] = self._registers[_LOW_POWER] = self.interval = 0
        self._toggles.clear()
        self._requests = self._enumerate()
        self._raise(_RESET)

    def suspend(self, is_suspended: bool = True) -> None:
        if not is_suspended:
            if self._registers[_LOW_POWER] and not self.wakes:
                raise CrashError("the USB controller stays suspended, as erratum 211 says")
            self._registers[_LOW_POWER] = 0
        self.is_suspended = is_suspended
        self._cause(_SUSPEND if is_suspended else _RESUME)

    def reconfigure(self) -> None:
        """Selects the configuration again, with no reset, as when a virtual machine takes a key."""
        self._requests = self._restart([_OUT, _IN], 0x00, _SET_CONFIGURATION, 1)

    def clear_halt(self, endpoint: int) -> None:
        self._requests = self._restart([endpoint], 0x02, _CLEAR_FEATURE, 0, endpoint)

    def become_ready(self) -> None:
        self._cause(_READY)

    def frame(self, number: int) -> None:
        if self.is_suspended:
            return
        if self._requests and next(self._requests, "done"):
            self._requests = None
        if self._requests or not self.interval or number % self.interval:
            return
        if self._in is not None and self.is_read:
            if self._toggles[_IN] == self._host_toggles[_IN]:
                self.to_host.append(self._in)
                self._host_toggles[_IN] ^= 1
            self._toggles[_IN] ^= 1
            self._in = None
            self._transferred(1 << _ENDPOINT)
        self._deliver()

    def read(self, offset: int) -> int:
        if _EVENTS <= offset < _SHORTS:
            event = (offset - _EVENTS) // 4
            self._spins += event == self._stalled
            if self._spins > _SPINS:
                raise CrashError("the firmware hangs: it waits for a DMA that began in low power")
            return self._events >> event & 1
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
        elif offset == _TOGGLE:
            # Only an endpoint that the write before has selected takes a value.
            if value >> 8 and registers[offset] & 0xFF == value & 0xFF:
                self._toggles[value & 0xFF] = (value >> 8) - 1
            registers[offset] = value
        elif _START_IN <= offset < _STATUS and registers[_LOW_POWER]:
            first, event = (_START_OUT, _END_OUT) if offset >= _START_OUT else (_START_IN, _END_IN)
            self._stalled = event + (offset - first) // 4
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
            # That arms the endpoint. The host's poll may come at any time in a frame, so it is now.
            self._out, self._accepts = None, True
            self._deliver()
        elif offset == _SIZE_OUT + 4 * _ENDPOINT:
            self._out, self._accepts = None, bool(registers[_OUT_ENABLED] >> _ENDPOINT & 1)
            registers[offset] = 0
        elif offset < _EVENTS:
            raise CrashError(f"the USB controller's task at {offset:#x} is not emulated")
        else:
            registers[offset] = value
            if offset == _PULL_UP and value:
                self.reset_bus()
        self._update_interrupt()

    def _deliver(self) -> None:
        """The host sends at most one report in a frame."""
        frame = self._renode.latest.frame
        if self.is_suspended or self._delivered == frame or not (self._accepts and self.to_key):
            return
        report, self._delivered = self.to_key.popleft(), frame
        if self._toggles[_OUT] == self._host_toggles[_OUT]:
            self._toggles[_OUT] ^= 1
            self._out, self._accepts = report, False
            self._registers[_SIZE_OUT + 4 * _ENDPOINT] = len(report)
            self._transferred(1 << 16 + _ENDPOINT)
        self._host_toggles[_OUT] ^= 1

    def _restart(
        self, endpoints: list[int], kind: int, request: int, value: int, index: int = 0
    ) -> Iterator[None]:
        """A request after which the host goes on with DATA0 on those endpoints."""
        yield from self._control(kind, request, value, 0, index)
        self._host_toggles.update(dict.fromkeys(endpoints, 0))

    def _enumerate(self) -> Iterator[None]:
        yield from [None] * _RECOVERY
        device = yield from self._control(0x80, 6, _DEVICE << 8, 64)
        yield from self._control(0x00, 5, 1, 0)
        configuration = yield from self._control(0x80, 6, _CONFIGURATION << 8, 255)
        product = yield from self._control(0x80, 6, _STRING << 8 | device[15], 255)
        yield from self._restart([_OUT, _IN], 0x00, _SET_CONFIGURATION, configuration[5])
        report = yield from self._control(0x81, 6, _REPORT << 8, 255)
        endpoints = {}
        while configuration:
            if configuration[1] == _ENDPOINT_DESCRIPTOR:
                endpoints[configuration[2]] = configuration[6]
            configuration = configuration[configuration[0] :]
        if parse_report_descriptor(report) != (64, 64) or set(endpoints) != {_OUT, _IN}:
            raise CrashError("the descriptors are not those of a FIDO key")
        vendor, model = struct.unpack_from("<HH", device, 8)
        self.identity = (vendor, model, product[2:].decode("utf-16-le"))
        self.interval = max(endpoints.values())

    def _control(
        self, kind: int, request: int, value: int, length: int, index: int = 0
    ) -> Generator[None, None, bytes]:
        setup = struct.pack("<BBHHH", kind, request, value, index, length)
        self._registers.update((_SETUP + 4 * i, byte) for i, byte in enumerate(setup))
        self._answer, self._outcome = b"", 0
        self._raise(_CONTROL_SETUP)
        for _ in range(_CONTROL_PATIENCE):
            yield
            if self._outcome:
                break
        if self._outcome != _STATUS:
            raise CrashError(f"the key did not accept the request {setup.hex()}")
        return self._answer

    def _fetch(self, endpoint: int) -> bytes:
        self._raise(_END_IN + endpoint)
        return self._renode.read(*self._buffer(_IN_BUFFERS, endpoint))

    def _buffer(self, first: int, endpoint: int) -> tuple[int, int]:
        at = first + _BUFFER_STRIDE * endpoint
        self.unguarded_transfers += bool(endpoint) and self._registers[_ERRATUM_199] != 0x82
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
