"""From entries to arrays: mapped where a pin keeps their bytes as they are, and otherwise read and checked."""

import enum
import errno
import os
import reprlib
from collections.abc import Callable
from collections.abc import Mapping as Entries
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pyws._scopes.scope import ScopeOut
from pyws._scopes.views import byte_bounds, owner_of
from pyws._store import known
from pyws._store.blocks import STEP, Advance, Blocks, Source
from pyws._store.entry import Codec, Entry, State, checked_dtype, malformed_entry
from pyws._store.file import raise_with_path, read_exactly, read_into
from pyws._store.format import BLOCK, corrupt
from pyws._system.mapping import Descriptor, Mapping

LARGEST_CHECKED_AT_FIRST_USE = 256 << 20
MOST_TABLES_KEPT = 16

Allocate = Callable[[int, bool], NDArray[np.uint8]]  # a size, and whether the bytes must be zeros


class Access(enum.Enum):
    SHARED = enum.auto()  # mapped, read-only
    PRIVATE = enum.auto()  # mapped, and writes stay in the process
    COPIED = enum.auto()


def in_ram(nbytes: int, is_zeroed: bool) -> NDArray[np.uint8]:
    with ScopeOut():
        return np.zeros(nbytes, np.uint8) if is_zeroed else np.empty(nbytes, np.uint8)


class _OpenFile:
    def __init__(self, path: str, file: Descriptor) -> None:
        self.path, self._file = path, file

    def read(self, offset: int, length: int) -> bytes:
        try:
            return read_exactly(self._file.fd, offset, length)
        except OSError as error:
            raise_with_path(error, self.path)

    def read_into(self, offset: int, target: memoryview) -> bool:
        try:
            return read_into(self._file.fd, offset, target)
        except OSError as error:
            raise_with_path(error, self.path)


class _MappedFile:
    """The file's own bytes, which every array mapped from it keeps at hand, to be checked when it is stored again."""

    def __init__(self, path: str, mapping: Mapping, stamp: known.Stamp) -> None:
        self.path, self._mapping, self._stamp = path, mapping, stamp
        self._checked: set[known.Identity] = set()

    def read(self, offset: int, length: int) -> memoryview:
        return memoryview(self._mapping.part(offset, length))

    def read_into(self, offset: int, target: memoryview) -> bool:
        target[:] = part = self._mapping.part(offset, len(target))
        if len(target) >= BLOCK:
            part.release_pages()
        return True

    def check(self, name: str, entry: Entry, start: int, stop: int, *, releases_pages: bool = False) -> None:
        if known.identity(entry) in self._checked or entry.state is State.FILLING:
            return
        (blocks := Blocks(self, name, entry)).check(start, stop)
        if stop - start == entry.nbytes:
            self._checked.add(known.identity(entry))
            known.recall(self._stamp).intact.add(known.identity(entry))
        for _, run in blocks.pieces(start, stop) if releases_pages and stop - start > STEP else ():
            self._mapping.part(run.offset, run.length).release_pages()


def check_origin(array: NDArray[Any]) -> None:
    """Refuse an array that is mapped from damaged bytes, which a new checksum would hide."""
    owner = owner_of(array)
    if isinstance(owner, Mapping) and owner.origin and array.nbytes:
        file, name, entry = owner.origin
        start, stop = (address - owner.address for address in byte_bounds(array))
        file.check(name, entry, max(start, 0), stop, releases_pages=True)


def base_of(path: str, name: str, entry: Entry, parts: Entries[str, Entry]) -> Entry:
    """The entry that has its bytes."""
    if not entry.view:
        return entry
    base = parts.get(entry.view.base)
    if base is None or base.view:
        raise malformed_entry(path, name, "its base is missing")
    return base


