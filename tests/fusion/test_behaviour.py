"""What a fused function promises besides its bits, at the real limits."""

import asyncio
import collections
import copy
import inspect
import os
import pickle
import re
import signal
import threading
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyws
from pyws._fusion import operations
from pyws._system.current import system
from pyws._system.limits import usable_cpus
from tests.fusion.comparing import assert_same, check, sample
from tests.support import MIB, in_forked_child, linux_layer_only, run_python, thread_count

N = 250_000
Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture
def x():
    return sample("f8", N, 1)


@pytest.fixture
def grid():
    return sample("f8", (500, 500), 1)


@pyws.fused
def polynomial(x):
    """Its docstring."""
    return (x * x + 2 * x + 1) * x


def is_stand_in(array):
    return type(array) is not np.ndarray


def test_which_arguments_arrive_as_stand_ins(x):
    seen = []

    @pyws.fused
    def look(large, again, pair, listed, small, masked, *, named):
        seen.extend([*map(is_stand_in, (large, pair.second[0], named, listed[0], small)), large is again, type(masked)])
        seen.append(isinstance(large, np.ndarray))

    look(x, x, Pair(1, (x + 1,)), [x + 2], np.ones(10), np.ma.array(x + 3), named=x + 4)
    assert seen == [True, True, True, False, False, True, np.ma.MaskedArray, True]


def test_results_are_real_arrays_and_a_returned_argument_is_the_callers(x):
    def work(a):
        looped = [a + 1]
        looped.append(looped)
        return a, Pair(a * 2, {"view": a[::2], "nested": [(a - 1,)]}), looped

    same, pair, looped = pyws.fused(work)(x)
    assert same is x and pair.second["view"].base is x.base and type(pair) is Pair
    assert_same([pair.first, pair.second["nested"], looped[0]], [x * 2, [(x - 1,)], x + 1])


def test_methods_keep_stand_ins_that_act_as_arrays(x, path):
    class Model:
        @pyws.fused
        def step(self, a):
            self.state = a * 2 + 1
            self.view = self.state[::2]

    model, expected = Model(), x * 2 + 1
    model.step(x)
    x[:] = 0
    assert_same([model.state + 0, np.asarray(model.state), copy.deepcopy(model.state)], [expected] * 3)
    assert_same(pickle.loads(pickle.dumps(model.state)), expected)
    assert pyws.is_attached(model.state) and pyws.workspace_of(model.view).id == "pyws.fused"
    assert_same(pyws.detach(model.state), expected)
    assert_same(polynomial(model.state), polynomial(expected))
    model.view[:] = 7
    assert model.state[0] == 7 and repr(model.state) == repr(np.asarray(model.state))
    ws = pyws.Workspace()
    ws.arrays["a"] = ws.state["b"] = model.state
    ws.save(path)
    assert np.array_equal(pyws.load(path).state["b"], pyws.load(path).arrays["a"])
    assert "1 pass" in model.step.explain(x) and model.step == model.step and model.step.__name__ == "step"


def test_a_stand_in_is_right_after_the_function_raises(x):
    kept, expected = [], x * 2

    def fail(a):
        kept.append(a * 2)
        raise KeyError

    with pytest.raises(KeyError):
        pyws.fused(fail)(x)
    x[:] = 0
    assert_same(np.asarray(kept[0]), expected)


@pytest.mark.parametrize("length", [1, 500, (500, 500)], ids=str)
def test_a_plain_array_may_be_refilled_before_the_read(grid, length):
    def work(a):
        buffer, results = np.empty(length), []
        for value in range(3):
            buffer[...] = value
            results.append(a * 2 + buffer)
        return results

    assert check(work, grid)


@pytest.mark.parametrize("take", [np.asarray, lambda a: np.asarray(memoryview(a)), lambda a: a.flat, np.ma.array])
def test_memory_that_was_handed_out_may_change(x, take):
    def work(a, b):
        before, taken = a + 1, take(a[5:])
        between = b + a
        taken[:10] = 0
        return before, between, a + 1

    assert check(work, x, x)


