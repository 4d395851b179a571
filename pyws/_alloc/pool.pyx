"""A heap and a workspace's allocator as Python objects, with their lifetimes, limits and cycles."""

cimport cython
from libc.stdlib cimport calloc, free
from posix.unistd cimport close

from pyws._alloc cimport allocator
from pyws._alloc cimport heap as shared
from pyws._alloc.allocator cimport BYPASS_EVERYTHING, DISABLED, POISON, SPILL_EVERYTHING, find, flush
from pyws._alloc.backing cimport file_backing, ram_backing
from pyws._alloc.budget cimport Budget, budget_begin_cycle, budget_end_cycle, budget_limit
from pyws._alloc.heap cimport TINY, ZONES, heap_close, heap_idle_bytes, heap_is_sound, heap_open, heap_trim
from pyws._alloc.placement cimport in_regions
from pyws._alloc.slabs cimport ALIGNMENT
from pyws._alloc.tuning cimport SPILLING_CYCLES_TO_WARN
from pyws._arena cimport Block
from pyws._system cimport memory
from pyws._system.compiler cimport FREE_THREADED, acquire, count_bits, lock, new_lock, next_number, release, unlock

from pyws._alloc import advice, learning
from pyws._config.policies import DebugMode

cdef int CACHES = 64 if FREE_THREADED else 1
cdef uint64_t pools_made = 0
cdef dict MODES = {
    DISABLED: DebugMode.DISABLED,
    SPILL_EVERYTHING: DebugMode.SPILL_EVERYTHING,
    BYPASS_EVERYTHING: DebugMode.BYPASS_EVERYTHING,
    POISON: DebugMode.POISON,
}


def get_debug_mode():
    return MODES[allocator.debug_mode]


def set_debug_mode(mode):
    allocator.debug_mode = {named: number for number, named in MODES.items()}[mode]


cdef (size_t, size_t) sum_over_heaps() noexcept:
    cdef size_t idle = 0, taken = 0
    lock(&shared.heaps_mutex)
    cdef HeapState* heap = shared.heaps
    while heap:
        if heap.pages.backing.map:  # host memory
            idle, taken = idle + heap_idle_bytes(heap), taken + heap.taken
        heap = heap.next
    unlock(&shared.heaps_mutex)
    return idle, taken


def idle_bytes():
    return sum_over_heaps()[0]


def taken_bytes():
    return sum_over_heaps()[1]


