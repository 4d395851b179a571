"""What is staged for the next commit.

Each change writes into free space, and then takes effect by one assignment. So an exception at any point leaves the
transaction as it was or as it should become. At worst some space is lost, until it is next worked out from the entries.
"""

import enum
import functools
import math
import os
import time
import weakref
from collections import ChainMap
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyws._store import compression, known, pins
from pyws._store.attrs import json_attrs
from pyws._store.blocks import STEP, Appending, Blocks
from pyws._store.catalogue import Contents, Retired, encode_json
from pyws._store.commit import Commit, ranges_of, ranges_of_retired
from pyws._store.dtypes import encode_dtype
from pyws._store.entry import Entry, Extent, Run, State
from pyws._store.extents import Space, range_of
from pyws._store.file import File
from pyws._store.format import BLOCK
from pyws._store.keeping import Keeping
from pyws._store.reader import Access, Reader, check_origin
from pyws._store.staging import SMALLEST_ENCODED, Fill, Stager
from pyws._store.stored import StoredArray
from pyws._store.ties import Untied, without_unused_bases

MOST_PIECES = 2048  # runs of a version, beyond one for each array
GARBAGE_PER_ENTRY = 4096  # bytes worth looking at one entry for


class Phase(enum.Enum):
    STAGING = enum.auto()
    COMMITTING = enum.auto()  # its slot may have been written; the header tells
    ROLLED_BACK = enum.auto()


class Filling(NamedTuple):
    """Where the owner of an array from `create` writes. Each commit takes a copy, but the last takes these bytes."""

    run: Run
    array: weakref.ref[NDArray[Any]]


