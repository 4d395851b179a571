from libc.stdint cimport uint8_t

from pyws._alloc.backing cimport Backing, Segment
from pyws._alloc.budget cimport Budget
from pyws._alloc.pages cimport Pages, Shedding, Span
from pyws._alloc.recent cimport Recent
from pyws._alloc.retention cimport Retention
from pyws._alloc.zeros cimport PATTERNS, Pattern
from pyws._alloc.zone cimport Zone
from pyws._arena cimport Block
from pyws._system.compiler cimport Mutex, SpinLock


cdef enum Kind:
    # One zone each. Kept apart, small survivors cannot split the room that large temporaries need.
    TINY
    SMALL
    LARGE
    # Lazy zones: their free blocks read as zero.
    PARTIAL_ZEROS
    SCATTERED_ZEROS
    ZONES
    # From malloc.
    SPILLED
    SPILLED_FOR_DEBUGGING

cdef enum:
    NEEDS_SEGMENT = -1  # in place of an errno

cdef struct Request:
    Kind kind
    size_t size
    uint8_t pattern  # for large zeros, else 0
    bint is_growing  # it replaces a smaller block
    Budget* budget  # of the workspace that asks
    Segment* segment  # for a heap of segments: a new one to take the block from, or NULL
    # The answer:
    Span dirty  # where the block may not be zero
    int error
    size_t wanted  # with NEEDS_SEGMENT, a good size for it

cdef struct HeapState

cdef struct Placement:  # where a heap's blocks go; placement.pyx has each kind
    # A block for a request that is not lazy, or NULL with the reason in the pages. The caller holds the heap's lock.
    Block* (*take)(HeapState* heap, Request* request) noexcept nogil
    # Bytes that count as in use and stay warm, however few of them are live.
    size_t (*held)(Budget* budget) noexcept nogil
    size_t large_from  # smaller blocks have zones of their own
    size_t lazy_from  # smaller zeros are always cleared
    Kind waits_from  # a freed block of this kind or a larger waits among the recent ones

cdef struct HeapState:
    SpinLock lock  # a real one even with a GIL, as the clock takes it too
    HeapState* next
    const char* directory  # where a forked child's copy of the file goes; NULL for RAM
    int copy  # that copy, during a fork
    Placement placement
    bint has_purged  # since the ends of its regions were last unmapped
    size_t promotion_due  # when `taken` passes this with no new pages, a loop is warm; 0 if that has been acted on
    size_t cursor  # for the placement
    size_t taken  # all the bytes that it has handed out
    size_t untouched  # bytes of zeros that are known to stay mostly untouched
    Recent recent
    Retention retention
    Pages pages
    Zone zones[<int>ZONES]
    Pattern patterns[PATTERNS + 1]

cdef Mutex heaps_mutex  # taken before any heap's
cdef HeapState* heaps

cdef void heap_open(HeapState* heap, Backing backing, Placement placement) noexcept nogil
cdef void heap_close(HeapState* heap) noexcept nogil
cdef Block* heap_take(HeapState* heap, Request* request) noexcept nogil
cdef void heap_give(HeapState* heap, Block* block, bint purge) noexcept nogil
cdef bint heap_resize(HeapState* heap, Block* block, size_t size, Budget* budget) noexcept nogil
cdef void heap_move_out(HeapState* heap, Block* block, char* target, size_t size) noexcept nogil
cdef void heap_shed_idle(HeapState* heap) noexcept nogil
cdef Segment* heap_take_returned(HeapState* heap) noexcept nogil
cdef void heap_trim(HeapState* heap) noexcept nogil
cdef size_t heap_idle_bytes(HeapState* heap) noexcept nogil
cdef bint heap_is_sound(HeapState* heap) noexcept nogil
# The caller holds the heap's lock.
cdef void coalesce(HeapState* heap) noexcept nogil
cdef size_t shed(HeapState* heap, size_t amount, Shedding which) noexcept nogil
cdef void purge_all(HeapState* heap) noexcept nogil
