"""The cycle model: what each instruction costs on a Cortex-M4 whose memory has no wait states.

`docs/firmware-reference.md` states the same table for readers.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import capstone
from capstone import arm_const as arm

HERTZ = 64_000_000

# Arm gives one to three cycles for refilling the pipeline, and two to twelve for a division.
REFILL = 2
DIVISION = 12
# The kernel is not emulated, so this is an allowance and not a count.
SYSTEM_CALL = 1000
# The longest times in Nordic's product specification: 41 us and 85 ms.
WORD_WRITE = 41 * HERTZ // 1_000_000
PAGE_ERASE = 85 * HERTZ // 1000


def _named(names: str) -> frozenset[int]:
    return frozenset(getattr(arm, f"ARM_INS_{name}") for name in names.split())


_LOADS = _named("LDR LDRB LDRH LDRSB LDRSH LDREX LDREXB LDREXH")
_STORES = _named("STR STRB STRH")
_LISTS = _named("LDM LDMDB STM STMDB")
_STACK = _named("PUSH POP")
_FIXED = (
    dict.fromkeys(_named("LDRD STRD"), 3)
    | dict.fromkeys(_named("MLA MLS TBB TBH STREX STREXB STREXH"), 2)
    | dict.fromkeys(_named("SDIV UDIV"), DIVISION)
    | {arm.ARM_INS_SVC: SYSTEM_CALL}
)

_disassembler = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
_disassembler.detail = True


def costs(code: bytes) -> Iterator[int]:
    """The cycles of each instruction in a straight run, without the refill after a jump."""
    loaded = None
    for instruction in _disassembler.disasm(code, 0):
        kind, operands = instruction.id, instruction.operands
        if kind in _LOADS or kind in _STORES:
            address = operands[1].mem
            follows_load = loaded is not None and loaded not in (address.base, address.index)
            is_buffered = kind in _STORES and not address.index
            yield 1 if follows_load or is_buffered else 2
        elif kind in _LISTS:
            yield len(operands)
        elif kind in _STACK:
            yield 1 + len(operands)
        else:
            yield _FIXED.get(kind, 1)
        loaded = operands[0].reg if kind in _LOADS and not instruction.writeback else None


def size(code: bytes, instructions: int) -> int:
    """The bytes in the first `instructions` of `code`."""
    return sum(length for _, length, *_ in _disassembler.disasm_lite(code, 0, instructions))


@dataclass(frozen=True)
class Count:
    instructions: int
    cycles: int


class BlockCounter:
    """Counts by basic block, since a hook on every instruction would be ten times slower."""

    def __init__(self, image: bytes, start: int) -> None:
        self._image, self._start = image, start
        self._prices: dict[tuple[int, int], Count] = {}
        self._trace: list[tuple[int, int]] = []
        self._next = 0
        self.instructions = 0
        self.cycles = 0
        # The cycles spent in each block, by its address.
        self.profile: Counter[int] = Counter()

    def enter(self, _cpu: Any, address: int, size: int, _data: Any) -> None:
        """Unicorn's block hook."""
        self._trace.append((address, size))

    def settle(self) -> None:
        """Prices the blocks that have run since the last call."""
        prices, profile, following = self._prices, self.profile, self._next
        for block in self._trace:
            address, size = block
            price = prices.get(block) or self._price(address, size)
            cycles = price.cycles if address == following else price.cycles + REFILL
            following = address + size
            self.instructions += price.instructions
            self.cycles += cycles
            profile[address] += cycles
        self._trace.clear()
        self._next = following

    def _price(self, address: int, size: int) -> Count:
        offset = address - self._start
        each = list(costs(self._image[offset : offset + size]))
        self._prices[address, size] = price = Count(len(each), sum(each))
        return price
