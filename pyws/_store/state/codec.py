"""What it takes to store a class without pickle, and checks for the fields that a file gives."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pyws._store.layout import Layout

Fields = dict[str, Any]
Kind = TypeVar("Kind")

# What putting an object together raises for fields that it cannot have had.
UNFIT = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, AssertionError)


class Sharing(enum.Enum):
    KEPT = enum.auto()
    UNTIES = enum.auto()  # the arrays within it share memory with nothing else once they are loaded
    IS_AN_ARRAY = enum.auto()  # the same, and it is one of those arrays itself


class Codec(NamedTuple):
    package: str  # that defines the class
    take_apart: Callable[[Any], Fields]  # raises TypeError if something of this object would be lost
    put_together: Callable[..., Any]  # takes the fields as keywords
    merely_held: tuple[str, ...] = ()  # fields whose items `put_together` neither reads nor hashes
    sharing: Sharing = Sharing.KEPT


def typed(value: object, kind: type[Kind]) -> Kind:
    if not isinstance(value, kind):
        raise TypeError(f"a field has a {type(value).__name__} in place of a {kind.__name__}")
    return value


def solid(value: object) -> NDArray[Any]:
    """An array with a byte behind each item. Libraries take other values for a size, and allocate that."""
    array: NDArray[Any] = typed(value, np.ndarray)
    if array.size:
        start, stop = Layout.of(array).bounds()
        if array.size > max(stop - start, 1):
            raise ValueError("an array has more items than bytes")
    return array


def refuse_other_attributes(value: object, known: set[str]) -> None:
    if others := vars(value).keys() - known:
        raise TypeError(f"it has an attribute of its own, {min(others)!r}")
