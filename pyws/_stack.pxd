cimport cython
from libc.stdint cimport uint64_t


@cython.final
cdef class Scope:
    cdef object workspace  # None for scope_out
    cdef Scope outer
    cdef object outer_handler
    cdef object context  # where it was opened; None once it is closed
    cdef unsigned long thread
    cdef size_t frame  # the generator or coroutine that holds it, or 0
    cdef Scope same_frame  # the scope that this frame opened before
    cdef bint is_cycle
    cdef bint awaits_with
    cdef bint abandoned  # closed from the middle of its stack, so lookups pass over it
    cdef uint64_t refusals
    cdef uint64_t serial  # given when a trace first asks
    cdef object on_close

cdef Scope top()
cdef bint is_new_context() except -1
cdef int set_top(Scope scope) except -1


cdef inline Scope skip_abandoned(Scope scope):
    while scope is not None and scope.abandoned:
        scope = scope.outer
    return scope
