"""The mapped regions of a heap, and the state of each of their pages."""

from libc.errno cimport ENOMEM
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memset
from posix.unistd cimport close

from pyws._alloc.backing cimport AS_NUMPY, MOSTLY_UNTOUCHED, SMALL_BLOCKS, file_backing, written_samples
from pyws._alloc.tuning cimport DEAR_HUGE_FAULT, SAMPLES, SMALL_ON_HUGE_FROM, UNTOUCHED_SHARE
from pyws._system cimport memory
from pyws._system.bitmap cimport bits_count, bits_fill, bits_find
from pyws._system.clock cimport seconds_now
from pyws._system.compiler cimport excess, forbid, lowest_bit, permit, round_down, round_up, size_class

cdef size_t PAGE = memory.PAGE
cdef int PAGE_BITS = lowest_bit(PAGE)

cdef enum:
    SIZE_CLASS_SHIFT = 56  # above any pointer
    SAMPLE_STEP = 31 * 4096  # a prime number of pages, so that samples meet different parts of equal blocks


cdef inline size_t page_at(Region* region, size_t address) noexcept nogil:
    cdef size_t distance = address - region.address
    return distance >> PAGE_BITS if region.page == PAGE else distance // region.page


cdef inline size_t page_after(Region* region, size_t address) noexcept nogil:
    return page_at(region, address + region.page - 1)


cdef inline size_t address_of(Region* region, size_t page) noexcept nogil:
    return region.address + page * region.page


cdef inline Extent page_extent(Region* region, size_t first, size_t last) noexcept nogil:
    return extent_of(region, address_of(region, first), address_of(region, last))


cdef inline size_t page_count(Region* region) noexcept nogil:
    return page_at(region, region.address + region.size)


cdef inline size_t bitmap_bytes(size_t count) noexcept nogil:
    return round_up(count, 64) // 8


# Regions

cdef bint widen(uint64_t** bitmap, size_t old_bytes, size_t new_bytes) noexcept nogil:
    cdef char* wider = <char*>realloc(bitmap[0], new_bytes)
    if wider:
        memset(wider + old_bytes, 0, new_bytes - old_bytes)
        bitmap[0] = <uint64_t*>wider
    return wider != NULL


cdef bint widen_bitmaps(Region* region, size_t old_count, size_t new_count) noexcept nogil:
    cdef size_t old = bitmap_bytes(old_count), new = bitmap_bytes(new_count)
    return widen(&region.backed, old, new) and widen(&region.idle, old, new) and widen(&region.stale, old, new)


cdef bint map_more(Pages* pages, Region* region, size_t size) noexcept nogil:
    cdef Extent more = Extent(region.address + region.size, region.offset + region.size, size)
    cdef size_t total = region.size + size
    pages.error = pages.backing.map(&pages.backing, &more, region.size > 0, region.access)
    if pages.error:
        return False
    if not widen_bitmaps(region, page_count(region), total >> PAGE_BITS):
        memory.unmap(more.address, size)
        pages.error = ENOMEM
        return False
    forbid(more.address, size)
    region.address, region.offset, region.size = more.address - region.size, more.offset - region.size, total
    return True


cdef void free_region(Region* region) noexcept nogil:
    free(region.backed)
    free(region.idle)
    free(region.stale)
    free(region)


cdef Region** link_at(Pages* pages, size_t offset) noexcept nogil:
    """The link to the first region that starts at or below an offset."""
    cdef Region** link = &pages.regions
    while link[0] and link[0].offset > offset:
        link = &link[0].next
    return link


cdef size_t lowest_gap(Pages* pages, size_t size) noexcept nogil:
    # The page cache uses a huge page only where the address and the offset are both aligned to it.
    # Disk space goes back by whole folios, so a region that can fill one starts on one.
    cdef size_t alignment = memory.FOLIO if size >= memory.FOLIO else PAGE
    cdef size_t above = <size_t>-1, start, found = 0
    cdef Region* region = pages.regions
    while True:
        start = region.offset + max(region.size, region.span) if region else pages.backing.first_offset
        start = round_up(start, alignment)
        if start + size <= above:
            found = start
        if not region:
            return found
        above, region = region.offset, region.next


