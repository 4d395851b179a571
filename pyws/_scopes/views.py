"""From a view or a buffer to the object, and the pool, that owns its memory."""

import mmap
from typing import Any

import numpy as np

from pyws._alloc.pool import Pool
from pyws._alloc.segments import Lease
from pyws._scopes.hook import pool_of
from pyws._system.mapping import Mapping


def is_on_gpu(array: object) -> bool:
    return hasattr(type(array), "__cuda_array_interface__")


def owner_of(array: Any) -> Any:
    base: object
    while True:
        if isinstance(array, np.ndarray):
            base = None if array.flags.owndata else array.base
        elif isinstance(array, memoryview):
            base = array.obj
        elif isinstance(array, np.flatiter):
            base = array.base
        else:  # stride tricks and structured scalars keep their array in `base`
            base = getattr(array, "base", None) if hasattr(array, "__array_interface__") else None
        if base is None:
            return array
        array = base


def pool_holding(array: Any) -> Pool | None:
    """The pool in whose arena an array, a view or a buffer lies."""
    if is_on_gpu(array):
        lease = getattr(getattr(getattr(array, "data", None), "mem", None), "_owner", None)
        return lease.holder if isinstance(lease, Lease) else None
    owner = owner_of(array)
    return pool_of(owner) if isinstance(owner, np.ndarray) else None


def is_file_backed(array: Any) -> bool:
    owner = owner_of(array)
    return isinstance(owner, mmap.mmap) or (isinstance(owner, Mapping) and owner.is_file)


def as_host_array(array: Any) -> np.ndarray[Any, Any]:
    """An array, or any buffer as an array over the same bytes."""
    if isinstance(array, np.ndarray):
        return array
    if hasattr(array, "__array__"):
        return np.asarray(array)
    try:
        return np.asarray(memoryview(array))
    except TypeError:
        raise TypeError(f"expected an array or a buffer, not {type(array).__name__}") from None


def byte_bounds(array: np.ndarray[Any, Any]) -> tuple[int, int]:
    """The addresses from which, and up to which, an array that is not empty has its elements."""
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize
