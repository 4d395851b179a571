"""Learns how a loop uses each of its large `np.zeros`, by sampling pages as the array dies.

Clearing warm memory is the fastest way for an array that gets filled, and a hundred times too slow for one that is
barely touched. A wrong guess costs time only.
"""

from libc.stdint cimport uint64_t

from pyws._system.compiler cimport round_down, size_class


cdef enum:
    PAGES_CLEARED_PER_FAULT = 128  # in the time of one, in a virtual machine
    SAMPLES = 16
    SAMPLE_BYTES = 4096


cdef uint8_t pattern_number(size_t size, size_t place_in_cycle) noexcept nogil:
    """Arrays share a pattern if they are within a quarter in size and come at the same place in the cycle."""
    return (8 * size_class(size) + place_in_cycle % 8) % PATTERNS + 1


cdef int written_samples(Extent extent) noexcept nogil:
    cdef int index, word, count = 0
    cdef uint64_t* words
    for index in range(SAMPLES):
        words = <uint64_t*>round_down(extent.address + extent.size // (2 * SAMPLES) * (2 * index + 1), SAMPLE_BYTES)
        for word in range(SAMPLE_BYTES // 8):
            if words[word]:
                count += 1
                break
    return count


cdef void observe_cleared(Pattern* pattern, Extent extent) noexcept nogil:
    cdef int written = written_samples(extent)
    if written < 2:
        pattern.use = SCATTERED
    elif extent.size >= VERY_LARGE and written < SAMPLES // 2:
        pattern.use = PARTIAL
    else:
        pattern.use, pattern.wait = DENSE, 3


cdef void observe_lazy(Pattern* pattern, size_t size, size_t touched) noexcept nogil:
    cdef bint faults_were_huge = size >= VERY_LARGE and pattern.use != SCATTERED
    if touched <= (size // 2 if faults_were_huge else size // PAGES_CLEARED_PER_FAULT):
        pattern.use, pattern.wait = SCATTERED if pattern.use == SCATTERED else PARTIAL, 15
    elif pattern.use == SCATTERED:
        # SCATTERED was wrong: switch to DENSE, and wait 8 times longer before sampling again.
        pattern.use, pattern.misjudged = DENSE, min(pattern.misjudged + 1, 3)
        pattern.wait = 16 << (3 * pattern.misjudged)
    else:
        pattern.use = DENSE


cdef void observe(Pattern* pattern, Backing* backing, Extent extent, bint was_lazy) noexcept nogil:
    if pattern.wait:
        pattern.wait -= 1
    elif was_lazy:
        observe_lazy(pattern, extent.size, backing.touched(backing, extent))
    else:
        observe_cleared(pattern, extent)
