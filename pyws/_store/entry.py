"""One stored array: its row in a version's record."""

import enum
import math
import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pyws._store.dtypes import decode_dtype
from pyws._store.format import ALIGNMENT, BLOCK, DATA_START, LARGEST_NUMBER, corrupt
from pyws._store.layout import Layout
from pyws._store.values import LONGEST_NAME

MOST_DIMENSIONS = 64
DIGEST_SIZE = 16
LENGTH_SIZE = 4


class Codec(enum.StrEnum):
    RAW = "raw"
    ZEROS = "zeros"  # nothing is stored
    BLOSC = "blosc"  # a frame for each block, and the table has their lengths


class State(enum.StrEnum):
    SUMMED = "summed"  # `digest` is the hash of the only block, or of the table
    CHAINED = "chained"  # `digest` is format 1's checksum, of the whole array
    VIEW = "view"  # it has no bytes of its own, and so no digest
    FILLING = "filling"  # from `create`: its bytes may still change, so no commit holds it in this state


class Extent(NamedTuple):
    """Bytes of the file."""

    offset: int
    length: int
    born: int  # the first commit that used them


class Run(NamedTuple):
    """Consecutive bytes of an array. In a commit, all but an array's last run hold whole blocks."""

    offset: int
    length: int  # as stored
    born: int
    nbytes: int  # of the array
    codec: Codec = Codec.RAW

    @classmethod
    def raw(cls, offset: int, length: int, born: int) -> "Run":
        return cls(offset, length, born, length)

    @classmethod
    def zeros(cls, nbytes: int) -> "Run":
        return cls(0, 0, 0, nbytes, Codec.ZEROS)

    @property
    def extent(self) -> Extent:
        return Extent(self.offset, self.length, self.born)


class View(NamedTuple):
    base: str  # the part that has the bytes
    offset: int
    strides: tuple[int, ...]


class Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    order: str
    nbytes: int
    runs: tuple[Run, ...] = ()
    slack: int = 0  # room for appends behind the last run; only in the newest version
    digest: str = ""
    table: Extent | bytes | None = None  # for an array of several blocks; bytes until it is committed
    state: State = State.SUMMED
    view: View | None = None

    @property
    def is_compressed(self) -> bool:
        return any(run.codec is Codec.BLOSC for run in self.runs)

    @property
    def is_pieced(self) -> bool:
        """Whether it takes more to map it than a part of the file's one mapping."""
        return len(self.runs) > 1 or (self.nbytes > BLOCK and any(run.codec is Codec.ZEROS for run in self.runs))

    def row(self) -> tuple[Any, ...]:
        """For JSON. The usual state and codec are left out."""
        runs = [run[:3] if run.codec is Codec.RAW else run for run in self.runs]
        return (*self[:4], runs, *(self[5:8] if self.state is State.SUMMED else self[5:]))

    def without_slack(self) -> "Entry":
        return self._replace(slack=0) if self.slack else self

    def extents(self, *, with_slack: bool = False) -> Iterator[Extent]:
        for offset, length, born, _, _ in self.runs[:-1] if with_slack and self.slack else self.runs:
            if length:
                yield Extent(offset, length, born)
        if with_slack and self.slack:
            yield Extent(self.runs[-1].offset, self.runs[-1].length + self.slack, self.runs[-1].born)
        if isinstance(self.table, Extent):
            yield self.table

    def end(self) -> int:
        """How long a file must be to hold it."""
        return max([extent.offset + extent.length for extent in self.extents()], default=0)

    def layout(self, itemsize: int) -> Layout:
        """Where its items lie among its own bytes or, for a view, among its base's."""
        if self.view:
            return Layout(self.view.offset, self.shape, self.view.strides, itemsize)
        return Layout.contiguous(self.shape, itemsize, self.order)


