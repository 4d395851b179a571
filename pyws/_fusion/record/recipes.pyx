# cython: boundscheck=False, wraparound=False
"""NumPy's compiled functions, and some of its slow Python ones, as statements.

Each takes the tape and then NumPy's own parameters, whose values are all plain. To leave the call to NumPy, it returns
None or raises TypeError, ValueError or IndexError, before it has written to anything that the program can see.
"""

cimport cython
cimport numpy as cnp

from pyws._fusion.record cimport operands as limits
from pyws._fusion.record.arrays cimport Layout, MOST_DIMS, dtype_of, fields, shape_of, size_of, type_number
from pyws._fusion.record.layouts cimport is_in_c_order, points, take_shape
from pyws._fusion.record.operands cimport PLAIN, as_dtype, is_array, is_index, is_large, is_number, kind_of
from pyws._fusion.record.statements cimport (
    EMPTY,
    ZEROS,
    apply,
    assign,
    copy_part,
    make_in_c_order,
    make_like,
    reduce,
    select,
)
from pyws._fusion.record.tape cimport Tape, is_recordable
from pyws._fusion.record.views cimport broadcast_view, item_of, view_by

from operator import index

import numpy as np

from pyws._fusion.record import actions
from pyws._fusion.record.probes import conjugate_of_real_is_itself

cnp.import_array()

cdef enum:
    MOST_PARTS = 32
    MOST_ROLLED_AXES = 4
    LONGEST_SEARCHED_AXIS = 16

NOTHING = object()  # stands for a result of None
UNSAID = object()  # the default of an argument that NumPy tells apart from None
cdef object no_value = np._NoValue, multiply = np.multiply, everything = slice(None)
cdef object intp = np.intp


@cython.final
cdef class Total:
    """A result that must be a scalar, and so be computed at once."""

    def __init__(self, pending, convert=None):
        self.pending, self.convert = pending, convert


def has_axes(thing):
    return is_array(thing) and fields(thing).nd > 0


def call_ufunc(Tape tape, ufunc, *operands, out=UNSAID, where=True, dtype=None, str casting="same_kind", subok=True):
    cdef int count = (<cnp.ufunc>ufunc).nin
    if len(operands) == count + 1 and out is UNSAID and (is_array(operands[count]) or operands[count] is None):
        operands, out = operands[:count], operands[count]
    if out is UNSAID or (out is Ellipsis and actions.TAKES_ELLIPSIS):
        out = None
    if type(out) is tuple:
        (out,) = out
    if len(operands) != count or casting not in ("same_kind", "unsafe") or type(subok) is not bool:
        return None
    if dtype is not None or where is None:
        return None
    return apply(tape, ufunc, operands, out, None if where is True else where, casting == "unsafe")


def reduce_ufunc(Tape tape, ufunc, array, axis=0, dtype=None, out=None, keepdims=False, initial=no_value, where=True):
    if out is not None or initial is not no_value or where is not True or type(keepdims) is not bool:
        return None
    result = reduce(tape, ufunc, array, axis, dtype, keepdims)
    return result if result is None or fields(result).nd else Total(result)


def outer_ufunc(Tape tape, ufunc, left, right, /):
    if not is_array(left) or not is_array(right) or ufunc.nin != 2:
        return None
    return call_ufunc(tape, ufunc, item_of(tape, left, (Ellipsis,) + (None,) * fields(right).nd), right)


def count_nonzero(Tape tape, array, /):
    total = reduce(tape, np.add, astype(tape, array, bool, copy=False), None, np.intp, False)
    return None if total is None else Total(total, type(np.count_nonzero(())))


def count_reduced(Tape tape, array, axis, keepdims=False, where=True):
    """The divisor of `mean` and `var`. Following NumPy's loop for it takes as long as summing a small array."""
    if not is_array(array) or where is not True:
        return None
    if axis is None:
        return intp(size_of(array))
    count = 1
    for each in axis if type(axis) is tuple else (axis,):
        count *= <object>fields(array).dimensions[normal_axis(each, array)]
    return intp(count)


def where(Tape tape, condition, chosen, other, /):
    return select(tape, condition, chosen, other, common_dtype([chosen, other]))


cdef object common_dtype(list things):
    kinds = [dtype_of(each) if is_array(each) and fields(each).nd else as_number(each) for each in things]
    is_alike = isinstance(kinds[0], cnp.dtype) and all([each is kinds[0] for each in kinds])
    return kinds[0] if is_alike and kinds[0].isnative else np.result_type(*kinds)


cdef object as_number(thing):
    if not is_number(thing):
        raise TypeError
    return thing


