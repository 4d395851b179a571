cimport cython

from pyws._alloc.heap cimport HeapState, Request
from pyws._alloc.pool cimport Pool
from pyws._arena cimport Block


cdef class SegmentHeap


@cython.final
@cython.no_gc
cdef class Lease:
    cdef readonly size_t pointer
    cdef size_t size  # 0 until it is charged to the pool
    cdef Pool pool
    cdef SegmentHeap heap
    cdef Block* block
    cdef object spilled


@cython.final
@cython.no_gc
cdef class SegmentHeap:
    cdef HeapState state
    cdef readonly object source
    cdef object companion
    cdef bint is_ring, keeps_nothing, is_resting
    cdef public bint is_forgotten  # by its keeper, so whoever remembers it must ask again
    cdef size_t taken_when_asked

    cpdef Lease lend(self, Pool pool, size_t size)
    cdef int fetch(self, Request* request) except -1
    cdef Lease spill(self, Lease lease, size_t size)
    cdef void free_returned(self) noexcept
    cpdef void trim(self) noexcept
    cpdef void rest(self) noexcept
