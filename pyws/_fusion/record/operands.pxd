"""What kind of thing an operand is, as far as it matters for putting work off."""

cimport numpy as cnp

from pyws._fusion.record.arrays cimport ndarray_type, type_of
from pyws._fusion.record.tape cimport Operand, Tape, pending_type


cdef enum Kind:  # each includes those before it
    INERT  # using it runs no unseen code, needs nothing pending, and takes little memory
    PLAIN  # the same, but for being or holding arrays that are large, pending or about to be written
    OTHER

cdef Py_ssize_t least_recorded  # elements
cdef Py_ssize_t temporary_references, local_references  # that a hook counts, on an operand that nothing else holds


cdef inline bint is_pending(thing) noexcept:
    return type_of(thing) == pending_type


cdef inline bint is_array(thing) noexcept:
    return type_of(thing) == &ndarray_type or type_of(thing) == pending_type


cdef inline bint is_python_number(thing) noexcept:
    return type(thing) is float or type(thing) is int or type(thing) is bool or type(thing) is complex


cdef inline bint is_index(thing) noexcept:
    return type(thing) is int or isinstance(thing, cnp.integer)


cdef bint is_number(thing) noexcept
cdef bint is_large(thing) noexcept
cdef int kind_of(Tape tape, thing, int depth=*) except -1
cdef cnp.dtype as_dtype(thing)
cdef bint can_cast(int source, int target, bint needs_same_kind=*) except -1
cdef bint describe_scalar(Tape tape, value, cnp.dtype dtype, Operand* operand) except -1
