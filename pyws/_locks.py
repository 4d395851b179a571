"""Locks on bytes of a file. They belong to an open file description, so a mapping holds them as a descriptor does."""

import fcntl
import os
import struct

from pyws._errors import StoreLockedError

_FLOCK = struct.Struct("hhqqi4x")
WRITER_BYTE = 0


def _request(fd: int, command: int, kind: int, start: int, length: int) -> tuple[int, int, int]:
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    kind, _, start, length, _ = _FLOCK.unpack(answer)
    return kind, start, length


def open_exclusively(path: str, flags: int) -> int:
    """Open `path` as its only writer."""
    while True:
        fd = os.open(path, os.O_RDWR | os.O_NONBLOCK | flags, 0o666)
        try:
            _request(fd, fcntl.F_OFD_SETLK, fcntl.F_WRLCK, WRITER_BYTE, 1)
            # The last writer may have renamed another file over this one, or removed it, just before letting go.
            if os.path.exists(path) and os.path.samestat(os.fstat(fd), os.stat(path)):
                return fd
        except BaseException as error:
            os.close(fd)
            if isinstance(error, BlockingIOError):
                raise StoreLockedError(f"{path!r} is in use by another writer; close that one first") from None
            raise
        os.close(fd)


def release_exclusive(fd: int) -> None:
    _request(fd, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, WRITER_BYTE, 1)


def lock_shared(fd: int, start: int, stop: int) -> None:
    _request(fd, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, start, stop - start)


def is_locked(fd: int, start: int, stop: int | None = None) -> bool:
    """Whether another description locks one of these bytes. Without `stop`, any from `start` on."""
    length = 0 if stop is None else stop - start
    return _request(fd, fcntl.F_OFD_GETLK, fcntl.F_WRLCK, start, length)[0] != fcntl.F_UNLCK
