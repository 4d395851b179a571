"""HDF5, through h5py. Names of axes are its labels and dimension scales, as in netCDF."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from pyws._formats.arrays import Array
from pyws._formats.contents import DIMENSIONS, Contents, dimensions_in, joined
from pyws._formats.limits import (
    attrs_in_a_tree,
    decode_attrs,
    encode_attrs,
    is_name_beside_encoded,
    is_path_in_a_tree,
    is_plain_text,
    is_portable,
    keep_a_tree,
    keep_arrays,
    keep_attrs,
)

_SCALE_ATTRS = {"CLASS", "NAME", "REFERENCE_LIST"}
_AXIS_ATTRS = {"DIMENSION_LIST", "DIMENSION_LABELS"}
_NETCDF_ATTRS = {"_NCProperties", "_Netcdf4Dimid", "_Netcdf4Coordinates", "_nc3_strict"}  # which describe the file
_NETCDF_BARE_AXIS = b"This is a netCDF dimension but not a netCDF variable"
_MOST_AXES = 32
_LONGEST_ATTR_NAME = 4096


def _text(name: str | bytes) -> str:
    """h5py gives a name that is not UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode(errors="surrogateescape")


def _read_attrs(contents: Contents, path: str, node: Any, skipped: set[str]) -> None:
    attrs = {}
    for name in (name for name in node.attrs if name not in skipped and name not in _NETCDF_ATTRS):
        try:
            attrs[_text(name)] = node.attrs[name]
        except (TypeError, OSError) as error:
            contents.leave_out(joined(path, _text(name)), f"h5py cannot read this attribute: {error}")
    for name, value in decode_attrs(attrs).items():
        contents.add_attr(joined(path, name), None if isinstance(value, h5py.Empty) else value)


def _axis_names(path: str, dataset: Any) -> list[str]:
    if dataset.is_scale and dataset.ndim == 1:
        return [dataset.dims[0].label or path.rpartition("/")[2]]
    return [axis.label or (axis[0].name.rpartition("/")[2] if len(axis) else "") for axis in dataset.dims]


def _why_unreadable(dataset: Any) -> str | None:
    if dataset.is_virtual or dataset.external:  # first, as the shape of a virtual one may come from those files
        return "its data lies in other files"
    if dataset.shape is None:
        return "it has no shape and no data"
    if missing := [each for each in dataset.filter_ids if not h5py.h5z.filter_avail(each)]:
        return f"it needs HDF5's filter {missing[0]}; set HDF5_PLUGIN_PATH to a directory that has it"
    try:
        dataset.dtype  # noqa: B018
    except (TypeError, ValueError) as error:
        return f"NumPy has no dtype for it: {error}"
    return None


def _read_dataset(contents: Contents, path: str, dataset: Any) -> None:
    if reason := _why_unreadable(dataset):
        return contents.leave_out(path, reason)
    if dataset.is_scale and np.bytes_(dataset.attrs.get("NAME", b"")).startswith(_NETCDF_BARE_AXIS):
        return  # it has no values, and lives on in the names of axes
    array = replace(Array.of(dataset), chunks=dataset.chunks)
    if members := h5py.check_enum_dtype(dataset.dtype):
        contents.add_attr(joined(path, "enum"), members)
    if array.dtype.subdtype:  # h5py reads such elements as further axes
        base, axes = array.dtype.subdtype
        whole_elements = (*(dataset.chunks or [1] * dataset.ndim), *axes)
        array = Array(array.shape + axes, base, lambda box: dataset[box[: dataset.ndim]], chunks=whole_elements)
    if dataset.dtype.hasobject and h5py.check_string_dtype(dataset.dtype):
        contents.add_text(path, replace(array, read=dataset.asstr("utf-8", "surrogateescape").__getitem__))
    else:
        contents.add_array(path, replace(array, dtype=np.lib.format.drop_metadata(array.dtype)))
    if (names := _axis_names(path, dataset)) and all(names) and DIMENSIONS not in dataset.attrs:
        contents.add_attr(joined(path, DIMENSIONS), names)
    _read_attrs(contents, path, dataset, _AXIS_ATTRS | (_SCALE_ATTRS if dataset.is_scale else set()))


