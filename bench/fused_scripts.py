"""Unedited scripts under `pyws run --fuse`, from start to exit."""

import argparse
import ast
import inspect
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from statistics import geometric_mean

from harness import MIB, ONE_BLAS_THREAD, in_rounds, machine, print_table
from whole_steps import PROGRAMS

RUN, FUSE = ["-m", "pyws", "run"], ["-m", "pyws", "run", "--fuse"]
PRINT_PEAK = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"  # rusage includes the parent's
NOTHING_TO_FUSE = {
    "empty": "pass",
    "pure Python": """
        def collatz(n):
            steps = 0
            while n != 1:
                n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
            return steps
        counts = {}
        for n in range(1, 200_000):
            length = collatz(n)
            counts[length] = counts.get(length, 0) + 1
        """,
    "comprehensions": """
        words = [str(n * n) for n in range(100_000)]
        for _ in range(40):
            lengths = {word: len(word) for word in words}
            total = sum(length * 2 for length in lengths.values() if length % 3)
        """,
    "pandas": """
        import numpy as np, pandas as pd
        rng = np.random.default_rng(0)
        table = pd.DataFrame({"key": rng.integers(0, 1000, 200_000), "value": rng.random(200_000)})
        for _ in range(40):
            means = table.groupby("key").agg(mean=("value", "mean")).reset_index()
            table.merge(means, on="key").sort_values("value").head()
        """,
    "imports": "import scipy.stats, scipy.signal, sklearn.ensemble, sklearn.linear_model",
}


def calling(name, steps, is_decorated=False):
    lines = ["from whole_steps import *", f"step, arguments = PROGRAMS[{name!r}]()"]
    lines += ["import pyws", "step = pyws.fused(step)"] * is_decorated
    return "\n".join([*lines, f"for _ in range({steps}):", "    step(*arguments)"])


def written_out(name, steps):
    """The step's body in a loop at top level, where every name is a global."""
    step, _ = PROGRAMS[name]()
    *body, last = ast.parse(textwrap.dedent(inspect.getsource(step))).body[0].body
    lines = ["from whole_steps import *", "from whole_steps import _curl"]
    lines.append(f"{', '.join(inspect.signature(step).parameters)}, = PROGRAMS[{name!r}]()[1]")
    statements = "\n".join([*map(ast.unparse, body), f"result = {ast.unparse(last.value)}"])
    return "\n".join([*lines, f"for _ in range({steps}):", textwrap.indent(statements, "    ")])


def steps_in(name, seconds):
    step, arguments = PROGRAMS[name]()
    step(*arguments)
    start = time.perf_counter()
    step(*arguments)
    return round(seconds / (time.perf_counter() - start))


def timed(options, source):
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "script.py")
        script.write_text(source + PRINT_PEAK)
        env = (
            os.environ | ONE_BLAS_THREAD | {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(Path(__file__).parent.resolve())}
        )
        start = time.perf_counter()
        peak = subprocess.check_output([sys.executable, *options, script], env=env)
        return {"seconds": time.perf_counter() - start, "peak": int(peak) * 1024}


def compare(title, scripts, baseline, rounds):
    """`scripts` has, for each name, the baseline's options and source, and the source to fuse."""

    def run(name):
        options, plain, fused = scripts[name]
        return {baseline: timed(options, plain), "fused": timed(FUSE, fused)}

    results = in_rounds(list(scripts), rounds, run)
    speeds = {name: row[baseline]["seconds"] / row["fused"]["seconds"] for name, row in results.items()}
    rows = [
        [
            name,
            *(f"{each['seconds']:.2f} s, {each['peak'] / MIB:.0f} MiB" for each in row.values()),
            f"{speeds[name]:.2f}",
        ]
        for name, row in results.items()
    ]
    rows.append(["geometric mean", "", "", f"{geometric_mean(speeds.values()):.2f}"])
    print_table(title, ["script", baseline, "pyws run --fuse", "speed"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="that a script's steps would take in stock NumPy")
    parser.add_argument("--only", choices=["calls", "top", "nothing"])
    options = parser.parse_args()
    print(machine())
    steps = {name: steps_in(name, options.seconds) for name in PROGRAMS}
    if options.only in (None, "calls"):
        scripts = {name: ([], calling(name, count, True), calling(name, count)) for name, count in steps.items()}
        compare("Scripts that call a step", scripts, "decorated by hand", options.rounds)
    if options.only in (None, "top"):
        scripts = {name: (RUN, *[written_out(name, count // 3)] * 2) for name, count in steps.items()}
        compare("The steps written out at top level", scripts, "pyws run", options.rounds)
    if options.only in (None, "nothing"):
        scripts = {name: (RUN, *[textwrap.dedent(source)] * 2) for name, source in NOTHING_TO_FUSE.items()}
        compare("Nothing to fuse", scripts, "pyws run", options.rounds)


if __name__ == "__main__":
    main()
