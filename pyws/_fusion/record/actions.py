"""Which loop NumPy would run for a ufunc, a cast or a reduction, and whether it gives the same bits on tiles."""

import dataclasses
import functools
import sys
from typing import Any

import numpy as np

from pyws._fusion.backends.kernels import KERNELS, inner_loop, run_inner_loop
from pyws._fusion.backends.loop import Operation, casting, copying, copying_where, selecting
from pyws._fusion.lower.passes import Reduction
from pyws._fusion.numpy_core import multiarray
from pyws._fusion.record.probes import Dependence, dependence, same_bits
from pyws._fusion.record.tape import Action

DType = np.dtype[Any]

PROMOTES_BY_VALUE = np.lib.NumpyVersion(np.__version__) < "2.0.0"
TAKES_ELLIPSIS = np.lib.NumpyVersion(np.__version__) >= "2.3.0"  # as `out`
NUMPYS_UFUNCS = frozenset(each for each in vars(multiarray).values() if isinstance(each, np.ufunc))
CLIP = multiarray.clip
_EXACT_FOR_COMPLEX = {"add", "subtract", "negative", "positive", "conjugate", "equal", "not_equal", "isnan"}
_EXACT = _EXACT_FOR_COMPLEX.union(
    "multiply divide square sqrt absolute reciprocal less less_equal greater greater_equal logical_and logical_or "
    "logical_xor logical_not maximum minimum fmax fmin floor ceil trunc rint sign signbit copysign fabs isinf "
    "isfinite".split()
)
_REDUCING = {"add", "multiply", "maximum", "minimum", "logical_and", "logical_or", "bitwise_or", "bitwise_xor"}
# These are safe on any thread, and neither raise nor warn while scipy.special.errstate ignores errors.
_SCIPY = frozenset(
    "erf erfc erfcx erfi dawsn wofz expit log_expit logit ndtr ndtri log_ndtr gamma gammaln loggamma rgamma psi beta "
    "betaln gammainc gammaincc xlogy xlog1py entr rel_entr kl_div huber pseudo_huber boxcox boxcox1p inv_boxcox "
    "inv_boxcox1p exprel expm1 log1p exp2 exp10 cbrt cosm1 sindg cosdg tandg j0 j1 y0 y1 i0 i1 i0e i1e k0 k1 k0e k1e "
    "jv yv iv kv ive kve exp1 expi ellipk ellipe spence zetac binom voigt_profile".split()
)


def is_quiet_scipy(ufunc: np.ufunc) -> bool:
    special = sys.modules.get("scipy.special")
    if special is None or ufunc.__name__ not in _SCIPY or getattr(special, ufunc.__name__, None) is not ufunc:
        return False
    return all(action == "ignore" for error, action in special.geterr().items() if error != "memory")


def _is_supported(dtype: DType) -> bool:
    return dtype.char in "?bBhHiIlLqQfdFD" and dtype.isnative


def _type(dtype: DType) -> str:
    return dtype.str[1:]


@functools.cache
def _operation(ufunc: np.ufunc, dtypes: tuple[DType, ...], _codes: str) -> Operation | None:
    """`_codes` tells apart the integer dtypes that compare equal."""
    loop = inner_loop(ufunc, dtypes)
    if loop is None or not all(map(_is_supported, dtypes)):
        return None
    name, kinds = ufunc.__name__, {dtype.kind for dtype in dtypes}
    is_exact = ufunc in NUMPYS_UFUNCS and (
        name in (_EXACT_FOR_COMPLEX if "c" in kinds else _EXACT) or not kinds & {"f", "c"}
    )
    return Operation(name, tuple(map(_type, dtypes[:-1])), _type(dtypes[-1]), *loop, is_exact=is_exact)


@functools.cache
def _action(ufunc: np.ufunc, dtypes: tuple[DType, ...], codes: str) -> Action | None:
    operation = _operation(ufunc, dtypes, codes)
    found = Dependence.NONE if not operation or operation.is_exact else dependence(operation, dtypes)
    if not operation or found is Dependence.POSITION:
        return None
    return Action(operation, ufunc.__name__, dtypes[:-1], dtypes[-1], operation.is_exact, found is Dependence.STRIDES)


def for_ufunc(ufunc: np.ufunc, types: list[DType | type]) -> Action | None:
    """A Python number is given as its type."""
    if ufunc.nout != 1 or ufunc.signature or ufunc.nin != len(types):
        return None
    try:
        resolved: tuple[DType, ...] = ufunc.resolve_dtypes((*types, None))
    except TypeError:
        return None
    return _action(ufunc, resolved, "".join(dtype.char for dtype in resolved))


def for_ufunc_by_value(ufunc: np.ufunc, operands: list[Any]) -> Action | None:
    """For NumPy 1, where a scalar's value picks the loop. An array is given as its dtype."""
    common = np.result_type(*operands)
    action = _for_dtypes(ufunc, *(operand if isinstance(operand, np.dtype) else common for operand in operands))
    if action is None:
        return None
    real = ufunc(*(np.empty(0, each) if isinstance(each, np.dtype) else each for each in operands))
    return action if _type(real.dtype) == action.action.output else None


