"""What may be stored: array names, arrays and JSON attributes, and a mapping that checks them on the way in."""

import os
import reprlib
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

LONGEST_NAME = 4096
DEEPEST_NESTING = 64

Value = TypeVar("Value")


def absolute_path(path: str | os.PathLike[str]) -> str:
    """Not normalised, which would change what `link/../file` means."""
    name = os.fsdecode(path)
    if name.endswith(os.sep):
        raise IsADirectoryError(f"{name!r} names a directory, not a pyws file")
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    if len(name) > LONGEST_NAME:
        raise ValueError(f"the name {reprlib.repr(name)} is over the limit of {LONGEST_NAME} characters")
    return name


def storable_array(name: str, value: object) -> NDArray[Any]:
    if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap, np.recarray, np.matrix):
        raise TypeError(
            f"cannot store {name!r}: a {type(value).__name__} may hold more than its data; store plain arrays"
        )
    if hasattr(type(value), "columns"):
        raise TypeError(f"cannot store {name!r}: a {type(value).__name__} would lose its columns; store each of them")
    array = value if isinstance(value, np.ndarray) else np.asarray(value)
    if array.dtype == object and not array.ndim and array is not value:
        raise TypeError(f"cannot store {name!r}: a {type(value).__name__} object is not an array of numbers or text")
    check_dtype(name, array.dtype)
    return array


def check_dtype(name: str, dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or dtype.kind not in "biufcmMSUV":
        kind = "object" if dtype.kind in "OV" else type(dtype).__name__
        raise TypeError(f"cannot store {name!r}: its dtype {dtype} holds {kind} pointers; use a fixed-width dtype")


def json_value(name: str, value: object, depth: int = 0) -> Any:
    """A copy made of plain JSON types, which will read back equal to it."""
    if isinstance(value, np.bool_ | np.integer | np.float16 | np.float32) and not isinstance(value, np.timedelta64):
        return value.item()
    if isinstance(value, int) and value.bit_length() > 14_000:  # near Python's limit for turning one into text
        raise ValueError(f"the attribute {name!r} holds an integer of more than 14,000 bits")
    if value is None or isinstance(value, str | int | float):
        return value
    if depth >= DEEPEST_NESTING:
        raise ValueError(f"the attribute {name!r} is nested beyond the limit of {DEEPEST_NESTING} levels")
    if isinstance(value, list | tuple):
        return [json_value(name, item, depth + 1) for item in value]
    if not isinstance(value, dict):
        hint = "; store it as an array, or use tolist()" if isinstance(value, np.ndarray) else ""
        raise TypeError(f"the attribute {name!r} holds a {type(value).__name__}, which is not a JSON value{hint}")
    if not all(isinstance(key, str) for key in value):
        raise TypeError(f"the attribute {name!r} holds a dict with a key that is not a str, which JSON would change")
    return {key: json_value(name, item, depth + 1) for key, item in value.items()}


def json_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
    """A checked copy. A list or dict may have changed since it was assigned."""
    return {name: json_value(name, value) for name, value in attrs.items()}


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

    def clear(self) -> None:
        self._writable().clear()

    def __iter__(self) -> Iterator[str]:
        return iter(self._readable())

    def __len__(self) -> int:
        return len(self._readable())

    def __repr__(self) -> str:
        return repr(self._readable())