def choose_first(Tape tape, condlist, choicelist, default=0):
    """`np.select`."""
    if type(condlist) not in (list, tuple) or type(choicelist) not in (list, tuple) or len(condlist) > MOST_PARTS:
        return None
    dtype = common_dtype([*choicelist, default])
    if actions.PROMOTES_BY_VALUE and dtype != np.float64:
        return None
    if not all([is_array(each) and type_number(each) == cnp.NPY_BOOL for each in condlist]):
        return None
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = select(tape, condition, choice, result, dtype)
        if result is None:
            return None
    return result if condlist and fields(result).flags & cnp.NPY_ARRAY_C_CONTIGUOUS else None


def copyto(Tape tape, dst, src, str casting="same_kind", where=True):
    if casting not in ("same_kind", "unsafe") or where is None:
        return None
    return NOTHING if assign(tape, dst, src, None if where is True else where, casting == "unsafe") else None


def fill(Tape tape, array, value, /):
    return NOTHING if is_number(value) and assign(tape, array, value) else None


cdef Py_ssize_t as_length(thing) except -1:
    if not is_index(thing) or not 0 < thing < 1 << 40:
        raise ValueError
    return thing


cdef object new_array(Tape tape, shape, dtype, int contents):
    cdef Layout layout
    shape = shape if type(shape) is tuple or type(shape) is list else (shape,)
    if len(shape) > MOST_DIMS:
        return None
    layout.ndim = len(shape)
    for axis, length in enumerate(shape):
        layout.shape[axis] = as_length(length)
    is_worth_it = points(&layout) >= limits.least_recorded
    return make_in_c_order(tape, &layout, as_dtype(dtype), contents) if is_worth_it else None


cdef bint is_usual_place(dict keywords) except -1:
    return not keywords or (keywords == {"device": None} and not actions.PROMOTES_BY_VALUE)


def empty(Tape tape, shape, dtype=None, str order="C", **keywords):
    return new_array(tape, shape, dtype, EMPTY) if order == "C" and is_usual_place(keywords) else None


def zeros(Tape tape, shape, dtype=None, str order="C", **keywords):
    return new_array(tape, shape, dtype, ZEROS) if order == "C" and is_usual_place(keywords) else None


def empty_like(Tape tape, prototype, /, dtype=None, str order="K", subok=True, shape=None, **keywords):
    if shape is not None or type(subok) is not bool or not is_array(prototype) or not is_usual_place(keywords):
        return None
    return make_like(tape, prototype, dtype_of(prototype) if dtype is None else as_dtype(dtype), order)


def astype(Tape tape, array, /, dtype, str order="K", *, copy=True):
    dtype = as_dtype(dtype)
    if not is_array(array) or type(copy) is not bool:
        return None
    if not copy and dtype == dtype_of(array):
        if order == "K" or (order == "C" and fields(array).flags & cnp.NPY_ARRAY_C_CONTIGUOUS):
            return array if dtype is dtype_of(array) else None
    result = make_like(tape, array, dtype, order)
    return result if result is not None and assign(tape, result, array) else None


def copy(Tape tape, array, /, str order="C"):
    return astype(tape, array, dtype_of(array), order)


def array(Tape tape, thing, /, dtype=None, *, copy=True, str order="K", subok=False):
    order = "K" if order is None else order
    if type(subok) is not bool:
        return None
    if type(thing) in (list, tuple) and 0 < len(thing) <= MOST_PARTS and dtype is None and copy is True:
        if order != "K" or not all([is_large(each) for each in thing]):
            return None
        if any([dtype_of(each) is not dtype_of(thing[0]) for each in thing]):
            return None
        parts = [item_of(tape, each, None) for each in thing]
        return joined(tape, parts, 0, dtype_of(thing[0]))
    if not is_array(thing) or (copy is False and (dtype is not None or order != "K")):
        return None
    if copy is not True and copy is not False and (copy is not None or actions.PROMOTES_BY_VALUE):
        return None
    return astype(tape, thing, dtype_of(thing) if dtype is None else dtype, order, copy=copy is True)


def asarray(Tape tape, a, dtype=None, order=None):
    order = "K" if order is None else order
    if not is_array(a):
        return array(tape, a, dtype, order=order)
    return astype(tape, a, dtype_of(a) if dtype is None else dtype, order, copy=False)


def ascontiguousarray(Tape tape, a, dtype=None):
    return asarray(tape, a, dtype, "C") if is_array(a) and fields(a).nd else None


def conjugate(Tape tape, array, /):
    if cnp.PyTypeNum_ISCOMPLEX(type_number(array)):
        return apply(tape, np.conjugate, (array,))
    return array if conjugate_of_real_is_itself() else None


