"""What the benchmarks of files share: fair conditions for each contender, and rounds in shuffled order."""

import argparse
import os
import random
import re
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import MIB, in_fresh_process, machine, status_bytes

GIB = 1 << 30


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


def _bytes_written():
    return int(re.search(r"wchar: (\d+)", Path("/proc/self/io").read_text())[1])


def figures_of(function, *arguments, needs=GIB):
    """A virtual machine's host takes free pages back, and the next user pays for them. So first touch enough."""
    np.ones(2 * needs, np.uint8)
    before, written = status_bytes("VmRSS"), _bytes_written()
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
    seconds = timed(function, *arguments)
    return {"seconds": seconds, "written": _bytes_written() - written, "memory": status_bytes("VmHWM") - before}


def parse_options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--directory", default=".", help="on the disk to measure")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--without", nargs="+", default=[], help="contenders to leave out")
    parser.add_argument("--cases", default="", help="only those that match this pattern")
    options = parser.parse_args()
    print(machine())
    return options


def contest(script, case, names, options):
    """The median figures of each contender, and its speed as the median ratio to the first within a round."""
    names = [name for name in names if name not in options.without]
    rounds, shuffled = [], random.Random(0).sample
    for _ in range(options.rounds):
        rounds.append({})
        for name in shuffled(names, len(names)):
            place = Path(tempfile.mkdtemp(dir=options.directory))
            try:
                threads = {"OMP_NUM_THREADS": "1" if "one thread" in name else str(os.cpu_count())}
                rounds[-1][name] = in_fresh_process(script, case, name, place / "saved", env=threads)
            finally:
                shutil.rmtree(place)
                os.sync()
    return {
        name: {key: statistics.median(each[name][key] for each in rounds) for key in rounds[0][name]}
        | {
            "speed": statistics.median(each[names[0]]["seconds"] / each[name]["seconds"] for each in rounds),
            "range": [extreme(each[name]["seconds"] for each in rounds) for extreme in (min, max)],
        }
        for name in names
    }


def row_of(figures):
    """For the columns: ms, range, speed, and extra MiB of memory."""
    fastest, slowest = (f"{seconds * 1e3:.0f}" for seconds in figures["range"])
    milliseconds, memory = f"{figures['seconds'] * 1e3:.0f}", f"{figures['memory'] / MIB:.0f}"
    return [milliseconds, f"{fastest} to {slowest}", f"{figures['speed']:.2f}×", memory]
