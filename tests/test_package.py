import re
import subprocess
import sys
from pathlib import Path

import pytest

import pyws
from tests.support import ROOT, run_python

PACKAGE = ROOT / "pyws"

# A module imports only from the lines below its own, and from its own package.
LAYERS = [
    "__main__",
    "__init__ _cli dask _pytest_plugin",
    "_manager _distributed_array",
    "_arrays",
    "_workspace _trace",
    "_affinity _instrumentation",
    "_devices _store _report _scratch",
    "_advice _wrapping",
    "_scope _views",
    "_hook _sizing _registry",
    "_capture",
    "_pool _stack",
    "_allocator",
    "_zone _fork _slabs _zeros",
    "_arena _backing _config _locks",
    "_os _table _bitmap _budget _decay",
    "_errors _stats _values _compiler",
]
DEPTH = {name: depth for depth, line in enumerate(LAYERS) for name in line.split()}


def test_imports_go_only_downward():
    sources = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyx", ".pxd")]
    assert len(sources) > 40
    for source in sources:
        own = Path(source.relative_to(PACKAGE).parts[0]).stem
        text = source.read_text()
        imported = re.findall(r"^\s*from pyws\.(\w+)", text, re.MULTILINE)
        imported += re.findall(r"\w+", " ".join(re.findall(r"^\s*from pyws c?import (.*)", text, re.MULTILINE)))
        assert [name for name in imported if name != own and DEPTH[name] <= DEPTH[own]] == [], source


def test_each_extension_has_a_stub():
    assert {path.stem for path in PACKAGE.glob("*.pyx")} == {path.stem for path in PACKAGE.glob("*.pyi")}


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
    for module in {"dask", "safetensors"} & set(re.findall(r"\w+", code)):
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
