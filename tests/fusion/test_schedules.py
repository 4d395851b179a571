"""Which passes a function becomes."""

import numpy as np
import pytest

from pyws._fusion.backends import tiers
from pyws._fusion.backends.boxes import Sharing
from pyws._fusion.backends.tuning import tuning
from pyws._fusion.lower.loops import lowered
from pyws._fusion.record import replay
from pyws._fusion.schedule.plans import saving
from tests.fusion.comparing import check, logged, operations_in, sample
from tests.support import run_python


def stored(runs):
    return {write.view.buffer for run in runs for piece in run.pass_.pieces for write in piece.writes}


def computed(runs, name):
    """How many elements, in all."""
    pieces = [piece for run in runs for piece in run.pass_.pieces]
    return sum(
        np.prod(each.shape)
        for each in pieces
        for value in each.values
        if value.operation and value.operation.name == name
    )


def test_a_chain_is_one_loop_that_stores_only_its_result(x):
    def work(a):
        named = a * 2
        return np.sqrt(abs(named + a))

    (run,) = check(work, x)
    (piece,) = run.pass_.pieces
    loop, _ = lowered(piece, Sharing(1, x.size, 0, 1))
    assert [step.kind.value for step in loop.steps] == ["load", "load", *["apply"] * 4, "store"]
    assert "apply sqrt.f8 %4" in str(loop)


def test_reductions_share_a_pass_and_a_costly_value(grid):
    def work(a, b):
        weight = np.exp(-(a * a + b * b))
        return [(weight * each).sum(1).reshape(-1, 1) for each in (a, b)]

    runs = check(work, grid, grid)
    assert len(runs) == 1 and computed(runs, "exp") == grid.size


def test_a_costly_value_that_a_stencil_reads_is_stored(x):
    runs = check(lambda a: np.diff(np.exp(a), 2), x)
    assert computed(runs, "exp") == x.size


def test_rolled_and_padded_operands_are_read_in_place(grid):
    def work(a):
        padded = np.pad(a, 1, "edge")
        return np.roll(a, 1, 0) + np.roll(a, -1, 1) + padded[2:, :-2]

    assert len(stored(check(work, grid))) == 1


def test_planes_that_are_filled_in_turn_share_one_loop():
    def work(f):
        density, out = f.sum(2), np.zeros_like(f)
        for k in range(9):
            out[:, :, k] = density * k
        return out

    (run,) = check(work, sample("f8", (60, 70, 9), 1))
    assert [(piece.shape, len(piece.writes)) for piece in run.pass_.pieces] == [((60, 70), 9)]


def test_consecutive_writes_share_a_pass(x):
    def work(a, b):
        a += b
        a *= 0.5
        b -= a

    (run,) = check(work, x, x)
    assert [len(piece.writes) for piece in run.pass_.pieces] == [2]


def test_rows_stay_in_cache_from_a_reduction_to_its_use(grid):
    def work(a):
        centred = a - a.mean(1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(1, keepdims=True))

    (run,) = check(work, grid)
    assert run.pass_.by_rows


def test_work_stays_linear_in_loops(x):
    def upwind(u):
        for _ in range(200):
            u = u - 0.5 * (u - np.roll(u, 1))
        return u

    def watch(a):
        return [(a := a * 0.99 + 0.01).sum() for _ in range(200)]

    for work in (upwind, watch):
        assert 200 * 20_000 <= computed(check(work, x[:20_000]), "multiply") < 4 * 200 * 20_000


@pytest.mark.parametrize(
    "work",
    [
        lambda a: np.concatenate([a, a * 2]) + 1,
        lambda a: np.stack([a, np.ones_like(a)], -1).sum(-1),
        lambda a: np.moveaxis(np.flip(np.expand_dims(a * 2, 0), 1), 0, 2).squeeze().T + 1,
        lambda a: np.broadcast_to(a * 2, (2, *a.shape)) + np.full(a.shape, 3),
        lambda a: np.linalg.norm(a.reshape(-1, 4), axis=1) + a.reshape(-1, 4).argmax(1),
        lambda a: np.round(np.nan_to_num(np.select([a < 0, a < 1], [a, 0.5], 2.0)), 2),
        lambda a: np.gradient(a * 2, axis=0),
    ],
)
def test_composite_functions_end_no_pass(grid, work):
    assert {run.reason for run in check(work, grid)} <= {"the call returned", "a later pass needs its results whole"}


def test_a_warm_call_finds_its_plan_whatever_its_scalars_and_arrays(x, monkeypatch):
    def work(a, factor):
        return a * factor + 1

    logged(work, x[:20_000], 2.0)
    monkeypatch.setattr(replay, "planned", None)
    assert operations_in(logged(work, x[777:20_777], 3.5)[1]) == ["multiply", "add"]


def test_a_hot_loop_is_compiled_on_another_thread(x, monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setattr(tuning, "hot_seconds", 0)
    monkeypatch.setattr(tuning, "loading_seconds", 0)
    before = set(tiers._compiled)
    for _ in range(3):
        check(lambda a: (a + 1) * (a + 2) / (a + 3) - (a + 4), x)
        tiers.finish_compiling()
    assert set(tiers._compiled) - before


def test_llvm_is_not_loaded_for_little_work_and_is_not_needed():
    code = """
        import numpy, pyws
        fused = pyws.fused(numpy.var)
        fused(numpy.ones(20_000))
        print("llvmlite" in sys.modules)
        sys.modules["llvmlite"] = None
        from pyws._fusion.backends import tiers
        tiers.tuning.waits_for_compiler = True
        print(fused(numpy.arange(30_000, dtype="f4") % 2))
    """
    assert run_python(code).stdout.split() == ["False", "0.25"]


def test_the_compilers_thread_imports_nothing_of_pyws():
    pytest.importorskip("llvmlite")
    code = """
        import threading
        from pyws._fusion.backends import tiers
        from pyws._fusion.gates import open_all_gates
        imported = set()

        def listen(event, arguments):
            if event == "import" and threading.current_thread().name == "pyws compiler":
                imported.add(arguments[0].partition(".")[0])

        sys.addaudithook(listen)
        open_all_gates(True)
        fused = pyws.fused(np.var)
        while not tiers._compiled:
            fused(np.ones(200_000))
        print("llvmlite" in imported, "pyws" in imported)
    """
    assert run_python(code).stdout.split() == ["True", "False"]


def test_numpys_short_rows_count_towards_the_saving(monkeypatch):
    savings = []
    monkeypatch.setattr(replay, "saving", lambda *arguments: savings.append(saving(*arguments)) or savings[-1])
    replay.forget_plans()
    check(lambda points: ((points[:, None] - points) ** 2).sum(-1), sample("f8", (800, 3), 1), threads=1)
    assert min(savings) > 0