def test_aliased_arguments_small_and_listed_ones_too(x):
    def work(a, shifted, small, listed):
        before = shifted * 2
        a += 1
        middle = shifted * 2
        small[:] = 5
        late = a * 2
        listed[0][:] = 9
        return before, middle, late, a * 2

    def run(function, a, others):
        return function(a, a[1:], a[:4], others(a))

    for others in (lambda a: [a], lambda a: [np.ones(3)]):
        assert_same(run(pyws.fused(work), x.copy(), others), run(work, x.copy(), others))


def test_writes_that_overlap_their_reads(x, grid):
    def shift(a):
        a[2:] = a[:-2] * 3
        a[:-1] += a[1:] * a[1:]
        np.negative(a[::-1] + 1, out=a)

    def relax(u):
        for _ in range(5):
            change = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
            u[1:-1, 1:-1] += 0.1 * change
            u[0], u[:, -1] = u[1], 0
            u += u.T * 0.01
            u -= u.mean(1, keepdims=True)
        return change

    assert check(shift, x) and check(relax, grid)


def test_numpy_functions_that_write_come_after_the_reads(x):
    def work(a):
        results = []
        for write in (lambda: np.copyto(a, a[::-1] + 1), a.sort, lambda: np.add.at(a, [0], 1), lambda: a.fill(2)):
            results.append(a * 2)
            write()
        return results

    def shuffles(a):
        np.random.default_rng(0).shuffle(a)

    assert check(work, x) == 5
    check(shuffles, x.reshape(500, 500))


def test_a_cast_that_is_out_of_range_is_numpys_and_warns(x):
    def work(a):
        a[:] = (a * 1000).astype("u1")
        return (a * np.nan).astype("i4")

    assert check(work, x)
    with pytest.warns(RuntimeWarning, match="invalid value encountered in cast"):
        pyws.fused(work)(x)


@pytest.mark.parametrize(
    ("fail", "error"),
    [
        (lambda a: a + a[1:], ValueError),
        (lambda a: (a + 1) & 1, TypeError),
        (lambda a: (a + 1)[N], IndexError),
        (lambda a: a.astype(int) ** (a.astype(int) - 9), ValueError),
        (lambda a: np.add(a, 1, out=a.astype(int)), TypeError),
        (lambda a: np.broadcast_to(a, N).__iadd__(a * 2), ValueError),
        (lambda a: bool(a > 0), ValueError),
    ],
)
def test_errors_come_at_their_line(x, fail, error):
    def work(a):
        with pytest.raises(error):
            fail(a)
        return a + 1

    assert check(work, x)


def recorded_warnings(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments)
    # NumPy blames a line of its own for a reduction.
    return sorted((text := str(each.message), "reduce" in text or (each.filename, each.lineno)) for each in caught)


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


def test_what_can_raise_from_its_values_raises_at_its_line(x):
    def work(a):
        zero, calls = a * 0, []
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            1 / zero
        with np.errstate(divide="call", call=lambda *_: calls.append(1)):
            1 / zero
            assert calls == [1]
        with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
            warnings.simplefilter("error")
            1 / zero
        with pytest.warns(RuntimeWarning):
            1 / zero
        return calls

    assert pyws.fused(work)(x) == [1]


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
    total = np.sum if operations.sums_pairwise(4 * MIB) else np.max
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
        assert 0 < check(work, x) < 100
        assert peak_beyond_results(work, x) < 7 * x.nbytes


def test_a_nested_call_joins_the_outer_one(x):
    assert check(lambda a: polynomial(polynomial(a) + 1) * 2, x) == 1
    assert check(lambda a: pyws.fused(lambda b: b * 2 + a)(np.ones(N)) + a, x)


