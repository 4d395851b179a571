"""How many idle bytes a heap may keep.

Memory earns its keep: a freed block goes back to the system, as it does under malloc, until pages that went back are
needed again. So a loop returns its pages in its first cycle, keeps them in its second, and is warm in its third.
"""

from pyws._alloc.tuning cimport EARNED_PER_REUSE, HOLES_SHARE, REUSE_SECONDS, SLACK, STEADY_HOLES
from pyws._system.clock cimport seconds_now
from pyws._system.compiler cimport excess


cdef void forget_if_old(Retention* retention) noexcept nogil:
    if seconds_now() - retention.returned_at > REUSE_SECONDS:
        retention.returned = 0


cdef void note_returned(Retention* retention, size_t size) noexcept nogil:
    forget_if_old(retention)
    retention.returned += size
    retention.returned_at = seconds_now()


cdef void note_new_pages(Retention* retention, size_t size, size_t expected) noexcept nogil:
    """`expected` bytes are known to be reused, and need not be earned."""
    forget_if_old(retention)
    cdef size_t regained = min(size, retention.returned)
    retention.returned -= regained
    retention.allowance = max(retention.allowance + EARNED_PER_REUSE * regained, expected)


cdef void note_tick(Retention* retention, size_t backed) noexcept nogil:
    """What the clock has purged must be earned again."""
    retention.allowance = min(retention.allowance, EARNED_PER_REUSE * backed)
    retention.peak = min(retention.peak, backed)


cdef size_t overshoot(Retention* retention, size_t used, size_t backed) noexcept nogil:
    """How many idle bytes to purge now that new pages came in, to stay near the peak that malloc would have."""
    retention.peak = max(retention.peak, used)
    cdef size_t bound = retention.peak + retention.peak // HOLES_SHARE + SLACK
    if backed > bound and retention.peak != retention.peak_at_purge:
        retention.peak_at_purge = retention.peak
        return backed - bound
    # The need has stood still since a purge, so another would be faulted in again in every cycle.
    return excess(backed, bound + STEADY_HOLES)
