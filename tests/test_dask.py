import os
import signal
import time

import numpy as np
import pytest

import pyws
from tests.support import MIB

distributed = pytest.importorskip("distributed")


def start(**options):
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None} | options
    return distributed.LocalCluster(**options)


@pytest.fixture
def client():
    with start() as cluster, distributed.Client(cluster) as client:
        yield client


def where(*_):
    ws = pyws.workspace_of(np.ones(1000))
    return ws and (ws.id.startswith("Dask"), ws.config.max_size)


def everywhere(client):
    return set(client.gather([client.submit(where, workers=[each], pure=False) for each in client.nthreads()]))


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_every_task_runs_in_a_workspace_until_the_plugin_is_removed(client):
    client.register_plugin(pyws.dask.WorkspacePlugin())
    client.register_plugin(pyws.dask.WorkspacePlugin(pyws.WorkspaceConfiguration(max_size=MIB, policy_spill="FAIL")))
    client.cluster.scale(3)
    client.wait_for_workers(3)
    assert everywhere(client) == {(True, MIB)}
    kept = client.submit(np.ones, 1000)
    with pytest.raises(MemoryError) as caught:
        client.submit(np.ones, MIB).result()
    assert "max_size" in str(caught.value.__notes__)
    distributed.wait(kept)
    stats = pyws.dask.cluster_stats(client)
    assert set(stats) == set(client.nthreads())
    assert (sum(each.cycles for each in stats.values()), sum(each.live_bytes for each in stats.values())) == (5, 8000)
    client.unregister_worker_plugin("pyws")
    assert everywhere(client) == {None}
    assert not any(client.run(lambda: hasattr(distributed.worker._run_task, "__wrapped__")).values())
    assert kept.result().sum() == 1000


def test_removing_one_of_two_plugins_leaves_the_other_at_work(client):
    for name, size in (("first", MIB), ("second", 2 * MIB)):
        client.register_plugin(pyws.dask.WorkspacePlugin(max_size=size), name=name)
    assert everywhere(client) == {(True, 2 * MIB)}
    client.unregister_worker_plugin("second")
    assert everywhere(client) == {(True, MIB)}


def test_a_job_survives_a_killed_worker_whose_successor_has_the_plugin(client):
    import dask.array as da

    def slowly(block):
        time.sleep(0.05)
        assert pyws.current()
        return np.sqrt(block * block)

    client.register_plugin(pyws.dask.WorkspacePlugin())
    address, process = client.run(os.getpid).popitem()
    job = client.compute(da.arange(4_000_000, chunks=50_000, dtype=float).map_blocks(slowly, meta=np.empty(0)).sum())
    until(lambda: pyws.dask.cluster_stats(client)[address].cycles > 2)
    os.kill(process, signal.SIGKILL)
    assert job.result() == sum(range(4_000_000))
    until(lambda: address not in client.nthreads() and len(client.nthreads()) == 2)
    assert everywhere(client) == {(True, 0)}


def resident_bytes(client):
    return sum(each.resident_bytes for each in pyws.dask.cluster_stats(client).values())


def test_on_an_idle_worker_kept_results_pin_only_their_own_pages(client):
    client.register_plugin(pyws.dask.WorkspacePlugin())
    chunks = client.map(lambda n: np.full(20_480, float(n)), range(400))
    distributed.wait(chunks)
    assert resident_bytes(client) >= 400 * 160 * 1024
    chunks = chunks[::20]
    until(lambda: resident_bytes(client) < 20 * 170 * 1024)
    backed = client.run(lambda: pyws.Workspace()._pool.heap.backed_bytes)
    assert sum(backed.values()) < 20 * 170 * 1024
    assert [chunk[-1] for chunk in client.gather(chunks)] == list(range(0, 400, 20))


def test_a_pressed_worker_trims_while_it_is_busy():
    def spike_and_wait():
        np.ones(600 * MIB, np.uint8)
        until(lambda: pyws.current().stats.resident_bytes < MIB)
        return True

    with start(n_workers=1, memory_limit="1200MiB") as cluster, distributed.Client(cluster) as client:
        client.register_plugin(pyws.dask.WorkspacePlugin())
        assert client.submit(spike_and_wait).result()


@pytest.mark.parametrize("replacement", [None, lambda task: None])
def test_a_dask_without_the_private_hook_is_a_clear_error(monkeypatch, replacement):
    monkeypatch.setattr(distributed.worker, "_run_task", replacement)
    with pytest.raises(pyws.WorkspaceError, match=f"_run_task.*{distributed.__version__}"):
        pyws.dask.WorkspacePlugin()


def test_a_fused_function_maps_over_blocks(client):
    import dask.array

    client.register_plugin(pyws.dask.WorkspacePlugin(max_size="64MiB", policy_spill="fail"))
    values = np.arange(400_000.0)
    fused = pyws.fused(lambda a: np.sqrt(a * a + 1))
    result = dask.array.arange(400_000.0, chunks=100_000).map_blocks(fused, dtype=float).compute()
    assert np.array_equal(result, np.sqrt(values * values + 1))
    assert "1 pass" in client.submit(lambda each: each.explain(np.ones(100_000)), fused).result()
