"""What every format is read into and written from: arrays and attributes by path, and what had to be left out."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyws._formats.arrays import Array, Shape
from pyws._store.attrs import json_value

DIMENSIONS = "_ARRAY_DIMENSIONS"  # the attribute that names an array's axes, as xarray spells it


class Omission(NamedTuple):
    name: str
    reason: str


@dataclass
class Contents:
    """The attribute `units` of the array or group `a/b` has the path `a/b/units`."""

    arrays: dict[str, Array] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    left_out: list[Omission] = field(default_factory=list)

    def leave_out(self, path: str, reason: str) -> None:
        self.left_out.append(Omission(path, reason))

    def remove_array(self, path: str, reason: str) -> None:
        del self.arrays[path]
        self.leave_out(path, reason)

    def add_array(self, path: str, array: Array) -> None:
        if array.dtype.hasobject:
            self.leave_out(path, "it holds Python objects, references or rows of varying length")
        else:
            self.add_text(path, array)

    def add_text(self, path: str, array: Array) -> None:
        """Its dtype may be `object`, if each item is a str."""
        if self.arrays.setdefault(path, array) is not array:
            self.leave_out(path, "a second array has this name")

    def add_attr(self, path: str, value: object) -> None:
        try:
            if path in self.attrs:
                raise ValueError("a second attribute has this name")
            self.attrs[path] = json_value(path, value)
        except (TypeError, ValueError) as error:
            self.leave_out(path, str(error))


def joined(parent: str, name: str) -> str:
    return f"{parent}/{name}" if parent else name


def parents(path: str) -> Iterator[str]:
    """Nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


def attrs_by_owner(attrs: dict[str, Any], owners: Container[str]) -> dict[str, dict[str, Any]]:
    """Each attribute goes to the nearest of its parents that is among the owners, or else to the root, ""."""
    owned: dict[str, dict[str, Any]] = {}
    for path, value in attrs.items():
        owner = next((parent for parent in parents(path[:-1]) if parent in owners), "")
        owned.setdefault(owner, {})[path[len(owner) + 1 :] if owner else path] = value
    return owned


def dimensions_in(attrs: dict[str, Any], shape: Shape) -> list[str] | None:
    names = attrs.get(DIMENSIONS)
    is_valid = isinstance(names, list) and len(names) == len(shape) and all(isinstance(each, str) for each in names)
    return names if is_valid else None
