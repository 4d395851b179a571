from pyws._alloc.backing cimport Access, Segment
from pyws._alloc.pages cimport Pages, Region, Span
from pyws._arena cimport Arena, Block


cdef enum Growth:  # where a block goes if no hole fits
    TOGETHER
    APART  # in a region of its own, which is unmapped when the block dies
    APART_TO_GROW  # likewise, with room in the backing to double in place

cdef struct Zone:
    Arena arena
    Pages* pages
    Access access
    Region* growing  # the region that is extended when no hole fits
    size_t mapped

cdef Block* zone_take(Zone* zone, size_t size, size_t lowest, Growth growth, Span* dirty) noexcept nogil
cdef Block* zone_carve(Zone* zone, Block* hole, size_t size, size_t lowest, Span* dirty) noexcept nogil
cdef Block* zone_adopt(Zone* zone, Segment* segment, size_t size, Span* dirty) noexcept nogil
cdef bint zone_grow_block(Zone* zone, Block* block, size_t size) noexcept nogil
cdef Block* zone_split(Zone* zone, Block* block, size_t size) noexcept nogil
cdef void zone_release(Zone* zone, Block* block) noexcept nogil
cdef void zone_purge(Zone* zone) noexcept nogil
cdef void zone_unmap(Region* region, size_t kept) noexcept nogil
cdef void zone_unmap_tail(Region* region) noexcept nogil
cdef bint region_is_sound(Region* region) noexcept nogil
