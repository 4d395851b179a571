"""The bytes of the header slots and of the catalogue."""

import json
import math
import reprlib
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from pyws._errors import StoreCorruptError
from pyws._store.dtypes import decode_dtype
from pyws._values import LONGEST_NAME, json_value

MAGIC = b"\x89PYWS\r\n\x1a"
VERSION = 1
SLOT_OFFSETS = (0, 4096)
DATA_START = 8192
ALIGNMENT = 64
LARGEST_CATALOGUE = 64 << 20
LARGEST_NUMBER = 1 << 62
MOST_DIMENSIONS = 64

_SLOT = struct.Struct("<8sQQQQQ")  # magic, version, commit, the catalogue's offset, length and checksum
SLOT_SIZE = _SLOT.size + 8  # and the checksum of those
HEADER_SIZE = SLOT_OFFSETS[1] + SLOT_SIZE


class ForeignFileError(StoreCorruptError):
    """The file never was a pyws file."""


class NewerFormatError(StoreCorruptError):
    """The file is sound, for a later version."""


def corrupt(path: str, what: str) -> StoreCorruptError:
    return StoreCorruptError(f"{path!r} is damaged: {what}. Restore it from a copy, or save it anew.")


class Slot(NamedTuple):
    commit: int = 0
    offset: int = DATA_START
    length: int = 0
    checksum: int = 0

    def pack(self) -> bytes:
        fields = _SLOT.pack(MAGIC, VERSION, *self)
        return fields + xxh3_64_intdigest(fields).to_bytes(8, "little")


class Header(NamedTuple):
    slot: Slot
    index: int  # type: ignore[assignment]
    other: Slot | None  # None if it does not check


NEW_FILE = Slot().pack()


def is_new(start: bytes) -> bool:
    """Whether a file that begins so holds nothing: it is empty, or its first write was torn."""
    if start == NEW_FILE or len(start) > SLOT_SIZE or (len(start) < SLOT_SIZE and not NEW_FILE.startswith(start)):
        return False
    return all(byte in (0, intended) for byte, intended in zip(start, NEW_FILE, strict=False))


def parse_header(path: str, start: bytes) -> Header:
    slots: list[Slot | None] = [None, None]
    for index, offset in enumerate(SLOT_OFFSETS):
        fields, checksum = start[offset : offset + _SLOT.size], start[offset + _SLOT.size : offset + SLOT_SIZE]
        if fields.startswith(MAGIC) and checksum == xxh3_64_intdigest(fields).to_bytes(8, "little"):
            _, version, *values = _SLOT.unpack(fields)
            if version != VERSION:
                raise NewerFormatError(
                    f"{path!r} has format version {version}, and this pyws reads {VERSION}; upgrade it"
                )
            slots[index] = Slot(*values)
    index = int(slots[0] is None or (slots[1] is not None and slots[1].commit > slots[0].commit))
    slot = slots[index]
    if slot is None:
        if not start:
            raise StoreCorruptError(f"{path!r} is empty, not a pyws file")
        if is_new(start) or any(start.startswith(MAGIC, offset) for offset in SLOT_OFFSETS):
            raise corrupt(path, "neither header slot is intact")
        raise ForeignFileError(f"{path!r} is not a pyws file, and was left as it is")
    if slot.length > LARGEST_CATALOGUE:
        raise corrupt(path, f"its catalogue claims {slot.length} bytes, over the limit of {LARGEST_CATALOGUE}")
    if slot.offset < DATA_START or max(slot.commit, slot.offset) > LARGEST_NUMBER:
        raise corrupt(path, "its header is out of range")
    return Header(slot, index, slots[1 - index])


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
    """An extent that the commits from `born` up to, but without, `died` use."""

    offset: int
    length: int
    born: int
    died: int


def padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _are_numbers(values: Any) -> bool:
    return all(type(value) is int and 0 <= value <= LARGEST_NUMBER for value in values)


@dataclass
class Catalogue:
    """A row is checked when it is used, so that opening one array of many stays quick."""

    path: str
    arrays: dict[str, Any] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    workspace: dict[str, Any] = field(default_factory=dict)
    retired: list[Any] = field(default_factory=list)
    end: int = 0  # of the last array's bytes

    def encode(self) -> bytes:
        members = {name: value for name, value in vars(self).items() if name != "path"}
        # Checked again, as a list or dict may have changed since it was assigned.
        members["attrs"] = {name: json_value(name, value) for name, value in self.attrs.items()}
        data = json.dumps(members, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")
        if len(data) > LARGEST_CATALOGUE:
            raise ValueError(
                f"the catalogue of {self.path!r} would be {len(data)} bytes, over the limit of {LARGEST_CATALOGUE}; "
                "keep bulk data in arrays rather than attrs, or use several files"
            )
        return data

    @classmethod
    def decode(cls, path: str, slot: Slot, data: bytes) -> "Catalogue":
        if slot.commit == 0:
            return cls(path)
        if len(data) < slot.length:
            raise corrupt(path, f"it is truncated, and the catalogue of its newest commit ({slot.commit}) is cut off")
        if xxh3_64_intdigest(data) != slot.checksum:
            raise corrupt(path, f"the catalogue of its newest commit ({slot.commit}) fails its checksum")
        try:
            catalogue = cls(path, **json.loads(data))
            if list(map(type, vars(catalogue).values())) != [str, dict, dict, dict, list, int]:
                raise TypeError("a member has the wrong type")
            for name, value in (*catalogue.attrs.items(), *catalogue.workspace.items()):
                json_value(name, value)
        except (ValueError, TypeError, RecursionError) as error:
            raise corrupt(path, f"its catalogue is malformed ({error})") from None
        return catalogue

    def entry(self, name: str) -> tuple[Entry, np.dtype[Any]]:
        row = self.arrays[name]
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
            type(row) is list and len(row) == 4 and _are_numbers(row) and row[2] < row[3] for row in self.retired
        ):
            raise corrupt(self.path, "its list of retired extents is malformed")
        return [Retired(*row) for row in self.retired]
