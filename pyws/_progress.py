"""Progress bars, for a terminal or a notebook."""

import builtins
import contextlib
import os
import sys
from typing import Any

from tqdm.std import TqdmDefaultWriteLock, tqdm  # type: ignore[attr-defined, unused-ignore]

USUAL_SCREEN = {"ncols": 79, "nrows": 24}


class Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # the monitor would be a thread that outlives the work
    # Its other lock is a semaphore, which fixes the program's start method for processes, and leaks after a signal.
    _lock = TqdmDefaultWriteLock.th_lock


def bar(total: int, *, is_wanted: bool | None = None, **options: Any) -> Bar:
    """By default it shows only where somebody is looking. The options are tqdm's."""
    is_notebook = "ipykernel" in sys.modules and hasattr(builtins, "get_ipython")
    stream = sys.stdout if is_notebook else sys.stderr
    is_shown = bool(stream) and (is_notebook or stream.isatty() if is_wanted is None else is_wanted)
    with contextlib.suppress(OSError, ValueError):
        if is_shown and 0 in os.get_terminal_size(stream.fileno()):  # tqdm draws nothing on a terminal of no size
            options |= USUAL_SCREEN
    return Bar(total=total, file=stream, disable=not is_shown, miniters=1, **options)


def bar_of_bytes(activity: str, total: int) -> Bar:
    return bar(total, desc=activity, unit="B", unit_scale=True, unit_divisor=1024, leave=False)
