"""The choices that a configuration makes."""

import enum
from typing import Any, Self


class Named(enum.Enum):
    """An enum that is looked up by name, in any letter case."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(value.strip().upper()) if isinstance(value, str) else None

    def __init_subclass__(cls) -> None:
        cls.__module__ = "pyws"  # pickles must outlive the private layout


class AllocationPolicy(Named):
    """Whether a learned capacity gets room to spare: `STRICT` adds none, `OVERALLOCATE` adds `overallocation_limit`."""

    STRICT = enum.auto()
    OVERALLOCATE = enum.auto()


class LearningPolicy(Named):
    """When the capacity settles: after the first cycle, after `cycles_before_initialization` cycles, or at once."""

    FIRST_LOOP = enum.auto()
    OVER_TIME = enum.auto()
    NONE = enum.auto()


class SpillPolicy(Named):
    """What a request beyond the capacity does: go to malloc, grow the capacity, or raise `MemoryError`."""

    EXTERNAL = enum.auto()
    REALLOCATE = enum.auto()
    FAIL = enum.auto()


class ResetPolicy(Named):
    """`BLOCK_LEFT` reuses a block as soon as its array dies. `ENDOFBUFFER_REACHED` hands blocks out in a ring."""

    BLOCK_LEFT = enum.auto()
    ENDOFBUFFER_REACHED = enum.auto()


class LocationPolicy(Named):
    """Where the memory lies: in RAM, or in a mapped scratch file."""

    RAM = enum.auto()
    MMAP = enum.auto()


class MirroringPolicy(Named):
    """On a GPU, whether the workspace serves CuPy and NumPy, or NumPy alone."""

    FULL = enum.auto()
    HOST_ONLY = enum.auto()


class DebugMode(Named):
    """For the whole process: send every request to malloc, make scopes do nothing, or fill unset memory with NaN."""

    DISABLED = enum.auto()
    SPILL_EVERYTHING = enum.auto()
    BYPASS_EVERYTHING = enum.auto()
    POISON = enum.auto()
