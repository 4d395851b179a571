import pytest

from pyws._fusion.backends.tuning import tuning
from pyws._fusion.gates import open_all_gates
from tests.fusion.comparing import sample
from tests.fusion.limits import lowest_limits


@pytest.fixture(autouse=True)
def open_gates():
    """Whether a call is fused must not depend on the clock."""
    open_all_gates(True)
    yield
    open_all_gates(False)


@pytest.fixture
def tiny():
    """Fuse arrays of any size, on tiles of a few elements and on all threads."""
    with lowest_limits():
        yield


@pytest.fixture(params=["interpreted", "generated"])
def back_end(request, tiny, monkeypatch):
    if request.param == "generated":
        pytest.importorskip("llvmlite")
    monkeypatch.setattr(tuning, "waits_for_compiler", request.param == "generated")
    return request.param


@pytest.fixture
def x():
    return sample("f8", 250_000, 1).copy()


@pytest.fixture
def grid():
    return sample("f8", (500, 500), 1)
