"""`pyws.load` and `pyws.history`: reading a checkpoint back."""

import contextlib
import errno
import functools
import os
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyws._config.parsing import LARGEST_SIZE
from pyws._errors import StoreCorruptError
from pyws._store import background
from pyws._store.catalogue import Contents
from pyws._store.checkpoint import Checkpoint, Materialised
from pyws._store.entry import Entry, checked_dtype
from pyws._store.extents import Range, union, without
from pyws._store.file import check_can_create, read_exactly
from pyws._store.format import BLOCK, HEADER_SIZE, corrupt, holds_no_commit, padded
from pyws._store.lineage import Sighting
from pyws._store.reader import Access, Allocate, base_of, in_ram
from pyws._store.snapshot import Snapshot, nothing_saved
from pyws._store.state.classes import Allowed
from pyws._store.values import absolute_path
from pyws._system.current import system
from pyws._system.mapping import Descriptor

SMALLEST_ON_DISK = 1 << 20
FITTING_SHARE = 0.8  # of the available memory: a checkpoint that needs more has its large arrays copied to a disk


class Request(NamedTuple):
    missing_ok: bool
    version: int | str
    verify: bool
    mmap: bool
    only: set[Any] | None
    types: Iterable[type]
    allow_pickle: bool
    on_disk: Allocate


def holds_nothing_yet(path: str) -> bool:
    if not os.path.isfile(path):
        return not os.path.exists(path)
    file = Descriptor(os.open(path, os.O_RDONLY))  # the built-in `open` is gone when a finalizer saves at shutdown
    try:
        return holds_no_commit(path, read_exactly(file.fd, 0, HEADER_SIZE))
    finally:
        file.close()


def _open_saved(path: str, access: Access) -> Snapshot:
    background.wait_for_save(path)
    if os.path.isfile(path) and not os.path.getsize(path):
        raise nothing_saved(path)
    snapshot = Snapshot(path, access)
    snapshot.check_committed()
    return snapshot


def _allocator(needed: int, on_disk: Allocate) -> Allocate:
    """`needed` is what is known beforehand. An array that passes the limit later goes to the disk too."""
    room = functools.cache(lambda: FITTING_SHARE * system.available_memory())
    taken = 0

    def allocate(nbytes: int, is_zeroed: bool) -> NDArray[np.uint8]:
        nonlocal taken
        taken += nbytes
        if nbytes < SMALLEST_ON_DISK or max(needed, taken) <= room():
            with contextlib.suppress(MemoryError):  # as under `ulimit -d`
                return in_ram(nbytes, is_zeroed)
        return on_disk(nbytes, is_zeroed)

    return allocate


class _Buffers:
    """Checked copies or, where they were asked for, mappings."""

    def __init__(self, snapshot: Snapshot, contents: Contents, request: Request) -> None:
        self._reader, self._unread = snapshot.reader, snapshot.catalogue.size
        self._parts, self._verify = contents.parts, request.verify
        self._allocate = _allocator(contents.stored_bytes() if request.only is None else 0, request.on_disk)
        self._bases: dict[str, tuple[NDArray[np.uint8], list[Range]]] = {}  # each with the ranges that were read

    def _count(self, entry: Entry) -> None:
        self._unread -= sum([extent.length for extent in entry.extents()])
        if self._unread < 0:
            raise corrupt(self._reader.path, "two of its extents overlap")

    def whole(self, name: str, entry: Entry) -> Any:
        self._count(entry)
        if (mapping := self._reader.mapped(name, entry)) is None:
            return self._reader.copied(name, entry, self._allocate)
        if self._verify:
            self._reader.check(name, entry, 0, entry.nbytes)
        return mapping

    def behind_view(self, name: str, entry: Entry) -> Any:
        """The blocks of a base that no view reaches stay untouched zeros."""
        assert entry.view
        base = base_of(self._reader.path, name, entry, self._parts)
        blocks = self._reader.blocks(name, base)
        if entry.view.base not in self._bases:
            self._count(base)
            blocks.check_size()
            self._bases[entry.view.base] = self._allocate(base.nbytes, True), []
        data, filled = self._bases[entry.view.base]
        start, stop = entry.layout(checked_dtype(self._reader.path, name, entry).itemsize).bounds()
        wanted = max(start - start % BLOCK, 0), min(padded(stop, BLOCK), base.nbytes)
        for first, last in without([wanted], filled):
            blocks.read_into(first, data.data[first:last])
        filled[:] = union([*filled, wanted])
        return data


