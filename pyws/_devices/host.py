"""Host memory as one device, for machines and containers without NUMA calls."""

from typing import Any

import numpy as np

from pyws import _os
from pyws._devices.device import Device
from pyws._views import is_file_backed


class HostDevice(Device):
    def activate(self) -> None:
        pass

    def holds(self, array: Any) -> bool:
        return isinstance(array, np.ndarray)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return np.zeros(shape, dtype)

    def upload(self, source: np.ndarray[Any, Any], target: Any) -> None:
        target[...] = source

    download = upload


def fault_in(array: np.ndarray[Any, Any]) -> None:
    """As if by writing, because a read of untouched RAM only maps the zero page. Files are not dirtied."""
    if array.nbytes:
        reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
        start = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
        _os.populate(
            start, sum(map(abs, reaches)) + array.itemsize, array.flags.writeable and not is_file_backed(array)
        )
