"""The Python half of the system layer for macOS."""

import contextlib
import errno
import os
from typing import IO

from pyws._system import apple, memory
from pyws._system.mapping import Descriptor

HAS_NUMA = False
_NO_SUCH_CALL = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL)


# Files


def reopen(fd: int, path: str, flags: int) -> Descriptor | None:
    """By name, because opening /dev/fd/N gives the same description again, and so the same locks."""
    try:
        names = [apple.path_of(fd), path]
    except OSError:
        names = [path]
    for name in names:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            other = Descriptor(os.open(name, flags | os.O_NONBLOCK))
            if os.path.samestat(os.fstat(other.fd), os.fstat(fd)):
                return other
    return None


def unnamed_file(directory: str) -> IO[bytes]:
    import tempfile  # every workspace loads this module, and few need a file

    fd, path = tempfile.mkstemp(prefix=".pyws-", dir=directory)
    try:
        return open(fd, "r+b")
    finally:
        os.unlink(path)


def sync(fd: int) -> None:
    """fsync leaves the data in the drive's cache, so it serves only where a file system has nothing stronger."""
    try:
        apple.full_sync(fd)
    except OSError as error:
        if error.errno not in _NO_SUCH_CALL:
            raise
        os.fsync(fd)


sync_data = sync


def reserve(fd: int, offset: int, length: int) -> None:
    start = max(offset, os.fstat(fd).st_size)
    if start < offset + length:
        memory.append_zeros(fd, start, offset + length - start)


def why_locks_are_local(device: int) -> str | None:
    """Nothing promises that a network file system tells descriptions apart, or passes their locks on."""
    return apple.remote_type(device) or None


# The process


def resident_bytes() -> int:
    return apple.resident_size()


def peak_resident_bytes() -> None:
    return None


def available_memory() -> float:
    """All of it, since macOS makes room by compressing and swapping."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def mapping_limit_reached() -> int:
    return 0


def cpu_limit() -> float:
    return os.cpu_count() or 1


def own_cpus() -> set[int] | None:
    return None


def run_on(cpus: set[int]) -> None:
    raise OSError(errno.ENOSYS, "macOS cannot keep a thread on chosen CPUs")
