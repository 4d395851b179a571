"""A workspace's side on a GPU: its heaps, its scopes, and its errors."""

import functools
import re
from typing import Any

from pyws._alloc.advice import describe_refusal
from pyws._alloc.pool import Pool
from pyws._config import sizing
from pyws._config.configuration import WorkspaceConfiguration
from pyws._config.policies import SpillPolicy
from pyws._devices.cuda import CudaDevice
from pyws._devices.cuda_heaps import StreamHeaps, trim_all
from pyws._devices.cuda_scope import GpuScope
from pyws._errors import DeviceError, OutOfMemoryError

_shared_heaps = functools.cache(StreamHeaps)


@functools.cache
def _error_class(cupys: type) -> Any:
    """Both pyws's error and CuPy's, which CuPy and its users catch."""
    members = {
        "__init__": MemoryError.__init__,
        "__module__": "pyws",
        "__reduce__": lambda error: (OutOfMemoryError, error.args),
    }
    return type("OutOfMemoryError", (OutOfMemoryError, cupys), members)


class CudaPool:
    def __init__(self, device: CudaDevice, config: WorkspaceConfiguration) -> None:
        version = device.cupy.__version__
        if config.policy_spill is SpillPolicy.FAIL and tuple(map(int, re.findall(r"\d+", version)[:2])) < (14, 1):
            raise DeviceError(
                f"policy_spill=FAIL needs CuPy 14.1 or later, and this is {version}: "
                "its sort ignores a refused allocation, and returns wrong data"
            )
        self.device = device
        self.heaps = StreamHeaps(device, True) if sizing.is_ring(config) else _shared_heaps(device, False)
        # Compiled all the way, so that no interrupt can come between opening a scope and noting that it is open.
        self.serve_this_thread = functools.partial(GpuScope, device.cupy.cuda, device.ordinal)
        self._error = _error_class(device.cupy.cuda.memory.OutOfMemoryError)

    @property
    def idle_bytes(self) -> int:
        return self.heaps.idle_bytes

    def trim(self) -> None:
        trim_all()

    def over_budget(self, pool: Pool) -> Any:
        return self._error(describe_refusal(pool, MemoryError()))

    def out_of_memory(self, pool: Pool, size: int, cause: Exception) -> Any:
        return self._error(
            f"pyws: workspace {pool.id!r} could not allocate {size} bytes on {self.device.name} with "
            f"{pool.accounts()['live']} bytes live: CuPy's allocator refused ({cause}). Free some arrays."
        )
