"""The one way by which a store's file, or its directory, is changed. The crash tests replace it."""

import contextlib
import errno
import os
import stat
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from xxhash import xxh3_64_hexdigest

from pyws._errors import ForeignFileError, NoRoomError, StoreLockedError, StoreUnusableError
from pyws._store import pins
from pyws._store.format import padded
from pyws._system import files, locks, memory
from pyws._system.mapping import Descriptor, Mapping

WRITEBACK_BATCH = 4 << 20
WINDOW = 16 << 20
ABANDONED_AFTER_SECONDS = 600
_ZEROS = bytes(1 << 16)
_NOT_PERMITTED_OR_SUPPORTED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


class RevokedError(Exception):
    """A signal handler has taken the file over from the save that it interrupted."""


def raise_with_path(error: OSError, path: str) -> NoReturn:
    """An error without a number is not the system's. A signal handler may have raised it, so it stays as it is."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM):
        raise NoRoomError(error.errno, error.strerror, path) from None
    if error.errno is not None:
        error.filename = path
    raise error


def check_regular(status: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(f"{path!r} is a directory, not a pyws file")
    if not stat.S_ISREG(status.st_mode):
        raise ForeignFileError(f"{path!r} is not a regular file")


def check_can_create(path: str) -> None:
    """For a path at which there is no file."""
    directory = os.path.dirname(os.path.realpath(path))
    with contextlib.suppress(FileNotFoundError):
        os.stat(path)  # which tells of a name that is too long, or leads through a file
    if not os.path.isdir(directory):
        raise FileNotFoundError(errno.ENOENT, "its directory does not exist, so nothing could be saved to it", path)
    if not os.access(directory, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "its directory cannot be written, so nothing could be saved to it", path)


def read_exactly(fd: int, offset: int, length: int) -> bytes:
    """Less only at the end of the file."""
    data = os.pread(fd, length, offset)
    while 0 < len(data) < length and (more := os.pread(fd, length - len(data), offset + len(data))):
        data += more
    return data


def read_into(fd: int, offset: int, target: memoryview) -> bool:
    """False if the file ends too soon."""
    while target and (count := os.preadv(fd, [target], offset)):
        offset, target = offset + count, target[count:]
    return not target


class File:
    """A file for its only writer. It is made closed, so that its owner holds it before there is a lock to leak."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)
        self.why_locks_fail: str | None = None
        self.refusal: str | None = None  # why it must not be written any more
        self._is_revoked = False
        self._name_is_durable = False
        self._descriptors: list[Descriptor] = []  # the file at the path, then the draft that will replace it, if any
        self._draft_path: str | None = None
        self._unwritten = range(0)  # written, but not yet sent to the disk
        self._windows: list[tuple[weakref.ref[Mapping], int]] = []  # each with the commit that it is for
        _files.add(self)

    def open(self, flags: int, timeout: float | None = None) -> None:
        deadline, pause = time.monotonic() + (timeout or 0), 0.001
        while True:
            self._descriptors = [self._open(self.path, flags)]
            check_regular(self.status(), self.path)
            try:
                if self._call(locks.lock_as_writer, self.path):
                    break
            except StoreLockedError as error:
                if (left := deadline - time.monotonic()) <= 0:
                    waited = f" (waited {timeout:g} s)" if timeout else ", or pass timeout= to wait for it"
                    raise StoreLockedError(f"{error}{waited}") from None
                time.sleep(pause := min(2 * pause, 0.05, left))
        other = self.reopen(os.O_RDONLY)
        is_seen = self._call(lambda _: locks.is_locked(other.fd, locks.WRITER_BYTE, locks.WRITER_BYTE + 1))
        self.why_locks_fail = pins.why_locks_fail(self.status(), is_seen)

    def _open(self, path: str, flags: int) -> Descriptor:
        return Descriptor(os.open(path, os.O_RDWR | os.O_NONBLOCK | flags, 0o666))

    @property
    def is_open(self) -> bool:
        return bool(self._descriptors)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        if not self._descriptors:
            raise StoreUnusableError(errno.EBADF, self.refusal, self.path)
        try:
            result = None if self._is_revoked else function(self._descriptors[-1].fd, *arguments)
        except OSError as error:
            if not self._is_revoked or (error.errno is None and not isinstance(error, StoreLockedError)):
                raise_with_path(error, self.path)
        if self._is_revoked:
            raise RevokedError
        return result

    @property
    def is_revoked(self) -> bool:
        return self._is_revoked

    def check_writable(self) -> None:
        if self.refusal and not self._is_revoked:
            raise StoreUnusableError(errno.EIO, self.refusal, self.path)

    def _change(self, function: Callable[..., Any], *arguments: object) -> Any:
        self.check_writable()
        return self._call(function, *arguments)

    # Looking

    def read(self, offset: int, length: int) -> bytes:
        data: bytes = self._call(read_exactly, offset, length)
        return data

    def read_into(self, offset: int, target: memoryview) -> bool:
        return bool(self._call(read_into, offset, target))

    def status(self) -> os.stat_result:
        status: os.stat_result = self._call(os.fstat)
        return status

    def is_pinned(self, born: int, died: int) -> bool:
        return bool(self.why_locks_fail or self._call(pins.is_pinned, born, died))

    def reopen(self, flags: int, pinning: int | None = None) -> Descriptor:
        """Another description, which may be mapped. It can pin a coming commit, and with it the one before."""
        other: Descriptor = self._call(files.reopen, self._draft_path or self.path, flags)
        if pinning is not None:
            self._call(lambda _: pins.pin_commits(other.fd, pinning - 1, pinning))
        return other

    # Changing the bytes

    def write(self, offset: int, data: bytes | memoryview) -> None:
        if self._windows:
            self._leave_no_hole_before(offset)
        start = self._unwritten.start if 0 <= offset - self._unwritten.stop <= memory.PAGE_SIZE else offset
        while data:
            written = self._change(os.pwrite, data, offset)
            offset, data = offset + written, data[written:]
        if offset - start >= WRITEBACK_BATCH:  # the disk works while the next batch is hashed and copied
            stop = offset - offset % memory.PAGE_SIZE
            self._call(memory.start_writeback, start, stop - start)
            start = stop
        self._unwritten = range(start, offset)

    def reserve_zeros(self, offset: int, length: int) -> None:
        """Make a range zero, with its disk space reserved, so that writing it through a mapping cannot fail."""
        size, stop = self.status().st_size, offset + length
        used = min(stop, size)
        if self._windows:
            self._leave_no_hole_before(offset)
        self._change(files.reserve, offset, length)
        self._fill_holes(offset - offset % memory.FOLIO_SIZE, offset)
        self._fill_holes(stop, min(padded(stop, memory.FOLIO_SIZE), size))
        for start in range(offset, used, len(_ZEROS)):
            self.write(start, _ZEROS[: used - start])

    def _leave_no_hole_before(self, offset: int) -> None:
        """The file's last folio may hold the end of a window's array."""
        size = self.status().st_size
        self._fill_holes(size, min(offset, padded(size, memory.FOLIO_SIZE)))

    def _fill_holes(self, start: int, stop: int) -> None:
        """A write through a mapping needs disk space for its whole folio, also for the padding and slack in that."""
        if start < stop:
            self._change(memory.fill_holes, start, stop - start)

    def truncate(self, size: int) -> None:
        self._change(os.ftruncate, size)

    def sync(self) -> None:
        def sync_or_refuse(fd: int) -> None:
            try:
                files.sync_data(fd)
            except OSError as error:
                if error.errno is not None:  # the kernel may have dropped the data, and a second sync would not say so
                    self.refusal = "a sync failed, so this handle refuses further writes; open the file again"
                raise

        self._change(sync_or_refuse)

    def window(self, offset: int, length: int, commit: int) -> Mapping:
        """A writable, shared mapping of a range. Small ranges share one, as a process may have only so many."""
        window = self._windows[-1][0]() if self._windows and self._windows[-1][1] == commit else None
        if window is None or window.is_private or not window.offset <= offset <= window.offset + window.size - length:
            start, other = offset - offset % memory.PAGE_SIZE, self.reopen(os.O_RDWR, commit)
            size = max(offset + length - start, WINDOW)
            window = self._call(lambda _: Mapping.of_file(other, start, size, writable=True))
            assert window
            self._windows = [*(each for each in self._windows if each[0]()), (weakref.ref(window), commit)]
        return window.part(offset, length)

    @property
    def has_windows(self) -> bool:
        return bool(self._windows)

    def seal_windows(self) -> None:
        """From now on, no write through a window reaches the file."""
        while self._windows:
            reference, commit = self._windows[-1]
            if window := reference():
                other = window.lock_holder or self.reopen(os.O_RDONLY, commit)
                try:
                    window.make_private(other)
                except OSError as error:
                    error.add_note("There is no memory to keep an array from create() usable; delete it first.")
                    raise_with_path(error, self.path)
            self._windows.pop()

    # Changing the directory

    def _rename(self, source: str, target: str) -> None:
        os.replace(source, target)

    def _unlink(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)

    def _sync_directory(self) -> None:
        files.sync_directory(os.path.dirname(self.path))

    def start_draft(self) -> None:
        """From now on, write to a new file beside this one, which takes its name in `publish`."""
        status, (directory, name) = self.status(), os.path.split(self.path)
        prefix = f".pyws-{xxh3_64_hexdigest(os.fsencode(name))}-"
        for other in os.listdir(directory):
            # With the writer's lock, any other draft is a killed writer's. Without it, a live writer merely fails.
            if other.startswith(prefix):
                with contextlib.suppress(FileNotFoundError):
                    age = time.time() - os.stat(other := os.path.join(directory, other)).st_mtime
                    if age > ABANDONED_AFTER_SECONDS or not self.why_locks_fail:
                        self._change(lambda _, path: self._unlink(path), other)
        self._draft_path = draft = os.path.join(directory, f"{prefix}{os.urandom(6).hex()}.tmp")
        self._descriptors.append(self._open(draft, os.O_CREAT | os.O_EXCL))
        self._call(locks.lock_as_writer, draft)
        for change, *arguments in (os.fchown, status.st_uid, status.st_gid), (os.fchmod, stat.S_IMODE(status.st_mode)):
            try:
                self._change(change, *arguments)
            except OSError as error:  # this user may not, the owner is unknown in a container, or the mount has none
                if error.errno not in _NOT_PERMITTED_OR_SUPPORTED:
                    raise

    def publish(self) -> None:
        """See to it that the path leads to this file, also after a power cut. An interrupted call can be repeated."""
        is_waiting = self._draft_path and not self._call(locks.is_named, self.path)
        if is_waiting and (
            self.why_locks_fail or self._call(lambda _: locks.is_named(self._descriptors[0].fd, self.path))
        ):
            self._change(lambda _: self._rename(str(self._draft_path), self.path))
        if not self._call(locks.is_named, self.path) and not self.why_locks_fail:
            self.refusal = "the file was replaced, moved or deleted while open, so this commit is not at its path"
            self.check_writable()
        if not self._name_is_durable:  # once for each writer, since the last may have been killed just before this
            self._call(lambda _: self._sync_directory())
            self._name_is_durable = True
        self._draft_path = None
        del self._descriptors[:-1]
        if self.why_locks_fail:
            self.refusal = f"{self.why_locks_fail}, so a handle can commit only once; write the whole file anew"

    def _remove_draft(self) -> None:
        if self._draft_path:  # after the rename this name leads nowhere, so the only copy is never at risk
            self._unlink(self._draft_path)

    # Letting go

    def close(self) -> None:
        try:
            self._remove_draft()
        finally:
            try:
                for descriptor in self._descriptors:  # a child that is between fork and exec shares the description
                    locks.unlock_as_writer(descriptor.fd)
            finally:
                descriptors, self._descriptors, self.refusal = self._descriptors, [], "it is closed"
                for descriptor in descriptors:  # a traceback may hold one, and with it a lock that failed to open
                    descriptor.close()

    def revoke(self) -> None:
        """Cut off the code that a signal handler has interrupted. To the file, that is the same as a kill."""
        self._is_revoked = True
        nowhere = Descriptor(os.open(os.devnull, os.O_RDONLY))
        for descriptor in self._descriptors:  # the number stays taken, as that code may be about to use it
            locks.unlock_as_writer(descriptor.fd)
            os.dup2(nowhere.fd, descriptor.fd, inheritable=False)
        self._remove_draft()

    def _disown(self) -> None:
        try:
            if self.is_open:
                self.seal_windows()
        finally:
            for descriptor in self._descriptors:
                descriptor.close()
            self._descriptors, self._draft_path = [], None
            self.refusal = "a forked child cannot use its parent's writer; open the file again"


_files: weakref.WeakSet[File] = weakref.WeakSet()


def _after_fork_in_child() -> None:
    for file in list(_files):
        file._disown()


os.register_at_fork(after_in_child=_after_fork_in_child)
