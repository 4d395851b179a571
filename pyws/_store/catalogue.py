"""The JSON that describes a commit."""

import functools
import json
import math
import reprlib
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from pyws._store.dtypes import decode_dtype
from pyws._store.format import DATA_START, LARGEST_CATALOGUE, Slot, corrupt
from pyws._values import LONGEST_NAME, json_attrs

MOST_DIMENSIONS = 64
SEARCHES_BEFORE_PARSING = 16
EMPTY = b'{"end":0,"attrs":{},"workspace":{},"retired":[],"arrays":{\n\n}}'


class Entry(NamedTuple):
    """An array, in the order of its row in the catalogue."""

    dtype: Any  # as JSON
    shape: list[int]
    order: str
    offset: int
    nbytes: int
    capacity: int  # the length of its extent, with slack for appends
    born: int  # the first commit that used the extent
    seed: int
    checksum: int


class Retired(NamedTuple):
    """An extent of the commits from `born` to before `died`. If the two are equal, it is that commit's catalogue."""

    offset: int
    length: int
    born: int
    died: int


def _are_numbers(values: Any) -> bool:
    return set(map(type, values)) == {int} and min(values) >= 0 and max(values) < 1 << 63


_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().decode


def _encode(value: object) -> bytes:
    return _to_json(value).encode("utf-8", "surrogatepass")


def _decode(data: bytes) -> Any:
    return _from_json(data.decode("utf-8", "surrogatepass"))


class Catalogue:
    """Each array has a line of its own, so a reader can pick one of many without parsing the rest."""

    def __init__(self, path: str, slot: Slot, data: bytes) -> None:
        self.path = path
        if slot.commit == 0:
            data = EMPTY
        elif len(data) < slot.length:
            raise corrupt(path, f"it is truncated, and the catalogue of its newest commit ({slot.commit}) is cut off")
        elif xxh3_64_intdigest(data) != slot.checksum:
            raise corrupt(path, f"the catalogue of its newest commit ({slot.commit}) fails its checksum")
        try:
            first_line_end = data.index(b"\n")
            members = _decode(data[:first_line_end] + b"}}")
            self.end: int = members["end"]  # of the last array's bytes
            self.attrs: dict[str, Any] = members["attrs"]
            self.workspace: dict[str, Any] = members["workspace"]
            self.retired: list[Any] = members["retired"]
            if (type(self.end), type(self.attrs), type(self.workspace), type(self.retired)) != (int, dict, dict, list):
                raise TypeError("a member has the wrong type")
            json_attrs(self.attrs)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise corrupt(path, f"its catalogue is malformed ({error})") from None
        self._unparsed, self._rows_start, self._searches_left = data, first_line_end, SEARCHES_BEFORE_PARSING
        self._lines: dict[str, tuple[Entry, bytes]] = {}  # from the last encoding

    @functools.cached_property
    def arrays(self) -> dict[str, Any]:
        """The rows by name. Each is checked only when it is used."""
        try:
            rows: dict[str, Any] = _decode(b"{" + self._unparsed[self._rows_start : -1])
        except (ValueError, RecursionError) as error:
            raise corrupt(self.path, f"its catalogue is malformed ({error})") from None
        self._searches_left = 0
        return rows

    def _row(self, name: str) -> Any:
        if self._searches_left > 0 and isinstance(name, str):
            self._searches_left -= 1
            found = self._unparsed.find(key := b"\n" + _encode(name) + b":")
            if found >= 0:
                start = found + len(key)
                try:
                    return _decode(self._unparsed[start : self._unparsed.index(b"\n", start)].removesuffix(b","))
                except (ValueError, RecursionError):
                    pass  # the full parse tells what is wrong
        return self.arrays[name]

    def encode(self) -> bytes:
        attrs = json_attrs(self.attrs)
        members = {"end": self.end, "attrs": attrs, "workspace": self.workspace, "retired": self.retired, "arrays": {}}
        known, self._lines = self._lines, {}
        for name, entry in self.arrays.items():
            line = known.get(name)
            self._lines[name] = line if line and line[0] is entry else (entry, _encode({name: entry})[1:-1])
        data = b"%b\n%b\n}}" % (_encode(members)[:-2], b",\n".join([line for _, line in self._lines.values()]))
        if len(data) > LARGEST_CATALOGUE:
            raise ValueError(
                f"the catalogue of {self.path!r} would be {len(data)} bytes, over the limit of {LARGEST_CATALOGUE}; "
                "keep bulk data in arrays rather than attrs, or use several files"
            )
        return data

    def entry(self, name: str) -> tuple[Entry, np.dtype[Any]]:
        row = self._row(name)
        try:
            entry = Entry(*row)
            dtype = decode_dtype(entry.dtype)
            if len(name) > LONGEST_NAME or len(entry.shape) > MOST_DIMENSIONS:
                raise ValueError(f"over the limits of {LONGEST_NAME} characters and {MOST_DIMENSIONS} dimensions")
            if not (
                type(entry.shape) is list
                and _are_numbers((*entry.shape, entry.offset, entry.nbytes, entry.capacity, entry.born))
                and type(entry.seed) is type(entry.checksum) is int
                and (entry.seed | entry.checksum) >> 64 == 0
                and entry.order in ("C", "F")
                and not dtype.shape
                and math.prod(entry.shape) * dtype.itemsize == entry.nbytes <= entry.capacity
                and (not entry.capacity or DATA_START <= entry.offset <= self.end - entry.nbytes)
            ):
                raise ValueError("its figures disagree")
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise corrupt(self.path, f"the entry for {reprlib.repr(name)} is malformed ({error})") from None
        return entry, dtype

    def retired_extents(self) -> list[Retired]:
        if not all(
            type(row) is list and len(row) == 4 and _are_numbers(row) and row[2] <= row[3] for row in self.retired
        ):
            raise corrupt(self.path, "its list of retired extents is malformed")
        return [Retired(*row) for row in self.retired]
