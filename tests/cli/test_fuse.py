"""`pyws run --fuse`."""

import json
import sys

import pytest

from tests.cli.commands import PYWS, run

PRELUDE = """
import inspect, numpy as np

def relax(u):
    return 0.25 * (np.roll(u, 1) + np.roll(u, -1)) + 0.5 * u

def loop(_=None):
    u = np.linspace(0, 1, 200_000)
    for _ in range(40):
        u = relax(u)
    return float(u.sum())
"""
WAYS = {
    "top level": "u = np.linspace(0, 1, 200_000)\nfor _ in range(40):\n    u = u * 0.5 + u * u / 4\nprint(u.sum())",
    "main": "print(loop())",
    "module": "import looping",
    "callback": "import functools\nprint(functools.reduce(lambda u, _: relax(u), range(1500), np.ones(200_000)).sum())",
    "thread": "import threading\nthreading.Thread(target=loop).start()",
    **{
        method: f"import multiprocessing\nif __name__ == '__main__':\n"
        f"    pool = multiprocessing.get_context({method!r}).Pool(1)\n"
        "    print(pool.map(loop, [0]))\n    pool.close()\n    pool.join()"
        for method in ("fork", "spawn")
    },
    "joblib": "import joblib\nprint(joblib.Parallel(2)(joblib.delayed(loop)() for _ in range(4)))",
}


@pytest.mark.parametrize("way", WAYS)
def test_work_is_fused_wherever_it_runs(tmp_path, way):
    if way == "joblib":
        pytest.importorskip(way)
    (tmp_path / "program.py").write_text(PRELUDE + WAYS[way])
    (tmp_path / "looping.py").write_text(PRELUDE + WAYS["top level"])
    done = run(*PYWS, "run", "--fuse", "--report", "report.json", "program.py", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == run(sys.executable, "program.py", cwd=tmp_path).stdout
    assert sum(each["number"] for each in json.loads((tmp_path / "report.json").read_text())["passes"]) >= 10


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"]])
@pytest.mark.parametrize(
    "ending",
    [
        "raise SystemExit(3)",
        "for k in range(3):\n    relax(np.ones(50_000) * 2 + np.ones(7))",
        "print(sorted(globals()), __name__, __doc__, __annotations__)",
        "import broken",
        "x = (",
        "return",
    ],
)
def test_it_ends_as_under_python(tmp_path, how, ending):
    (tmp_path / "program.py").write_text(
        f'"""Text."""\nfrom __future__ import annotations\nn: int = 1{PRELUDE}{ending}'
    )
    (tmp_path / "broken.py").write_text("for\n")
    ours, plain = run(*PYWS, "run", "--fuse", *how, cwd=tmp_path), run(sys.executable, *how, cwd=tmp_path)
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)


@pytest.mark.parametrize(
    ("printed", "verdict"), [("loop()", "was the same"), ("__import__('time').time()", "was not the same")]
)
def test_compare_shows_three_ways_and_judges_the_output(tmp_path, printed, verdict):
    (tmp_path / "program.py").write_text(f"{PRELUDE}print({printed})")
    output = run(*PYWS, "run", "--compare", "--fuse", "program.py", cwd=tmp_path).stdout
    assert all(f"\n{name}  " in output for name in ("python", "pyws run", "pyws run --fuse"))
    assert f"The output {verdict}" in output


def test_the_report_says_what_ended_the_dearest_passes(tmp_path):
    work = "u = np.ones(1_000_000)\nfor _ in range(60):\n    v = np.tanh(u) * 2 + np.sin(u)\n"
    (tmp_path / "program.py").write_text(PRELUDE + work)
    run(*PYWS, "run", "--fuse", "--report", "report.html", "program.py", cwd=tmp_path)
    findings, _, tables = (tmp_path / "report.html").read_text().partition("The dearest lines")
    assert "to fused passes" in findings and "make it a local variable" in findings
    assert "in NumPy" in tables and "v = np.tanh(u) * 2 + np.sin(u)" in tables
    assert "llvmlite" not in tables.partition("What ended")[0]
