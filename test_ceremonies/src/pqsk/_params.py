"""Parameters and suites (docs/protocol.md, "Suites")."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Self

PARAMS_SIZE = 6


@dataclass(frozen=True)
class Params:
    """Any parameters that the protocol allows. Others raise `ValueError`.

    :ivar version: 2 if the backup is each epoch's own SLH-DSA key, and otherwise 1.
    """

    n: int
    shallow_height: int
    deep_height: int
    shallow_lgw: int
    deep_lgw: int
    backup: bool
    version: int = 1

    def __post_init__(self) -> None:
        for name, allowed in (
            ("version", (1, 2) if self.backup else (1,)),
            ("n", (16, 24, 32)),
            ("shallow_height", range(6)),
            ("deep_height", range(1, 11)),
            ("shallow_lgw", (4, 6, 8)),
            ("deep_lgw", (4, 6, 8)),
        ):
            if (value := getattr(self, name)) not in allowed:
                raise ValueError(f"{name} is {value}, not one of {list(allowed)}")
        if self.backup and self.n != 16:
            raise ValueError(f"a backup needs n = 16, not {self.n}")

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if len(data) != PARAMS_SIZE:
            raise ValueError(f"parameters have {PARAMS_SIZE} bytes, not {len(data)}")
        version, n, shallow_height, deep_height, lgw, backup = data
        if version not in (1, 2):
            raise ValueError(f"the parameters are of version {version}, and only 1 and 2 are known")
        if version == 1 and backup > 1:
            raise ValueError(f"backup is {backup}, not 0 or 1")
        if version == 2 and backup != 2:
            raise ValueError(f"the parameters are of version 2, whose backup is 2, not {backup}")
        return cls(n, shallow_height, deep_height, lgw >> 4, lgw & 15, bool(backup), version)

    def __bytes__(self) -> bytes:
        lgw = self.shallow_lgw << 4 | self.deep_lgw
        backup = self.version if self.backup else 0
        return bytes([self.version, self.n, self.shallow_height, self.deep_height, lgw, backup])

    @property
    def shallow_leaves(self) -> int:
        """S, the size of the shallow window."""
        return 1 << self.shallow_height

    @property
    def deep_leaves(self) -> int:
        """D, the size of the deep window."""
        return 1 << self.deep_height

    @property
    def suite(self) -> "Suite | None":
        """The suite that has these parameters, if any does."""
        return next((suite for suite in SUITES.values() if suite.params == self), None)


@dataclass(frozen=True)
class Suite:
    """Parameters with a name and a COSE number."""

    name: str
    algorithm: int
    params: Params


SUITES: Mapping[str, Suite] = MappingProxyType(
    {
        suite.name: suite
        for suite in (
            Suite("sdmss-128", -65601, Params(16, 2, 4, 4, 4, backup=True)),
            Suite("sdmss-128-pure", -65602, Params(16, 3, 7, 4, 4, backup=False)),
            Suite("sdmss-128-compact", -65603, Params(16, 2, 4, 8, 4, backup=True)),
            Suite("sdmss-192-pure", -65604, Params(24, 3, 7, 4, 4, backup=False)),
            Suite("sdmss-256-pure", -65605, Params(32, 3, 7, 4, 4, backup=False)),
            Suite("sdmss-128-hash", -65606, Params(16, 2, 3, 4, 4, backup=True, version=2)),
        )
    }
)
"""The suites by name."""