def rounded(Tape tape, array, /, decimals=0, out=None):
    if out is not None or dtype_of(array).kind != b"f" or type(decimals) is not int or not 0 <= decimals <= 22:
        return None
    if not decimals:
        return apply(tape, np.rint, (array,))
    scale = float(10 ** <object>decimals)
    scaled = apply(tape, multiply, (array, scale)) if fields(array).flags & cnp.NPY_ARRAY_C_CONTIGUOUS else None
    return None if scaled is None else apply(tape, np.divide, (apply(tape, np.rint, (scaled,)), scale))


def nan_to_num(Tape tape, x, copy=True, nan=0.0, posinf=None, neginf=None):
    if not is_large(x) or copy is not True or dtype_of(x).kind != b"f" or not is_in_c_order(fields(x)):
        return None
    dtype, result = dtype_of(x), x
    largest = np.finfo(dtype).max
    for test, value in (
        (apply(tape, np.isnan, (x,)), nan),
        (apply(tape, np.equal, (x, np.inf)), largest if posinf is None else posinf),
        (apply(tape, np.equal, (x, -np.inf)), -largest if neginf is None else neginf),
    ):
        result = select(tape, test, as_number(value), result, dtype)
    return result


def viewing(str method):
    def view(Tape tape, array, /, *arguments, axis=None):
        return view_by(tape, array, method, arguments if axis is None or method != "squeeze" else (*arguments, axis))

    def view_without_keywords(Tape tape, array, /, *arguments):
        return view_by(tape, array, method, arguments)

    return view if method == "squeeze" else view_without_keywords


def moveaxis(Tape tape, a, source, destination):
    if not is_large(a):
        return None
    numbered_axes = np.empty(range(fields(a).nd))
    return view_by(tape, a, "transpose", np.moveaxis(numbered_axes, source, destination).shape)


def reshape(Tape tape, array, /, *shape, str order="C"):
    """Only where it cannot copy."""
    is_view = fields(array).nd == 1 or fields(array).flags & cnp.NPY_ARRAY_C_CONTIGUOUS
    return view_by(tape, array, "reshape", shape) if is_view and order == "C" else None


def ravel(Tape tape, array, /, str order="C"):
    is_view = fields(array).flags & cnp.NPY_ARRAY_C_CONTIGUOUS and order in ("C", "K")
    return view_by(tape, array, "ravel", (order,)) if is_view else None


def broadcast_to(Tape tape, array, shape, subok=False):
    shape = tuple([as_length(length) for length in (shape if type(shape) in (tuple, list) else (shape,))])
    if type(subok) is not bool or not is_array(array) or not shape or not is_recordable(array):
        return None
    return broadcast_view(tape, array, shape)


cdef inline int normal_axis(axis, array) except -1:
    if type(axis) is bool or not -fields(array).nd <= index(axis) < fields(array).nd:
        raise ValueError
    return index(axis) % <object>fields(array).nd


cdef inline object along(Tape tape, array, int axis, part):
    return item_of(tape, array, (everything,) * axis + (part,))


cdef object joined(Tape tape, list parts, int axis, dtype):
    shapes = [shape_of(part) for part in parts]
    if len({(shape[:axis], shape[axis + 1:], len(shape)) for shape in shapes}) != 1:
        return None
    shape = shapes[0]
    result = new_array(tape, (*shape[:axis], sum([each[axis] for each in shapes]), *shape[axis + 1:]), dtype, EMPTY)
    start = 0
    for part, shape in zip(parts, shapes):
        if result is None or not assign(tape, along(tape, result, axis, slice(start, start + shape[axis])), part):
            return None
        start += shape[axis]
    return result


def concatenate(Tape tape, arrays, /, axis=0, out=None, *, dtype=None, str casting="same_kind"):
    if type(arrays) not in (list, tuple) or not 0 < len(arrays) <= MOST_PARTS or out is not None or dtype is not None:
        return None
    if casting != "same_kind" or not all([is_array(each) and is_in_c_order(fields(each)) for each in arrays]):
        return None
    dtype = np.result_type(*[dtype_of(each) for each in arrays])
    return joined(tape, list(arrays), normal_axis(axis, arrays[0]), dtype)


