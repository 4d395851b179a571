"""The layout of the file, and its header slots."""

import struct
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from pyws._errors import ForeignFileError, NewerFormatError, StoreCorruptError

MAGIC = b"\x89PYWS\r\n\x1a"
FORMAT = 3
SLOT_OFFSETS = (0, 4096)
DATA_START = 8192
SECTOR = 4096  # what a disk loses at a time
ALIGNMENT = 64
BLOCK = 128 << 10  # what has a digest of its own, and is rewritten as a whole
LARGEST_CATALOGUE = 64 << 20
LARGEST_NUMBER = 1 << 60

_SLOT = struct.Struct("<8sQQQQQ")  # magic, format, commit, the catalogue's offset, length and checksum
SLOT_SIZE = _SLOT.size + 8  # and the checksum of those
HEADER_SIZE = SLOT_OFFSETS[1] + SLOT_SIZE
_SPARE_IN_HEADER = SLOT_OFFSETS[1] + ALIGNMENT


def corrupt(path: str, what: str) -> StoreCorruptError:
    return StoreCorruptError(f"{path!r} is damaged: {what}. Save it anew, or rename a backup to this path.")


class Slot(NamedTuple):
    format: int = FORMAT
    commit: int = 0
    offset: int = DATA_START
    length: int = 0
    checksum: int = 0

    def pack(self) -> bytes:
        fields = _SLOT.pack(MAGIC, *self)
        return fields + xxh3_64_intdigest(fields).to_bytes(8, "little")

    @property
    def has_spare(self) -> bool:
        return self.format >= 3

    @property
    def spare_offset(self) -> int:
        """Where the catalogue's second copy lies: in the header if it fits, and never in a sector with the first."""
        return _SPARE_IN_HEADER if fits_in_header(self.length) else self.offset + padded(self.length) + SECTOR

    @property
    def room(self) -> int:
        """The bytes from `offset` on that belong to the catalogue."""
        return room_for_catalogue(self.length) if self.has_spare else self.length


def fits_in_header(length: int) -> bool:
    return _SPARE_IN_HEADER + length <= DATA_START


def room_for_catalogue(length: int) -> int:
    return length if fits_in_header(length) else padded(length) + SECTOR + length


class Header(NamedTuple):
    newest: Slot
    slots: list[Slot | None]  # None where the checksum fails

    @property
    def is_damaged(self) -> bool:
        return None in self.slots and self.newest.commit > 0


FIRST_SAVE = Slot(checksum=1)  # unlike a new store, which is whole while it is empty
_NEW_FILES = [slot.pack() for slot in (Slot(1), Slot(2), Slot(2, checksum=1), Slot(), FIRST_SAVE)]


def is_new(start: bytes) -> bool:
    """Whether a file that begins so has no header yet: it is empty, or its first write was torn."""
    if len(start) != SLOT_SIZE:
        return any(whole.startswith(start) for whole in _NEW_FILES)
    return start not in _NEW_FILES and any(
        all(byte in (0, intended) for byte, intended in zip(start, whole, strict=True)) for whole in _NEW_FILES
    )


def holds_no_commit(path: str, start: bytes) -> bool:
    """Whether the file's first writer never finished. In format 1, a lone slot is a store that was closed empty."""
    return is_new(start) or (start != _NEW_FILES[0] and parse_header(path, start).newest.commit == 0)


def _parse_slot(path: str, data: bytes) -> Slot | None:
    fields, checksum = data[: _SLOT.size], data[_SLOT.size :]
    if not fields.startswith(MAGIC) or checksum != xxh3_64_intdigest(fields).to_bytes(8, "little"):
        return None
    slot = Slot(*_SLOT.unpack(fields)[1:])
    if not 1 <= slot.format <= FORMAT:
        raise NewerFormatError(f"{path!r} has format version {slot.format}, and this pyws reads {FORMAT}; upgrade it")
    return slot


def parse_header(path: str, start: bytes) -> Header:
    first, second = start[:SLOT_SIZE], start[SLOT_OFFSETS[1] :]
    newest = _parse_slot(path, first)
    slots = [newest, newest if second == first else _parse_slot(path, second)]
    if slots[1] and (not newest or slots[1].commit > newest.commit):
        newest = slots[1]
    if newest is None:
        if not start:
            raise StoreCorruptError(f"{path!r} is empty, not a pyws file")
        if is_new(start) or first.startswith(MAGIC) or second.startswith(MAGIC):
            raise corrupt(path, "neither header slot is intact")
        raise ForeignFileError(f"{path!r} is not a pyws file, and was left as it is")
    if newest.length > LARGEST_CATALOGUE:
        raise corrupt(path, f"its catalogue claims {newest.length} bytes, over the limit of {LARGEST_CATALOGUE}")
    if newest.offset < DATA_START or max(newest.commit, newest.offset) > LARGEST_NUMBER:
        raise corrupt(path, "its header is out of range")
    return Header(newest, slots)


def padded(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment
