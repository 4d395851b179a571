"""Which values are attributes. Compiled, because a list may hold a million of them."""

from cpython.long cimport PyLong_AsLongAndOverflow
from libc.string cimport memcmp

import numpy as np

DEEPEST_NESTING = 64
cdef Py_ssize_t LARGEST_ARRAY = 64 << 10  # bytes, as for an attribute in HDF5
cdef Py_ssize_t LONGEST_UNSHARED_TEXT = 256
cdef double USUAL_NAN = float("nan")
cdef int MOST_BITS = 14000  # near Python's limit for turning an integer into text
cdef tuple EXACT_SCALARS = (np.bool_, np.integer, np.float16, np.float32, np.float64, np.str_)


cdef inline bint is_plain(value) except -1:
    cdef int overflow = 0
    if type(value) is int:
        PyLong_AsLongAndOverflow(value, &overflow)
        return not overflow
    return value is None or type(value) is float or type(value) is str or type(value) is bool


def are_plain(values):
    """Whether JSON gives each of them back with its type and its bits, and none is worth storing only once."""
    cdef double number
    for value in values:
        if type(value) is float:
            number = value
            if number != number and memcmp(&number, &USUAL_NAN, sizeof(double)):
                return False
        elif not is_plain(value) or (type(value) is str and len(value) > LONGEST_UNSHARED_TEXT):
            return False
    return True


cdef object as_list(name, array):
    if max(array.nbytes, array.size) > LARGEST_ARRAY:
        raise ValueError(f"the attribute {name!r} holds an array of more than 64 KiB; store it as an array")
    if array.dtype.names and array.ndim:
        return [as_list(name, array[index, ...]) for index in range(len(array))]
    if array.dtype.names:
        return [as_list(name, array[field]) for field in array.dtype.names]
    if array.dtype.kind not in "biufSUOT":
        raise TypeError(f"the attribute {name!r} holds values of {array.dtype}, which JSON cannot hold")
    return as_text(array.tolist()) if array.dtype.kind in "SO" else array.tolist()


cdef object as_text(value):
    """HDF5 gives its text as bytes. Those that are not UTF-8 are kept as in a file's name, so none is lost."""
    if type(value) is list:
        return [as_text(item) for item in value]
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


cpdef json_value(name, value, int depth=0):
    """A copy made of plain JSON types, which will read back equal to it."""
    if is_plain(value):
        return value
    if isinstance(value, EXACT_SCALARS) and not isinstance(value, np.timedelta64):
        return value.item()
    if isinstance(value, np.bytes_):
        return as_text(value)
    if isinstance(value, int) and value.bit_length() > MOST_BITS:
        raise ValueError(f"the attribute {name!r} holds an integer of more than 14,000 bits")
    if isinstance(value, (str, int, float)):
        return value
    if depth >= DEEPEST_NESTING:
        raise ValueError(f"the attribute {name!r} is nested beyond the limit of {DEEPEST_NESTING} levels")
    if type(value) is np.ndarray or isinstance(value, np.void):
        return json_value(name, as_list(name, np.asarray(value)), depth)
    if isinstance(value, (list, tuple)):
        return [json_value(name, item, depth + 1) for item in value]
    if not isinstance(value, dict):
        raise TypeError(f"the attribute {name!r} holds a {type(value).__name__}, which is not a JSON value")
    for key in value:
        if not isinstance(key, str):
            raise TypeError(f"the attribute {name!r} holds a dict with a key that is not a str; JSON would change it")
    return {key: json_value(name, item, depth + 1) for key, item in value.items()}


def json_attrs(attrs):
    """A checked copy. A list or dict may have changed since it was assigned."""
    return {name: json_value(name, value) for name, value in attrs.items()}