@cython.final
@cython.no_gc_clear
cdef class Heap:
    """RAM on a NUMA node, or the file `fd`, which it takes over. A forked child's copy goes in `directory`."""

    def __cinit__(self, *, bint is_ring=False, int node=-1, int fd=-1, str place=None, bytes directory=b""):
        self.place, self.directory = place, directory
        self.caches = <Cache*>calloc(CACHES, sizeof(Cache))
        if not self.caches:
            raise MemoryError
        for index in range(CACHES):
            new_lock(&self.caches[index].lock)
            self.caches[index].heap = &self.state
        if fd >= 0:
            self.state.directory = self.directory
        heap_open(&self.state, file_backing(fd) if fd >= 0 else ram_backing(node), in_regions(is_ring))

    def __dealloc__(self):
        if self.caches:
            for index in range(CACHES):
                flush(&self.caches[index])
                free(self.caches[index].blocks.slots)
            heap_close(&self.state)
            free(self.caches)
            if self.state.directory:
                close(self.state.pages.backing.handle)

    @property
    def idle_bytes(self):
        return heap_idle_bytes(&self.state)

    @property
    def is_on_local_disk(self):
        return self.state.pages.backing.has_offsets and memory.is_on_local_disk(self.state.pages.backing.handle)

    @property
    def backed_bytes(self):
        return self.state.pages.backed_bytes

    def trim(self):
        for index in range(CACHES):
            acquire(&self.caches[index].lock)
            flush(&self.caches[index])
            release(&self.caches[index].lock)
        heap_trim(&self.state)

    def charged_bytes(self):
        """What the live bytes of all its pools must add up to, counted from the blocks."""
        cdef size_t total = 0, slot, slots
        cdef Block* block
        for index in range(CACHES):
            acquire(&self.caches[index].lock)
            for slot in range(self.caches[index].blocks.size):
                block = <Block*>self.caches[index].blocks.slots[slot].value
                if block and block.kind < ZONES:
                    slots = 1
                    if block.kind == TINY:
                        every = self.caches[index].slabs.all_vacant[block.charge // ALIGNMENT]
                        slots = count_bits(every ^ block.vacant)
                    total += block.charge * slots
            release(&self.caches[index].lock)
        return total


cdef void report_spill(PoolState* state) noexcept with gil:
    cdef Pool pool = <Pool>state.owner
    state.report_spill = NULL
    if pool.warns:
        pool.warns = False
        advice.warn_of_spill_to_ram(pool, state.large_spill)


@cython.final
@cython.no_gc_clear
cdef class Pool:
    """One workspace's share of a heap. It lives until its workspace and its last array are both gone."""

    def __cinit__(self, Heap heap not None, str id, config, int device_id):
        self.heap, self.id, self.config, self.device_id = heap, id, config, device_id
        self.serial, self.warns = next_number(&pools_made), True
        self.state.owner, self.state.cache = <void*>self, heap.caches
        if heap.state.directory:
            self.state.report_spill = report_spill
        for index in range(CACHES):
            if heap.caches[index].pools < self.state.cache.pools:
                self.state.cache = &heap.caches[index]
        acquire(&self.state.cache.lock)
        self.state.cache.pools += 1
        release(&self.state.cache.lock)

    def rename(self, str id):
        self.id, self.serial = id, next_number(&pools_made)

    def set_limits(self, size_t capacity, size_t ceiling, double headroom, bint fails):
        cdef Budget* budget = &self.state.budget
        acquire(&self.state.cache.lock)
        if not self.state.retired:
            budget_limit(budget, max(capacity, budget.live))
            budget.ceiling, budget.headroom, budget.fails = ceiling, headroom, fails
        release(&self.state.cache.lock)

    def begin_settling(self):
        """True for the one caller that is to end the learning."""
        acquire(&self.state.cache.lock)
        cdef bint was_settled = self.settled
        self.settled = True
        release(&self.state.cache.lock)
        return not was_settled

    def expect(self, size_t warm_size, size_t settled_capacity, double steps):
        cdef Budget* budget = &self.state.budget
        budget.warm_size, budget.settled_capacity, budget.steps = warm_size, settled_capacity, steps

    def retire(self, bint purges):
        """From now on requests go to malloc. With `purges`, each page goes back when its last array dies."""
        acquire(&self.state.cache.lock)
        self.state.cache.pools -= not self.state.retired
        self.state.retired = True
        self.state.purges |= purges
        budget_limit(&self.state.budget, 0)
        release(&self.state.cache.lock)

    @property
    def retired(self):
        return self.state.retired

    @property
    def capacity(self):
        return self.state.budget.capacity

    @property
    def refusal(self):
        return self.state.refusal

    def accounts(self):
        acquire(&self.state.cache.lock)
        cdef Budget budget = self.state.budget
        release(&self.state.cache.lock)
        return dict(budget, highest_mark=max(budget.highest_mark, budget.mark))

    def is_sound(self):
        """Whether the invariants hold for the budget, and for the heap's blocks and pages."""
        cdef Budget* budget = &self.state.budget
        acquire(&self.state.cache.lock)
        cdef bint sound = (
            budget.live <= budget.peak
            and budget.checked_up_to <= budget.capacity
            and (self.state.retired or budget.live <= budget.capacity)
            and heap_is_sound(&self.heap.state)
        )
        release(&self.state.cache.lock)
        return sound

    cdef bint holds(self, size_t address) noexcept:
        acquire(&self.state.cache.lock)
        cdef Block* block = find(self.state.cache, address)
        cdef bint held = block and block.kind < ZONES
        release(&self.state.cache.lock)
        return held

    cdef void begin_scope(self, bint is_cycle) noexcept:
        acquire(&self.state.cache.lock)
        self.open_scopes += 1
        if is_cycle and not self.open_cycles:
            budget_begin_cycle(&self.state.budget)
            self.state.zeros_in_cycle = 0
        self.open_cycles += is_cycle
        release(&self.state.cache.lock)

    cdef int end_scope(self, bint is_cycle) except -1:
        cdef Budget* budget = &self.state.budget
        acquire(&self.state.cache.lock)
        self.open_scopes -= 1
        if is_cycle:
            self.open_cycles -= 1
            self.learning_cycles += allocator.debug_mode != SPILL_EVERYTHING
            budget_end_cycle(budget)
        release(&self.state.cache.lock)
        if not is_cycle:
            return 0
        if self.learn_after and self.learning_cycles >= self.learn_after and budget.step:
            learning.settle(self)
        if self.follows_step and budget.step > self.reviewed_step:
            self.reviewed_step = budget.step
            learning.widen_ring(self)
        if self.warns and budget.spilling_cycles >= SPILLING_CYCLES_TO_WARN:
            self.warns = False
            advice.warn_of_steady_spills(self)
        return 0
