"""The heaps in a GPU's memory: one for each stream, so that the stream itself orders the reuse of its blocks.

Memory passes to another stream only through the allocator that it came from, and by that allocator's rules.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from pyws._alloc.segments import SegmentHeap
from pyws._devices.cuda import CudaDevice

FEWEST_TO_SWEEP = 16

_lock = threading.RLock()
_all: "weakref.WeakSet[StreamHeaps]" = weakref.WeakSet()


def is_cupys_pool(cuda: Any, allocator: object) -> bool:
    return isinstance(getattr(allocator, "__self__", None), cuda.MemoryPool)


class StreamHeaps:
    def __init__(self, device: CudaDevice, is_ring: bool) -> None:
        self._cuda, self._is_ring, self._sweep_at = device.cupy.cuda, is_ring, FEWEST_TO_SWEEP
        self._by_stream: dict[tuple[int, int], list[SegmentHeap]] = {}  # one for each allocator
        with _lock:
            _all.add(self)

    def of_stream(self, stream: Any, thread: int, allocator: Callable[[int], Any]) -> SegmentHeap:
        is_per_thread = stream.ptr == self._cuda.runtime.streamPerThread  # one handle, but a stream for each thread
        key = stream.ptr, thread * is_per_thread
        for heap in self._by_stream.get(key, ()):
            if heap.source == allocator:
                return heap
        with _lock:
            count = len(self.heaps())
            if count >= self._sweep_at:
                self._forget_unused()
            # A stream-ordered allocator frees on the block's stream only while that exists, and on the per-thread
            # stream of whichever thread lets go. CuPy's pool remembers the stream by itself.
            keeps_nothing = is_per_thread and not is_cupys_pool(self._cuda, allocator)
            is_ring = self._is_ring and not count and not keeps_nothing  # its length is held once, not for each stream
            heap = SegmentHeap(allocator, is_ring=is_ring, keeps_nothing=keeps_nothing, companion=stream)
            self._by_stream.setdefault(key, []).append(heap)
        return heap

    def heaps(self) -> list[SegmentHeap]:
        return [heap for heaps in self._by_stream.copy().values() for heap in heaps]

    def _forget_unused(self) -> None:
        for key, heaps in self._by_stream.copy().items():
            for heap in heaps:
                if not heap.was_used():
                    heap.rest()
                    heap.is_forgotten = not heap.backed_bytes
            heaps[:] = [heap for heap in heaps if not heap.is_forgotten]
            if not heaps:
                self._by_stream.pop(key, None)
        self._sweep_at = len(self.heaps()) + max(len(self.heaps()) // 4, FEWEST_TO_SWEEP)

    @property
    def idle_bytes(self) -> int:
        return sum(heap.idle_bytes for heap in self.heaps())


def trim_all() -> None:
    """Give every idle segment back to its allocator."""
    with _lock:
        everything = list(_all)
    for each in everything:
        for heap in each.heaps():
            heap.trim()
