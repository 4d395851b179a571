"""From a view or a buffer to the object that owns its memory."""

from typing import Any

import numpy as np


def is_on_gpu(array: object) -> bool:
    return hasattr(type(array), "__cuda_array_interface__")


def owner_of(array: Any) -> Any:
    while True:
        if isinstance(array, np.ndarray):
            base = None if array.flags.owndata else array.base
        elif isinstance(array, memoryview):
            base = array.obj
        else:  # stride tricks and structured scalars keep their array in `base`
            base = getattr(array, "base", None) if hasattr(array, "__array_interface__") else None
        if base is None:
            return array
        array = base


def as_host_array(array: Any) -> np.ndarray[Any, Any]:
    """An array, or any buffer as an array over the same bytes."""
    if isinstance(array, np.ndarray):
        return array
    try:
        return np.asarray(memoryview(array))
    except TypeError:
        raise TypeError(f"expected an array or a buffer, not {type(array).__name__}") from None
