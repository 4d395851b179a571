"""What is saved of a workspace, and how its arrays are made from stored bytes."""

import math
import os
import reprlib
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pyws._config.configuration import WorkspaceConfiguration, scratch_directory
from pyws._store.attrs import json_attrs
from pyws._store.catalogue import Contents
from pyws._store.chunks import ArrayBytes, stored_order
from pyws._store.dtypes import as_text, decode_dtype, encode_dtype
from pyws._store.entry import Entry, State, View, checked_dtype
from pyws._store.reader import array_over, base_of, check_origin
from pyws._store.state.classes import Allowed
from pyws._store.state.decoding import Decoder
from pyws._store.state.encoding import TREE, encode
from pyws._store.ties import Arrays

DataOf = Callable[[str, Entry], Any]  # from an entry and its name to a buffer


class Materialised:
    """A version's arrays, each made when it is first asked for. Views of one base lie in one buffer."""

    def __init__(self, path: str, contents: Contents, data_of: DataOf, behind_view: DataOf | None = None) -> None:
        """`behind_view` may give a view's base with only the view's own bytes filled in."""
        self.path, self._contents, self._data_of, self._behind_view = path, contents, data_of, behind_view
        self._bases: dict[str, Any] = {}
        self._made: dict[object, NDArray[Any]] = {}

    def array(self, name: str) -> NDArray[Any]:
        return self._make(("array", name), name, self._contents.arrays[name])

    def part(self, name: str) -> NDArray[Any]:
        return self._make(("part", name), name, self._contents.parts[name])

    def stored_bytes(self) -> int:
        return self._contents.stored_bytes()

    def _make(self, key: object, name: str, entry: Entry) -> NDArray[Any]:
        checked_dtype(self.path, name, entry)  # before any bytes are read
        if entry.view:  # one array under two names is one again
            key = entry.view, entry.dtype, entry.shape
        if key not in self._made:
            data = self._data_behind(name, entry, entry.view) if entry.view else self._data_of(name, entry)
            self._made[key] = array_over(self.path, name, entry, data)
        return self._made[key]

    def _data_behind(self, name: str, entry: Entry, view: View) -> Any:
        if self._behind_view:
            return self._behind_view(name, entry)
        if view.base not in self._bases:
            self._bases[view.base] = self._data_of(name, base_of(self.path, name, entry, self._contents.parts))
        return self._bases[view.base]

    def arrays_and_state(
        self, allowed: Allowed | None = None, only: Collection[Any] | None = None, *, allow_pickle: bool
    ) -> tuple[Arrays, dict[Any, Any]]:
        names = self._contents.arrays
        decoder = Decoder(self, allowed, allow_pickle=allow_pickle) if TREE in self._contents.parts else None
        keys = decoder.keys() if decoder else ()
        for name in only or ():
            if name not in keys and name not in names:
                raise KeyError(
                    f"{self.path!r} has no {name!r} in its arrays or its state: {reprlib.repr([*names, *keys])}"
                )
        arrays = {name: self.array(name) for name in names if only is None or name in only}
        return arrays, decoder.state(only) if decoder else {}


class Checkpoint(NamedTuple):
    arrays: Arrays
    attrs: dict[str, Any]
    settings: dict[str, Any]  # id, config, capacity and settled; empty for a store that no workspace wrote
    state: dict[Any, Any]

    def as_plain_data(self) -> dict[str, Any]:
        """For pickle. NumPy's own pickles change the byte order, and depend on its private names."""
        arrays, parts = map(_flattened, encode(self.arrays, self.state, allow_pickle=True))
        return {"arrays": arrays, "attrs": json_attrs(self.attrs), "settings": self.settings, "parts": parts}

    @classmethod
    def from_plain_data(cls, data: dict[str, Any]) -> "Checkpoint":
        buffers: dict[int, Any] = {}  # by the entry's id

        def entry_of(dtype: str, shape: tuple[int, ...], order: str, held: Any) -> Entry:
            entry = Entry(as_text(dtype), tuple(shape), order, math.prod(shape) * decode_dtype(dtype).itemsize)
            if isinstance(held, tuple):
                return entry._replace(state=State.VIEW, view=View(*held))
            buffers[id(entry)] = held
            return entry

        arrays, parts = (
            {name: entry_of(*row) for name, row in data.get(key, {}).items()} for key in ("arrays", "parts")
        )
        source = Materialised("the pickle", Contents(arrays=arrays, parts=parts), lambda _, entry: buffers[id(entry)])
        loaded, state = source.arrays_and_state(allow_pickle=True)
        return cls(loaded, data["attrs"], data["settings"], state)

    def config(self) -> WorkspaceConfiguration | None:
        """A stored temp_file_path only picks the directory, so that loading never touches a file that it names."""
        if not self.settings:
            return None
        config = WorkspaceConfiguration(**self.settings["config"])
        directory = config.temp_file_path and scratch_directory(config.temp_file_path)
        is_usable = directory and os.path.isdir(directory) and os.access(directory, os.W_OK)  # on this machine too
        return config.replace(temp_file_path=directory if is_usable else None)


def _flattened(arrays: dict[str, NDArray[Any] | Entry]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, array in arrays.items():
        if isinstance(array, Entry):
            flat[name] = array.dtype, array.shape, array.order, tuple(array.view or ())
            continue
        check_origin(array)
        order = stored_order(array)
        data = bytearray(ArrayBytes(array, order).peek(0, array.nbytes))
        flat[name] = encode_dtype(name, array.dtype), array.shape, order, data
    return flat
