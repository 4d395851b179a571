"""A pytest plugin for other projects' suites: each test runs in a scope, and the outcomes go to a file."""

import contextlib
import json
from pathlib import Path

import pytest

import pyws

MODES = ("plain", "RAM", "POISON", "MMAP")
outcomes = {}


def pytest_addoption(parser):
    parser.addoption("--pyws-mode", choices=MODES)
    parser.addoption("--pyws-outcomes", type=Path)


def pytest_configure(config):
    if config.option.pyws_mode == "POISON":
        pyws.get_workspace_manager().set_debug_mode("POISON")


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
    session.config.option.pyws_outcomes.write_text(json.dumps({"outcomes": outcomes, "allocations": allocations}))
