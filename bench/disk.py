"""What the benchmarks of files share: fair conditions for each contender, and rounds in shuffled order."""

import argparse
import os
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import MIB, in_fresh_process, machine, status_bytes

GIB = 1 << 30
TIMES = "seconds", "load"  # the figures that are also given as a speed


def sync(path):
    """A file or a tree, and the directory that names it."""
    for each in (*(path.rglob("*") if path.is_dir() else ()), path, path.parent):
        fd = os.open(each, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)


def size_of(path):
    return sum(each.stat().st_size for each in (path.rglob("*") if path.is_dir() else [path]) if each.is_file())


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def figures_of(function, *arguments, needs=GIB):
    """A virtual machine's host takes free pages back, and the next user pays for them. So first touch enough."""
    np.ones(2 * needs, np.uint8)
    before = status_bytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
    seconds = timed(function, *arguments)
    return {"seconds": seconds, "memory": status_bytes("VmHWM") - before}


def parse_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--directory", default=".", help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without", nargs="+", default=[], help="contenders to leave out")
    parser.add_argument("--cases", default="", help="only those that match this pattern")
    options = parser.parse_args()
    print(machine())
    return options


def threads_of(name):
    return {"OMP_NUM_THREADS": "1" if "one thread" in name else str(os.cpu_count())}


def contest(script, case, names, options):
    """The median figures of each contender, and its speed as the median ratio to the first within a round."""
    names = [name for name in names if name not in options.without]
    rounds, shuffled = [], random.Random(0).sample
    for _ in range(options.rounds):
        rounds.append({})
        for name in shuffled(names, len(names)):
            place = Path(tempfile.mkdtemp(dir=options.directory))
            try:
                rounds[-1][name] = in_fresh_process(script, case, name, place / "saved", env=threads_of(name))
            finally:
                shutil.rmtree(place)
                os.sync()
    return {name: _summary([each[name] for each in rounds], [each[names[0]] for each in rounds]) for name in names}


def _summary(runs, baselines):
    summary = {}
    for key in runs[0]:
        values = [run[key] for run in runs]
        summary |= {key: statistics.median(values), (key, "range"): (min(values), max(values))}
        if key in TIMES:
            summary[key, "speed"] = statistics.median(
                base[key] / own for base, own in zip(baselines, values, strict=True)
            )
    return summary


def row_of(figures, time="seconds", memory="memory"):
    """For the columns: ms, range, speed, and extra MiB of memory."""
    median, fastest, slowest = (f"{seconds * 1e3:.0f}" for seconds in (figures[time], *figures[time, "range"]))
    return [median, f"{fastest} to {slowest}", f"{figures[time, 'speed']:.2f}", f"{figures[memory] / MIB:.0f}"]
