cimport cython
from libc.stdint cimport intptr_t

from pyws._alloc.pool cimport Pool
from pyws._alloc.segments cimport Lease, SegmentHeap


@cython.final
cdef class Allocator:
    cdef object cuda, source, thread
    cdef object get_device, get_stream, new_memory, new_pointer
    cdef set used  # heaps
    # Of the last request.
    cdef object gpu, ordinal
    cdef intptr_t stream_handle
    cdef SegmentHeap heap
    # For the scopes that it serves.
    cdef int open_scopes, first_ordinal
    cdef object using  # CuPy's context manager, which has set it

    cdef Lease lend(self, SegmentHeap heap, Pool pool, size_t size)
    cdef object forward(self, size_t size)
    cdef bint is_refusal(self, error) except -1
    cdef int let_go(self) except -1
