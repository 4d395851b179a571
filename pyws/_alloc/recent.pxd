"""Freed blocks that are not yet coalesced, newest last. The newest is the likeliest to be in the CPU's cache."""

from pyws._alloc.tuning cimport FIT_SHARE, MOST_RECENT
from pyws._arena cimport Block


cdef struct Recent:
    Block* blocks[MOST_RECENT]
    int count
    size_t size


cdef inline Block* recent_pop(Recent* recent, int index) noexcept nogil:
    cdef Block* block = recent.blocks[index]
    recent.count -= 1
    recent.size -= block.size
    while index < recent.count:
        recent.blocks[index] = recent.blocks[index + 1]
        index += 1
    return block


cdef inline Block* recent_take(Recent* recent, size_t size) noexcept nogil:
    """The newest block of this size or slightly more, or NULL."""
    cdef int index = recent.count - 1
    while index >= 0 and not size <= recent.blocks[index].size <= size + size // FIT_SHARE:
        index -= 1
    return recent_pop(recent, index) if index >= 0 else NULL


cdef inline Block* recent_push(Recent* recent, Block* block) noexcept nogil:
    """Return the block that had to make room, or NULL."""
    cdef Block* oldest = recent_pop(recent, 0) if recent.count == MOST_RECENT else NULL
    recent.blocks[recent.count] = block
    recent.count += 1
    recent.size += block.size
    return oldest