def test_generators_and_coroutines_run_unfused(x):
    @pyws.fused
    def generator(a):
        yield is_stand_in(a)

    @pyws.fused(threads=1)
    async def coroutine(a):
        return is_stand_in(a)

    assert (list(generator(x)), asyncio.run(coroutine(x))) == ([False], False)
    assert inspect.iscoroutinefunction(coroutine)


def test_bypass_and_a_lack_of_gain_turn_fusing_off(x, manager, limits):
    limits(skips=True)
    gains, does_not = pyws.fused(lambda a: (a * a + a * 2, is_stand_in(a))), pyws.fused(is_stand_in)
    assert [(gains(x)[1], does_not(x)) for _ in range(2)] == [(True, True), (True, False)]
    manager.set_debug_mode("BYPASS_EVERYTHING")
    assert not gains(x)[1]


def test_explain_names_the_lines_and_what_ended_each_pass(x):
    def work(a):
        doubled = a * 2
        ordered = np.sort(doubled + 1)
        return ordered * ordered

    first, second = pyws.fused(work).explain(x).split("\npass ")[1:]
    assert "doubled = a * 2  [multiply]" in first and "sort is left to NumPy, at test_behaviour.py:" in first
    assert "return ordered * ordered" in second and "the call returned" in second
    assert "nothing was fused" in polynomial.explain(np.ones(3))


def test_it_looks_and_pickles_like_a_function(x, tmp_path):
    assert (polynomial.__doc__, list(inspect.signature(polynomial).parameters)) == ("Its docstring.", ["x"])
    assert pickle.loads(pickle.dumps(polynomial)) is polynomial
    assert pickle.loads(pickle.dumps(pyws.fused(is_stand_in, threads=1)))(x)
    (tmp_path / "script.py").write_text(
        "import multiprocessing, pickle, numpy, pyws\n"
        "@pyws.fused\n"
        "def double(a): return (a * 2).sum()\n"
        "if __name__ == '__main__':\n"
        "    assert pickle.loads(pickle.dumps(double)) is double\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(pool.apply(double, [numpy.ones(50_000)]))\n"
    )
    code = "import subprocess; subprocess.run([sys.executable, sys.argv[1]], check=True)"
    assert run_python(code, tmp_path / "script.py").stdout == "100000.0\n"


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2", True])
def test_bad_threads_are_named(threads):
    with pytest.raises(pyws.ConfigurationError, match="threads"):
        pyws.fused(threads=threads)


@linux_layer_only("control groups")
def test_threads_default_to_what_the_process_may_use(monkeypatch, tmp_path):
    monkeypatch.setenv("OMP_NUM_THREADS", " 3,1")
    assert usable_cpus() == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(system, "CGROUPS", tmp_path)
    monkeypatch.setattr(system, "MEMBERSHIP", tmp_path / "cgroup")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cpus() == 8
    (tmp_path / "job").mkdir()
    (tmp_path / "job/cpu.max").write_text("250000 100000\n")
    assert usable_cpus() == 3


def test_many_threads_call_at_once_and_share_stand_ins(x):
    def work(a):
        doubled = a * 2
        with ThreadPoolExecutor(3) as executor:
            return list(executor.map(lambda k: (doubled * k + a).sum(), range(9)))

    expected, fused = work(x), pyws.fused(work, threads=4)
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(fused, [x] * 12)) == [expected] * 12


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_workers_stop_for_a_fork_and_start_again(x):
    fused, expected = pyws.fused(polynomial.__wrapped__, threads=3), polynomial.__wrapped__(x)
    fused(x)
    before = thread_count()
    child_succeeded = in_forked_child(lambda: np.array_equal(fused(x), expected))
    assert thread_count() <= before - 2
    assert child_succeeded() and np.array_equal(fused(x), expected)


def test_ctrl_c_ends_a_pass_that_would_take_hours():
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        pyws.fused(lambda a: np.sin(a - a[:, None]).max())(np.ones(2_000_000))
    assert time.monotonic() - started < 60


