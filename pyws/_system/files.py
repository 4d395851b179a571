"""Calls on files that differ from one system to the next."""

import errno
import os

from pyws._system.current import system
from pyws._system.mapping import Descriptor

unnamed_file, sync, sync_data, reserve = system.unnamed_file, system.sync, system.sync_data, system.reserve


class NamelessError(OSError):
    """The file was replaced or deleted, on a system that can open one only by name."""


def reopen(fd: int, path: str, flags: int) -> Descriptor:
    """Another description of the same file, even if it has been renamed."""
    if other := system.reopen(fd, path, flags):
        return other
    raise NamelessError(errno.ESTALE, "the file was replaced, moved or deleted while open", path)


def sync_directory(path: str) -> None:
    try:
        directory = Descriptor(os.open(path, os.O_RDONLY))
        sync(directory.fd)
    except OSError as error:
        # It may not be read, or its file system has no such call.
        if error.errno not in (errno.EACCES, errno.EINVAL):
            raise
