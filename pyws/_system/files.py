"""Calls on files that differ from one system to the next."""

import errno
import os
from typing import IO

from pyws._system.current import system
from pyws._system.mapping import Descriptor


class NamelessError(OSError):
    """The file was replaced or deleted, on a system that can open one only by name."""


def reopen(fd: int, path: str, flags: int) -> Descriptor:
    """Another description of the same file, even if it has been renamed."""
    if other := system.reopen(fd, path, flags):
        return other
    raise NamelessError(errno.ESTALE, "the file was replaced, moved or deleted while open", path)


def unnamed_file(directory: str) -> IO[bytes]:
    return system.unnamed_file(directory)


def sync(fd: int) -> None:
    """Make a file or a directory survive a power cut."""
    system.sync(fd)


def sync_data(fd: int) -> None:
    """The same, but perhaps without the file's times."""
    system.sync_data(fd)


def sync_directory(path: str) -> None:
    try:
        directory = Descriptor(os.open(path, os.O_RDONLY))
        sync(directory.fd)
    except OSError as error:
        # It may not be read, or its file system has no such call.
        if error.errno not in (errno.EACCES, errno.EINVAL):
            raise


def reserve(fd: int, offset: int, length: int) -> None:
    """Give a range its disk space, without changing it. A hole inside the file may get its own only when written."""
    system.reserve(fd, offset, length)
