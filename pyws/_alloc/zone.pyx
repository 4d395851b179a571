"""An arena joined to its memory: it maps more as blocks need it, and keeps the page states true."""

from libc.errno cimport ENOMEM

from pyws._alloc.backing cimport SMALL_BLOCKS
from pyws._alloc.pages cimport (
    backed_end,
    is_claimed,
    pages_adopt,
    pages_claim,
    pages_extend,
    pages_map,
    pages_purge,
    pages_release,
    pages_shorten,
)
from pyws._alloc.tuning cimport EXTENSION_SHARE, GRANULE, NEW_REGION_SHARE, SMALL_ON_HUGE_FROM
from pyws._arena cimport (
    FREE,
    arena_add,
    arena_carve,
    arena_drop_spares,
    arena_extend,
    arena_find,
    arena_free,
    arena_is_sound,
    arena_join,
    arena_prepare,
    arena_shorten,
    arena_split,
    free_tail,
)
from pyws._system cimport memory
from pyws._system.compiler cimport round_up

cdef size_t PAGE = memory.PAGE


cdef bint extend(Zone* zone, Region* region, size_t needed) noexcept nogil:
    cdef size_t size = round_up(max(needed, region.size // EXTENSION_SHARE), GRANULE)
    if zone.access == SMALL_BLOCKS and region.size + size > SMALL_ON_HUGE_FROM:
        size = round_up(region.size + size, memory.HUGE_PAGE) - region.size
    if not pages_extend(zone.pages, region, size):
        size = round_up(needed, PAGE)
        if not pages_extend(zone.pages, region, size):
            return False
    arena_extend(&zone.arena, <Block*>region.fence, size)
    zone.mapped += size
    return True


cdef Region* join(Zone* zone, Region* region) noexcept nogil:
    if region:
        region.zone, region.fence = zone, arena_add(&zone.arena, region.address, region.size, region)
        zone.mapped += region.size
    return region


cdef Region* add_region(Zone* zone, size_t size, bint will_double) noexcept nogil:
    return join(zone, pages_map(zone.pages, size, zone.access, will_double))


cdef Region* grow(Zone* zone, size_t size, size_t lowest) noexcept nogil:
    """Map more, and return a region that ends in a free block with room for `size` bytes."""
    cdef Block* fence
    if zone.growing:
        fence = <Block*>zone.growing.fence
        if extend(zone, zone.growing, max(fence.address - free_tail(fence), lowest) + size - fence.address):
            return zone.growing
    cdef size_t ample = max(size, min(zone.mapped, memory.RAM) // NEW_REGION_SHARE)
    cdef Region* region = add_region(zone, round_up(ample, GRANULE), False)
    if not region:
        region = add_region(zone, round_up(size, PAGE), False)
    if region:
        zone.growing = region
    return region


cdef Block* claim(Zone* zone, Block* hole, size_t address, size_t size, Span* dirty) noexcept nogil:
    if not pages_claim(zone.pages, <Region*>hole.owner, address, address + size, dirty):
        return NULL
    return arena_carve(&zone.arena, hole, address, size)


cdef bint prepare(Zone* zone) noexcept nogil:
    if not arena_prepare(&zone.arena):
        zone.pages.error = ENOMEM
        return False
    return True


cdef Block* zone_carve(Zone* zone, Block* hole, size_t size, size_t lowest, Span* dirty) noexcept nogil:
    """A block from a hole, at `lowest` if it fits there. NULL comes with the reason in the pages."""
    cdef bint lowest_is_inside = hole.address < lowest and lowest + size <= hole.address + hole.size
    return claim(zone, hole, lowest if lowest_is_inside else hole.address, size, dirty) if prepare(zone) else NULL


cdef Block* zone_take(Zone* zone, size_t size, size_t lowest, Growth growth, Span* dirty) noexcept nogil:
    """A block from the first hole that fits at or above `lowest`, or else from new address space."""
    cdef Block* hole = arena_find(&zone.arena, size, lowest)
    cdef Region* region
    if not hole:
        if not prepare(zone):
            return NULL
        if growth == TOGETHER:
            region = grow(zone, size, lowest)
        else:
            region = add_region(zone, round_up(size, PAGE), growth == APART_TO_GROW)
        if not region:
            return NULL
        hole = (<Block*>region.fence).before
    return zone_carve(zone, hole, size, lowest, dirty)


cdef Block* zone_adopt(Zone* zone, Segment* segment, size_t size, Span* dirty) noexcept nogil:
    """The first block of a new segment. Unless this fails, the zone keeps the segment."""
    cdef Region* region = join(zone, pages_adopt(zone.pages, segment)) if prepare(zone) else NULL
    return claim(zone, (<Block*>region.fence).before, region.address, size, dirty) if region else NULL


cdef bint zone_grow_block(Zone* zone, Block* block, size_t size) noexcept nogil:
    """Make a block larger without moving it, if there is room."""
    cdef Region* region = <Region*>block.owner
    cdef Span dirty
    if not prepare(zone):
        return False
    cdef size_t more = size - block.size
    cdef size_t room = block.after.size if block.after.state == FREE else 0
    cdef bint is_last = block.address + block.size + room == region.address + region.size
    if room < more and not (is_last and extend(zone, region, more - room)):
        return False
    if not claim(zone, block.after, block.after.address, more, &dirty):
        return False
    arena_join(&zone.arena, block)
    return True


cdef Block* zone_split(Zone* zone, Block* block, size_t size) noexcept nogil:
    """Cut a block down to `size`. Return the rest as another block, or NULL if the block stays whole."""
    return arena_split(&zone.arena, block, size) if size < block.size and prepare(zone) else NULL


cdef void zone_release(Zone* zone, Block* block) noexcept nogil:
    cdef Region* region = <Region*>block.owner
    cdef Span freed = Span(block.address, block.address + block.size)
    cdef Block* hole = arena_free(&zone.arena, block)
    pages_release(zone.pages, region, freed, Span(hole.address, hole.address + hole.size))


cdef void zone_purge(Zone* zone) noexcept nogil:
    """Give back every page that no block lies on, also those that only a huge page brought in."""
    cdef Block* hole = arena_find(&zone.arena, PAGE, 0)
    while hole:
        pages_purge(zone.pages, <Region*>hole.owner, hole.address, hole.address + hole.size)
        hole = arena_find(&zone.arena, PAGE, hole.address + hole.size)


cdef void zone_unmap(Region* region, size_t kept) noexcept nogil:
    """Unmap all but the first `kept` bytes of a region. No block lies on the rest."""
    cdef Zone* zone = <Zone*>region.zone
    if not kept and zone.growing == region:
        zone.growing = NULL
    zone.mapped -= region.size - kept
    arena_shorten(&zone.arena, <Block*>region.fence, region.size - kept)
    pages_shorten(zone.pages, region, region.size - kept)
    if not zone.mapped:
        arena_drop_spares(&zone.arena)


cdef void zone_unmap_tail(Region* region) noexcept nogil:
    """Give back the address space at the end of a region that is neither in use nor backed."""
    cdef Block* fence = <Block*>region.fence
    cdef size_t kept = round_up(backed_end(region, fence.address - free_tail(fence)) - region.address, GRANULE)
    if kept < region.size:
        zone_unmap(region, kept)


cdef bint region_is_sound(Region* region) noexcept nogil:
    cdef Block* block = (<Block*>region.fence).before
    while block:
        if block.state != FREE and not is_claimed(region, block.address, block.address + block.size):
            return False
        block = block.before
    return arena_is_sound(&(<Zone*>region.zone).arena, <Block*>region.fence)
