"""What a workspace tells its user when it is short of room."""

import errno
import math
import os
import warnings
from typing import TYPE_CHECKING

from pyws._config.policies import SpillPolicy
from pyws._config.sizing import ALIGNMENT
from pyws._errors import OutOfMemoryError
from pyws._system.limits import mapping_limit_reached
from pyws._text import format_bytes

if TYPE_CHECKING:
    from pyws._alloc.pool import Pool


def _exact_and_rounded(count: int) -> str:
    return f"{count} bytes ({format_bytes(count)})"


def describe_refusal(pool: "Pool", error: MemoryError) -> str:
    refusal, config, scratch_path = pool.refusal, pool.config, pool.heap.place
    request = refusal["request"]
    if hasattr(error, "shape") and hasattr(error, "dtype"):  # NumPy's own figure is right among threads too
        request = math.prod(error.shape) * error.dtype.itemsize
    text = (
        f"pyws: workspace {pool.id!r} could not allocate {_exact_and_rounded(request)} "
        f"with {_exact_and_rounded(refusal['live'])} live: "
    )
    if not refusal["error"]:
        limit, remedy = ("max_size", "max_size") if config.max_size else ("capacity", "initial_size")
        most = config.max_size or pool.capacity
        padding = f"each array is padded to {ALIGNMENT} bytes, " if request + refusal["live"] <= most else ""
        return text + (
            f"the limit is its {limit} of {_exact_and_rounded(most)}, {padding}and policy_spill is FAIL. "
            f"Free some arrays, raise {remedy}, or choose another policy_spill."
        )
    if scratch_path and refusal["error"] != errno.ENOMEM:
        return text + (
            f"{os.strerror(refusal['error'])} for its scratch file at {scratch_path!r}. "
            "Free some space, or choose another temp_file_path."
        )
    if limit_reached := mapping_limit_reached():
        return text + f"the process has used up its {limit_reached} mappings. Raise the sysctl vm.max_map_count."
    return text + (
        f"the system refused ({os.strerror(refusal['error'])}). "
        "Check the size and `ulimit -v`; policy_location=MMAP holds arrays larger than RAM."
    )


def explain(pool: "Pool", error: MemoryError) -> None:
    """Add a note to NumPy's error, unless an inner scope has."""
    explained = any(note.startswith("pyws: ") for note in getattr(error, "__notes__", ()))
    if not explained and not isinstance(error, OutOfMemoryError):
        error.add_note(describe_refusal(pool, error))


def _warn(pool: "Pool", problem: str) -> None:
    remedy = "set policy_spill=REALLOCATE" if pool.config.policy_spill is SpillPolicy.EXTERNAL else "raise max_size"
    warnings.warn(f"workspace {pool.id!r} {problem}. Give it more room, or {remedy}.", RuntimeWarning, stacklevel=3)


def warn_of_steady_spills(pool: "Pool") -> None:
    _warn(
        pool,
        f"spills most of its bytes to malloc, cycle after cycle: its capacity is {format_bytes(pool.capacity)} "
        f"and the last cycle needed {format_bytes(pool.accounts()['last_mark'])}",
    )


def warn_of_spill_to_ram(pool: "Pool", size: int) -> None:
    _warn(
        pool,
        f"spills {format_bytes(size)} to RAM, and not to its MMAP file: its capacity is {format_bytes(pool.capacity)}",
    )
