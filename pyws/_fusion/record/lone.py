"""Costly operations that join no pass, and can still use all cores.

Each takes the threads and the watched floating-point flags, and then NumPy's own parameters, whose values are plain.
To leave the call to NumPy it returns None, or raises TypeError, ValueError or IndexError.
"""

import functools
import operator
from typing import Any

import numpy as np

from pyws._fusion.backends.kernels import inner_loop
from pyws._fusion.backends.lanes import run_lanes

Array = np.ndarray[Any, Any]
MOST_AXES = 8
FEWEST_LANES = 8
LONGEST_TRANSFORM = 8192  # its scratch memory stays within a thread's share
TRANSFORMS = frozenset(
    each for each in vars(getattr(np.fft, "_pocketfft_umath", operator)).values() if isinstance(each, np.ufunc)
)


def _has_lanes(array: object, axis: int) -> bool:
    return (
        type(array) is np.ndarray
        and type(axis) is int
        and 2 <= array.ndim <= MOST_AXES
        and array.flags.aligned
        and array.dtype is np.dtype(array.dtype.char)
        and min(array.strides) > 0
        and array.size >= FEWEST_LANES * array.shape[axis] > 0
    )


def _starts(source: Array, target: Array, axis: int) -> tuple[Array, ...]:
    """With the other axes ordered and merged as NumPy does it."""
    first = (slice(None),) * (axis % source.ndim) + (0,)
    return np.nditer([source[first], target[first]], ["external_loop"]).itviews


def transform(
    threads: int, flags: int, ufunc: np.ufunc, array: Array, factor: Any, /, *, axes: Any, out: Array
) -> Array | None:
    """As `np.fft` calls its ufuncs."""
    (axis,), (), _ = axes
    if threads == 1 or axes[2] != axes[0] or not (_has_lanes(array, axis) and _has_lanes(out, axis)):
        return None
    if max(array.shape[axis], out.shape[axis]) > LONGEST_TRANSFORM or not out.flags.owndata or not out.flags.writeable:
        return None
    others = {each.shape[:axis] + each.shape[axis:][1:] for each in (array, out)}
    dtypes = ufunc.resolve_dtypes((array.dtype, int if type(factor) is int else factor.dtype, out.dtype))
    loop = inner_loop(ufunc, dtypes)
    if not loop or len(others) > 1 or dtypes[2] != out.dtype or np.ndim(factor) or np.may_share_memory(array, out):
        return None
    array = array.astype(dtypes[0], copy=False)
    axis %= array.ndim
    is_done = run_lanes(loop, array, out, axis, _starts(array, out, axis), np.array(factor, dtypes[1]), threads, flags)
    return out if is_done else None


def accumulate(
    threads: int, flags: int, ufunc: np.ufunc, array: Array, /, axis: int = 0, dtype: None = None, out: None = None
) -> Array | None:
    if ufunc not in (np.add, np.multiply, np.maximum, np.minimum) or dtype is not None or out is not None:
        return None
    if not _has_lanes(array, axis) or not array.flags.c_contiguous or array.dtype.char not in "fdl":
        return None
    loop, result = inner_loop(ufunc, (array.dtype,) * 3), np.empty_like(array)
    starts = _starts(array, result, axis)
    if not loop or starts[0].shape[-1] < FEWEST_LANES or 1 in array.shape:
        return None
    return result if run_lanes(loop, array, result, axis % array.ndim, starts, None, threads, flags) else None


def _accumulating(ufunc: np.ufunc, threads: int, flags: int, array: Array, /, axis: Any = None, **rest: Any) -> Any:
    return accumulate(threads, flags, ufunc, array, axis, **rest)


cumsum, cumprod = (functools.partial(_accumulating, ufunc) for ufunc in (np.add, np.multiply))
