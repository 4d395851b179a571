"""Runs other projects' installed tests with every test in a scope or fused, and compares with the run without pyws."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

CORE = "numpy._core" if int(np.__version__.split(".")[0]) >= 2 else "numpy.core"
SCIPY = [f"scipy.{part}" for part in ("cluster", "fft", "integrate", "interpolate", "linalg", "ndimage", "signal")]
SCIPY += ["scipy.sparse.csgraph", "scipy.spatial"]
# Each suite's packages, and its modes.
FULL = {
    "NumPy": (["numpy"], ["RAM", "POISON"]),
    "NumPy's core": ([CORE], ["MMAP"]),
    "SciPy": (SCIPY, ["RAM", "POISON", "FUSED"]),
    "more of SciPy": (["scipy.special", "scipy.stats", "scipy.optimize"], ["FUSED"]),
    "scikit-image": (["skimage"], ["FUSED"]),  # its wheels hold its tests up to 0.25
    "scikit-learn": (["sklearn"], ["FUSED"]),
}
SLICE = {
    "a slice": (
        [
            *(f"{CORE}.tests.test_{part}" for part in ("numeric", "indexing", "mem_policy")),
            "numpy.lib.tests.test_io",
            "scipy.cluster",
        ],
        ["RAM", "POISON", "MMAP"],
    ),
    "a fused slice": (["scipy.integrate.tests.test_quadrature", "sklearn.metrics.tests.test_regression"], ["FUSED"]),
}


def run(packages, mode, directory):
    place = Path(tempfile.mkdtemp(dir=directory))
    options = ["-p", "suite_plugin", f"--pyws-mode={mode}", f"--pyws-outcomes={place / 'outcomes.json'}"]
    options.append("--assert=plain")  # or the tests' code would not be that of their source
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not slow", "--continue-on-collection-errors", *options]
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).resolve().parents[:2])),
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONHASHSEED": "0",
    }
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"  # some tests build an extension with meson
    with open(place / "log", "w") as log:
        subprocess.run([*command, "--pyargs", *packages], cwd=place, env=env, stdout=log, stderr=log)
    if not (place / "outcomes.json").exists():
        sys.exit(f"{packages} in mode {mode} did not finish: see {place / 'log'}")
    return json.loads((place / "outcomes.json").read_text()) | {"log": place / "log"}


def compare(title, plain, ours, counted):
    passed = {test for test, outcome in ours["outcomes"].items() if outcome == "passed"}
    failed = [test for test, outcome in ours["outcomes"].items() if outcome == "failed"]
    new = [test for test in failed if plain["outcomes"].get(test) != "failed"]
    print(
        f"{title}: {len(passed):,} passed with {ours[counted]:,} {counted}; {len(failed) - len(new)} fail "
        f"without pyws too, and {len(new)} only with it. See {ours['log']}",
        *new,
        sep="\n  ",
        flush=True,
    )
    return bool(passed and ours[counted] and not new)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slice", action="store_true", help="a minute's worth")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    suites, directory = SLICE if options.slice else FULL, tempfile.mkdtemp(prefix="pyws-suites-")
    counted = "allocations", "passes"
    with ThreadPoolExecutor(options.jobs) as executor:
        runs = {
            (name, mode): executor.submit(run, packages, mode, directory)
            for name, (packages, modes) in suites.items()
            for mode in ("plain", *modes)
        }
        verdicts = [
            compare(f"{name} in {mode}", runs[name, "plain"].result(), future.result(), counted[mode == "FUSED"])
            for (name, mode), future in runs.items()
            if mode != "plain"
        ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
