import os
import sys

import pytest

import pyws
from pyws._devices import affinity as _affinity
from pyws._devices import cuda_heaps
from pyws._system import memory


@pytest.fixture(autouse=True)
def devices_are_found_anew():
    cpus = os.sched_getaffinity(0) if sys.platform == "linux" else None
    _affinity.hosts.cache_clear()
    yield
    _affinity.hosts.cache_clear()
    if cpus:
        os.sched_setaffinity(0, cpus)
    pyws.get_affinity_manager().allow_cross_device_access(True)


@pytest.fixture
def affinity():
    return pyws.get_affinity_manager()


@pytest.fixture
def cupy():
    """On a GPU, or on the simulated ones of `make gpu-simulated`."""
    if not _affinity.gpus():
        pytest.skip("needs CuPy and a GPU: see `make gpu` and `make gpu-simulated`")
    yield sys.modules["cupy"]
    cuda_heaps.trim_all()
    for gpu in _affinity.gpus():
        with gpu.current():
            gpu.cupy.get_default_memory_pool().free_all_blocks()
    _affinity.gpus()[0].activate()


@pytest.fixture
def driver(cupy):
    simulated = pytest.importorskip("simulated_gpu")
    simulated.reset()
    return simulated


@pytest.fixture
def real(cupy):
    if "simulated_gpu" in sys.modules:
        pytest.skip("the simulated GPUs run no kernel")
    return cupy


@pytest.fixture
def numa():
    if _affinity.hosts()[0].host_node < 0:
        pytest.skip("the NUMA system calls are forbidden here")


@pytest.fixture
def forbidden(monkeypatch):
    monkeypatch.setattr(memory, "can_bind", lambda node: False)


@pytest.fixture(params=["numa", "forbidden", "cupy"])
def device(request):
    """The id of a device of each back end."""
    is_gpu = request.getfixturevalue(request.param) is not None
    return _affinity.resolve_device("cuda:0" if is_gpu else "cpu:0").id
