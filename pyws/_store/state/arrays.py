"""Codecs for NumPy's dtypes, for arrays of objects or of text of any length, and for its own array subclasses."""

import math
from typing import Any

import numpy as np

from pyws._store.attrs import are_plain
from pyws._store.catalogue import decode_json, encode_json
from pyws._store.chunks import stored_order
from pyws._store.dtypes import decode_dtype, encode_dtype
from pyws._store.state.codec import Codec, Fields, refuse_other_attributes, typed

MOST_ITEMS_IN_TREE = 100


def _fields_of_objects(value: Any) -> Fields:
    """An array with pointers. A long one of plain values is JSON of its own, which only its reader has to parse."""
    is_text = value.dtype.kind == "T" and value.dtype == type(value.dtype)()
    if not is_text and (value.dtype != object or value.dtype.metadata):
        raise TypeError(f"its dtype is {value.dtype}")
    items = value.ravel(order := stored_order(value)).tolist()
    if len(items) > MOST_ITEMS_IN_TREE and are_plain(items):
        items = encode_json(items)
    return {"shape": value.shape, "order": order, "items": items, "is_text": is_text}


def _objects(shape: Any, order: Any, items: Any, is_text: Any) -> Any:
    items = typed(decode_json(items) if isinstance(items, bytes) else items, list)
    if math.prod(typed(length, int) for length in shape) != len(items) or (is_text and set(map(type, items)) - {str}):
        raise ValueError("an array's items do not fit it")
    flat = np.array(items, "T") if is_text else np.fromiter(items, object, len(items))
    return flat.reshape(shape, order=order)


def _subclass_codec(kind: Any) -> Codec:
    def take_apart(value: Any) -> Fields:
        refuse_other_attributes(value, {"_getitem"})
        array = np.asarray(value)
        return {"data": array.view((np.void, array.dtype)) if array.dtype.type is np.record else array}

    return Codec("numpy", take_apart, lambda data: typed(data, np.ndarray).view(kind), merely_held=("data",))


CODECS = {
    "ndarray": Codec("numpy", _fields_of_objects, _objects),
    "matrix": _subclass_codec(np.matrix),
    "recarray": _subclass_codec(np.recarray),
    "dtype": Codec(
        "numpy",
        lambda value: {"text": "|O" if value is np.dtype(object) else encode_dtype("dtype", value)},
        lambda text: np.dtype(object) if typed(text, str) == "|O" else decode_dtype(text),
    ),
}
