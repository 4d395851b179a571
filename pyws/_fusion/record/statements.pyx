# cython: boundscheck=False, wraparound=False
"""The four kinds of statement. Each returns None or False, having recorded no write, if NumPy must do the work."""

from pyws._fusion.record cimport operands as limits
from pyws._fusion.record.arrays cimport (
    Array,
    MOST_DIMS,
    dtype_of,
    fields,
    itemsize_of,
    shape_of,
    size_of,
    type_number,
)
from pyws._fusion.record.layouts cimport (
    broadcast,
    has_shape,
    inner_axes,
    is_laid_out_like,
    order_as_c,
    order_like,
    overlaps_itself,
    points,
    take_shape,
)
from pyws._fusion.record.operands cimport as_dtype, can_cast, describe_scalar, is_array, is_number, is_pending
from pyws._fusion.record.tape cimport Action, MOST_INPUTS, Operand, is_blank, is_recordable

import operator

import numpy as np

from pyws._fusion.record import actions
from pyws._fusion.record.probes import sums_pairwise

cnp.import_array()

cdef enum:
    LONGEST_STRIDE = 1 << 26  # bytes; NumPy's vector loops give way to scalar ones some way beyond
    LONGEST_PRODUCT = 512  # a run that is folded in one call, and so in order

cdef dict for_ufuncs = {}, for_moves = {}
cdef bint promotes_by_value = actions.PROMOTES_BY_VALUE
cdef object power = np.power, add = np.add, clip = actions.CLIP
# Under a mask, the other elements are computed from ones, which these take without a warning.
cdef frozenset maskable = frozenset([np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.log, np.exp, np.negative])


cdef Action move(cnp.dtype dtype, int which):
    moves = for_moves.get(dtype.type_num)
    if moves is None:
        moves = for_moves[dtype.type_num] = actions.for_moves(dtype)
    return moves[which]


cdef object as_operand(Tape tape, thing):
    """A number or an array with axes, or else None."""
    if is_array(thing):
        if fields(thing).nd:
            return thing
        return None if is_pending(thing) or not is_recordable(thing) or tape.use_of(thing) > 0 else thing[()]
    if (type(thing) is list or type(thing) is tuple) and 0 < len(thing) <= 64:
        return np.array(thing) if all([is_number(item) for item in thing]) else None
    return thing if is_number(thing) else None


cdef int gather(Tape tape, tuple operands, Array** arrays, Layout* loop) except -1:
    """Lists the arrays, and finds their common shape. Returns their number, or 0 if they are not worth recording."""
    cdef int count = 0
    cdef bint has_pending = False
    for operand in operands:
        if is_array(operand):
            has_pending |= is_pending(operand)
            arrays[count] = fields(operand)
            count += 1
    if not count or not broadcast(loop, arrays, count) or points(loop) <= 0:
        return 0
    if not has_pending and points(loop) < limits.least_recorded:  # worth it only if it would otherwise end a pass
        if is_blank(tape) or not any([is_array(operand) and tape.use_of(operand) > 0 for operand in operands]):
            return 0
    for operand in operands:
        if is_array(operand) and not is_recordable(operand):
            return 0
    return count


cdef tuple as_operands(Tape tape, tuple things):
    for thing in things:
        if not (fields(thing).nd if is_array(thing) else is_number(thing)):
            things = tuple([as_operand(tape, thing) for thing in things])
            return None if any([thing is None for thing in things]) else things
    return things


cdef bint describe(Tape tape, Action action, tuple operands, Layout* loop, Operand* described) except -1:
    cdef int index
    for index in range(action.arity):
        operand, dtype = operands[index], <cnp.dtype>action.inputs[index]
        if not is_array(operand):
            if not describe_scalar(tape, operand, dtype, &described[index]):
                return False
        elif not (
            can_cast(type_number(operand), dtype.type_num) and tape.describe(operand, loop, &described[index], False)
        ):
            return False
    return True


cdef bint can_write(target, Layout* loop) noexcept:
    return (
        is_array(target)
        and fields(target).flags & cnp.NPY_ARRAY_WRITEABLE
        and has_shape(fields(target), loop)
        and not overlaps_itself(fields(target), itemsize_of(target))
    )


