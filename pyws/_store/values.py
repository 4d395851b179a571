"""What may be stored: array names, arrays and JSON attributes, and a mapping that checks them on the way in."""

import numbers
import os
import reprlib
from collections.abc import Callable, Iterator, MutableMapping, Sequence, Sized
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyws._store.attrs import json_value

LONGEST_NAME = 4096

Value = TypeVar("Value")


def absolute_path(path: str | os.PathLike[str]) -> str:
    """Not normalised, which would change what `link/../file` means."""
    name = os.fsdecode(path)
    if name.endswith(os.sep):
        raise IsADirectoryError(f"{name!r} names a directory, not a pyws file")
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) >= 0):
        raise ValueError(f"timeout must be a number of seconds or None, not {timeout!r}")


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    if len(name) > LONGEST_NAME:
        raise ValueError(f"the name {reprlib.repr(name)} is over the limit of {LONGEST_NAME} characters")
    return name


def storable_array(name: str, value: object) -> NDArray[Any]:
    if type(value) is not np.ndarray:
        value = _as_array(name, value)
    check_dtype(name, value.dtype)
    return value


def _as_array(name: str, value: object) -> NDArray[Any]:
    if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap, np.recarray, np.matrix):
        raise TypeError(
            f"cannot store {name!r}: a {type(value).__name__} may hold more than its data; store plain arrays"
        )
    if labels := _labels_of(value):
        raise TypeError(
            f"cannot store {name!r}: a {type(value).__name__} would lose its {labels}. "
            "Put it in a workspace's state, which keeps them, or store its bare values with np.asarray"
        )
    if isinstance(value, np.ndarray):  # a matrix acts the same before a save as after a load
        return value if isinstance(value, np.memmap) else np.asarray(value)
    array = np.asarray(value)
    if array.dtype == object and not array.ndim:
        raise TypeError(f"cannot store {name!r}: a {type(value).__name__} object is not an array of numbers or text")
    if not array.dtype.hasobject and not _keeps_values(value, array):
        raise TypeError(
            f"cannot store {name!r}: as an array of {array.dtype}, this {type(value).__name__} would not keep its "
            "values exactly; convert it to the dtype that you want first"
        )
    return array


def _labels_of(value: object) -> str | None:
    kind = type(value)
    if isinstance(value, list | tuple) and value and not hasattr(kind, "columns"):  # rows may have labels too
        return next(filter(None, map(_labels_of, {type(item): item for item in value}.values())), None)
    if hasattr(kind, "loc") and hasattr(kind, "index") and not hasattr(kind, "columns"):
        return "index"
    return next((labels for labels in ("columns", "coords", "dims", "units") if hasattr(kind, labels)), None)


def _keeps_values(value: Any, array: NDArray[Any]) -> bool:
    """NumPy picks one dtype for all values. That can round integers, spell numbers as text, and drop masks."""
    if isinstance(value, np.ma.MaskedArray):
        return not np.ma.is_masked(value)
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype == array.dtype:
        return True
    if isinstance(value, np.ndarray | np.generic):
        if array.dtype.kind in "SU" and value.dtype.kind != array.dtype.kind:
            return False
        with np.errstate(all="ignore"):
            back = (array if value.dtype.kind == "c" else array.real).astype(value.dtype)
        return np.array_equal(back, value, equal_nan=value.dtype.kind in "fcmM")
    if not array.ndim:
        value, kept = value.as_py() if hasattr(value, "as_py") else value, array.item()
        return not isinstance(value, int | str | bytes | float | complex) or kept == value or value != value
    if not isinstance(value, list | tuple):
        # Columns with dtypes of their own, as in pandas and Arrow, can list their exact values.
        has_own_dtype = not isinstance(getattr(value, "dtype", array.dtype), np.dtype)
        names = "to_pylist", "to_list", *["tolist"] * (has_own_dtype and array.ndim == 1)
        lister = next((getattr(value, name) for name in names if hasattr(value, name)), None)
        if isinstance(value, memoryview) or not (lister or isinstance(value, Sequence)):
            return True
        value = lister() if lister else list(value)
    kinds = set(map(type, value))
    if array.dtype.kind in "biuV" and not any(issubclass(kind, Sized) for kind in kinds):
        return True
    if kinds <= {float} or (kinds <= {int, bool, str, bytes, float} and array.tolist() == list(value)):
        return True
    return all(_keeps_values(item, array[index, ...]) for index, item in enumerate(value))


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or (dtype.kind not in "biufcmMSUV" and dtype.type.__module__ != "ml_dtypes"):
        kind = "object" if dtype.kind in "OV" else type(dtype).__name__
        raise TypeError(f"cannot store {name!r}: its dtype {dtype} holds {kind} pointers; use a fixed-width dtype")


def checked_attribute(name: str, value: object) -> object:
    """The value itself, so that later changes to a list or dict are saved."""
    copy = json_value(name, value)
    return value if isinstance(value, list | dict) else copy


class CheckedMapping(MutableMapping[str, Value]):
    def __init__(self, check: Callable[[str, Any], Value]) -> None:
        self._check = check
        self._items: dict[str, Value] = {}

    def _readable(self) -> dict[str, Value]:
        return self._items

    def _writable(self) -> dict[str, Value]:
        return self._items

    def __getitem__(self, name: str) -> Value:
        return self._readable()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._writable()[name] = self._check(check_name(name), value)

    def __delitem__(self, name: str) -> None:
        del self._writable()[name]

    def setdefault(self, name: str, default: Any = None) -> Value:
        """It returns what is stored, which may be a converted copy of `default`."""
        if name not in self._readable():
            self[name] = default
        return self[name]

    def clear(self) -> None:
        self._writable().clear()

    def copy(self) -> dict[str, Value]:
        return self._readable().copy()

    def adopt(self, items: dict[str, Value]) -> None:
        """Take items that come from a file, and so were checked when it was read."""
        self._writable().update(items)

    def __iter__(self) -> Iterator[str]:
        return iter(self._readable())

    def __len__(self) -> int:
        return len(self._readable())

    def __repr__(self) -> str:
        return repr(self._readable())
