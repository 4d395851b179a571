"""A fused function is still a function."""

import asyncio
import functools
import inspect
import linecache
import pickle
import time
import types

import numpy as np
import pytest

import pyws
from pyws._fusion.calls import tell_passes_to
from pyws._fusion.explanation import Tally
from pyws._fusion.gates import open_all_gates
from pyws._fusion.record import replay
from tests.fusion.comparing import assert_same, check, defined, logged
from tests.support import run_python


@pyws.fused
def polynomial(x):
    """Its docstring."""
    return (x * x + 2 * x + 1) * x


def runs_as_copy():
    return any(inspect.ismodule(each) for each in inspect.currentframe().f_back.f_code.co_consts)


class Model:
    def __init__(self, u):
        self.u = u

    @pyws.fused
    def step(self):
        self.u = self.u * 2 + 1
        return self.u

    def __call__(self, a):
        return self.u * a + 1


def test_a_method_works_on_its_attributes_and_leaves_real_arrays(x):
    model = Model(x)
    assert model.step() is model.u and pyws.workspace_of(model.u).id == "pyws.fused"
    assert_same(model.u, x * 2 + 1)
    assert "1 pass" in model.step.explain() and model.step == model.step and model.step.__name__ == "step"


def test_any_callable_is_followed(x):
    for function in (Model(x), Model(x).__call__, functools.partial(Model.__call__, Model(x)), polynomial):
        assert len(check(function, x)) == 1
    assert check(np.var, x)


def test_a_nested_call_joins_the_outer_one(x):
    assert len(check(lambda a: polynomial(polynomial(a) + 1) * 2, x)) == 1


def test_generators_and_coroutines_run_unfused(x):
    @pyws.fused
    def generator(a):
        yield a * 2

    @pyws.fused(threads=1)
    async def coroutine(a):
        return [a * 2]

    assert_same(list(generator(x)), asyncio.run(coroutine(x)))
    assert inspect.iscoroutinefunction(coroutine) and "unfused" in generator.explain(x)


def test_bypassing_runs_the_original(manager):
    fused = pyws.fused(lambda: runs_as_copy())
    assert fused()
    manager.set_debug_mode("BYPASS_EVERYTHING")
    assert not fused()


def test_code_that_gains_nothing_mostly_runs_as_the_original(x):
    open_all_gates(False)
    gains = pyws.fused(lambda a: (a * a + a * 2, runs_as_copy())[1])
    assert all(gains(x) for _ in range(100))
    does_not = pyws.fused(lambda: sum([k * k for k in range(999)]) and runs_as_copy())
    assert does_not() and not all(does_not() for _ in range(100))


def stalled(function):
    """As on a busy machine, where the thread waits for its turn."""
    return lambda *arguments: (time.sleep(0.3), function(*arguments))[1]


def test_a_wait_while_rewriting_does_not_keep_the_next_function_from_being_fused(x, monkeypatch):
    source = "def outer(a): return inner(a)\ndef inner(a): return (a * a + 1, runs_as_copy())[1]"
    outer = pyws.fused(defined(source, runs_as_copy=runs_as_copy)["outer"])
    open_all_gates(False)
    monkeypatch.setattr(inspect, "getblock", stalled(inspect.getblock))
    assert outer(x)


def test_a_wait_while_planning_is_no_loss_to_rest_after(monkeypatch):
    def gains_more_than_a_plan_costs(a):
        for _ in range(8):
            a = a * 2 + 1
        return (a.max(), runs_as_copy())[1]

    for length in range(100_000, 100_020):  # a line's first plans cost it nothing
        pyws.fused(gains_more_than_a_plan_costs)(np.ones(length))
    open_all_gates(False)
    monkeypatch.setattr(replay, "planned", stalled(replay.planned))
    fused, large = pyws.fused(gains_more_than_a_plan_costs), np.ones(8_000_000)
    assert fused(large) and fused(large)


def test_explain_names_the_lines_and_what_ended_each_pass(x):
    source = "def work(a):\n    doubled = a * 2\n    ordered = np.cumsum(doubled + 1)\n    return ordered * ordered\n"
    title, _, *rows = pyws.fused(defined(source)["work"]).explain(x).splitlines()
    assert title.startswith("work: 2 passes") and len(rows) == 2
    assert any(">:2-3 " in row and "`cumsum` runs as it is" in row and "ordered = np" in row for row in rows)
    assert any(">:4 " in row and "the call returned" in row for row in rows)
    assert [float(row.split()[4]) for row in rows] == sorted((float(row.split()[4]) for row in rows), reverse=True)
    assert "nothing was fused" in polynomial.explain(np.ones(3))
    assert "its source is not available" in pyws.fused(eval("lambda a: a * 2")).explain(x)


def test_it_looks_and_pickles_like_a_function(x, tmp_path):
    assert (polynomial.__doc__, list(inspect.signature(polynomial).parameters)) == ("Its docstring.", ["x"])
    assert pickle.loads(pickle.dumps(polynomial)) is polynomial
    assert logged(pickle.loads(pickle.dumps(pyws.fused(np.var, threads=1))), x)[1]
    cached = pytest.importorskip("joblib").Memory(tmp_path, verbose=0).cache(polynomial)
    assert np.array_equal(cached(x), polynomial(x)) and cached.check_call_in_cache(x)


@pytest.mark.parametrize(
    "on_a_worker",
    ["multiprocessing.get_context('spawn').Pool(1).apply(report)", "joblib.Parallel(2)([joblib.delayed(report)()])[0]"],
)
def test_a_scripts_function_is_fused_on_a_worker(tmp_path, on_a_worker):
    pytest.importorskip("joblib")
    (tmp_path / "script.py").write_text(
        "import joblib, multiprocessing, numpy, pyws\n"
        "def helper(a): return a * 2\n"
        "@pyws.fused\n"
        "def work(a): return helper(a + 1) + 1\n"
        "def report(): return work.explain(numpy.ones(50_000))\n"
        f"if __name__ == '__main__': print({on_a_worker})\n"
    )
    code = "import subprocess; subprocess.run([sys.executable, sys.argv[1]], check=True)"
    assert run_python(code, tmp_path / "script.py").stdout.startswith("work: 1 pass,")


def test_new_code_in_the_same_function_is_picked_up(x):
    """That is what %autoreload does."""
    old, new = (defined(f"def work(a):\n    return a * {k} + 1\n")["work"] for k in (2, 3))
    fused = pyws.fused(old)
    fused(x)
    old.__code__ = new.__code__
    assert_same(fused(x), x * 3 + 1)
    assert "1 pass" in fused.explain(x)


@pytest.mark.parametrize("size, is_followed", [(100, False), (100_000, True)])
def test_a_library_is_rewritten_only_where_it_has_large_arrays_in_reach(size, is_followed):
    source = f"def doubled_{size}(box): return np.ones(100_000) * 2 + box.inner.array[0]"
    filename = f"site-packages/boxes{size}.py"
    linecache.cache[filename] = len(source), None, [source], filename
    library = {"__name__": "boxes", "np": np}
    exec(compile(source, filename, "exec"), library)
    function, tally = library[f"doubled_{size}"], Tally()
    box = types.SimpleNamespace(inner=types.SimpleNamespace(array=np.ones(size)))
    open_all_gates(False)
    tell_passes_to(tally)
    try:
        assert pyws.fused(lambda: function(box))()[0] == 3
    finally:
        tell_passes_to(None)
    assert bool(tally.totals) == is_followed
