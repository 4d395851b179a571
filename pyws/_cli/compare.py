"""`pyws run --compare`."""

import os
import signal
import stat
import subprocess
import sys
from typing import NamedTuple

from pyws._stats import format_bytes, text_table

# A process starts with its parent's peak memory on its record, so a small one in between starts the program.
_MEASURE = """
import os, sys, time
out, command = int(sys.argv[1]), sys.argv[2:]
os.set_inheritable(out, False)
start = time.perf_counter()
child = os.posix_spawn(command[0], command, os.environ)
try:
    _, status, usage = os.wait4(child, 0)
except KeyboardInterrupt:
    os.wait4(child, 0)
else:
    seconds, faults = time.perf_counter() - start, usage.ru_minflt + usage.ru_majflt
    os.write(out, f"{os.waitstatus_to_exitcode(status)} {seconds} {faults} {usage.ru_maxrss * 1024}".encode())
"""


class Run(NamedTuple):
    status: float
    seconds: float
    faults: float
    peak: float


def _measure(arguments: list[str]) -> Run:
    reader, writer = os.pipe()
    with open(reader) as results:
        with open(writer, "w"):
            subprocess.run(
                [sys.executable, "-ISc", _MEASURE, str(writer), sys.executable, *arguments], pass_fds=[writer]
            )
        return Run(*map(float, results.read().split()))


def compare(program: list[str], options: list[str]) -> int:
    try:
        runs = {"python": _measure(program)}
        if sys.stdin and sys.stdin.seekable():
            os.lseek(0, 0, os.SEEK_SET)
        runs["pyws run"] = _measure(["-m", "pyws", "run", *options, *program])
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    rows = [
        (name, f"{run.seconds:.2f} s", f"{run.faults:,.0f}", format_bytes(run.peak), int(run.status))
        for name, run in runs.items()
    ]
    plain, ours = runs.values()
    print("\n" + text_table(("", "time", "page faults", "peak memory", "exit code"), rows))
    status = int(ours.status or plain.status)
    if sys.stdin and stat.S_ISFIFO(os.fstat(0).st_mode):
        print("Piped input reaches only the first run. If the program reads it, redirect a file instead.")
    if status:
        print("The program failed, so these figures say little.")
    else:
        print(
            f"With pyws: {plain.seconds / ours.seconds:.2f}x the speed, {ours.peak / plain.peak:.2f}x the peak memory."
        )
    return 128 - status if status < 0 else status
