"""Locks on bytes of a file. They belong to an open file description, so a `Mapping` made from it holds them too."""

import errno
import fcntl
import os

from pyws._errors import StoreLockedError
from pyws._system import flock

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)
WRITER_BYTE = 0


def _request(fd: int, command: int, kind: int, start: int, length: int) -> int | None:
    """The kind of lock in the answer, or None if the file system has no locks."""
    try:
        answer = fcntl.fcntl(fd, command, flock.pack(kind, start, length))
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        return None
    return flock.kind_in(answer)


def lock_as_writer(fd: int, path: str) -> bool:
    """False if `path` no longer names this file: the last writer may have replaced it just before letting go."""
    try:
        _request(fd, flock.SET, fcntl.F_WRLCK, WRITER_BYTE, 1)
    except (BlockingIOError, PermissionError):
        error = StoreLockedError(f"{path!r} is in use by another writer; close that one first")
        error.path = path
        raise error from None
    return is_named(fd, path)


def is_named(fd: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except (FileNotFoundError, NotADirectoryError):
        return False


def unlock_as_writer(fd: int) -> None:
    _request(fd, flock.SET, fcntl.F_UNLCK, WRITER_BYTE, 1)


def lock_shared(fd: int, start: int, stop: int) -> None:
    _request(fd, flock.SET, fcntl.F_RDLCK, start, stop - start)


def is_locked(fd: int, start: int, stop: int) -> bool:
    """Whether another description is seen to lock one of these bytes."""
    return _request(fd, flock.GET, fcntl.F_WRLCK, start, stop - start) not in (fcntl.F_UNLCK, None)
