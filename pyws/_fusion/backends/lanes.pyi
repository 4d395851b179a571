from typing import Any

import numpy as np

_Array = np.ndarray[Any, Any]

def run_lanes(
    loop: tuple[int, int],
    source: _Array,
    target: _Array,
    axis: int,
    starts: tuple[_Array, ...],
    factor: _Array | None,
    threads: int,
    watched_flags: int,
) -> bool: ...
