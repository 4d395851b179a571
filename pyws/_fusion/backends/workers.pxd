from pyws._system.floats cimport fenv_t


cdef enum:
    MOST_THREADS = 256

cdef struct Share:  # the chunks that one thread starts with, so that it meets the same data pass after pass
    size_t next
    size_t stop
    char padding[48]

cdef struct Job:
    void* work
    void (*run)(void* work, int thread, Py_ssize_t chunk) noexcept nogil
    int threads
    fenv_t environment
    Share shares[MOST_THREADS]

cdef void run_job(Job* job, size_t chunks) noexcept nogil
