from typing import Any

import numpy as np

KERNELS: dict[str, int]

def inner_loop(ufunc: np.ufunc, types: tuple[np.dtype[Any], ...]) -> tuple[int, int] | None: ...
def run_inner_loop(function: int, data: int, vectors: list[np.ndarray[Any, Any]]) -> None: ...
