"""What each compiled function is to the recorder. Python functions that are not listed are followed, if they can be.

A function is known by identity, and a method by the definition that all its bound forms share. Any other is unknown:
everything pending runs before it.
"""

import builtins
import math
import operator
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from pyws._fusion.numpy_core import methods, multiarray
from pyws._fusion.record import lone, recipes
from pyws._fusion.record.operators import OPERATORS


class Way(IntEnum):
    PURE = 0  # with inert arguments it runs no other code and changes none of them, so it needs no fence
    RECORDED = 1  # by a recipe; and pure
    WRITING = 2  # by a recipe, and not pure
    FORWARDED = 3  # a method that only calls a Python function, which is followed; and pure
    LONE = 4  # runs at once, on all cores; and pure
    OPERATOR = 5  # does what the operator with its target's number does
    ON_SHAPES = 6  # reads no element of an array
    ON_CONTAINERS = 7  # looks at no item of a built-in container
    ON_ATTRIBUTES = 8  # looks up the attribute that its second argument names


class Entry(NamedTuple):
    function: Any
    way: Way
    target: Callable[..., Any] | int | None = None


def _named(owner: object, names: str) -> Iterable[Any]:
    return [getattr(owner, name) for name in names.split() if hasattr(owner, name)]


_ARRAY = np.zeros(1)
_RECORDED: list[tuple[Any, Callable[..., Any]]] = [
    (np.add.reduce, recipes.reduce_ufunc),
    (np.add.outer, recipes.outer_ufunc),
    (np.where, recipes.where),
    (np.select, recipes.choose_first),
    (np.empty, recipes.empty),
    (np.zeros, recipes.zeros),
    (np.empty_like, recipes.empty_like),
    (np.array, recipes.array),
    (np.asarray, recipes.asarray),
    (np.asanyarray, recipes.asarray),
    (np.ascontiguousarray, recipes.ascontiguousarray),
    (np.broadcast_to, recipes.broadcast_to),
    (np.moveaxis, recipes.moveaxis),
    (np.concatenate, recipes.concatenate),
    (np.roll, recipes.roll),
    (np.pad, recipes.pad),
    (np.nan_to_num, recipes.nan_to_num),
    (multiarray.count_nonzero, recipes.count_nonzero),
    *((function, recipes.count_reduced) for function in _named(methods, "_count_reduce_items")),
    (abs, lambda tape, array, /: recipes.call_ufunc(tape, np.absolute, array) if recipes.has_axes(array) else None),
    (_ARRAY.astype, recipes.astype),
    (_ARRAY.copy, recipes.copy),
    (_ARRAY.conj, recipes.conjugate),
    (_ARRAY.conjugate, recipes.conjugate),
    (_ARRAY.round, recipes.rounded),
    (_ARRAY.reshape, recipes.reshape),
    (_ARRAY.ravel, recipes.ravel),
    (_ARRAY.argmin, recipes.searching(np.greater_equal)),
    (_ARRAY.argmax, recipes.searching(np.less_equal)),
    *((getattr(_ARRAY, name), recipes.viewing(name)) for name in ("transpose", "swapaxes", "squeeze")),
]
_FORWARDED = {name: f"_{name}" for name in ("sum", "prod", "any", "all", "mean", "var", "std", "clip")}
_FORWARDED |= {"max": "_amax", "min": "_amin"}
_PURE = [
    *_named(builtins, "all any bool complex divmod float int max min pow range round set slice sorted sum"),
    *_named(np, "arange can_cast dtype finfo iinfo isscalar issubdtype linspace promote_types"),
    *_named(_ARRAY, "item tolist flatten"),
    *_named([], "count index"),
    *_named((), "count index"),
    *_named("", "endswith lower split startswith upper"),
    *(each for each in vars(math).values() if callable(each)),
    *(np.dtype(code).type for code in "?bBhHiIlLqQfdFD"),
    *_named(operator, "index"),
    multiarray.normalize_axis_index,
]

ENTRIES = [
    *(Entry(function, Way.PURE) for function in _PURE),
    *(Entry(function, Way.RECORDED, recipe) for function, recipe in _RECORDED),
    Entry(np.add.accumulate, Way.LONE, lone.accumulate),
    Entry(_ARRAY.cumsum, Way.LONE, lone.cumsum),
    Entry(_ARRAY.cumprod, Way.LONE, lone.cumprod),
    *(Entry(ufunc, Way.LONE, lone.transform) for ufunc in lone.TRANSFORMS),
    *(Entry(getattr(operator, f"__{each.method}__"), Way.OPERATOR, number) for number, each in enumerate(OPERATORS)),
    Entry(np.copyto, Way.WRITING, recipes.copyto),
    Entry(_ARRAY.fill, Way.WRITING, recipes.fill),
    *(Entry(getattr(_ARRAY, name), Way.FORWARDED, getattr(methods, own)) for name, own in _FORWARDED.items()),
    *(Entry(function, Way.ON_SHAPES) for function in (len, type, id, callable, isinstance, issubclass, np.result_type)),
    *(Entry(function, Way.ON_CONTAINERS) for function in (tuple, list, zip, enumerate, reversed, iter, next, super)),
    *(Entry(function, Way.ON_CONTAINERS) for function in _named({}, "get items keys values copy")),
    *(Entry(function, Way.ON_ATTRIBUTES) for function in (getattr, hasattr)),
]
# Calls the method that its second argument names. It is compiled from NumPy 2.6, and before that followed.
CALL_METHOD = getattr(multiarray, "_wrapfunc", object())
UFUNC = Entry(np.ufunc, Way.RECORDED, recipes.call_ufunc)

# These attributes of an array read no element. Any other that is not a method is a fence.
SHAPE_ATTRIBUTES = frozenset("shape ndim size dtype itemsize nbytes strides T mT real imag device __class__".split())
