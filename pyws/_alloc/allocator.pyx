"""The allocator of one workspace: it routes each request to its cache, its heap or malloc, within the budget."""

from libc.errno cimport ENOMEM
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcpy, memset

from pyws._alloc.budget cimport budget_admits, budget_spill, budget_stretch
from pyws._alloc.heap cimport (
    LARGE,
    SMALL,
    SPILLED,
    SPILLED_FOR_DEBUGGING,
    TINY,
    ZONES,
    Kind,
    Request,
    heap_give,
    heap_move_out,
    heap_resize,
    heap_take,
)
from pyws._alloc.pages cimport Span
from pyws._alloc.placement cimport GAP
from pyws._alloc.recent cimport recent_pop, recent_push, recent_take
from pyws._alloc.slabs cimport SLAB, SLOT_SIZES, slab_is_empty, slab_start, slab_unlink
from pyws._alloc.tuning cimport CLEAR_WITHOUT_GIL_FROM, REPORTED_SPILL, VERY_LARGE
from pyws._alloc.zeros cimport pattern_number
from pyws._system cimport memory
from pyws._system.compiler cimport excess, likely
from pyws._system.table cimport table_make_room, table_pop, table_put


cdef extern from "Python.h" nogil:
    void* PyEval_SaveThread()
    void PyEval_RestoreThread(void* thread)

cdef enum:
    POISON_BYTE = 0xFF  # NaN in every float type

cdef size_t LARGEST_REQUEST = <size_t>1 << 60  # sums of a few sizes cannot overflow

debug_mode = DISABLED


cdef inline size_t padded(size_t size) noexcept nogil:
    return round_up(max(min(size, LARGEST_REQUEST), <size_t>1), ALIGNMENT)


cdef void* refuse(PoolState* pool, size_t size, int error) noexcept nogil:
    pool.refusal.count += 1
    pool.refusal.request, pool.refusal.live, pool.refusal.error = size, pool.budget.live, error
    return NULL


cdef inline void release_and_report(PoolState* pool) noexcept nogil:
    cdef bint reports = unlikely(pool.large_spill) and pool.report_spill
    release(&pool.cache.lock)
    if reports:
        pool.report_spill(pool)


cdef void release_slab(Cache* cache, Block* slab, bint purge) noexcept nogil:
    slab_unlink(&cache.slabs, slab)
    cache.last_slab_key = 0
    table_pop(&cache.blocks, slab_key(slab.address))
    heap_give(cache.heap, slab, purge)


cdef void flush(Cache* cache) noexcept nogil:
    """Give the heap all that is not in use."""
    cdef Block* slab
    cdef Block* following
    cdef int index
    for index in range(SLOT_SIZES):
        slab = cache.slabs.open[index]
        while slab:
            following = slab.right
            if slab_is_empty(&cache.slabs, slab):
                release_slab(cache, slab, False)
            slab = following
    while cache.recent.count:
        heap_give(cache.heap, recent_pop(&cache.recent, 0), False)


# Allocating

cdef inline Kind kind_for(PoolState* pool, size_t size) noexcept nogil:
    if size >= pool.cache.heap.placement.large_from:
        return LARGE
    return SMALL if size > LARGEST_TINY else TINY


