"""A heap whose memory comes in segments from another allocator, which is a Python callable, and its blocks as objects.

No Python code may run under a lock. So the heap asks for a segment by failing, and lists those that it has done with.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdlib cimport free, malloc

from pyws._alloc cimport allocator
from pyws._alloc.allocator cimport SPILL_EVERYTHING, PoolState, refuse
from pyws._alloc.backing cimport Segment, segment_backing
from pyws._alloc.budget cimport budget_admits, budget_spill, budget_stretch
from pyws._alloc.heap cimport (
    LARGE,
    NEEDS_SEGMENT,
    SMALL,
    heap_close,
    heap_give,
    heap_idle_bytes,
    heap_is_sound,
    heap_open,
    heap_shed_idle,
    heap_take,
    heap_take_returned,
)
from pyws._alloc.pages cimport Region
from pyws._alloc.placement cimport in_segments
from pyws._system.compiler cimport acquire, load_pointer, release, unlikely


cdef void free_segments(Segment* segment) noexcept:
    cdef Segment* following
    while segment:
        following = segment.next
        Py_XDECREF(<PyObject*>segment.owner)
        free(segment)
        segment = following


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class Lease:
    """Owns a block. The collector calls `__del__` on objects that can still be revived, so only `__dealloc__` frees."""

    def __dealloc__(self):
        if not self.size:
            return
        cdef PoolState* pool = &self.pool.state
        acquire(&pool.cache.lock)
        if self.block:
            pool.budget.live -= self.size
            heap_give(&self.heap.state, self.block, pool.purges or self.heap.is_resting or self.heap.keeps_nothing)
        else:
            pool.budget.spilled_live -= self.size
        release(&pool.cache.lock)
        self.heap.free_returned()

    @property
    def holder(self):
        """The pool in whose arena the block lies, or None if it was spilled."""
        return self.pool if self.block else None


@cython.final
@cython.no_gc
cdef class SegmentHeap:
    """`source(size)` gives an object that owns the bytes at its `ptr`. The heap keeps `companion` alive for them.

    With `keeps_nothing`, each block is a segment, and goes back as it dies.
    """

    def __cinit__(self, source, *, bint is_ring=False, bint keeps_nothing=False, companion=None):
        self.source, self.keeps_nothing, self.companion = source, keeps_nothing, companion
        self.is_ring = is_ring
        heap_open(&self.state, segment_backing(), in_segments(is_ring))

    def __dealloc__(self):
        if self.state.placement.take:  # it was opened
            heap_close(&self.state)
            free_segments(self.state.pages.backing.returned)

    cpdef Lease lend(self, Pool pool, size_t size):
        """A block within the pool's budget, or None if the budget refuses. The caller keeps sizes aligned."""
        cdef Lease lease = Lease.__new__(Lease)
        cdef PoolState* state = &pool.state
        cdef bint may_enter = allocator.debug_mode != SPILL_EVERYTHING, is_admitted
        cdef Request request
        request.kind = LARGE if size >= self.state.placement.large_from or self.keeps_nothing else SMALL
        request.size, request.pattern, request.segment, request.budget = size, 0, NULL, &state.budget
        lease.pool, lease.heap, self.is_resting = pool, self, False
        while True:
            acquire(&state.cache.lock)
            is_admitted = may_enter and budget_admits(&state.budget, size)
            if is_admitted:
                lease.block = heap_take(&self.state, &request)
            elif may_enter and state.budget.fails:
                refuse(state, size, 0)
            if lease.block:
                budget_stretch(&state.budget, size)
            release(&state.cache.lock)
            if lease.block:
                break
            free_segments(request.segment)  # another thread may have used the budget up while it was fetched
            if not is_admitted:
                return None if may_enter and state.budget.fails else self.spill(lease, size)
            if request.error != NEEDS_SEGMENT:
                raise MemoryError
            self.free_returned()
            self.fetch(&request)
        cdef Region* region = <Region*>lease.block.owner
        lease.pointer, lease.size = region.segment.pointer + lease.block.address - region.address, size
        self.free_returned()
        return lease

    cdef int fetch(self, Request* request) except -1:
        cdef size_t size = request.wanted
        try:
            owner = self.source(size)
        except Exception:  # each allocator refuses in its own way
            if size == request.size:
                raise
            size = request.size
            owner = self.source(size)
        cdef Segment segment = Segment(NULL, owner.ptr, size, <void*>owner)
        request.segment = <Segment*>malloc(sizeof(Segment))
        if not request.segment:
            raise MemoryError
        request.segment[0] = segment
        Py_INCREF(owner)
        return 0

    cdef Lease spill(self, Lease lease, size_t size):
        lease.spilled = self.source(size)
        lease.pointer = lease.spilled.ptr
        lease.size = size
        acquire(&lease.pool.state.cache.lock)
        budget_spill(&lease.pool.state.budget, size)
        release(&lease.pool.state.cache.lock)
        return lease

    cdef void free_returned(self) noexcept:
        """The clock cannot, as it never takes the GIL."""
        if unlikely(load_pointer(<void**>&self.state.pages.backing.returned) != NULL):
            free_segments(heap_take_returned(&self.state))

    cpdef void trim(self) noexcept:
        heap_shed_idle(&self.state)
        self.free_returned()

    cpdef void rest(self) noexcept:
        """Hold no idle segment until the next request."""
        self.is_resting = True
        self.trim()

    def was_used(self):
        """Whether it has handed out a block since the last call."""
        before, self.taken_when_asked = self.taken_when_asked, self.state.taken
        return before != self.taken_when_asked

    @property
    def idle_bytes(self):
        return heap_idle_bytes(&self.state)

    @property
    def backed_bytes(self):
        return self.state.pages.backed_bytes

    def is_sound(self):
        return heap_is_sound(&self.state)
