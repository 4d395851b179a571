"""A pytest plugin for other projects' suites: each test runs in a scope, or fused, and the outcomes go to a file."""

import contextlib
import json
from pathlib import Path

import pytest

import pyws
from pyws._fusion.calls import tell_passes_to
from pyws._fusion.explanation import Tally
from pyws._fusion.gates import open_all_gates
from tests.fusion.limits import lowest_limits

MODES = ("plain", "RAM", "POISON", "MMAP", "FUSED")
outcomes = {}
setting_up = contextlib.ExitStack()
tally = Tally()


def pytest_addoption(parser):
    parser.addoption("--pyws-mode", choices=MODES)
    parser.addoption("--pyws-outcomes", type=Path)


def pytest_configure(config):
    if config.option.pyws_mode == "POISON":
        pyws.get_workspace_manager().set_debug_mode("POISON")
    if config.option.pyws_mode == "FUSED":
        setting_up.enter_context(lowest_limits())
        open_all_gates(True)
        tell_passes_to(tally)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.config.option.pyws_mode == "FUSED":
        pyfuncitem.obj = pyws.fused(pyfuncitem.obj, threads=2)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    mode = item.config.option.pyws_mode
    location = "MMAP" if mode == "MMAP" else "RAM"
    with contextlib.nullcontext() if mode == "plain" else pyws.workspace("suite", policy_location=location):
        return (yield)


def pytest_runtest_logreport(report):
    if report.failed or (report.when == "call" and report.nodeid not in outcomes):
        outcomes[report.nodeid] = report.outcome


def pytest_sessionfinish(session):
    allocations = sum(
        ws.stats.allocations for ws in pyws.get_workspace_manager().get_all_workspaces_for_current_thread()
    )
    passes = sum(count for _, count in tally.totals.values())
    found = {"outcomes": outcomes, "allocations": allocations, "passes": passes}
    session.config.option.pyws_outcomes.write_text(json.dumps(found))
