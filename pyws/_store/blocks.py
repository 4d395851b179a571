"""An array's blocks: their digests, and the one reader of their bytes."""

import bisect
import functools
import itertools
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from xxhash import xxh3_128, xxh3_128_digest

from pyws._errors import StoreCorruptError
from pyws._store import compression, format1
from pyws._store.entry import DIGEST_SIZE, LENGTH_SIZE, Codec, Entry, Extent, Run, State, block_count
from pyws._store.format import ALIGNMENT, BLOCK, corrupt
from pyws._store.parallel import in_parallel

STEP = 8 * BLOCK  # what is read, hashed and written at a time, so that it stays in the CPU's cache
SHARE = 8 * STEP  # what a thread takes at a time: two threads that fault in one huge page would both clear it
ZERO_BLOCK = bytes(BLOCK)

Advance = Callable[[int], object]


class Source(Protocol):
    """A file, or a mapping of one."""

    path: str

    def read(self, offset: int, length: int) -> bytes | memoryview: ...
    def read_into(self, offset: int, target: memoryview) -> bool: ...


def is_zero(data: bytes | memoryview) -> bool:
    """For at most a block."""
    return ZERO_BLOCK.startswith(data)


@functools.lru_cache(64)
def zero_digest(nbytes: int) -> bytes:
    return xxh3_128_digest(bytes(nbytes))


def digests_of(data: bytes | memoryview) -> list[bytes]:
    view = memoryview(data)
    return [xxh3_128_digest(view[start : start + BLOCK]) for start in range(0, len(view), BLOCK)]


