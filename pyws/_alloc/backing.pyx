"""Where a heap's memory comes from: RAM, a mapped file, or segments."""

from libc.errno cimport EOPNOTSUPP
from libc.string cimport memset

from pyws._alloc.tuning cimport AHEAD_SHARE, MOST_AHEAD, SAMPLES, WIPED_SHARE
from pyws._system cimport memory
from pyws._system.compiler cimport holds_a_one, permit, round_down, round_up, store_pointer

cdef enum:
    SAMPLE_BYTES = 4096


cdef int written_samples(Extent extent) noexcept nogil:
    """Of SAMPLES pages, evenly spread, how many are not all zeros. Unlike residency, it sees into a huge page."""
    cdef size_t index, half_step = extent.size // (2 * SAMPLES)
    cdef int count = 0
    for index in range(<size_t>SAMPLES):
        count += holds_a_one(round_down(extent.address + half_step * (2 * index + 1), SAMPLE_BYTES), SAMPLE_BYTES)
    return count


cdef void unmap_pages(Backing* backing, Extent extent, Segment* segment) noexcept nogil:
    permit(extent.address, extent.size)
    memory.unmap(extent.address, extent.size)


cdef int reserve_nothing(Backing* backing, Extent extent) noexcept nogil:
    return 0


# RAM

cdef int map_ram(Backing* backing, Extent* extent, bint exactly_there, Access access) noexcept nogil:
    cdef int error = memory.map_memory(&extent.address, exactly_there, extent.size, -1, 0)
    if error:
        return error
    extent.offset = extent.address
    if access == SCATTERED_TOUCHES:
        memory.advise_huge(extent.address, extent.size, False)
    error = memory.bind(extent.address, extent.size, backing.handle) if backing.handle >= 0 else 0
    if error:
        memory.unmap(extent.address, extent.size)
    return error


cdef int purge_ram(Backing* backing, Extent extent, bint is_last) noexcept nogil:
    return memory.discard(extent.address, extent.size)


cdef size_t touched_ram(Backing* backing, Extent extent) noexcept nogil:
    return memory.resident_bytes(extent.address, extent.size)


cdef Backing ram_backing(int node) noexcept nogil:
    """Bound to a NUMA node, unless that is negative."""
    return Backing(
        map_ram, unmap_pages, reserve_nothing, purge_ram, touched_ram, wipe=NULL,
        has_huge_pages=True, is_ordered=True, has_offsets=False, first_offset=0, handle=node,
        spare=Extent(0, 0, 0), returned=NULL,
    )


# A file. It ends with its last reserved byte, so a mapping may reach past its end. The page cache holds it in
# folios, and a write to any of one needs disk space for all. So none that is in use has a hole.

cdef int map_file(Backing* backing, Extent* extent, bint exactly_there, Access access) noexcept nogil:
    cdef int error = memory.map_memory(&extent.address, exactly_there, extent.size, backing.handle, extent.offset)
    if not error and access >= MOSTLY_UNTOUCHED:
        memory.advise_random(extent.address, extent.size)
    return error


cdef int reserve_folios(Backing* backing, size_t start, size_t stop, size_t end) noexcept nogil:
    """In a file that now ends at `end`."""
    cdef int error = 0
    start, stop = round_down(start, memory.FOLIO), max(stop, min(round_up(stop, memory.FOLIO), end))
    if backing.first_offset < end < start and end % memory.FOLIO:
        error = memory.reserve(backing.handle, end, round_up(end, memory.FOLIO) - end)
    return error or memory.reserve(backing.handle, start, stop - start)


