"""An array's bytes in pieces, whatever its strides, without copying more than one piece at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

CHUNK = 1 << 20


def stored_order(array: NDArray[Any]) -> str:
    return "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"


def chunks_of(array: NDArray[Any], order: str) -> Iterator[memoryview]:
    """Each piece is valid until the next."""
    if not array.nbytes:
        return
    # As plain bytes, padding survives a copy, and dtypes that no buffer can describe pass too.
    raw = np.asarray(array.T if order == "F" else array).view(np.dtype((np.void, array.itemsize)))
    if raw.flags.c_contiguous:
        data = raw.reshape(-1).view(np.uint8).data
        for start in range(0, len(data), CHUNK):
            yield data[start : start + CHUNK]
        return
    # Not from NumPy: a save must not count against the budget of a scope that is open.
    buffer = memoryview(bytearray(min(raw.nbytes, max(8 * CHUNK, raw.itemsize))))
    for piece in _pieces(raw, len(buffer)):
        np.ndarray(piece.shape, piece.dtype, buffer)[...] = piece
        yield buffer[: piece.nbytes]


def _pieces(array: NDArray[Any], limit: int) -> Iterator[NDArray[Any]]:
    rows = limit // (array.nbytes // len(array))
    for start in range(0, len(array), rows or 1):
        if rows:
            yield array[start : start + rows]
        else:
            yield from _pieces(array[start], limit)
