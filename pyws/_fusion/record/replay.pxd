cdef class Replay:
    cdef object key
    cdef readonly object plan
    cdef tuple stages
    cdef bytes constants
    cdef Py_ssize_t buffer_count, statement_count
    cdef double saving, planning_seconds
    cdef object interruption
    cdef bint was_used, can_stop

    cdef object run(self, list memory, char** origins, int watched_flags, log, list sites, reason, double* gain)
    cdef int run_stages(self, list memory, char** buffers, int watched_flags, int* flags, list seconds) except -1


cdef Replay replay_for(tuple key)
