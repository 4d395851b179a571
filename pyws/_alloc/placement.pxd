from pyws._alloc.heap cimport Placement


cdef size_t GAP  # between neighbouring blocks

cdef Placement in_regions(bint is_ring) noexcept nogil
cdef Placement in_segments(bint is_ring) noexcept nogil