cdef Region* insert(Region** link, Region* region) noexcept nogil:
    region.next, region.link = link[0], link
    if region.next:
        region.next.link = &region.next
    link[0] = region
    return region


cdef void remove(Region* region) noexcept nogil:
    region.link[0] = region.next
    if region.next:
        region.next.link = region.link


cdef inline void bring_forward(Pages* pages, Region* region) noexcept nogil:
    if not pages.backing.is_ordered:
        remove(region)
        insert(&pages.regions, region)


cdef Region* pages_map(Pages* pages, size_t size, Access access, bint will_double) noexcept nogil:
    cdef Region* region = <Region*>calloc(1, sizeof(Region))
    if not region:
        pages.error = ENOMEM
        return NULL
    region.address, region.access = memory.open_address_space(), access
    region.page, region.span = PAGE, 2 * size * will_double
    region.offset = lowest_gap(pages, max(size, region.span)) if pages.backing.has_offsets else 0
    if not map_more(pages, region, size):
        free_region(region)
        return NULL
    return insert(link_at(pages, region.offset), region)


cdef Region* pages_adopt(Pages* pages, Segment* segment) noexcept nogil:
    """Larger segments get higher addresses, so that first fit splits the smallest one that has room."""
    cdef Region* region = <Region*>calloc(1, sizeof(Region))
    if not region or not widen_bitmaps(region, 0, 1):
        if region:
            free_region(region)
        pages.error = ENOMEM
        return NULL
    region.address = region.offset = size_class(segment.size) << SIZE_CLASS_SHIFT | segment.pointer
    region.size = region.page = segment.size
    region.segment = segment
    return insert(&pages.regions, region)


