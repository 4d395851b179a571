cimport numpy as cnp

from pyws._fusion.record.arrays cimport Layout
from pyws._fusion.record.tape cimport Tape


cdef enum:  # what a new buffer holds, as in the graph
    EMPTY = 1
    ZEROS = 2

cdef object apply(Tape tape, ufunc, tuple operands, out=*, mask=*, bint is_unsafe=*)
cdef object select(Tape tape, condition, chosen, other, cnp.dtype dtype)
cdef bint assign(Tape tape, target, value, mask=*, bint is_unsafe=*) except -1
cdef bint copy_part(Tape tape, Layout* part, target, Py_ssize_t* starts, source, Py_ssize_t* source_starts) except -1
cdef object reduce(Tape tape, ufunc, array, axis, dtype, bint keepdims)
cdef object make_like(Tape tape, array, cnp.dtype dtype, str order)
cdef object make_in_c_order(Tape tape, Layout* layout, cnp.dtype dtype, int contents)