cdef int reserve_file(Backing* backing, Extent extent) noexcept nogil:
    """The file grows in long steps. That saves calls, and the kernel reads ahead in large folios only up to its end."""
    cdef Extent* spare = &backing.spare
    cdef size_t stop = extent.offset + extent.size
    if extent.offset == spare.offset and extent.size <= spare.size:
        spare[0] = Extent(0, stop, spare.size - extent.size)
        return 0
    if extent.offset != spare.offset and stop > spare.offset:
        drop_spare(backing)
    cdef size_t end = memory.file_size(backing.handle)
    cdef size_t ahead = round_down(min(stop // AHEAD_SHARE, <size_t>MOST_AHEAD), memory.PAGE) if stop > end else 0
    cdef int error = reserve_folios(backing, extent.offset, stop + ahead, end)
    if ahead:
        spare[0] = Extent(0, stop, 0 if error else ahead)
        if error and error != EOPNOTSUPP:  # the disk may have room for the request alone
            memory.truncate_file(backing.handle, end)
            error = reserve_folios(backing, extent.offset, stop, end)
    return memory.write_zeros(backing.handle, extent.offset, extent.size) if error == EOPNOTSUPP else error


cdef void drop_spare(Backing* backing) noexcept nogil:
    if backing.spare.size:
        purge_file(backing, backing.spare, True)


cdef int purge_file(Backing* backing, Extent extent, bint is_last) noexcept nogil:
    # Truncating drops dirty pages, where punching may write them out first. It also works without holes.
    if is_last:
        backing.spare.size = 0
        return memory.truncate_file(backing.handle, extent.offset)
    cdef size_t end = extent.offset + extent.size
    cdef size_t start = min(round_up(extent.offset, memory.FOLIO), end)
    cdef size_t stop = max(round_down(end, memory.FOLIO), start)
    cdef int error = memory.punch(backing.handle, start, stop - start) if start < stop else 0
    if not error and extent.offset < start:
        error = memory.zero_range(backing.handle, extent.offset, start - extent.offset)
    if not error and stop < end:
        error = memory.zero_range(backing.handle, stop, end - stop)
    # What fails stays in use, so it must stay reserved.
    if error and start < stop:
        memory.reserve(backing.handle, start, stop - start)
    return error


cdef size_t walk_data(int fd, Extent extent, size_t most, bint zeroing) noexcept nogil:
    """How many of the bytes are not in holes. Counting stops beyond `most`."""
    cdef size_t start, stop = extent.offset, end = extent.offset + extent.size, total = 0
    while stop < end:
        start = memory.next_data(fd, stop)
        if start >= end:
            break
        stop = min(memory.next_hole(fd, start), end)
        total += stop - start
        if total > most:
            break
        if zeroing:
            permit(extent.address + start - extent.offset, stop - start)
            memset(<void*>(extent.address + start - extent.offset), 0, stop - start)
    return total


cdef size_t touched_file(Backing* backing, Extent extent) noexcept nogil:
    return walk_data(backing.handle, extent, extent.size // 2, False)


cdef bint wipe_file(Backing* backing, Extent extent) noexcept nogil:
    cdef size_t most = extent.size // WIPED_SHARE
    return walk_data(backing.handle, extent, most, True) <= most


cdef Backing file_backing(int fd) noexcept nogil:
    """The first page is left alone: it marks a named file, and ext4 flushes a file that was truncated to nothing."""
    cdef Backing backing = Backing(
        map_file, unmap_pages, reserve_file, purge_file, touched_ram, wipe=NULL,
        has_huge_pages=False, is_ordered=True, has_offsets=True, first_offset=memory.PAGE, handle=fd,
        spare=Extent(0, 0, 0), returned=NULL,
    )
    if memory.knows_its_holes(fd):
        backing.touched, backing.wipe = touched_file, wipe_file
    return backing


# Segments

cdef int purge_segment(Backing* backing, Extent extent, bint is_last) noexcept nogil:
    return 0  # it goes back with its region


cdef void return_segment(Backing* backing, Extent extent, Segment* segment) noexcept nogil:
    segment.next = backing.returned
    store_pointer(<void**>&backing.returned, segment)


cdef Backing segment_backing() noexcept nogil:
    """There may be a segment for each array, so the idle and the purged ones must be found without passing the rest."""
    return Backing(
        NULL, return_segment, reserve_nothing, purge_segment, touched=NULL, wipe=NULL,
        has_huge_pages=False, is_ordered=False, has_offsets=False, first_offset=0, handle=-1,
        spare=Extent(0, 0, 0), returned=NULL,
    )
