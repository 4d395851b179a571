"""What differs from one CPU to the next: fused multiply-add, rounding modes, and the flags of other threads."""

import ctypes
import operator
import platform
import warnings

import numpy as np
import pytest

import pyws
from tests.fusion.comparing import check, sample

ROUND_UPWARD = {"x86_64": 0x800, "aarch64": 0x400000}.get(platform.machine())
LONG = 2_000_000  # enough for the workers to get a turn, even on one CPU


@pytest.mark.parametrize("code", "fd")
@pytest.mark.parametrize("length", [1, 301])
def test_a_product_is_rounded_before_it_is_added(back_end, code, length):
    a = np.full(length, 1 + np.finfo(code).eps, code)
    fused = pyws.fused(lambda a, square: (a * a - square, square - a * a, (a * a - square).sum()))
    assert not any(result.any() for result in fused(a, a * a))


@pytest.mark.parametrize("code", "FD")
@pytest.mark.parametrize("columns", [1, 2, 7, 51])
@pytest.mark.parametrize("name", ["mul", "truediv"])
def test_complex_arithmetic_contracts_as_numpys_does_for_each_layout(tiny, code, columns, name):
    """NumPy's loops have a branch for each kind of operand, and the compiler may contract each in its own way."""
    apply, in_place = getattr(operator, name), getattr(operator, f"i{name}")
    forms = (
        lambda a, b: (apply(a, b[:, :1]), apply(b[:, :1], a), apply(a, b[0]), apply(a, b[:1, :1])),
        lambda a, b: (apply(a, 0.3 + 1.7j), apply(0.3 + 1.7j, a), apply(a, b.real)),
        lambda a, b: (apply(a.T, b.T), apply(a[::-1], b), apply(a[:, ::-1], b)),
        lambda a, b: (in_place(a, b), in_place(b, b)),
        lambda a, b: (np.square(a, out=a), np.reciprocal(b, out=b), abs(a)),
    )
    arrays = sample(code, (53, columns), 1), sample(code, (53, columns), 2)
    assert sum(len(check(form, *arrays)) for form in forms)


@pytest.mark.skipif(ROUND_UPWARD is None, reason="the number of this CPU's rounding mode is not known here")
def test_the_workers_round_as_their_caller_does_now():
    def work(a):
        return np.sqrt(a / 3 + 0.1) / 7

    a, libm = np.abs(sample("d", LONG, 1)), ctypes.CDLL(None)
    fused, nearest = pyws.fused(work, threads=4), work(a)
    assert np.array_equal(fused(a), nearest)  # a thread inherits the mode, so it has to start before the change
    assert libm.fesetround(ROUND_UPWARD) == 0
    try:
        upward, ours = work(a), [fused(a) for _ in range(3)]
    finally:
        libm.fesetround(0)
    assert not np.array_equal(upward, nearest) and all(np.array_equal(each, upward) for each in ours)
    assert np.array_equal(fused(a), nearest)


@pytest.mark.parametrize(("value", "message"), [(0, "divide by zero"), (1e-310, "overflow"), (-1, "invalid value")])
def test_a_flag_on_any_thread_warns_once_and_is_not_left_behind(back_end, value, message):
    fused, a = pyws.fused(lambda a: np.sqrt(1 / a + 0.5), threads=4), np.ones(LONG)
    for place in (0, LONG // 4, LONG // 2, LONG - 1):
        for element in (value, 1):
            a[place] = element
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                fused(a)
            assert [message in str(each.message) for each in caught] == [True] * (element != 1)
