import collections
import graphlib
import inspect
import pickle
import re
import subprocess
import sys

import pytest

import pyws
from tests.support import ROOT, run_python

PACKAGE = ROOT / "pyws"


def layers():
    """From the table in the manual, highest first."""
    table = (ROOT / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n## ")[0]
    return [re.findall(r"`(\w+)", row) for row in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)]


def imports_of(source):
    """The modules of pyws that a file imports, as tuples of names. Imports for type checking alone do not count."""
    text = re.sub(r"if TYPE_CHECKING:\n(    .*\n|\n)*", "", source.read_text())
    for module, names in re.findall(r"^\s*from pyws((?:\.\w+)*) c?import (.*)", text, re.MULTILINE):
        parts = tuple(module.split(".")[1:])
        if not PACKAGE.joinpath(*parts).is_dir():
            yield parts
            continue
        for name in names.split(","):
            if list(PACKAGE.joinpath(*parts).glob(f"{name.split()[0]}.*")):
                yield (*parts, name.split()[0])


def test_imports_go_only_downward_and_form_no_cycle():
    depth = {name: depth for depth, row in enumerate(layers()) for name in row}
    graph = collections.defaultdict(set)
    for source in (path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd")):
        own = source.relative_to(PACKAGE).with_suffix("").parts
        graph[own] |= set(imports_of(source)) - {own}
        assert [other for other in graph[own] if other[0] != own[0] and depth[other[0]] <= depth[own[0]]] == [], source
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 80


def test_each_extension_that_python_can_call_has_a_stub():
    callable_ = re.compile(
        r"^(def|cpdef) |^cdef class (Action|Caller|GpuScope|Ranges|Mapping|Recorder|Lease)\b|^class ", re.MULTILINE
    )
    extensions = {path.with_suffix("") for path in PACKAGE.rglob("*.pyx") if callable_.search(path.read_text())}
    assert extensions == {path.with_suffix("") for path in PACKAGE.rglob("*.pyi")}


def test_every_public_name_has_a_docstring():
    returned = pyws.get_workspace_manager(), pyws.get_affinity_manager(), pyws.get_instrumentation(), pyws.trace()
    things = [getattr(pyws, name) for name in pyws.__all__] + [type(each) for each in returned]
    for owner in [each for each in things if isinstance(each, type)]:
        for base in (base for base in owner.__mro__ if base.__module__.startswith("pyws")):
            members = [member for name, member in vars(base).items() if not name.startswith("_")]
            things += [each for each in members if inspect.isroutine(each) or isinstance(each, property)]
    assert [getattr(each, "fget", each) for each in things if not each.__doc__] == []


@pytest.mark.parametrize("name", ["stats", "log entry", "errors"])
def test_pickles_from_version_0_1_load_and_new_ones_name_only_pyws(name):
    old = pickle.loads(pickle.loads((ROOT / "tests/fixtures/values-v1.pickle").read_bytes())[name])
    if name == "stats":
        assert old == pyws.WorkspaceStats(1, 2, 3, 4, 5, 6, 7, 8)
    elif name == "log entry":
        assert (type(old), old.status, old.nbytes) == (pyws.LogEntry, pyws.CREATED, 24)
    else:
        assert [isinstance(error, pyws.WorkspaceError) for error in old] == [True] * 11
    assert b"pyws._" not in pickle.dumps(old)


def test_a_module_of_version_0_1_has_only_what_pickles_name():
    assert pickle.loads(b"cpyws._arrays\ndetach\n.") is pyws.detach
    with pytest.raises(AttributeError, match="Workspace"):
        pickle.loads(b"cpyws._arrays\nWorkspace\n.")


def test_import_is_light():
    run_python("""
        with pyws.workspace():
            np.ones(3)
        heavy = {"cupy", "dask", "distributed", "matplotlib", "tqdm", "xxhash", "pyws._store", "pyws._devices"}
        assert not heavy & set(sys.modules)
    """)


def test_every_public_name_exists_and_is_in_the_manual():
    manual = (ROOT / "docs/api.md").read_text()
    assert [name for name in pyws.__all__ if getattr(pyws, name) is None or not re.search(rf"\b{name}\b", manual)] == []


PAGES = [
    page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    for module in {"dask", "xarray"} & set(re.findall(r"\w+", code)):
        pytest.importorskip(module)
    (tmp_path / "page.py").write_text(code)
    runner = ["-m", "pytest", "-q"] if "def test_" in code else []
    if "(benchmark)" in code:
        pytest.importorskip("pytest_benchmark")
        runner.append("--benchmark-disable")
    subprocess.run([sys.executable, *runner, "page.py"], cwd=tmp_path, check=True, timeout=300)


@pytest.mark.parametrize("name", ["demo", "prefetch_ring", "memory_budget"])
def test_an_example_runs(name, tmp_path):
    subprocess.run([sys.executable, ROOT / f"examples/{name}.py"], cwd=tmp_path, check=True, timeout=300)


def test_the_checkpointing_example_resumes_after_a_kill_and_ends_the_same(tmp_path):
    def start(name):
        command = [sys.executable, ROOT / "examples/checkpoint.py", tmp_path / name]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    with start("broken.pyws") as killed:
        for _ in range(3):
            killed.stdout.readline()
        killed.kill()
    first_line = start("broken.pyws").communicate()[0].splitlines()[0]
    start("whole.pyws").communicate()
    broken, whole = pyws.load(tmp_path / "broken.pyws"), pyws.load(tmp_path / "whole.pyws")
    assert 0 < int(first_line.split()[-1]) < whole.attrs["step"] == broken.attrs["step"]
    assert broken.arrays["u"].tobytes() == whole.arrays["u"].tobytes()


def test_on_windows_the_install_points_to_wsl():
    code = "import runpy, sys; sys.platform = 'win32'; runpy.run_path('setup.py')"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n"), "WSL" in done.stderr) == (1, 1, True)
