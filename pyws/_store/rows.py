"""Which rows may be appended to an array: those that keep their values in its dtype."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyws._values import storable_array

_NUMBERS = "biufc"  # each kind holds the values of those before it


def rows_as(name: str, rows: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not (dtype.names and isinstance(rows, list | tuple)):
        array = storable_array(name, rows)
        rows = rows if isinstance(rows, list | tuple) else array
    with np.errstate(all="ignore"):
        if not _fit(name, rows, dtype):
            given = f"{rows.dtype} rows" if isinstance(rows, np.ndarray) else "rows"
            raise TypeError(f"cannot append these {given} to {name!r}, which holds {dtype}; convert them first")
    return np.asarray(rows, dtype)


def _fit(name: str, rows: Any, dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        try:
            return all(_fit(name, _field(rows, dtype.names, field), dtype[field].base) for field in dtype.names)
        except LookupError:
            return False
    array = storable_array(name, rows)
    is_typed = isinstance(rows, np.ndarray)
    if array.dtype == dtype or not (is_typed or array.size):
        return True
    kinds = array.dtype.kind + dtype.kind
    are_numbers = set(kinds) <= set(_NUMBERS)
    if are_numbers and not is_typed:  # Python's numbers have no width, so they need only be in range
        if dtype.kind in "iu":
            return array.dtype.kind in "biu" and np.array_equal(array.astype(dtype), array)
        is_wider = _NUMBERS.index(kinds[0]) <= _NUMBERS.index(kinds[1])
        return is_wider and np.array_equal(np.isfinite(array.astype(dtype)), np.isfinite(array))
    if not (are_numbers or kinds[0] == kinds[1]) or not np.can_cast(array.dtype, dtype):
        return False
    # NumPy calls these casts safe, though a float rounds a large integer and a finer time unit has a shorter range.
    if kinds[0] in "mM" or (kinds[0] in "iu" and kinds[1] in "fc"):
        try:
            return np.array_equal(array.astype(dtype).real.astype(array.dtype), array, equal_nan=True)
        except OverflowError:
            return False
    return True


def _field(rows: Any, names: tuple[str, ...], field: str) -> Any:
    """NumPy matches fields by position, and copies a bare number into all of them. Both are a LookupError here."""
    if isinstance(rows, list):
        return [_field(row, names, field) for row in rows]
    if isinstance(rows, np.ndarray | np.void) and rows.dtype.names == names:
        return rows[field]
    if isinstance(rows, tuple) and len(rows) == len(names):
        return rows[names.index(field)]
    raise LookupError
