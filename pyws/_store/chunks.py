"""Any range of an array's bytes, whatever its strides, without copying the rest."""

from threading import get_ident
from typing import Any

import numpy as np
from numpy.typing import NDArray

LARGEST_WHOLE_ITEM = 4096


def axes_in_memory(array: NDArray[Any]) -> list[int]:
    """Its axes from the longest stride to the shortest. Those that take no step stay where they are."""
    axes = list(range(array.ndim))
    stepping = [axis for axis in axes if array.shape[axis] > 1 and array.strides[axis]]
    for place, axis in zip(stepping, sorted(stepping, key=lambda axis: -abs(array.strides[axis])), strict=True):
        axes[place] = axis
    return axes


def stored_order(array: NDArray[Any]) -> str:
    """F if that is the order of its axes in memory, with or without gaps."""
    if array.flags.c_contiguous:
        return "C"
    strides = [abs(stride) for length, stride in zip(array.shape, array.strides, strict=True) if length > 1]
    return "F" if len(strides) > 1 and strides == sorted(strides) and 0 < strides[0] < strides[-1] else "C"


def as_void(array: NDArray[Any]) -> NDArray[Any]:
    """As plain bytes, padding survives a copy, and dtypes that no buffer can describe pass too."""
    return np.asarray(array).view(np.dtype((np.void, array.itemsize)))


def flat_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The memory of a contiguous array that is not empty."""
    return as_void(array).reshape(-1, order="A").view(np.uint8)


class ArrayBytes:
    def __init__(self, array: NDArray[Any], order: str) -> None:
        raw = as_void((array.T if order == "F" else array) if array.nbytes else np.frombuffer(b"", np.uint8))
        self._flat = flat_bytes(raw) if raw.flags.c_contiguous else None
        self._items = raw[..., None].view("V1") if raw.itemsize > LARGEST_WHOLE_ITEM else raw
        self._buffers: dict[int, bytearray] = {}  # by thread; not from NumPy, or they would count against a budget

    def _room(self, size: int) -> bytearray:
        if len(self._buffers.get(thread := get_ident(), b"")) <= size:
            self._buffers[thread] = bytearray(size + 1)
        return self._buffers[thread]

    def peek(self, start: int, stop: int) -> memoryview:
        """The bytes, which may be the array's own. They are valid until the thread's next call."""
        return self.copy(start, stop) if self._flat is None else self._flat[start:stop].data

    def copy(self, start: int, stop: int) -> memoryview:
        """The bytes, where no other thread can change them between hashing and writing."""
        if self._flat is not None:
            copy = memoryview(self._room(stop - start))[: stop - start]
            copy[:] = self._flat[start:stop].data
            return copy
        size = self._items.itemsize
        first, last = start // size, -(-stop // size)
        room = self._room((last - first) * size)
        _copy_items(self._items, first, np.ndarray(last - first, self._items.dtype, room))
        return memoryview(room)[start - first * size : stop - first * size]


def _copy_items(array: NDArray[Any], first: int, target: NDArray[Any]) -> None:
    """Fill a flat target with the array's items in C order, from number `first` on."""
    row_size = array.size // len(array)
    while target.size:
        row, skipped = divmod(first, row_size)
        rows = 0 if skipped else target.size // row_size
        count = rows * row_size or min(row_size - skipped, target.size)
        if rows:
            target[:count].reshape(rows, *array.shape[1:])[...] = array[row : row + rows]
        else:
            _copy_items(array[row], skipped, target[:count])
        first, target = first + count, target[count:]
