"""The one pickle that holds all of a tree's other objects, so that they go on sharing what they share."""

import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

PICKLE = "state (pickled objects)"  # the part that holds it


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.ndarray) and _drops_attributes(value):
            raise TypeError(
                f"a {kind.__name__} has attributes that NumPy's pickle drops; give the class a __reduce__ that keeps "
                "them, or store them beside a plain array"
            )
        if not isinstance(value, type) and any(each.__name__ == "NDFrame" for each in kind.__mro__):
            return _with_own_arrays(value.__reduce_ex__(5))
        return NotImplemented


def _with_own_arrays(reduced: Any) -> Any:
    """Once loaded, pandas would not know that its arrays are shared, and a write would not copy them first."""
    match reduced:
        case (make, arguments, {"_mgr": manager} as state, *rest):
            return make, arguments, state | {"_mgr": manager.copy(deep=True)}, *rest
    return reduced


def _drops_attributes(array: Any) -> bool:
    kind, others = type(array), getattr(array, "__dict__", {}).keys() - {"_getitem"}  # a flag of np.matrix
    if any(getattr(kind, name) is not getattr(np.ndarray, name) for name in ("__reduce__", "__reduce_ex__")):
        return kind.__module__.startswith("numpy.ma") and bool(array._optinfo or any(name[0] != "_" for name in others))
    slots = [slot for each in kind.__mro__ for slot in getattr(each, "__slots__", ())]
    return kind is not np.memmap and bool(others or slots)


def dumps(
    objects: list[tuple[str, object]],
    node_of: Callable[[object], Any],
    is_in_band: Callable[[pickle.PickleBuffer], bool],
) -> bytes:
    """Each object comes with its place. `node_of` gives None, or a node that stands for an object."""
    stream = io.BytesIO()
    pickler = type("Pickler", (_Pickler,), {"persistent_id": staticmethod(node_of)})(
        stream, 5, buffer_callback=is_in_band
    )
    for place, value in objects:
        try:
            pickler.dump(value)
        except Exception as error:
            error.add_note(f"pyws: this came from pickling {place[:200]}")
            raise
    return stream.getvalue()


def loads(data: bytes, count: int, value_of: Callable[[Any], object], buffers: list[memoryview]) -> list[object]:
    unpickler = type("Unpickler", (pickle.Unpickler,), {"persistent_load": staticmethod(value_of)})
    one = unpickler(io.BytesIO(data), buffers=buffers)
    return [one.load() for _ in range(count)]
