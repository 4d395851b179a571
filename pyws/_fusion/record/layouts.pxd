"""The shapes and memory orders that NumPy gives its results."""

from pyws._fusion.record.arrays cimport ADDRESS_BITS, Array, Layout, MOST_DIMS


cdef inline Py_ssize_t points(Layout* layout) noexcept:
    """-1 if there are too many for a pending value's addresses."""
    cdef double size = 1
    cdef int axis
    for axis in range(layout.ndim):
        size *= layout.shape[axis]
    return <Py_ssize_t>size if size < (<size_t>1 << (ADDRESS_BITS - 4)) else -1


cdef inline void take_shape(Layout* layout, Array* array) noexcept:
    cdef int axis
    layout.ndim = array.nd
    for axis in range(array.nd):
        layout.shape[axis], layout.strides[axis] = array.dimensions[axis], array.strides[axis]


cdef inline bint broadcast(Layout* result, Array** arrays, int count) noexcept:
    cdef int axis, own, index
    result.ndim = 0
    for index in range(count):
        result.ndim = max(result.ndim, arrays[index].nd)
    if result.ndim > MOST_DIMS:
        return False
    for axis in range(result.ndim):
        result.shape[axis] = 1
        for index in range(count):
            own = axis - result.ndim + arrays[index].nd
            if own >= 0 and arrays[index].dimensions[own] != 1:
                if result.shape[axis] != 1 and result.shape[axis] != arrays[index].dimensions[own]:
                    return False
                result.shape[axis] = arrays[index].dimensions[own]
    return True


cdef inline bint has_shape(Array* array, Layout* layout) noexcept:
    cdef int axis
    for axis in range(array.nd if array.nd == layout.ndim else 0):
        if array.dimensions[axis] != layout.shape[axis]:
            return False
    return array.nd == layout.ndim


cdef inline Py_ssize_t stride_along(Array* array, int axis, int ndim) noexcept:
    axis -= ndim - array.nd
    return array.strides[axis] if axis >= 0 and array.dimensions[axis] > 1 else 0


cdef inline int compare_axes(Array** arrays, int count, int ndim, int axis, int other) noexcept:
    """1 if all that have an opinion put `axis` inside `other`, 0 if none has one, and else -1."""
    cdef Py_ssize_t own, others
    cdef int verdict = 0, index
    for index in range(count):
        own, others = stride_along(arrays[index], axis, ndim), stride_along(arrays[index], other, ndim)
        if own and others:
            if abs(others) <= abs(own):
                return -1
            verdict = 1
    return verdict


cdef inline bint order_like(Layout* result, Array** arrays, int count, Py_ssize_t itemsize) noexcept:
    """Order "K", as NumPy's iterator finds it. False where its strides for axes of length 1 are not predicted."""
    cdef int inside_out[MOST_DIMS]
    cdef int placed, place, other, verdict, axis
    cdef bint is_permuted = False
    for placed in range(result.ndim):
        axis, place = result.ndim - 1 - placed, placed
        for other in reversed(range(placed)):
            verdict = compare_axes(arrays, count, result.ndim, axis, inside_out[other])
            if verdict < 0:
                break
            if verdict:
                place, is_permuted = other, True
        for other in range(placed, place, -1):
            inside_out[other] = inside_out[other - 1]
        inside_out[place] = axis
    for place in range(result.ndim):
        axis = inside_out[place]
        if is_permuted and result.shape[axis] == 1:
            return False
        result.strides[axis] = itemsize
        itemsize *= result.shape[axis]
    return True


cdef inline void order_as_c(Layout* result, Py_ssize_t itemsize) noexcept:
    order_like(result, NULL, 0, itemsize)


cdef inline int inner_axes(Array* array, int* axes) noexcept:
    """Lists those that are longer than 1, innermost in memory first, and returns their number."""
    cdef int axis, place, count = 0
    for axis in reversed(range(array.nd)):
        if array.dimensions[axis] > 1:
            place = count
            while place and abs(array.strides[axes[place - 1]]) > abs(array.strides[axis]):
                axes[place] = axes[place - 1]
                place -= 1
            axes[place] = axis
            count += 1
    return count


cdef inline bint overlaps_itself(Array* array, Py_ssize_t itemsize) noexcept:
    cdef int axes[MOST_DIMS]
    cdef int place
    for place in range(inner_axes(array, axes)):
        if abs(array.strides[axes[place]]) < itemsize:
            return True
        itemsize += abs(array.strides[axes[place]]) * (array.dimensions[axes[place]] - 1)
    return False


cdef inline bint is_laid_out_like(Array* array, Py_ssize_t itemsize, Layout* dense, Py_ssize_t its_itemsize) noexcept:
    cdef int axis
    for axis in range(dense.ndim):
        if stride_along(array, axis, dense.ndim) * its_itemsize != dense.strides[axis] * itemsize:
            if dense.shape[axis] > 1:
                return False
    return True


cdef inline bint is_in_c_order(Array* array) noexcept:
    cdef Py_ssize_t inner = 0
    cdef int axis
    for axis in reversed(range(array.nd)):
        if array.dimensions[axis] > 1:
            if abs(array.strides[axis]) < inner:
                return False
            inner = abs(array.strides[axis])
    return True
