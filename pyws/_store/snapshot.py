"""Reading one commit, which stays as it is for as long as any of its arrays lives."""

import os
import reprlib
import stat
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyws import _locks
from pyws._os import Mapping
from pyws._store.catalogue import Catalogue, Entry
from pyws._store.checksum import BLOCK, Checksum
from pyws._store.file import raise_with_path
from pyws._store.format import HEADER_SIZE, ForeignFileError, Header, corrupt, parse_header


def lock_commits(fd: int, first: int, last: int) -> None:
    """Commit n is byte n + 1. The lock is never undone: it goes with the last mapping made through `fd`."""
    _locks.lock_shared(fd, first + 1, last + 2)


def is_any_commit_locked(fd: int, first: int, stop: int | None = None) -> bool:
    return _locks.is_locked(fd, first + 1, None if stop is None else stop + 1)


def check_regular(fd: int, path: str) -> None:
    mode = os.fstat(fd).st_mode
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(f"{path!r} is a directory, not a pyws file")
    if not stat.S_ISREG(mode):
        raise ForeignFileError(f"{path!r} is not a regular file")


def check_catalogue(fd: int, path: str, header: Header, data: bytes) -> Catalogue:
    catalogue = Catalogue(path, header.slot, data)
    size = os.lseek(fd, 0, os.SEEK_END)
    if not 0 <= catalogue.end <= size:
        raise corrupt(path, f"it is truncated to {size} bytes, and its arrays reach to {catalogue.end}")
    return catalogue


class Snapshot:
    def __init__(self, catalogue: Catalogue, fd: int, size: int, *, private: bool = False) -> None:
        self.catalogue = catalogue
        try:
            self.mapping = Mapping(fd, 0, max(size, 1), writable=private, private=private)
        except OSError as error:
            raise_with_path(error, catalogue.path)

    @classmethod
    def newest(cls, path: str, *, private: bool = False) -> "Snapshot":
        """With `private`, the arrays are writable and the file does not see it."""
        while True:
            fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                check_regular(fd, path)
                header = parse_header(path, start := os.pread(fd, HEADER_SIZE, 0))
                lock_commits(fd, header.slot.commit, header.slot.commit)
                data = os.pread(fd, header.slot.length, header.slot.offset)
                # Still the newest once locked, so no writer can have reused its extents.
                if os.pread(fd, HEADER_SIZE, 0) == start:
                    catalogue = check_catalogue(fd, path, header, data)
                    return cls(catalogue, fd, catalogue.end, private=private)
            finally:
                os.close(fd)

    def array(self, name: str) -> NDArray[Any]:
        entry, dtype = self.catalogue.entry(name)
        try:
            return view(self.mapping, entry, dtype)
        except ValueError as error:
            raise corrupt(self.catalogue.path, f"this NumPy cannot make {reprlib.repr(name)} ({error})") from None

    def checksum(self, name: str, advance: Callable[[int], object] = int) -> Checksum:
        entry, _ = self.catalogue.entry(name)
        data = memoryview(self.mapping)[entry.offset : entry.offset + entry.nbytes]
        checksum = Checksum()
        for start in range(0, len(data), 64 * BLOCK):  # in steps, so that Ctrl-C works
            checksum.update(step := data[start : start + 64 * BLOCK])
            advance(len(step))
        return checksum

    def is_intact(self, name: str, advance: Callable[[int], object]) -> bool:
        checksum, (entry, _) = self.checksum(name, advance), self.catalogue.entry(name)
        return (checksum.seed, checksum.value) == (entry.seed, entry.checksum)


def view(mapping: Mapping, entry: Entry, dtype: np.dtype[Any]) -> NDArray[Any]:
    offset = entry.offset - mapping.offset if entry.nbytes else 0
    return np.ndarray(entry.shape, dtype, mapping, offset, order=entry.order)  # type: ignore[arg-type]