@functools.cache
def _for_dtypes(ufunc: np.ufunc, *dtypes: DType) -> Action | None:
    return for_ufunc(ufunc, list(dtypes))


@functools.cache
def for_fixed_bounds(clip: Action) -> Action:
    """Between two numbers, all that is left open is which zero wins a tie."""
    dtype = np.dtype(clip.action.output)
    signs = {
        bool(np.signbit(each)) for bounds in ((0, 1), (-1, 0)) for each in CLIP(np.full(67, -0.0, dtype), *bounds).real
    }
    if dtype.kind != "f" or len(signs) > 1:
        return clip
    operation = dataclasses.replace(clip.action, name="clip" if signs.pop() else "clip_ties", is_exact=True)
    return Action(operation, "clip", (dtype,) * 3, dtype)


def for_moves(dtype: DType) -> tuple[Action, Action, Action]:
    """To copy, to copy under a mask, and to select."""
    type_, boolean = _type(dtype), np.dtype(bool)
    return (
        Action(copying(type_), "cast", (dtype,), dtype),
        Action(copying_where(type_), "cast", (dtype, boolean), dtype),
        Action(selecting(type_), "cast", (boolean, dtype, dtype), dtype),
    )


def can_cast(source: DType, target: DType) -> bool:
    """Whether pyws has the cast, and it agrees with NumPy's on floats that are out of range."""
    operation = casting(_type(source), _type(target))
    if not operation or source.kind != "f" or target.kind not in "iu":
        return bool(operation) or _type(source) == _type(target)
    magnitudes = [np.nan, np.inf, 0.9, *(1.3 * 2.0**power for power in (7, 8, 15, 16, 31, 32, 63, 64))]
    values = np.array([sign * each for each in magnitudes for sign in (1, -1)] * 7, source)
    own = np.empty(len(values), target)
    with np.errstate(all="ignore"):
        run_inner_loop(operation.function, 0, [values, own])
        return same_bits(own, values.astype(target)) and same_bits(own[::-1], values[::-1].astype(target))


def _identity(ufunc: np.ufunc, dtype: DType) -> bytes:
    is_maximum = ufunc is np.maximum
    if ufunc.identity is not None or dtype.kind == "b":
        return np.array(not is_maximum if ufunc.identity is None else ufunc.identity, dtype).tobytes()
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(low if is_maximum else high, dtype).tobytes()


@functools.cache
def for_reduction(ufunc: np.ufunc, code: str, wanted: str | None) -> Action | None:
    source = np.dtype(code)
    if ufunc.__name__ not in _REDUCING or ufunc not in NUMPYS_UFUNCS or "c" in (source.kind, np.dtype(wanted).kind):
        return None
    dtype = ufunc.reduce(np.zeros(1, source), dtype=wanted).dtype
    type_, combine = _type(dtype), _operation(ufunc, (dtype,) * 3, dtype.char * 3)
    is_exact = dtype.kind != "f" or ufunc in (np.maximum, np.minimum)
    if not combine or not (np.can_cast(source, dtype) or dtype.kind == "b") or not can_cast(source, dtype):
        return None
    if not is_exact and dtype != source:
        # NumPy casts a bufferful at a time, which changes the order. Sums of small integers are exact in any.
        if not (ufunc is np.add and type_ == "f8" and source.kind in "biu" and source.itemsize <= 2):
            return None
        is_exact = True
    fold = accumulate = combine
    if ufunc is np.add and dtype.kind == "f":
        fold, accumulate = (
            Operation("add", (type_,) * 2, type_, KERNELS[f"sum_{way}_{type_}"]) for way in ("pairwise", "in_order")
        )
    reduction = Reduction(ufunc.__name__, type_, combine, fold, accumulate, _identity(ufunc, dtype))
    return Action(reduction, "reduce", (dtype,), dtype, is_exact)


class _Spy(np.ndarray[Any, Any]):
    def __array_ufunc__(self, *arguments: Any, **keywords: Any) -> Any:
        return None if keywords else arguments[0]


@functools.lru_cache(256, typed=True)
def ufunc_for_power(code: str, exponent: Any) -> np.ufunc | None:
    """What `array ** exponent` calls: for some exponents `square`, `sqrt` or `reciprocal`."""
    found: Any = np.ones(2, code).view(_Spy) ** exponent
    return found if any(found is each for each in (np.power, np.square, np.sqrt, np.reciprocal)) else None


def exact_scalar(value: Any, dtype: DType) -> bytes | None:
    """A scalar as a loop gets it, or None if converting it is an error or a warning, or loses its fraction."""
    kind = np.result_type(type(value)).kind
    if "biufc".index(kind) > "biufc".index("u" if dtype.kind == "i" else dtype.kind):
        return None
    if kind in "iu":
        limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-(1 << 53), 1 << 53)
        if not limits[0] <= int(value) <= limits[1]:
            return None
    try:
        with np.errstate(all="raise"):
            return np.array(value, dtype).tobytes()
    except ArithmeticError:
        return None
