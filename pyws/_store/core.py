"""`pyws.open` and `Store`."""

import errno
import functools
import io
import math
import operator
import os
import reprlib
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from itertools import islice
from types import FrameType
from typing import Any, Self, SupportsIndex, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pyws._errors import NoRoomError, StoreUnusableError
from pyws._store import background
from pyws._store.attrs import json_value
from pyws._store.entry import Entry, checked_dtype
from pyws._store.format import Slot, corrupt
from pyws._store.rows import row_index, rows_as, rows_of
from pyws._store.snapshot import Snapshot
from pyws._store.stored import StoredArray
from pyws._store.transaction import Transaction
from pyws._store.values import CheckedMapping, absolute_path, check_dtype, check_name, check_timeout, storable_array
from pyws._store.writer import Writer
from pyws._text import format_bytes, html_table

_FLAGS = {"a": os.O_CREAT, "w": os.O_CREAT, "x": os.O_CREAT | os.O_EXCL}

Result = TypeVar("Result")


def open(
    path: str | os.PathLike[str],
    mode: str = "r",
    *,
    version: int | str | None = None,
    verify: bool = True,
    timeout: float | None = None,
) -> "Store":
    """Open a file of named arrays.

    Parameters
    ----------
    path : str or path-like
    mode : {"r", "a", "w", "x"}
        To read; to change or create; to replace or create; only to create.
    version : int or str, optional
        For reading: a number or a tag from `history`, or a negative count from the end.
    verify : bool
        Check an array of at most 256 MiB when it is first used.
    timeout : float, optional
        How many seconds to wait for another writer to close the file.

    Raises
    ------
    StoreLockedError
        If another writer has the file.
    StoreCorruptError
        If it is damaged, or not a pyws file.

    Examples
    --------
    >>> with pyws.open("data.pyws", "w") as store:
    ...     store["weights"] = np.ones(3)
    """
    return Store(path, mode, version=version, verify=verify, timeout=timeout)


class _Reading:
    def __init__(self, snapshot: Snapshot, version: int | str | None) -> None:
        self.snapshot = snapshot
        self.contents = snapshot.catalogue.newest if version is None else snapshot.version(snapshot.number_of(version))

    @functools.cached_property
    def attrs(self) -> dict[str, Any]:
        return self.contents.attrs(self.snapshot.path)


