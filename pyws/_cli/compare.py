"""`pyws run --compare`."""

import hashlib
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

_FUSED = "pyws run --fuse"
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
    output: bytes = b""  # a hash, if it was compared


def _measure(arguments: list[str], hashes_output: bool) -> Run:
    reader, writer = os.pipe()
    command, output = [sys.executable, "-ISc", _MEASURE, str(writer), sys.executable, *arguments], hashlib.sha256()
    with open(reader) as results:
        with (
            open(writer, "w"),
            subprocess.Popen(command, 0, pass_fds=[writer], stdout=subprocess.PIPE if hashes_output else None) as child,
        ):
            while child.stdout and (data := child.stdout.read(1 << 16)):
                output.update(data)
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
        status, seconds, faults, peak = map(float, results.read().split())
    return Run(status, seconds, faults, peak * MAXRSS_UNIT, output.digest())


def _run_in_turn(program: list[str], options: list[str], tally: str, repeat: int, fuses: bool) -> dict[str, list[Run]]:
    commands = {"python": program, "pyws run": ["-m", "pyws", "run", "--tally", tally, *options, *program]}
    if fuses:
        commands[_FUSED] = ["-m", "pyws", "run", "--fuse", *options, *program]
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    start = os.lseek(0, 0, os.SEEK_CUR) if sys.stdin and sys.stdin.seekable() else None
    for turn in range(repeat):
        for name in reversed(commands) if turn % 2 else commands:  # whichever comes second finds the caches warm
            if start is not None:
                os.lseek(0, start, os.SEEK_SET)
            runs[name].append(_measure(commands[name], fuses))
        if any(each[-1].status for each in runs.values()):
            break
    return runs


def _typical(runs: list[Run]) -> Run:
    seconds, faults, peak = map(statistics.median, zip(*(run[1:4] for run in runs), strict=True))
    return Run(runs[-1].status, seconds, faults, peak)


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


def _verdict_on_fusing(runs: dict[str, list[Run]]) -> Iterator[str]:
    plain, fused = _typical(runs["python"]), _typical(runs[_FUSED])
    speed, peak = plain.seconds / fused.seconds, fused.peak / plain.peak
    yield f"With --fuse: {speed:.2f}x the speed, {peak:.2f}x the peak memory."
    if len({run.output for each in runs.values() for run in each}) == 1:
        yield "The output was the same."
    elif len({run.output for run in runs["python"]}) > 1:
        yield "The output cannot be compared: it differs from one plain run to the next."
    else:
        yield "The output was not the same. Times and unseeded random numbers differ in every run; --repeat 2 tells."


def compare(program: list[str], options: list[str], repeat: int, fuses: bool) -> int:
    with tempfile.NamedTemporaryFile("r") as tally:
        try:
            runs = _run_in_turn(program, options, tally.name, repeat, fuses)
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        taken = sum(map(int, tally)) / repeat
    plain, ours, *_ = runs.values()
    print(
        "\n"
        + text_table(("", "time", "page faults", "peak memory", "exit code"), itertools.starmap(_row, runs.items()))
    )
    status = int(next((each[-1].status for each in reversed(runs.values()) if each[-1].status), 0))
    if sys.stdin and stat.S_ISFIFO(os.fstat(0).st_mode):
        print("Piped input reaches only the first run. If the program reads it, redirect a file instead.")
    verdict = [*_verdict(plain, ours, taken), *(_verdict_on_fusing(runs) if fuses else ())]
    print("The program failed, so these figures say little." if status else "\n".join(verdict))
    return 128 - status if status < 0 else status
