"""The accounts of a workspace, in bytes after padding.

Capacity bounds the bytes that are live, not the addresses that they lie at, so fragmentation cannot exhaust it.
"""

from libc.stdint cimport uint64_t

from pyws._system.compiler cimport excess, unlikely


cdef struct Budget:
    size_t capacity
    size_t ceiling  # capacity grows on demand up to here
    double headroom  # and then by this share more than it must
    bint fails  # beyond the ceiling, requests fail rather than spill
    size_t warm_size  # bytes to keep from the first cycle on
    size_t settled_capacity  # before any growth on demand
    double steps  # the cycles that a ring has room for, overallocated
    size_t live
    size_t checked_up_to  # live bytes up to here fit, and set no record; 0 is always safe
    size_t peak
    size_t spilled_live
    size_t spilled  # running totals
    size_t requested
    uint64_t allocations
    uint64_t cycles
    size_t mark  # the most that this cycle has held at once, spills included
    size_t last_mark
    size_t highest_mark
    size_t step  # the most that one cycle has needed for itself, which sizes a ring
    size_t last_step
    size_t requested_before  # the totals when this cycle began
    size_t spilled_before
    size_t live_before
    size_t last_growth  # what the last cycle left alive
    uint64_t spilling_cycles  # how many in a row spilled most of their bytes


cdef inline void budget_limit(Budget* budget, size_t capacity) noexcept nogil:
    budget.capacity, budget.checked_up_to = capacity, 0


cdef inline bint budget_admits(Budget* budget, size_t size) noexcept nogil:
    return budget.live + size <= max(budget.capacity, budget.ceiling)


cdef inline bint budget_try_charge(Budget* budget, size_t size) noexcept nogil:
    """Book a request if it fits. Below `checked_up_to`, skip the capacity and peak checks."""
    cdef size_t live = budget.live + size
    if unlikely(live > budget.checked_up_to):
        if live > budget.capacity:
            return False
        budget.checked_up_to, budget.peak = live, max(budget.peak, live)
        budget.mark = max(budget.mark, live + budget.spilled_live)
    budget.live = live
    budget.allocations += 1
    budget.requested += size
    return True


cdef inline void budget_stretch(Budget* budget, size_t size) noexcept nogil:
    """Book a request that was admitted."""
    cdef size_t live = budget.live + size
    if live > budget.capacity:
        budget.capacity = min(live + <size_t>min(live * budget.headroom, <double>budget.ceiling), budget.ceiling)
    budget_try_charge(budget, size)


cdef inline void budget_spill(Budget* budget, size_t size) noexcept nogil:
    budget.spilled += size
    budget.spilled_live += size
    budget.allocations += 1
    budget.requested += size
    budget.mark, budget.checked_up_to = max(budget.mark, budget.live + budget.spilled_live), 0


cdef inline size_t budget_expected_reuse(Budget* budget, size_t size) noexcept nogil:
    """Idle bytes that are known to be reused. In a loop, a cycle replaces what the last one left alive."""
    return max(budget.warm_size, min(budget.last_growth, excess(budget.live + size, budget.live_before)))


cdef inline void budget_begin_cycle(Budget* budget) noexcept nogil:
    budget.highest_mark = max(budget.highest_mark, budget.mark)
    budget.mark, budget.checked_up_to = budget.live + budget.spilled_live, 0
    budget.requested_before, budget.spilled_before = budget.requested, budget.spilled
    budget.live_before = budget.live


cdef inline void budget_end_cycle(Budget* budget) noexcept nogil:
    cdef size_t requested = budget.requested - budget.requested_before
    cdef size_t spilled = budget.spilled - budget.spilled_before
    if requested:
        budget.last_step = min(budget.mark, requested)
        budget.spilling_cycles = budget.spilling_cycles + 1 if spilled > requested // 2 else 0
    budget.cycles += 1
    budget.last_growth = excess(budget.live, budget.live_before)
    budget.last_mark = budget.mark
    budget.step = max(budget.step, budget.last_step)
    budget_begin_cycle(budget)
