"""`pyws run --compare`."""

import itertools
import os
import signal
import stat
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from pyws._system.limits import MAXRSS_UNIT
from pyws._text import format_bytes, text_table

_LEAST_DIFFERENCE = 0.03
_LEAST_BYTES_PER_SECOND = 50e6  # faulting these in takes a few hundredths of the time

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
    os.write(out, f"{os.waitstatus_to_exitcode(status)} {seconds} {faults} {usage.ru_maxrss}".encode())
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
        status, seconds, faults, peak = map(float, results.read().split())
    return Run(status, seconds, faults, peak * MAXRSS_UNIT)


def _run_in_turn(program: list[str], options: list[str], repeat: int) -> dict[str, list[Run]]:
    commands = {"python": program, "pyws run": ["-m", "pyws", "run", *options, *program]}
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    start = os.lseek(0, 0, os.SEEK_CUR) if sys.stdin and sys.stdin.seekable() else None
    for turn in range(repeat):
        for name in reversed(commands) if turn % 2 else commands:  # whichever comes second finds the caches warm
            if start is not None:
                os.lseek(0, start, os.SEEK_SET)
            runs[name].append(_measure(commands[name]))
        if any(each[-1].status for each in runs.values()):
            break
    return runs


def _typical(runs: list[Run]) -> Run:
    return Run(runs[-1].status, *(statistics.median(column) for column in list(zip(*runs, strict=True))[1:]))


def _row(name: str, runs: list[Run]) -> tuple[object, ...]:
    run, times = _typical(runs), [run.seconds for run in runs]
    spread = f" ({min(times):.2f} to {max(times):.2f})" if len(runs) > 1 else ""
    return name, f"{run.seconds:.2f} s{spread}", f"{run.faults:,.0f}", format_bytes(run.peak), int(run.status)


def _verdict(plain_runs: list[Run], our_runs: list[Run], taken: float) -> Iterator[str]:
    plain, ours = _typical(plain_runs), _typical(our_runs)
    speed = plain.seconds / ours.seconds
    yield f"With pyws: {speed:.2f}x the speed, {ours.peak / plain.peak:.2f}x the peak memory."
    times = [sorted(run.seconds for run in runs) for runs in (plain_runs, our_runs)]
    if len(our_runs) < 3:
        yield "So few runs cannot tell a difference from noise. Try --repeat 5."
    if abs(speed - 1) < _LEAST_DIFFERENCE or max(each[0] for each in times) <= min(each[-1] for each in times):
        yield "The difference in time is within the noise."
    if taken < _LEAST_BYTES_PER_SECOND * ours.seconds:
        yield f"Little was allocated in a workspace ({format_bytes(taken)} of larger arrays), so little can be won."


def compare(program: list[str], options: list[str], repeat: int) -> int:
    with tempfile.NamedTemporaryFile("r") as tally:
        try:
            runs = _run_in_turn(program, ["--tally", tally.name, *options], repeat)
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        taken = sum(map(int, tally)) / repeat
    plain, ours = runs.values()
    print(
        "\n"
        + text_table(("", "time", "page faults", "peak memory", "exit code"), itertools.starmap(_row, runs.items()))
    )
    status = int(ours[-1].status or plain[-1].status)
    if sys.stdin and stat.S_ISFIFO(os.fstat(0).st_mode):
        print("Piped input reaches only the first run. If the program reads it, redirect a file instead.")
    print("The program failed, so these figures say little." if status else "\n".join(_verdict(plain, ours, taken)))
    return 128 - status if status < 0 else status
