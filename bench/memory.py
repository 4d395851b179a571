"""Peak memory and time of whole programs under `pyws run`, and what a workspace for each request costs."""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from statistics import geometric_mean

import numpy as np
import programs
from harness import MIB, ONE_BLAS_THREAD, in_rounds, machine, print_table, race, serve_child, take_turns

REQUESTS = ("long-lived", "fresh workspace", "fresh thread", "stock")
LAUNCHERS = {"python": [], "pyws run": ["-m", "pyws", "run"]}
SETTLING_SECONDS = 12  # for a virtual machine to hand free pages back, so that no first run finds another's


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


def run_program(name):
    """Twice for each. A virtual machine's first touch of memory is far dearer, unless the last process has freed it."""

    def run_twice(launcher):
        command = [sys.executable, *launcher, programs.__file__, name]
        time.sleep(SETTLING_SECONDS)
        first, second = (json.loads(subprocess.check_output(command, env=os.environ | ONE_BLAS_THREAD)) for _ in "12")
        return {"first": first["seconds"], "second": second["seconds"], "peak": second["peak"]}

    return {contender: run_twice(LAUNCHERS[contender]) for contender in random.sample(list(LAUNCHERS), len(LAUNCHERS))}


def report_programs(rounds):
    rows, ratios = [], []
    for name, row in in_rounds([program.__name__ for program in programs.PROGRAMS], rounds, run_program).items():
        stock, own = row["python"], row["pyws run"]
        ratios.append((stock["first"] / own["first"], stock["second"] / own["second"], own["peak"] / stock["peak"]))
        times = f"{stock['first'] * 1e3:.0f} / {stock['second'] * 1e3:.0f} ms ({stock['peak'] / MIB:.0f})"
        rows.append([name, times, "{:.2f} / {:.2f} ({peak:.0f})".format(*ratios[-1], peak=own["peak"] / MIB)])
    means = "{:.2f} / {:.2f} ({:.2f}×)".format(*map(geometric_mean, zip(*ratios, strict=True)))
    title = "Speed as a ratio, in a first and a second run (peak MiB)"
    print_table(title, ["program", *LAUNCHERS], [*rows, ["geometric mean", "", means]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(machine())
    report_programs(rounds)
    row = in_rounds(["request"], rounds, lambda _: race(__file__, {c: ((c,), None) for c in REQUESTS}, 1))["request"]
    cells = [f"{1 / row[c]['speed-up']:.2f} ({row[c]['peak'] / MIB:.0f})" for c in REQUESTS]
    print_table(f"A request of {row['long-lived']['seconds'] * 1e3:.1f} ms: time (peak MiB)", REQUESTS, [cells])


if __name__ == "__main__":
    serve_child(serve_request)
    main()
