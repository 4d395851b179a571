from libc.stdint cimport uint64_t

from pyws._alloc.budget cimport Budget, budget_try_charge
from pyws._alloc.heap cimport HeapState
from pyws._alloc.recent cimport Recent
from pyws._alloc.slabs cimport ALIGNMENT, LARGEST_TINY, Slabs, slab_give, slab_key, slab_take
from pyws._arena cimport Block
from pyws._system.compiler cimport Lock, acquire, forbid, permit, release, round_up, unlikely
from pyws._system.table cimport Table, table_get


cdef enum DebugMode:
    DISABLED
    SPILL_EVERYTHING
    BYPASS_EVERYTHING
    POISON

cdef DebugMode debug_mode

# A cache in front of a heap, which serves tiny and small blocks without the heap's lock. Pools share caches, so a
# dead pool's survivor costs only its slot. With a GIL a heap has one; without, enough that threads seldom meet.
cdef struct Cache:
    Lock lock  # it guards the cache's pools too
    Block* last_slab  # where the last tiny block came from, and so where the next to be freed probably lies
    size_t last_slab_key
    Slabs slabs
    Table blocks  # by address, slabs by slab_key
    Recent recent  # small blocks
    HeapState* heap
    size_t pools  # that are not retired
    char padding[128]  # keeps the next cache off this one's cache lines

cdef struct Refusal:
    uint64_t count
    size_t request
    size_t live
    int error  # an errno, or 0 if the budget refused

cdef struct PoolState:
    Cache* cache
    Budget budget
    bint retired  # new requests go to malloc
    bint purges  # each block goes back to the system as it dies
    size_t zeros_in_cycle
    Refusal refusal
    void* owner
    size_t large_spill  # spilled bytes that are yet to be reported
    void (*report_spill)(PoolState* pool) noexcept nogil  # NULL if it need not be

# The caller holds the cache's lock.
cdef void flush(Cache* cache) noexcept nogil
cdef void* refuse(PoolState* pool, size_t size, int error) noexcept nogil

# These take it themselves.
cdef void* pool_malloc(PoolState* pool, size_t size) noexcept nogil
cdef void* pool_calloc(PoolState* pool, size_t count, size_t item_size) noexcept nogil
cdef void* pool_realloc(PoolState* pool, void* data, size_t size) noexcept nogil
cdef void pool_free(PoolState* pool, void* data, size_t size_hint) noexcept nogil
cdef void* from_malloc(size_t size, bint zeroed) noexcept nogil


cdef inline Block* find(Cache* cache, size_t address) noexcept nogil:
    cdef Block* block = <Block*>table_get(&cache.blocks, address)
    return block if block else <Block*>table_get(&cache.blocks, slab_key(address))


# The short paths, for the handler to inline. NumPy caches tiny blocks itself, and these must cost no more. When one
# declines, that means only that the request must take the long path.

cdef inline void* take_tiny(PoolState* pool, size_t request) noexcept nogil:
    if request - 1 >= LARGEST_TINY:
        return NULL
    cdef size_t size = round_up(request, ALIGNMENT), address = 0
    cdef Cache* cache = pool.cache
    acquire(&cache.lock)
    cdef Block* slab = cache.slabs.open[size // ALIGNMENT]
    # Nothing fits a retired pool's budget.
    if not unlikely(not slab or not budget_try_charge(&pool.budget, size)):
        address = slab_take(&cache.slabs, slab)
        cache.last_slab, cache.last_slab_key = slab, slab_key(address)
        permit(address, size)
    release(&cache.lock)
    return <void*>address


cdef inline bint give_tiny(PoolState* pool, size_t address) noexcept nogil:
    cdef Cache* cache = pool.cache
    acquire(&cache.lock)
    cdef Block* slab = cache.last_slab
    # A slab that is the only open one of its size is kept even when empty, so there is nothing more to decide.
    cdef bint is_simple = slab_key(address) == cache.last_slab_key and slab.vacant and not slab.left and not slab.right
    if is_simple:
        forbid(address, slab.charge)
        pool.budget.live -= slab.charge
        slab_give(&cache.slabs, slab, address)
    release(&cache.lock)
    return is_simple
