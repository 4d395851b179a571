"""`pyws.open` and `Store`."""

import contextlib
import io
import math
import operator
import os
import reprlib
import threading
import warnings
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from itertools import islice
from typing import Any, NoReturn, Self, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from pyws._stats import format_bytes, html_table
from pyws._store.catalogue import Catalogue
from pyws._store.format import corrupt
from pyws._store.rows import rows_as
from pyws._store.snapshot import Snapshot
from pyws._store.writer import Writer
from pyws._values import CheckedMapping, absolute_path, check_dtype, check_name, json_value, storable_array

_FLAGS = {"a": os.O_CREAT, "w": os.O_CREAT, "x": os.O_CREAT | os.O_EXCL}


def open(path: str | os.PathLike[str], mode: str = "r") -> "Store":
    """Open a file of arrays: "r" to read, "a" to change or create, "w" to replace or create, "x" only to create."""
    return Store(path, mode)


class Store(MutableMapping[str, NDArray[Any]]):
    """Named arrays in one file, with one writer and any number of readers. Changes are staged until a commit."""

    _snapshot: Snapshot | None = None
    _writer: Writer | None = None
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, path: str | os.PathLike[str], mode: str = "r") -> None:
        if mode != "r" and mode not in _FLAGS:
            raise ValueError(f'mode must be "r", "a", "w" or "x", not {mode!r}')
        self._path, self._mode = absolute_path(path), mode
        self._lock: Any = contextlib.nullcontext() if mode == "r" else threading.RLock()  # a snapshot never changes
        if mode == "r":
            self._snapshot = Snapshot.newest(self._path)
            return
        self._writer = Writer.open(self._path, _FLAGS[mode], may_replace=lambda _: mode == "w")
        if mode == "w":
            self._writer.replace_all({}, {})

    @property
    def path(self) -> str:
        return self._path

    @property
    def mode(self) -> str:
        return self._mode

    def _source(self) -> Writer | Snapshot:
        source = self._writer or self._snapshot
        if source is None:
            raise ValueError(f"the store {self._path!r} is closed")
        return source

    @property
    def _catalogue(self) -> Catalogue:
        return self._source().catalogue

    @contextlib.contextmanager
    def _writing(self) -> Iterator[Writer]:
        with self._lock:
            writer = self._source()
            if not isinstance(writer, Writer):
                raise io.UnsupportedOperation(f'{self._path!r} is open for reading; use mode "a" to change it')
            yield writer

    # Reading

    def __getitem__(self, name: str) -> NDArray[Any]:
        """A read-only array, mapped from the file. Later changes to the store never show in it."""
        with self._lock:
            return self._source().array(name)

    def __contains__(self, name: object) -> bool:
        return name in self._catalogue.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._catalogue.arrays))

    def __len__(self) -> int:
        return len(self._catalogue.arrays)

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """JSON values, committed with the arrays."""
        return _Attributes(self)

    def refresh(self) -> None:
        """Move a reader to the newest commit. Arrays that were read before stay as they are."""
        with self._lock:
            if isinstance(self._source(), Snapshot):
                self._snapshot = Snapshot.newest(self._path)

    def verify(self) -> None:
        """Check every checksum. A StoreCorruptError names the damaged arrays."""
        if damaged := self._damaged(lambda _: None):
            raise corrupt(self._path, "these arrays fail their checksums: " + ", ".join(map(repr, damaged)))

    def _damaged(self, advance: Callable[[int], object]) -> list[str]:
        with self._lock:
            return [name for name in self if not self._source().is_intact(name, advance)]

    # Staging

    def __setitem__(self, name: str, array: ArrayLike) -> None:
        with self._writing() as writer:
            writer.put(check_name(name), storable_array(name, array))

    def __delitem__(self, name: str) -> None:
        with self._writing() as writer:
            writer.delete(name)

    def clear(self) -> None:
        for name in self:
            del self[name]

    def create(
        self, name: str, shape: SupportsIndex | Sequence[SupportsIndex], dtype: DTypeLike = float
    ) -> NDArray[Any]:
        """A zeroed, writable array in the file, to fill in place before the commit."""
        check_dtype(check_name(name), np.dtype(dtype))
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        if min(lengths, default=0) < 0 or math.prod(lengths) * np.dtype(dtype).itemsize >= 1 << 62:
            raise ValueError(f"cannot create {name!r}: its shape {lengths} is negative or too large")
        item = np.zeros((), dtype)  # NumPy gives unsized text a width, and turns a subarray dtype into axes
        with self._writing() as writer:
            return writer.create(name, np.broadcast_to(item, lengths + item.shape).shape, item.dtype)

    def append(self, name: str, rows: ArrayLike) -> None:
        """Add rows along axis 0, or make the array from them."""
        with self._writing() as writer:
            entry, dtype = writer.catalogue.entry(name) if check_name(name) in self else (None, None)
            array = storable_array(name, rows) if dtype is None else rows_as(name, rows, dtype)
            if not array.ndim:
                raise ValueError(f"cannot append a scalar to {name!r}: pass rows, as in [value]")
            if entry is None:
                writer.put(name, array, appendable=True)
            elif entry.shape and list(array.shape[1:]) == entry.shape[1:]:
                writer.append(name, array)
            else:
                raise ValueError(f"cannot append shape {array.shape} to {name!r}, of shape {tuple(entry.shape)}")

    # Committing

    def commit(self) -> None:
        """Make all that is staged durable, as one."""
        with self._writing() as writer:
            writer.commit()

    def rollback(self) -> None:
        """Forget all that is staged."""
        with self._writing() as writer:
            writer.rollback()

    def close(self) -> None:
        """Commit what is staged, and let go of the file. Arrays stay valid."""
        self._close(commit=True)

    def _close(self, *, commit: bool) -> None:
        with self._lock:
            writer, self._writer, self._snapshot = self._writer, None, None
            if writer:
                writer.finish(commit=commit)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._close(commit=kind is None)

    def __del__(self) -> None:
        if self._writer:
            lost = self._writer.journal.file.is_open and self._writer.has_staged_work
            self._writer.close()
            if lost:
                message = f"{self._path!r} was never committed or closed, so its staged changes are lost"
                warnings.warn(message, RuntimeWarning, stacklevel=1)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a Store cannot be pickled; pass its path, {self._path!r}, and open that in the other process")

    # Showing

    def _rows(self) -> Iterator[tuple[str, str, tuple[int, ...], int]]:
        for name in self:
            entry, dtype = self._catalogue.entry(name)
            yield name, str(dtype), tuple(entry.shape), entry.nbytes

    def __repr__(self) -> str:
        contents = f"{len(self)} arrays" if self._writer or self._snapshot else "closed"
        return f"<pyws.Store {self._path!r}, mode {self._mode!r}: {contents}>"

    def _repr_html_(self) -> str | None:
        if not (self._writer or self._snapshot):
            return None
        rows: list[Sequence[object]] = [(*row[:3], format_bytes(row[3])) for row in islice(self._rows(), 100)]
        rows += [(f"attrs[{name!r}]", reprlib.repr(value), "", "") for name, value in islice(self.attrs.items(), 100)]
        return html_table(f"{self._path}: {len(self)} arrays", ("name", "dtype", "shape", "size"), rows)


class _Attributes(CheckedMapping[Any]):
    """Always those of the store's present catalogue, which a rollback or a refresh replaces."""

    def __init__(self, store: Store) -> None:
        super().__init__(json_value)
        self._store = store

    def _readable(self) -> dict[str, Any]:
        return self._store._catalogue.attrs

    def _writable(self) -> dict[str, Any]:
        with self._store._writing() as writer:
            return writer.catalogue.attrs


Store.__module__ = "pyws"
