"""On a real kernel."""

import pytest

jupyter = pytest.importorskip("jupyter_client.manager")


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager = jupyter.KernelManager(transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "k.json"))
    manager.start_kernel()
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(120)

    def run(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)
        shown = [message["content"]["data"] for message in messages if "data" in message["content"]]
        return shown[-1] if reply["content"]["status"] == "ok" and shown else reply["content"]["status"]

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_cells_are_cycles_until_the_extension_is_unloaded_and_one_can_be_traced(run_cell):
    where = "getattr(pyws.workspace_of(np.ones(5)), 'id', 'heap')"
    assert run_cell("import asyncio, numpy as np, pyws\n%load_ext pyws") == "ok"
    assert run_cell(where)["text/plain"] == run_cell(f"await asyncio.sleep(0)\n{where}")["text/plain"] == "'notebook'"
    assert run_cell("1 / 0") == "error"
    assert run_cell("pyws.current().stats.cycles")["text/plain"] == "3"
    report = run_cell("%%pyws_trace\nkept = np.ones(1 << 20)")
    assert "kept = np.ones(1 << 20)" in report["text/plain"] and "Where the time and memory went" in report["text/html"]
    assert run_cell("kept.size")["text/plain"] == str(1 << 20)
    assert run_cell("%%pyws_trace\n1 / 0") == "error"
    assert run_cell("%unload_ext pyws") == "ok"
    assert run_cell(where)["text/plain"] == "'heap'"


def test_a_cell_can_be_fused(run_cell):
    setup = """
import numpy as np, pyws
%load_ext pyws
from pyws._fusion import calls, explanation
calls.tell_passes_to(tally := explanation.Tally())
def relax(u):
    return 0.5 * np.roll(u, 1) + 0.5 * u
u = expected = np.arange(100_000.0)
for _ in range(5):
    expected = relax(expected)
"""
    assert run_cell(setup) == "ok"
    shown = run_cell("%%pyws_fused\nfor _ in range(5):\n    u = relax(u)\nfloat(abs(u - expected).max())")
    assert shown["text/plain"] == "0.0"
    assert run_cell("sum(count for _, count in tally.totals.values())")["text/plain"] == "6"
    assert run_cell("%%pyws_fused\nv = u * 2\nu += 1\nu + u[1:]") == "error"
    assert run_cell("np.array_equal(v, expected * 2) and np.array_equal(u, expected + 1)")["text/plain"] == "True"
