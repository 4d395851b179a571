"""How many threads a call takes, and how they get on with the program's own."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import pyws
from pyws._fusion import threads
from pyws._system.current import system
from pyws._system.limits import usable_cpus
from tests.support import in_forked_child, linux_layer_only, run_python, thread_count

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pyws.fused
def polynomial(x):
    """Its docstring."""
    return (x * x + 2 * x + 1) * x


def workers_started_by(function):
    """A fork stops them all."""
    assert in_forked_child(lambda: True)()
    a = np.ones(2_000_000)
    pyws.fused(polynomial.__wrapped__, threads=1)(a)  # the allocator may start a thread of its own
    before = thread_count()
    function(a)
    return thread_count() - before


@pytest.fixture(autouse=True)
def no_compiler_thread(monkeypatch):
    monkeypatch.setattr("pyws._fusion.backends.tuning.tuning.loading_seconds", float("inf"))


def test_the_number_is_decided_at_each_call(monkeypatch):
    for count in (1, 3, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(count))
        assert workers_started_by(polynomial) == count - 1


def test_threadpoolctl_limits_them_for_a_while(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with threadpoolctl.threadpool_limits(1):
        assert workers_started_by(polynomial) == workers_started_by(pyws.fused(polynomial.__wrapped__, threads=2)) == 0
    assert workers_started_by(polynomial) == 2


def test_a_worker_of_a_process_pool_takes_one(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(threads.usual_threads).result() == 1


@linux_layer_only("affinity")
def test_openmps_binding_does_not_pin_the_workers(monkeypatch):
    pytest.importorskip("sklearn")
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    code = """
        import os, sklearn.cluster, numpy, pyws
        before = set(os.listdir("/proc/self/task"))
        pyws.fused(numpy.var, threads=2)(numpy.ones(2_000_000))
        print(max(len(os.sched_getaffinity(int(task))) for task in set(os.listdir("/proc/self/task")) - before))
    """
    assert int(run_python(code).stdout) == len(os.sched_getaffinity(0))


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


def test_many_threads_call_at_once_and_share_arrays(x):
    def work(a):
        doubled = a * 2
        with ThreadPoolExecutor(3) as executor:
            return list(executor.map(lambda k: (doubled * k + a).sum(), range(9)))

    expected, fused = work(x), pyws.fused(work, threads=4)
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(fused, [x] * 12)) == [expected] * 12


def test_the_workers_stop_for_a_fork_and_start_again(x):
    fused, expected = pyws.fused(polynomial.__wrapped__, threads=3), polynomial.__wrapped__(x)
    fused(x)
    before = thread_count()
    child_succeeded = in_forked_child(lambda: np.array_equal(fused(x), expected))
    assert thread_count() <= before - 2
    assert child_succeeded() and np.array_equal(fused(x), expected)
