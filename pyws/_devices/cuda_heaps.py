"""The heaps in a GPU's memory: one for each stream, so that the stream itself orders the reuse of its blocks.

Memory passes to another stream only through the allocator that it came from, and by that allocator's rules.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pyws._alloc.segments import SegmentHeap
from pyws._devices.cuda import CudaDevice
from pyws._system.ticker import Ticker

SWEEP_SECONDS = 4.5
CUDA_OUT_OF_MEMORY = 2

_lock = threading.RLock()
_all: "weakref.WeakSet[StreamHeaps]" = weakref.WeakSet()
_ticker: Ticker | None = None


@dataclass(frozen=True)
class _Source:
    """An allocator whose refusal is a MemoryError, also where that is the driver's own."""

    allocate: Callable[[int], Any]
    driver_error: type[Any]

    def __call__(self, size: int) -> Any:
        try:
            return self.allocate(size)
        except self.driver_error as error:
            if error.status != CUDA_OUT_OF_MEMORY:
                raise
            raise MemoryError(str(error)) from None


class StreamHeaps:
    def __init__(self, device: CudaDevice, is_ring: bool) -> None:
        self.device, self._is_ring = device, is_ring
        self.heaps: dict[tuple[object, Callable[[int], Any]], SegmentHeap] = {}

    def of_stream(self, stream: object, allocator: Callable[[int], Any]) -> SegmentHeap:
        global _ticker
        heap = self.heaps.get((stream, allocator))
        if heap is not None:
            return heap
        source = _Source(allocator, self.device.cupy.cuda.runtime.CUDARuntimeError)
        with _lock:
            _all.add(self)
            _ticker = _ticker or Ticker(_sweep, SWEEP_SECONDS)
            return self.heaps.setdefault((stream, allocator), SegmentHeap(source, self._is_ring))

    @property
    def idle_bytes(self) -> int:
        return sum(heap.idle_bytes for heap in self.heaps.copy().values())

    def sweep(self, everything: bool = False) -> None:
        """Free the segments that the clock has purged. Trim the heaps of streams that are no longer used, or all."""
        for key, heap in self.heaps.copy().items():
            if heap.was_used() and not everything:
                heap.free_returned()
                continue
            heap.trim()
            if not heap.backed_bytes:
                heap.is_forgotten = True
                self.heaps.pop(key, None)


def _sweep() -> float:
    global _ticker
    with _lock:
        in_use = [each for each in _all if each.heaps]
        if not in_use and _ticker:
            _ticker.stop()
            _ticker = None
    for each in in_use:
        each.device.activate()  # or a call of the driver from this thread would make a context on GPU 0
        each.sweep()
    return SWEEP_SECONDS


def trim(device: CudaDevice) -> None:
    """Give all idle segments on a GPU back to their allocators, and have those that are pools empty their caches."""
    with _lock:
        here = [each for each in _all if each.device.ordinal == device.ordinal]
    allocators = {allocator for each in here for _, allocator in each.heaps.copy()}
    if not allocators:
        return
    with device.current():
        for each in here:
            each.sweep(everything=True)
        for allocator in allocators:
            if free_all_blocks := getattr(getattr(allocator, "__self__", None), "free_all_blocks", None):
                free_all_blocks()