class Store(MutableMapping[str, NDArray[Any]]):
    """Named arrays in one file, with one writer and any number of readers. `pyws.open` has the arguments.

    Changes are staged until `commit`. As a context manager, it commits on success and rolls back on an exception.
    A store that is open for reading pickles as a reference to its commit, which is valid while the sender stays open.
    """

    _reading: _Reading | None = None
    _writer: Writer | None = None
    _running: FrameType | None = None
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        path: str | os.PathLike[str],
        mode: str = "r",
        *,
        version: int | str | None = None,
        verify: bool = True,
        timeout: float | None = None,
    ) -> None:
        if mode != "r" and mode not in _FLAGS:
            raise ValueError(f'mode must be "r", "a", "w" or "x", not {mode!r}')
        if mode != "r" and version is not None:
            raise ValueError('only the newest version can be changed, so version= needs mode "r"')
        check_timeout(timeout)
        self._path, self._mode, self._version, self._verify = absolute_path(path), mode, version, verify
        background.wait_for_save(self._path)
        if mode == "r":
            self._read_from(Snapshot(self._path))
            return
        self._lock, writer = threading.RLock(), Writer(self._path)
        try:
            may_replace = None if mode == "a" else lambda _: True
            writer.open(_FLAGS[mode], timeout, may_replace=may_replace, starts_empty=mode == "w")
            writer.transaction.is_changed = mode == "w"
            self._writer = writer
        except BaseException:
            writer.close()
            raise

    def _read_from(self, snapshot: Snapshot) -> None:
        self._reading = _Reading(snapshot, self._version)

    @property
    def path(self) -> str:
        """The file's absolute path."""
        return self._path

    @property
    def mode(self) -> str:
        """The mode that it was opened in."""
        return self._mode

    def _with_writer(self, act: Callable[[Writer], Result]) -> Result:
        if self._reading:
            raise io.UnsupportedOperation(f'{self._path!r} is open for reading; use mode "a" to change it')
        if not self._writer:
            raise ValueError(f"the store {self._path!r} is closed")
        with self._lock:
            # The stack tells, since a flag that an interrupt had left set would refuse for ever.
            if self._running and any(frame is self._running for frame, _ in traceback.walk_stack(sys._getframe())):
                raise StoreUnusableError(errno.EBUSY, "a signal handler cannot use a store in mid-call", self._path)
            if not (writer := self._writer):
                raise ValueError(f"the store {self._path!r} is closed")
            try:
                self._running = sys._getframe()
                return act(writer)
            except NoRoomError:
                if writer.file.is_open:
                    writer.give_space_back()
                raise
            finally:
                self._running = None

    def _change(self, act: Callable[[Transaction], Result]) -> Result:
        return self._with_writer(lambda writer: act(writer.transaction))

    # Reading

    @property
    def _entries(self) -> Mapping[str, Entry]:
        reading = self._reading
        return reading.contents.arrays if reading else self._change(lambda staged: staged.arrays)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """A read-only array, mapped from the file. Later changes to the store never show in it.

        One of more than 256 MiB is not checked, as that would read all of it: `read` checks any part.
        """
        if reading := self._reading:
            contents = reading.contents
            return reading.snapshot.reader.array(name, contents.arrays[name], contents.parts, verify=self._verify)
        return self._change(lambda staged: staged.array(name, verify=self._verify))

    def read(self, name: str, rows: slice | range | SupportsIndex | None = None) -> NDArray[Any]:
        """A checked, writable copy of some rows of an array, at a cost that follows the rows.

        Parameters
        ----------
        name : str
        rows : slice or int, optional
            Along axis 0. By default, the whole array.

        Raises
        ------
        StoreCorruptError
            If a block that holds some of them is damaged.
        """
        if reading := self._reading:
            stored = StoredArray(reading.snapshot.reader, name, reading.contents.arrays[name], reading.contents.parts)
        else:
            stored = self._change(lambda staged: staged.stored(name))
        return stored[... if rows is None else row_index(name, stored.shape, rows)]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """JSON values by name, committed with the arrays."""
        return _Attributes(self)

    def _attrs(self, *, to_change: bool) -> dict[str, Any]:
        reading = self._reading
        return reading.attrs if reading and not to_change else self._change(lambda staged: staged.attrs)

    def refresh(self) -> None:
        """Move a reader to the newest commit. Arrays that were read before stay as they are."""
        if self._reading:
            self._read_from(Snapshot(self._path))
        else:
            self._with_writer(id)

    def verify(self) -> None:
        """Check every checksum, of the kept versions too. Damage to one of two copies gives a `RuntimeWarning`.

        Raises
        ------
        StoreCorruptError
            Naming the damaged arrays, or if the first save to the file never finished.
        """

        def damaged_in(staged: Transaction) -> list[str]:
            entries = [*staged.arrays.items(), *staged.parts.items()]
            return [name for name, entry in entries if not staged.reader(entry).is_intact(name, entry)]

        if snapshot := self._reading and self._reading.snapshot:
            snapshot.check_committed(may_be_new_store=True)
            if warning := snapshot.header_warning():
                warnings.warn(f"{self._path!r}: {warning}", RuntimeWarning, stacklevel=2)
        if damaged := snapshot.all_damage() if snapshot else self._change(damaged_in):
            raise corrupt(self._path, "these arrays fail their checksums: " + ", ".join(map(repr, damaged)))

    # Staging

    def __setitem__(self, name: str, array: ArrayLike) -> None:
        """Stage an array. Only the blocks that differ from the name's present array are written."""
        checked = [(check_name(name), storable_array(name, array))]
        self._change(lambda staged: staged.put(checked))

    def update(self, other: Any = (), /, **arrays: ArrayLike) -> None:
        """Stage several arrays, as `dict.update` would."""
        for given in (other, arrays):
            if type(given) is dict and set(map(type, given.values())) == {np.ndarray}:  # small ones share a write
                checked = [(check_name(name), storable_array(name, array)) for name, array in given.items()]
                self._change(lambda staged: staged.put(checked))  # noqa: B023
            else:
                super().update(cast(Any, given))

    def setdefault(self, name: str, default: ArrayLike | None = None) -> NDArray[Any]:
        """The stored array, which is read-only. If there is none, `default` is staged first."""
        if name not in self:
            self[name] = cast(ArrayLike, default)
        return self[name]

    def __delitem__(self, name: str) -> None:
        self._change(lambda staged: staged.delete(name))

    def clear(self) -> None:
        """Stage the removal of every array."""
        for name in self:
            del self[name]

    def create(
        self, name: str, shape: SupportsIndex | Sequence[SupportsIndex], dtype: DTypeLike = float
    ) -> NDArray[Any]:
        """Stage an array of zeros that lies in the file, to be filled in place. It may be larger than RAM.

        Parameters
        ----------
        name : str
        shape : int or sequence of int
        dtype : data-type

        Returns
        -------
        ndarray
            Each commit saves the writes to it, until `close` or `rollback` makes it read-only.
        """
        check_dtype(check_name(name), np.dtype(dtype))
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        if min(lengths, default=0) < 0 or math.prod(lengths) * np.dtype(dtype).itemsize >= 1 << 62:
            raise ValueError(f"cannot create {name!r}: its shape {lengths} is negative or too large")
        item = np.zeros((), dtype)  # NumPy gives unsized text a width, and turns a subarray dtype into axes
        lengths = np.broadcast_to(item, lengths + item.shape).shape
        return self._change(lambda staged: staged.create(name, lengths, item.dtype))

    def _changing_rows(self, name: str, act: Callable[[Entry | None], None]) -> None:
        """Converting rows may run the caller's code, so that happens between two calls, under one hold of the lock."""
        self._with_writer(id)
        with self._lock:
            act(self._entries.get(check_name(name)))

    def append(self, name: str, rows: ArrayLike) -> None:
        """Add rows along axis 0, at a cost that follows the rows. If there is no such array, make it from them.

        Raises
        ------
        TypeError
            If the array's dtype would change the values.
        ValueError
            If the rows have another shape than the array's.
        """

        def append_to(entry: Entry | None) -> None:
            array = rows_as(name, rows, checked_dtype(self._path, name, entry)) if entry else storable_array(name, rows)
            if not array.ndim:
                raise ValueError(f"cannot append a scalar to {name!r}: pass rows, as in [value]")
            if entry and (not entry.shape or array.shape[1:] != entry.shape[1:]):
                raise ValueError(f"cannot append shape {array.shape} to {name!r}, of shape {entry.shape}")
            self._change(lambda staged: staged.append(name, array))

        self._changing_rows(name, append_to)

    def write(self, name: str, rows: slice | range | SupportsIndex, values: ArrayLike) -> None:
        """Replace some rows of an array, as ``array[rows] = values`` would, at a cost that follows the rows.

        Parameters
        ----------
        name : str
        rows : slice or int
            Along axis 0.
        values : array-like
            They are broadcast to the rows, and must keep their values in the array's dtype.

        Raises
        ------
        KeyError, IndexError, TypeError, ValueError
            For an unknown name, a row out of range, values that would change, and a shape that does not fit.
        """

        def write_to(entry: Entry | None) -> None:
            if entry is None:
                raise KeyError(name)
            chosen, array = rows_of(
                name, entry.shape, rows, rows_as(name, values, checked_dtype(self._path, name, entry))
            )
            if array.nbytes:
                self._change(lambda staged: staged.write(name, chosen, array))

        self._changing_rows(name, write_to)

    # Committing

    def commit(self) -> None:
        """Make all that is staged durable, as one: after a crash the file has all of it or none."""
        self._with_writer(lambda writer: writer.commit(is_last=False))

    def rollback(self) -> None:
        """Forget all that is staged."""
        self._with_writer(Writer.rollback)

    def close(self) -> None:
        """Commit what is staged, and let go of the file. Arrays that were read stay valid."""
        self._close(commit=True)

    def _close(self, *, commit: bool) -> None:
        def close(writer: Writer) -> None:
            try:
                if commit and writer.file.is_open:
                    writer.commit()
            finally:
                try:
                    writer.close()
                finally:
                    self._writer = writer if writer.file.is_open else None

        self._reading = None
        if self._writer and not self._writer.file.is_open:  # as in a forked child, where the lock may be held for good
            self._writer = None
        if self._writer:
            with self._lock:
                if self._writer:
                    self._with_writer(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._close(commit=kind is None)

    def __del__(self) -> None:
        if self._writer and self._writer.file.is_open:
            try:
                if self._writer.has_staged_work:
                    message = f"{self._path!r} was never committed or closed, so its staged changes are lost"
                    warnings.warn(message, RuntimeWarning, stacklevel=1)
            finally:
                self._writer.file.close()

    def __getstate__(self) -> tuple[Any, ...]:
        if not (reading := self._reading):
            raise TypeError(f"only a store that is open for reading can be pickled; pass its path, {self._path!r}")
        options = {"version": self._version, "verify": self._verify}
        return self._path, tuple(reading.snapshot.catalogue.slot), *options.items()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._path, slot, options = *state[:2], dict(state[2:])
        self._mode, self._version, self._verify = "r", options.get("version"), options.get("verify", True)
        self._read_from(Snapshot(self._path, wanted=Slot(*slot)))

    def __dask_tokenize__(self) -> object:
        return type(self).__name__, self.__getstate__()

    # Showing

    def __repr__(self) -> str:
        contents = f"{len(self)} arrays" if self._writer or self._reading else "closed"
        return f"<pyws.Store {self._path!r}, mode {self._mode!r}: {contents}>"

    def _repr_html_(self) -> str | None:
        if not (self._writer or self._reading):
            return None
        listed = islice(listing(self._path, self._entries), 100)
        rows: list[Sequence[object]] = [(*row[:3], format_bytes(row[3])) for row in listed]
        rows += [(f"attrs[{name!r}]", reprlib.repr(value), "", "") for name, value in islice(self.attrs.items(), 100)]
        return html_table(f"{self._path}: {len(self)} arrays", ("name", "dtype", "shape", "size"), rows)


def listing(path: str, entries: Mapping[str, Entry]) -> Iterator[tuple[str, str, tuple[int, ...], int]]:
    for name, entry in entries.items():
        module, _, kind = entry.dtype.partition(".")
        yield name, kind if module == "ml_dtypes" else str(checked_dtype(path, name, entry)), entry.shape, entry.nbytes


class _Attributes(CheckedMapping[Any]):
    """Always those of the store's present commit or transaction, which a rollback or a refresh replaces."""

    def __init__(self, store: Store) -> None:
        super().__init__(json_value)
        self._store = store

    def _readable(self) -> dict[str, Any]:
        return self._store._attrs(to_change=False)

    def _writable(self) -> dict[str, Any]:
        return self._store._attrs(to_change=True)


Store.__module__ = "pyws"
