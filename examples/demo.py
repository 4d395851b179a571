"""A Gray-Scott reaction-diffusion simulation in plain NumPy, without and with a workspace."""

import contextlib
import hashlib
import multiprocessing
import re
import resource
import statistics
import time
from pathlib import Path

import numpy as np


def laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def step(u, v):
    reaction = u * v * v
    return u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u), v + 0.08 * laplacian(v) + reaction - 0.095 * v


def simulate(use_workspace, size=256, steps=500):
    scope = contextlib.nullcontext()
    if use_workspace:
        import pyws

        scope = pyws.workspace("demo")
    v = 0.25 * (np.random.default_rng(0).random((size, size)) < 0.3)
    u = 1 - v
    faults, start = resource.getrusage(resource.RUSAGE_SELF).ru_minflt, time.perf_counter()
    for _ in range(steps):
        with scope:
            u, v = step(u, v)
    seconds, faults = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
    peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    return seconds, faults, peak, hashlib.sha256(u.tobytes() + v.tobytes()).hexdigest()


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        runs = fresh_processes.map(simulate, [False, True] * 3, chunksize=1)
    if len({run[3] for run in runs}) != 1:
        raise SystemExit("The results differ.")
    plain, ours = ([statistics.median(run[i] for run in runs[side::2]) for i in range(3)] for side in (0, 1))
    print(f"{'':16}{'time':>8}{'page faults':>14}{'peak memory':>14}")
    for name, (seconds, faults, peak) in (("plain NumPy", plain), ("in a workspace", ours)):
        print(f"{name:16}{seconds:6.2f} s{faults:14,}{peak:10.0f} MiB")
    print(f"Speed-up {plain[0] / ours[0]:.2f}x. The results are equal, bit for bit.")
