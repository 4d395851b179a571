"""Compiles the extensions. Everything else about the package is in pyproject.toml."""

import os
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

NUMPY_API = "NPY_1_22_API_VERSION"  # the first with data-memory handlers
# A fused multiply-add rounds once where NumPy rounds twice. Without errno, square roots can be vectorised.
KERNEL_FLAGS = ["-O3", "-ffp-contract=off", "-fno-math-errno"]
HEADERS = [*Path("pyws").rglob("*.pxd"), *Path("pyws").rglob("*.h")]
MACROS = [("NPY_NO_DEPRECATED_API", NUMPY_API), ("NPY_TARGET_VERSION", NUMPY_API), (f"PYWS_{LAYER.upper()}_LAYER", "1")]

# setuptools rebuilds for a newer file, and not for another macro.
LAST_LAYER = Path("build/system-layer")
if not LAST_LAYER.exists() or LAST_LAYER.read_text() != LAYER:
    LAST_LAYER.parent.mkdir(exist_ok=True)
    LAST_LAYER.write_text(LAYER)

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=[numpy.get_include(), "pyws"],
        define_macros=MACROS,
        extra_compile_args=["-g0", "-Wno-array-bounds", *KERNEL_FLAGS * (source.stem in ("kernels", "access"))],
        depends=[file.as_posix() for file in (*HEADERS, LAST_LAYER)],
    )
    for source in sorted(Path("pyws").rglob("*.pyx"))
    if source.stem != "apple" or LAYER == "darwin"
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "cdivision": True,
            "auto_pickle": False,
            "freethreading_compatible": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
