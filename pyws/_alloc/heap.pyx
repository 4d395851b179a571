"""The memory that all workspaces in one place share: its zones, and the idle pages among them."""

from libc.string cimport memcpy, memset

from pyws._alloc.backing cimport MOSTLY_UNTOUCHED, SCATTERED_TOUCHES, SMALL_BLOCKS, Extent, drop_spare
from pyws._alloc.budget cimport budget_expected_reuse
from pyws._alloc.pages cimport (
    IDLE_HUGE_PAGES,
    IDLE_PAGES,
    STALE_PAGES,
    Region,
    extent_of,
    pages_age,
    pages_are_sound,
    pages_promote,
    pages_purge,
    pages_shed,
    zero_backed,
)
from pyws._alloc.recent cimport recent_pop, recent_push
from pyws._alloc.retention cimport note_new_pages, note_returned, note_tick, overshoot
from pyws._alloc.tuning cimport BATCH_SHARE, CLOCKED_FROM, MOVED_AT_ONCE, REUSES_TO_PROMOTE, SLACK, VERY_LARGE
from pyws._alloc.zeros cimport DENSE, SCATTERED, UNKNOWN, observe
from pyws._alloc.zone cimport (
    APART,
    TOGETHER,
    region_is_sound,
    zone_grow_block,
    zone_purge,
    zone_release,
    zone_split,
    zone_take,
    zone_unmap,
    zone_unmap_tail,
)
from pyws._system cimport clock, memory
from pyws._system.compiler cimport (
    excess,
    forbid,
    load_relaxed,
    lock,
    new_mutex,
    round_down,
    round_up,
    spin_lock,
    spin_unlock,
    store_pointer,
    unlikely,
    unlock,
)

new_mutex(&heaps_mutex)


cdef inline size_t idle_bytes(HeapState* heap) noexcept nogil:
    return heap.pages.idle_bytes + heap.recent.size


cdef inline void unlock_and_watch(HeapState* heap) noexcept nogil:
    cdef bint needs_clock = idle_bytes(heap) >= CLOCKED_FROM
    spin_unlock(&heap.lock)
    if needs_clock and unlikely(not load_relaxed(&clock.is_running)):
        clock.start(tick)


cdef void heap_open(HeapState* heap, Backing backing, Placement placement) noexcept nogil:
    """`heap` starts as zeros."""
    global heaps
    cdef int kind
    heap.pages.backing, heap.placement = backing, placement
    for kind in range(<int>ZONES):
        heap.zones[kind].pages = &heap.pages
    heap.zones[<int>TINY].access = heap.zones[<int>SMALL].access = SMALL_BLOCKS
    heap.zones[<int>PARTIAL_ZEROS].access = MOSTLY_UNTOUCHED
    heap.zones[<int>SCATTERED_ZEROS].access = SCATTERED_TOUCHES
    lock(&heaps_mutex)
    heap.next, heaps = heaps, heap
    unlock(&heaps_mutex)


cdef void heap_close(HeapState* heap) noexcept nogil:
    """It has no blocks left."""
    cdef HeapState** link = &heaps
    lock(&heaps_mutex)
    while link[0] != heap:
        link = &link[0].next
    link[0] = heap.next
    unlock(&heaps_mutex)
    purge_all(heap)
    while heap.pages.regions:  # pages that could not be purged go with their mapping
        zone_unmap(heap.pages.regions, 0)


# Giving memory back

