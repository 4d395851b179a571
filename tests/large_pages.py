"""Runs code in a process that sees another page size, through large_pages.c."""

import ctypes
import resource
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from pyws._system.memory import LAYER
from tests.support import KIB, run_python


@pytest.fixture(scope="session")
def large_pages_library(tmp_path_factory):
    """What to preload, or None if the interpreter's launcher does that."""
    if LAYER != "linux":
        pytest.skip("the macOS layer has its own page size")
    loaded = ctypes.CDLL(None)
    if hasattr(loaded, "pyws_test_page_size"):
        return None
    if resource.getpagesize() != 4 * KIB or hasattr(loaded, "__asan_init") or not shutil.which("cc"):
        pytest.skip("other page sizes need real pages of 4 KiB, a C compiler, and no AddressSanitizer")
    library = tmp_path_factory.mktemp("large_pages") / "large_pages.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True)
    return library


@pytest.fixture
def run_with_pages(large_pages_library):
    def run(kibibytes, code, *arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYWS_TEST_PAGE_SIZE", str(kibibytes * KIB))
            if large_pages_library:
                patch.setenv("LD_PRELOAD", str(large_pages_library))
            check = f"from pyws._system.memory import PAGE_SIZE\nassert PAGE_SIZE == {kibibytes * KIB}\n"
            return run_python(check + textwrap.dedent(code), *arguments)

    return run
