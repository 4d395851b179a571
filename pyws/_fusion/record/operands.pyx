# cython: boundscheck=False, wraparound=False, binding=False
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyTypeObject, Py_TPFLAGS_HEAPTYPE
from libc.math cimport fabs, isfinite
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from pyws._fusion.record.arrays cimport references, size_of, type_number

import numpy as np

from pyws._fusion.record import actions

cnp.import_array()

cdef enum:
    MOST_ITEMS = 64  # of a container that is looked into
    DEEPEST = 3
    NUMERIC_TYPES = 16
    IS_KNOWN = 1
    IS_RECORDED = 2
    IS_SAME_KIND = 4

cdef double LARGEST_FLOAT32 = np.finfo("f4").max
cdef frozenset numpy_numbers = frozenset([np.dtype(code).type for code in "?bBhHiIlLqQfdFD"])
cdef object no_value = np._NoValue, float64 = np.float64
cdef char casts[NUMERIC_TYPES][NUMERIC_TYPES]

least_recorded = 8192


def _count_references(thing, other):
    return references(thing)


# The counts depend on the versions of Python and Cython.
temporary_references, local_references = eval(
    "count([], 0), (lambda local: count((local,)[0], 0))([])", {"count": _count_references}
)


def set_least_recorded(Py_ssize_t elements):
    """Returns the former number."""
    global least_recorded
    former, least_recorded = least_recorded, elements
    return former


cdef bint is_number(thing) noexcept:
    return is_python_number(thing) or (isinstance(thing, cnp.generic) and type(thing) in numpy_numbers)


cdef bint is_large(thing) noexcept:
    return is_pending(thing) or (type_of(thing) == &ndarray_type and size_of(thing) >= least_recorded)


cdef int kind_of(Tape tape, thing, int depth=0) except -1:
    cdef int kind = INERT
    if is_number(thing) or thing is None or type(thing) is str:
        return INERT
    if is_array(thing):
        if type_number(thing) >= cnp.NPY_OBJECT:
            return OTHER
        return PLAIN if is_large(thing) or tape.use_of(thing) > 0 else INERT
    if type(thing) is slice:
        thing = (thing.start, thing.stop, thing.step)
    if type(thing) is tuple or type(thing) is list or type(thing) is set:
        if len(thing) > MOST_ITEMS or depth == DEEPEST:
            return OTHER
        for item in thing:
            kind = max(kind, kind_of(tape, item, depth + 1))
        return kind
    if type(thing) is type:
        return OTHER if (<PyTypeObject*>thing).tp_flags & Py_TPFLAGS_HEAPTYPE else INERT
    if thing is Ellipsis or thing is no_value or type(thing) is range or isinstance(thing, cnp.dtype):
        return INERT
    return OTHER


cdef cnp.dtype as_dtype(thing):
    """NumPy refuses an array, but would take a pending one for any object with a `dtype`."""
    if is_pending(thing):
        raise TypeError
    return np.dtype(thing)


cdef bint can_cast(int source, int target, bint needs_same_kind=False) except -1:
    if not casts[source][target]:
        old, new = cnp.PyArray_DescrFromType(source), cnp.PyArray_DescrFromType(target)
        casts[source][target] = (
            IS_KNOWN | IS_RECORDED * actions.can_cast(old, new) | IS_SAME_KIND * np.can_cast(old, new, "same_kind")
        )
    return casts[source][target] & IS_RECORDED and (casts[source][target] & IS_SAME_KIND or not needs_same_kind)


cdef bint describe_scalar(Tape tape, value, cnp.dtype dtype, Operand* operand) except -1:
    """False if NumPy would warn, raise or truncate."""
    cdef char* place = tape.add_scalar(dtype.type_num, operand)
    cdef int overflows = 0
    cdef int64_t whole = 0
    cdef double real
    cdef bint is_whole = type(value) is int or isinstance(value, cnp.signedinteger)
    if is_whole:
        whole = PyLong_AsLongLongAndOverflow(value, &overflows)
    if is_whole and not overflows and dtype.type_num == cnp.NPY_LONG:
        (<int64_t*>place)[0] = whole
        return True
    if type(value) is float or type(value) is float64 or (is_whole and not overflows and abs(whole) <= 1 << 24):
        real = whole if is_whole else value
        if dtype.type_num == cnp.NPY_DOUBLE:
            (<double*>place)[0] = real
            return True
        if dtype.type_num == cnp.NPY_FLOAT and (fabs(real) <= LARGEST_FLOAT32 or not isfinite(real)):
            (<float*>place)[0] = real
            return True
    cdef bytes item = value.tobytes() if type(value) is <object>dtype.typeobj else actions.exact_scalar(value, dtype)
    if item is not None:
        memcpy(place, <char*>item, len(item))
    return item is not None
