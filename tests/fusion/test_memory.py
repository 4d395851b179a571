"""A fused call needs no more array memory than the plain one, and mostly far less."""

import numpy as np
import pytest

import pyws
from pyws._fusion.record.probes import sums_pairwise
from tests.fusion.comparing import assert_same, check, logged, sample
from tests.support import MIB, run_python


@pyws.fused
def polynomial(x):
    """Its docstring."""
    return (x * x + 2 * x + 1) * x


def peak_beyond_results(function, *arguments):
    with pyws.Workspace() as ws:
        results = pyws.fused(function, threads=2)(*arguments)
    assert results is not None
    return ws.stats.peak_bytes - ws.stats.live_bytes


def test_temporaries_take_a_few_tiles():
    def forces(x, y):
        dx, dy = x - x[:, None], y - y[:, None]
        pull = 1 / np.sqrt(dx * dx + dy * dy + 1)
        return (dx * pull).sum(1), (dy * pull).sum(1)

    def softmax(a):
        e = np.exp(a - a.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    assert peak_beyond_results(forces, *sample("f8", (2, 2000), 1)) < MIB
    assert peak_beyond_results(softmax, sample("f8", (2000, 1000), 1)) < MIB
    total = np.sum if sums_pairwise(4 * MIB) else np.max
    assert peak_beyond_results(lambda a: total(np.tanh(a * a + 1)), sample("f8", 4 * MIB, 1)) < MIB


def test_from_a_store_into_a_store_with_no_temporary(path, tmp_path):
    def scale(source, target):
        target[...] = np.tanh(source * 2) + 1
        return target

    values = sample("f8", 4 * MIB, 1)
    with pyws.open(path, "x") as store:
        store["in"] = values
    with pyws.open(path) as source, pyws.open(tmp_path / "out", "x") as target:
        assert peak_beyond_results(scale, source["in"], target.create("out", values.shape)) < MIB
    assert_same(np.array(pyws.open(tmp_path / "out")["out"]), np.tanh(values * 2) + 1)


def test_a_budget_and_a_trace_see_the_call(x):
    with pytest.raises(MemoryError) as caught, pyws.Workspace(id="job", max_size=MIB, policy_spill="fail"):
        polynomial(x)
    assert "'job'" in caught.value.__notes__[0]
    with pyws.Workspace(max_size=x.nbytes + MIB // 4, policy_spill="fail"), pyws.trace() as trace:
        result = polynomial(x)
    assert [entry.nbytes for entry in trace.get_still_alive()] == [result.nbytes]


def test_a_long_loop_holds_a_bounded_graph_and_few_arrays(x):
    def accumulate(a):
        total = a * 0
        for _ in range(3000):
            total = total * 0.5 + 1
        for _ in range(40):
            total = total + np.cumsum(a)
        return total

    def diffuse(u):
        for _ in range(60):
            u = u + 0.1 * (np.roll(u, 1) + np.roll(u, -1) - 2 * u)
        return u

    for work in (accumulate, diffuse):
        assert 0 < len(check(work, x)) < 100
        assert peak_beyond_results(work, x) < 3 * x.nbytes


def blocks(a):
    return np.concatenate([(a[start : start + 100] @ a.T).max(axis=1) for start in range(0, len(a), 100)])


def independent_stencils(a):
    costly = (np.exp(a * k) for k in range(6))
    return [(each[1:] - each[:-1]).max() for each in costly], [np.diff(np.exp(a + k), axis=0).sum(1) for k in range(9)]


def rebinding(a):
    a = np.cumsum(a, 0)
    for _ in range(9):
        a = np.tanh(a + np.roll(a, 1, 0))
    return a


@pytest.mark.parametrize("work", [blocks, independent_stencils, rebinding])
def test_the_peak_is_no_higher_than_numpys(work):
    a, peaks = np.random.default_rng(0).random((1000, 500)), []
    for way in (work, pyws.fused(work, threads=1)):
        with pyws.Workspace() as ws:
            way(a)
        peaks.append(ws.stats.peak_bytes)
    assert peaks[1] <= peaks[0] + MIB and check(work, a)


def test_zeros_that_nothing_writes_are_not_filled():
    def work():
        a = np.zeros((1000, 1000))
        a[:20] = 1
        return a

    (run,) = logged(work)[1]
    assert [piece.shape for piece in run.pass_.pieces] == [(20, 1000)] and check(work)


def test_a_long_chain_is_planned_on_a_small_stack(tmp_path):
    (tmp_path / "script.py").write_text(
        "import threading, numpy, pyws\n"
        "@pyws.fused\n"
        "def work(a):\n"
        "    for _ in range(500):\n"
        "        a = a * 1.0001 + 1\n"
        "    return a\n"
        "threading.stack_size(256 << 10)\n"
        "threading.Thread(target=lambda: print(work.explain(numpy.ones(20_000)))).start()\n"
    )
    assert " passes" in run_python("import runpy; runpy.run_path(sys.argv[1])", tmp_path / "script.py").stdout
