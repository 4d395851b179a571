"""A workspace's arena in GPU memory, and CuPy's way into it.

CuPy tells only the stream that a block is allocated on, so each stream has its own ranges, within which reuse is
ordered by the stream itself. Memory passes to another stream only as a whole segment, once its stream is idle.
"""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pyws import _sizing
from pyws._arena import Ranges
from pyws._config import DebugMode, WorkspaceConfiguration
from pyws._devices.cuda import CudaDevice
from pyws._errors import OutOfMemoryError
from pyws._pool import Pool, get_debug_mode
from pyws._stack import open_workspaces
from pyws._views import gpu_blocks

ALIGNMENT = 512  # as in CuPy's own pool
SMALLEST_SEGMENT = 2 << 20  # what the driver rounds to anyway
IDLE_CYCLES = 48
_POISON = list(DebugMode).index(DebugMode.POISON)


@dataclass(eq=False)
class _Lane:
    stream: Any  # kept alive, so that no other stream gets its handle
    can_be_asked: bool  # whether any thread may ask the stream if it is done
    ranges: Ranges = field(default_factory=Ranges)
    cursor: int = 0


@dataclass
class _Segment:
    memory: Any
    lane: _Lane
    last_cycle: int


class _Lease:
    """The owner of a block in CuPy's eyes."""

    __slots__ = ("arguments", "give_back")

    def __init__(self, give_back: Callable[..., None], *arguments: object) -> None:
        self.give_back, self.arguments = give_back, arguments

    def __del__(self) -> None:
        self.give_back(*self.arguments)


