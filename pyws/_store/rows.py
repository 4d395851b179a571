"""Which rows may be appended or written to an array: those that keep their values in its dtype."""

import datetime
import numbers
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyws._store.values import storable_array

_LISTS = (list, tuple, range, deque)
# These have no width of their own, so a float need only be in range.
_PLAIN_VALUES = (numbers.Number, np.bool_, str, bytes, datetime.date, datetime.timedelta)


def rows_as(name: str, rows: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not _fit(name, [rows], dtype):
        given = f"{rows.dtype} rows" if isinstance(rows, np.ndarray) else "rows"
        raise TypeError(f"cannot put these {given} in {name!r}, which holds {dtype}; convert them first")
    return np.asarray(rows, dtype)


def _record_fields(dtype: np.dtype[Any]) -> tuple[str, ...] | None:
    return dtype.names if dtype.kind == "V" else None  # a union's values are its base's


def _fit(name: str, items: Sequence[Any], dtype: np.dtype[Any]) -> bool:
    """Each item is a value, a record, an array, or a list of those."""
    fields = _record_fields(dtype)
    for kind in set(map(type, items)):
        alike: list[Any] = [item for item in items if type(item) is kind]
        if fields and issubclass(kind, tuple):
            fits = set(map(len, alike)) == {len(fields)} and all(
                _fit(name, column, dtype[index].base) for index, column in enumerate(zip(*alike, strict=True))
            )
        elif issubclass(kind, _LISTS):
            fits = _fit(name, [inner for item in alike for inner in item], dtype)
        elif issubclass(kind, _PLAIN_VALUES) and not issubclass(kind, np.timedelta64):  # which counts as a number
            fits = not fields and _values_fit(alike, dtype)
        else:
            fits = all(_array_fits(storable_array(name, item), dtype) for item in alike)
        if not fits:
            return False
    return True


def _values_fit(values: list[Any], dtype: np.dtype[Any]) -> bool:
    """They are all of one type."""
    first = values[0]
    if isinstance(first, numbers.Complex) and not isinstance(first, numbers.Real) and dtype.kind != "c":
        return False
    try:
        if dtype.kind in "mM" and not isinstance(first, numbers.Integral):
            times = (dtype.type(value) for value in values if value != "NaT")  # which fits any unit, and has none
            return all(_array_fits(np.asarray(time), dtype) for time in times)
        with np.errstate(all="raise", under="ignore"):
            converted = np.array(values, dtype)
    except (ValueError, TypeError, ArithmeticError):
        return False
    if dtype.kind in "fc" and isinstance(first, numbers.Integral):
        return all(int(kept) == value for kept, value in zip(converted.real, values, strict=True))
    if dtype.kind in "fcmM" or "float" in dtype.name:
        return not isinstance(first, str | bytes)
    if dtype.kind == "S" and isinstance(first, str):
        converted = converted.astype(str)
    return bool(converted.tolist() == values)


def _array_fits(array: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if array.dtype == dtype:
        return True
    if fields := _record_fields(dtype):  # NumPy would match fields by position
        return array.dtype.names == fields and all(
            array.dtype[field].shape == dtype[field].shape and _array_fits(array[field], dtype[field].base)
            for field in fields
        )
    source, target = array.dtype.kind, dtype.kind
    if source != target and not {source, target} <= set("biufc"):
        return False
    if source not in "mM" and not np.can_cast(array.dtype, dtype):
        return False
    # NumPy calls these casts safe, though a float rounds a large integer and a finer time unit has a shorter range.
    if source in "mM" or (source in "iu" and target in "fc"):
        try:
            with np.errstate(all="ignore"):
                return np.array_equal(array.astype(dtype).real.astype(array.dtype), array, equal_nan=True)
        except (OverflowError, ValueError):
            return False
    return True


def row_index(name: str, shape: tuple[int, ...], index: Any) -> slice | int:
    if not shape:
        raise IndexError(f"{name!r} is a scalar, and has no rows")
    if isinstance(index, range) and (not index or min(index[0], index[-1]) >= 0):
        index = slice(index.start, None if index.stop < 0 else index.stop, index.step) if index else slice(0)
    if isinstance(index, slice):
        return index
    if not isinstance(index, numbers.Integral) or isinstance(index, bool):
        raise TypeError(f"the rows of {name!r} must be a slice or an integer, not {type(index).__name__}")
    if not -shape[0] <= int(index) < shape[0]:
        raise IndexError(f"{name!r} has {shape[0]} rows, and no row {index}")
    return int(index) % shape[0]


def rows_of(name: str, shape: tuple[int, ...], index: Any, values: NDArray[Any]) -> tuple[range, NDArray[Any]]:
    """The rows that an index picks, ascending, and the values for each of them."""
    index = row_index(name, shape, index)
    rows = range(shape[0])[index] if isinstance(index, slice) else range(index, index + 1)
    try:
        values = np.broadcast_to(values, (len(rows), *shape[1:]))
    except ValueError:
        raise ValueError(
            f"cannot write shape {values.shape} to rows of shape {(len(rows), *shape[1:])} in {name!r}"
        ) from None
    return (rows, values) if rows.step > 0 else (rows[::-1], values[::-1])