cdef inline bint is_mask(thing) noexcept:
    return is_array(thing) and type_number(thing) == cnp.NPY_BOOL and fields(thing).nd


cdef Action action_for(ufunc, tuple operands):
    cdef long code = 0
    cdef bint has_scalar = False
    for operand in operands:
        code *= 32
        if is_array(operand):
            code += 1 + type_number(operand)
        elif type(operand) is float or type(operand) is int or type(operand) is complex:
            code += 31 if type(operand) is float else 30 if type(operand) is int else 29
        else:
            code += 1 + (cnp.NPY_BOOL if type(operand) is bool else (<cnp.dtype>operand.dtype).type_num)
        has_scalar |= not is_array(operand)
    if has_scalar and promotes_by_value:
        return actions.for_ufunc_by_value(ufunc, [dtype_of(each) if is_array(each) else each for each in operands])
    key = ufunc, code
    action = for_ufuncs.get(key, key)
    if action is key:
        types = [dtype_of(each) if is_array(each) else type(each) for each in operands]
        types = [each if each is int or each is float or each is complex else np.dtype(each) for each in types]
        action = for_ufuncs[key] = actions.for_ufunc(ufunc, types)
    return action


cdef bint keeps_its_bits(Action action, tuple operands, Layout* loop) noexcept:
    """Whether an inexact loop would do on these operands what it does on contiguous tiles."""
    cdef int axis
    if points(loop) == 1:  # NumPy then passes no strides, which leads some loops another way
        return False
    for operand in operands:
        if is_array(operand):
            if action.needs_contiguous and not is_laid_out_like(
                fields(operand), itemsize_of(operand), loop, action.output.itemsize
            ):
                return False
            for axis in range(fields(operand).nd):
                if not 0 <= fields(operand).strides[axis] < LONGEST_STRIDE and fields(operand).dimensions[axis] > 1:
                    return False
    return True


cdef bint is_safe_power(Action action, exponent, Layout* loop) except -1:
    """A negative integer exponent is an error, and a repeated float one takes a short cut that a tile would not."""
    if action.output.kind in b"iu":
        return not is_array(exponent) and exponent >= 0
    return not is_array(exponent) or (
        has_shape(fields(exponent), loop) and not overlaps_itself(fields(exponent), 1) and size_of(exponent) > 1
    )


cdef inline bint is_bound(operand) except -1:
    return not is_array(operand) and operand == operand


cdef object apply(Tape tape, ufunc, tuple operands, out=None, mask=None, bint is_unsafe=False):
    """`ufunc(*operands, out=out, where=mask)`."""
    cdef Array* arrays[MOST_INPUTS + 2]
    cdef Operand described[MOST_INPUTS + 1]
    cdef Layout loop
    operands = as_operands(tape, operands) if len(operands) <= MOST_INPUTS else None
    if operands is None:
        return None
    cdef tuple everything = operands if out is None else (*operands, out, mask)
    cdef int count = gather(tape, everything, arrays, &loop)
    if not count or not (out is None or can_write(out, &loop)):
        return None
    cdef Action action = action_for(ufunc, operands)
    if action is None or (ufunc is power and not is_safe_power(action, operands[1], &loop)):
        return None
    if not order_like(&loop, arrays, count, action.output.itemsize) and (out is None or action.needs_contiguous):
        return None
    if ufunc is clip and not action.is_exact and is_bound(operands[1]) and is_bound(operands[2]):
        action = actions.for_fixed_bounds(action)
    if not action.is_exact and not keeps_its_bits(action, everything, &loop):
        return None
    if out is not None and not can_cast(action.output.type_num, type_number(out), not is_unsafe):
        return None
    if mask is not None:
        return apply_masked(tape, ufunc, action, operands, out, mask)
    if not describe(tape, action, operands, &loop, described + 1):
        return None
    if out is None:
        out = tape.make(action.output, &loop, EMPTY)
    if not tape.describe(out, &loop, described, True):
        return None
    tape.add(action, &loop, described)
    return out