cdef bint pages_extend(Pages* pages, Region* region, size_t size) noexcept nogil:
    """Grow a region in place, if nothing lies behind it."""
    if link_at(pages, region.offset + region.size + size - 1)[0] != region:
        return False
    # fork refuses a single private mapping that is larger than RAM.
    return (pages.backing.has_offsets or region.size + size <= memory.RAM // 2) and map_more(pages, region, size)


cdef void pages_shorten(Pages* pages, Region* region, size_t size) noexcept nogil:
    """Unmap the last `size` bytes. With its last byte the region is gone; short of that, none of them is backed."""
    region.size -= size
    cdef size_t end = region.address + region.size
    pages.backing.unmap(&pages.backing, extent_of(region, end, end + size), region.segment)
    if not region.size:
        remove(region)
        free_region(region)


# Pages

cdef inline size_t fill(uint64_t* bitmap, size_t first, size_t last, bint value) noexcept nogil:
    """Set or clear bits, and return how many changed."""
    cdef size_t were_set = bits_count(bitmap, first, last)
    bits_fill(bitmap, first, last, value)
    return excess(last, first) - were_set if value else were_set


cdef void clear_idle(Pages* pages, Region* region, size_t first, size_t last) noexcept nogil:
    cdef size_t changed = region.page * fill(region.idle, first, last, False) if region.idle_bytes else 0
    if changed:
        region.idle_bytes -= changed
        pages.idle_bytes -= changed
        bits_fill(region.stale, first, last, False)


cdef size_t last_backed(Region* region, size_t page, size_t last) noexcept nogil:
    """The page after the last backed one, or `page` if there is none."""
    cdef size_t warm = bits_find(region.backed, page, last, True)
    while warm < last:
        page = bits_find(region.backed, warm, last, False)
        warm = bits_find(region.backed, page, last, True)
    return page


cdef size_t backed_end(Region* region, size_t start) noexcept nogil:
    """The lowest page boundary, from `start` up, above which nothing is backed."""
    return address_of(region, last_backed(region, page_after(region, start), page_count(region)))


cdef bint is_unbacked(Region* region, size_t start, size_t stop) noexcept nogil:
    cdef size_t last = min(page_at(region, stop), page_count(region))
    return bits_find(region.backed, page_at(region, start), last, True) == last


cdef Extent widened(Pages* pages, Region* region, Extent extent) noexcept nogil:
    """Out to the folios around it, where nothing else in those is in use: a file gives back only whole ones."""
    cdef size_t end = extent.offset + extent.size, start = extent.address, stop = extent.address + extent.size
    cdef size_t before = extent.offset % memory.FOLIO, after = round_up(end, memory.FOLIO) - end
    if start - before >= region.address and is_unbacked(region, start - before, start):
        start -= before
    if link_at(pages, end + after - 1)[0] == region and is_unbacked(region, stop, stop + after):
        stop += after
    return extent_of(region, start, stop)


cdef int purge(Pages* pages, Region* region, size_t first, size_t last) noexcept nogil:
    cdef Region* above = pages.regions
    while pages.backing.has_offsets and above != region and not above.backed_bytes:
        above = above.next
    cdef bint is_last = above == region and last_backed(region, last, page_count(region)) == last
    cdef Extent extent = page_extent(region, first, last)
    if pages.backing.has_offsets:
        extent = widened(pages, region, extent)
    return pages.backing.purge(&pages.backing, extent, is_last)


cdef bint reserve(Pages* pages, Region* region, size_t first, size_t last) noexcept nogil:
    """Reserve the pages that are not backed: all of them, or none, so as not to leave the disk full."""
    cdef size_t cold, warm = first
    pages.error = 0
    while warm < last and not pages.error:
        cold = bits_find(region.backed, warm, last, False)
        warm = bits_find(region.backed, cold, last, True)
        if cold < warm:
            pages.error = pages.backing.reserve(&pages.backing, page_extent(region, cold, warm))
    last, warm = warm, first
    while pages.error and warm < last:
        cold = bits_find(region.backed, warm, last, False)
        warm = bits_find(region.backed, cold, last, True)
        if cold < warm:
            purge(pages, region, cold, warm)
    return not pages.error


cdef bint follows_filled_blocks(Region* region, size_t start) noexcept nogil:
    """Whether a huge page from `start` would be all new, and lie behind many small blocks that were written."""
    if start < region.address + SMALL_ON_HUGE_FROM or start + memory.HUGE_PAGE > region.address + region.size:
        return False
    cdef Extent before = extent_of(region, start - SAMPLES * SAMPLE_STEP, start)
    return is_unbacked(region, start, start + memory.HUGE_PAGE) and written_samples(before) == SAMPLES


cdef void make_huge(Region* region, size_t start, size_t stop) noexcept nogil:
    memory.advise_huge(start, stop - start, True)
    region.has_huge_pages = True


cdef void try_huge_page(Region* region, size_t start) noexcept nogil:
    """A virtual machine may have given its free huge pages back to the host, and then small ones are far cheaper."""
    make_huge(region, start, start + memory.HUGE_PAGE)
    cdef double began = seconds_now()
    memory.fault_in(start)
    if (seconds_now() - began) * 1e6 > DEAR_HUGE_FAULT:
        region.access = AS_NUMPY


cdef void advise_huge(Region* region, size_t start, size_t stop) noexcept nogil:
    """For a block that is about to get new pages."""
    if region.access == SMALL_BLOCKS:
        start = round_up(start, memory.HUGE_PAGE)
        if start < stop and follows_filled_blocks(region, start):
            try_huge_page(region, start)
    elif region.access <= MOSTLY_UNTOUCHED and stop - start >= memory.NUMPY_HUGE_FROM:
        # As under NumPy, the first bytes stay on small pages, so touching only those costs little.
        make_huge(region, round_up(start + 1, memory.HUGE_PAGE), round_down(stop, memory.HUGE_PAGE))


cdef bint pages_claim(Pages* pages, Region* region, size_t start, size_t stop, Span* dirty) noexcept nogil:
    """Make bytes safe to write, and tell in `dirty` where they may not be zero. It fails when the disk is full."""
    cdef size_t first = page_at(region, start), last = page_after(region, stop), added
    dirty.start, dirty.stop = start, stop
    if bits_find(region.backed, first, last, False) < last:
        if not reserve(pages, region, first, last):
            return False
        if pages.backing.has_huge_pages:
            advise_huge(region, start, stop)
        dirty.start = min(max(address_of(region, bits_find(region.backed, first, last, True)), start), stop)
        dirty.stop = min(max(address_of(region, last_backed(region, first, last)), dirty.start), stop)
        added = region.page * fill(region.backed, first, last, True)
        region.backed_bytes += added
        pages.backed_bytes += added
        pages.claimed_bytes += added
    dirty.stop = max(min(dirty.stop, region.watermark), dirty.start)
    region.watermark = max(region.watermark, stop)
    clear_idle(pages, region, first, last)
    return True


cdef void pages_release(Pages* pages, Region* region, Span freed, Span hole) noexcept nogil:
    """Mark as idle those pages of a freed block that lie wholly in the hole that it has joined."""
    cdef size_t first, changed, page = max(page_at(region, freed.start), page_after(region, hole.start))
    cdef size_t last = min(page_after(region, freed.stop), page_at(region, hole.stop))
    while page < last:
        first = bits_find(region.backed, page, last, True)
        page = bits_find(region.backed, first, last, False)
        changed = region.page * fill(region.idle, first, page, True)
        region.idle_bytes += changed
        pages.idle_bytes += changed
        bring_forward(pages, region)


cdef bint pages_purge(Pages* pages, Region* region, size_t start, size_t stop) noexcept nogil:
    """Give back the whole pages between two addresses, whose contents nobody needs. Tell whether they went."""
    cdef size_t first = page_after(region, start), last = page_at(region, stop), removed
    if first >= last:
        return True
    clear_idle(pages, region, first, last)
    if purge(pages, region, first, last):  # locked memory, or a file without holes: no use trying them again
        return False
    if region.has_huge_pages:  # or the next small block here, or khugepaged, would bring in a whole one
        # By whole huge pages, as each change of advice splits the mapping.
        start = max(round_down(start, memory.HUGE_PAGE), region.address)
        stop = min(round_up(stop, memory.HUGE_PAGE), region.address + region.size)
        memory.advise_huge(start, stop - start, False)
    removed = region.page * fill(region.backed, first, last, False)
    region.backed_bytes -= removed
    pages.backed_bytes -= removed
    bring_forward(pages, region)
    return True


cdef void zero_backed(Region* region, size_t start, size_t stop) noexcept nogil:
    cdef size_t first, page = page_at(region, start), last = page_at(region, stop)
    while page < last:
        first = bits_find(region.backed, page, last, True)
        page = bits_find(region.backed, first, last, False)
        permit(address_of(region, first), (page - first) << PAGE_BITS)
        memset(<void*>address_of(region, first), 0, (page - first) << PAGE_BITS)


cdef void shed_region(Pages* pages, Region* region, size_t amount, Shedding which) noexcept nogil:
    cdef uint64_t* candidates = region.stale if which == STALE_PAGES else region.idle
    cdef size_t spared = excess(region.idle_bytes, amount) // region.page, page = 0, first, skipped, start, stop
    while page < page_count(region):
        first = bits_find(candidates, page, page_count(region), True)
        page = bits_find(candidates, first, page_count(region), False)
        skipped = min(spared, page - first)
        spared -= skipped
        start, stop = address_of(region, first + skipped), address_of(region, page)
        if which == IDLE_HUGE_PAGES and region.has_huge_pages and start < stop:
            start = max(round_down(start, memory.HUGE_PAGE), round_up(address_of(region, first), memory.HUGE_PAGE))
            stop = max(round_down(stop, memory.HUGE_PAGE), region.address)
        pages_purge(pages, region, start, stop)


cdef size_t pages_shed(Pages* pages, size_t amount, Shedding which) noexcept nogil:
    """Purge about `amount` bytes of idle pages, sparing those that first fit reaches first. Return how many went."""
    cdef size_t before = pages.backed_bytes
    cdef Region* region = pages.regions
    cdef Region* following
    while region and pages.idle_bytes > 0 and before - pages.backed_bytes < amount:
        following = region.next
        if region.idle_bytes:
            shed_region(pages, region, amount - (before - pages.backed_bytes), which)
        region = following
    return before - pages.backed_bytes


cdef void pages_promote(Pages* pages) noexcept nogil:
    """Put RAM on huge pages wherever nearly all of one is resident anyway."""
    cdef size_t start
    cdef size_t nearly_all = memory.HUGE_PAGE - memory.HUGE_PAGE // UNTOUCHED_SHARE
    cdef Region* region = pages.regions if pages.backing.has_huge_pages and memory.may_collapse() else NULL
    while region:
        start = round_up(region.address, memory.HUGE_PAGE)
        while region.access <= SMALL_BLOCKS and start + memory.HUGE_PAGE <= region.address + region.size:
            if memory.resident_bytes(start, memory.HUGE_PAGE) >= nearly_all:
                memory.collapse_huge(start)
                region.has_huge_pages = True
            start += memory.HUGE_PAGE
        region = region.next


cdef void pages_age(Pages* pages) noexcept nogil:
    cdef Region* region = pages.regions
    while region:
        memcpy(region.stale, region.idle, bitmap_bytes(page_count(region)))
        region = region.next


# Checks

cdef bint is_claimed(Region* region, size_t start, size_t stop) noexcept nogil:
    cdef size_t first = page_at(region, start), last = page_after(region, stop)
    return bits_find(region.backed, first, last, False) == bits_find(region.idle, first, last, True) == last


cdef bint pages_are_sound(Pages* pages) noexcept nogil:
    cdef size_t word, backed = 0, idle = 0
    cdef Region* region = pages.regions
    while region:
        for word in range(bitmap_bytes(page_count(region)) // 8):
            if region.stale[word] & ~region.idle[word] or region.idle[word] & ~region.backed[word]:
                return False
        if (
            region.backed_bytes != bits_count(region.backed, 0, page_count(region)) * region.page
            or region.idle_bytes != bits_count(region.idle, 0, page_count(region)) * region.page
            or region.link[0] != region
            or (region.next and pages.backing.is_ordered and region.next.offset + region.next.size > region.offset)
        ):
            return False
        backed, idle, region = backed + region.backed_bytes, idle + region.idle_bytes, region.next
    return backed == pages.backed_bytes and idle == pages.idle_bytes


# Moving to another file

cdef int pages_copy(Pages* pages, int fd) noexcept nogil:
    """Copy the backed pages to the same offsets of another file. Return 0 or an errno."""
    cdef int error = 0
    cdef size_t first, page
    cdef Extent run
    cdef Region* region = pages.regions
    while region and not error:
        page = 0
        while page < page_count(region) and not error:
            first = bits_find(region.backed, page, page_count(region), True)
            page = bits_find(region.backed, first, page_count(region), False)
            run = page_extent(region, first, page)
            permit(run.address, run.size)
            error = memory.write_out(fd, run.offset, run.address, run.size)
        region = region.next
    return error


cdef int pages_switch(Pages* pages, int fd) noexcept nogil:
    """Map a copy in place of the file. Return 0 or an errno."""
    cdef int error = 0
    cdef Region* region = pages.regions
    while region and not error:
        error = memory.remap_shared(region.address, region.size, fd, region.offset)
        region = region.next
    close(pages.backing.handle)
    pages.backing = file_backing(fd)
    return error