cdef inline size_t place(PoolState* pool, size_t size, Request* request) noexcept nogil:
    """The address of a new block, or 0 if the system refuses."""
    cdef Cache* cache = pool.cache
    cdef Block* block = NULL
    request.kind, request.budget = kind_for(pool, size), &pool.budget
    if request.kind == TINY:
        block, request.size = cache.slabs.open[size // ALIGNMENT], SLAB
        if not block:
            block = heap_take(cache.heap, request)
            if not block:
                return 0
            table_put(&cache.blocks, slab_key(block.address), block)
            slab_start(&cache.slabs, block, size, GAP)
        request.dirty.start = slab_take(&cache.slabs, block)
        request.dirty.stop = request.dirty.start + size
        return request.dirty.start
    if request.kind == SMALL:
        block = recent_take(&cache.recent, size + GAP)
    if block:
        request.dirty = Span(block.address, block.address + size)
    else:
        request.size = size + GAP
        block = heap_take(cache.heap, request)
        if not block:
            return 0
    block.charge = size
    table_put(&cache.blocks, block.address, block)
    return block.address


cdef void* from_malloc(size_t size, bint zeroed) noexcept nogil:
    cdef void* data = calloc(size, 1) if zeroed else malloc(size)
    if data:
        memory.advise_as_numpy(<size_t>data, size)
    return data


cdef void* spill(PoolState* pool, size_t size, bint zeroed) noexcept nogil:
    cdef Block* block = <Block*>malloc(sizeof(Block))
    cdef void* data = from_malloc(size, zeroed) if block else NULL
    if not data:
        free(block)
        return refuse(pool, size, ENOMEM)
    block.address, block.charge = <size_t>data, size
    table_put(&pool.cache.blocks, block.address, block)
    if debug_mode == SPILL_EVERYTHING:
        block.kind = SPILLED_FOR_DEBUGGING
        pool.budget.allocations += 1
        pool.budget.spilled += size
        pool.budget.spilled_before += size
    else:
        block.kind = SPILLED
        budget_spill(&pool.budget, size)
        if pool.budget.spilled_live >= REPORTED_SPILL:
            pool.large_spill = pool.budget.spilled_live
    return data


cdef inline void* allocate(PoolState* pool, size_t asked, bint zeroed, Request* request) noexcept nogil:
    """Any request, with the lock held. If it is for zeros, the caller clears `request.dirty`."""
    cdef size_t size = padded(asked)
    request.dirty, request.pattern = Span(0, 0), 0
    if unlikely(pool.retired or debug_mode == BYPASS_EVERYTHING):
        return from_malloc(size, zeroed)
    if unlikely(not table_make_room(&pool.cache.blocks)):
        return refuse(pool, asked, ENOMEM)
    if unlikely(debug_mode == SPILL_EVERYTHING or not budget_admits(&pool.budget, size)):
        if pool.budget.fails and debug_mode != SPILL_EVERYTHING:
            return refuse(pool, asked, 0)
        return spill(pool, size, zeroed)
    if zeroed and size >= (<size_t>VERY_LARGE if debug_mode == POISON else pool.cache.heap.placement.lazy_from):
        request.pattern = pattern_number(size, pool.zeros_in_cycle)
        pool.zeros_in_cycle += 1
    cdef size_t address = place(pool, size, request)
    if unlikely(not address):
        return refuse(pool, asked, request.error)
    budget_stretch(&pool.budget, size)
    permit(address, size)
    return <void*>address


cdef void* pool_malloc(PoolState* pool, size_t size) noexcept nogil:
    cdef Request request
    request.is_growing = False
    acquire(&pool.cache.lock)
    cdef void* data = allocate(pool, size, False, &request)
    release_and_report(pool)
    if unlikely(debug_mode == POISON) and data:
        memset(data, POISON_BYTE, size)
    return data


cdef void* pool_calloc(PoolState* pool, size_t count, size_t item_size) noexcept nogil:
    cdef size_t size = count * item_size if item_size <= 1 or count < LARGEST_REQUEST // item_size else LARGEST_REQUEST
    cdef Request request
    request.is_growing = False
    acquire(&pool.cache.lock)
    cdef void* data = allocate(pool, size, True, &request)
    release_and_report(pool)
    cdef size_t dirty = excess(min(request.dirty.stop, <size_t>data + size), request.dirty.start) if data else 0
    cdef void* thread = PyEval_SaveThread() if dirty >= CLEAR_WITHOUT_GIL_FROM else NULL
    if dirty:
        memset(<void*>request.dirty.start, 0, dirty)
    if thread:
        PyEval_RestoreThread(thread)
    return data


# Freeing

cdef inline void vacate(PoolState* pool, size_t address, size_t size) noexcept nogil:
    if unlikely(debug_mode == POISON):
        memset(<void*>address, POISON_BYTE, size)
    forbid(address, size)
    pool.budget.live -= size


cdef inline void free_tiny(PoolState* pool, Block* slab, size_t address) noexcept nogil:
    vacate(pool, address, slab.charge)
    slab_give(&pool.cache.slabs, slab, address)
    if slab_is_empty(&pool.cache.slabs, slab) and unlikely(slab.left or slab.right):
        release_slab(pool.cache, slab, pool.purges)


cdef inline void free_block(PoolState* pool, Block* block) noexcept nogil:
    cdef size_t address = block.address, size = block.charge
    if unlikely(block.kind >= SPILLED):
        pool.budget.spilled_live -= size * (block.kind == SPILLED)
        free(<void*>address)
        free(block)
        return
    if block.pattern or block.kind > LARGE:  # the heap is about to sample it, or to zero it
        pool.budget.live -= size
    else:
        vacate(pool, address, size)
    if block.kind == SMALL and not pool.purges:
        block = recent_push(&pool.cache.recent, block)
    if block:
        heap_give(pool.cache.heap, block, pool.purges)


cdef inline void deallocate(PoolState* pool, size_t address, size_t size_hint) noexcept nogil:
    # The hint is NumPy's, and may be wrong: it only picks which lookup comes first.
    cdef Table* blocks = &pool.cache.blocks
    cdef Block* block = <Block*>table_get(blocks, slab_key(address)) if size_hint <= LARGEST_TINY else NULL
    if likely(block != NULL):
        free_tiny(pool, block, address)
        return
    block = <Block*>table_pop(blocks, address)
    if block:
        free_block(pool, block)
        return
    block = <Block*>table_get(blocks, slab_key(address))
    if block:
        free_tiny(pool, block, address)
    else:
        free(<void*>address)


cdef void pool_free(PoolState* pool, void* data, size_t size_hint) noexcept nogil:
    acquire(&pool.cache.lock)
    deallocate(pool, <size_t>data, size_hint)
    release(&pool.cache.lock)


# Resizing

cdef bint resize_in_place(PoolState* pool, Block* block, size_t size) noexcept nogil:
    cdef size_t growth = excess(size, block.charge)
    cdef bint is_admitted = not pool.retired and budget_admits(&pool.budget, growth)
    if block.kind >= ZONES or min(block.kind, <int>LARGE) != <int>kind_for(pool, size) or not is_admitted:
        return False
    if block.kind == TINY:
        return size == block.charge
    forbid(block.address + size, excess(block.charge, size))
    if not heap_resize(pool.cache.heap, block, size + GAP, &pool.budget):
        return False
    permit(block.address + block.charge, growth)
    pool.budget.live -= block.charge
    budget_stretch(&pool.budget, size)
    block.charge = size
    return True


cdef void* resize_spilled(PoolState* pool, Block* block, size_t size) noexcept nogil:
    cdef void* data = realloc(<void*>block.address, size)
    if not data:
        return refuse(pool, size, ENOMEM)
    table_pop(&pool.cache.blocks, block.address)
    table_put(&pool.cache.blocks, <size_t>data, block)
    pool.budget.spilled_live -= block.charge
    budget_spill(&pool.budget, size)
    pool.budget.spilled -= min(size, block.charge)
    block.address, block.charge = <size_t>data, size
    return data


cdef void* reallocate(PoolState* pool, void* data, size_t size) noexcept nogil:
    cdef Block* block = find(pool.cache, <size_t>data)
    cdef Request request
    if not block:
        return realloc(data, padded(size))
    if block.kind == SPILLED:
        return resize_spilled(pool, block, padded(size))
    if resize_in_place(pool, block, padded(size)):
        return data
    # The old block does not count against its own replacement.
    cdef size_t charge = block.charge, credit = charge * (block.kind < ZONES)
    request.is_growing = size > charge
    pool.budget.live -= credit
    cdef void* moved = allocate(pool, size, False, &request)
    pool.budget.live += credit
    if not moved:
        return NULL
    if LARGE <= block.kind < ZONES and debug_mode != POISON:
        table_pop(&pool.cache.blocks, block.address)
        pool.budget.live -= charge
        heap_move_out(pool.cache.heap, block, <char*>moved, min(charge, size))
    else:
        memcpy(moved, data, min(charge, size))
        deallocate(pool, <size_t>data, charge)
    return moved


cdef void* pool_realloc(PoolState* pool, void* data, size_t size) noexcept nogil:
    if not data:
        return pool_malloc(pool, size)
    acquire(&pool.cache.lock)
    data = reallocate(pool, data, size)
    release_and_report(pool)
    return data
