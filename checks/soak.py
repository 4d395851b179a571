"""A million cycles of random sizes and survivors. Memory, mappings and descriptors must stay flat."""

import argparse
import os
import random
import sys
from pathlib import Path

import numpy as np

import pyws


def footprint():
    size, resident = (
        int(pages) * os.sysconf("SC_PAGE_SIZE") / 2**20 for pages in Path("/proc/self/statm").read_text().split()[:2]
    )
    return {
        "resident MiB": resident,
        "address space MiB": size,
        "mappings": len(Path("/proc/self/maps").read_bytes().splitlines()),
        "descriptors": len(os.listdir("/proc/self/fd")),
    }


def soak(cycles, location):
    """The highest of each measure in each tenth of the run."""
    rng, survivors, tenths = random.Random(0), {}, [{} for _ in range(10)]
    for cycle in range(cycles):
        if cycle % (cycles // 100) == 0:  # survivors pin the arenas of destroyed workspaces
            ws = pyws.workspace("soak", policy_location=location, replace=True)
        with ws:
            arrays = [rng.choice((np.empty, np.zeros))(int(2 ** rng.uniform(0, 21)), np.uint8) for _ in range(3)]
            arrays[0][::4096] = mark = cycle % 251
        if rng.random() < 0.2:
            slot = rng.randrange(200)
            old, old_mark = survivors.get(slot, (arrays[0], mark))
            if not (old[::4096] == old_mark).all():
                sys.exit(f"a survivor changed by cycle {cycle}")
            survivors[slot] = arrays[0], mark
        if cycle % 500 == 0:
            tenth = tenths[10 * cycle // cycles]
            tenth.update({name: max(value, tenth.get(name, 0)) for name, value in footprint().items()})
    return tenths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=1_000_000)
    cycles, grew = parser.parse_args().cycles, []
    for location in ("RAM", "MMAP"):
        tenths = soak(cycles, location)
        for name in tenths[0]:
            values = [tenth[name] for tenth in tenths]
            print(f"{location:5}{name:18}", *(f"{value:5.0f}" for value in values))
            if max(values[5:]) > 1.15 * max(values[:5]) + 2:
                grew.append(f"{name} in {location}")
    sys.exit(f"grew: {', '.join(grew)}" if grew else 0)


if __name__ == "__main__":
    main()
