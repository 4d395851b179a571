# cython: boundscheck=False, wraparound=False
"""Runs one of NumPy's loops along many independent lanes of an array, on all threads."""

cimport numpy as cnp
from cpython.exc cimport PyErr_Clear
from libc cimport errno
from libc.string cimport memcpy

from pyws._fusion.backends.runner cimport InnerLoop, MOST_DIMS
from pyws._fusion.backends.workers cimport Job, MOST_THREADS, run_job
from pyws._system.compiler cimport store_relaxed
from pyws._system.floats cimport feclearexcept, fetestexcept

cnp.import_array()

cdef enum:
    GROUP = 16  # lanes that stay together: NumPy transforms a vector's worth at once, and the rest in another way
    CHUNKS_FOR_A_THREAD = 4
    ELEMENTS_FOR_A_THREAD = 16 << 10
    NEIGHBOURS = 2048  # lanes that accumulate side by side, if they lie next to each other

cdef struct Side:
    char* data
    Py_ssize_t length, stride  # along a lane
    Py_ssize_t strides[MOST_DIMS]  # from lane to lane

cdef struct Lanes:
    InnerLoop function
    void* data
    char* factor  # of a transform; NULL for an accumulation
    Side source, target
    int ndim, watched_flags, has_failed
    Py_ssize_t shape[MOST_DIMS]
    Py_ssize_t itemsize, groups_in_row, groups, chunks


cdef void transform(Lanes* work, char* source, char* target, Py_ssize_t count) noexcept nogil:
    cdef char* pointers[3]
    cdef Py_ssize_t lengths[3]
    cdef Py_ssize_t strides[5]
    pointers[:] = [source, work.factor, target]
    lengths[:] = [count, work.source.length, work.target.length]
    strides[:] = [
        work.source.strides[work.ndim - 1],
        0,
        work.target.strides[work.ndim - 1],
        work.source.stride,
        work.target.stride,
    ]
    work.function(pointers, lengths, strides, work.data)


cdef void accumulate(Lanes* work, char* source, char* target, Py_ssize_t count) noexcept nogil:
    """Lanes advance together, so that no step waits for the one before it."""
    cdef char* pointers[3]
    cdef Py_ssize_t strides[3]
    cdef Py_ssize_t apart = work.target.strides[work.ndim - 1], step = work.target.stride, width, index
    strides[:] = [apart, apart, apart]
    while count:
        width = min(count, NEIGHBOURS if apart == work.itemsize else GROUP // 2)
        for index in range(width):
            memcpy(target + index * apart, source + index * apart, work.itemsize)
        for index in range(1, work.target.length):
            pointers[:] = [target + (index - 1) * step, source + index * step, target + index * step]
            work.function(pointers, &width, strides, work.data)
            if work.watched_flags and fetestexcept(work.watched_flags):  # some loops clear the flags
                return
        source, target, count = source + width * apart, target + width * apart, count - width


cdef void run_chunk(void* job, int thread, Py_ssize_t chunk) noexcept nogil:
    cdef Lanes* work = <Lanes*>job
    cdef Py_ssize_t group = work.groups * chunk // work.chunks, stop = work.groups * (chunk + 1) // work.chunks
    cdef Py_ssize_t row, first, groups, count
    cdef int last = work.ndim - 1, axis
    cdef char* source
    cdef char* target
    feclearexcept(work.watched_flags)
    while group < stop:
        row, first = group // work.groups_in_row, group % work.groups_in_row
        groups = min(work.groups_in_row - first, stop - group)
        count = work.shape[last] - first * GROUP if first + groups == work.groups_in_row else groups * GROUP
        source = work.source.data + first * GROUP * work.source.strides[last]
        target = work.target.data + first * GROUP * work.target.strides[last]
        for axis in reversed(range(last)):
            source += row % work.shape[axis] * work.source.strides[axis]
            target += row % work.shape[axis] * work.target.strides[axis]
            row //= work.shape[axis]
        errno.errno = 0  # a loop reports no memory by an exception, which a helper thread would lose
        (transform if work.factor else accumulate)(work, source, target, count)
        if errno.errno == errno.ENOMEM or fetestexcept(work.watched_flags):
            store_relaxed(&work.has_failed, 1)
        group += groups


cdef void describe(Side* side, cnp.ndarray array, cnp.ndarray starts, int axis) noexcept:
    side.data, side.length = cnp.PyArray_BYTES(starts), cnp.PyArray_DIM(array, axis)
    side.stride = cnp.PyArray_STRIDE(array, axis)
    for axis in range(cnp.PyArray_NDIM(starts)):
        side.strides[axis] = cnp.PyArray_STRIDE(starts, axis)


def run_lanes(tuple loop, source, target, int axis, tuple starts, factor, int threads, int watched_flags):
    """False if NumPy must do it again, to warn or to raise. `starts` has each array's first elements along the axis.

    With a `factor`, it is a Fourier transform. Without, it accumulates, and both arrays must lie alike.
    """
    cdef Lanes work
    cdef Job job
    work.function, work.data = <InnerLoop><size_t>loop[0], <void*><size_t>loop[1]
    work.factor = NULL if factor is None else cnp.PyArray_BYTES(factor)
    work.ndim, work.itemsize = starts[0].ndim, target.itemsize
    work.watched_flags, work.has_failed = watched_flags, False
    describe(&work.source, source, starts[0], axis)
    describe(&work.target, target, starts[1], axis)
    for axis, length in enumerate(starts[0].shape):
        work.shape[axis] = length
    work.groups_in_row = max(work.shape[work.ndim - 1] // GROUP, 1)
    work.groups = work.groups_in_row * (starts[0].size // work.shape[work.ndim - 1])
    threads = max(min(threads, MOST_THREADS, work.groups, target.size // ELEMENTS_FOR_A_THREAD), 1)
    work.chunks = min(work.groups, CHUNKS_FOR_A_THREAD * threads) if threads > 1 else 1
    job.work, job.run, job.threads = &work, run_chunk, threads
    with nogil:
        run_job(&job, work.chunks)
    PyErr_Clear()
    return not work.has_failed
