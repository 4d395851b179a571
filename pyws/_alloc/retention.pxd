cdef struct Retention:
    size_t allowance  # idle bytes that reuse has earned
    size_t returned  # bytes that were purged for want of allowance, and have not been needed again
    double returned_at
    size_t peak  # of the bytes in use
    size_t peak_at_purge  # when idle pages last had to make way for new ones

cdef void note_returned(Retention* retention, size_t size) noexcept nogil
cdef void note_new_pages(Retention* retention, size_t size, size_t expected) noexcept nogil
cdef void note_tick(Retention* retention, size_t backed) noexcept nogil
cdef size_t overshoot(Retention* retention, size_t used, size_t backed) noexcept nogil