def _read(snapshot: Snapshot, contents: Contents, request: Request, allowed: Allowed) -> Checkpoint:
    if request.only is None:
        contents = contents.with_entries(lambda entry: entry)
    path, buffers = snapshot.path, _Buffers(snapshot, contents, request)
    reads_in_part = request.only is not None and not request.mmap
    source = Materialised(path, contents, buffers.whole, buffers.behind_view if reads_in_part else None)
    arrays, state = source.arrays_and_state(allowed, request.only, allow_pickle=request.allow_pickle)
    checkpoint = Checkpoint(arrays, contents.attrs(path), contents.workspace, state)
    _check_settings(path, checkpoint)
    return checkpoint


def _check_settings(path: str, checkpoint: Checkpoint) -> None:
    settings = checkpoint.settings
    try:
        if checkpoint.config() and not (
            isinstance(settings["id"], str)
            and isinstance(settings["settled"], bool)
            and type(settings["capacity"]) is int
            and 0 <= settings["capacity"] <= LARGEST_SIZE
        ):
            raise ValueError("a value is of the wrong type or out of range")
    except (ValueError, TypeError, KeyError) as error:
        raise corrupt(path, f"its workspace settings are malformed ({error})") from None


def _with_advice(error: StoreCorruptError, snapshot: Snapshot, number: int) -> StoreCorruptError:
    others = [other for other in reversed(snapshot.catalogue.numbers()) if other != number]
    whole = next((other for other in others if not any(True for _ in snapshot.damage(other))), None)
    if whole is None:
        return error
    return StoreCorruptError(f"{error} That is version {number}. The newest whole one loads with version={whole}.")


def read_checkpoint(path: str, request: Request) -> tuple[Checkpoint, Sighting]:
    allowed = Allowed(request.types, may_import=request.allow_pickle)
    background.wait_for_save(path)
    if request.missing_ok and holds_nothing_yet(path):
        if not os.path.exists(path):
            check_can_create(path)
        return Checkpoint({}, {}, {}, {}), Sighting()
    while True:
        snapshot = _open_saved(path, Access.PRIVATE if request.mmap else Access.COPIED)
        number, newest = snapshot.number_of(request.version), snapshot.catalogue.newest
        try:
            checkpoint = _read(snapshot, snapshot.version(number), request, allowed)
            older = None if number == newest.number else number
            return checkpoint, Sighting(newest.id, older, is_partial=request.only is not None)
        except OSError as error:
            # Without locks, a writer may change or replace the file in mid-read. Then its commit is the one to load.
            is_stale = isinstance(error, StoreCorruptError) or error.errno == errno.ESTALE
            if is_stale and Snapshot(path, Access.COPIED).catalogue.slot != snapshot.catalogue.slot:
                continue
            if isinstance(error, StoreCorruptError):
                raise _with_advice(error, snapshot, number) from None
            raise


class Version(NamedTuple):
    """One save that a file keeps.

    Attributes
    ----------
    number : int
        Counts the file's saves from 1. `pyws.load` takes it as `version`.
    time : float
        When it was saved, as `time.time` gives it.
    attrs : dict
        The attributes that were saved with it.
    tags : tuple of str
        The tags that point to it.
    """

    number: int
    time: float
    attrs: dict[str, Any]
    tags: tuple[str, ...] = ()


Version.__module__ = "pyws"


def history(path: str | os.PathLike[str]) -> list[Version]:
    """List the saves that a file keeps, oldest first. One whose record is damaged is left out, with a warning.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    list of Version
        Each has `number`, `time`, `attrs` and `tags`. `Workspace.save` sets how many are kept.

    Raises
    ------
    StoreCorruptError
        If the file is damaged, or nothing was saved to it.
    """
    return versions_in(_open_saved(absolute_path(path), Access.SHARED))


def versions_in(snapshot: Snapshot) -> list[Version]:
    versions, tags = [], defaultdict(list)
    for tag, number in snapshot.catalogue.keeping.tags.items():
        tags[number].append(tag)
    for number in filter(None, snapshot.catalogue.numbers()):
        try:
            contents = snapshot.version(number)
            versions.append(Version(number, contents.time, contents.attrs(snapshot.path), tuple(tags[number])))
        except StoreCorruptError:
            warnings.warn(f"version {number} of {snapshot.path!r} is damaged", RuntimeWarning, stacklevel=3)
    return versions
