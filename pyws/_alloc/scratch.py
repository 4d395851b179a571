"""The heaps of MMAP workspaces: a shared one for each directory, and one for each ring or named file."""

import contextlib
import errno
import os
import stat
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator

from pyws._alloc.pool import Heap
from pyws._errors import ConfigurationError, NoRoomError, OutOfMemoryError
from pyws._system import files, locks, memory
from pyws._system.mapping import Descriptor

MARK = b"pyws scratch: temporary arrays of a running or killed process, not a save\n"
_OTHER_DIRECTORIES = ("/var/tmp", "~/.cache", "~", ".")
_MOST_KEPT = 4

_in_directories: weakref.WeakValueDictionary[tuple[str, int], Heap] = weakref.WeakValueDictionary()
_kept: dict[Heap, None] = {}  # the last few of those stay open for workspaces to come


def scratch_path(temp_file_path: str | None) -> str:
    return os.path.realpath(os.path.expanduser(temp_file_path) if temp_file_path else _directory_on_disk())


def _directory_on_disk() -> str:
    """The temporary directory, unless that is RAM: a file there could not be paged out, and the process be killed."""
    temporary = tempfile.gettempdir()
    for directory in map(os.path.expanduser, (temporary, *_OTHER_DIRECTORIES)):
        if os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK) and not memory.is_in_ram(directory):
            return directory
    warnings.warn(
        f"pyws found no directory on a disk for its scratch file, which will take RAM in {temporary!r}. "
        "Name one in TMPDIR or temp_file_path.",
        RuntimeWarning,
        stacklevel=1,
    )
    return temporary


def heap_in_file(temp_file_path: str | None, is_ring: bool) -> tuple[Heap, Callable[[], None] | None]:
    """Also return what removes the file's name, if it has one."""
    path = scratch_path(temp_file_path)
    with _explained(path):
        if os.path.isdir(path):
            return _unnamed(path, True) if is_ring else _shared(path), None
        if temp_file_path and temp_file_path.endswith(os.sep):
            raise ConfigurationError(f"temp_file_path {path!r} is not an existing directory")
        return _named(path, is_ring)


def let_go(heap: Heap) -> None:
    """Let a heap's file close with its last workspace and array."""
    _kept.pop(heap, None)


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise ConfigurationError(f"temp_file_path {path!r} cannot be used: {error.strerror}") from error
    except OSError as error:
        if error.errno not in (errno.EMFILE, errno.ENFILE):
            raise
        advice = "no file descriptor is left for a scratch file; close some files, or raise `ulimit -n`"
        raise NoRoomError(error.errno, advice, path) from None


def _shared(directory: str) -> Heap:
    key = directory, os.stat(directory).st_dev
    heap = _in_directories.get(key) or _in_directories.setdefault(key, _unnamed(directory, False))
    let_go(heap)
    if heap.is_on_local_disk:  # on NFS and FUSE an open file keeps a hidden name, and so its directory
        _kept[heap] = None
    for oldest in list(_kept)[:-_MOST_KEPT]:
        let_go(oldest)
    return heap


def _unnamed(directory: str, is_ring: bool) -> Heap:
    with files.unnamed_file(directory) as file:
        memory.overwrite_in_place(file.fileno())
        return Heap(is_ring=is_ring, fd=os.dup(file.fileno()), place=directory, directory=os.fsencode(directory))


def _open_locked(path: str) -> Descriptor:
    while True:
        file = Descriptor(os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_CREAT, 0o666))
        if locks.lock_as_writer(file.fd, path):
            return file


def _named(path: str, is_ring: bool) -> tuple[Heap, Callable[[], None]]:
    with contextlib.closing(_open_locked(path)) as file:
        identity, creator = os.fstat(file.fd), os.getpid()
        if not stat.S_ISREG(identity.st_mode) or os.pread(file.fd, len(MARK), 0) not in (b"", MARK):
            raise ConfigurationError(
                f"temp_file_path {path!r} holds something other than pyws scratch and was left as it is; "
                "name a new file or a directory"
            )
        try:
            os.ftruncate(file.fd, 0)
            memory.overwrite_in_place(file.fd)
            os.pwrite(file.fd, MARK, 0)
            files.sync(file.fd)  # so that it is known as scratch after a power cut too
        except OSError as error:
            os.unlink(path)
            raise OutOfMemoryError(f"cannot write the scratch file {path!r}: {error.strerror}") from error
        heap = Heap(is_ring=is_ring, fd=os.dup(file.fd), place=path, directory=os.fsencode(os.path.dirname(path)))

    def remove() -> None:
        with contextlib.suppress(FileNotFoundError):
            if os.getpid() == creator and os.path.samestat(identity, os.stat(path)):
                os.unlink(path)

    return heap, remove
