"""Arrays whose bytes lie one after another in a file."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from pyws._formats.arrays import Array, Box, Order, Shape, shape_of
from pyws._store.chunks import as_void
from pyws._system.files import unnamed_file


def _read_items(file: IO[bytes], shape: Shape, dtype: np.dtype[Any], order: Order) -> NDArray[Any]:
    if len(data := file.read(size := math.prod(shape) * dtype.itemsize)) < size:
        raise ValueError("the file is cut short")
    return np.ndarray(shape, dtype, data, order=order)


def _items_before(box: Box, shape: Shape, order: Order) -> int:
    return int(np.ravel_multi_index([span.start for span in box], shape, order=order)) if box else 0


def array_in(stream: Callable[[], IO[bytes]], start: int, shape: Shape, dtype: np.dtype[Any], order: Order) -> Array:
    """Only its own pieces can be read. They are asked for in order, so a compressed stream seldom seeks backwards."""

    def read(box: Box) -> NDArray[Any]:
        (file := stream()).seek(start + _items_before(box, shape, order) * dtype.itemsize)
        return _read_items(file, shape_of(box), dtype, order)

    return Array(shape, dtype, read, order)


def _overlap(box: Box, other: Box) -> Box:
    """Counted from the corner of the first."""
    return tuple(
        slice(max(one.start, two.start) - one.start, min(one.stop, two.stop) - one.start)
        for one, two in zip(box, other, strict=True)
    )


def _reordered(array: Array, order: Order, directory: str) -> Iterator[NDArray[Any]]:
    """Each wanted piece has a range of a scratch file, which collects its fragments as the source's pieces come."""
    wanted, item = replace(array, order=order, chunks=None), np.dtype((np.void, array.dtype.itemsize))
    filled: dict[int, int] = {}  # by the start of each range
    with unnamed_file(directory) as scratch:
        for box, piece in array.pieces():
            for target in wanted.boxes(box):
                start = _items_before(target, array.shape, order) * item.itemsize
                scratch.seek(filled.get(start, start))
                scratch.write(as_void(piece)[_overlap(box, target)].tobytes(order))
                filled[start] = scratch.tell()
        scratch.seek(0)
        for target in wanted.boxes():
            piece = np.empty(shape_of(target), item, order)
            for fragment in (_overlap(target, box) for box in array.boxes(target)):
                piece[fragment] = _read_items(scratch, shape_of(fragment), item, order)
            yield piece


def bytes_of(array: Array, order: Order, directory: str) -> Iterator[memoryview]:
    """An array that comes in another order goes through a scratch file in the directory."""
    pieces = (as_void(piece) for _, piece in array.pieces())
    for piece in pieces if array.comes_in_order(order) else _reordered(array, order, directory):
        yield piece.ravel(order).view(np.uint8).data
