"""Writing arrays into free space. Each method returns new entries, and changes no byte that an older entry holds."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from pyws._errors import StoreCorruptError
from pyws._store import compression, known
from pyws._store.alignment import alignment_for, outgrows_its_runs
from pyws._store.blocks import (
    SHARE,
    Appending,
    Blocks,
    Table,
    digests_of,
    is_zero,
    steps,
    summed,
    zero_digest,
    zero_digests,
)
from pyws._store.chunks import ArrayBytes, stored_order
from pyws._store.dtypes import decode_dtype, encode_dtype
from pyws._store.entry import Codec, Entry, Extent, Run, State, block_count
from pyws._store.extents import Space
from pyws._store.file import File
from pyws._store.format import ALIGNMENT, BLOCK
from pyws._store.parallel import in_parallel, thread_count
from pyws._store.reader import check_origin
from pyws._store.spans import Fate, Span, plan

SMALLEST_ENCODED = 4096  # a smaller array is stored as it is, even if it is zeros

Fill = Callable[[int, int], bytes | memoryview]  # an array's new bytes, from start to stop
_PADDING = bytes(ALIGNMENT)


class Written(NamedTuple):
    runs: list[Run]
    digests: bytes
    lengths: list[int]


class Stager:
    def __init__(self, file: File, space: Space, commit: int, intact: set[known.Identity], compress: bool) -> None:
        self.file, self.space, self._born, self._intact, self.compress = file, space, commit, intact, compress

    def uncompressed(self) -> "Stager":
        return Stager(self.file, self.space, self._born, self._intact, False)

    def allocate(self, length: int, slack: int = 0, *, elsewhere: int = 0) -> Run:
        """`elsewhere` is how many of the array's bytes lie in other runs."""
        return Run.raw(self.space.take(length + slack, alignment_for(elsewhere + length + slack)), length, self._born)

    def write_bytes(self, data: bytes) -> Extent:
        extent = Extent(self.space.take(len(data)), len(data), self._born)
        self.file.write(extent.offset, data)
        return extent

    def copy(self, blocks: Blocks, start: int, stop: int, offset: int) -> None:
        for first, last in steps(start, stop):
            self.file.write(offset + first - start, blocks.peek(first, last))

    # Whole arrays

    def put_small(self, arrays: Iterable[tuple[str, NDArray[Any]]], olds: Mapping[str, Entry]) -> dict[str, Entry]:
        """Arrays of one block, uncompressed, with one write for all. A program may have a hundred thousand."""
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
            elif len(data) >= SMALLEST_ENCODED and is_zero(data):
                runs = (Run.zeros(len(data)),)
            elif old and old.digest == digest and not old.is_compressed and self._is_whole(name, old):
                runs = old.runs
            else:
                runs, padding = size, -len(data) % ALIGNMENT
                pieces += data, _PADDING[:padding]
                size += len(data) + padding
            rows[name] = dtype, array.shape, order, len(data), runs, digest
        start = self.write_bytes(b"".join(pieces)).offset if size else 0
        for name, (dtype, shape, order, nbytes, runs, digest) in rows.items():
            runs = runs if type(runs) is tuple else (Run(start + runs, nbytes, self._born, nbytes),)
            rows[name] = Entry(dtype, shape, order, nbytes, runs, 0, digest)
            intact.add((runs, digest))
        return rows

    def _is_whole(self, name: str, entry: Entry) -> bool:
        return known.identity(entry) in self._intact or Blocks(self.file, name, entry).is_intact()

    def put(self, name: str, array: NDArray[Any], old: Entry | None, most_runs: int, order: str = "") -> Entry:
        """Only the blocks that differ from those of `old` are written."""
        check_origin(array)
        order = order or stored_order(array)
        entry = Entry(encode_dtype(name, array.dtype), array.shape, order, array.nbytes)
        return self.put_bytes(name, entry, ArrayBytes(array, order), old, most_runs)

    def put_bytes(self, name: str, entry: Entry, new: ArrayBytes | Blocks, old: Entry | None, most_runs: int) -> Entry:
        blocks = self._sharable(name, old, entry.nbytes)
        is_trusted = bool(old and known.identity(old) in self._intact)

        def fates_of(share: tuple[int, int]) -> list[Fate]:
            return [fate for step in steps(*share) for fate in self._fates(new, blocks, is_trusted, *step)]

        fates = list(itertools.chain(*in_parallel(fates_of, steps(0, entry.nbytes, SHARE))))
        entry = self._rewrite(entry, blocks, plan(fates, blocks, entry.nbytes, most_runs), new.copy)
        self._intact.add(known.identity(entry))
        return entry

    def put_streamed(self, entry: Entry, fill: Fill) -> Entry:
        """Uncompressed. `fill` is asked for each byte once, and in order."""
        return self.uncompressed()._rewrite(entry, None, [Span(0, entry.nbytes, Fate.WRITTEN)], fill)

    def _sharable(self, name: str, old: Entry | None, nbytes: int) -> Blocks | None:
        if old is None or old.state is not State.SUMMED or outgrows_its_runs(old.nbytes, nbytes):
            return None
        try:
            return blocks if (blocks := Blocks(self.file, name, old)).table.digests else None
        except StoreCorruptError:
            return None

    def _fates(
        self, new: ArrayBytes | Blocks, old: Blocks | None, is_trusted: bool, start: int, stop: int
    ) -> list[Fate]:
        """A compressed run holds its blocks of zeros itself, as frames of no length."""
        if self.compress and not old:
            return [Fate.WRITTEN] * block_count(stop - start)
        data, fates = memoryview(new.peek(start, stop)), []
        for first, last in steps(start, stop, BLOCK):
            block = data[first - start : last - start]
            if not self.compress and is_zero(block):
                fates.append(Fate.ZEROS)
            elif (
                old
                and xxh3_128_digest(block) == old.table.between(first, last)
                and old.codec_at(first) is not (Codec.RAW if self.compress else Codec.BLOSC)
                and (is_trusted or old.is_intact(start=first, stop=last))
            ):
                fates.append(Fate.KEPT)
            else:
                fates.append(Fate.WRITTEN)
        return fates

    def _rewrite(self, entry: Entry, old: Blocks | None, spans: list[Span], fill: Fill) -> Entry:
        """Uncompressed, all that is written goes into one new extent."""
        size = 0 if self.compress else sum(span.stop - span.start for span in spans if not span.run)
        offset = self.allocate(size, elsewhere=entry.nbytes - size).offset if size else 0
        compressed = self._write_compressed(entry, spans, fill)
        runs, digests, lengths = list[Run](), [], list[int]()
        for start, stop, fate, run in spans:
            no_frames = [0] * block_count(stop - start)
            if run and old and fate is Fate.KEPT:
                frames = list(old.table.lengths[start // BLOCK : block_count(stop)])
                written = Written([run], old.table.between(start, stop), frames or no_frames)
            elif run:
                written = Written([run], zero_digests(stop - start), no_frames)
            elif self.compress:
                written = _joined(itertools.islice(compressed, len(steps(start, stop))))
            else:
                run = Run.raw(offset, stop - start, self._born)
                written, offset = (
                    Written([run], self._write_raw(offset, start, stop, fill), no_frames),
                    offset + run.length,
                )
            runs += written.runs
            digests.append(written.digests)
            lengths += written.lengths
        entry = summed(entry._replace(runs=tuple(runs), slack=0), Table(b"".join(digests), tuple(lengths)))
        is_same = old and entry.table and entry.digest == old.entry.digest
        return entry._replace(table=old.entry.table) if old and is_same else entry

    def _write_raw(self, offset: int, start: int, stop: int, fill: Fill) -> bytes:
        digests = []
        for first, last in steps(start, stop):
            digests += digests_of(data := fill(first, last))
            self.file.write(offset + first - start, data)
        return b"".join(digests)

    def _write_compressed(self, entry: Entry, spans: list[Span], fill: Fill) -> Iterator[Written]:
        """One for each step of the spans that are written. Threads compress a batch, and this one writes it."""
        todo = [step for span in spans if not span.run for step in steps(span.start, span.stop)]
        encode, count = functools.partial(_encoded, fill, decode_dtype(entry.dtype).itemsize), 16 * thread_count()
        for index in range(0, len(todo), count):
            batch = in_parallel(encode, todo[index : index + count])
            size = sum(len(frame) for _, frames in batch for frame in frames)
            offset = self.space.take(size) if size else 0
            for (start, stop), (digests, frames) in zip(todo[index : index + count], batch, strict=True):
                if data := b"".join(frames):
                    self.file.write(offset, data)
                run = Run(offset, len(data), self._born, stop - start, Codec.BLOSC) if data else Run.zeros(stop - start)
                yield Written([run], digests, list(map(len, frames)))
                offset += len(data)

    # Parts of arrays

    def overwrite(self, name: str, entry: Entry, rows: range, values: NDArray[Any], most_runs: int) -> Entry:
        """`rows` ascend, and the entry is in C order."""
        old, row_size = Blocks(self.file, name, entry), entry.nbytes // entry.shape[0]
        source, fates = ArrayBytes(values, "C"), [Fate.KEPT] * block_count(entry.nbytes)
        for first, last in _dense_spans(rows, row_size):
            fates[first // BLOCK : block_count(last)] = [Fate.WRITTEN] * (block_count(last) - first // BLOCK)

        def fill(start: int, stop: int) -> bytes | memoryview:
            if rows.step == 1 and rows.start * row_size <= start and stop <= rows.stop * row_size:
                return source.copy(start - rows.start * row_size, stop - rows.start * row_size)
            data = old.read(start, stop)
            for offset, piece in _overlay(source, rows, row_size, start, stop):
                data[offset - start : offset - start + len(piece)] = piece
            return data

        return self._rewrite(entry, old, plan(fates, old, entry.nbytes, most_runs), fill)

    def overwrite_in_place(self, run: Run, rows: range, values: NDArray[Any]) -> None:
        """Only for an array from `create`, which shows every write."""
        source, row_size = ArrayBytes(values, "C"), values.nbytes // len(rows)
        for start, stop in steps(rows.start * row_size, min(rows.stop * row_size, run.length)):
            for offset, piece in _overlay(source, rows, row_size, start, stop):
                self.file.write(run.offset + offset, piece)

    def with_room(self, name: str, entry: Entry, more: int, most_runs: int) -> Entry:
        """The same array, with slack for `more` bytes and as much again as it will then hold."""
        blocks, slack = Blocks(self.file, name, entry), entry.nbytes + 2 * more
        is_pieceable = len(entry.runs) < most_runs and entry.state is State.SUMMED
        is_pieceable &= not outgrows_its_runs(entry.nbytes, entry.nbytes + slack)
        staying = entry.nbytes - entry.nbytes % BLOCK if is_pieceable else 0
        run = self.allocate(entry.nbytes - staying, slack, elsewhere=staying)
        self.copy(blocks, staying, entry.nbytes, run.offset)
        return entry._replace(runs=(*(piece for _, piece in blocks.pieces(0, staying)), run), slack=slack)

    def extend(self, entry: Entry, rows: NDArray[Any], appending: Appending | None) -> Entry:
        """Write rows into the slack."""
        source, last = ArrayBytes(rows, "C"), entry.runs[-1]
        for start, stop in steps(0, rows.nbytes):
            data = source.copy(start, stop)
            if appending:
                appending.update(data)
            self.file.write(last.offset + last.length + start, data)
        runs = (*entry.runs[:-1], Run.raw(last.offset, last.length + rows.nbytes, last.born))
        entry = entry._replace(nbytes=entry.nbytes + rows.nbytes, runs=runs, slack=entry.slack - rows.nbytes)
        return summed(entry, appending.table()) if appending else entry

    def sum_stored(self, name: str, entry: Entry) -> Entry:
        blocks = Blocks(self.file, name, entry)
        digests = in_parallel(lambda step: b"".join(digests_of(blocks.peek(*step))), steps(0, entry.nbytes))
        entry = summed(entry, Table(b"".join(digests)))
        self._intact.add(known.identity(entry))
        return entry


def _encoded(fill: Fill, itemsize: int, step: tuple[int, int]) -> tuple[bytes, list[bytes]]:
    data, digests, frames = memoryview(fill(*step)), [], []
    for start, stop in steps(0, len(data), BLOCK):
        is_empty = is_zero(block := data[start:stop])
        digests.append(zero_digest(len(block)) if is_empty else xxh3_128_digest(block))
        frames.append(b"" if is_empty else compression.compress(block, itemsize))
    return b"".join(digests), frames


def _joined(pieces: Iterable[Written]) -> Written:
    """Compressed runs that follow one another in the file become one, and take in the zeros between them."""
    runs, digests, lengths = list[Run](), [], []
    for (run,), digest, frames in pieces:
        last = runs[-1] if runs else None
        if last and (not run.length or last.offset + last.length == run.offset):
            runs[-1] = last._replace(length=last.length + run.length, nbytes=last.nbytes + run.nbytes)
        else:
            runs.append(run)
        digests.append(digest)
        lengths += frames
    return Written(runs, b"".join(digests), lengths)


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