def roll(Tape tape, a, shift, axis=None):
    if not is_large(a):
        return None
    if axis is None:
        flat = roll(tape, a, shift, 0) if fields(a).nd == 1 else roll(tape, ravel(tape, a), shift, 0)
        return None if flat is None else view_by(tape, flat, "reshape", (shape_of(a),))
    cdef Py_ssize_t shifts[MOST_DIMS]
    cdef Py_ssize_t starts[MOST_DIMS]
    cdef Py_ssize_t sources[MOST_DIMS]
    cdef Layout whole, part
    cdef int at, rolled = 0, wrapped
    result = make_like(tape, a, dtype_of(a), "K")
    if result is None:
        return None
    take_shape(&whole, fields(a))
    for at in range(whole.ndim):
        shifts[at] = 0
    axes = tuple(axis) if type(axis) is tuple or type(axis) is list else (axis,)
    amounts = tuple(shift) if type(shift) is tuple or type(shift) is list else (shift,) * len(axes)
    for at in range(len(axes) if len(axes) == len(amounts) else 0):
        rolled = normal_axis(axes[at], a)
        shifts[rolled] = (index(amounts[at]) + <object>shifts[rolled]) % <object>whole.shape[rolled]
    rolled = 0
    for at in range(whole.ndim):
        rolled |= (shifts[at] != 0) << at
    if len(axes) != len(amounts) or not 0 < len(axes) <= MOST_ROLLED_AXES:
        return None
    part.ndim = whole.ndim
    for wrapped in range(1 << whole.ndim):  # its bits are the axes along which this part wraps round
        if not wrapped & ~rolled:
            for at in range(whole.ndim):
                if wrapped >> at & 1:
                    starts[at], sources[at], part.shape[at] = 0, whole.shape[at] - shifts[at], shifts[at]
                else:
                    starts[at], sources[at], part.shape[at] = shifts[at], 0, whole.shape[at] - shifts[at]
            if not copy_part(tape, &part, result, starts, a, sources):
                return None
    return result


cdef object border_source(str mode, Py_ssize_t width, Py_ssize_t start, Py_ssize_t stop, bint is_before):
    """The slice that a border copies, where the original lies from `start` to `stop`."""
    cdef Py_ssize_t skipped = mode == "reflect", first
    if mode == "edge":
        return slice(start, start + 1) if is_before else slice(stop - 1, stop)
    if width + skipped > stop - start:
        raise ValueError
    if mode == "wrap":
        return slice(stop - width, stop) if is_before else slice(start, start + width)
    first = start + skipped + width - 1 if is_before else stop - 1 - skipped
    return slice(first, first - width if first >= width else None, -1)


def pad(Tape tape, array, pad_width, str mode="constant", **keywords):
    value = keywords.pop("constant_values", 0) if mode == "constant" else 0
    if not is_large(array) or keywords or mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        return None
    if not is_in_c_order(fields(array)) or not is_number(value) or kind_of(tape, pad_width) == PLAIN:
        return None
    widths = np.asarray(pad_width)
    if widths.dtype.kind != "i" or widths.ndim > 2 or (widths.ndim == 2 and widths.shape[1] != 2) or widths.min() < 0:
        return None
    widths = np.broadcast_to(widths, (fields(array).nd, 2)).tolist()
    area = [slice(before, before + length) for (before, _), length in zip(widths, shape_of(array))]
    result = new_array(tape, [part.stop + after for part, (_, after) in zip(area, widths)], dtype_of(array), EMPTY)
    if result is None or not assign(tape, item_of(tape, result, tuple(area)), array):
        return None
    for axis, (before, after) in enumerate(widths):
        start, stop, area[axis] = area[axis].start, area[axis].stop, everything
        band = item_of(tape, result, tuple(area))
        for width, border, is_before in (before, slice(start), True), (after, slice(stop, None), False):
            if width and mode != "constant":
                value = along(tape, band, axis, border_source(mode, width, start, stop, is_before))
            if width and not assign(tape, along(tape, band, axis, border), value):
                return None
    return result


def searching(is_no_better):
    """`argmin` or `argmax`, along a short axis. The first NaN wins."""

    def search(Tape tape, array, /, axis=None, out=None):
        cdef int at = normal_axis(axis, array), place
        cdef Py_ssize_t length = fields(array).dimensions[at]
        if out is not None or not 1 < length <= LONGEST_SEARCHED_AXIS or fields(array).nd < 2:
            return None
        if dtype_of(array).kind not in b"iuf" or not is_in_c_order(fields(array)):
            return None
        best, found = along(tape, array, at, 0), 0
        for place in range(1, length):
            item = along(tape, array, at, place)
            stays = apply(tape, is_no_better, (item, best)) if tape.begin() else None
            if stays is not None and dtype_of(array).kind == b"f":
                stays = apply(tape, np.logical_or, (stays, apply(tape, np.isnan, (best,))))
            if stays is None:
                return None
            found = select(tape, stays, found, place, np.dtype(np.intp))
            best = select(tape, stays, best, item, dtype_of(array))
        return found

    return search
