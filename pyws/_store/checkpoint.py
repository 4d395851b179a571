"""A workspace as the contents of a store."""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyws._config import LARGEST_SIZE, WorkspaceConfiguration, scratch_directory
from pyws._errors import StoreCorruptError
from pyws._store.chunks import chunks_of, stored_order
from pyws._store.dtypes import decode_dtype, encode_dtype
from pyws._store.format import HEADER_SIZE, ForeignFileError, NewerFormatError, corrupt, is_new
from pyws._store.snapshot import Snapshot
from pyws._store.writer import Writer
from pyws._values import json_attrs


class Checkpoint(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    attrs: dict[str, Any]
    settings: dict[str, Any]  # id, config, capacity and settled; empty for a store that no workspace wrote

    def as_plain_data(self) -> dict[str, Any]:
        """For pickle. NumPy's own pickles change the byte order, and depend on its private names."""
        arrays = {}
        for name, array in self.arrays.items():
            order, data = stored_order(array), bytearray()
            for chunk in chunks_of(array, order):
                data += chunk
            arrays[name] = encode_dtype(name, array.dtype), array.shape, order, data
        return {"arrays": arrays, "attrs": json_attrs(self.attrs), "settings": self.settings}

    @classmethod
    def from_plain_data(cls, state: dict[str, Any]) -> "Checkpoint":
        arrays = {
            name: np.ndarray(shape, decode_dtype(dtype), data, order=order)
            for name, (dtype, shape, order, data) in state["arrays"].items()
        }
        return cls(arrays, state["attrs"], state["settings"])

    def config(self) -> WorkspaceConfiguration | None:
        """A stored temp_file_path only picks the directory, so that loading never touches a file that it names."""
        if not self.settings:
            return None
        config = WorkspaceConfiguration(**self.settings["config"])
        directory = config.temp_file_path and scratch_directory(config.temp_file_path)
        is_usable = directory and os.path.isdir(directory) and os.access(directory, os.W_OK)  # on this machine too
        return config.replace(temp_file_path=directory if is_usable else None)


def write_checkpoint(path: str, checkpoint: Checkpoint) -> None:
    # What cannot be stored is refused before the file is touched.
    attrs = json_attrs(checkpoint.attrs)
    for name, array in checkpoint.arrays.items():
        encode_dtype(name, array.dtype)

    def is_damaged_store(error: StoreCorruptError) -> bool:
        return not isinstance(error, ForeignFileError | NewerFormatError)

    writer = Writer.open(path, os.O_CREAT, may_replace=is_damaged_store)
    try:
        writer.replace_all(attrs, checkpoint.settings)
        for name, array in checkpoint.arrays.items():
            writer.put(name, array)
    except BaseException:
        writer.finish(commit=False)
        raise
    writer.finish(commit=True)


def _holds_nothing_yet(path: str) -> bool:
    if not os.path.isfile(path):
        return not os.path.exists(path)
    with open(path, "rb") as file:
        return is_new(file.read(HEADER_SIZE))


def read_checkpoint(path: str, *, missing_ok: bool) -> Checkpoint:
    if missing_ok and _holds_nothing_yet(path):
        return Checkpoint({}, {}, {})
    snapshot = Snapshot.newest(path, private=True)
    catalogue = snapshot.catalogue
    settings = catalogue.workspace
    checkpoint = Checkpoint({name: snapshot.array(name) for name in catalogue.arrays}, catalogue.attrs, settings)
    try:
        if checkpoint.config() and not (
            isinstance(settings["id"], str)
            and isinstance(settings["settled"], bool)
            and type(settings["capacity"]) is int
            and 0 <= settings["capacity"] <= LARGEST_SIZE
        ):
            raise ValueError("a value is of the wrong type or out of range")
    except (ValueError, TypeError, KeyError) as error:
        raise corrupt(path, f"its workspace settings are malformed ({error})") from None
    return checkpoint
