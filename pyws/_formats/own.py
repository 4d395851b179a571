"""pyws's own files, as one side of a conversion."""

import contextlib
import os
from collections.abc import Iterator

from pyws._formats.arrays import Array
from pyws._formats.contents import Contents
from pyws._formats.limits import keep_arrays, keep_attrs
from pyws._formats.outline import Outline, Saved, Unread
from pyws._formats.state import ROOT, Flattener
from pyws._formats.streams import bytes_of
from pyws._store.blocks import STEP
from pyws._store.dtypes import encode_dtype
from pyws._store.entry import Entry
from pyws._store.reader import Access
from pyws._store.values import LONGEST_NAME
from pyws._store.writer import Writer


def arrays_and_attrs(saved: Saved) -> Contents:
    arrays = {name: Array.of(Unread(saved, name, False)) for name in saved.contents.arrays}
    return Contents(arrays, saved.contents.attrs(saved.path))


@contextlib.contextmanager
def read(path: str, version: int | str | None = None) -> Iterator[Contents]:
    contents = arrays_and_attrs(saved := Saved(path, version, Access.COPIED))  # mapped pages would count as resident
    if Outline.exists_in(saved):
        with (outline := Outline(saved)).walking() as state:
            Flattener(outline, contents).add(ROOT, state)
    yield contents


def fit(contents: Contents) -> None:
    keep_arrays(contents, "pyws", lambda name: len(name) <= LONGEST_NAME, lambda dtype: not dtype.hasobject)
    keep_attrs(contents, "pyws", lambda name: len(name) <= LONGEST_NAME)


class _Stream:
    """Cuts pieces of one size into those of another."""

    def __init__(self, pieces: Iterator[memoryview]) -> None:
        self._pieces, self._rest = pieces, memoryview(b"")

    def read(self, start: int, stop: int) -> bytes:
        parts = []
        while start < stop:
            piece = self._rest or next(self._pieces)
            parts.append(piece[: stop - start])
            self._rest, start = piece[stop - start :], start + len(parts[-1])
        return b"".join(parts)


def write(path: str, contents: Contents) -> None:
    with contextlib.closing(Writer(path)) as writer:
        writer.open(os.O_CREAT | os.O_EXCL, may_replace=lambda _: True)
        for name, array in contents.arrays.items():
            if array.nbytes <= STEP:
                writer.transaction.put([(name, array.whole())])
            else:
                entry = Entry(encode_dtype(name, array.dtype), array.shape, array.order, array.nbytes)
                stream = _Stream(bytes_of(array, array.order, os.path.dirname(path)))
                writer.transaction.put_streamed(name, entry, stream.read)
        writer.transaction.attrs.update(contents.attrs)
        writer.commit()
