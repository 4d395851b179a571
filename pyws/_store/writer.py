"""Staging arrays in a file, for its only writer."""

import contextlib
import math
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyws._errors import StoreCorruptError
from pyws._store.catalogue import Catalogue, Entry
from pyws._store.checksum import BLOCK, Checksum
from pyws._store.chunks import chunks_of, stored_order
from pyws._store.dtypes import encode_dtype
from pyws._store.file import File
from pyws._store.format import corrupt
from pyws._store.journal import Journal
from pyws._store.snapshot import Snapshot, check_regular, lock_commits, view
from pyws._values import json_attrs


class Writer:
    def __init__(self, file: File, replaces: File | None = None) -> None:
        """With `replaces`, the file takes that one's name at its first commit."""
        self.journal = Journal(file)
        self._replaces = replaces
        self._starts_empty = False  # from replace_all until the next commit, through any rollback
        self._begin()

    @classmethod
    def open(
        cls, path: str, flags: int, may_replace: Callable[[StoreCorruptError], bool] = lambda _: False
    ) -> "Writer":
        """`may_replace` decides about a file that does not open as a store."""
        file = File(os.path.realpath(path), flags)
        try:
            check_regular(file.fd, path)
            try:
                return cls(file)
            except StoreCorruptError as error:
                if not may_replace(error):
                    raise
                return cls.replacing(file)
        except BaseException:
            file.close()
            raise

    @classmethod
    def replacing(cls, old: File) -> "Writer":
        status = os.fstat(old.fd)
        # Only the old file's writer comes to this name, so what lies there is left from a killed attempt.
        path = os.path.join(os.path.dirname(old.path), f".pyws-{status.st_ino}.tmp")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        file = File(path, os.O_CREAT | os.O_EXCL)
        try:
            os.fchmod(file.fd, stat.S_IMODE(status.st_mode))
            with contextlib.suppress(PermissionError):
                os.fchown(file.fd, status.st_uid, status.st_gid)
            return cls(file, old)
        except BaseException:
            os.unlink(path)
            file.close()
            raise

    def _begin(self) -> None:
        self._changed = False
        self._committed_attrs = repr(self.catalogue.attrs)
        self._unsummed: set[str] = set()  # from create(), and filled in place until the commit
        self._created_heads: dict[str, NDArray[Any]] = {}  # of those among them that an append has moved
        self._open_checksums: dict[str, tuple[Entry, Checksum]] = {}
        self._snapshots: dict[bool, Snapshot] = {}  # by whether it holds what is staged

    @property
    def catalogue(self) -> Catalogue:
        return self.journal.catalogue

    @property
    def has_staged_work(self) -> bool:
        return self._changed or repr(self.catalogue.attrs) != self._committed_attrs

    def _snapshot_for(self, name: str) -> Snapshot:
        entry: Entry = self.catalogue.arrays[name]
        staged = self._changed
        snapshot = self._snapshots.get(staged)
        if snapshot is None or snapshot.mapping.size < entry.offset + entry.nbytes:
            with self.journal.file.reopened(os.O_RDONLY) as fd:
                lock_commits(fd, self.journal.next_commit - 1, self.journal.next_commit - 1 + staged)
                # While the file grows, map ahead of it, or each new array would need a mapping of its own.
                size = self.journal.file.size() * (2 if snapshot else 1)
                snapshot = self._snapshots[staged] = Snapshot(self.catalogue, fd, size)
        return snapshot

    def array(self, name: str) -> NDArray[Any]:
        return self._snapshot_for(name).array(name)

    def is_intact(self, name: str, advance: Callable[[int], object] = int) -> bool:
        return name in self._unsummed or self._snapshot_for(name).is_intact(name, advance)

    # Staging

    @contextlib.contextmanager
    def _new_extent(self, length: int) -> Iterator[int]:
        offset = self.journal.allocate(length)
        try:
            yield offset
        except BaseException:
            self.journal.abandon(offset, length)
            raise

    def _write(self, offset: int, array: NDArray[Any], checksum: Checksum, order: str = "C") -> None:
        for chunk in chunks_of(array, order):
            checksum.update(chunk)
            self.journal.file.write(offset, chunk)
            offset += len(chunk)

    def _stage(self, name: str, entry: Entry) -> None:
        old: Entry | None = self.catalogue.arrays.get(name)
        self._changed = True
        self.catalogue.arrays[name] = entry
        self.catalogue.end = max(self.catalogue.end, entry.offset + entry.nbytes)
        self._unsummed.discard(name)
        self._created_heads.pop(name, None)
        if old is not None and old.offset != entry.offset:
            self._retire(old)

    def _retire(self, entry: Entry) -> None:
        self.journal.retire(entry.offset, entry.capacity, entry.born)

    def put(self, name: str, array: NDArray[Any], *, appendable: bool = False) -> None:
        dtype = encode_dtype(name, array.dtype)
        order = "C" if appendable else stored_order(array)
        checksum, size = Checksum(), array.nbytes
        with self._new_extent(size) as offset:
            self._write(offset, array, checksum, order)
        born = self.journal.next_commit
        self._stage(
            name, Entry(dtype, list(array.shape), order, offset, size, size, born, checksum.seed, checksum.value)
        )

    def create(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        described, size, file = encode_dtype(name, dtype), math.prod(shape) * dtype.itemsize, self.journal.file
        if not size:
            self.put(name, empty := np.zeros(shape, dtype))
            return empty
        with self._new_extent(size) as offset:
            file.reserve_zeros(offset, size)
            entry = Entry(described, list(shape), "C", offset, size, size, self.journal.next_commit, 0, 0)
            array = view(file.writable_window(offset, size, self.journal.staged_lock()), entry, dtype)
        self._stage(name, entry)
        self._unsummed.add(name)
        return array

    def append(self, name: str, rows: NDArray[Any]) -> None:
        """The rows must fit the array in dtype and shape."""
        entry: Entry = self.catalogue.arrays[name]
        is_created = name in self._unsummed
        head = self._created_heads.get(name, self.array(name)) if is_created else None
        if entry.order == "F":
            if not self.is_intact(name):
                raise corrupt(self.catalogue.path, f"the array {name!r} fails its checksum")
            self.put(name, self.array(name), appendable=True)
            entry = self.catalogue.arrays[name]
        checksum, size = Checksum() if is_created else self._resume_checksum(name, entry), entry.nbytes + rows.nbytes
        if size <= entry.capacity:
            self._write(entry.offset + entry.nbytes, rows, checksum)
        else:
            with self._new_extent(2 * size) as offset:
                self.journal.copy(entry.offset, offset, entry.nbytes)
                self._write(offset + entry.nbytes, rows, checksum)
            entry = entry._replace(offset=offset, capacity=2 * size, born=self.journal.next_commit)
        shape = [entry.shape[0] + len(rows), *entry.shape[1:]]
        entry = entry._replace(shape=shape, nbytes=size, seed=checksum.seed, checksum=checksum.value)
        self._stage(name, entry)
        if head is None:
            self._open_checksums[name] = entry, checksum
        else:  # its owner may go on filling it where it was
            self._unsummed.add(name)
            self._created_heads[name] = head

    def _resume_checksum(self, name: str, entry: Entry) -> Checksum:
        known, checksum = self._open_checksums.pop(name, (None, Checksum()))
        if known is entry:
            return checksum
        checksum, tail = Checksum(entry.seed), entry.nbytes % BLOCK
        checksum.update(memoryview(self.journal.file.read(entry.offset + entry.nbytes - tail, tail)))
        if checksum.value != entry.checksum:  # or the new checksum would bless the damage
            raise corrupt(self.catalogue.path, f"the array {name!r} fails its checksum")
        return checksum

    def delete(self, name: str) -> None:
        entry = self.catalogue.arrays.pop(name)
        self._changed = True
        self._unsummed.discard(name)
        self._created_heads.pop(name, None)
        self._open_checksums.pop(name, None)
        self._retire(entry)

    def replace_all(self, attrs: dict[str, Any], workspace: dict[str, Any]) -> None:
        """Stage a file with these members and no arrays."""
        for name in list(self.catalogue.arrays):
            self.delete(name)
        self.catalogue.attrs, self.catalogue.workspace, self._changed = attrs, workspace, True
        self._starts_empty = True

    # Ending a transaction

    def commit(self) -> None:
        if not self.has_staged_work:
            return
        json_attrs(self.catalogue.attrs)  # while the arrays from create() are still joined to the file
        self.journal.file.seal_windows()
        for name in list(self._unsummed):
            if name in self._created_heads:
                self._write(self.catalogue.arrays[name].offset, self._created_heads[name], Checksum())
            checksum = self._snapshot_for(name).checksum(name)
            self._stage(name, self.catalogue.arrays[name]._replace(seed=checksum.seed, checksum=checksum.value))
        self._snapshots.clear()
        self.journal.commit()
        self._starts_empty = False
        if self._replaces:
            self.journal.file.rename(self._replaces.path)
            self.catalogue.path = self._replaces.path
            self._replaces.close()
            self._replaces = None
        open_checksums = self._open_checksums
        try:
            self.journal.tidy()
        except BaseException as error:
            self.journal.reload()
            if not isinstance(error, OSError):  # the commit stands, only in a larger file than it might
                raise
        finally:
            self._begin()
        self._open_checksums = open_checksums

    def rollback(self) -> None:
        file = self.journal.file
        self._snapshots.clear()
        if file.is_open:
            # A window that cannot be sealed stays shared, over extents that its lock keeps out of use.
            with contextlib.suppress(MemoryError):
                file.seal_windows()
            self.journal.reload()
            with contextlib.suppress(OSError):
                self.journal.cut_free_end()
            if self._starts_empty:  # it takes effect only with a later change
                self.replace_all({}, {})
        self._begin()

    def finish(self, *, commit: bool) -> None:
        """Commit or not, and close. What is not committed gives its disk space back."""
        try:
            if commit and self.journal.file.is_open:
                self.commit()
        except BaseException:
            commit = False
            raise
        finally:
            try:
                if not commit:
                    self.rollback()
            finally:
                self.close()

    def close(self) -> None:
        """Without committing."""
        self._snapshots.clear()
        if self._replaces and self.journal.file.is_open:
            os.unlink(self.journal.file.path)
            self._replaces.close()
        self.journal.file.close()
