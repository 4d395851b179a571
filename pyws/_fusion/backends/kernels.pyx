"""The addresses of inner loops: pyws's own by name, and those of any ufunc."""

cimport numpy as cnp


cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        int nargs
        int ntypes
        void** functions
        void** data
        char* types

cdef extern from "_fusion/backends/kernels.h":
    ctypedef struct Named "pyws_named_kernel":
        const char* name
        void* function
    const Named* kernels "pyws_kernels"

ctypedef void (*InnerLoop)(char** arguments, Py_ssize_t* count, Py_ssize_t* strides, void* data) noexcept nogil

cnp.import_array()


cdef dict listed():
    cdef const Named* kernel = kernels
    found = {}
    while kernel.name:
        found[kernel.name.decode()] = <size_t>kernel.function
        kernel += 1
    return found


KERNELS = listed()


def inner_loop(cnp.ufunc ufunc, tuple types):
    """The addresses of a ufunc's loop for these dtypes and of its data, or None."""
    cdef PyUFuncObject* table = <PyUFuncObject*>ufunc
    cdef int index
    wanted = bytes([dtype.num for dtype in types])
    for index in range(table.ntypes):
        if table.types[index * table.nargs:(index + 1) * table.nargs] == wanted and <size_t>table.functions[index]:
            return <size_t>table.functions[index], <size_t>(table.data[index] if table.data else NULL)
    return None


def run_inner_loop(size_t function, size_t data, list vectors):
    """On up to four vectors of one length, the last of which is the output."""
    cdef char* pointers[4]
    cdef Py_ssize_t strides[4]
    cdef Py_ssize_t count = len(vectors[0]), index
    for index in range(len(vectors)):
        pointers[index], strides[index] = cnp.PyArray_BYTES(vectors[index]), cnp.PyArray_STRIDE(vectors[index], 0)
    (<InnerLoop>function)(pointers, &count, strides, <void*>data)
