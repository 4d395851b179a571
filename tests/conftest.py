import gc
import signal

import pytest
from hypothesis import HealthCheck, settings

import pyws
from pyws._alloc.pool import Pool
from pyws._fusion import decorator
from pyws._scopes import registry
from tests.support import FIRST_SEED

pytest_plugins = ["pytester", "tests.large_pages"]
MOST_WALKED = 10_000  # objects, by the leak check after each test

settings.register_profile(
    "pyws", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("pyws"), derandomize=False, max_examples=3000)
settings.load_profile("long" if FIRST_SEED else "pyws")


# A shell's background job starts with Ctrl-C ignored, and the tests that send it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # the leak check then walks only what the tests made


@pytest.fixture
def manager():
    return pyws.get_workspace_manager()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "arrays.pyws"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    item.passed = report.passed
    return report


@pytest.fixture(autouse=True)
def nothing_leaks(request, manager):
    default = registry.default_config
    for location in pyws.LocationPolicy:  # what an earlier test has warmed would hide this one's faults
        pyws.Workspace(policy_location=location).destroy()
    yield
    manager.set_debug_mode("disabled")
    manager.set_default_workspace_configuration(default)
    registry.thread.device_id = None
    vars(decorator._thread).clear()
    assert pyws.current() is None
    manager.destroy_all_workspaces_for_current_thread()
    while gc.collect():
        pass
    survivors = gc.get_objects()
    if len(survivors) > MOST_WALKED:  # a test has imported a large library
        gc.freeze()
    pools = [each for each in survivors if type(each) is Pool and each.workspace is not None]
    for pool in pools:
        pool.workspace = None  # so that it is reported once
    # A failed test's traceback holds its arrays.
    assert not request.node.passed or [(pool.id, pool.accounts()["live"]) for pool in pools] == []