def test_real_library_functions():
    special, stats, ndimage = (pytest.importorskip(f"scipy.{name}") for name in ("special", "stats", "ndimage"))
    from scipy import fft, integrate, linalg, signal, spatial

    functions = [
        *(special.softmax, special.logsumexp, special.log_softmax, special.expit, stats.zscore, stats.skew),
        *(stats.norm.logpdf, stats.rankdata, ndimage.laplace, fft.rfft, linalg.svdvals, integrate.trapezoid),
        *(integrate.simpson, signal.detrend, spatial.distance.pdist, lambda a: ndimage.gaussian_filter(a, 1)),
        *(np.linalg.norm, np.gradient, np.var, np.nanmean, np.median, np.corrcoef, np.unique, np.linalg.qr),
        *(lambda a: np.pad(a, 1), lambda a: np.einsum("ij,ij->i", a, a), lambda a: np.histogram(a), np.nan_to_num),
    ]
    for function in functions:
        check(function, sample("f8", (300, 80), 1))
        check(lambda a: function(a * 2 + 1), sample("f8", (300, 80), 1))  # noqa: B023


def test_real_scikit_learn_and_pandas():
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("sklearn")
    from sklearn import cluster, decomposition, linear_model, metrics, preprocessing

    functions = [
        *(preprocessing.scale, preprocessing.normalize, metrics.pairwise.rbf_kernel, metrics.pairwise_distances),
        lambda a: metrics.mean_squared_error(a, a * 2),
        lambda a: decomposition.PCA(2, svd_solver="full").fit_transform(a),
        lambda a: linear_model.Ridge().fit(a, a[:, 0]).predict(a),
        lambda a: cluster.KMeans(2, n_init=1, random_state=0).fit_predict(a),
        lambda a: (pandas.DataFrame(a) * a).sum().to_numpy(),
        lambda a: (a[:, 0] + pandas.Series(a[:, 1])).to_numpy(),
    ]
    for function in functions:
        check(function, sample("f8", (300, 80), 1))
        check(lambda a: function(a * 2 + 1), sample("f8", (300, 80), 1))  # noqa: B023


def operations_in(function, *arguments):
    counts = re.findall(r"(?:\((\d+) times\))?: (\d+) operations", pyws.fused(function).explain(*arguments))
    return sum(int(times or 1) * int(count) for times, count in counts)


def test_work_stays_linear_under_halving_and_in_a_loop_that_reduces_its_state(x):
    def halve(a):
        while len(a) > 1:
            a = a[::2] + a[1::2]
        return a

    def watch(a):
        return [(a := a * 0.99 + 0.01).sum() for _ in range(100)]

    for work, array in ((halve, x[: 1 << 17]), (watch, x)):
        assert check(work, array) and operations_in(work, array) < 700


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_helper_may_shuffle_rows(grid):
    def helper(a):
        np.random.default_rng(0).shuffle(a)

    check(lambda a: helper(a), grid)


def test_aliases_in_a_chain_or_behind_an_attribute(x):
    def chained(left, whole, right):
        np.asarray(left)
        doubled = right * 2
        np.asarray(whole)[:] = 0
        return doubled

    def behind(holder, a):
        doubled = a * 2
        holder.fields["u"] += 1
        return doubled

    expected, other = x * 2, x.copy()
    assert_same(pyws.fused(chained)(x[: N // 2], x, x[N // 2 :]), expected[N // 2 :])
    assert_same(pyws.fused(behind)(types.SimpleNamespace(fields={"u": other}), other), expected)


def test_like_and_deep_nesting(x):
    def nest(a):
        nested = ()
        for _ in range(200_000):
            nested = (nested,)
        return a + 1, nested

    check(lambda a: np.zeros(3, like=a), x)
    assert_same(pyws.fused(nest)(x)[0], x + 1)
