# cython: boundscheck=False, wraparound=False
"""Python's operators and subscripts, as statements. Each returns None or False if NumPy must do the work."""

cimport numpy as cnp

from pyws._fusion.backends cimport picking
from pyws._fusion.record cimport operands as limits
from pyws._fusion.record.arrays cimport (
    dtype_of,
    fields,
    itemsize_of,
    markers_of,
    references,
    shape_of,
    size_of,
    type_number,
)
from pyws._fusion.record.layouts cimport is_in_c_order
from pyws._fusion.record.operands cimport is_array, is_large, is_number, is_pending
from pyws._fusion.record.statements cimport apply, assign
from pyws._fusion.record.tape cimport is_recordable
from pyws._fusion.record.views cimport is_view_key, item_of

import numpy as np

from pyws._fusion.record.actions import ufunc_for_power
from pyws._fusion.record.operators import OPERATORS

cnp.import_array()

cdef enum:
    LEAST_REUSED_BYTES = 256 << 10  # of a temporary that NumPy computes into

cdef double SAVED_BY_PICKING = 5e-10  # seconds for each item of a key
cdef object power = np.power, multiply = np.multiply
cdef tuple ufuncs = tuple([each.ufunc for each in OPERATORS])
cdef tuple reuses = tuple([each.reuses_temporaries for each in OPERATORS])


cdef bint may_be_reused(Tape tape, array) except -1:
    """Whether NumPy might take it for an unnamed temporary. The tape's own reference does not count."""
    if not is_array(array) or size_of(array) * itemsize_of(array) < LEAST_REUSED_BYTES or fields(array).base:
        return False
    if is_pending(array):
        return references(array) <= limits.temporary_references + 1 and not markers_of(array)
    return references(array) <= limits.temporary_references + (tape.use_of(array) >= 0)


cdef bint has_both_parts(thing) except -1:
    if is_array(thing):
        return cnp.PyTypeNum_ISCOMPLEX(type_number(thing))
    return is_number(thing) and thing.real != 0 and thing.imag != 0


cdef bint is_reuse_visible(Tape tape, ufunc, left, right) except -1:
    """Computing into a temporary keeps its order in memory, and may swap the operands of a complex product."""
    cdef int axis
    if ufunc is multiply and has_both_parts(left) and has_both_parts(right) and may_be_reused(tape, right):
        return True
    if not is_array(left) or not is_array(right) or fields(left).nd != fields(right).nd or fields(left).nd < 2:
        return False
    if is_in_c_order(fields(left)) and is_in_c_order(fields(right)):
        return False
    for axis in range(fields(left).nd):
        if fields(left).strides[axis] * itemsize_of(right) != fields(right).strides[axis] * itemsize_of(left):
            return may_be_reused(tape, left) or may_be_reused(tape, right)
    return False


cdef object operate(Tape tape, int operator, left, right, bint is_in_place):
    """Python's operators. A unary one ignores `right`."""
    ufunc, out = ufuncs[operator], left if is_in_place else None
    if ufunc is None or (is_in_place and not is_array(left)) or not tape.begin():
        return None
    if (<cnp.ufunc>ufunc).nin == 1:
        return apply(tape, ufunc, (left,))
    if ufunc is power and is_array(left) and not (is_array(right) and fields(right).nd):
        if not is_number(right) or not is_recordable(left):
            return None
        ufunc = ufunc_for_power(dtype_of(left).char, right)
        if ufunc is not power:
            return None if ufunc is None else apply(tape, ufunc, (left,), out)
    if reuses[operator] and not is_in_place and is_reuse_visible(tape, ufunc, left, right):
        return None
    return apply(tape, ufunc, (left, right), out)


cdef object operate_on_named(Tape tape, int operator, left, right):
    """For a call, where the references tell nothing: only if no reuse of a temporary could show."""
    for operand in (left, right):
        if has_both_parts(operand) or (is_array(operand) and not is_in_c_order(fields(operand))):
            return None
    return operate(tape, operator, left, right, False)


cdef object mask_for(Tape tape, array, key):
    """The key, broadcast from the first axis on, if it is a boolean array that fits."""
    if not is_array(key) or type_number(key) != cnp.NPY_BOOL or (is_pending(key) and not tape.owns(key)):
        return None
    if not fields(key).nd or shape_of(key) != shape_of(array)[:fields(key).nd]:
        return None
    return item_of(tape, key, (Ellipsis,) + (None,) * (fields(array).nd - fields(key).nd))


cdef bint store(Tape tape, array, key, value) except -1:
    if not is_large(array) or not tape.begin() or (is_pending(array) and not tape.owns(array)):
        return False
    if is_view_key(array, key):
        try:
            return assign(tape, item_of(tape, array, key), value)
        except (IndexError, ValueError):
            pass
        return False
    mask = mask_for(tape, array, key)
    return mask is not None and is_number(value) and assign(tape, array, value, mask)


cdef bint update_where(Tape tape, int operator, array, mask, value) except -1:
    """`array[mask] op= value`."""
    if ufuncs[operator] is None or not is_large(array) or not is_number(value) or not tape.begin():
        return False
    mask = mask_for(tape, array, mask)
    return mask is not None and apply(tape, ufuncs[operator], (array, value), array, mask) is not None


cdef bint can_pick(Tape tape, array, key) except -1:
    """For real arrays."""
    if not tape.threads or not (is_large(array) or is_large(key)) or is_pending(array) or is_pending(key):
        return False
    if not (is_recordable(array) and is_recordable(key) and fields(array).nd and fields(key).nd):
        return False
    if not fields(array).flags & fields(key).flags & cnp.NPY_ARRAY_C_CONTIGUOUS:
        return False
    is_mask = type_number(key) == cnp.NPY_BOOL and shape_of(key) == shape_of(array)[:fields(key).nd]
    return is_mask or (type_number(key) == cnp.NPY_INT64 and 1 not in shape_of(key))


cdef object gather(Tape tape, array, key):
    """`array[key]`, for an array as the key."""
    if not can_pick(tape, array, key) or 1 in shape_of(array):
        return None
    tape.gain += SAVED_BY_PICKING * size_of(key)
    if type_number(key) == cnp.NPY_BOOL:
        return picking.compress(array, key, tape.threads)
    return picking.take(array, key, tape.threads)


cdef bint scatter(Tape tape, array, mask, values) except -1:
    """`array[mask] = values`, once nothing is pending."""
    if not (is_array(mask) and is_array(values) and can_pick(tape, array, mask) and type_number(mask) == cnp.NPY_BOOL):
        return False
    if is_pending(values) or dtype_of(values) is not dtype_of(array):
        return False
    if not fields(array).flags & cnp.NPY_ARRAY_WRITEABLE or not fields(values).flags & cnp.NPY_ARRAY_C_CONTIGUOUS:
        return False
    for other in (mask, values):  # an array that owns its memory overlaps only its own views
        if not fields(other).flags & cnp.NPY_ARRAY_OWNDATA or np.may_share_memory(array, other):
            return False
    tape.gain += SAVED_BY_PICKING * size_of(mask)
    return picking.expand(array, mask, values, tape.threads)


cdef bint copy_where(Tape tape, array, source, key) except -1:
    """`array[key] = source[key]`."""
    if not is_large(array) or not is_array(source) or shape_of(source) != shape_of(array) or not tape.begin():
        return False
    mask = mask_for(tape, array, key)
    return mask is not None and assign(tape, array, source, mask)