def zero_digests(nbytes: int) -> bytes:
    return zero_digest(BLOCK) * (nbytes // BLOCK) + (zero_digest(nbytes % BLOCK) if nbytes % BLOCK else b"")


def steps(start: int, stop: int, size: int = STEP) -> list[tuple[int, int]]:
    return [(first, min(first + size, stop)) for first in range(start, stop, size)]


class Table(NamedTuple):
    digests: bytes  # of each block's bytes in the array, laid end to end
    lengths: tuple[int, ...] = ()  # of each block's frame, or 0; empty for an array with no compressed run

    def between(self, start: int, stop: int) -> bytes:
        """The digests of the blocks that hold these bytes."""
        return self.digests[start // BLOCK * DIGEST_SIZE : block_count(stop) * DIGEST_SIZE]


def summed(entry: Entry, table: Table) -> Entry:
    if len(table.digests) == DIGEST_SIZE:
        return entry._replace(digest=table.digests.hex(), table=None, state=State.SUMMED)
    data = table.digests + (struct.pack(f"<{len(table.lengths)}I", *table.lengths) if entry.is_compressed else b"")
    return entry._replace(digest=xxh3_128_digest(data).hex(), table=data or None, state=State.SUMMED)


class Blocks:
    """The bytes of an entry that is no view. Each method raises StoreCorruptError for damage that it meets."""

    def __init__(self, source: Source, name: str, entry: Entry) -> None:
        self.source, self.name, self.entry = source, name, entry
        self._starts = [0, *itertools.accumulate([run.nbytes for run in entry.runs])]
        self._table: Table | None = None
        self._frames: list[int] = []  # the lengths of all frames before each block's
        self._is_chain_checked = False

    def damaged(self) -> StoreCorruptError:
        return corrupt(self.source.path, f"the array {self.name!r} fails its checksum")

    @property
    def table(self) -> Table:
        if self._table is None:
            table = self._read_table()
            self._frames = [0, *itertools.accumulate(table.lengths)]
            self._table = table
        return self._table

    def check_size(self) -> None:
        """Before memory is taken for it. A run of zeros can claim any size, but a table must be there for it."""
        if self.entry.table and not self.table.digests:
            raise self.damaged()

    def _read_table(self) -> Table:
        entry = self.entry
        if entry.table is None:
            try:
                digest = bytes.fromhex(entry.digest) if entry.nbytes else b""
            except ValueError:
                raise self.damaged() from None
            return Table(digest, (entry.runs[0].length,) if entry.is_compressed else ())
        data = entry.table
        if isinstance(data, Extent):
            data = bytes(self.source.read(data.offset, data.length))
        if xxh3_128_digest(data).hex() != entry.digest:
            raise self.damaged()
        size = block_count(entry.nbytes) * DIGEST_SIZE
        lengths = struct.unpack_from(f"<{(len(data) - size) // LENGTH_SIZE}I", data, size)
        for start, run in zip(self._starts, entry.runs, strict=False):
            if run.codec is Codec.BLOSC:
                own = lengths[start // BLOCK : block_count(start + run.nbytes)]
                if sum(own) != run.length or any(length % ALIGNMENT for length in own):
                    raise self.damaged()
        return Table(data[:size], lengths)

    def codec_at(self, start: int) -> Codec:
        return self.entry.runs[bisect.bisect(self._starts, start) - 1].codec

    def pieces(self, start: int, stop: int) -> Iterator[tuple[int, Run]]:
        """The parts of runs that hold these bytes, each with its start. Compressed ones part only between blocks."""
        index, stop = bisect.bisect(self._starts, start) - 1, min(stop, self.entry.nbytes)
        while start < stop:
            run, first, end = self.entry.runs[index], self._starts[index], min(self._starts[index + 1], stop)
            if run.codec is Codec.RAW:
                yield start, Run.raw(run.offset + start - first, end - start, run.born)
            elif run.codec is Codec.BLOSC and any(self.table.lengths[start // BLOCK : block_count(end)]):
                base, low, high = (self._frames[block_count(each)] for each in (first, start, end))
                yield start, Run(run.offset + low - base, high - low, run.born, end - start, Codec.BLOSC)
            else:
                yield start, Run.zeros(end - start)
            start, index = end, index + 1

    # Unchecked

    def _decode(self, start: int, run: Run, target: memoryview) -> None:
        """Zeros are left to the target, which must hold them already."""
        if run.codec is Codec.RAW and not self.source.read_into(run.offset, target):
            raise self.damaged()
        if run.codec is Codec.BLOSC:
            frames = memoryview(self.source.read(run.offset, run.length))
            for length in self.table.lengths[start // BLOCK : block_count(start + run.nbytes)]:
                if length and not compression.decompress(frames[:length], target[:BLOCK]):
                    raise self.damaged()
                frames, target = frames[length:], target[BLOCK:]

    def peek(self, start: int, stop: int) -> bytes | memoryview:
        """The bytes as they are stored now, without a copy where that is possible."""
        pieces = list(self.pieces(start, stop))
        if len(pieces) == 1 and (run := pieces[0][1]).codec is Codec.RAW:
            return self.source.read(run.offset, run.length)
        data = memoryview(bytearray(sum(run.nbytes for _, run in pieces)))
        for first, run in pieces:
            self._decode(first, run, data[first - start : first - start + run.nbytes])
        return data

    def copy(self, start: int, stop: int) -> bytes | memoryview:
        return bytes(self.peek(start, stop))

    # Checked

    def _check_blocks(self, start: int, stop: int, target: memoryview | None = None) -> None:
        """With a target, its copy is what gets checked, so a change to the file cannot slip in."""
        for first, run in self.pieces(start, stop):
            if run.codec is Codec.ZEROS:
                found = zero_digests(run.nbytes)
            elif target is None:
                found = b"".join(digests_of(self.peek(first, first + run.nbytes)))
            else:
                found = self._decode_and_hash(first, run, target[first - start : first - start + run.nbytes])
            if self.entry.state is State.SUMMED and found != self.table.between(first, first + run.nbytes):
                raise self.damaged()

    def _decode_and_hash(self, start: int, run: Run, target: memoryview) -> bytes:
        """Each step drives the interpreter out of the CPU's cache, so the loop over them does little else."""
        if run.codec is not Codec.RAW:
            self._decode(start, run, target)
            return b"".join(digests_of(target))
        read_into, offset, digests = self.source.read_into, run.offset, []
        for done in range(0, len(target), STEP):
            if not read_into(offset + done, step := target[done : done + STEP]):
                raise self.damaged()
            digests += digests_of(step)
        return b"".join(digests)

    def _check_chain(self, read: Callable[[int, int], bytes | memoryview]) -> None:
        if format1.checksum(read, self.entry.nbytes) != self.entry.digest:
            raise self.damaged()
        self._is_chain_checked = True

    def check(self, start: int, stop: int, advance: Advance = int) -> None:
        """Check the blocks that hold these bytes."""
        if self.entry.state is State.CHAINED:
            if not self._is_chain_checked:
                self._check_chain(self.peek)
            advance(stop - start)
        elif self.entry.state is State.SUMMED:
            for first, last in steps(start - start % BLOCK, min(stop + -stop % BLOCK, self.entry.nbytes)):
                self._check_blocks(first, last)
                advance(last - first)

    def is_intact(self, advance: Advance = int, start: int = 0, stop: int | None = None) -> bool:
        try:
            self.check(start, self.entry.nbytes if stop is None else stop, advance)
        except StoreCorruptError:
            return False
        return True

    def read(self, start: int, stop: int) -> memoryview:
        """A checked copy."""
        first, last = start - start % BLOCK, min(stop + -stop % BLOCK, self.entry.nbytes)
        self.read_into(first, data := memoryview(bytearray(last - first)))
        return data[start - first : stop - first]

    def read_into(self, start: int, target: memoryview) -> None:
        """Fill a buffer of zeros with checked bytes. Its pages that stay zero are not touched."""
        stop, nbytes, runs = start + len(target), self.entry.nbytes, self.entry.runs
        if 0 < len(target) == nbytes <= BLOCK and self.entry.state is State.SUMMED:  # there may be 100,000 such arrays
            self._decode(0, runs[0], target)
            if xxh3_128_digest(target).hex() != self.entry.digest:
                raise self.damaged()
            return
        first = min(start + -start % BLOCK, stop)
        last = max(stop if stop == nbytes else stop - stop % BLOCK, first)
        for low, high in (start, first), (last, stop):  # parts of blocks
            if low < high:
                target[low - start : high - start] = self.read(low, high)

        shared = np.frombuffer(target, np.uint8)

        def fill(share: tuple[int, int]) -> None:
            self._check_blocks(*share, shared[share[0] - start : share[1] - start].data)

        in_parallel(fill, steps(first, last, SHARE))
        if self.entry.state is State.CHAINED:
            if len(target) == nbytes:
                self._check_chain(lambda low, high: target[low:high])
            else:
                self.check(start, stop)


class Appending:
    """The digests of an array that grows, without reading its last block again for each append."""

    def __init__(self, whole_blocks: bytes, last: xxh3_128, filled: int) -> None:
        self._whole_blocks, self._last, self._filled = bytearray(whole_blocks), last, filled

    @classmethod
    def to(cls, blocks: Blocks) -> "Appending":
        """The last block is checked, or its new digest would hide any damage."""
        nbytes = blocks.entry.nbytes
        tail = blocks.read(nbytes - nbytes % BLOCK, nbytes)
        return cls(blocks.table.between(0, nbytes - len(tail)), xxh3_128(tail), len(tail))

    def copy(self) -> "Appending":
        return Appending(bytes(self._whole_blocks), self._last.copy(), self._filled)

    def update(self, data: memoryview) -> None:
        while data:
            piece, data = data[: BLOCK - self._filled], data[BLOCK - self._filled :]
            self._last.update(piece)
            self._filled += len(piece)
            if self._filled == BLOCK:
                self._whole_blocks += self._last.digest()
                self._last, self._filled = xxh3_128(), 0

    def table(self) -> Table:
        return Table(bytes(self._whole_blocks) + self._last.digest() * bool(self._filled))
