"""The statistics of a workspace."""

from dataclasses import dataclass

from pyws._text import format_bytes


@dataclass(frozen=True)
class WorkspaceStats:
    """A workspace's figures at one moment. Each array counts with its size rounded up to 64 bytes.

    Attributes
    ----------
    capacity : int
        The limit on `live_bytes`.
    live_bytes, peak_bytes : int
        The arrays in the workspace, now and at most.
    last_cycle_bytes : int
        The most that was alive at once in the last cycle, spilled arrays included.
    spilled_bytes : int
        All that did not fit the capacity, and went to malloc.
    allocations, cycles : int
        Totals.
    resident_bytes : int
        The live arrays, and as much idle memory as the process keeps ready for this workspace's peak.
    """

    __module__ = "pyws"

    capacity: int
    live_bytes: int
    peak_bytes: int
    last_cycle_bytes: int
    spilled_bytes: int
    allocations: int
    cycles: int
    resident_bytes: int


def format_stats(stats: WorkspaceStats) -> dict[str, str]:
    return {
        name: f"{value:,}" if name in ("allocations", "cycles") else format_bytes(value)
        for name, value in vars(stats).items()
    }