class CudaPool:
    def __init__(self, device: CudaDevice, pool: Pool, config: WorkspaceConfiguration) -> None:
        self._device, self._cuda, self._pool, self._config = device, device.cupy.cuda, pool, config
        self._lanes: dict[tuple[int, int, int], _Lane] = {}
        self._segments: dict[int, _Segment] = {}
        self._lock = threading.Lock()
        self._freed: collections.deque[tuple[_Lane, int]] = collections.deque()  # a finaliser must not wait for a lock
        self._swept_at = 0
        self.held_bytes = 0

    def serve_this_thread(self) -> Callable[[], None]:
        """For the length of a scope. The result ends it."""
        thread = _thread.state
        thread.enter(self._cuda, self._device.ordinal)

        def leave() -> None:
            thread.leave(self._cuda)
            if self._pool.cycles - self._swept_at >= IDLE_CYCLES:
                self._release(unused_since=self._swept_at)
                self._swept_at = self._pool.cycles

        return leave

    def allocate(self, size: int, fallback: Callable[[int], Any]) -> Any:
        if not size or self._pool.retired or self._cuda.runtime.getDevice() != self._device.ordinal:
            return fallback(size)
        size = -(-size // ALIGNMENT) * ALIGNMENT
        in_arena = self._pool.route(size)
        if in_arena is None:
            raise OutOfMemoryError(
                f"pyws: workspace {self._pool.id!r} could not allocate {size} bytes on {self._device.name} with "
                f"{self._pool.accounts()['live']} bytes live: the limit is "
                f"{self._config.max_size or self._pool.capacity} bytes, and policy_spill is FAIL. "
                "Free some arrays, raise max_size, or choose another policy_spill."
            )
        # Memory first and booking second, so that a request that the GPU refuses leaves no mark.
        if in_arena:
            with self._lock:
                lane, address = self._place(size)
            if not self._pool.charge(size, True):
                self._freed.append((lane, address))
                return self.allocate(size, fallback)
            gpu_blocks[address] = self._pool
            lease = _Lease(self._free, lane, address, size)
        else:
            spilled = fallback(size)
            self._pool.charge(size, False)
            address, lease = spilled.ptr, _Lease(self._free_spilled, spilled, size)
        pointer = self._cuda.MemoryPointer(self._cuda.UnownedMemory(address, size, lease, self._device.ordinal), 0)
        if get_debug_mode() == _POISON:
            pointer.memset_async(0xFF, size)
        return pointer

    def _free_spilled(self, _: object, size: int) -> None:
        self._pool.refund(size, False)

    def _free(self, lane: _Lane, address: int, size: int) -> None:
        del gpu_blocks[address]
        self._freed.append((lane, address))
        self._pool.refund(size, True)
        if self._pool.retired:
            self._release(wait=False)

    def _collect(self) -> None:
        while self._freed:
            lane, address = self._freed.popleft()
            lane.ranges.free(address)

    def _lane(self, size_class: int) -> _Lane:
        stream = self._cuda.get_current_stream()
        per_thread = stream.ptr == self._cuda.runtime.streamPerThread  # one handle, but a stream for each thread
        key = stream.ptr, _thread.state.number if per_thread else 0, size_class
        if key not in self._lanes:
            self._lanes[key] = _Lane(stream, isinstance(stream, self._cuda.Stream) and not per_thread)
        return self._lanes[key]

    def _place(self, size: int) -> tuple[_Lane, int]:
        self._collect()
        is_ring = _sizing.is_ring(self._config)
        # Below 1 MiB, below 16 MiB and so on: a small survivor must not split the segment of a large temporary.
        lane = self._lane(0 if is_ring else max(size.bit_length() - 17, 0) // 4)
        found = lane.ranges.allocate(size, lane.cursor)
        ring_room = self._pool.capacity - self.held_bytes if is_ring else 0
        if found is None and is_ring and ring_room < size:
            found = lane.ranges.allocate(size)
        if found is None:
            self._add_segment(lane, max(size, ring_room))
            found = lane.ranges.allocate(size, lane.cursor) or lane.ranges.allocate(size)
            assert found
        address, start = found
        lane.cursor = address + size if is_ring else 0
        self._segments[start].last_cycle = self._pool.cycles
        return lane, address

    def _unused(self) -> list[int]:
        return [start for start, segment in self._segments.items() if segment.lane.ranges.is_unused(start)]

    def _remove(self, start: int) -> Any:
        segment = self._segments.pop(start)
        segment.lane.ranges.remove(start)
        self.held_bytes -= segment.memory.size
        return segment.memory  # dropping it is cudaFree, which waits for the work that is queued

    def _add_segment(self, lane: _Lane, size: int) -> None:
        size = -(-size // SMALLEST_SEGMENT) * SMALLEST_SEGMENT
        memory = None
        for start in self._unused():
            segment = self._segments[start]
            if size <= segment.memory.size <= 2 * size and segment.lane.can_be_asked and segment.lane.stream.done:
                memory = self._remove(start)
                break
        if memory is None:
            # Unused segments are too small or on busy streams. Held beyond the capacity, they only raise the peak.
            if self.held_bytes + size > max(self._pool.capacity, size) + SMALLEST_SEGMENT:
                self._drop(self._unused(), keep=lane)
            memory = self._new_memory(size, lane)
        self._segments[memory.ptr] = _Segment(memory, lane, self._pool.cycles)
        lane.ranges.add(memory.ptr, memory.size)
        self.held_bytes += memory.size

    def _new_memory(self, size: int, lane: _Lane) -> Any:
        with contextlib.suppress(self._cuda.runtime.CUDARuntimeError):
            return self._cuda.Memory(size)
        self._drop(self._unused(), keep=lane)
        self._device.cupy.get_default_memory_pool().free_all_blocks()
        try:
            return self._cuda.Memory(size)
        except self._cuda.runtime.CUDARuntimeError as error:
            raise OutOfMemoryError(
                f"pyws: workspace {self._pool.id!r} holds {self.held_bytes} bytes on {self._device.name} and could not "
                f"get {size} more ({error}). Free some arrays."
            ) from None

    def _drop(self, starts: list[int], keep: _Lane | None = None) -> None:
        for start in starts:
            self._remove(start)
        in_use = {keep, *(segment.lane for segment in self._segments.values())}
        self._lanes = {key: lane for key, lane in self._lanes.items() if lane in in_use}

    def _release(self, *, unused_since: int | None = None, wait: bool = True) -> None:
        if self._lock.acquire(wait):
            try:
                self._collect()
                since = self._pool.cycles + 1 if unused_since is None else unused_since
                self._drop([start for start in self._unused() if self._segments[start].last_cycle < since])
            finally:
                self._lock.release()

    def trim(self) -> None:
        self._release()


_thread_numbers = itertools.count(1)


class _ThreadState:
    """CuPy's allocator is per thread and scopes are per context, so one allocator asks the context at each call."""

    def __init__(self) -> None:
        self.number = next(_thread_numbers)  # unlike an ident, never used again
        self._ident = threading.get_ident()
        self._scopes = 0
        self._undo: contextlib.ExitStack | None = None
        self._outer_device = 0

    def enter(self, cuda: Any, ordinal: int) -> None:
        if self._undo is None:
            fallback = cuda.get_allocator()

            def allocate(size: int) -> Any:
                gpu = getattr(next(open_workspaces(), None), "_gpu", None)
                return fallback(size) if gpu is None else gpu.allocate(size, fallback)

            self._undo, self._outer_device = contextlib.ExitStack(), cuda.runtime.getDevice()
            self._undo.enter_context(cuda.using_allocator(allocate))
        self._scopes += 1
        cuda.runtime.setDevice(ordinal)

    def leave(self, cuda: Any) -> None:
        self._scopes -= 1
        # Closed from another thread, the allocator stays until this thread's next scope ends. It only forwards.
        if threading.get_ident() != self._ident:
            return
        gpus = (getattr(workspace, "_gpu", None) for workspace in open_workspaces())
        cuda.runtime.setDevice(next((gpu._device.ordinal for gpu in gpus if gpu), self._outer_device))
        if not self._scopes and self._undo:
            self._undo.close()
            self._undo = None


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.state = _ThreadState()


_thread = _PerThread()
