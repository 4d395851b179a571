"""The one way by which a store's file is changed. The crash tests replace it."""

import contextlib
import errno
import io
import os
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, NoReturn

from pyws import _locks, _os
from pyws._errors import OutOfMemoryError

WRITEBACK_BATCH = 4 << 20
WINDOW = 16 << 20
_ZEROS = memoryview(bytes(1 << 16))


class NoRoomError(OSError, OutOfMemoryError):
    """A full disk, or a full address space, under a store."""


def raise_with_path(error: OSError, path: str) -> NoReturn:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM)
    raise (NoRoomError if full else OSError)(error.errno, error.strerror, path) from None


class File:
    """A file that is open for its only writer."""

    def __init__(self, path: str, flags: int) -> None:
        self.path = path
        fd = _locks.open_exclusively(path, flags)  # never mapped, or the lock would outlive the writer
        self._descriptor = io.FileIO(fd, "r+")
        self._unwritten = range(0)  # written, but not yet sent to the disk
        self._windows: MutableMapping[_os.Mapping, Callable[[int], None]] = weakref.WeakKeyDictionary()
        self._last_window: Callable[[], _os.Mapping | None] = lambda: None
        self.failure: str | None = None  # why it must not be written any more
        _open_files.add(self)

    @property
    def is_open(self) -> bool:
        return not self._descriptor.closed

    @property
    def fd(self) -> int:
        if not self.is_open:  # its number may be another file's by now
            raise OSError(errno.EBADF, self.failure, self.path)
        return self._descriptor.fileno()

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        if self.failure:
            raise OSError(errno.EIO, self.failure, self.path)
        try:
            return function(self.fd, *arguments)
        except OSError as error:
            raise_with_path(error, self.path)

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self.fd, length, offset)

    def size(self) -> int:
        return os.fstat(self.fd).st_size

    @contextlib.contextmanager
    def reopened(self, flags: int) -> Iterator[int]:
        """Another description of the same file, even if it has been renamed."""
        fd = os.open(f"/proc/self/fd/{self.fd}", flags)
        try:
            yield fd
        finally:
            os.close(fd)

    def write(self, offset: int, data: bytes | memoryview) -> None:
        start = self._unwritten.start if 0 <= offset - self._unwritten.stop < 4096 else offset
        while data:
            written = self._call(os.pwrite, data, offset)
            offset, data = offset + written, data[written:]
        if offset - start >= WRITEBACK_BATCH:  # the disk works while the next batch is hashed and copied
            stop = offset - offset % _os.PAGE_SIZE
            _os.start_writeback(self.fd, start, stop - start)
            start = stop
        self._unwritten = range(start, offset)

    def reserve_zeros(self, offset: int, length: int) -> None:
        """Make a range zero, with its disk space reserved, so that writing it through a mapping cannot fail."""
        used = min(offset + length, self.size())
        self._call(os.posix_fallocate, offset, length)
        for start in range(offset, used, len(_ZEROS)):
            self.write(start, _ZEROS[: used - start])

    def truncate(self, size: int) -> None:
        self._call(os.ftruncate, size)

    def sync(self) -> None:
        try:
            self._call(os.fdatasync)
        except OSError:
            self.failure = self.failure or "a sync failed, so this handle refuses further writes; open the file again"
            raise

    def sync_name(self) -> None:
        fd = os.open(os.path.dirname(self.path), os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)

    def rename(self, path: str) -> None:
        os.replace(self.path, path)
        self.path = path
        self.sync_name()

    def writable_window(self, offset: int, length: int, lock: Callable[[int], None]) -> _os.Mapping:
        """A shared mapping that covers a range. Small ranges share one, as a process may have only so many."""
        window = self._last_window()
        if window is None or not window.offset <= offset <= window.offset + window.size - length:
            start = offset - offset % _os.PAGE_SIZE
            with self.reopened(os.O_RDWR) as fd:
                lock(fd)
                window = _os.Mapping(fd, start, max(offset + length - start, WINDOW), writable=True)
            self._windows[window] = lock
            self._last_window = weakref.ref(window)
        return window

    def seal_windows(self) -> None:
        """From now on, no write through an array from `writable_window` reaches the file."""
        self._last_window = lambda: None
        for window, lock in list(self._windows.items()):
            with self.reopened(os.O_RDONLY) as fd:
                lock(fd)
                try:
                    window.make_private(fd)
                except OSError as error:
                    raise NoRoomError(
                        error.errno, "no memory to keep an array from create() usable; delete it first", self.path
                    ) from None
            del self._windows[window]

    def close(self) -> None:
        if self.is_open:
            _locks.release_exclusive(self.fd)  # a child that is between fork and exec shares the description
        self.failure = "it is closed"
        self._descriptor.close()

    def _disown(self) -> None:
        if self.is_open:
            self.seal_windows()
        self.failure = "a forked child cannot use its parent's writer; open the file again"
        self._descriptor.close()


_open_files: weakref.WeakSet[File] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    for file in list(_open_files):
        file._disown()


os.register_at_fork(after_in_child=_after_fork_in_child)
