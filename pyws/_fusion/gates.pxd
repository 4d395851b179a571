from pyws._fusion.record.tape cimport Tape, is_blank


cdef enum:
    IDLE_HOOKS = 2000  # without a statement, after which what is pending no longer keeps code rewritten

cdef class Gate:
    cdef double balance, rests_until
    cdef bint has_large, rests_for_large

    cdef bint is_open(self, bint has_large) except -1
    cdef void settle(self, double gain) noexcept


cdef bint are_all_open


cdef inline void charge(Tape tape) noexcept:
    """For one hook."""
    tape.gain -= 7e-8
    tape.idle_hooks += 1


cdef inline bint is_recording(Tape tape) noexcept:
    return not is_blank(tape) and tape.idle_hooks < IDLE_HOOKS
