"""Peak memory and time of whole programs under `pyws run`, and what a workspace for each request costs."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import programs
from harness import MIB, ONE_BLAS_THREAD, in_rounds, machine, print_table, race, serve_child, take_turns

REQUESTS = ("long-lived", "fresh workspace", "fresh thread", "stock")
SETTLED_SECONDS = 4  # a longer run owes little to what the one before it left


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
    """Twice for each. A virtual machine's first touch of memory is far dearer, unless the last process has freed it."""

    def run(launcher):
        command = [sys.executable, *launcher, programs.__file__, name]
        return json.loads(subprocess.check_output(command, env=os.environ | ONE_BLAS_THREAD))

    def run_twice(launcher):
        first = run(launcher)
        return (first if first["seconds"] > SETTLED_SECONDS else run(launcher)) | {"first": first["seconds"]}

    return {contender: run_twice(launchers[contender]) for contender in random.sample(list(launchers), len(launchers))}


def report_programs(results, contenders):
    rows, ratios = [], {contender: [] for contender in contenders}
    for name, row in results.items():
        stock = row["python"]
        rows.append([name, f"{stock['first'] * 1e3:.0f} / {stock['seconds'] * 1e3:.0f} ms ({stock['peak'] / MIB:.0f})"])
        for contender in contenders:
            own = row[contender]
            first, second = (stock[key] / own[key] for key in ("first", "seconds"))
            ratios[contender].append((first, second, own["peak"] / stock["peak"]))
            rows[-1].append(f"{first:.2f} / {second:.2f} ({own['peak'] / MIB:.0f})")
    means = [
        "{:.2f} / {:.2f} ({:.2f}×)".format(*map(geometric_mean, zip(*own, strict=True))) for own in ratios.values()
    ]
    title = "Speed as a ratio, in a first and a second run (peak MiB)"
    print_table(title, ["program", "python", *contenders], [*rows, ["geometric mean", "", *means]])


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
    report_programs(results, list(launchers)[1:])
    row = in_rounds(["request"], rounds, lambda _: race(__file__, {c: ((c,), None) for c in REQUESTS}, 1))["request"]
    cells = [f"{1 / row[c]['speed-up']:.2f} ({row[c]['peak'] / MIB:.0f})" for c in REQUESTS]
    print_table(f"A request of {row['long-lived']['seconds'] * 1e3:.1f} ms: time (peak MiB)", REQUESTS, [cells])


if __name__ == "__main__":
    serve_child(serve_request)
    main()
