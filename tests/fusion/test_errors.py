"""Exceptions and warnings come as they do undecorated."""

import signal
import sys
import threading
import time
import traceback
import types
import warnings
from unittest import mock

import numpy as np
import pytest

import pyws
from pyws._fusion.record import replay
from tests.fusion.comparing import assert_same, check, logged
from tests.support import MIB

N = 250_000


@pytest.mark.parametrize(
    ("fail", "error"),
    [
        (lambda a: a + a[1:], ValueError),
        (lambda a: (a + 1) & 1, TypeError),
        (lambda a: (a + 1)[N], IndexError),
        (lambda a: a.astype(int) ** (a.astype(int) - 9), ValueError),
        (lambda a: np.add(a, 1, out=a.astype(int)), TypeError),
        (lambda a: np.broadcast_to(a, N).__iadd__(a * 2), ValueError),
        (lambda a: a[np.full(N, N)], IndexError),
        (lambda a: (a + 1).reshape(7), ValueError),
        (lambda a: (b := (a + 1)[:2]).reshape(b), TypeError),
        (lambda a: bool(a > 0), ValueError),
    ],
)
def test_errors_come_at_their_line(x, fail, error):
    def work(a):
        with pytest.raises(error):
            fail(a)
        return a + 1

    assert check(work, x)


class Strict:
    @property
    def broken(self):
        raise KeyError

    def __add__(self, other):
        return NotImplemented


@pytest.mark.parametrize(
    "fail",
    [
        lambda a: (a * 2) + a[1:],
        lambda a: (a * 2).nothing,
        lambda a: (a * 2)[0, 0],
        lambda a: (a * 2).sum(3),
        lambda a: np.roll(a * 2, 1, 3),
        lambda a: (a * 2, Strict().broken),
        lambda a: (a * 2, Strict() + 1),
        lambda a: (a * 2, traceback.format_exc(1, 2, 3)),
        lambda a: [each + 1 for each in len(a * 2)],
    ],
)
def test_a_traceback_is_the_same(x, fail):
    def report(function):
        try:
            function(x)
        except Exception as error:
            return repr(error), [tuple(frame) for frame in traceback.extract_tb(error.__traceback__)]

    assert report(pyws.fused(fail)) == report(fail) is not None


@pytest.mark.parametrize("error", [KeyError, SystemExit, KeyboardInterrupt])
def test_state_is_whole_after_an_exception(x, error):
    def fail(model, a):
        model.weights = a * 2 + 1
        a += 1
        raise error

    model, before = types.SimpleNamespace(), x.copy()
    with pytest.raises(error):
        pyws.fused(fail)(model, x)
    assert_same([model.weights, x], [before * 2 + 1, before + 1])


def test_ctrl_c_while_planning_loses_no_write(x):
    def work(a):
        a *= 3.5

    before = x.copy()
    replay.forget_plans()
    with (
        mock.patch.object(replay, "planned", wraps=replay.planned, side_effect=[KeyboardInterrupt, mock.DEFAULT]),
        pytest.raises(KeyboardInterrupt),
    ):
        pyws.fused(work)(x)
    assert_same(x, before * 3.5)


def test_a_memory_error_stays_within_its_try(x):
    def pairs(a):
        try:
            differences = a[:, None] - a
        except MemoryError:
            differences = a[:99, None] - a[:99]
        return differences

    with pyws.Workspace(max_size=8 * MIB, policy_spill="fail"):
        assert pyws.fused(pairs)(x).shape == (99, 99)
    assert logged(pairs, x[:999])[1]


def test_writes_before_a_memory_error_take_place(x):
    def work(a):
        a += 1
        return a[:, None] * a

    before = x.copy()
    with pytest.raises(MemoryError), pyws.Workspace(max_size=8 * MIB, policy_spill="fail"):
        pyws.fused(work)(x)
    assert_same(x, before + 1)


def test_planning_works_near_the_recursion_limit(x):
    def descend(a, depth):
        return descend(a, depth - 1) if depth else (a * 1.25).sum()

    fused, limit = pyws.fused(descend), sys.getrecursionlimit()
    fused(x[:9], 1), fused(x[1:], 1)
    assert fused(x, limit - len(traceback.extract_stack()) - 30) == (x * 1.25).sum()
    assert sys.getrecursionlimit() == limit


def test_a_cast_that_is_out_of_range_is_numpys_and_warns(x):
    def work(a):
        a[:] = (a * 1000).astype("u1")
        return (a * np.nan).astype("i4")

    assert check(work, x)
    with pytest.warns(RuntimeWarning, match="invalid value encountered in cast"):
        pyws.fused(work)(x)


def recorded_warnings(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments)
    return sorted((str(each.message), each.filename, each.lineno) for each in caught)


def test_warnings_follow_the_errstate_of_their_line(x):
    def work(a):
        with np.errstate(divide="ignore"):
            quiet = 1 / (a * 0)
        with np.errstate(under="warn"):
            tiny = a * 1e-200 * 1e-200
        loud = np.maximum((a + 1) / 0 * 2 + a, 0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            silenced = np.sqrt(a)
        return quiet, tiny, loud, silenced, np.log(a), (np.abs(a) * 1e304).sum(), loud.max()

    expected = recorded_warnings(work, x)
    assert len(expected) == 4 and recorded_warnings(pyws.fused(work), x) == expected


def test_stacklevel_finds_the_same_line(x):
    def helper(a):
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return a * 2

    def work(a):
        return (
            helper(a + 1)
            .clip(0, 0)
            .__rtruediv__(1)
        )  # fmt: skip

    assert recorded_warnings(pyws.fused(work), x) == recorded_warnings(work, x) != []


def test_a_mask_keeps_other_elements_from_warning(x):
    def work(a):
        a[::2] = 0
        a[a > 0] *= 2
        return np.divide(1, a, out=np.zeros_like(a), where=a != 0)

    assert recorded_warnings(pyws.fused(work), x) == [] and len(check(work, x)) <= 3


def test_scipys_error_state_is_that_of_the_line():
    special = pytest.importorskip("scipy.special")

    def work(a):
        with_a_pole = special.gammaln(a)
        with special.errstate(all="raise"):
            return special.expit(with_a_pole * 0.5).sum()

    assert check(work, np.linspace(0, 5, N))


def test_what_can_raise_from_its_values_raises_at_its_line(x):
    def work(a):
        zero, calls = a * 0, []
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            1 / zero
        with np.errstate(divide="call", call=lambda *_: calls.append(1)):
            1 / zero
            calls.append(len(calls))
        with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
            warnings.simplefilter("error")
            1 / zero
        with pytest.warns(RuntimeWarning):
            (1 / zero).any()
        return calls

    assert pyws.fused(work)(x) == [1, 1]


def test_ctrl_c_ends_a_pass_that_would_take_hours():
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        pyws.fused(lambda a: np.sin(a - a[:, None]).max())(np.ones(2_000_000))
    assert time.monotonic() - started < 60
