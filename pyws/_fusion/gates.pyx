# cython: binding=False
"""Keeps rewritten code from losing time. After a loss, it runs as the original for 50 times as long."""

cimport cython

from pyws._fusion.record.tape cimport REMEMBERED_GATES, current
from pyws._system.clock cimport seconds_now

cdef double REST = 50
cdef double LEAST_LOSS = 20e-6  # that is worth a rest
cdef double MOST_CREDIT = 10e-3  # from earlier gains
cdef double LONGEST_REST = 10


def open_all_gates(bint is_on):
    """For tests."""
    global are_all_open
    are_all_open = is_on


@cython.final
cdef class Gate:
    """The account of one function or loop. A function's copy runs inside `with gate:`."""

    def __enter__(self):
        cdef Tape tape = current()
        tape.entered[tape.depth % REMEMBERED_GATES] = tape.gain
        tape.depth += 1

    def __exit__(self, kind, error, traceback):
        cdef Tape tape = current()
        tape.depth -= 1
        self.settle(tape.gain - tape.entered[tape.depth % REMEMBERED_GATES])

    cdef bint is_open(self, bint has_large) except -1:
        """A loss on small arrays says nothing about large ones."""
        if self.rests_until and not are_all_open and not current().is_explaining:
            if (self.rests_for_large or not has_large) and seconds_now() < self.rests_until:
                return False
            self.rests_until = 0
        self.has_large = has_large
        return True

    cdef void settle(self, double gain) noexcept:
        self.balance = min(self.balance + gain, MOST_CREDIT)
        if self.balance < -LEAST_LOSS:
            self.rests_until = seconds_now() + min(-self.balance * REST, LONGEST_REST)
            self.balance, self.rests_for_large = 0, self.has_large
