from libc.stdint cimport uint64_t

from pyws._alloc.backing cimport Access, Backing, Extent, Segment


cdef struct Region:  # contiguous in the address space, and in the backing
    Region* next  # in the backing's order
    Region** link  # what points to it
    size_t address
    size_t offset
    size_t size
    size_t span  # offsets from `offset` on that no other region may start in
    size_t watermark  # no block has lain on the addresses from here on, so they read as zero
    size_t page  # its size: a segment is one page
    Segment* segment  # if there is one, `address` is made up
    Access access
    bint has_huge_pages
    void* zone  # for the layer above
    void* fence
    # One bit for each page. stale implies idle, and idle implies backed.
    uint64_t* backed  # it may hold data and is reserved; any other page reads as zero
    uint64_t* idle  # no block lies on it
    uint64_t* stale  # it has been idle since before the last ageing
    size_t backed_bytes
    size_t idle_bytes

cdef struct Pages:
    Backing backing
    Region* regions
    size_t backed_bytes
    size_t idle_bytes
    size_t claimed_bytes  # that were not backed before, in total
    int error  # errno of the last refusal

cdef enum Shedding:
    STALE_PAGES
    IDLE_PAGES
    IDLE_HUGE_PAGES  # split no huge page: small ones are far dearer to fault in again

cdef struct Span:
    size_t start
    size_t stop

cdef Region* pages_map(Pages* pages, size_t size, Access access, bint will_double) noexcept nogil
cdef Region* pages_adopt(Pages* pages, Segment* segment) noexcept nogil
cdef bint pages_extend(Pages* pages, Region* region, size_t size) noexcept nogil
cdef void pages_shorten(Pages* pages, Region* region, size_t size) noexcept nogil
cdef bint pages_claim(Pages* pages, Region* region, size_t start, size_t stop, Span* dirty) noexcept nogil
cdef void pages_release(Pages* pages, Region* region, Span freed, Span hole) noexcept nogil
cdef bint pages_purge(Pages* pages, Region* region, size_t start, size_t stop) noexcept nogil
cdef size_t pages_shed(Pages* pages, size_t amount, Shedding which) noexcept nogil
cdef void pages_promote(Pages* pages) noexcept nogil
cdef void pages_age(Pages* pages) noexcept nogil
cdef void zero_backed(Region* region, size_t start, size_t stop) noexcept nogil
cdef size_t backed_end(Region* region, size_t start) noexcept nogil
cdef bint is_claimed(Region* region, size_t start, size_t stop) noexcept nogil
cdef bint pages_are_sound(Pages* pages) noexcept nogil
cdef int pages_copy(Pages* pages, int fd) noexcept nogil
cdef int pages_switch(Pages* pages, int fd) noexcept nogil


cdef inline Extent extent_of(Region* region, size_t start, size_t stop) noexcept nogil:
    return Extent(start, region.offset + start - region.address, stop - start)
