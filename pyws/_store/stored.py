"""An array that stays in its file. Indexing it gives a checked copy, at a cost that follows the part asked for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyws._store.blocks import SHARE, Blocks
from pyws._store.chunks import as_void, flat_bytes
from pyws._store.entry import Entry, checked_dtype, malformed_entry
from pyws._store.format import BLOCK
from pyws._store.layout import Layout
from pyws._store.reader import Reader, array_over, base_of


class StoredArray:
    def __init__(self, reader: Reader, name: str, entry: Entry, parts: Mapping[str, Entry]) -> None:
        self.dtype, self.shape, self.order = checked_dtype(reader.path, name, entry), entry.shape, entry.order
        self.nbytes, self.ndim = entry.nbytes, len(entry.shape)
        self._layout, base = entry.layout(self.dtype.itemsize), base_of(reader.path, name, entry, parts)
        self._blocks = reader.blocks(name, base)
        if not self.nbytes:
            array_over(reader.path, name, entry, b"")
        elif not 0 <= self._layout.bounds()[0] <= self._layout.bounds()[1] <= base.nbytes:
            raise malformed_entry(reader.path, name, "it reaches outside its base")

    def __getitem__(self, index: Any) -> NDArray[Any]:
        """For integers and slices. It is always an array, of no dimensions if need be."""
        layout = self._layout.select(() if index is Ellipsis else index)
        array = np.zeros(layout.shape, self.dtype, self.order)  # type: ignore[call-overload]
        if array.nbytes and layout.is_contiguous(self.order):
            self._blocks.read_into(layout.offset, flat_bytes(array).data)
        elif array.nbytes:
            _gather(self._blocks, layout, as_void(array))
        return array  # type: ignore[no-any-return]


def _gather(blocks: Blocks, layout: Layout, target: NDArray[Any]) -> None:
    """Halve the axis of the longest stride, until a piece is small and skips no whole block."""
    start, stop = layout.bounds()
    strides = [abs(stride) * (length > 1) for length, stride in zip(layout.shape, layout.strides, strict=True)]
    if not any(strides) or (stop - start <= SHARE and _widest_gap(layout) < BLOCK):
        target[...] = layout.over(blocks.read(start, stop), target.dtype, start)
        return
    axis = strides.index(max(strides))
    for half in slice(layout.shape[axis] // 2), slice(layout.shape[axis] // 2, None):
        index = (*[slice(None)] * axis, half)
        _gather(blocks, layout.select(index), target[index])


def _widest_gap(layout: Layout) -> int:
    widest, reach = 0, layout.itemsize
    for stride, length in sorted((abs(stride), length) for length, stride in layout.steps()):
        widest, reach = max(widest, stride - reach), reach + (length - 1) * stride
    return widest
