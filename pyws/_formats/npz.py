"""NumPy's .npz. `np.load` and `np.savez` hold each array whole, so its members are streamed here."""

import contextlib
import functools
import io
import json
import os
import struct
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pyws._formats.arrays import Array, Order, Shape
from pyws._formats.contents import Contents
from pyws._formats.limits import is_plain_text, is_portable, keep_arrays
from pyws._formats.streams import array_in, bytes_of

_ATTRS = "__attrs__"  # an array that holds them as JSON text
_LONGEST_HEADER = 1 << 18


def _read_header(member: IO[bytes]) -> tuple[Shape, np.dtype[Any], Order]:
    """NumPy has no public reader for version 3, which is version 2 in UTF-8."""
    major, _ = npy.read_magic(member)
    length = int.from_bytes(member.read(2 if major == 1 else 4), "little")
    if major not in (1, 2, 3) or length > _LONGEST_HEADER:
        raise ValueError(f"{member.name!r} has a header of an unknown version, or of more than 256 KiB")
    text = member.read(length).decode("utf-8" if major == 3 else "latin-1").encode("ascii", "backslashreplace")
    header = io.BytesIO(struct.pack("<I", len(text)) + text)
    shape, is_fortran, dtype = npy.read_array_header_2_0(header, max_header_size=len(text))
    return shape, dtype, "F" if is_fortran else "C"


def _header(array: Array) -> bytes:
    described = {"descr": npy.dtype_to_descr(array.dtype), "fortran_order": array.order == "F", "shape": array.shape}
    text = ascii(described).encode()
    text += b" " * (-(len(text) + 13) % 64) + b"\n"
    return npy.magic(2, 0) + struct.pack("<I", len(text)) + text


def _is_content(info: zipfile.ZipInfo) -> bool:
    """As against what an archiver adds."""
    return not (info.is_dir() or info.filename.startswith("__MACOSX/") or info.filename.endswith(".DS_Store"))


@contextlib.contextmanager
def read(path: str) -> Iterator[Contents]:
    @functools.lru_cache(1)
    def past_header(info: zipfile.ZipInfo, start: int) -> IO[bytes]:
        (member := archive.open(info)).read(start)  # a seek would turn the checksum off
        return member

    contents = Contents()
    with zipfile.ZipFile(path) as archive:
        for info in filter(_is_content, archive.infolist()):
            name = info.filename.removesuffix(".npy")
            with archive.open(info) as member:
                if member.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
                    contents.leave_out(info.filename, "it is not an array")
                    continue
                member.seek(0)
                shape, dtype, order = _read_header(member)
                start = member.tell()
            array = array_in(functools.partial(past_header, info, start), start, shape, dtype, order)
            if min(shape, default=0) < 0 or (not dtype.hasobject and start + array.nbytes != info.file_size):
                raise ValueError(f"the size of {name!r} does not fit its shape, {shape}")
            if name == _ATTRS and (shape, dtype.kind) == ((), "U"):
                for key, value in json.loads(array.whole().item()).items():
                    contents.add_attr(key, value)
            else:
                contents.add_array(name, array)
        yield contents


def _holds_dtype(dtype: np.dtype[Any]) -> bool:
    """Fields that are out of order have no description."""
    try:
        return is_portable(dtype) and bool(dtype.descr)
    except ValueError:
        return False


def fit(contents: Contents) -> None:
    members = {f"{name}.npy" for name in contents.arrays}  # `np.load` would find these in place of an array so named

    def holds_name(name: str) -> bool:
        return is_plain_text(name) and name != _ATTRS and name not in members

    keep_arrays(contents, ".npz", holds_name, _holds_dtype)


def write(path: str, contents: Contents) -> None:
    attrs = {_ATTRS: Array.of(np.array(json.dumps(contents.attrs)))} if contents.attrs else {}
    with zipfile.ZipFile(path, "x") as archive:
        for name, array in (contents.arrays | attrs).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(_header(array))
                member.writelines(bytes_of(array, array.order, os.path.dirname(path)))
