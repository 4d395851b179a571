"""The allocator that CuPy calls. CuPy's is set per thread and scopes are per context, so it asks at each call."""

cimport cython
from libc.stdint cimport intptr_t

from pyws._alloc cimport allocator
from pyws._alloc.allocator cimport BYPASS_EVERYTHING, POISON
from pyws._alloc.pool cimport Pool
from pyws._alloc.segments cimport Lease, SegmentHeap
from pyws._scopes.stack cimport Scope, skip_abandoned, top
from pyws._system.compiler cimport round_up, unlikely

import gc


cdef enum:
    ALIGNMENT = 512  # as in CuPy's own pool

cdef size_t LARGEST_REQUEST = <size_t>1 << 52


@cython.final
cdef class Allocator:
    """For one thread. Its source of memory is the allocator that it replaces."""

    cdef object source, thread
    cdef object get_device, get_stream, new_memory, new_pointer
    cdef intptr_t per_thread_stream
    # Of the last request.
    cdef object gpu, ordinal
    cdef intptr_t stream_handle
    cdef SegmentHeap heap

    def __cinit__(self, cuda, int thread_number):
        self.source = cuda.get_allocator()
        self.get_device, self.get_stream = cuda.runtime.getDevice, cuda.get_current_stream
        self.new_memory, self.new_pointer = cuda.UnownedMemory, cuda.MemoryPointer
        self.thread, self.per_thread_stream = thread_number, cuda.runtime.streamPerThread

    @cython.binding(False)
    def allocate(self, size_t request, /):
        cdef Scope scope = skip_abandoned(top())
        cdef Pool pool = None if scope is None else scope.pool
        if pool is None or pool.state.retired or pool.gpu is None or allocator.debug_mode == BYPASS_EVERYTHING:
            return self.source(request)
        ordinal = self.ordinal if pool.gpu is self.gpu else pool.gpu.device.ordinal
        if not request or self.get_device() != ordinal:
            return self.source(request)
        stream = self.get_stream()
        cdef intptr_t handle = stream.ptr
        # A captured graph goes on using its blocks after their arrays have died. The source knows how to serve one.
        if handle and stream.is_capturing():
            return self.source(request)
        cdef SegmentHeap heap = self.heap
        if pool.gpu is not self.gpu or heap.is_forgotten or handle != self.stream_handle:
            key = handle, self.thread if handle == self.per_thread_stream else 0  # one handle, a stream for each thread
            heap = pool.gpu.heaps.of_stream(key, self.source)
            self.gpu, self.ordinal, self.heap, self.stream_handle = pool.gpu, ordinal, heap, handle

        cdef size_t size = round_up(min(request, LARGEST_REQUEST), ALIGNMENT)
        cdef Lease lease = lend(heap, pool, size)
        pointer = self.new_pointer(self.new_memory(lease.pointer, size, lease, ordinal), 0)
        if unlikely(allocator.debug_mode == POISON):
            pointer.memset_async(0xFF, size)
        return pointer


cdef Lease lend(SegmentHeap heap, Pool pool, size_t size):
    cdef Lease lease
    try:
        lease = heap.lend(pool, size)
        if lease is not None:
            return lease
        gc.collect()  # as CuPy does
    except MemoryError:
        gc.collect()
        pool.gpu.trim()
    try:
        lease = heap.lend(pool, size)
    except MemoryError as error:
        raise pool.gpu.out_of_memory(pool, size, error) from None
    if lease is None:
        raise pool.gpu.over_budget(pool)
    return lease