def array_over(path: str, name: str, entry: Entry, data: Any) -> NDArray[Any]:
    """`data` has the bytes of the entry's base. NumPy checks that the array lies within them."""
    dtype = checked_dtype(path, name, entry)
    try:
        if not entry.view:
            return np.ndarray(entry.shape, dtype, data, 0, None, cast(Any, entry.order))
        start, stop = (layout := entry.layout(dtype.itemsize)).bounds()
        if start < 0 or stop > memoryview(data).nbytes:
            raise ValueError("it reaches outside its base")
        return layout.over(data, dtype)
    except (ValueError, TypeError) as error:
        raise corrupt(path, f"this NumPy cannot make {reprlib.repr(name)} ({error})") from None


class Reader:
    def __init__(
        self, path: str, file: Descriptor, status: os.stat_result, size: int, access: Access, *, is_pieced: bool
    ) -> None:
        """Unless the access is COPIED, `file` must pin the entries that will be asked for."""
        self.path, self.size, self.access, self._stamp = path, size, access, known.stamp_of(status)
        self._file = file if is_pieced else None  # otherwise the mappings are enough
        self._data: Mapping | None = None
        self._recent: dict[tuple[str, known.Identity], Blocks] = {}
        self._source: Source = _OpenFile(path, file)
        if access is not Access.COPIED:
            try:
                self._data = Mapping.of_file(file, 0, max(size, 1))
                self._source = _MappedFile(path, self._data, self._stamp)
                if access is Access.PRIVATE:
                    self._data = Mapping.of_file(file, 0, max(size, 1), private=True)
            except OSError as error:
                raise_with_path(error, path)

    def read(self, offset: int, length: int) -> bytes | memoryview:
        return self._source.read(offset, length)

    def blocks(self, name: str, entry: Entry) -> Blocks:
        """The last few keep their tables, so that reading a slice again costs only the slice."""
        if len(self._recent) > MOST_TABLES_KEPT:
            self._recent = {}
        key = name, known.identity(entry)
        return self._recent.get(key) or self._recent.setdefault(key, Blocks(self._source, name, entry))

    def is_intact(self, name: str, entry: Entry, advance: Advance = int) -> bool:
        return Blocks(self._source, name, entry).is_intact(advance)

    def array(self, name: str, entry: Entry, parts: Entries[str, Entry], *, verify: bool) -> NDArray[Any]:
        """Read-only."""
        data = self.mapped(name, base := base_of(self.path, name, entry, parts))
        array = array_over(self.path, name, entry, data or self.copied(name, base).data.toreadonly())
        if data and verify and 0 < entry.nbytes <= LARGEST_CHECKED_AT_FIRST_USE:
            self.check(name, base, *(entry.layout(array.itemsize).bounds() if entry.view else (0, entry.nbytes)))
        return array

    def check(self, name: str, entry: Entry, start: int, stop: int) -> None:
        """For an entry that is mapped."""
        assert isinstance(self._source, _MappedFile)
        self._source.check(name, entry, start, stop, releases_pages=self.access is Access.PRIVATE)

    def mapped(self, name: str, entry: Entry) -> Mapping | None:
        """Unchecked. None if it can only be copied."""
        if self._data is None:
            return None
        origin, runs = (self._source, name, entry), entry.runs
        if not runs or (len(runs) == 1 and runs[0].codec is Codec.RAW):
            return self._data.part(runs[0].offset if runs else 0, entry.nbytes, origin)
        if self._file is None or entry.is_compressed or not entry.is_pieced:
            return None
        try:
            pieces = [(run.offset if run.codec is Codec.RAW else None, run.nbytes) for run in runs]
            return Mapping.of_pieces(self._file, pieces, origin, private=self.access is Access.PRIVATE)
        except OSError as error:
            if error.errno not in (errno.ENOMEM, errno.EINVAL):  # too many mappings, or written with smaller pages
                raise
            return None

    def copied(self, name: str, entry: Entry, allocate: Allocate = in_ram) -> NDArray[np.uint8]:
        """Checked."""
        blocks = Blocks(self._source, name, entry)
        blocks.check_size()
        data = allocate(entry.nbytes, any(run.codec is not Codec.RAW for run in entry.runs))
        blocks.read_into(0, data.data)
        known.recall(self._stamp).intact.add(known.identity(entry))
        return data
