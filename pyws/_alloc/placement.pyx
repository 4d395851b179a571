"""Where a heap's blocks go: to the lowest address that fits or round a ring, in mapped regions or in segments."""

from pyws._alloc.budget cimport Budget, budget_expected_reuse
from pyws._alloc.heap cimport LARGE, NEEDS_SEGMENT, SMALL, ZONES, HeapState, Kind, Request, coalesce, shed
from pyws._alloc.pages cimport IDLE_PAGES, Region, Span
from pyws._alloc.recent cimport recent_take
from pyws._alloc.slabs cimport ALIGNMENT
from pyws._alloc.tuning cimport (
    FIT_SHARE,
    GROWS_APART_FROM,
    MOST_SPLIT,
    SHARED_SEGMENT,
    SMALLEST_LARGE,
    SMALLEST_LAZY,
    STAGGER,
    STAGGERED_FROM,
    VERY_LARGE,
)
from pyws._alloc.zone cimport APART, APART_TO_GROW, TOGETHER, Growth, Zone, zone_adopt, zone_carve, zone_take
from pyws._arena cimport Block, arena_find, free_tail
from pyws._system.compiler cimport excess, leading_zeros, round_up

from numpy import __version__ as numpy_version
from numpy.lib import NumpyVersion

# Before 2.0.2, NumPy takes arrays that touch for ones that overlap, and then runs loops that give other bits.
GAP = ALIGNMENT if NumpyVersion(numpy_version) < "2.0.2" else 0


cdef Placement in_regions(bint is_ring) noexcept nogil:
    if is_ring:
        return Placement(take_in_ring, whole_capacity, large_from=0, lazy_from=VERY_LARGE, waits_from=ZONES)
    return Placement(take_first_fit, nothing, large_from=SMALLEST_LARGE, lazy_from=SMALLEST_LAZY, waits_from=LARGE)


cdef Placement in_segments(bint is_ring) noexcept nogil:
    cdef Placement placement = in_regions(is_ring)
    if is_ring:
        placement.take = take_segment_in_ring
    else:
        placement.take, placement.waits_from = take_segment_first_fit, SMALL  # no cache stands in front
    return placement


# First fit

cdef size_t nothing(Budget* budget) noexcept nogil:
    return 0


cdef inline size_t rounded_to_class(size_t size) noexcept nogil:
    """Blocks of nearly one size then fit each other's holes, as when arrays grow a little in each cycle."""
    cdef size_t power_of_two = <size_t>1 << (63 - leading_zeros(min(size, <size_t>VERY_LARGE)))
    return round_up(size, power_of_two // FIT_SHARE)


cdef Block* take_first_fit(HeapState* heap, Request* request) noexcept nogil:
    cdef Zone* zone = &heap.zones[<int>request.kind]
    cdef size_t size = request.size
    if request.kind != LARGE:
        return zone_take(zone, size, 0, TOGETHER, &request.dirty)
    if size >= STAGGERED_FROM:
        size = rounded_to_class(size) + STAGGER
    cdef Block* block = recent_take(&heap.recent, size)
    if block:
        request.dirty = Span(block.address, block.address + size)
        return block
    # Coalescing first lets this size reuse the memory that other sizes have just warmed.
    coalesce(heap)
    cdef size_t expected = budget_expected_reuse(request.budget, request.size)
    cdef bint is_earned = max(heap.retention.returned, heap.retention.allowance, expected) >= size // 2
    cdef Growth growth = APART if size >= VERY_LARGE and not is_earned else TOGETHER
    # Until memory is earned, regions stay short, so that a survivor pins little address space.
    if not is_earned and zone.growing and zone.growing.size >= VERY_LARGE:
        zone.growing = NULL
    if request.is_growing and size >= GROWS_APART_FROM:
        growth = APART_TO_GROW
    return zone_take(zone, size, 0, growth, &request.dirty)


# A ring

cdef size_t whole_capacity(Budget* budget) noexcept nogil:
    return budget.capacity


cdef size_t ring_length(Budget* budget) noexcept nogil:
    """A capacity that one spike has stretched is not walked for ever, or none of its pages would go idle."""
    cdef double length = max(<double>budget.settled_capacity, budget.steps * budget.last_step)
    return <size_t>(min(length, <double>budget.capacity) + budget.steps * GAP)


cdef Block* advance(HeapState* heap, Block* block) noexcept nogil:
    if block:
        heap.cursor = block.address + block.size
    return block


cdef Block* take_in_ring(HeapState* heap, Request* request) noexcept nogil:
    cdef Zone* zone = &heap.zones[<int>LARGE]
    cdef size_t lowest = 0, address
    cdef Block* hole
    cdef Block* fence
    if zone.growing:
        hole, fence = arena_find(&zone.arena, request.size, heap.cursor), <Block*>zone.growing.fence
        address = max(hole.address if hole else fence.address - free_tail(fence), heap.cursor)
        if address + request.size - zone.growing.address <= ring_length(request.budget):
            lowest = heap.cursor
    return advance(heap, zone_take(zone, request.size, lowest, TOGETHER, &request.dirty))


# Segments. All of one is real memory, and a survivor pins it. So only small blocks and a ring share a new one.

cdef Block* carve_or_ask(Zone* zone, Request* request, Block* hole, size_t lowest, size_t room) noexcept nogil:
    """From the segment that came with the request, or from the hole. Failing both, ask for one of up to `room`."""
    if request.segment:
        return zone_adopt(zone, request.segment, request.size, &request.dirty)
    if hole:
        return zone_carve(zone, hole, request.size, lowest, &request.dirty)
    request.wanted = max(request.size, room) // request.size * request.size
    zone.pages.error = NEEDS_SEGMENT
    return NULL


cdef Block* take_segment_first_fit(HeapState* heap, Request* request) noexcept nogil:
    cdef Zone* zone = &heap.zones[<int>request.kind]
    cdef Block* block = NULL if request.segment else recent_take(&heap.recent, request.size)
    if block:
        request.kind = <Kind>block.kind
        return block
    coalesce(heap)
    cdef Block* hole = arena_find(&zone.arena, request.size, 0)
    if hole and request.kind == LARGE and (<Region*>hole.owner).size > MOST_SPLIT * request.size:
        hole = NULL
    block = carve_or_ask(zone, request, hole, 0, min(zone.mapped, <size_t>SHARED_SEGMENT) * (request.kind == SMALL))
    if not block:  # the other allocator may be able to split or join what does not fit here
        shed(heap, <size_t>-1, IDLE_PAGES)
    return block


cdef Block* take_segment_in_ring(HeapState* heap, Request* request) noexcept nogil:
    cdef Zone* zone = &heap.zones[<int>LARGE]
    cdef size_t room = excess(ring_length(request.budget), zone.mapped), lowest = heap.cursor
    cdef Block* hole = arena_find(&zone.arena, request.size, lowest)
    if not hole and room < request.size:
        hole, lowest = arena_find(&zone.arena, request.size, 0), 0
    return advance(heap, carve_or_ask(zone, request, hole, lowest, room))
