"""Peak memory and time of whole programs under `pyws run`, and what a workspace for each request costs."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import programs
from harness import MIB, ONE_BLAS_THREAD, in_rounds, machine, print_table, race, serve_child, take_turns

REQUESTS = ("long-lived", "fresh workspace", "fresh thread", "stock")


def serve_request(contender):
    import pyws

    values, lasting = np.ones(1_000_000), pyws.Workspace()

    def work():
        return float((np.sqrt(values) * values + np.abs(values - 2)).sum())

    def in_fresh_workspace():
        with pyws.Workspace(max_size="256MiB", policy_spill="fail"):
            return work()

    steps = lasting(work), in_fresh_workspace, lambda: programs.in_new_thread(in_fresh_workspace), work
    return take_turns(steps[REQUESTS.index(contender)]) | {"result": 0}


def run_program(name, launchers):
    def run(launcher):
        command = [sys.executable, *launcher, programs.__file__, name]
        return json.loads(subprocess.check_output(command, env=os.environ | ONE_BLAS_THREAD))

    return {contender: run(launcher) for contender, launcher in launchers.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(machine())
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "mmap.json")
        config.write_text('{"policy_location": "MMAP", "policy_spill": "REALLOCATE"}')
        launchers = {"python": [], "pyws run": ["-m", "pyws", "run"], "MMAP": ["-m", "pyws", "run", "--config", config]}
        names = [program.__name__ for program in programs.PROGRAMS]
        results = in_rounds(names, rounds, lambda name: run_program(name, launchers))
    rows, speeds = [], []
    for name, row in results.items():
        stock = row.pop("python")
        speeds.append([stock["seconds"] / own["seconds"] for own in row.values()])
        cells = [f"{speed:.2f} ({own['peak'] / MIB:.0f})" for speed, own in zip(speeds[-1], row.values(), strict=True)]
        rows.append([name, f"{stock['seconds'] * 1e3:.0f} ms ({stock['peak'] / MIB:.0f})", *cells])
    rows.append(["geometric mean", "", *(f"{geometric_mean(column):.2f}" for column in zip(*speeds, strict=True))])
    print_table("Speed as a ratio (peak MiB)", ["program", *launchers], rows)
    row = in_rounds(["request"], rounds, lambda _: race(__file__, {c: ((c,), None) for c in REQUESTS}, 1))["request"]
    cells = [f"{1 / row[c]['speed-up']:.2f} ({row[c]['peak'] / MIB:.0f})" for c in REQUESTS]
    print_table(f"A request of {row['long-lived']['seconds'] * 1e3:.1f} ms: time (peak MiB)", REQUESTS, [cells])


if __name__ == "__main__":
    serve_child(serve_request)
    main()
