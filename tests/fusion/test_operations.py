"""Each ufunc, cast and reduction gives NumPy's bits, across the edges of tiles."""

import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from pyws._fusion.record import actions
from tests.fusion.comparing import check, operations_in, sample
from tests.support import ROOT

CODES = "?bBhHiIlLefdFD"
UFUNCS = sorted({each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}, key=repr)
pytestmark = pytest.mark.usefixtures("tiny")


def passes_unless_refused(function, *arrays, **options):
    try:
        with np.errstate(all="ignore"):
            function(*arrays)
    except (TypeError, ValueError, OverflowError):
        return 0
    return len(check(function, *arrays, **options))


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc(back_end, ufunc):
    options = {"zeros_are_equal": ufunc.__name__ in ("minimum", "maximum", "fmin", "fmax")}
    passes = 0
    for code in CODES:
        a, b = sample(code, 701, 0), sample(code, 701, 3)
        passes += passes_unless_refused(lambda *arrays: ufunc(*arrays), *(a, b)[: ufunc.nin], **options)
        passes_unless_refused(lambda *arrays: ufunc(*(each[::-3] for each in arrays)), *(a, b)[: ufunc.nin], **options)
        for scalar in (2, -1, 0.5, 1000, 1e300, np.float32(3), np.int8(2), True) * (
            ufunc.nin == 2 and back_end == "interpreted"
        ):
            passes_unless_refused(lambda a: (ufunc(a, scalar), ufunc(scalar, a)), a, **options)  # noqa: B023
    assert passes or ufunc.nout > 1 or ufunc.__name__ == "isnat"


@pytest.mark.parametrize("function", [np.add, np.divide, np.less, np.arctan2, np.logical_and])
def test_mixed_dtypes(function):
    pairs = itertools.product(CODES, repeat=2)
    assert (
        sum(
            passes_unless_refused(lambda a, b: function(a, b), sample(one, 301), sample(other, 301, 3))
            for one, other in pairs
        )
        > 100
    )


@pytest.mark.parametrize("exponent", [2, 2.0, 0.5, -1, -1.0, 1, 0, 3, 1.7, np.float64(2), np.int8(2), np.array(0.5)])
def test_the_power_operator_takes_numpys_short_cuts(exponent):
    def in_place(a):
        a = a + a
        a **= exponent
        return a

    for code in CODES:
        passes_unless_refused(lambda a: (a + a) ** exponent, sample(code, 301))
    assert check(in_place, sample("d", 301))


def test_scipys_ufuncs():
    special = pytest.importorskip("scipy.special")
    for name, code in itertools.product(sorted(actions._SCIPY), "fd"):
        ufunc = getattr(special, name)
        arrays = [np.clip(sample(code, 301, 3 * seed), -50, 50) for seed in range(ufunc.nin)]
        arrays = [array.astype(code.upper()) for array in arrays] if name == "wofz" else arrays
        assert operations_in(check(lambda *each: ufunc(*each), *arrays)) == [ufunc.__name__]  # noqa: B023
    with special.errstate(domain="raise"), pytest.raises(special.SpecialFunctionError):
        check(lambda a: special.ndtri(a * 2), np.ones(10), threads=1)


@pytest.mark.parametrize("code", "?BhfdD")
@pytest.mark.parametrize("step", [1, -1, 2, 3, -4, 7, 40])
def test_every_stride_is_read_and_written_in_place(back_end, code, step):
    def work(source, target):
        target[::step] = np.where(source[1::step][:1] != 0, source[::step], target[::step])
        target[::step][source[::step] == 0] = True

    assert operations_in(check(work, sample(code, 131 * abs(step)), sample(code, 131 * abs(step), 1)))


def test_every_cast(back_end):
    recorded = set()
    for source, target in itertools.product(CODES, repeat=2):
        for array in (sample(source, 301), np.abs(sample(source, 301, 1)).clip(0, 100).astype(source)):
            if operations_in(check(lambda a: a.astype(target), array)) == ["cast"]:  # noqa: B023
                recorded.add(source + target)
    assert recorded >= {*map("".join, itertools.product("?bBhHiIlL", CODES.replace("e", ""))), "fd", "df", "dD", "FD"}


def test_where_and_clip(back_end):
    for code in CODES:
        a, b = sample(code, 301), sample(code, 301, 3)
        runs = check(lambda a, b: (np.where(a != b, a, b), np.where(a, 1, b), np.where(a == b, 2.5, 0)), a, b)
        assert runs or code == "e"
        passes_unless_refused(lambda a, b: (a.clip(0, 1), np.clip(a, b, 5), a.clip(-0.0, 0.5), a.clip(-1, 300)), a, b)


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "any", "all", "prod", "var"])
@pytest.mark.parametrize("shape", [(5,), (129,), (20_011,), (33, 7), (9, 8), (5, 1037), (3, 4, 130)], ids=str)
def test_a_reduction(name, shape):
    def reductions(a):
        results = [getattr(each, name)(**how) for each in (a, a.T, a[::2]) for how in ways]
        return results, getattr(np, name)(a, axis=-1)

    ways = {}, {"axis": -1}, {"axis": 0}, {"axis": -1, "keepdims": True}
    for code, seed in itertools.product("?bHilfdD", (0, 1)):
        runs = check(reductions, sample(code, shape, seed), zeros_are_equal=name in ("min", "max"))
        assert "reduce" in operations_in(runs) or code != "d" or shape == (20_011,)
    check(reductions, np.full(shape, -0.0))


@pytest.mark.slow
@pytest.mark.parametrize("kept", [0, 1])
def test_all_this_with_fewer_cpu_features(kept):
    from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__

    found = [name for name in __cpu_dispatch__ if __cpu_features__[name]]
    disabled = [name for name in found if not kept or "512" in name or "V4" in name]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "not slow",
        "tests/fusion/test_operations.py",
        "tests/fusion/test_programs.py",
    ]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(disabled)}, check=True)
