"""Compiles the extensions. Everything else about the package is in pyproject.toml.

`python setup.py build_ext --inplace` rebuilds those that a change has reached, and no others.
"""

import os
import re
import sys
from pathlib import Path

if sys.platform == "win32":
    sys.exit("pyws does not run on Windows itself: install it under WSL, the Windows Subsystem for Linux.")

# PYWS_SYSTEM=darwin builds the macOS layer on Linux too, to test it there.
LAYERS = ["darwin"] if sys.platform == "darwin" else ["linux", "darwin"]
LAYER = os.environ.get("PYWS_SYSTEM") or LAYERS[0]
if LAYER not in LAYERS:
    sys.exit(f"PYWS_SYSTEM must be {' or '.join(LAYERS)} on this system, not {LAYER!r}.")

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = Path("pyws")
NUMPY_API = "NPY_1_22_API_VERSION"  # the first with data-memory handlers
MACROS = [("NPY_NO_DEPRECATED_API", NUMPY_API), ("NPY_TARGET_VERSION", NUMPY_API), (f"PYWS_{LAYER.upper()}_LAYER", "1")]
DIRECTIVES = {"language_level": 3, "cdivision": True, "auto_pickle": False, "freethreading_compatible": True}
VECTORISED = ("kernels", "picking")
LAST_LAYER = Path("build/system-layer")  # a rebuild follows a newer file, and not another macro


def flags_for(source):
    flags = ["-g0", "-Wno-array-bounds"]
    if "_fusion" in source.parts:
        # A fused multiply-add rounds once where NumPy rounds twice. Without errno, square roots can be vectorised.
        flags += ["-ffp-contract=off", "-fno-math-errno"]
    if source.stem in VECTORISED:
        flags.append("-O3")
    elif "-O" not in os.environ.get("CFLAGS", ""):
        flags.append("-O2")  # Python's own -O3 takes longer, and this code has no loop that gains from it
    return flags


def headers_of(file, found):
    """Add to `found` the headers of pyws that a C file includes, directly or not."""
    for name in re.findall(r'^\s*#\s*include "(.+)"', file.read_text(encoding="utf-8"), re.MULTILINE):
        for header in {PACKAGE / name, file.parent / name} - found:
            if header.is_file():
                found.add(header)
                headers_of(header, found)
    return found


def extensions():
    """One for each .pyx file, with those that take longest to compile first."""
    untranslated = [
        Extension(
            ".".join(source.with_suffix("").parts),
            [source.as_posix()],
            include_dirs=[numpy.get_include(), PACKAGE.as_posix()],
            define_macros=MACROS,
            extra_compile_args=flags_for(source),
        )
        for source in sorted(PACKAGE.rglob("*.pyx"), key=lambda each: (each.stem not in VECTORISED, each))
        if source.stem != "apple" or LAYER == "darwin"
    ]
    translated = cythonize(
        untranslated, build_dir="build/cython", compiler_directives=DIRECTIVES, nthreads=os.cpu_count()
    )
    for extension in translated:
        headers = headers_of(Path(extension.sources[0]), set())
        if PACKAGE / "_system/layer.h" in headers:
            headers.add(LAST_LAYER)
        extension.depends = ["setup.py", *sorted(header.as_posix() for header in headers)]
    return translated


class BuildChanged(build_ext):
    """In place, judges by the libraries that lie there. pip builds in a temporary folder, which the next run lacks."""

    def run(self):
        every, self.parallel = self.extensions, self.parallel or os.cpu_count()
        if self.inplace:
            for library in PACKAGE.rglob("*.so"):  # one whose source has gone would hide a module of its name
                if not library.with_name(library.name.partition(".")[0] + ".pyx").exists():
                    library.unlink()
            self.extensions = [extension for extension in every if self.force or self.is_outdated(extension)]
        super().run()
        self.extensions = every

    def is_outdated(self, extension):
        library = Path(self.get_ext_filename(extension.name))
        newest = max(os.path.getmtime(file) for file in extension.sources + extension.depends)
        return not library.exists() or library.stat().st_mtime < newest


if __name__ == "__main__":  # Cython's worker processes may import this file
    if not LAST_LAYER.exists() or LAST_LAYER.read_text() != LAYER:
        LAST_LAYER.parent.mkdir(exist_ok=True)
        LAST_LAYER.write_text(LAYER)
    setup(ext_modules=extensions(), cmdclass={"build_ext": BuildChanged})
