"""The allocator that CuPy calls. CuPy's is set per thread and scopes are per context, so it asks at each call."""

cimport cython

from pyws._alloc cimport allocator
from pyws._alloc.allocator cimport BYPASS_EVERYTHING, POISON
from pyws._scopes.stack cimport Scope, skip_abandoned, top
from pyws._system.compiler cimport round_up, unlikely

import gc

from pyws._devices.cuda_heaps import is_cupys_pool, trim_all


cdef enum:
    ALIGNMENT = 512  # as in CuPy's own pool
    CUDA_OUT_OF_MEMORY = 2

cdef size_t LARGEST_REQUEST = <size_t>1 << 52


@cython.final
cdef class Allocator:
    """For one thread. Its source of memory is the allocator that it replaces."""

    def __cinit__(self, cuda, source, thread_number):
        self.cuda, self.source, self.thread, self.used = cuda, source, thread_number, set()
        self.get_device, self.get_stream = cuda.runtime.getDevice, cuda.get_current_stream
        self.new_memory, self.new_pointer = cuda.UnownedMemory, cuda.MemoryPointer

    @cython.binding(False)
    def allocate(self, size_t request, /):
        cdef Scope scope = skip_abandoned(top())
        cdef Pool pool = None if scope is None else scope.pool
        if pool is None or pool.state.retired or pool.gpu is None or allocator.debug_mode == BYPASS_EVERYTHING:
            return self.forward(request)
        ordinal = self.ordinal if pool.gpu is self.gpu else pool.gpu.device.ordinal
        if not request or self.get_device() != ordinal:
            return self.forward(request)
        stream = self.get_stream()
        cdef intptr_t handle = stream.ptr
        # A captured graph goes on using its blocks after their arrays have died. The source knows how to serve one.
        if handle and stream.is_capturing():
            return self.source(request)
        cdef SegmentHeap heap = self.heap
        if pool.gpu is not self.gpu or heap.is_forgotten or handle != self.stream_handle:
            heap = pool.gpu.heaps.of_stream(stream, self.thread, self.source)
            self.gpu, self.ordinal, self.heap, self.stream_handle = pool.gpu, ordinal, heap, handle
            if heap not in self.used:
                self.used = {each for each in self.used if not (<SegmentHeap>each).is_forgotten} | {heap}

        cdef size_t size = round_up(min(request, LARGEST_REQUEST), ALIGNMENT)
        cdef Lease lease = self.lend(heap, pool, size)
        pointer = self.new_pointer(self.new_memory(lease.pointer, size, lease, ordinal), 0)
        if unlikely(allocator.debug_mode == POISON):
            pointer.memset_async(0xFF, size)
        return pointer

    cdef Lease lend(self, SegmentHeap heap, Pool pool, size_t size):
        cdef Lease lease
        for is_last_try in (False, True):
            try:
                lease = heap.lend(pool, size)
            except Exception as error:
                if not self.is_refusal(error):
                    raise
                if is_last_try:
                    raise pool.gpu.out_of_memory(pool, size, error) from None
            else:
                if lease is not None:
                    return lease
                if is_last_try:
                    raise pool.gpu.over_budget(pool)
            gc.collect()  # as CuPy does
            trim_all()

    cdef object forward(self, size_t size):
        try:
            return self.source(size)
        except Exception as error:
            if not self.is_refusal(error):
                raise
        trim_all()
        return self.source(size)

    cdef bint is_refusal(self, error) except -1:
        is_the_drivers = isinstance(error, self.cuda.runtime.CUDARuntimeError) and error.status == CUDA_OUT_OF_MEMORY
        return is_the_drivers or isinstance(error, MemoryError)

    cdef int let_go(self) except -1:
        """CuPy's pool keeps memory warm by itself, and code outside a scope has no way to ask us for it."""
        cdef SegmentHeap heap
        if self.used and is_cupys_pool(self.cuda, self.source):
            for heap in self.used:
                if not heap.is_ring:
                    heap.rest()
        return 0
