"""The layout of the file, and its header slots."""

import struct
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from pyws._errors import StoreCorruptError

MAGIC = b"\x89PYWS\r\n\x1a"
VERSION = 1
SLOT_OFFSETS = (0, 4096)
DATA_START = 8192
ALIGNMENT = 64
LARGEST_CATALOGUE = 64 << 20
LARGEST_NUMBER = 1 << 62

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


def padded(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
