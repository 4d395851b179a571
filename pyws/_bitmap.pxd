"""Operations on the bits `start` to `stop` of an array of words."""

from libc.stdint cimport uint64_t

from pyws._compiler cimport count_bits, lowest_bit


cdef inline void bits_fill(uint64_t* words, size_t start, size_t stop, bint value) noexcept nogil:
    cdef uint64_t mask
    cdef size_t count
    while start < stop:
        count = min(64 - start % 64, stop - start)
        mask = (~<uint64_t>0 >> (64 - count)) << (start % 64)
        words[start // 64] = words[start // 64] | mask if value else words[start // 64] & ~mask
        start += count


cdef inline size_t bits_find(uint64_t* words, size_t start, size_t stop, bint value) noexcept nogil:
    """The first bit that has this value, or `stop`."""
    cdef uint64_t word
    while start < stop:
        word = (words[start // 64] if value else ~words[start // 64]) >> (start % 64)
        if word:
            return min(start + lowest_bit(word), stop)
        start += 64 - start % 64
    return stop


cdef inline size_t bits_count(uint64_t* words, size_t stop) noexcept nogil:
    """How many bits are set. Those from `stop` on must be clear."""
    cdef size_t index, total = 0
    for index in range((stop + 63) // 64):
        if words[index]:
            total += count_bits(words[index])
    return total
