"""MMAP workspaces beside np.memmap: on fresh memory, and paging under a real memory limit, which needs root."""

import argparse
import contextlib
import os
import re
import resource
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from harness import MIB, in_fresh_process, in_rounds, machine, print_table, serve_child, status_bytes

import pyws

PEERS = ("a memmap each", "one memmap")
LIMIT, PAGED_BYTES = 128 * MIB, 400 * MIB


class Memmaps:
    """Makes arrays as NumPy does, each in a file of its own."""

    def empty(self, length):
        with tempfile.TemporaryFile() as file:
            return np.asarray(np.memmap(file, np.float64, "w+", shape=length))

    def zeros(self, length):
        return self.empty(length)

    def ones(self, length):
        array = self.empty(length)
        array.fill(1)
        return array


class OneMemmap(Memmaps):
    """Cuts arrays from one sparse file and reuses nothing, which is the least that np.memmap can cost."""

    def __init__(self):
        self.rest = super().empty(1 << 28)

    def empty(self, length):
        array, self.rest = self.rest[:length], self.rest[length:]
        return array


@contextlib.contextmanager
def arrays_from(contender, workspace):
    if contender == "MMAP":
        with workspace:
            yield np
    else:
        yield Memmaps() if contender == "a memmap each" else OneMemmap()


def one_large(new):
    return new.ones(40_000_000)


def many_middling(new):
    return [new.ones(100_000) for _ in range(400)]


def many_small(new):
    return [new.ones(2000) for _ in range(3000)]


def barely_touched(new):
    buffers = [new.empty(250_000) for _ in range(500)]
    for buffer in buffers:
        buffer[:10] = 1
    return buffers


def untouched_zeros(new):
    return [new.zeros(15_000) for _ in range(3000)]


FRESH = {each.__name__: each for each in (one_large, many_middling, many_small, barely_touched, untouched_zeros)}


def time_fresh(program, contender, workspace):
    """From the first array until the last is gone."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    start = time.perf_counter()
    with arrays_from(contender, workspace) as new:
        program(new)
    del new
    return {"seconds": time.perf_counter() - start, "peak": status_bytes("VmHWM")}


def bytes_read():
    return int(re.search(r"\nread_bytes: (\d+)", Path("/proc/self/io").read_text())[1])


def time_paging(group, contender, workspace):
    Path(group, "cgroup.procs").write_text(str(os.getpid()))
    length, figures = PAGED_BYTES // 8, {}
    places = np.random.default_rng(0).integers(length, size=3000)
    with arrays_from(contender, workspace) as new:
        array = new.empty(length)
    steps = {
        "fill": lambda: array.fill(1),
        "sum": array.sum,
        "add in place": lambda: np.add(array, 1, out=array),
        "3,000 random reads": lambda: array[places],
    }
    for name, step in steps.items():
        before, start = bytes_read(), time.perf_counter()
        step()
        figures |= {f"{name}: seconds": time.perf_counter() - start, f"{name}: read": bytes_read() - before}
    assert (array[places[:10]] == 2).all()
    return figures


def measure(case, contender):
    workspace = pyws.Workspace(policy_location="MMAP", temp_file_path=tempfile.gettempdir())
    return time_fresh(FRESH[case], contender, workspace) if case in FRESH else time_paging(case, contender, workspace)


@contextlib.contextmanager
def limited_group():
    """A control group inside this process's own, of version 1 or 2."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controller: path for _, controllers, path in lines for controller in controllers.split(",")}
    parent, setting = (f"memory{own['memory']}", "limit_in_bytes") if "memory" in own else (f".{own['']}", "max")
    group = Path("/sys/fs/cgroup", parent, f"pyws-bench-{os.getpid()}")
    group.mkdir()
    try:
        (group / f"memory.{setting}").write_text(str(LIMIT))
        yield group
    finally:
        group.rmdir()


def side_by_side(contenders):
    def run(case):
        in_fresh_process(__file__, case, contenders[0])  # a virtual machine's first touch of memory is far dearer
        return {contender: in_fresh_process(__file__, case, contender) for contender in contenders}

    return run


def report_fresh(rounds):
    contenders = (*PEERS, "MMAP")
    rows, ratios = [], []
    for name, row in in_rounds(FRESH, rounds, side_by_side(contenders)).items():
        ratios.append([row[peer]["seconds"] / row["MMAP"]["seconds"] for peer in PEERS])
        cells = [f"{row[c]['seconds'] * 1e3:.0f} ms ({row[c]['peak'] / MIB:.0f})" for c in contenders]
        rows.append([name, *cells, " / ".join(f"{ratio:.2f}" for ratio in ratios[-1])])
    means = " / ".join(f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
    rows.append(["geometric mean", "", "", "", means])
    print_table("Fresh memory: time (peak MiB)", ["program", *contenders, "speed over each"], rows)


def report_paging(rounds):
    contenders = (PEERS[0], "MMAP")
    with contextlib.ExitStack() as stack:
        try:
            group = stack.enter_context(limited_group())
        except OSError as error:
            return print(f"\nPaging was not measured, as no memory limit could be set: {error}")
        row = in_rounds([group], rounds, side_by_side(contenders))[group]
    rows, ratios = [], []
    for step in dict.fromkeys(key.partition(":")[0] for key in row["MMAP"]):
        seconds = [row[c][f"{step}: seconds"] for c in contenders]
        cells = [f"{s:.2f} s ({row[c][f'{step}: read'] / MIB:.0f})" for s, c in zip(seconds, contenders, strict=True)]
        ratios.append(seconds[0] / seconds[1])
        rows.append([step, *cells, f"{ratios[-1]:.2f}"])
    rows.append(["geometric mean", "", "", f"{geometric_mean(ratios):.2f}"])
    title = f"{PAGED_BYTES // MIB} MiB under a limit of {LIMIT // MIB} MiB: time (MiB read)"
    print_table(title, ["step", "np.memmap", "MMAP", "speed over it"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    print(machine())
    report_fresh(rounds)
    report_paging(rounds)


if __name__ == "__main__":
    serve_child(measure)
    main()
