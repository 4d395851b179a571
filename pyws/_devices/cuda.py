"""CUDA GPUs, through CuPy, which is imported only here and only on use."""

from typing import Any

import numpy as np

from pyws._devices.device import Device


class CudaDevice(Device):
    is_gpu = True

    def __init__(self, id: int, ordinal: int) -> None:
        import cupy
        import cupyx

        super().__init__(id, f"cuda:{ordinal}")
        self.ordinal, self.cupy, self._empty_pinned = ordinal, cupy, cupyx.empty_pinned

    def current(self) -> Any:
        """A context manager. CuPy's keep state, so one cannot serve two threads."""
        return self.cupy.cuda.Device(self.ordinal)

    def _wait(self) -> None:
        self.cupy.cuda.get_current_stream().synchronize()

    def activate(self) -> None:
        self.current().use()

    def holds(self, array: Any) -> bool:
        return isinstance(array, self.cupy.ndarray) and bool(array.device.id == self.ordinal)

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        with self.current():
            return self.cupy.zeros(shape, dtype)

    def upload(self, source: np.ndarray[Any, Any], target: Any) -> None:
        with self.current():
            pinned = self._empty_pinned(target.shape, target.dtype)
            pinned[...] = source
            if target.flags.c_contiguous:
                target.set(pinned)
            else:  # CuPy sets only contiguous arrays
                staged = self.cupy.empty(target.shape, target.dtype)
                staged.set(pinned)
                target[...] = staged
            self._wait()

    def download(self, source: Any, target: np.ndarray[Any, Any]) -> None:
        with self.current():
            pinned = self._empty_pinned(source.shape, source.dtype)
            self.cupy.ascontiguousarray(source).reshape(source.shape).get(out=pinned)
            target[...] = pinned

    def can_reach(self, other: Device) -> bool:
        if not isinstance(other, CudaDevice):
            return False
        return other is self or bool(self.cupy.cuda.runtime.deviceCanAccessPeer(self.ordinal, other.ordinal))

    def copy_from_peer(self, source: Any, target: Any) -> None:
        with self.cupy.cuda.Device(source.device.id):
            source = self.cupy.ascontiguousarray(source)
            self._wait()
        with self.current():
            target.data.copy_from_device_async(source.data, source.nbytes)  # CuPy enables peer access for it
            self._wait()


def gpu_devices(first_id: int) -> list[Device]:
    try:
        import cupy

        count = cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError):  # no CuPy, no driver, or no GPU
        return []
    return [CudaDevice(first_id + ordinal, ordinal) for ordinal in range(count)]
