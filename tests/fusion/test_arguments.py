"""Whatever a recorded function or operator is given, it does what NumPy does, or raises what NumPy raises."""

import inspect
import itertools
import random
import warnings

import numpy as np
import pytest

import pyws
from pyws._fusion.explanation import Log
from pyws._fusion.record.functions import ENTRIES, UFUNC, Way
from pyws._fusion.record.operators import OPERATORS
from tests.fusion.comparing import assert_same, check, defined
from tests.support import FIRST_SEED

CALLS = 4000 if FIRST_SEED else 150
ARRAYS = "a | a * 2 | a > 2 | a[0] | a[0] + 1 | a.T * 2 | (a * 2).astype(int) | a * 1j | a[:0] | a[0, 0, ...]"
TEN_AXES = "a.reshape((1,) * 8 + a.shape)"
OTHERS = (
    "np.array([1, 2]) * 1 | np.array([1]) * 1 | np.array([0, 1]) * 1 | "
    f"{TEN_AXES} | a.astype('>f8') | a.astype('f2') | None | ... | True | False | 0 | 1 | -1 | 2.5 | "
    "np.float32(2) | np.int8(1) | 'C' | 'edge' | 'unsafe' | float | int | [] | (0, 1) | (3, 4) | [1, 2, 3, 4] | "
    "slice(1, None) | (a, a * 2) | [a > 1, a > 3] | [[1.0, 2.0, 3.0, 4.0], a[0] * 2] | (0, a) | [None, a] | [a, None]"
)
THINGS = ARRAYS.split(" | ") + OTHERS.split(" | ")
CHOICES = "".join(f"    if number == {number}: return {text}\n" for number, text in enumerate(THINGS))
thing = defined(f"def thing(a, number):\n{CHOICES}")["thing"]
ENTRIES_OF_ARRAYS = [each for each in ENTRIES if each.way in (Way.RECORDED, Way.WRITING, Way.FORWARDED, Way.LONE)]


def callees():
    """How each is written, and its recipe."""
    yield from ((f"np.{name}(", UFUNC.target) for name in ("add", "sqrt", "power"))
    for function, _, target in ENTRIES_OF_ARRAYS:
        owner, name = getattr(function, "__self__", None), function.__name__
        if isinstance(owner, np.ndarray):
            yield f"thing(a, first).{name}(", target
        elif isinstance(owner, np.ufunc):
            yield f"np.add.{name}(", target
        elif callable(getattr(np, name, None)):
            yield f"np.{name}(", target


def outcome(run):
    a = np.arange(12.0).reshape(3, 4) / 2
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return run(a), a
        except Exception as error:
            return type(error), None if "negative integer powers" in str(error) else a  # which leaves garbage in `out`


def compare(body, choices, has_values=True):
    """Returns whether any call ran a pass."""
    function = defined(f"def work(a, first, picks):\n    {body}", thing=thing)["work"]
    fused, log = pyws.fused(function), Log()
    for first, *picks in choices:
        plain = outcome(lambda a: function(a, first, picks))  # noqa: B023
        ours = outcome(lambda a: fused._call((a, first, picks), {}, log))  # noqa: B023
        try:
            if has_values and getattr(plain[0], "dtype", None) != np.dtype(object):
                assert_same(ours, plain)
            else:
                assert (type(ours[0]), np.shape(ours[0])) == (type(plain[0]), np.shape(plain[0]))
        except AssertionError as error:
            error.add_note(f"{body} of {[THINGS[each] for each in (first, *picks)]}: {ours[0]!r}, not {plain[0]!r}")
            raise
    return bool(log.runs)


def drawn(rng, count, calls):
    """Half are arrays, or few calls would get past their first argument."""
    arrays = ARRAYS.count("|") + 1
    return [[rng.randrange(rng.choice((arrays, len(THINGS)))) for _ in range(count + 1)] for _ in range(calls)]


def harms_numpy(start, keyword, arguments):
    """Calls that go wrong without pyws too."""
    if start == "np.pad(":  # the borders take gigabytes
        return arguments[:1] == [TEN_AXES]
    if "cum" in start and len(arguments) == 3:  # it leaks an `out` for an empty dtype, and crashes on one without axes
        return arguments[1] == "[]" or arguments[2] == "a[0, 0, ...]"
    if start == "np.copyto(" and keyword == "where" and len(arguments) == 3:  # it leaks its copy of an overlap
        return arguments[1] in ("a", "a[0]", "a[0, 0, ...]", TEN_AXES) and arguments[2] in ("None", "False", "0")
    return False


@pytest.mark.parametrize(("start", "target"), list(callees()), ids=lambda each: each if isinstance(each, str) else "")
def test_a_function_takes_any_arguments(tiny, start, target):
    rng, has_run = random.Random(FIRST_SEED), False
    parameters = inspect.signature(target).parameters.values()
    names = [each.name for each in parameters if each.default is not each.empty]
    is_lone = "cum" in start
    names = [] if is_lone else names  # NumPy itself crashes on an `out` without axes
    for count, name in [*itertools.product(range(4), [None]), *itertools.product(range(3), names)]:
        given = [f"thing(a, picks[{at}])" for at in range(count)] + [f"{name}=thing(a, picks[-1])"] * bool(name)
        choices = drawn(rng, len(given), CALLS // 5 if name else CALLS)
        choices = [each for each in choices if not harms_numpy(start, name, [THINGS[pick] for pick in each[1:]])]
        has_values = "empty" not in start and name != "where"
        has_run |= compare(f"return {start}{', '.join(given)})", choices, has_values)
    for count in range(1, 4):
        call = f"{start.replace('thing(a, first)', 'same')}{', '.join(['same'] * count)})"
        compare(f"same = thing(a, first); return {call}", [[each] for each in range(len(THINGS))], "empty" not in start)
    assert has_run or is_lone


@pytest.mark.parametrize("symbol", [each.symbol.split()[0] for each in OPERATORS if each.in_place])
@pytest.mark.parametrize("form", ["x = x {} y", "x {}= y", "x[key] {}= y"])
def test_an_operator_takes_any_operands(tiny, form, symbol):
    body = f"x, key, y = thing(a, first), thing(a, picks[0]), thing(a, picks[1]); {form.format(symbol)}; return x"
    assert compare(body, drawn(random.Random(FIRST_SEED), 2, CALLS))


@pytest.mark.parametrize("form", ["x = x[key]", "x[key] = y", "x[key] = y[key]"])
def test_a_subscript_takes_any_key(tiny, form):
    body = f"x, key, y = thing(a, first), thing(a, picks[0]), thing(a, picks[1]); {form}; return x"
    assert compare(body, drawn(random.Random(FIRST_SEED), 2, 4 * CALLS))


def test_a_ufunc_refuses_an_out_that_is_given_twice(tiny):
    with pytest.raises(TypeError, match="both a positional and keyword"):
        pyws.fused(lambda a: np.sqrt(a + 1, a, out=None))(np.arange(3.0))


@pytest.mark.parametrize("first", [[0.5] * 3, (0.5,) * 3, range(3)], ids=["list", "tuple", "range"])
def test_an_array_of_rows_may_start_with_one_that_is_no_array(tiny, first):
    assert check(lambda a: np.array([first, a * 2]), np.arange(3.0))
