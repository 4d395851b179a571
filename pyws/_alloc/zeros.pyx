"""Learns how a loop uses each of its large `np.zeros`, by sampling pages as the array dies.

Clearing warm memory is the fastest way for an array that gets filled, and a hundred times too slow for one that is
barely touched. A wrong guess costs time only.
"""

from pyws._alloc.backing cimport written_samples
from pyws._alloc.tuning cimport (
    DENSE_WAIT,
    LAZY_WAIT,
    MISJUDGED_WAIT,
    MOST_MISJUDGED,
    PAGES_CLEARED_PER_FAULT,
    SAMPLES,
    VERY_LARGE,
)
from pyws._system.compiler cimport size_class


cdef enum:
    PLACES = 8  # in a cycle, that are told apart


cdef uint8_t pattern_number(size_t size, size_t place_in_cycle) noexcept nogil:
    """Arrays share a pattern if they are within a quarter in size and come at the same place in the cycle."""
    return (PLACES * size_class(size) + place_in_cycle % PLACES) % PATTERNS + 1


cdef void observe_cleared(Pattern* pattern, Extent extent) noexcept nogil:
    cdef int written = written_samples(extent)
    if written < 2:
        pattern.use = SCATTERED
    elif extent.size >= VERY_LARGE and written < SAMPLES // 2:
        pattern.use = PARTIAL
    else:
        pattern.use, pattern.wait = DENSE, DENSE_WAIT


cdef void observe_lazy(Pattern* pattern, size_t size, size_t touched) noexcept nogil:
    cdef bint faults_were_huge = size >= VERY_LARGE and pattern.use != SCATTERED
    if touched <= (size // 2 if faults_were_huge else size // PAGES_CLEARED_PER_FAULT):
        pattern.use, pattern.wait = SCATTERED if pattern.use == SCATTERED else PARTIAL, LAZY_WAIT
    elif pattern.use == SCATTERED:
        # SCATTERED was wrong: switch to DENSE, and wait longer each time before sampling again.
        pattern.use, pattern.misjudged = DENSE, min(pattern.misjudged + 1, MOST_MISJUDGED)
        pattern.wait = LAZY_WAIT + 1
        for _ in range(pattern.misjudged):
            pattern.wait *= MISJUDGED_WAIT
    else:
        pattern.use = DENSE


cdef void observe(Pattern* pattern, Backing* backing, Extent extent, bint was_lazy) noexcept nogil:
    if pattern.wait:
        pattern.wait -= 1
    elif was_lazy:
        observe_lazy(pattern, extent.size, backing.touched(backing, extent))
    else:
        observe_cleared(pattern, extent)
