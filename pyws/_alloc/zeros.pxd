from libc.stdint cimport uint8_t, uint16_t

from pyws._alloc.backing cimport Backing, Extent


cdef enum Use:
    UNKNOWN
    DENSE  # clear warm memory
    PARTIAL  # leave it to page faults, on huge pages as NumPy does
    SCATTERED  # leave it to page faults, on small pages

cdef struct Pattern:  # how the arrays from one `np.zeros` of a loop are used
    uint8_t use
    uint8_t misjudged  # how often SCATTERED was wrong
    uint16_t wait  # deaths to let pass before sampling again

cdef enum:
    PATTERNS = 255  # numbered from 1

cdef uint8_t pattern_number(size_t size, size_t place_in_cycle) noexcept nogil
cdef void observe(Pattern* pattern, Backing* backing, Extent extent, bint was_lazy) noexcept nogil