cdef object apply_masked(Tape tape, ufunc, Action action, tuple operands, out, mask):
    if out is None or ufunc not in maskable or action.needs_contiguous or not is_mask(mask):
        return None
    if action.output.type_num != type_number(out):  # NumPy would cast the other elements there and back
        return None
    safe = tuple([select(tape, mask, operand, True, dtype) for operand, dtype in zip(operands, action.inputs)])
    result = None if any([each is None for each in safe]) else apply(tape, ufunc, safe)
    return out if result is not None and assign(tape, out, result, mask) else None


cdef object select(Tape tape, condition, chosen, other, cnp.dtype dtype):
    cdef Array* arrays[3]
    cdef Operand described[4]
    cdef Layout loop
    cdef tuple operands = as_operands(tape, (condition, chosen, other))
    cdef int count = gather(tape, operands, arrays, &loop) if operands is not None else 0
    if not count or not is_supported(dtype) or not order_like(&loop, arrays, count, dtype.itemsize):
        return None
    cdef Action action = move(dtype, 2)
    if not describe(tape, action, operands, &loop, described + 1):
        return None
    result = tape.make(dtype, &loop, EMPTY)
    tape.describe(result, &loop, described, True)
    tape.add(action, &loop, described)
    return result


cdef bint assign(Tape tape, target, value, mask=None, bint is_unsafe=True) except -1:
    cdef Array* arrays[3]
    cdef Operand described[3]
    cdef Layout loop
    value = as_operand(tape, value) if is_array(value) or is_number(value) else None
    if value is None or not (mask is None or is_mask(mask)) or not gather(tape, (target, value, mask), arrays, &loop):
        return False
    if not loop.ndim or not can_write(target, &loop):
        return False
    if is_array(value) and not can_cast(type_number(value), type_number(target), not is_unsafe):
        return False
    if is_array(value) and mask is not None and type_number(value) != type_number(target):
        return False  # casting the other elements might warn
    if not is_unsafe and not is_array(value) and dtype_of(target).kind == b"u":
        return False
    cdef Action action = move(dtype_of(target), mask is not None)
    if not describe(tape, action, (value, mask), &loop, described + 1):
        return False
    if not tape.describe(target, &loop, described, True):
        return False
    if loop.ndim == 1 and described[0].buffer == described[1].buffer and described[1].strides[0]:
        if described[0].strides[0] != described[1].strides[0] and described[0].strides[0] * described[1].strides[0] > 0:
            return False  # NumPy makes no copy here, even if they overlap
    if not is_array(value) or mask is not None or not is_same_view(described, described + 1, loop.ndim):
        tape.add(action, &loop, described)
    return True


cdef bint copy_part(Tape tape, Layout* part, target, Py_ssize_t* starts, source, Py_ssize_t* source_starts) except -1:
    """Into a new array of the source's dtype and number of axes."""
    cdef Operand described[2]
    cdef int axis
    if not tape.describe(source, part, described + 1, False) or not tape.describe(target, part, described, True):
        return False
    for axis in range(part.ndim):
        described[0].offset += starts[axis] * described[0].strides[axis]
        described[1].offset += source_starts[axis] * described[1].strides[axis]
        if part.shape[axis] == 1:
            described[0].strides[axis] = described[1].strides[axis] = 0
    tape.add(move(dtype_of(target), 0), part, described)
    return True


cdef bint is_same_view(Operand* one, Operand* other, int ndim) noexcept:
    cdef int axis
    for axis in range(ndim):
        if one.strides[axis] != other.strides[axis]:
            return False
    return one.buffer == other.buffer and one.offset == other.offset and one.type == other.type


