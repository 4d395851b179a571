import py_compile
import signal
import sys
import textwrap

import pytest

import pyws
from pyws._cli import compare
from tests.cli.commands import PYWS, run
from tests.store.contents import write
from tests.support import needs_linux


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("", 2, "required"),
        ("ls missing", 1, "No such file"),
        ("compact missing", 1, "No such file"),
        ("verify --json notes", 1, "not a pyws file"),
        ("ls .", 1, "directory"),
        ("compact locked", 1, "another writer"),
        ("run", 2, "name a script"),
        ("run --repeat 3 notes", 2, "--compare"),
        pytest.param("run --report /dev/full notes", 1, "No space left", marks=needs_linux),
        ("run missing.py", 2, "missing.py"),
        ("run --config notes notes", 1, "not valid JSON"),
        ("run --report notes locked", 2, "overwritten"),
        ("run --config scratch.json notes", 1, "not an existing directory"),
        ("run --report missing/report.html notes", 1, "missing/report.html"),
    ],
)
def test_a_users_mistake_gets_a_message_and_no_traceback(tmp_path, arguments, status, cause):
    (tmp_path / "notes").write_text("notes")
    (tmp_path / "scratch.json").write_text('{"policy_location": "MMAP", "temp_file_path": "missing/file"}')
    with pyws.open(tmp_path / "locked", "x"):
        done = run(*PYWS, *arguments.split(), cwd=tmp_path)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (status, True, False)


PROGRAMS = {
    "identity": """
        import sys, __main__
        print(__name__, __file__, sys.argv, sys.path[0], __spec__ and __spec__.name, __main__.__dict__ is globals())
        sys.exit(3)
    """,
    "exception": "def fail():\n    1 / 0\nfail()",
    "left open": "import pyws, threading\nthreading.Thread(target=pyws.workspace().open().open).start()",
    "syntax": "x = = 1",
    "interrupt": "import signal\nsignal.signal(2, signal.default_int_handler)\nsignal.raise_signal(signal.SIGINT)",
    "threads": """
        import atexit, threading, time
        class Late(threading.Thread):
            def run(self):
                time.sleep(0.2)
                print(answer, __import__("__main__").answer)
                raise KeyError
        answer = 42
        atexit.register(print, "last")
        Late().start()
    """,
    "processes": """
        import multiprocessing
        def square(x):
            return x * x
        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(square, [1, 2]))
    """,
}


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"]], ids=["script", "module"])
@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_run_behaves_as_plain_python(tmp_path, program, how):
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    arguments = [*how, "--co", "--compare", "-m", "--", "two words", "-h"]
    plain, ours = (run(*start, *arguments, cwd=tmp_path) for start in ([sys.executable], [*PYWS, "run"]))
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)
    assert plain.returncode == -signal.SIGINT or "signal" not in program


def test_run_takes_a_compiled_program(tmp_path):
    (tmp_path / "program.py").write_text("print(__name__)")
    compiled = py_compile.compile(tmp_path / "program.py", tmp_path / "program.pyc")
    assert run(*PYWS, "run", compiled).stdout == "__main__\n"


def test_threads_find_the_scratch_directory_after_the_program_has_moved(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "config.json").write_text('{"policy_location": "MMAP", "temp_file_path": "scratch"}')
    (tmp_path / "program.py").write_text(
        "import os, threading\nos.chdir('scratch')\nthreading.Thread(target=lambda: print(os.listdir())).start()"
    )
    assert run(*PYWS, "run", "--config", "config.json", "program.py", cwd=tmp_path).stdout == "[]\n"


def test_a_thread_that_can_have_no_workspace_warns_and_runs(tmp_path):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "config.json").write_text('{"policy_location": "MMAP", "temp_file_path": "scratch"}')
    (tmp_path / "program.py").write_text(
        "import os, threading\nos.rmdir('scratch')\nthreading.Thread(target=print, args=[1]).start()"
    )
    done = run(*PYWS, "run", "--config", "config.json", "program.py", cwd=tmp_path)
    assert (done.stdout, "runs without a workspace" in done.stderr) == ("1\n", True)


def test_a_report_replaces_an_earlier_one_of_any_name(tmp_path):
    (tmp_path / "program.py").touch()
    assert [run(*PYWS, "run", "--report", "out", "program.py", cwd=tmp_path).returncode for _ in range(2)] == [0, 0]


def test_run_puts_every_thread_in_its_own_workspace_and_writes_the_report(tmp_path):
    (tmp_path / "config.json").write_text('{"maxSize": "9MiB"}')
    (tmp_path / "__main__.py").write_text(
        textwrap.dedent("""
            import os, numpy as np, pyws
            from concurrent.futures import ThreadPoolExecutor
            def where():
                return pyws.workspace_of(np.ones(1234))
            found = where(), ThreadPoolExecutor().submit(where).result()
            print(len(set(found)), [ws.config.max_size >> 20 for ws in found])
            os.chdir("/")
            raise SystemExit(5)
        """)
    )
    done = run(*PYWS, "run", "--config", "config.json", "--report", "out.html", ".", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (5, "2 [9, 9]\n")
    assert "np.ones(1234)" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize("status", [0, 4])
def test_compare_runs_the_program_both_ways(tmp_path, status):
    (tmp_path / "program.py").write_text(f"import sys; print('pyws' in sys.modules, sys.argv[1:]); sys.exit({status})")
    done = run(*PYWS, "run", "--compare", "program.py", "a b", cwd=tmp_path)
    assert (done.returncode, done.stdout.splitlines()[:2]) == (status, ["False ['a b']", "True ['a b']"])
    assert "time    page faults  peak memory" in done.stdout
    assert ("x the speed" in done.stdout) == (status == 0)
    assert ("Little was allocated" in done.stdout) == ("--repeat" in done.stdout) == (status == 0)


def test_compare_repeats_and_counts_what_workers_allocate(tmp_path):
    (tmp_path / "program.py").write_text(
        "import multiprocessing, numpy\n"
        "def work(): [numpy.empty(1 << 24).size for _ in range(50)]\n"
        "if __name__ == '__main__':\n"
        "    print('ran')\n"
        "    with multiprocessing.Pool(1) as pool: pool.apply(work)\n"
    )
    output = run(*PYWS, "run", "--compare", "--repeat", 3, "program.py", cwd=tmp_path).stdout
    assert output.count("ran\n") == 6 and output.count(" to ") >= 2
    assert "Little was allocated" not in output and "--repeat" not in output


@pytest.mark.parametrize(
    ("plain", "ours", "is_noise"), [([1, 1.3, 1.6], [0.9, 1, 1.1], True), ([2, 2.1, 2.2], [0.9, 1, 1.1], False)]
)
def test_compare_calls_overlapping_times_noise(plain, ours, is_noise):
    verdict = compare._verdict(*([compare.Run(0, time, 0, 1) for time in times] for times in (plain, ours)), 1e12)
    assert any("within the noise" in line for line in verdict) == is_noise


@pytest.mark.parametrize(
    "redirection", [">&-", *(pytest.param(f"{option}>/dev/full", marks=needs_linux) for option in ("", "--json "))]
)
def test_output_that_cannot_be_written_is_a_message(path, redirection):
    write(path, a=[1])
    done = run("sh", "-c", f'"$@" {redirection}', "sh", *PYWS, "ls", path)
    assert (done.returncode, done.stderr[:6], done.stderr.count("\n")) == (1, "pyws: ", 1)


def test_version():
    assert run(*PYWS, "--version").stdout == f"pyws {pyws.__version__}\n"
