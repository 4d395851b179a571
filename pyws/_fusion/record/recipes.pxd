cdef class Total:
    cdef object pending, convert
