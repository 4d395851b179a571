"""Zarr directories, through its own library. Formats 2 and 3 are read, and 3 is written."""

import base64
import contextlib
import json
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.lib.recfunctions import repack_fields

from pyws._formats.arrays import Array
from pyws._formats.contents import DIMENSIONS, Contents, dimensions_in, joined
from pyws._formats.limits import attrs_in_a_tree, is_path_in_a_tree, is_portable, keep_a_tree, keep_arrays
from pyws._formats.publishing import ZARR_MARKS, is_zarr

_RESERVED_NAMES = {*ZARR_MARKS, ".zattrs", ".zmetadata"}
_LONGEST_NAME = 255  # bytes, as each is a directory
_FILL = "_FillValue"  # xarray's mark for missing values
# Format 2 may name any codec of numcodecs, and some of those unpickle or build objects.
_PLAIN_CODECS = set(
    "adler32 astype base64 bitround blosc bz2 crc32 crc32c delta fixedscaleoffset fletcher32 gzip jenkins_lookup3 lz4 "
    "lzma packbits pcodec quantize shuffle vlen-bytes vlen-utf8 zfpy zlib zstd".split()
)


def _attrs_of_array(node: Any) -> dict[str, Any]:
    """With what xarray keeps elsewhere, or in a form of its own, as the attributes that it has in other formats."""
    attrs: dict[str, Any] = node.attrs.asdict()
    if node.metadata.zarr_format == 2:
        if DIMENSIONS in attrs and node.fill_value is not None and node.dtype.kind in "iuf":
            attrs.setdefault(_FILL, node.fill_value)
        return attrs
    if (names := node.metadata.dimension_names) and all(names):
        attrs.setdefault(DIMENSIONS, names)
    if node.dtype.kind == "f" and isinstance(attrs.get(_FILL), str):
        with contextlib.suppress(ValueError, struct.error):
            (attrs[_FILL],) = struct.unpack("<d", base64.b64decode(attrs[_FILL], validate=True))
    return attrs


def _read_array(contents: Contents, path: str, node: Any) -> None:
    if min(node.chunks, default=1) < 1 and node.size:
        raise ValueError(f"the chunks of {path!r} are empty")
    if node.dtype.kind == "T":
        contents.add_text(path, Array(node.shape, np.dtype(object), node.__getitem__, chunks=node.chunks))
    else:
        contents.add_array(path, Array(node.shape, node.dtype, node.__getitem__, chunks=node.chunks))
    for name, value in _attrs_of_array(node).items():
        contents.add_attr(joined(path, name), value)


def _codecs_of_format_2(directory: Path) -> set[str]:
    described = json.loads(file.read_bytes()) if (file := directory / ".zarray").exists() else {}
    return {codec["id"] for codec in (*(described.get("filters") or ()), described.get("compressor")) if codec}


def _read_node(contents: Contents, path: str, directory: Path, seen: dict[Path, str]) -> None:
    """Zarr's own listing skips a member whose metadata is lost, and trusts a consolidated copy that may be stale."""
    if seen.setdefault(directory.resolve(), path) != path:
        return contents.leave_out(path, f"it is another name for {seen[directory.resolve()] or '/'!r}")
    try:
        if others := _codecs_of_format_2(directory) - _PLAIN_CODECS:
            return contents.leave_out(path or "array", f"its codec {min(others)!r} could run code")
        node = zarr.open(zarr.storage.LocalStore(directory, read_only=True), mode="r")
    except Exception as error:
        error.add_note(f"in the metadata of {path or '/'!r}")
        raise
    if isinstance(node, zarr.Array):
        return _read_array(contents, path or "array", node)
    members = sorted(each for each in directory.iterdir() if each.is_dir())
    for name, value in node.attrs.asdict().items():
        contents.add_attr(joined(path, name), value)
    if path and not members and not node.attrs:
        contents.add_attr(path, {})
    for member in members:
        if is_zarr(member):
            _read_node(contents, joined(path, member.name), member, seen)
        elif not member.name.startswith((".", "__MACOSX")):  # which editors and archivers leave
            contents.leave_out(joined(path, member.name), "it is a directory without Zarr's metadata")


@contextlib.contextmanager
def read(path: str) -> Iterator[Contents]:
    if not is_zarr(Path(path)):
        raise ValueError("it is not a directory with Zarr's metadata")
    with _allowing_extensions():
        _read_node(contents := Contents(), "", Path(path), {})
        yield contents


@contextlib.contextmanager
def _allowing_extensions() -> Iterator[None]:
    """Zarr warns of text, records and consolidated metadata, which its specification does not cover yet."""
    with warnings.catch_warnings(action="ignore", category=zarr.errors.UnstableSpecificationWarning):
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        yield


def _holds_name(path: str) -> bool:
    if not is_path_in_a_tree(path) or "\\" in path:
        return False
    return not any(name in _RESERVED_NAMES or len(name.encode()) > _LONGEST_NAME for name in path.split("/"))


def _stored_dtype(dtype: np.dtype[Any]) -> Any:
    """Zarr takes a record's bytes as they are, and reads them as packed fields in the machine's byte order."""
    return repack_fields(dtype.newbyteorder("="), recurse=True) if dtype.names else dtype.newbyteorder("=")


def _holds_dtype(dtype: np.dtype[Any]) -> bool:
    """It must come back."""
    try:
        zarr.create_array(store := zarr.storage.MemoryStore(), shape=(1,), dtype=_stored_dtype(dtype))
        stored = zarr.open_array(store).dtype
    except (TypeError, ValueError, KeyError):
        return False
    return is_portable(dtype) and bool(stored == _stored_dtype(dtype))


def fit(contents: Contents) -> None:
    with _allowing_extensions():
        held = set(filter(_holds_dtype, {array.dtype for array in contents.arrays.values()}))
    keep_arrays(contents, "Zarr", _holds_name, held.__contains__)
    keep_a_tree(contents)


def _write_array(root: Any, path: str, array: Array, attrs: dict[str, Any]) -> None:
    names = attrs.pop(DIMENSIONS) if dimensions_in(attrs, array.shape) is not None else None
    if isinstance(fill := attrs.get(_FILL), list) and len(fill) == 1 and names:  # as netCDF has it
        fill = attrs[_FILL] = fill[0]
    if array.dtype.kind == "f" and isinstance(fill, float) and names:
        attrs[_FILL] = base64.b64encode(struct.pack("<d", fill)).decode()
    stored = root.create_array(
        path,
        shape=array.shape,
        dtype=(dtype := _stored_dtype(array.dtype)),
        chunks=array.piece_shape,
        compressors=zarr.codecs.ZstdCodec(checksum=True),
        attributes=attrs,
        dimension_names=names,
        config={"write_empty_chunks": True},  # or a chunk of -0.0 could come back as the fill value
    )
    for box, piece in array.pieces():
        stored[box] = piece.astype(dtype, copy=False)


def write(path: str, contents: Contents) -> None:
    owned = attrs_in_a_tree(contents)
    root = zarr.create_group(store := zarr.storage.LocalStore(path), attributes=owned.pop("", {}))
    with _allowing_extensions():
        for name, array in contents.arrays.items():
            _write_array(root, name, array, owned.pop(name, {}))
        for name, attrs in owned.items():
            root[name].update_attributes(attrs)
        zarr.consolidate_metadata(store)  # xarray warns without it
