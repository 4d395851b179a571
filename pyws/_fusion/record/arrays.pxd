"""An ndarray's fields, which a pending value shares."""

cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject


cdef extern from *:
    """
    /* Errors pass through the hooks on their way to the user, whose traceback must not show them.
       So never `return` inside an `except` clause: Cython's code for that takes a traceback for granted. */
    #define PyTraceBack_Here(frame) ((void)0)
    /* Builds for the sanitizers check that it is an array: numbers, lists and None are all smaller. */
    static inline PyArrayObject_fields *pyws_fields(PyObject *array) {
        assert(Py_TYPE(array)->tp_basicsize >= (Py_ssize_t)sizeof(PyArrayObject_fields));
        return (PyArrayObject_fields *)array;
    }
    #define pyws_descr(array) ((PyObject *)pyws_fields(array)->descr)
    #define pyws_marker_count(array) ((Py_ssize_t)pyws_fields(array)->weakreflist)
    """
    ctypedef struct Array "PyArrayObject_fields":
        char* data
        int nd
        cnp.npy_intp* dimensions
        cnp.npy_intp* strides
        PyObject* base
        int flags
        PyObject* weakreflist
        PyObject* mem_handler

    Array* fields "pyws_fields"(object array) noexcept
    PyObject* descr_of "pyws_descr"(object array) noexcept
    Py_ssize_t markers_of "pyws_marker_count"(object pending) noexcept
    void set_type "Py_SET_TYPE"(object thing, PyTypeObject* type_) noexcept
    PyTypeObject* type_of "Py_TYPE"(object thing) noexcept
    Py_ssize_t references "Py_REFCNT"(object thing) noexcept
    PyTypeObject ndarray_type "PyArray_Type"

cdef enum:
    MOST_DIMS = 8
    ADDRESS_BITS = 50  # a pending value's address is its buffer's number above these bits, and its offset in them

cdef struct Layout:
    int ndim
    cnp.npy_intp shape[MOST_DIMS]
    cnp.npy_intp strides[MOST_DIMS]


cdef inline cnp.dtype dtype_of(array):
    return <cnp.dtype>descr_of(array)


cdef inline int type_number(array) noexcept:
    return (<cnp.dtype>descr_of(array)).type_num


cdef inline Py_ssize_t size_of(array) noexcept:
    cdef Array* own = fields(array)
    cdef Py_ssize_t size = 1
    cdef int axis
    for axis in range(own.nd):
        size *= own.dimensions[axis]
    return size


cdef inline Py_ssize_t itemsize_of(array) noexcept:
    return (<cnp.dtype>descr_of(array)).itemsize


cdef inline tuple shape_of(array):
    return tuple([fields(array).dimensions[axis] for axis in range(fields(array).nd)])
