cimport numpy as cnp


cdef object compress(cnp.ndarray rows, cnp.ndarray mask, int threads)
cdef bint expand(cnp.ndarray rows, cnp.ndarray mask, cnp.ndarray values, int threads) except -1
cdef object take(cnp.ndarray rows, cnp.ndarray indices, int threads)
