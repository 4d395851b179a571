"""What the benchmarks share: fresh processes, interleaved rounds, and tables."""

import json
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

MIB = 1 << 20
ONE_BLAS_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


def status_bytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def page_faults():
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def time_steps(step, seconds):
    """The median time of a warm step, with its page faults and the process's peak memory."""
    for _ in range(3):
        result = step()
    times = []
    faults, end = page_faults(), time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    faults = (page_faults() - faults) / len(times)
    return {"seconds": statistics.median(times), "faults": faults, "peak": status_bytes("VmHWM"), "result": result}


def in_fresh_process(script, *arguments, env=None):
    """Run `script --child arguments...`, whose last line of output is JSON."""
    done = subprocess.run(
        [sys.executable, script, "--child", *map(str, arguments)],
        env=os.environ | ONE_BLAS_THREAD | (env or {}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def serve_child(measure):
    """The other end of `in_fresh_process`. It returns only in the parent."""
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(*sys.argv[2:])))
        sys.exit()


def interleaved(cases, contenders, rounds, run):
    """The medians of `run(case, contender)`, by case and contender. The order rotates from round to round."""
    contenders = list(contenders)
    samples = defaultdict(lambda: defaultdict(list))
    for turn in range(rounds):
        for case in cases:
            print(f"\rround {turn + 1} of {rounds}: {case:40}", end="", file=sys.stderr, flush=True)
            first = turn % len(contenders)
            for contender in contenders[first:] + contenders[:first]:
                sample = run(case, contender)
                if sample is not None:
                    samples[case][contender].append(sample)
    print(f"\r{'':60}\r", end="", file=sys.stderr)
    return {
        case: {
            contender: {key: statistics.median(sample[key] for sample in runs) for key in runs[0]}
            for contender, runs in by_contender.items()
        }
        for case, by_contender in samples.items()
    }


def print_table(title, header, rows):
    """As Markdown, ready for the docs."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for line in lines:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |")


def machine():
    import numpy

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = model[1] if model else platform.machine()
    return f"{cpu}, {os.cpu_count()} cores, Python {platform.python_version()}, NumPy {numpy.__version__}"