cdef bint has_known_order(ufunc, Action action, array, bint* is_reduced) except -1:
    """The reduced axes must be all inside the others, or none innermost. Floats need more, as their order counts."""
    cdef Array* own = fields(array)
    cdef int axes[MOST_DIMS]
    cdef int count = inner_axes(own, axes), inner = 0, place, reduced = 0
    cdef Py_ssize_t length = 1
    for place in range(count):
        reduced += is_reduced[axes[place]]
        if not action.is_exact and own.strides[axes[place]] < 0:
            return False
    while inner < count and is_reduced[axes[inner]]:
        if not action.is_exact and own.strides[axes[inner]] != own.strides[axes[0]] * length:
            return False
        length *= own.dimensions[axes[inner]]
        inner += 1
    if not reduced or (inner and inner != reduced) or overlaps_itself(own, 1):
        return False
    return action.is_exact or not inner or (sums_pairwise(length) if ufunc is add else length <= LONGEST_PRODUCT)


cdef object reduce(Tape tape, ufunc, array, axis, dtype, bint keepdims):
    """The result has no axes if NumPy's would be a scalar."""
    cdef Array* own[1]
    cdef Operand described[2]
    cdef Layout loop, kept, result
    cdef bint is_reduced[MOST_DIMS]
    cdef int index, place = 0
    if not is_array(array) or not gather(tape, (array,), own, &loop) or not loop.ndim:
        return None
    for index in range(loop.ndim):
        is_reduced[index] = axis is None
    for each in () if axis is None else axis if type(axis) is tuple else (axis,):
        if type(each) is bool or not -loop.ndim <= operator.index(each) < loop.ndim or is_reduced[each % loop.ndim]:
            return None
        is_reduced[each % loop.ndim] = True
    wanted = None if dtype is None else as_dtype(dtype).char
    cdef Action action = actions.for_reduction(ufunc, dtype_of(array).char, wanted)
    if action is None or not has_known_order(ufunc, action, array, is_reduced):
        return None
    kept = loop
    if not order_like(&kept, own, 1, 1):
        return None
    cdef bint is_permuted = False
    result.ndim = 0
    for index in range(loop.ndim):
        is_permuted |= index and kept.strides[index] > kept.strides[index - 1]
        if keepdims or not is_reduced[index]:
            result.shape[result.ndim] = 1 if is_reduced[index] else loop.shape[index]
            result.strides[result.ndim] = kept.strides[index]
            result.ndim += 1
    if is_permuted and keepdims:
        return None
    kept = result
    cdef Array ordered
    ordered.nd, ordered.dimensions, ordered.strides, own[0] = kept.ndim, kept.shape, kept.strides, &ordered
    order_like(&result, own, 1, action.output.itemsize)
    if not tape.describe(array, &loop, described + 1, False):
        return None
    out = tape.make(action.output, &result, EMPTY)
    tape.describe(out, &result, described, True)
    for index in range(loop.ndim):
        described.strides[index] = result.strides[place] if not is_reduced[index] and loop.shape[index] > 1 else 0
        place += keepdims or not is_reduced[index]
    tape.add(action, &loop, described)
    return out


cdef bint is_supported(cnp.dtype dtype) except -1:
    cdef int number = dtype.type_num
    return number <= cnp.NPY_CDOUBLE and number != cnp.NPY_LONGDOUBLE and dtype is cnp.PyArray_DescrFromType(number)


cdef object make_in_c_order(Tape tape, Layout* layout, cnp.dtype dtype, int contents):
    if not layout.ndim or points(layout) <= 0 or not is_supported(dtype):
        return None
    order_as_c(layout, dtype.itemsize)
    return tape.make(dtype, layout, contents)


cdef object make_like(Tape tape, array, cnp.dtype dtype, str order):
    """As `np.empty_like`, for the orders "K" and "C"."""
    cdef Array* own[1]
    cdef Layout layout
    if not is_array(array) or not gather(tape, (array,), own, &layout) or order not in ("K", "C"):
        return None
    take_shape(&layout, own[0])
    if order == "C" or own[0].flags & cnp.NPY_ARRAY_C_CONTIGUOUS or layout.ndim == 1:
        return make_in_c_order(tape, &layout, dtype, EMPTY)
    if 1 in shape_of(array) or overlaps_itself(own[0], 1) or not is_supported(dtype):
        return None
    order_like(&layout, own, 1, dtype.itemsize)
    return tape.make(dtype, &layout, EMPTY)
