"""safetensors: the length of a header, the header as JSON, and the arrays. Its library writes only from memory."""

import contextlib
import json
import os
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pyws._formats.contents import Contents
from pyws._formats.limits import (
    decode_attrs,
    encode_attrs,
    is_name_beside_encoded,
    is_plain_text,
    keep_arrays,
    keep_attrs,
)
from pyws._formats.streams import array_in, bytes_of
from pyws._store.dtypes import decode_dtype

_METADATA = "__metadata__"
_LONGEST_HEADER = 100_000_000  # as in its own library
_DTYPES = {
    "BOOL": "|b1",
    "U8": "|u1",
    "I8": "|i1",
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "uif" for size in (2, 4, 8)},
    "C64": "<c8",
    "BF16": "ml_dtypes.bfloat16",
    "F8_E4M3": "ml_dtypes.float8_e4m3fn",
    "F8_E4M3FNUZ": "ml_dtypes.float8_e4m3fnuz",
    "F8_E5M2": "ml_dtypes.float8_e5m2",
    "F8_E5M2FNUZ": "ml_dtypes.float8_e5m2fnuz",
    "F8_E8M0": "ml_dtypes.float8_e8m0fnu",
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def _code_of(dtype: np.dtype[Any]) -> str | None:
    return _CODES.get(
        f"ml_dtypes.{dtype.name}" if dtype.type.__module__ == "ml_dtypes" else dtype.newbyteorder("<").str
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(items := dict(pairs)) < len(pairs):
        raise ValueError("its header has a name twice")
    return items


@contextlib.contextmanager
def read(path: str) -> Iterator[Contents]:
    contents = Contents()
    with open(path, "rb") as file:
        size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
        if length > min(size - 8, _LONGEST_HEADER):
            raise ValueError("its header is longer than the file, or than 100 MB")
        header = json.loads(file.read(length), object_pairs_hook=_without_repeats)
        if not isinstance(header, dict):
            raise ValueError("its header is not a JSON object")
        for name, value in decode_attrs(header.pop(_METADATA, None) or {}).items():
            contents.add_attr(name, value)
        position = 0
        for name, tensor in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            (start, stop), shape = tensor["data_offsets"], tuple(tensor["shape"])
            if not position == start <= stop <= size - 8 - length:
                raise ValueError(f"{name!r} does not follow the array before it, or the file is cut short")
            position = stop
            if tensor["dtype"] not in _DTYPES:
                contents.leave_out(name, f"NumPy has no dtype {tensor['dtype']}")
                continue
            array = array_in(lambda: file, 8 + length + start, shape, decode_dtype(_DTYPES[tensor["dtype"]]), "C")
            if not all(type(each) is int and each >= 0 for each in shape) or array.nbytes != stop - start:
                raise ValueError(f"the size of {name!r} does not fit its shape, {shape}")
            contents.add_array(name, array)
        if 8 + length + position != size:
            raise ValueError("it has bytes behind its last array")
        yield contents


def fit(contents: Contents) -> None:
    keep_arrays(
        contents, "safetensors", lambda name: is_plain_text(name) and name != _METADATA, lambda d: bool(_code_of(d))
    )
    keep_attrs(contents, "safetensors", is_name_beside_encoded)


def write(path: str, contents: Contents) -> None:
    metadata = encode_attrs(contents.attrs, lambda value: isinstance(value, str) and is_plain_text(value))
    header: dict[str, Any] = {_METADATA: metadata} if metadata else {}
    arrays = dict(sorted(contents.arrays.items(), key=lambda item: -item[1].dtype.itemsize))  # so each is aligned
    position = 0
    for name, array in arrays.items():
        offsets = [position, position := position + array.nbytes]
        header[name] = {"dtype": _code_of(array.dtype), "shape": array.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LONGEST_HEADER:
        raise ValueError("the names and attributes take more than the 100 MB that safetensors allows")
    with open(path, "xb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for array in arrays.values():
            little_endian = array if array.dtype.isnative else replace(array, dtype=array.dtype.newbyteorder("<"))
            file.writelines(bytes_of(little_endian, "C", os.path.dirname(path)))
