# cython: boundscheck=False, wraparound=False
"""Lets NumPy itself take views of pending values, and tell their shapes.

For the moment of the call the value has NumPy's type. Only compiled code that reads no element may see it so.
"""

cimport numpy as cnp
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF

from pyws._fusion.record.arrays cimport Array, Layout, MOST_DIMS, dtype_of, fields, ndarray_type, set_type, type_of
from pyws._fusion.record.layouts cimport points
from pyws._fusion.record.operands cimport is_index, is_pending
from pyws._fusion.record.tape cimport pending_type


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        PyTypeObject*, cnp.dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data, int flags, void*
    )
    int PyArray_SetBaseObject(cnp.ndarray array, object base) except -1

cnp.import_array()


cdef bint is_view_key(array, key) except -1:
    """Whether `array[key]` is a view, and not an element or a copy."""
    cdef int indices = 0
    cdef bint keeps_an_axis = False
    for part in key if type(key) is tuple else (key,):
        if is_index(part):
            indices += 1
        elif type(part) is slice:
            for end in (part.start, part.stop, part.step):
                if end is not None and not is_index(end):
                    return False
            keeps_an_axis = True
        elif part is None or part is Ellipsis:
            keeps_an_axis = True
        else:
            return False
    return keeps_an_axis or indices < fields(array).nd


cdef inline object adopted(Tape tape, result, array):
    return tape.adopt(result, array) if type_of(result) == &ndarray_type else result


cdef object item_of(Tape tape, array, key):
    """For a key that gives a view."""
    if not is_pending(array):
        return array[key]
    set_type(array, &ndarray_type)
    try:
        view = array[key]
    finally:
        set_type(array, pending_type)
    return adopted(tape, view, array)


cdef object attribute_of(Tape tape, array, name):
    set_type(array, &ndarray_type)
    try:
        value = getattr(array, name)
    finally:
        set_type(array, pending_type)
    return adopted(tape, value, array)


cdef object view_by(Tape tape, array, str method, tuple arguments):
    """None if an argument is pending, as NumPy would read it."""
    for argument in arguments:
        if any([is_pending(each) for each in (argument if type(argument) in (tuple, list) else (argument,))]):
            return None
    if not is_pending(array):
        return getattr(array, method)(*arguments)
    set_type(array, &ndarray_type)
    try:
        view = getattr(array, method)(*arguments)
    finally:
        set_type(array, pending_type)
    return adopted(tape, view, array)


cdef object broadcast_view(Tape tape, array, tuple shape):
    """Read-only. None if the shapes do not fit."""
    cdef Array* own = fields(array)
    cdef Layout layout
    cdef int axis, at
    if not own.nd <= len(shape) <= MOST_DIMS:
        return None
    layout.ndim = len(shape)
    for axis in range(layout.ndim):
        at, layout.shape[axis] = axis - layout.ndim + own.nd, shape[axis]
        if layout.shape[axis] < 1 or (at >= 0 and own.dimensions[at] not in (1, layout.shape[axis])):
            return None
        layout.strides[axis] = own.strides[at] if at >= 0 and own.dimensions[at] > 1 else 0
    if points(&layout) < 0:
        return None
    Py_INCREF(dtype_of(array))
    view = PyArray_NewFromDescr(
        &ndarray_type, dtype_of(array), layout.ndim, layout.shape, layout.strides, own.data, 0, NULL
    )
    if is_pending(array):
        return tape.adopt(view, array)
    Py_INCREF(array)
    PyArray_SetBaseObject(view, array)
    return view


cdef object call_on_shapes(function, tuple arguments):
    cdef list pending = [each for each in arguments if is_pending(each)]
    for each in pending:
        set_type(each, &ndarray_type)
    try:
        return function(*arguments)
    finally:
        for each in pending:
            set_type(each, pending_type)
