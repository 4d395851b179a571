"""An array as xarray indexes it: each selection reads and checks only the blocks that hold it."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from pyws._formats.arrays import PIECE_BYTES, Array
from pyws._store.format import BLOCK


def lazy(array: Array) -> Any:
    return array.whole() if array.dtype.hasobject else indexing.LazilyIndexedArray(_Indexed(array))


def _forwards_if_empty(index: Any, length: int) -> Any:
    """xarray fails on an empty slice that runs backwards."""
    return slice(0) if isinstance(index, slice) and not range(length)[index] else index


class _Indexed(BackendArray):  # type: ignore[misc]
    def __init__(self, array: Array) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        key = type(key)(tuple(map(_forwards_if_empty, key.tuple, self.shape)))
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER_1VECTOR, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        box: Any = tuple(
            each if isinstance(each, slice | np.ndarray) else slice(each, each + 1 or None) for each in key
        )
        axis = next((axis for axis, each in enumerate(box) if isinstance(each, np.ndarray)), None)
        values = self._array.read(box) if axis is None else self._gather(box, axis)
        return np.asarray(values).squeeze(tuple(axis for axis, each in enumerate(key) if each is not box[axis]))

    def _gather(self, box: tuple[Any, ...], axis: int) -> NDArray[Any]:
        """Neighbouring places are read together, unless whole blocks lie between them or the span is large."""
        places = box[axis] % max(self.shape[axis], 1)
        before, after = box[:axis], box[axis + 1 :]
        if not len(places):
            return np.asarray(self._array.read((*before, slice(0), *after)))
        others = [len(range(self.shape[each])[span]) for each, span in enumerate(box) if each != axis]
        faster = self.shape[:axis] if self._array.order == "F" else self.shape[axis + 1 :]
        gaps = np.diff(places) * (math.prod(faster) * self.dtype.itemsize)
        spans = places // max(PIECE_BYTES // max(math.prod(others) * self.dtype.itemsize, 1), 1)
        runs = np.split(places, 1 + np.flatnonzero((gaps < 0) | (gaps > BLOCK) | (np.diff(spans) != 0)))
        pieces = [
            self._array.read((*before, slice(run.min(), run.max() + 1), *after)).take(run - run.min(), axis)
            for run in runs
        ]
        return np.concatenate(pieces, axis, dtype=self.dtype)