cdef void release_recent(HeapState* heap, Block* block) noexcept nogil:
    """An untouched block on huge pages is purged, or smaller blocks and zeros there would fault all of it in."""
    cdef size_t middle = round_down(block.address + block.size // 2, memory.PAGE)
    cdef bint may_be_huge = block.size >= memory.NUMPY_HUGE_FROM and heap.pages.backing.has_huge_pages
    if may_be_huge and not memory.resident_bytes(middle, memory.PAGE):
        pages_purge(&heap.pages, <Region*>block.owner, block.address, block.address + block.size)
        note_returned(&heap.retention, block.size)
        heap.has_purged = True
    zone_release(&heap.zones[block.kind], block)


cdef void coalesce(HeapState* heap) noexcept nogil:
    while heap.recent.count:
        release_recent(heap, recent_pop(&heap.recent, heap.recent.count - 1))


cdef void unmap_tails(HeapState* heap) noexcept nogil:
    cdef Region* region = heap.pages.regions
    cdef Region* following
    heap.has_purged = False
    while region and (heap.pages.backing.is_ordered or not region.backed_bytes):
        following = region.next
        zone_unmap_tail(region)
        region = following


cdef size_t shed(HeapState* heap, size_t amount, Shedding which) noexcept nogil:
    coalesce(heap)
    cdef size_t purged = pages_shed(&heap.pages, amount, which)
    if purged or heap.has_purged:
        unmap_tails(heap)
    return purged


cdef void purge_all(HeapState* heap) noexcept nogil:
    cdef int kind
    shed(heap, <size_t>-1, IDLE_PAGES)
    for kind in range(<int>ZONES):
        zone_purge(&heap.zones[kind])
    drop_spare(&heap.pages.backing)
    unmap_tails(heap)


cdef void heap_trim(HeapState* heap) noexcept nogil:
    """Give back all idle pages, and forget what reuse has earned."""
    spin_lock(&heap.lock)
    purge_all(heap)
    memset(&heap.retention, 0, sizeof(Retention))
    spin_unlock(&heap.lock)
    clock.stop_unless(is_any_idle)


cdef void heap_shed_idle(HeapState* heap) noexcept nogil:
    """Give back the idle pages, and remember what reuse has earned."""
    spin_lock(&heap.lock)
    shed(heap, <size_t>-1, IDLE_PAGES)
    spin_unlock(&heap.lock)


cdef Segment* heap_take_returned(HeapState* heap) noexcept nogil:
    """The list of segments that it has done with."""
    spin_lock(&heap.lock)
    cdef Segment* first = heap.pages.backing.returned
    store_pointer(<void**>&heap.pages.backing.returned, NULL)
    spin_unlock(&heap.lock)
    return first


cdef size_t heap_idle_bytes(HeapState* heap) noexcept nogil:
    spin_lock(&heap.lock)
    cdef size_t idle = idle_bytes(heap)
    spin_unlock(&heap.lock)
    return idle


cdef bint is_any_idle() noexcept nogil:
    lock(&heaps_mutex)
    cdef HeapState* heap = heaps
    while heap and heap_idle_bytes(heap) < CLOCKED_FROM:
        heap = heap.next
    unlock(&heaps_mutex)
    return heap != NULL


cdef bint tick() noexcept nogil:
    """Purge the pages that have been idle since the last tick, and tell whether another is needed."""
    lock(&heaps_mutex)
    cdef HeapState* heap = heaps
    while heap:
        spin_lock(&heap.lock)
        if shed(heap, <size_t>-1, STALE_PAGES):
            note_tick(&heap.retention, heap.pages.backed_bytes)
        pages_age(&heap.pages)
        spin_unlock(&heap.lock)
        heap = heap.next
    unlock(&heaps_mutex)
    return is_any_idle()


cdef void account_for_new_pages(HeapState* heap, size_t reusable, Budget* budget, size_t request) noexcept nogil:
    """Idle pages that no request fits must not pile up beside the new ones."""
    cdef size_t held = heap.placement.held(budget)
    note_new_pages(&heap.retention, reusable, max(held, budget_expected_reuse(budget, request)))
    cdef size_t backed = excess(heap.pages.backed_bytes, heap.untouched)
    cdef size_t over = overshoot(&heap.retention, max(excess(backed, idle_bytes(heap)), held), backed)
    if over:
        over = excess(over, shed(heap, over + backed // BATCH_SHARE, IDLE_HUGE_PAGES))
        if over > SLACK:  # the holes that are smaller than a huge page add up to much
            shed(heap, over, IDLE_PAGES)


# Taking blocks

cdef inline Block* take_block(HeapState* heap, Request* request) noexcept nogil:
    if request.kind <= LARGE:
        return heap.placement.take(heap, request)
    cdef Zone* zone = &heap.zones[<int>request.kind]
    cdef Block* block = zone_take(
        zone, round_up(request.size, memory.PAGE), 0, APART if request.size >= VERY_LARGE else TOGETHER, &request.dirty
    )
    request.dirty = Span(0, 0)
    return block


cdef Block* heap_take(HeapState* heap, Request* request) noexcept nogil:
    """A block, or NULL with the reason in the request."""
    spin_lock(&heap.lock)
    cdef int use = heap.patterns[request.pattern].use
    if request.pattern and use != DENSE and (use != UNKNOWN or request.size >= VERY_LARGE):
        request.kind = SCATTERED_ZEROS if use == SCATTERED else PARTIAL_ZEROS
    cdef size_t claimed = heap.pages.claimed_bytes
    cdef bint is_reusable = request.kind <= LARGE or heap.pages.backing.wipe != NULL
    cdef Block* block = take_block(heap, request)
    if unlikely(not block) and heap.pages.error != NEEDS_SEGMENT:
        purge_all(heap)  # what is idle may be just what the system lacks
        block = take_block(heap, request)
    if block:
        block.kind, block.pattern, block.untouched = request.kind, request.pattern, use > DENSE
        heap.untouched += block.size * block.untouched
        heap.taken += block.size
        if unlikely(heap.pages.claimed_bytes > claimed):
            claimed = heap.pages.claimed_bytes - claimed
            account_for_new_pages(heap, claimed * is_reusable, request.budget, request.size)
            if request.kind == LARGE:
                heap.promotion_due = heap.taken + REUSES_TO_PROMOTE * heap.pages.backed_bytes
        elif unlikely(heap.promotion_due - 1 < heap.taken):
            heap.promotion_due = 0
            pages_promote(&heap.pages)
    else:
        request.error = heap.pages.error
        unmap_tails(heap)
    spin_unlock(&heap.lock)
    return block


# Giving blocks

cdef void release_lazy(HeapState* heap, Block* block, bint comes_again) noexcept nogil:
    cdef Region* region = <Region*>block.owner
    cdef Extent extent = extent_of(region, block.address, block.address + block.size)
    cdef Backing* backing = &heap.pages.backing
    heap.untouched -= block.size * block.untouched
    if not (comes_again and backing.wipe and backing.wipe(backing, extent)):
        if not pages_purge(&heap.pages, region, extent.address, extent.address + extent.size):
            zero_backed(region, extent.address, extent.address + extent.size)
    zone_release(&heap.zones[block.kind], block)
    if not comes_again:
        zone_unmap_tail(region)


cdef inline void release(HeapState* heap, Block* block) noexcept nogil:
    cdef Pattern* pattern = &heap.patterns[block.pattern]
    cdef Extent extent
    if block.pattern:
        extent = extent_of(<Region*>block.owner, block.address, block.address + block.size)
        extent.size = extent.size if block.kind > LARGE else block.charge
        observe(pattern, &heap.pages.backing, extent, block.kind > LARGE)
    forbid(block.address, block.size)
    if block.kind > LARGE:
        if pattern.use == DENSE:
            note_returned(&heap.retention, block.size)
        release_lazy(heap, block, block.untouched and pattern.use != DENSE)
        return
    if block.kind < heap.placement.waits_from:
        zone_release(&heap.zones[block.kind], block)
        return
    block = recent_push(&heap.recent, block)
    if block:
        release_recent(heap, block)


cdef inline void shed_unearned(HeapState* heap) noexcept nogil:
    cdef size_t unearned, batch = SLACK + heap.pages.backed_bytes // BATCH_SHARE
    if unlikely(idle_bytes(heap) > heap.retention.allowance + SLACK + batch):
        coalesce(heap)
        unearned = excess(idle_bytes(heap), heap.retention.allowance + SLACK)
        note_returned(&heap.retention, shed(heap, unearned, IDLE_PAGES))


cdef void heap_give(HeapState* heap, Block* block, bint purge) noexcept nogil:
    """With `purge`, as much as the block held goes back to the system at once."""
    cdef size_t size = block.size
    spin_lock(&heap.lock)
    release(heap, block)
    if unlikely(purge):
        shed(heap, size + 2 * memory.PAGE, IDLE_PAGES)
    shed_unearned(heap)
    unlock_and_watch(heap)


# Resizing

cdef bint heap_resize(HeapState* heap, Block* block, size_t size, Budget* budget) noexcept nogil:
    """Change a block's size without moving it, if there is room."""
    cdef Zone* zone = &heap.zones[block.kind]
    cdef Block* rest
    cdef bint resized = True
    size = round_up(size, memory.PAGE) if block.kind > LARGE else size
    spin_lock(&heap.lock)
    cdef size_t claimed = heap.pages.claimed_bytes
    heap.untouched -= block.size * block.untouched
    block.pattern = block.untouched = 0
    if size > block.size:
        coalesce(heap)
        resized = zone_grow_block(zone, block, size)
        if heap.pages.claimed_bytes > claimed:
            account_for_new_pages(heap, heap.pages.claimed_bytes - claimed, budget, excess(size, block.charge))
    else:
        rest = zone_split(zone, block, size)
        if rest:
            rest.kind, rest.pattern, rest.untouched = block.kind, 0, False
            release(heap, rest)
            coalesce(heap)
            shed_unearned(heap)
    unlock_and_watch(heap)
    return resized


cdef void heap_move_out(HeapState* heap, Block* block, char* target, size_t size) noexcept nogil:
    """Copy from a large block and give it back. Unless it is earned, it is purged on the way, to keep the peak low."""
    cdef size_t done = 0, piece
    while done < size:
        piece = min(size - done, <size_t>MOVED_AT_ONCE)
        memcpy(target + done, <char*>block.address + done, piece)
        spin_lock(&heap.lock)
        if block.size > heap.retention.allowance + SLACK:
            pages_purge(&heap.pages, <Region*>block.owner, block.address + done, block.address + done + piece)
        spin_unlock(&heap.lock)
        done += piece
    spin_lock(&heap.lock)
    forbid(block.address, block.size)
    if block.kind > LARGE:
        release_lazy(heap, block, False)
    else:
        zone_release(&heap.zones[<int>LARGE], block)
    unmap_tails(heap)
    shed_unearned(heap)
    unlock_and_watch(heap)


cdef bint heap_is_sound(HeapState* heap) noexcept nogil:
    spin_lock(&heap.lock)
    cdef bint sound = pages_are_sound(&heap.pages)
    cdef Region* region = heap.pages.regions
    while region:
        sound &= region_is_sound(region)
        region = region.next
    spin_unlock(&heap.lock)
    return sound
