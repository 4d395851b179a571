from libc.stdint cimport uint64_t

from pyws._arena cimport Block
from pyws._backing cimport Backing
from pyws._budget cimport Budget
from pyws._compiler cimport Lock
from pyws._decay cimport Decay
from pyws._slabs cimport Slabs, slab_key
from pyws._table cimport Table, table_get
from pyws._zeros cimport HABITS, Habit
from pyws._zone cimport Zone


cdef enum Kind:
    # One zone each. Kept apart, small survivors cannot split the room that large temporaries need.
    TINY
    SMALL
    LARGE
    PARTIAL_ZEROS
    SCATTERED_ZEROS
    ZONES
    # On the heap.
    SPILLED
    SPILLED_FOR_DEBUGGING

cdef enum DebugMode:
    DISABLED
    SPILL_EVERYTHING
    BYPASS_EVERYTHING
    POISON

cdef DebugMode debug_mode

cdef struct Refusal:
    uint64_t count
    size_t request
    size_t live
    int error  # an errno, or 0 if the budget refused

cdef struct PoolState:
    Lock lock
    Budget budget
    Decay decay
    Table blocks  # by address, slabs by slab_key
    Slabs slabs
    bint retired
    bint is_ring
    size_t ring_cursor
    size_t resident_limit
    size_t untouched  # live bytes of zeros that are known to stay mostly untouched
    size_t zeros_in_cycle
    size_t open_cycles
    uint64_t learning_cycles
    Refusal refusal
    Backing backing
    Zone zones[<int>ZONES]
    Habit habits[HABITS + 1]

cdef void set_up(PoolState* pool, bint is_ring, size_t max_size, int node) noexcept nogil

# The caller holds the pool's lock.
cdef void trim(void* pool) noexcept nogil
cdef void sweep(PoolState* pool) noexcept nogil

# These take it themselves.
cdef void* pool_malloc(void* pool, size_t size) noexcept nogil
cdef void* pool_calloc(void* pool, size_t count, size_t item_size) noexcept nogil
cdef void* pool_realloc(void* pool, void* data, size_t size) noexcept nogil
cdef void pool_free(void* pool, void* data, size_t size_hint) noexcept nogil


cdef inline Block* find(PoolState* pool, size_t address) noexcept nogil:
    cdef Block* block = <Block*>table_get(&pool.blocks, address)
    return block if block else <Block*>table_get(&pool.blocks, slab_key(address))
