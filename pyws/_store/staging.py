"""Writing arrays into free space. Each method returns new entries, and changes no byte that an older entry holds."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128, xxh3_128_digest

from pyws._store import known
from pyws._store.alignment import alignment_for, outgrows_its_runs
from pyws._store.blocks import STEP, Appending, digest_at, digests_of, stored_bytes, summed, table_of
from pyws._store.chunks import ArrayBytes, stored_order
from pyws._store.dtypes import encode_dtype
from pyws._store.entry import DIGEST_SIZE, UNSUMMED, Entry, Run, block_count
from pyws._store.extents import Space
from pyws._store.file import File
from pyws._store.format import ALIGNMENT, BLOCK, corrupt
from pyws._store.reader import check_origin

Fill = Callable[[int, int], bytes | memoryview]  # an array's new bytes, from start to stop
_PADDING = bytes(ALIGNMENT)


class Stager:
    def __init__(self, file: File, space: Space, commit: int, intact: set[known.Identity]) -> None:
        self.file, self.space, self._born, self._intact = file, space, commit, intact

    def allocate(self, length: int, slack: int = 0, *, elsewhere: int = 0) -> Run:
        """`elsewhere` is how many of the array's bytes lie in other runs."""
        return self.space.take(length + slack, alignment_for(elsewhere + length + slack)), length, self._born

    def write_bytes(self, data: bytes) -> Run:
        run = self.space.take(len(data)), len(data), self._born
        self.file.write(run[0], data)
        return run

    def copy(self, steps: Iterable[bytes | memoryview], offset: int) -> None:
        for step in steps:
            self.file.write(offset, step)
            offset += len(step)

    def _damaged(self, name: str) -> OSError:
        return corrupt(self.file.path, f"the array {name!r} fails its checksum")

    # Whole arrays

    def put_small(self, arrays: Iterable[tuple[str, NDArray[Any]]], olds: Mapping[str, Entry]) -> dict[str, Entry]:
        """Arrays of one block, with one write for all. A program may have a hundred thousand."""
        rows: dict[str, Any] = {}
        pieces: list[Any] = []
        size, intact = 0, self._intact
        for name, array in arrays:
            if array.base is not None:
                check_origin(array)
            dtype, order = encode_dtype(name, array.dtype), stored_order(array)
            is_plain = array.dtype.names is None  # NumPy may leave a record's padding out of a copy
            data = array.tobytes(order) if is_plain else bytes(ArrayBytes(array, order).peek(0, array.nbytes))  # type: ignore[arg-type]
            digest, old = xxh3_128_digest(data).hex(), olds.get(name)
            if not data:
                runs: Any = ()
            elif (
                old
                and old.digest == digest
                and ((old.runs, digest) in intact or self.file.read(*old.runs[0][:2]) == data)
            ):
                runs = old.runs
            else:
                runs, padding = size, -len(data) % ALIGNMENT
                pieces += data, _PADDING[:padding]
                size += len(data) + padding
            rows[name] = dtype, array.shape, order, len(data), runs, digest
        start, _, born = self.write_bytes(b"".join(pieces)) if size else (0, 0, 0)
        for name, (dtype, shape, order, nbytes, runs, digest) in rows.items():
            runs = runs if type(runs) is tuple else ((start + runs, nbytes, born),)
            rows[name] = Entry(dtype, shape, order, nbytes, runs, 0, digest, None)
            intact.add((runs, digest))
        return rows

    def put(self, name: str, array: NDArray[Any], old: Entry | None, most_runs: int, order: str = "") -> Entry:
        """Only the blocks that differ from those of `old` are written."""
        check_origin(array)
        order = order or stored_order(array)
        entry = Entry(encode_dtype(name, array.dtype), array.shape, order, array.nbytes, (), 0, UNSUMMED, None)
        source, table = ArrayBytes(array, order), old and table_of(old, self.file.read)
        kept = np.frombuffer(bytearray(block_count(entry.nbytes)), bool)
        if old and table and not outgrows_its_runs(old.nbytes, entry.nbytes):
            is_trusted = known.identity(old) in self._intact
            for start in range(0, min(entry.nbytes, old.nbytes), STEP):
                digests = digests_of(source.peek(start, min(start + STEP, entry.nbytes)))
                same = [digest == digest_at(table, block) for block, digest in enumerate(digests, start // BLOCK)]
                if any(same) and not is_trusted:
                    steps = stored_bytes(old, self.file.read, start, start + STEP)
                    found = [digest for step in steps for digest in digests_of(step)]
                    same = [
                        is_same and [digests[index]] == found[index : index + 1] for index, is_same in enumerate(same)
                    ]
                kept[start // BLOCK : start // BLOCK + len(same)] = same
        entry = self._rewrite(entry, old or entry, table or b"", kept.tolist(), source.copy, most_runs)
        self._intact.add(known.identity(entry))
        return entry

    def _rewrite(self, entry: Entry, old: Entry, table: bytes, kept: list[bool], fill: Fill, most_runs: int) -> Entry:
        """Keep the marked blocks of `old` where they are, and write the others into one new extent."""
        spans = _spans(old, kept, entry.nbytes, most_runs)
        size = sum(stop - start for start, stop, run in spans if not run)
        offset = self.allocate(size, elsewhere=entry.nbytes - size)[0] if size else 0
        runs, digests = [], []
        for start, stop, run in spans:
            runs.append(run or (offset, stop - start, self._born))
            if run:
                digests.append(table[start // BLOCK * DIGEST_SIZE : block_count(stop) * DIGEST_SIZE])
                continue
            for first in range(start, stop, STEP):
                data = fill(first, min(first + STEP, stop))
                digests += digests_of(data)
                self.file.write(offset, data)
                offset += len(data)
        entry = summed(entry._replace(runs=tuple(runs), slack=0), b"".join(digests))
        return entry._replace(table=old.table) if entry.digest == old.digest and entry.table else entry

    # Parts of arrays

    def overwrite(self, name: str, entry: Entry, rows: range, values: NDArray[Any], most_runs: int) -> Entry:
        """`rows` ascend, and the entry is in C order."""
        table, row_size = table_of(entry, self.file.read), entry.nbytes // entry.shape[0]
        if table is None:
            raise self._damaged(name)
        source, kept = ArrayBytes(values, "C"), [True] * block_count(entry.nbytes)
        for first, last in _dense_spans(rows, row_size):
            kept[first // BLOCK : block_count(last)] = [False] * (block_count(last) - first // BLOCK)

        def fill(start: int, stop: int) -> bytes | memoryview:
            if rows.step == 1 and rows.start * row_size <= start and stop <= rows.stop * row_size:
                return source.copy(start - rows.start * row_size, stop - rows.start * row_size)
            data = bytearray().join(stored_bytes(entry, self.file.read, start, stop))
            if (
                b"".join(digests_of(memoryview(data)))
                != table[start // BLOCK * DIGEST_SIZE : block_count(stop) * DIGEST_SIZE]
            ):
                raise self._damaged(name)
            for offset, piece in _overlay(source, rows, row_size, start, stop):
                data[offset - start : offset - start + len(piece)] = piece
            return memoryview(data)

        return self._rewrite(entry, entry, table, kept, fill, most_runs)

    def overwrite_in_place(self, run: Run, rows: range, values: NDArray[Any]) -> None:
        """Only for an array from `create`, which shows every write until its commit."""
        source, row_size = ArrayBytes(values, "C"), values.nbytes // len(rows)
        for start in range(rows.start * row_size, stop := min(rows.stop * row_size, run[1]), STEP):
            for offset, piece in _overlay(source, rows, row_size, start, min(start + STEP, stop)):
                self.file.write(run[0] + offset, piece)

    def with_room(self, entry: Entry, more: int, most_runs: int) -> Entry:
        """The same array, with slack for `more` bytes and as much again as it will then hold."""
        is_pieceable = len(entry.runs) < most_runs and entry.digest != UNSUMMED
        slack = entry.nbytes + 2 * more
        is_pieceable &= not outgrows_its_runs(entry.nbytes, entry.nbytes + slack)
        staying = entry.nbytes - entry.nbytes % BLOCK if is_pieceable else 0
        run = self.allocate(entry.nbytes - staying, slack, elsewhere=staying)
        self.copy(stored_bytes(entry, self.file.read, staying, entry.nbytes), run[0])
        return entry._replace(runs=(*entry.pieces(0, staying), run), slack=slack)

    def resume(self, name: str, entry: Entry) -> Appending:
        table, whole = table_of(entry, self.file.read), entry.nbytes // BLOCK
        tail = b"".join(stored_bytes(entry, self.file.read, whole * BLOCK, entry.nbytes))
        appending = Appending((table or b"")[: whole * DIGEST_SIZE], xxh3_128(tail), len(tail))
        if appending.table() != table:  # or the new digest would hide the damage
            raise self._damaged(name)
        return appending

    def extend(self, entry: Entry, rows: NDArray[Any], appending: Appending | None) -> Entry:
        """Write rows into the slack."""
        source, (offset, length, born) = ArrayBytes(rows, "C"), entry.runs[-1]
        for start in range(0, rows.nbytes, STEP):
            data = source.copy(start, min(start + STEP, rows.nbytes))
            if appending:
                appending.update(data)
            self.file.write(offset + length + start, data)
        runs = (*entry.runs[:-1], (offset, length + rows.nbytes, born))
        entry = entry._replace(nbytes=entry.nbytes + rows.nbytes, runs=runs, slack=entry.slack - rows.nbytes)
        return summed(entry, appending.table()) if appending else entry

    def sum_stored(self, entry: Entry) -> Entry:
        steps = stored_bytes(entry, self.file.read, 0, entry.nbytes)
        entry = summed(entry, b"".join(digest for step in steps for digest in digests_of(step)))
        self._intact.add(known.identity(entry))
        return entry


def _spans(old: Entry, kept: list[bool], nbytes: int, most_runs: int) -> list[tuple[int, int, Run | None]]:
    """The array's (start, stop), each with the run that holds it already, or None if it must be written.

    Each run costs a reader a mapping. While there are too many, the shortest are written again with their neighbours.
    """
    spans: list[tuple[int, int, Run | None]] = []
    start, ends = 0, list(itertools.accumulate(run[1] for run in old.runs))
    index = 0
    for is_kept, blocks in itertools.groupby(kept):
        stop = min(start + BLOCK * len(list(blocks)), nbytes)
        while is_kept and start < stop:
            while ends[index] <= start:
                index += 1
            (offset, length, born), end = old.runs[index], min(ends[index], stop)
            spans.append((start, end, (offset + length - (ends[index] - start), end - start, born)))
            start = end
        if not is_kept:
            spans.append((start, stop, None))
        start = stop
    shortest = BLOCK
    while len(spans) > most_runs:
        longer: list[tuple[int, int, Run | None]] = []
        for is_kept, group in itertools.groupby(spans, lambda span: bool(span[2]) and span[1] - span[0] > shortest):  # noqa: B023
            alike = list(group)
            longer += alike if is_kept else [(alike[0][0], alike[-1][1], None)]
        spans, shortest = longer, 2 * shortest
    return spans


def _dense_spans(rows: range, row_size: int) -> Iterable[tuple[int, int]]:
    """Byte ranges that hold the rows, and no whole block without one."""
    if (rows.step - 1) * row_size < BLOCK:
        return [(rows[0] * row_size, (rows[-1] + 1) * row_size)]
    return ((row * row_size, (row + 1) * row_size) for row in rows)


def _overlay(source: ArrayBytes, rows: range, row_size: int, start: int, stop: int) -> Iterator[tuple[int, memoryview]]:
    """The new bytes of the rows between two offsets of the array, each piece with its offset."""
    count, size = (1, len(rows) * row_size) if rows.step == 1 else (len(rows), row_size)
    origin, stride = rows.start * row_size, max(rows.step * row_size, size)
    for index in range(max((start - origin) // stride, 0), min(-(-(stop - origin) // stride), count)):
        offset = origin + index * stride
        first, last = max(start - offset, 0), min(stop - offset, size)
        if first < last:
            yield offset + first, source.peek(index * size + first, index * size + last)
