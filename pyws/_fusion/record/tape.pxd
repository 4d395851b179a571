cimport numpy as cnp
from cpython.object cimport PyTypeObject
from libc.stdint cimport int64_t

from pyws._fusion.record.arrays cimport Layout, MOST_DIMS


cdef enum:
    MOST_STATEMENTS = 512
    MOST_BUFFERS = 1024
    ROOM = 64  # statements and buffers that one call of a function may add
    MOST_INPUTS = 3
    REMEMBERED_GATES = 64
    FIRST_BUFFER = 2  # after the scalars and the constants

cdef struct Operand:
    int buffer
    int type
    Py_ssize_t offset
    Py_ssize_t strides[MOST_DIMS]

cdef struct Use:  # of a buffer
    char* origin  # what the offsets into given memory count from
    bint is_given
    bint is_written
    bint is_mapped


cdef class Action:
    cdef readonly object action
    cdef readonly str name
    cdef int number, arity
    cdef tuple inputs
    cdef cnp.dtype output
    cdef bint is_exact, needs_contiguous


cdef class Tape:
    cdef int64_t* words
    cdef Py_ssize_t length
    cdef char* scalars
    cdef int scalar_count, statement_count
    cdef Use uses[MOST_BUFFERS]
    cdef list owners  # of each buffer: the array that owns given memory, or the pending value
    cdef list views  # the other pending values
    cdef list sites  # four items for each statement
    cdef list stash
    cdef int threads, watched_flags
    cdef bint is_busy
    cdef double gain  # seconds, as estimated
    cdef double promised  # the part of that which the statements on the tape have been credited with
    cdef Py_ssize_t idle_hooks  # since the last statement
    cdef double entered[REMEMBERED_GATES]  # the gain when each running function began
    cdef size_t depth
    cdef double started, rewriting  # of the outermost call: when, and the seconds that it has spent on rewriting
    cdef double starting_gain, allowance  # of that call too: `gain` at its start, and what it may spend with arrays
    cdef bint has_odd_key  # a comprehension is about to hash something that is not inert
    cdef object log  # is told of every pass
    cdef bint is_explaining  # then no gate is shut
    cdef list outer_calls

    cdef bint begin(self) except -1
    cdef object make(self, cnp.dtype dtype, Layout* layout, int contents)
    cdef bint owns(self, pending) noexcept
    cdef object adopt(self, view, parent)
    cdef bint describe(self, array, Layout* loop, Operand* operand, bint is_written) except -1
    cdef char* add_scalar(self, int type_, Operand* operand) noexcept
    cdef int add(self, Action action, Layout* loop, Operand* operands) except -1
    cdef int use_of(self, array) except -2
    cdef int flush(self, reason) except -1


cdef PyTypeObject* pending_type

cdef Tape current()
cdef object new_marker(pending)
cdef bint is_recordable(array) noexcept


cdef inline bint is_blank(Tape tape) noexcept:
    return len(tape.owners) == FIRST_BUFFER