def _read_group(contents: Contents, path: str, group: Any, seen: dict[Any, str]) -> None:
    seen[group.id] = path
    _read_attrs(contents, path, group, set())
    if path and not len(group) and not len(group.attrs):
        contents.add_attr(path, {})
    for name in group:
        inner, raw = joined(path, _text(name)), name if isinstance(name, bytes) else name.encode()
        if group.id.links.get_info(raw).type != h5py.h5l.TYPE_HARD:
            contents.leave_out(inner, f"it is a link to {str(group.id.links.get_val(raw))[:200]}")
        elif isinstance(node := group[name], h5py.Dataset):
            _read_dataset(contents, inner, node)
        elif not isinstance(node, h5py.Group):  # a named type, which each of its arrays has too
            _read_attrs(contents, inner, node, set())
        elif node.id in seen:
            contents.leave_out(inner, f"it is another name for the group {seen[node.id] or '/'!r}")
        else:
            _read_group(contents, inner, node, seen)


@contextlib.contextmanager
def read(path: str) -> Iterator[Contents]:
    contents = Contents()
    with h5py.File(path, "r", rdcc_nbytes=0) as file:  # each chunk is read once, and each array would keep a cache
        _read_group(contents, "", file, {})
        yield contents


def _stored_dtype(dtype: np.dtype[Any]) -> Any:
    """Dates are opaque to HDF5, under a tag by which h5py gives them back."""
    return h5py.string_dtype() if dtype.kind == "U" else h5py.opaque_dtype(dtype) if dtype.kind in "mM" else dtype


def _holds_dtype(dtype: np.dtype[Any]) -> bool:
    try:
        h5py.h5t.py_create(_stored_dtype(dtype), logical=True)
    except (TypeError, ValueError):
        return False
    return is_portable(dtype)


def _holds_attr(value: Any) -> bool:
    """Text, numbers, and regular lists of one type."""
    try:
        array = np.array(value)
    except ValueError:
        return False
    is_text = array.dtype.kind == "U" and all(map(is_plain_text, array.flat))
    return (is_text or array.dtype.kind in "biuf") and json.dumps(array.tolist()) == json.dumps(value)


def fit(contents: Contents) -> None:
    keep_arrays(contents, "HDF5", is_path_in_a_tree, _holds_dtype)
    for path, array in list(contents.arrays.items()):
        if len(array.shape) > _MOST_AXES:
            contents.remove_array(path, f"HDF5 allows {_MOST_AXES} axes")
        elif array.dtype.kind == "U" and not all(is_plain_text("".join(piece.flat)) for _, piece in array.pieces()):
            contents.remove_array(path, "HDF5's text holds no NUL and no surrogate")
    keep_a_tree(contents)
    keep_attrs(contents, "HDF5", lambda name: is_name_beside_encoded(name) and len(name) <= _LONGEST_ATTR_NAME)


def _name_axes(dataset: Any, names: list[str], scales: set[str]) -> None:
    for axis, name, length in zip(dataset.dims, names, dataset.shape, strict=True):
        axis.label = name
        scale = dataset.parent.get(name) if is_path_in_a_tree(name) else None
        if isinstance(scale, h5py.Dataset) and scale.shape == (length,) and scale.name in scales:
            scale.make_scale(name)
            if dataset.name not in scales:
                axis.attach_scale(scale)


def write(path: str, contents: Contents) -> None:
    with h5py.File(path, "x", libver=("v108", "latest")) as file:  # from 1.8, an attribute may pass 64 KiB
        for name, array in contents.arrays.items():
            dtype = _stored_dtype(array.dtype)
            # Chunks of the pieces' shape spare HDF5 a write for each row.
            chunks = None if array.comes_in_order("C") else array.piece_shape
            dataset = file.create_dataset(name, array.shape, dtype, chunks=chunks)
            for box, piece in array.pieces():
                dataset[box] = piece.astype(dtype, copy=False).view(dtype)
        owned = attrs_in_a_tree(contents)
        # A coordinate is named after its one axis. A scale's own attributes would replace the user's of those names.
        scales = {
            f"/{owner}"
            for owner, attrs in owned.items()
            if attrs.get(DIMENSIONS) == [owner.rpartition("/")[2]] and not _SCALE_ATTRS & attrs.keys()
        }
        for owner, attrs in owned.items():
            node = file[owner or "/"]
            names = dimensions_in(attrs, node.shape) if owner in contents.arrays else None
            if names and all(name and is_plain_text(name) for name in names):
                _name_axes(node, attrs.pop(DIMENSIONS), scales)
            node.attrs.update(encode_attrs(attrs, _holds_attr))
