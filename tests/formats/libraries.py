"""Each format through its own library."""

from pathlib import Path

import numpy as np
import pytest
from tqdm import tqdm

import pyws
from pyws._formats import convert as converting

FORMATS = {".npz": "numpy", ".safetensors": "safetensors.numpy", ".h5": "h5py", ".zarr": "zarr"}


def library(suffix):
    return pytest.importorskip(FORMATS[suffix])


def convert(source, target, version=None, overwrite=False):
    """Return the reason for each name that was left out."""
    return dict(converting.convert(Path(source), Path(target), version, overwrite, tqdm(disable=True)).left_out)


def save(path, arrays=(), attrs=(), state=(), **options):
    ws = pyws.Workspace()
    ws.arrays.update(arrays)
    ws.attrs.update(attrs)
    ws.state.update(state)
    ws.save(path, **options)
    return path


def write(path, arrays):
    module = library(path.suffix)
    if path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    elif path.suffix == ".safetensors":
        module.save_file({name: array.copy("C") for name, array in arrays.items()}, path)
    elif path.suffix == ".h5":
        with module.File(path, "w") as file:
            for name, array in arrays.items():
                options = {"chunks": _chunks(array), "compression": "gzip"} if array.ndim and array.size else {}
                file.create_dataset(name, data=array, **options)
    else:
        root = module.open_group(path, mode="w")
        for name, array in arrays.items():
            root.create_array(name, shape=array.shape, dtype=array.dtype, chunks=_chunks(array))[...] = array
    return path


def _chunks(array):
    return tuple(length // 3 + 1 for length in array.shape)


def read(path):
    if path.suffix == ".pyws":
        return dict(pyws.load(path).arrays)
    module = library(path.suffix)
    if path.suffix == ".npz":
        with np.load(path) as file:
            return {name: file[name] for name in file if name != "__attrs__"}
    if path.suffix == ".safetensors":
        return module.load_file(path)
    if path.suffix == ".h5":
        with module.File(path) as file:
            file.visit((names := []).append)
            return {name: file[name][...] for name in names if isinstance(file[name], module.Dataset)}
    members = module.open_group(path, mode="r").members(max_depth=None)
    return {name: np.asarray(node[...]) for name, node in members if isinstance(node, module.Array)}


def described(arrays):
    """To compare bit by bit, in whichever byte order."""
    native = {name: array.astype(array.dtype.newbyteorder("=")) for name, array in arrays.items()}
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in native.items()}
