"""Fitting contents into a format that holds less than their source."""

import itertools
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pyws._formats.arrays import Array
from pyws._formats.contents import Contents, attrs_by_owner, parents

ENCODED = "pyws.json"  # an attribute that lists those beside it that are JSON text


def is_plain_text(text: str) -> bool:
    """Whether it is valid UTF-8 that a C string can hold."""
    return "\0" not in text and text.encode(errors="replace").decode() == text


def _with_width(array: Array, width: int) -> Array:
    return replace(array, dtype=np.dtype((str, width)), read=lambda box: np.asarray(array.read(box), object))


def give_text_a_width(contents: Contents) -> None:
    """Finding the longest text of an array takes a pass of its own."""
    for path, array in [item for item in contents.arrays.items() if item[1].dtype.hasobject]:
        width, ends_in_nul = 1, False
        for _, piece in array.pieces():
            width = max(width, *map(len, piece.flat))
            ends_in_nul = ends_in_nul or any(text.endswith("\0") for text in piece.flat)
        if ends_in_nul:
            contents.remove_array(path, "text of a fixed width cannot end in NUL")
        else:
            contents.arrays[path] = _with_width(array, width)


def keep_arrays(
    contents: Contents, title: str, holds_name: Callable[[str], bool], holds_dtype: Callable[[np.dtype[Any]], bool]
) -> None:
    for path, array in list(contents.arrays.items()):
        if not holds_name(path):
            contents.remove_array(path, f"{title} does not allow this name")
        elif not holds_dtype(array.dtype):
            contents.remove_array(path, f"{title} has no dtype {array.dtype}")
        elif metadata := array.dtype.metadata:
            contents.arrays[path] = replace(array, dtype=np.lib.format.drop_metadata(array.dtype))
            contents.add_attr(f"{path}/dtype_metadata", dict(metadata))


def keep_attrs(contents: Contents, title: str, holds_name: Callable[[str], bool]) -> None:
    for path in [path for path in contents.attrs if not holds_name(path)]:
        del contents.attrs[path]
        contents.leave_out(path, f"{title} does not allow this name for an attribute")


def is_portable(dtype: np.dtype[Any]) -> bool:
    """Other formats would take the types of ml_dtypes for raw bytes, and garble fields that overlap."""
    fields = sorted({each[:2] for each in (dtype.base.fields or {}).values()}, key=lambda field: field[1])
    if any(offset + kind.itemsize > following for (kind, offset), (_, following) in itertools.pairwise(fields)):
        return False
    return dtype.base.type.__module__ == "numpy" and all(is_portable(kind) for kind, _ in fields)


def is_path_in_a_tree(path: str) -> bool:
    return is_plain_text(path) and not {"", ".", ".."} & set(path.split("/"))


def keep_a_tree(contents: Contents) -> None:
    """An array cannot also be a group."""
    for path in list(contents.arrays):
        if blocker := next((parent for parent in parents(path) if parent in contents.arrays), None):
            contents.remove_array(path, f"{blocker!r} is an array, so it cannot be a group")


def attrs_in_a_tree(contents: Contents) -> dict[str, dict[str, Any]]:
    nodes = {node for path in contents.arrays for node in (path, *parents(path))}
    return attrs_by_owner(contents.attrs, nodes)


def is_name_beside_encoded(path: str) -> bool:
    return bool(path) and is_plain_text(path) and path.rpartition("/")[2] != ENCODED


def encode_attrs(attrs: dict[str, Any], holds: Callable[[Any], bool]) -> dict[str, Any]:
    """Values that the format has no type for become JSON text, which `decode_attrs` undoes."""
    encoded = {name: json.dumps(value) for name, value in attrs.items() if not holds(value)}
    return attrs | encoded | ({ENCODED: json.dumps(list(encoded))} if encoded else {})


def _decoded(value: Any) -> Any:
    """Another program may have assigned to the attribute since."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


def decode_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
    encoded = set(json.loads(attrs.pop(ENCODED, "[]")))
    return {name: _decoded(value) if name in encoded else value for name, value in attrs.items()}