class Transaction:
    def __init__(self, file: File, base: Commit, intact: set[known.Identity], *, starts_empty: bool = False) -> None:
        self.file, self.base, self.intact = file, base, intact
        self.number, self.id = base.slot.commit + 1, os.urandom(8).hex()
        self.phase, self.starts_empty, self.is_changed = Phase.STAGING, starts_empty, False
        self.previous = base.versions[-1] if base.versions else Contents()  # whose blocks may be shared
        self.last_version = base.newest.number
        self.earlier, self.keeping = ([], Keeping()) if starts_empty else (base.versions, base.keeping)
        start = Contents() if starts_empty else self.previous
        self.arrays, self.parts = dict(start.arrays), dict(start.parts)
        self.workspace, self.attrs_json = start.workspace, start.attrs_json
        self._fillings: dict[int, Filling] = {}  # by the offset of an entry in that state, which an append may move
        self.inherited: set[Extent] = set()  # where those lay that an earlier transaction began
        self._appending: dict[str, tuple[Entry, Appending]] = {}
        self._pieces = sum([len(entry.runs[1:]) for entry in start.entries()])  # an interrupt may leave it a little off
        self._readers: dict[bool, Reader] = {}  # by whether it pins what is staged
        self._space: tuple[Stager, list[Retired]] | None = None
        self._garbage = 0

    @functools.cached_property
    def attrs(self) -> dict[str, Any]:
        return Contents(attrs_json=self.attrs_json).attrs(self.file.path)

    def encoded_attrs(self) -> bytes:
        return encode_json(json_attrs(self.attrs)) if "attrs" in vars(self) else self.attrs_json

    # Space

    def space(self) -> tuple[Stager, list[Retired]]:
        """Where to write, and the retired extents that it leaves alone. Call it only between two changes."""
        self.file.check_writable()
        if self._garbage > GARBAGE_PER_ENTRY * (len(self.arrays) + len(self.parts)):
            self._readers, self._garbage = {}, 0
            if not self.has_pinned_staging():
                self._space = None
        if self._space is None:
            retired = self.base.still_pinned(self.file)
            used = ranges_of_retired(retired) + ranges_of([] if self.base.versions else self.earlier)
            if self.is_changed:
                used += ranges_of([Contents(arrays=self.arrays, parts=self.parts)])
                used += map(range_of, self.filled_extents())
            space = Space(self.base.usage.changed(added=used))
            self._space = Stager(self.file, space, self.number, self.intact, self._compresses()), retired
        return self._space

    def set_keeping(self, keeping: Keeping) -> None:
        self.keeping = keeping
        if self._space:
            self._space[0].compress = self._compresses()

    def _compresses(self) -> bool:
        """A file's wish for compression must not stop a save."""
        return self.keeping.compress and compression.is_available()

    def reserved_space(self) -> tuple[Stager, list[Retired]]:
        """The same, in the middle of a change: what has been handed out stays so."""
        return self._space or self.space()

    def has_used_space(self) -> bool:
        return self._space is not None or self.is_changed

    def has_pinned_staging(self) -> bool:
        return self.file.is_pinned(self.number, pins.FOREVER)

    def forget_readers(self) -> None:
        self._readers = {}

    def give_space_back(self) -> None:
        """Cut off the end of the file that nothing uses, as after a write that found the disk full."""
        self._garbage = pins.FOREVER
        end = self.space()[0].space.end
        if self.file.status().st_size > end:
            self.file.truncate(end)

    def _most_runs(self, replaced: Entry | None) -> int:
        return 1 + max(MOST_PIECES - self._pieces + len(replaced.runs[1:] if replaced else ()), 0)

    def _stage(self, entries: dict[str, Entry], changes: Mapping[str, Entry]) -> None:
        self.is_changed = True
        self._pieces += sum([len(entry.runs[1:]) for entry in changes.values()])
        for name in entries.keys() & changes.keys():
            self._count_out(entries[name], {run.offset for run in changes[name].runs})
        entries.update(changes)

    def _count_out(self, entry: Entry, staying: Container[int] = ()) -> None:
        self._pieces -= len(entry.runs[1:])
        own = [each for each in entry.extents(with_slack=True) if each.born == self.number]
        self._garbage += sum(each.length for each in own if each.offset not in staying)

    # Reading

    def reader(self, entry: Entry | None = None) -> Reader:
        is_staged = self.is_changed
        reader = self._readers.get(is_staged)
        if reader is None or (entry and entry.end() > reader.size):
            file, status = self.file.reopen(os.O_RDONLY, self.number if is_staged else None), self.file.status()
            pins.pin_commits(file.fd, self.number - 1, self.number - 1)
            access = Access.COPIED if self.file.why_locks_fail else Access.SHARED
            # While the file grows, map ahead of it, or each new array would need a mapping of its own.
            size = status.st_size * (2 if reader else 1)
            reader = self._readers[is_staged] = Reader(self.file.path, file, status, size, access, is_pieced=True)
        return reader

    def reader_of(self, entry: Entry) -> Reader:
        return self.reader(self.parts.get(entry.view.base) if entry.view else entry)

    def array(self, name: str, *, verify: bool) -> NDArray[Any]:
        entry = self.arrays[name]
        verify = verify and known.identity(entry) not in self.intact
        return self.reader_of(entry).array(name, entry, self.parts, verify=verify)

    def stored(self, name: str) -> StoredArray:
        entry = self.arrays[name]
        return StoredArray(self.reader_of(entry), name, entry, self.parts)

    # Changing

    def replace_all(self, attrs_json: bytes, workspace: dict[str, Any], untied: Untied) -> None:
        """Unlike the other changes, it is not all or nothing: after an exception the transaction must be dropped."""
        self.arrays, self.parts, self.attrs_json, self.workspace, self.is_changed = {}, {}, attrs_json, workspace, True
        self._pieces = 0
        for given, entries in (untied.arrays, self.arrays), (untied.parts, self.parts):
            self._put([item for item in given.items() if isinstance(item[1], np.ndarray)], entries)  # type: ignore[misc]
            for name, each in given.items() if len(entries) < len(given) else ():
                entries[name] = each if isinstance(each, Entry) else entries.pop(name)  # in the given order

    def put(self, arrays: Iterable[tuple[str, NDArray[Any]]]) -> None:
        self._put(arrays, self.arrays)

    def put_streamed(self, name: str, entry: Entry, fill: Fill) -> None:
        """For an array that is not empty, and is nowhere in memory as a whole."""
        self._stage(self.arrays, {name: self.space()[0].put_streamed(entry, fill)})

    def _put(self, arrays: Iterable[tuple[str, NDArray[Any]]], entries: dict[str, Entry]) -> None:
        previous = self.previous.parts if entries is self.parts else self.previous.arrays
        olds: Mapping[str, Entry] = ChainMap(entries, previous) if entries else previous  # type: ignore[arg-type]
        largest_small = SMALLEST_ENCODED - 1 if self.keeping.compress else BLOCK
        small: list[Any] = []
        size = 0
        for name, array in arrays:
            if small and (size > STEP or array.nbytes > largest_small):
                self._stage(entries, self.space()[0].put_small(small, olds))
                small, size = [], 0
            if array.nbytes > largest_small:
                most_runs = self._most_runs(entries.get(name))
                self._stage(entries, {name: self.space()[0].put(name, array, olds.get(name), most_runs)})
            else:
                small.append((name, array))
                size += array.nbytes
        if small:
            self._stage(entries, self.space()[0].put_small(small, olds))

    def delete(self, name: str) -> None:
        self.file.check_writable()
        self._count_out(self.arrays[name])
        self.is_changed = True
        del self.arrays[name]

    def _in_rows(self, name: str, *, to_append: bool = False) -> Entry:
        """The entry in a form whose rows can be changed: in C order, with its own bytes and a digest for each block."""
        entry = self.arrays[name]
        if entry.order == "F" or entry.state in (State.CHAINED, State.VIEW) or (to_append and entry.is_compressed):
            self._put_in_rows(name, self.array(name, verify=False))
        return self.arrays[name]

    def _put_in_rows(self, name: str, array: NDArray[Any]) -> None:
        self._stage(self.arrays, {name: self.space()[0].uncompressed().put(name, array, None, 1, "C")})

    def append(self, name: str, rows: NDArray[Any]) -> None:
        """The rows must fit the array in dtype and shape, if it exists."""
        if name not in self.arrays:
            self._put_in_rows(name, rows)
            return
        check_origin(rows)
        entry, appending = self._in_rows(name, to_append=True), None
        stager = self.space()[0]
        if entry.state is State.SUMMED:
            last, appending = self._appending.get(name, (None, None))
            is_current = appending and last is entry
            appending = appending.copy() if appending and is_current else Appending.to(Blocks(self.file, name, entry))
        if entry.slack < rows.nbytes:
            roomy = stager.with_room(name, entry, rows.nbytes, self._most_runs(entry))
            if entry.state is State.FILLING:  # its owner goes on filling it where it was
                self._fillings[roomy.runs[0].offset] = self._filling(entry)
            entry = roomy
        if rows.nbytes:
            entry = stager.extend(entry, rows, appending)
        entry = entry._replace(shape=(entry.shape[0] + len(rows), *entry.shape[1:]))
        if appending:
            self._appending[name] = entry, appending
        self._stage(self.arrays, {name: entry})

    def write(self, name: str, rows: range, values: NDArray[Any]) -> None:
        check_origin(values)
        entry = self._in_rows(name)
        stager = self.space()[0]
        if entry.state is State.FILLING:
            for run in {entry.runs[0], self._filling(entry).run}:
                stager.overwrite_in_place(run, rows, values)
            return
        changed = stager.overwrite(name, entry, rows, values, self._most_runs(entry))
        self._garbage += values.nbytes
        self._stage(self.arrays, {name: changed})

    # Arrays from `create`

    def create(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        described, size = encode_dtype(name, dtype), math.prod(shape) * dtype.itemsize
        if not size:
            self.put([(name, empty := np.zeros(shape, dtype))])
            return empty
        run = self.space()[0].allocate(size)
        self.file.reserve_zeros(run.offset, size)
        array: NDArray[Any] = np.ndarray(shape, dtype, self.file.window(run.offset, size, self.number))  # type: ignore[arg-type, unused-ignore]
        self._fillings[run.offset] = Filling(run, weakref.ref(array))
        self._stage(self.arrays, {name: Entry(described, shape, "C", size, (run,), state=State.FILLING)})
        return array

    def _filling(self, entry: Entry) -> Filling:
        return self._fillings[entry.runs[0].offset]

    def _being_filled(self) -> dict[str, Entry]:
        entries = self.arrays.items() if self._fillings else ()
        return {name: entry for name, entry in entries if entry.state is State.FILLING}

    def filled_extents(self) -> set[Extent]:
        entries = self._being_filled().values()
        own = {extent for entry in entries for extent in entry.extents(with_slack=True)}
        return own | {self._filling(entry).run.extent for entry in entries}

    def go_on_filling(self, before: "Transaction") -> None:
        """Take over the arrays that the last commit left with their owners."""
        if entries := before._being_filled():
            self._fillings = {entry.runs[0].offset: before._filling(entry) for entry in entries.values()}
            self._stage(self.arrays, entries)
            self.inherited = before.filled_extents()

    def end_filling(self) -> None:
        """A write that no commit will save must fail. Views cannot be reached, so theirs stay in the process."""
        for filling in self._fillings.values():
            if (array := filling.array()) is not None:
                array.flags.writeable = False
        self.file.seal_windows()

    def _as_filled(self, name: str, entry: Entry, stager: Stager) -> Entry:
        """What the commit holds of it. If nobody can write to it any more, that is also what is staged."""
        filling = self._filling(entry)
        array = filling.array()
        if filling.run.offset != entry.runs[0].offset:
            head = Blocks(self.file, name, entry._replace(runs=(filling.run,)))
            stager.copy(head, 0, filling.run.length, entry.runs[0].offset)
        if array is None or not self.file.has_windows:
            self._stage(self.arrays, {name: stager.sum_stored(name, entry)})
            return self.arrays[name]
        old = self.previous.arrays.get(name)
        return stager.put_bytes(name, entry, Blocks(self.file, name, entry), old, self._most_runs(None))

    # Committing

    def contents(self, *, is_last: bool) -> Contents:
        """All that is staged, as the next version."""
        attrs_json = self.encoded_attrs()  # which may fail, so it comes first
        if is_last:
            self.end_filling()
        stager = self.space()[0]
        filled = {name: self._as_filled(name, entry, stager) for name, entry in self._being_filled().items()}

        def with_table_stored(entry: Entry) -> Entry:
            return entry._replace(table=stager.write_bytes(entry.table)) if isinstance(entry.table, bytes) else entry

        arrays, described = self.arrays | filled, (self.last_version + 1, time.time(), self.id, self.workspace)
        return Contents(*described, attrs_json, arrays, without_unused_bases(arrays, self.parts)).with_entries(
            with_table_stored
        )
