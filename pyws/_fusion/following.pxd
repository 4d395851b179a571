from pyws._fusion.gates cimport Gate
from pyws._fusion.record.tape cimport Tape


cdef class Copy:
    cdef object original, code, armed, obstacle
    cdef Gate gate
    cdef int owner
    cdef size_t calls  # before it is rewritten


cdef class Wrapper:
    cdef object function


cdef bint has_large(tuple arguments) noexcept
cdef Copy copy_for(function)
cdef int add_alias(Copy copy, code) except -1
cdef int rewrite(Tape tape, Copy copy, function) except -1
cdef object with_code(function, code)
cdef object followed(Tape tape, function, tuple arguments, receiver=*)
cdef object followed_callable(Tape tape, thing, tuple arguments, receiver=*)
cdef object class_attribute(type_, name)
