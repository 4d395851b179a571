import pytest


def pytest_addoption(parser):
    parser.addoption("--no-reuse", action="store_true", help="spill every request, to see the gates fail")


@pytest.fixture(params=["RAM", "MMAP"])
def contender(request):
    import pyws

    yield "no reuse" if request.config.option.no_reuse else request.param
    pyws.get_workspace_manager().set_debug_mode("DISABLED")