def block_count(nbytes: int) -> int:
    return -(-nbytes // BLOCK)


def parse_extent(row: Any, size: int) -> Extent:
    """`size` is the file's."""
    offset, length, born = row
    is_typed = type(offset) is type(length) is type(born) is int
    if not (is_typed and DATA_START <= offset <= offset + length and 0 <= born <= LARGEST_NUMBER):
        raise ValueError("an extent is out of range")
    if length and offset + length > size:
        raise ValueError("the file is truncated, or an extent is out of range")
    return Extent(offset, length, born)


def _parse_run(row: Any, size: int) -> Run:
    if len(row) == 3:
        return Run.raw(*parse_extent(row, size))
    *extent, nbytes, codec = row
    if type(nbytes) is not int or nbytes < 0:
        raise ValueError("a run is out of range")
    if codec == Codec.ZEROS:
        return Run.zeros(nbytes)
    run = Run(*parse_extent(extent, size), nbytes, Codec.RAW if codec == Codec.RAW else Codec(codec))
    if run.length != nbytes if run.codec is Codec.RAW else run.length % ALIGNMENT:
        raise ValueError("a run's lengths disagree")
    return run


def _parse_view(row: Any, shape: list[int]) -> View:
    base, offset, strides = row
    is_typed = type(base) is str and all(type(each) is int and abs(each) < 1 << 63 for each in (offset, *strides))
    if not is_typed or len(strides) != len(shape):
        raise ValueError("its view is out of range")
    return View(base, offset, tuple(strides))


def _is_consistent(entry: Entry) -> bool:
    runs, nbytes = entry.runs, entry.nbytes
    if entry.slack and not (0 < entry.slack <= LARGEST_NUMBER and runs and runs[-1].codec is Codec.RAW):
        return False
    if entry.state is State.VIEW:
        return not runs and entry.table is None and nbytes > 0
    if sum([run.nbytes for run in runs]) != nbytes or any(not run.nbytes or run.nbytes % BLOCK for run in runs[:-1]):
        return False
    if entry.state is State.CHAINED:
        return entry.table is None and all(run.codec is Codec.RAW for run in runs)
    if entry.state is not State.SUMMED or len(entry.digest) != 2 * DIGEST_SIZE:
        return False
    if nbytes <= BLOCK:
        return entry.table is None
    row_size = DIGEST_SIZE + LENGTH_SIZE * entry.is_compressed
    return isinstance(entry.table, Extent) and entry.table.length == row_size * block_count(nbytes)


def parse_entry(path: str, name: str, row: Any, size: int) -> Entry:
    try:
        dtype, shape, order, nbytes, runs, slack, digest, table, *more = row
        if not more:  # in format 2, a number is format 1's checksum
            digest, more = (f"{digest:016x}", (State.CHAINED, None)) if type(digest) is int else (digest, _SUMMED)
        state, view = more
        if len(name) > LONGEST_NAME or len(shape) > MOST_DIMENSIONS:
            raise ValueError(f"over the limits of {LONGEST_NAME} characters and {MOST_DIMENSIONS} dimensions")
        state = State.SUMMED if state == State.SUMMED else State(state)
        runs = tuple([_parse_run(run, size) for run in runs])
        table = None if table is None else parse_extent(table, size)
        view = _parse_view(view, shape) if state is State.VIEW else None
        entry = Entry(dtype, tuple(shape), order, nbytes, runs, slack, digest, table, state, view)
        is_typed = type(dtype) is type(digest) is str and type(shape) is list and type(nbytes) is type(slack) is int
        if not (is_typed and order in ("C", "F") and _is_consistent(entry)):
            raise ValueError("its figures disagree")
    except (ValueError, TypeError, LookupError) as error:
        raise malformed_entry(path, name, error) from None
    return entry


_SUMMED = State.SUMMED, None


def checked_dtype(path: str, name: str, entry: Entry) -> np.dtype[Any]:
    """Apart from `parse_entry`, so that a file can be changed without the package that one of its dtypes needs."""
    try:
        dtype = decode_dtype(entry.dtype)
        for length in entry.shape:
            if type(length) is not int or not 0 <= length < 1 << 63:
                raise ValueError("its shape is out of range")
        if dtype.shape or math.prod(entry.shape) * dtype.itemsize != entry.nbytes:
            raise ValueError("its figures disagree")
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise malformed_entry(path, name, error) from None
    except ModuleNotFoundError as error:
        error.add_note(f"{name!r} in {path!r} has a dtype from that package: pip install ml_dtypes")
        raise
    return dtype


def malformed_entry(path: str, name: str, cause: object) -> OSError:
    return corrupt(path, f"the entry for {reprlib.repr(name)} is malformed ({cause})")
