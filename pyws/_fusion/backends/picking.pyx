# cython: boundscheck=False, wraparound=False
"""Picks rows by a mask or by indices, on all threads.

Every array is C-contiguous, and holds numbers. Only the picked rows are touched.
"""

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from pyws._fusion.backends.workers cimport Job, run_job
from pyws._system.compiler cimport store_relaxed


cdef extern from "_fusion/backends/masks.h" nogil:
    const Py_ssize_t WORD_ITEMS "PYWS_WORD_ITEMS"
    uint64_t mask_word "pyws_mask_word"(const char* mask, Py_ssize_t count)
    int lowest_bit "__builtin_ctzll"(uint64_t word)
    int count_bits "__builtin_popcountll"(uint64_t word)

cnp.import_array()

cdef enum:
    BLOCK = 128  # rows whose count fits a byte
    MOST_CHUNKS = 64
    BYTES_FOR_A_CHUNK = 128 << 10

cdef struct Picking:
    char* rows
    char* picked
    char* key
    Py_ssize_t row_count, row_bytes, key_length, chunks
    Py_ssize_t starts[MOST_CHUNKS + 1]  # of each chunk's picked rows
    bint is_writing
    int has_failed


cdef inline void copy_row(char* target, char* source, Py_ssize_t size) noexcept nogil:
    """A copy of a known size is a few instructions."""
    if size == 8:
        memcpy(target, source, 8)
    elif size == 4:
        memcpy(target, source, 4)
    elif size == 16:
        memcpy(target, source, 16)
    elif size == 24:
        memcpy(target, source, 24)
    elif size == 1:
        memcpy(target, source, 1)
    else:
        memcpy(target, source, size)


cdef inline Py_ssize_t bound(Picking* work, Py_ssize_t chunk) noexcept nogil:
    return work.key_length * chunk // work.chunks


cdef inline uint8_t count_block(char* mask, Py_ssize_t length) noexcept nogil:
    cdef uint8_t count = 0
    cdef Py_ssize_t index
    for index in range(length):
        count += mask[index] != 0
    return count


cdef inline void move_word(char* rows, char* picked, uint64_t word, Py_ssize_t size, bint is_writing) noexcept nogil:
    cdef char* row
    while word:
        row = rows + lowest_bit(word) * size
        copy_row(row if is_writing else picked, picked if is_writing else row, size)
        picked, word = picked + size, word & (word - 1)


cdef inline void move_sized(Picking* work, Py_ssize_t chunk, Py_ssize_t size) noexcept nogil:
    """It stays within its count, even if another thread changes the mask meanwhile."""
    cdef Py_ssize_t first = bound(work, chunk), stop = bound(work, chunk + 1), count
    cdef Py_ssize_t left = work.starts[chunk + 1] - work.starts[chunk]
    cdef char* picked = work.picked + work.starts[chunk] * size
    cdef char* rows
    cdef uint64_t word
    while first < stop:
        rows, word = work.rows + first * size, mask_word(work.key + first, min(WORD_ITEMS, stop - first))
        count = count_bits(word)
        if count > left:
            return
        if count == WORD_ITEMS:
            memcpy(rows if work.is_writing else picked, picked if work.is_writing else rows, count * size)
        elif work.is_writing:
            move_word(rows, picked, word, size, True)
        else:
            move_word(rows, picked, word, size, False)
        first, picked, left = first + WORD_ITEMS, picked + count * size, left - count


cdef void move_masked(void* job, int thread, Py_ssize_t chunk) noexcept nogil:
    """The common sizes get loops of their own."""
    cdef Picking* work = <Picking*>job
    if work.row_bytes == 8:
        move_sized(work, chunk, 8)
    elif work.row_bytes == 4:
        move_sized(work, chunk, 4)
    elif work.row_bytes == 16:
        move_sized(work, chunk, 16)
    else:
        move_sized(work, chunk, work.row_bytes)


cdef void move_indexed(void* job, int thread, Py_ssize_t chunk) noexcept nogil:
    cdef Picking* work = <Picking*>job
    cdef Py_ssize_t size = work.row_bytes, count = work.row_count, index
    cdef int64_t* numbers = <int64_t*>work.key
    cdef char* picked = work.picked
    cdef char* rows = work.rows
    cdef int64_t number
    for index in range(bound(work, chunk), bound(work, chunk + 1)):
        number = numbers[index]
        number += count if number < 0 else 0
        if <size_t>number >= <size_t>count:
            store_relaxed(&work.has_failed, 1)
            return
        copy_row(picked + index * size, rows + number * size, size)


cdef void prepare(Picking* work, cnp.ndarray rows, cnp.ndarray key, Py_ssize_t row_count) noexcept:
    work.rows, work.key, work.key_length = cnp.PyArray_BYTES(rows), cnp.PyArray_BYTES(key), cnp.PyArray_SIZE(key)
    work.row_count, work.row_bytes = row_count, cnp.PyArray_NBYTES(rows) // row_count
    work.chunks = min(work.key_length * work.row_bytes // BYTES_FOR_A_CHUNK + 1, MOST_CHUNKS)
    work.is_writing = work.has_failed = False


cdef Py_ssize_t count_chunks(Picking* work) noexcept:
    cdef Py_ssize_t chunk, first, stop, total = 0
    for chunk in range(work.chunks):
        work.starts[chunk], first, stop = total, bound(work, chunk), bound(work, chunk + 1)
        while first < stop:
            total += count_block(work.key + first, min(BLOCK, stop - first))
            first += BLOCK
    work.starts[work.chunks] = total
    return total


cdef void run(Picking* work, cnp.ndarray picked, bint is_masked, int threads) noexcept:
    cdef Job job
    work.picked = cnp.PyArray_BYTES(picked)
    job.work, job.run, job.threads = work, move_masked if is_masked else move_indexed, min(threads, work.chunks)
    with nogil:
        run_job(&job, work.chunks)


cdef object new_like(cnp.ndarray array, tuple leading, int replaced_axes):
    cdef cnp.npy_intp shape[2 * 64]
    lengths = leading + (<object>array).shape[replaced_axes:]
    for axis, length in enumerate(lengths):
        shape[axis] = length
    return cnp.PyArray_EMPTY(len(lengths), shape, cnp.PyArray_TYPE(array), 0)


cdef object compress(cnp.ndarray rows, cnp.ndarray mask, int threads):
    """`rows[mask]`."""
    cdef Picking work
    prepare(&work, rows, mask, cnp.PyArray_SIZE(mask))
    picked = new_like(rows, (count_chunks(&work),), cnp.PyArray_NDIM(mask))
    run(&work, picked, True, threads)
    return picked


cdef bint expand(cnp.ndarray rows, cnp.ndarray mask, cnp.ndarray values, int threads) except -1:
    """`rows[mask] = values`, of which none overlaps another. False, having done nothing, if the shapes differ."""
    cdef Picking work
    prepare(&work, rows, mask, cnp.PyArray_SIZE(mask))
    if (<object>values).shape != (count_chunks(&work), *(<object>rows).shape[cnp.PyArray_NDIM(mask):]):
        return False
    work.is_writing = True
    run(&work, values, True, threads)
    return True


cdef object take(cnp.ndarray rows, cnp.ndarray indices, int threads):
    """`rows[indices]`, or None if one is out of range."""
    cdef Picking work
    prepare(&work, rows, indices, cnp.PyArray_DIM(rows, 0))
    picked = new_like(rows, (<object>indices).shape, 1)
    run(&work, picked, False, threads)
    return None if work.has_failed else picked
