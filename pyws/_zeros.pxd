"""Learns how a loop uses each of its large `np.zeros`, by sampling pages as the array dies.

Clearing warm memory is the fastest way for an array that gets filled, and a hundred times too slow for one that is
barely touched. A wrong guess costs time only.
"""

from libc.stdint cimport uint8_t, uint16_t, uint64_t

from pyws._compiler cimport leading_zeros, round_down
from pyws._os cimport is_resident


cdef enum Use:
    UNKNOWN
    DENSE  # clear warm memory
    PARTIAL  # leave it to page faults, on huge pages as NumPy does
    SCATTERED  # leave it to page faults, on small pages

cdef struct Habit:
    uint8_t use
    uint8_t false_alarms
    uint16_t wait  # deaths to let pass before the next look

cdef enum:
    HABITS = 255  # numbered from 1
    SAMPLES = 16
    SAMPLE_BYTES = 4096
    VERY_LARGE = 32 << 20  # from here on malloc itself always leaves it to page faults


cdef inline uint8_t habit_number(size_t size, size_t place_in_cycle) noexcept nogil:
    """Arrays share a habit if they are within a quarter in size and come at the same place in the cycle."""
    cdef int magnitude = 63 - leading_zeros(size)
    return (8 * (4 * magnitude + (size >> (magnitude - 2))) + place_in_cycle % 8) % HABITS + 1


cdef inline size_t _sample(size_t address, size_t size, int index) noexcept nogil:
    return round_down(address + size // (2 * SAMPLES) * (2 * index + 1), SAMPLE_BYTES)


cdef inline int _written_samples(size_t address, size_t size) noexcept nogil:
    cdef int index, word, count = 0
    cdef uint64_t* words
    for index in range(SAMPLES):
        words = <uint64_t*>_sample(address, size, index)
        for word in range(SAMPLE_BYTES // 8):
            if words[word]:
                count += 1
                break
    return count


cdef inline int _resident_samples(size_t address, size_t size) noexcept nogil:
    cdef int index, count = 0
    for index in range(SAMPLES):
        count += is_resident(_sample(address, size, index))
    return count


cdef inline void habit_observe(Habit* habit, size_t address, size_t size, bint was_cleared) noexcept nogil:
    if habit.wait:
        habit.wait -= 1
        return
    cdef int used = _written_samples(address, size) if was_cleared else _resident_samples(address, size)
    cdef int enough = 10 if size >= VERY_LARGE and habit.use != SCATTERED else 2
    if used < enough:
        habit.wait = 0 if was_cleared else 7
        habit.use = SCATTERED if habit.use == SCATTERED or (was_cleared and used < 2) else PARTIAL
    elif habit.use == SCATTERED:
        # Its pages are touched although they hold zeros, as in np.eye. Doubt that less and less often.
        habit.use, habit.false_alarms = DENSE, min(habit.false_alarms + 1, 3)
        habit.wait = 4 << (3 * habit.false_alarms)
    else:
        habit.use, habit.wait = DENSE, 3 * was_cleared
