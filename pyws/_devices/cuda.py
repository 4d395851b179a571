"""CUDA GPUs, through CuPy, which is imported only here and only on use."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyws._devices.device import Device

PINNED_BYTES = 32 << 20


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def has_context(ordinal: int) -> bool:
    """Whether the process has used this GPU. CuPy has no call for it, and where NVIDIA's driver cannot say, yes."""
    flags, is_active = ctypes.c_uint(), ctypes.c_int(1)
    with contextlib.suppress(OSError):
        _driver().cuDevicePrimaryCtxGetState(ordinal, ctypes.byref(flags), ctypes.byref(is_active))
    return bool(is_active.value)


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

    def _in_pinned_pieces(self, on_gpu: Any, on_host: Any) -> Iterator[tuple[Any, Any, Any]]:
        """Matching pieces of two contiguous arrays, each with pinned memory. CuPy keeps what was once pinned."""
        on_gpu, on_host = on_gpu.reshape(-1), on_host.reshape(-1)
        step = PINNED_BYTES // on_host.itemsize
        for start in range(0, on_host.size, step):
            piece = on_host[start : start + step]
            yield on_gpu[start : start + step], piece, self._empty_pinned(piece.shape, on_gpu.dtype)

    def upload(self, source: np.ndarray[Any, Any], target: Any) -> None:
        with self.current():
            staged = target if target.flags.c_contiguous else self.cupy.empty(target.shape, target.dtype)
            for on_gpu, on_host, pinned in self._in_pinned_pieces(staged, np.ascontiguousarray(source)):
                pinned[...] = on_host
                on_gpu.set(pinned)
                self._wait()
            if staged is not target:
                target[...] = staged
                self._wait()

    def download(self, source: Any, target: np.ndarray[Any, Any]) -> None:
        staged = target if target.flags.c_contiguous else np.empty(target.shape, target.dtype)
        with self.current():
            for on_gpu, on_host, pinned in self._in_pinned_pieces(self.cupy.ascontiguousarray(source), staged):
                on_gpu.get(out=pinned)
                on_host[...] = pinned
        if staged is not target:
            target[...] = staged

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
