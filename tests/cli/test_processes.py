"""`pyws run` with worker processes, and its report when the program is cut short."""

import json
import signal
import subprocess
import sys
import time

import pytest

from tests.cli.commands import PYWS, run

WORKERS = """
import concurrent.futures, multiprocessing, subprocess, sys
import numpy as np

def work(length):
    import pyws
    in_thread = concurrent.futures.ThreadPoolExecutor().submit(lambda: pyws.is_attached(np.ones(5))).result()
    return pyws.workspace_of(np.ones(length)).config.max_size, in_thread

if __name__ == "__main__":
    how = sys.argv[1]
    if how == "joblib":
        import joblib
        results = joblib.Parallel(2)(joblib.delayed(work)(1_000_000) for _ in range(4))
    elif how == "executor":
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
            results = list(executor.map(work, [1_000_000] * 4))
    else:
        with multiprocessing.get_context(how).Pool(2) as pool:
            results = pool.map(work, [1_000_000] * 4)
    print(set(results), flush=True)
    subprocess.run([sys.executable, "-c", "import sys; print('pyws' in sys.modules)"])
"""


@pytest.mark.parametrize("how", ["fork", "spawn", "forkserver", "executor", "joblib"])
def test_workers_have_workspaces_and_a_share_of_the_report(tmp_path, how):
    if how == "joblib":
        pytest.importorskip("joblib")
    (tmp_path / "config.json").write_text('{"max_size": 99000000}')
    (tmp_path / "program.py").write_text(WORKERS)
    done = run(*PYWS, "run", "--config", "config.json", "--report", "out.json", "program.py", how, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("{(99000000, True)}\nFalse\n", "")
    report = json.loads((tmp_path / "out.json").read_text())
    (line,) = [line for line in report["lines"] if line["function"] == "work"]
    assert (line["total_bytes"] // 8_000_000, "np.ones(length)" in line["source"]) == (4, True)
    assert 2 <= len(report["processes"]) <= 3 and all(process["is_finished"] for process in report["processes"])
    assert report["totals"]["peak_resident"] == sum(process["peak_resident"] for process in report["processes"])


@pytest.mark.parametrize(("number", "note"), [(signal.SIGTERM, "SIGTERM"), (signal.SIGKILL, "still running")])
def test_a_killed_program_leaves_a_report_of_this_run(tmp_path, monkeypatch, number, note):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "program.py").write_text("import numpy\nkept = numpy.empty(12345)\nprint(flush=True)\ninput()")
    (report := tmp_path / "out.html").write_text("the last run")
    command = [*PYWS, "run", "--report", report, tmp_path / "program.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert "the last run" not in report.read_text()
        deadline = time.monotonic() + 60
        while number == signal.SIGKILL and "12345" not in report.read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
        process.send_signal(number)
        assert process.wait(100) == -number
    assert "numpy.empty(12345)" in report.read_text() and note in report.read_text()


def test_a_traced_program_sees_no_extra_thread_and_forks_without_a_warning(tmp_path):
    (tmp_path / "program.py").write_text(
        "import os, threading\nprint(threading.active_count())\nos.fork() or os._exit(0)"
    )
    command = sys.executable, "-W", "always", "-m", "pyws", "run", "--report", "out.html", "program.py"
    done = run("env", "OPENBLAS_NUM_THREADS=1", *command, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_sigterm_ends_a_traced_program_that_never_releases_the_gil(tmp_path):
    (tmp_path / "program.py").write_text(
        "import numpy\nkept = numpy.empty(1 << 20)\nprint(flush=True)\nsum(range(10**13))"
    )
    with subprocess.Popen([*PYWS, "run", "--report", "out.json", "program.py"], cwd=tmp_path, stdout=-1) as process:
        try:
            process.stdout.readline()
            time.sleep(0.2)
            process.terminate()
            assert process.wait(60) == -signal.SIGTERM
        finally:
            process.kill()
    assert json.loads((tmp_path / "out.json").read_text())["totals"]["total_bytes"] == 8 << 20


@pytest.mark.parametrize(
    ("ending", "length", "status"),
    [
        ("os._exit(3)", 1000, 3),
        ("os.execlp('true', 'true')", 1000, 0),
        ("os.abort()", 1000, -signal.SIGABRT),
        ("ctypes.CDLL(None)._exit(4)", 1 << 20, 4),
        ("os.kill(os.getpid(), signal.SIGKILL)", 1 << 20, -signal.SIGKILL),
        ("os.kill(os.getpid(), signal.SIGUSR1)", 1 << 20, -signal.SIGUSR1),
    ],
)
def test_a_program_that_ends_without_a_shutdown_has_its_arrays_in_the_report(tmp_path, ending, length, status):
    (tmp_path / "program.py").write_text(
        "import ctypes, os, resource, signal, numpy\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"kept = numpy.empty({length})\n{ending}"
    )
    done = run("env", f"TMPDIR={tmp_path}", *PYWS, "run", "--report", "out.json", "program.py", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (status, "")
    assert json.loads((tmp_path / "out.json").read_text())["totals"]["total_bytes"] == 8 * length
    assert sorted(each.name for each in tmp_path.iterdir()) == ["out.json", "program.py"]


def test_a_traced_program_goes_on_after_a_failed_exec_and_can_pickle_os_exit(tmp_path):
    (tmp_path / "program.py").write_text(
        "import contextlib, os, pickle, numpy\nassert pickle.loads(pickle.dumps(os._exit)) is os._exit\n"
        "with contextlib.suppress(OSError): os.execv('missing', ['missing'])\nnumpy.empty(1000)"
    )
    assert run(*PYWS, "run", "--report", "out.json", "program.py", cwd=tmp_path).stderr == ""
    report = json.loads((tmp_path / "out.json").read_text())
    assert (report["note"], report["totals"]["total_bytes"]) == ("", 8000)
